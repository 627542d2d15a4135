"""kpack's own AI Core kernels: through the real bishengir-compile and the stand-in for hivmc, and
then on the ACL double, where the vendor's CPU pipeline has given each a twin. See hivmc.py."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from ai_core_cases import TARGET, case, check, half
from harness import BUILD, ROOT, Pack, Refused, assert_close, kpack, model, node, sample, single_op
from onnx import TensorProto

pytestmark = pytest.mark.usefixtures("toolchain")

X = sample(37, 70)
EXTREMES = np.float32([0, -0.0, 1e-6, -3e-4, 0.5, -1.5, 2.5, 30, -200, np.inf, -np.inf, np.nan])
FUNCTIONS = "Tanh Erf Atan Softplus Round".split()
# Each model, and the cores of the kernels that it should become.
MODELS = {
    "broadcasts": (
        case(
            [node("Mul", "a b", "t"), node("Greater", "t c", "m"), node("Where", "m t c")],
            a=half(3, 41, 1),
            b=half(3, 1, 300),
            c=half(41, 300),
        ),
        "vector",
    ),
    "transposed": (
        case([node("Transpose", "x", "t"), node("Concat", "t t", axis=1)], x=sample(130, 67)),
        "vector",
    ),
    "column sums": (
        case([node("ReduceSum", "x a")], {"a": np.int64([0])}, x=sample(1001, 45)),
        "vector",
    ),
    "softmax of rows longer than a tile": (case([node("Softmax", "x")], x=half(3, 9001)), "vector"),
    "layer norm": (
        case([node("LayerNormalization", "x g g")], x=X + 100, g=sample(70)),
        "vector",
    ),
    "float16 product": (
        case([node("Gemm", "a b", transB=1)], {"b": half(130, 700)}, a=half(150, 700)),
        "cube",
    ),
    "convolution": (
        case(
            [node("Conv", "x w", pads=[1] * 4, strides=[2, 2])],
            {"w": sample(8, 3, 3, 3)},
            x=sample(2, 3, 9, 11),
        ),
        "vector cube",
    ),
}


def cores_of(pack_folder):
    listing = kpack("extract", pack_folder / "test.kpack", "-o", pack_folder / "out")
    return sorted(re.findall(r"(vector|cube)_\w+\.o", listing))


def kernel_files(pack, suffix):
    kpack("extract", pack.path, "-o", pack.folder / "out")
    return sorted((pack.folder / "out").glob("*" + suffix))


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_the_evaluator(tmp_path, report, name):
    (source, inputs), cores = MODELS[name]
    check(tmp_path, report, source, inputs)
    assert cores_of(tmp_path) == sorted(cores.split())


def test_functions_keep_their_digits_near_zero_and_their_limits(tmp_path, report):
    nodes = [node(op, "x", op) for op in FUNCTIONS]
    source, inputs = case([*nodes, node("Concat", " ".join(FUNCTIONS), axis=0)], x=EXTREMES)
    expected = Pack(tmp_path, source).run(EXTREMES)
    assert_close(Pack(tmp_path, source, *TARGET).run(*inputs.values()), expected, 1e-5, 1e-30)
    report()


# The evaluator rounds a float16 constant of over 4096 elements between ops. These have fewer.
SAMPLES = {
    "layers": (
        "--dtype=T=float16 --shape=x=37x70 --dim=B=37 --dim=D=70 --dim=V=9 --dim=N=5 --dim=H=100 "
        "--dim=K=4"
    ),
    "transformer": "--dim=S=45 --dim=D=72 --dim=H=3 --dim=E=24 --dim=F=200",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_kop_sample_matches_the_evaluator(tmp_path, report, name):
    """Each op is compiled on its own, since they do not agree on what their inputs' names mean."""
    text = (ROOT / f"samples/{name}.kop").read_text()
    for definition in re.split(r"^(?=op )", text, flags=re.M)[1:]:
        source = tmp_path / "op.kop"
        source.write_text(definition)
        signature = definition.split("{")[0]
        flags = [
            f for f in SAMPLES[name].split() if re.search(rf"\b{f.split('=')[1]}\b", signature)
        ]
        inputs = {}
        for seed, spec in enumerate(
            Pack(tmp_path, source, *flags).inspect()["entries"][0]["inputs"]
        ):
            values = sample(*spec["shape"], dtype=np.dtype(spec["dtype"]), seed=seed)
            inputs[spec["name"]] = values % 9 if spec["dtype"] == "int32" else values / 4
        check(tmp_path, report, source, inputs, *flags)


