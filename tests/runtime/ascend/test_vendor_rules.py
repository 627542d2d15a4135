"""How kernels of each chip and generation are checked and launched, as the vendor's sources say."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from harness import BUILD, Pack, Refused, assert_close, described, sample, single_op
from tbe_fixtures import elf, write_kernel, write_mix_kernel

X = sample(2, 5)
OVERFLOW = {"globalworkspace_spec_workspace": {"size": 32, "type": 0}}


@pytest.fixture
def launch(tmp_path, report, monkeypatch):
    """Compiles an op for a chip, runs it there, and gives what each slot of its arguments held."""

    def run(soc, op, *inputs):
        monkeypatch.setenv("ACL_DOUBLE_SOC", soc)
        Pack(tmp_path, [op], "--target", f"ascend:{soc}").run(*inputs)
        (line,) = [line for line in report() if line.startswith("launch")]
        return line.split(": ")[1].split()

    return run


def idle(folder, binary=None, **keys):
    """An op of two inputs and an output, whose kernel the double does not run."""
    return single_op("Idle", [X, X], [X]) | {"tbe": write_kernel(folder, "idle", binary, **keys)}


def binary(slots=None, flags=None):
    return elf(["idle__kernel0"], argument_bytes=slots and 8 * slots, flags=flags)


@pytest.mark.parametrize(
    ("soc", "last"),
    [("Ascend310P3", ["overflow"]), ("Ascend910B", ["overflow"]), ("Ascend910B2", [])],
)
def test_overflow_status_comes_last_on_the_chips_that_have_it(tmp_path, launch, soc, last):
    assert launch(soc, idle(tmp_path, **OVERFLOW), X, X) == ["memory"] * 3 + last


def test_static_kernel_has_a_tiling_size_but_no_argument_for_it(tmp_path, launch):
    keys = {"opParaSize": 24, "parameters": [None] * 3}
    assert launch("Ascend910B1", idle(tmp_path, binary(3), **keys), X, X) == ["memory"] * 3
    static = idle(tmp_path, supportInfo={"opMode": "static"}, **keys)
    assert launch("Ascend310P3", static, X, X) == ["memory"] * 3
    with pytest.raises(Refused, match="needs tiling"):
        launch("Ascend910B1", idle(tmp_path, binary(4), **keys), X, X)


def test_extra_tensor_does_not_pass_for_a_static_kernel(tmp_path, launch):
    op = idle(tmp_path, binary(3), opParaSize=24, parameters=[None] * 2) | {"tiling": {}}
    with pytest.raises(Refused, match="takes 3 arguments, but the op gives 4"):
        launch("Ascend910B1", op, X, X)


def test_mix_kernel_has_no_leading_slot_on_950(tmp_path, launch):
    tiling = {"key": 1, "block_dim": 2, "workspace_sizes": [40]}
    for soc, slots, flags, first in [
        ("950PR_9599", 4, 0x990000, []),
        ("910_9391", 5, None, ["sync"]),
    ]:
        name = write_mix_kernel(tmp_path, 10, 8 * slots, flags, kind="idle")
        op = single_op("Idle", [X], [X]) | {"tbe": name, "tiling": tiling}
        assert launch("Ascend" + soc, op, X) == first + ["memory"] * 4


@pytest.mark.parametrize(
    ("flags", "soc", "family"),
    [
        (0x930000, "Ascend310P3", "Ascend910B or Ascend910_93"),
        (0x8A0000, "Ascend910B1", "Ascend310P"),
        (0x990000, "Ascend910_9391", "Ascend950"),
    ],
)
def test_kernel_for_another_chip_is_refused(tmp_path, launch, flags, soc, family):
    with pytest.raises(Refused, match=f"built for {family}, but the target is {soc}"):
        launch(soc, idle(tmp_path, binary(3, flags)), X, X)


@pytest.mark.parametrize(
    ("support", "message"),
    [
        ({"inputs": [None, {"dtype": "float16"}]}, "input 1 is float32, but .* says float16"),
        ({"inputs": [{"index": 1, "dtype": "float8_e5m2"}]}, "input 1 is float32"),
        ({"inputs": [[{"dtype": "int32"}]]}, "input 0 is float32"),
        ({"outputs": [{"dtype": "float", "shape": [8]}]}, r"output 0 has the shape \[2, 5\]"),
    ],
)
def test_tensor_that_the_kernel_does_not_support_is_refused(tmp_path, launch, support, message):
    with pytest.raises(Refused, match=message):
        launch("Ascend910B1", idle(tmp_path, supportInfo=support), X, X)


# In the order of their numbers, as in the vendor's enum. `atc --singleop` has no name for 28.
FORMATS = """nchw nhwc nd nc1hwc0 fractal_z nc1c0hwpad nhwc1c0 fsr_nchw fractal_deconv c1hwnc0
    fractal_deconv_transpose fractal_deconv_sp_stride_trans nc1hwc0_c04 fractal_z_c04 chwn
    deconv_sp_stride8_trans hwcn nc1khkwhwc0 bn_weight filter_hwck lookup_lookups lookup_keys
    lookup_value lookup_output lookup_hits c1hwncoc0 md ndhwc - fractal_nz ncdhw dhwcn ndc1hwc0
    fractal_z_3d cn nc dhwnc fractal_z_3d_transpose fractal_zn_lstm fractal_z_g""".split()


def test_every_format_of_atc_is_read_and_numbered(tmp_path):
    tensors = {n: described(X, format=name) for n, name in enumerate(FORMATS) if name != "-"}
    pack = Pack(tmp_path, [single_op("Neg", [x], [x]) for x in tensors.values()])
    names = {f"{i}_Neg_0_{n}_2_5_0_{n}_2_5" for i, n in enumerate(tensors)}
    assert {entry["name"] for entry in pack.inspect()["entries"]} == names and len(names) == 39


def test_layout_that_kpack_cannot_undo_serves_only_elementwise_ops(tmp_path):
    x = described(X, format="FRACTAL_ZN_LSTM", origin_format="ND", origin_shape=[10])
    assert_close(Pack(tmp_path, [single_op("Neg", [x], [x])]).run(X), [-X])
    for op in (single_op("SoftmaxV2", [x], [x]), single_op("TransData", [x], [X])):
        with pytest.raises(Refused, match="in the format FRACTAL_ZN_LSTM"):
            Pack(tmp_path, [op])


def test_older_library_is_finalised_when_its_device_closes(tmp_path, launch, report, monkeypatch):
    monkeypatch.setenv("KPACK_ACL_LIBRARY", str(BUILD / "tests/libacl_double_old.so"))
    launch("Ascend910B1", idle(tmp_path), X, X)
    assert report()[-2:] == ["aclrtResetDevice", "aclFinalize"]


CHIPS = {
    "ascend310p": "Ascend310P3",
    "ascend910b": "Ascend910B1",
    "ascend910_93": "Ascend910_9391",
    "ascend950": "Ascend950PR_9599",
}


@pytest.fixture(scope="module")
def mindspore_kernels():
    """The real kernels in MindSpore's wheel, whose 800 MB are downloaded once."""
    folder = BUILD / "mindspore"
    if not list(folder.glob("*.whl")):
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        subprocess.run([*pip, "mindspore==2.10.0"], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if "/tbe/kernel/" in name])
    return sorted(path.with_suffix(".json") for path in folder.rglob("*.o"))


@pytest.mark.ascend
def test_real_kernels_launch_with_the_arguments_that_they_take(launch, mindspore_kernels):
    assert len(mindspore_kernels) == 12
    for path in mindspore_kernels:
        soc = CHIPS[path.parents[1].name]
        dtype = json.loads(path.read_text())["supportInfo"]["inputs"][0]["dtype"]
        x = X.astype(dtype)
        tiling = {"key": 0, "block_dim": 8, "workspace_sizes": [32]}
        keys = {"tbe": str(path), "tiling": tiling}
        op = single_op("AllFinite", [x], [np.array([True])]) | keys
        # The input, the output, a workspace and the tiling.
        assert launch(soc, op, x) == ["memory"] * 4 + ["overflow"] * (soc == "Ascend310P3")
        with pytest.raises(Refused, match="supportInfo says " + dtype):
            launch(soc, single_op("AllFinite", [np.int32(x)], [np.array([True])]) | keys)
        with pytest.raises(Refused, match="it is built for"):
            launch("Ascend910B1" if soc == "Ascend310P3" else "Ascend310P3", op)
