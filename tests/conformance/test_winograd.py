"""Convolutions by Winograd's method, against ONNX Runtime's direct ones."""

import numpy as np
import pytest
from harness import Pack, assert_close, model, node, onnx_runtime, runnable_targets, sample


@pytest.mark.parametrize(
    ("size", "kernel", "pads", "is_symbolic"),
    [
        ((16, 16), (3, 3), 1, False),
        ((19, 23), (3, 3), 0, False),
        ((7, 7), (3, 3), 1, False),
        ((5, 14), (3, 3), 2, True),
        ((13, 18), (5, 5), 2, False),
        ((14, 15), (5, 3), 1, False),
        ((61,), (3,), 1, False),
        ((61,), (5,), 0, True),
        ((3, 50), (1, 7), 0, False),
    ],
)
def test_winograd_stays_within_its_stated_error_and_can_be_turned_off(
    tmp_path, size, kernel, pads, is_symbolic
):
    x = sample(5, 72, *size)
    nodes = [node("Conv", "x w b", "t", pads=[pads] * 2 * len(size)), node("Relu", "t")]
    constants = {"w": sample(67, 72, *kernel), "b": sample(67)}
    declared = [5, 72, *("hw"[: len(size)] if is_symbolic else size)]
    source = model(nodes, {"x": (np.float32, declared)}, constants=constants)
    (expected,) = onnx_runtime(source, x)
    results = []
    for flags, error in [([], 2e-5), (["--no-winograd"], 2e-6)]:
        results.append(Pack(tmp_path, source, *flags).run(x))
        assert_close(results[-1], [expected], rtol=0, atol=error * expected.max())
    assert not np.array_equal(*results)


def check_quantised(folder, target, x, w, zero, pads, declared=None):
    """Gives the weights' growth. The oracle's floats hold its sums of few channels exactly."""
    padding = {"pads": [pads] * 2 * (x.ndim - 2)}
    inputs = {"x": (x.dtype, declared or x.shape)}
    nodes = [node("ConvInteger", "x w zero", **padding)]
    source = model(nodes, inputs, constants={"w": w, "zero": x.dtype.type(zero)})
    expected = 0
    for start in range(0, x.shape[1], 16):
        part, taps = (np.float32(each[:, start : start + 16]) for each in (x, w))
        direct = model([node("Conv", "x w", **padding)], {"x": part}, constants={"w": taps})
        expected += np.int32(onnx_runtime(direct, part - zero)[0])
    sizes = []
    for flags in [], ["--no-winograd"]:
        pack = Pack(folder, source, "--target", target, *flags)
        assert_close(pack.run(x, flags=["--threads", 2]), [expected])
        sizes.append(pack.path.stat().st_size)
    return 1 + (sizes[0] - sizes[1]) / w.size


WITHOUT_VNNI = [target for target in runnable_targets() if "vnni" not in target]


@pytest.mark.parametrize("target", WITHOUT_VNNI)
@pytest.mark.parametrize(
    ("size", "kernel", "pads", "dtype", "zero", "declared"),
    [
        ((28, 28), (3, 3), 1, np.uint8, 0, None),
        ((31, 29), (3, 3), 0, np.int8, 127, None),
        ((27, 30), (3, 3), 2, np.uint8, 77, ["n", 91, "h", "w"]),
        ((30, 31), (3, 2), 1, np.int8, -128, None),
        ((901,), (3,), 1, np.int8, -3, None),
    ],
)
def test_quantised_convolution_is_exact(
    tmp_path, target, size, kernel, pads, dtype, zero, declared
):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (2, 91, *size)).astype(dtype)
    w = random.integers(-128, 128, (99, 91, *kernel), np.int8)
    assert check_quantised(tmp_path, target, x, w, zero, pads, declared) > 2


@pytest.mark.parametrize("target", WITHOUT_VNNI[-1:])
@pytest.mark.parametrize(
    ("channels", "side", "growth"), [(114, 3, 72 / 9), (115, 3, 32 / 9), (64, 5, 1)]
)
def test_tiles_shrink_before_integers_overflow(tmp_path, target, channels, side, growth):
    x = np.full((3, channels, 32, 32), 255, np.uint8)
    x[1, :, ::4], x[2, :, :, 2::4] = 0, 0
    w = np.full((96, channels, side, side), -128, np.int8)
    w[1::2] = 127
    assert check_quantised(tmp_path, target, x, w, 0, 1) == pytest.approx(growth, abs=0.5)