def test_kop_reduction_may_follow_an_index(tmp_path, report):
    source = tmp_path / "op.kop"
    source.write_text(
        "op Prefix(x: float32[R, N]) -> (y: float32[R, N]) { y[r, i] = max(k < i + 1: x[r, k]) }"
    )
    pack = Pack(tmp_path, source, *TARGET, "--dim=R=37", "--dim=N=70")
    assert_close(pack.run(X), [np.maximum.accumulate(X, axis=1)])
    report()


def test_gather_gives_zeros_for_an_index_outside_the_table(tmp_path, report):
    indices = np.int64([3, 37, -1, 2**62, 36])
    expected = np.stack([X[3], *np.zeros((3, 70), np.float32), X[36]])
    pack = Pack(tmp_path, [single_op("GatherV2", [X, indices, [0]], [expected])], *TARGET)
    assert_close(pack.run(X, indices), [expected])
    report()


def test_float16_is_summed_in_float32_and_rounded_where_the_model_says(tmp_path, report):
    x = np.float32([[300.1, 300.1]])
    nodes = [node("Cast", "x", "h", to=TensorProto.FLOAT16), node("ReduceL2", "h", "norm")]
    source, _ = case([*nodes, node("Cast", "norm", to=TensorProto.FLOAT)], x=x)
    assert_close(Pack(tmp_path, source, *TARGET).run(x), [np.float32([[300 * 2**0.5]])], 1e-6, 0)
    report()


@pytest.mark.parametrize(
    ("soc", "first"), [("Ascend910B1", "sync "), ("Ascend950PR_9599", "")], ids=["910B1", "950"]
)
def test_launch_has_the_arguments_of_the_final_ir(tmp_path, report, monkeypatch, soc, first):
    monkeypatch.setenv("ACL_DOUBLE_SOC", soc)
    pack = Pack(tmp_path, [single_op("Add", [X, X], [X])], "--target", f"ascend:{soc}")
    (kernel,) = pack.variant()["kernels"]
    assert (kernel["input_sizes"], kernel["output_sizes"]) == ([10368] * 2, [10368])
    assert (kernel["block_dim"], kernel["workspace_sizes"]) == (3, [])
    assert_close(pack.run(X, X), [X + X])
    assert f"launch in 3 blocks: {first}0,0 0,0 memory memory memory 3,1 1,0" in report()


def test_extracted_kernel_has_derived_metadata_and_can_be_imported(tmp_path, report, toolchain):
    a, b = half(20, 30), half(30, 40)
    expected = np.float16(np.float32(a) @ np.float32(b))
    op = single_op("MatMul", [a, b], [expected])
    pack = Pack(tmp_path, [op], *TARGET)
    first = pack.path.read_bytes()
    (path,) = kernel_files(pack, ".json")
    metadata = json.loads(path.read_text())
    assert (metadata["magic"], metadata["blockDim"]) == ("RT_DEV_BINARY_MAGIC_ELF", 1)
    assert "call @mma_tile_half_to_float" in (toolchain / f"{path.stem}.final.mlir").read_text()
    assert Pack(tmp_path, [op], *TARGET).path.read_bytes() == first
    assert_close(Pack(tmp_path, [op | {"tbe": str(path)}], *TARGET).run(a, b), [expected])
    report()


def test_listing_is_one_module_that_the_compiler_takes(tmp_path, vendor_package, monkeypatch):
    """It needs none of the tools, and a name cannot leave its comment."""
    name = 'odd"\n}\r@\0%'
    nodes = [node("MatMul", "x w", "t", name=name), node("Softmax", "t", name=name)]
    monkeypatch.setenv("PATH", str(tmp_path))
    source, _ = case(nodes, {"w": sample(70, 20)}, x=X)
    listing = Pack(tmp_path, source, *TARGET, "--emit=mlir").path
    flags = listing.read_text().splitlines()[0].split("bishengir-compile")[1].split()
    program = vendor_package / "bin/bishengir-compile"
    command = [program, listing, *flags, f"--save-temps={tmp_path}", "-o", tmp_path / "k.o"]
    assert "Cannot find hivmc" in subprocess.run(command, capture_output=True, text=True).stderr
    final = (tmp_path / "module.hivm.opt.mlir").read_text()
    assert "call @mma_tile" in final and "call @vexp" in final


