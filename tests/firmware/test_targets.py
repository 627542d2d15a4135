"""Cross-compiled packs, run by the real runtime core under QEMU."""

import json
import re

import numpy as np
import pytest
from harness import (
    Pack,
    Refused,
    assert_close,
    kpack,
    model,
    node,
    onnx_runtime,
    sample,
    shared,
)

TARGETS = [
    line.split()[0]
    for line in kpack("targets").splitlines()
    if line.startswith(("aarch64", "arm", "cortex", "rv"))
]
EMULATE = ["--emulate"]


MAIN_TARGETS = "cortex-m0plus cortex-m4 cortex-m7 cortex-m33 cortex-m55 rv32imac rv32imafc".split()
MAIN_TARGETS += ["native", "aarch64", "aarch64+dotprod", "rv64gcv"]
OTHER_TARGETS = "armv7-a cortex-m3 cortex-m23 cortex-m52 cortex-m55+nofp cortex-m85 rv32imc".split()


@pytest.mark.parametrize(
    "name, target",
    [(name, target) for name in ["ad", "kws", "resnet8", "vww"] for target in MAIN_TARGETS]
    + [("kws" if target == "cortex-m55+nofp" else "ad", target) for target in OTHER_TARGETS],
)
def test_int8_model_gives_the_reference_bytes(tmp_path, name, target):
    vectors = shared(f"models/vectors/mlperf_{name}_int8")
    pack = Pack(tmp_path, shared(f"models/tflite/mlperf_{name}_int8.tflite"), "--target", target)
    for i in range(3):
        outputs = pack.run(vectors / f"input_{i}.npy", flags=[] if target == "native" else EMULATE)
        assert_close(outputs, [np.load(vectors / f"output_{i}.npy")])


@pytest.mark.parametrize("target", sorted(set(TARGETS) - {"cortex-m52", "cortex-m85"}))
def test_operations_with_no_instruction_give_right_values(tmp_path, target):
    half, double = np.float16([0.5, 1.5, 2.5, 9, 6e-8]), sample(5, dtype=np.float64)
    a, b = np.int64([-9, 2**62 + 1, 7, -(2**63), 5]), np.int64([2, -3, 0, -1, 2**40])
    ops = {
        "Exp": "h",
        "Log": "h",
        "Round": "h",
        "Div": "a b",
        "Mul": "a b",
        "Tanh": "d",
        "Floor": "d",
        "Sqrt": "h",
    }
    nodes = [node(op, operands, op) for op, operands in ops.items()]
    nodes += [node("Cast", "a", "real", to=1), node("Mod", "real real", "Mod", fmod=1)]
    source = model(nodes, {"h": half, "d": double, "a": a, "b": b}, " ".join([*ops, "real", "Mod"]))
    expected = [
        np.exp(half),
        np.log(half),
        np.round(half),
        np.int64([-4, -((2**62 + 1) // 3), 0, -(2**63), 0]),
        a * b,
    ]
    expected += [
        np.tanh(double),
        np.floor(double),
        np.sqrt(half),
        np.float32(a),
        np.zeros(5, np.float32),
    ]
    assert_close(
        Pack(tmp_path, source, "--target", target).run(half, double, a, b, flags=EMULATE),
        expected,
        rtol=1e-12,
        atol=0,
    )


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "rv32imafc", "aarch64", "rv64gcv"])
@pytest.mark.parametrize("name", ["mnist8", "silero_vad_16k_static"])
def test_float_model_matches(tmp_path, name, target):
    path = shared(f"models/onnx/{name}.onnx")
    pack = Pack(tmp_path, path, "--target", target)
    inputs = [sample(*item["shape"]) for item in pack.inspect()["entries"][0]["inputs"]]
    assert_close(pack.run(*inputs, flags=EMULATE), onnx_runtime(path, *inputs))


@pytest.mark.parametrize(
    "target", ["cortex-m0plus", "cortex-m55", "rv32imac", "aarch64", "rv64gcv"]
)
def test_run_stays_within_the_stated_stack(tmp_path, target):
    runtime_frames = 512
    pack = Pack(tmp_path, shared("models/onnx/mnist8.onnx"), "--target", target)
    report = json.loads(kpack("bench", pack.path, "--emulate", "--json"))
    assert 0 < report["stack_bytes"] <= pack.variant()["stack_bytes"] + runtime_frames
    assert report["instructions"] > 100_000


@pytest.mark.parametrize(
    "target, absent",
    [
        ("cortex-m55+nofp", r"\t(?!vmov)v\S*\.f(16|32|64)\b"),  # Helium has the registers.
        ("cortex-m23", r"\t(it[te]*|v\w+\.\w+|(?!b)\w+\.w|mla|[su]mull|ldrd)\t"),
    ],
)
def test_code_has_nothing_that_only_the_emulated_core_has(tmp_path, target, absent):
    path = shared("models/tflite/mlperf_kws_float_io.tflite")
    listing = kpack("compile", path, "--target", target, "--emit", "asm", "-o", "-")
    assert "\tldr" in listing and not re.search(absent, listing)


def test_failure_on_the_board_is_reported(tmp_path):
    x, index = sample(3), np.int32([3])
    pack = Pack(
        tmp_path, model([node("Gather", "x i")], {"x": x, "i": index}), "--target", "cortex-m4"
    )
    with pytest.raises(Refused, match="index is out of range"):
        pack.run(x, index, flags=EMULATE)
    with pytest.raises(Refused, match="built for cortex-m4"):
        pack.run(x, index)


def test_tensor_past_two_gigabytes_is_refused_on_a_32_bit_target(tmp_path):
    source = model(
        [node("Gather", "x i")], {"x": (np.uint8, [2**21 + 2, 1024]), "i": np.int32([0])}
    )
    with pytest.raises(Refused, match="32-bit"):
        Pack(tmp_path, source, "--target", "rv32imac")
