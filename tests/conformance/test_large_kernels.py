"""Schedules that only large shapes reach, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from harness import Pack, assert_close, model, node, onnx_runtime, sample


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
    x = sample(2, 72, *size)
    nodes = [node("Conv", "x w b", "t", pads=[pads] * 2 * len(size)), node("Relu", "t")]
    constants = {"w": sample(67, 72, *kernel), "b": sample(67)}
    declared = [2, 72, *("hw"[: len(size)] if is_symbolic else size)]
    source = model(nodes, {"x": (np.float32, declared)}, constants=constants)
    (expected,) = onnx_runtime(source, x)
    for flags, error in [([], 2e-5), (["--no-winograd"], 2e-6)]:
        pack = Pack(tmp_path, source, *flags)
        assert (len(pack.variant()["kernels"]) == 1) == bool(flags)
        assert_close(pack.run(x), [expected], rtol=0, atol=error * expected.max())


@pytest.mark.parametrize("shape", [(2, 300, 531), (1, 512, 264)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_blocked_transpose_is_whole(tmp_path, shape, dtype):
    x = sample(*shape, dtype=dtype)
    pack = Pack(tmp_path, model([node("Transpose", "x", perm=[0, 2, 1])], {"x": x}))
    assert_close(pack.run(x, flags=["--threads", 3]), [x.transpose(0, 2, 1)], rtol=0, atol=0)


@pytest.mark.parametrize("rows", [13, "n"])
def test_product_prefetches_large_weights(tmp_path, rows):
    x, w = sample(13, 300), sample(300, 205)
    source = model([node("MatMul", "x w")], {"x": (np.float32, [rows, 300])}, constants={"w": w})
    assert_close(Pack(tmp_path, source).run(x, flags=["--threads", 2]), [x @ w])
    listing = Pack(tmp_path, source, "--target", "x86-64-v3", "--emit", "asm").path
    assert "prefetch" in listing.read_text()


def test_residual_block_overwrites_its_shortcut(tmp_path):
    x = sample(64, 32)
    nodes = [
        node("MatMul", "x w", "shortcut"),
        node("MatMul", "shortcut w", "inner"),
        node("MatMul", "inner w", "branch"),
        node("Add", "branch shortcut", "sum"),
        node("MatMul", "sum w"),
    ]
    source = model(nodes, {"x": x}, constants={"w": sample(32, 32)})
    pack = Pack(tmp_path, source)
    assert pack.variant()["arena_bytes"] == 2 * x.nbytes
    assert_close(pack.run(x), onnx_runtime(source, x))
