"""What microcontrollers' kernels cost under QEMU, and that their short cuts are exact."""

import json
import statistics

import numpy as np
import pytest
from conformance.test_tflite import I8, I16, activations, layer
from conformance.tflite_models import micro, write_model
from harness import Pack, assert_close, kpack, model, node, sample, shared

CORES = ["cortex-m4", "cortex-m55"]


def bench(pack, *flags):
    return json.loads(kpack("bench", pack.path, "--emulate", "--json", *flags))


def convolution(folder, x, operands, scale):
    y = activations(x.values.dtype, (*x.values.shape[:3], len(operands[0].values)), scale)
    settings = {"strideW": 1, "strideH": 1}
    return write_model(folder / "op.tflite", "CONV_2D", [x, *operands], [y], "Conv2D", **settings)


def check_exact(folder, path, target, *inputs):
    pack = Pack(folder, path, "--target", target)
    assert_close(pack.run(*inputs, flags=["--emulate"]), micro(path, *inputs))
    return pack


@pytest.mark.parametrize(
    ("target", "peer"),
    [
        ("cortex-m55", [1_673_808, 5_955_712, 4_405_358, 62_927]),
        ("cortex-m4", [7_212_112, 22_579_060, 28_381_805, 573_208]),
    ],
)
def test_mlperf_tiny_takes_half_the_instructions_of_cmsis_nn(tmp_path, target, peer):
    gains = []
    for name, instructions in zip(["kws", "vww", "resnet8", "ad"], peer, strict=True):
        path = shared(f"models/tflite/mlperf_{name}_int8.tflite")
        run = bench(Pack(tmp_path, path, "--target", target))
        gains.append(instructions / run["instructions"])
        assert run["stack_bytes"] <= 2048
    assert statistics.geometric_mean(gains) >= 2


def test_16x8_convolution_takes_fewer_instructions_than_cmsis_nn(tmp_path):
    path = shared("models/tflite-field/seanet_conv_16x8.tflite")
    x = activations(I16, (1, 3, 12, 64)).values
    assert bench(check_exact(tmp_path, path, "cortex-m55", x))["instructions"] < 129_422


@pytest.mark.parametrize("target", CORES)
def test_int16_batch_matmul_reads_its_operands_where_they_lie(tmp_path, target):
    a, b = activations(I16, (2, 32, 64)), activations(I16, (2, 32, 64), 0.03)
    y = activations(I16, (2, 32, 32), 9)
    path = write_model(
        tmp_path / "op.tflite", "BATCH_MATMUL", [a, b], [y], "BatchMatMul", adjY=True
    )
    pack = check_exact(tmp_path, path, target, a.values, b.values)
    assert pack.variant()["arena_bytes"] == 0
    assert bench(pack)["instructions"] < 4 * y.values.size * 64


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize(
    ("dtype", "kernel", "depth", "weight"),
    [
        (I8, 1, 516, 127),  # The longest sum that still fits 24 bits,
        (I8, 1, 520, 127),  # and one that does not.
        (I8, 1, 16, -128),
        (I16, 1, 516, 127),  # The same for 32 bits.
        (I16, 1, 1100, 127),
        (I16, 3, 200, -127),
    ],
)
def test_the_largest_sums_are_exact(tmp_path, target, dtype, kernel, depth, weight):
    x = activations(dtype, (1, 3, 4, depth), zero=0)
    x.values[0, :, :2] = np.iinfo(dtype).min
    x.values[0, 0, 3] = np.iinfo(dtype).max
    operands = layer(x, (6, kernel, kernel, depth))
    operands[0].values[:4] = weight
    operands[0].values[2] = -1
    path = convolution(tmp_path, x, operands, depth * kernel**2 * 0.07)
    check_exact(tmp_path, path, target, x.values)


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize("dtype", [I8, I16])
@pytest.mark.parametrize(("kernel", "depth", "filters"), [(3, 3, 7), (5, 2, 16), (3, 13, 10)])
def test_windows_on_few_channels_are_exact(tmp_path, target, dtype, kernel, depth, filters):
    x = activations(dtype, (1, 5, 30, depth))
    path = convolution(tmp_path, x, layer(x, (filters, kernel, kernel, depth)), 0.3)
    check_exact(tmp_path, path, target, x.values)


@pytest.mark.parametrize("target", CORES)
def test_a_weight_comes_from_flash_once_and_the_loop_stays_in_the_cache(tmp_path, target):
    x = activations(I8, (1, 8, 8, 64))
    path = convolution(tmp_path, x, layer(x, (64, 1, 1, 64)), 0.3)
    kernel, _ = bench(check_exact(tmp_path, path, target, x.values), "--profile")["kernels"]
    weights, scales_for_each_output = 64 * 64, 64 * 64 * 9
    assert weights <= kernel["flash_bytes"] <= weights + scales_for_each_output / 2
    waits = kernel["estimated_code_waits"] + kernel["estimated_data_waits"]
    assert waits < 0.05 * kernel["estimated_cycles"]


def two_products(folder, target):
    constants = {"v": sample(64, 96), "w": sample(96, 8)}
    nodes = [node("MatMul", "x v", "t"), node("MatMul", "t w")]
    return Pack(folder, model(nodes, {"x": sample(1, 64)}, constants=constants), "--target", target)


@pytest.mark.parametrize("target", [*CORES, "rv32imafc", "aarch64"])
def test_profile_accounts_for_each_instruction_and_weight(tmp_path, target):
    pack = two_products(tmp_path, target)
    run = bench(pack, "--profile")
    rows = run["kernels"]
    launches = [row for row in rows if row["kind"] == "launch"]
    assert [row["name"] for row in launches] == [k["name"] for k in pack.variant()["kernels"]]
    assert sum(row["instructions"] for row in rows) == run["instructions"]
    assert 0 < rows[-1]["instructions"] < 1500
    weights = 4 * (64 * 96 + 96 * 8)
    assert weights <= sum(row["flash_bytes"] for row in launches) <= weights + 100
    assert ("estimated_cycles" in run) == (target != "aarch64")


def test_estimated_cycles_wait_for_each_line_of_weights(tmp_path):
    pack = two_products(tmp_path, "cortex-m4")
    first = bench(pack, "--profile")["kernels"][0]
    waits = 4 * 64 * 96 // 16 * 5
    assert first["estimated_data_waits"] == pytest.approx(waits, abs=20)
    assert first["estimated_cycles"] > first["instructions"] + waits
    assert "estimate" in kpack("bench", pack.path, "--emulate", "--profile")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m33"])
def test_float_products_are_fused(tmp_path, target):
    two_products(tmp_path, target)
    listing = tmp_path / "listing"
    kpack("compile", tmp_path / "model.onnx", "--target", target, "--emit", "asm", "-o", listing)
    assert "vfma.f32" in listing.read_text()
    assert "vmla.f32" not in listing.read_text()