def test_products_of_one_row_stay_apart_and_use_many_cores(tmp_path):
    """Written into one kernel, the first would be computed again for each tile of the second."""
    nodes = [node("LpNormalization", "x", "n"), node("MatMul", "n w", "t"), node("MatMul", "t w")]
    source = model(nodes, {"x": (np.float32, [1, 2048]), "w": (np.float32, [2048, 2048])})
    listing = Pack(tmp_path, source, *TARGET, "--emit=mlir").path.read_text()
    blocks = [int(count) for count in re.findall(r"block_dim (\d+), .*MatMul", listing)]
    assert blocks and min(blocks) >= 8
    assert all(body.count("linalg.reduce") <= 2 for body in listing.split("func.func"))


def test_listing_needs_a_chip_with_an_ai_core_back_end(tmp_path):
    for target in ("native", "ascend:Ascend310P3"):
        command = [BUILD / "kpack", "compile", ROOT / "samples/add.json", "--emit=mlir", "-o", "-"]
        done = subprocess.run([*command, "--target", target], capture_output=True, text=True)
        assert done.returncode == 2 and "ascend:Ascend910B1" in done.stderr


def test_missing_tools_are_named_and_no_pack_is_written(tmp_path, vendor_package, monkeypatch):
    op = single_op("Relu", [X], [X])
    for path, message in [
        (tmp_path, "pip install ascendnpu-ir"),
        (vendor_package / "bin", r"missing\n  hivmc is not on the PATH: install Huawei's CANN"),
        (vendor_package.parents[3] / "bin", r"missing\n  hivmc"),
    ]:
        monkeypatch.setenv("PATH", str(path))
        with pytest.raises(Refused, match=message):
            Pack(tmp_path, [op], *TARGET)
        assert not (tmp_path / "test.kpack").exists()
    assert "launch" in Pack(tmp_path, [op], *TARGET, "--allow-fallback").task_kinds()[0]


def test_failure_of_the_last_tool_is_shown(tmp_path, monkeypatch):
    (tmp_path / "hivmc").write_text("#!/bin/sh\necho no licence >&2; exit 3")
    (tmp_path / "hivmc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(Refused, match=r"(?s)bishengir-compile failed.*no licence"):
        Pack(tmp_path, [single_op("Relu", [X], [X])], *TARGET)
    assert not (tmp_path / "test.kpack").exists()


def test_what_has_no_ai_core_code_is_refused_by_name_or_runs_on_the_cpu(tmp_path, report):
    nodes = [
        node("Exp", "x", "e"),
        node("CumSum", "e axis", "sums", name="running"),
        node("Neg", "sums"),
        node("ArgMax", "e", "z", name="winner"),
    ]
    source, _ = case(nodes, {"axis": np.int64(1)}, "y z", x=X)
    with pytest.raises(Refused, match=r'(?s)"running": it is sequential.*"winner".*allow-fallback'):
        Pack(tmp_path, source, *TARGET)
    expected = [-np.exp(X).cumsum(1), X.argmax(0)[None]]
    assert_close(Pack(tmp_path, source, *TARGET, "--allow-fallback").run(X), expected)
    assert report().count("aclrtLaunchKernel") == 3  # Exp, Neg, and the maximum that ArgMax needs.


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ((np.float32, ["n", 4]), 'Abs.*the dim "n" is not fixed; fix it with --dim n=N'),
        ((np.float64, [4]), "Abs.*it computes in float64"),
        ((np.int32, [4]), "Abs.*its result is int32"),
    ],
)
def test_refusal_gives_the_reason(tmp_path, spec, message):
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, model([node("Abs", "x")], {"x": spec}), *TARGET)


def test_script_for_device_owners_tells_right_from_wrong(tmp_path, report, toolchain, monkeypatch):
    script = [sys.executable, ROOT / "tools/check_ascend.py", "Ascend910B1", "--only=JSON"]
    script.append(f"--kpack={BUILD / 'kpack'}")
    assert "the device agrees" in subprocess.check_output(script, text=True)
    # A binary that names no twin is one that the double launches, but that does nothing.
    (tmp_path / "hivmc").write_text(
        f'#!/bin/bash\n{toolchain}/hivmc "$@" && [ "$1" != --version ] || exit 0\n'
        'sed -i "s/twin library/none library/" "${@: -1}"'
    )
    (tmp_path / "hivmc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 1 and "WRONG" in done.stdout
