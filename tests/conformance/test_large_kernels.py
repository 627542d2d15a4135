"""Schedules that only large shapes reach, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, model, node, onnx_runtime, sample
from numpy_ops import windows


@pytest.mark.parametrize("shape", [(2, 300, 531), (1, 512, 264), (3, 64, 777), (2, 128, 64)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_blocked_transpose_is_whole(tmp_path, shape, dtype):
    x = sample(*shape, dtype=dtype)
    pack = Pack(tmp_path, model([node("Transpose", "x", perm=[0, 2, 1])], {"x": x}))
    assert_close(pack.run(x, flags=["--threads", 3]), [x.transpose(0, 2, 1)], rtol=0, atol=0)


def avx2_listing(folder, source):
    return Pack(folder, source, "--target", "x86-64-v3", "--emit", "asm").path.read_text()


@pytest.mark.parametrize("declared", [(2608, 2531), (2531, 2608), ("m", "n")], ids=str)
def test_transpose_beyond_every_cache_is_whole(tmp_path, declared):
    x = sample(*((1301, 999) if "m" in declared else declared))
    source = model([node("Transpose", "x")], {"x": (np.float32, declared)})
    pack = Pack(tmp_path, source)
    assert_close(pack.run(x, flags=["--threads", 3]), [x.T], rtol=0, atol=0)
    # Only rows that are whole lines can bypass the cache. Others are claimed ahead.
    listing = avx2_listing(tmp_path, source)
    assert ("movnt" in listing) == (declared[0] == 2608)
    assert ("prefetchw" in listing) == (declared[0] == 2531)


def test_gather_fetches_its_next_row_and_still_checks_every_index(tmp_path):
    table, rows = sample(5000, 320), np.random.default_rng(0).integers(-5000, 5000, 20_001)
    source = model([node("Gather", "table rows")], {"table": table, "rows": rows})
    pack = Pack(tmp_path, source)
    assert_close(pack.run(table, rows, flags=["--threads", 3]), [table[rows]], rtol=0, atol=0)
    rows[-1] = 2**40
    with pytest.raises(Refused, match="index"):
        pack.run(table, rows)
    listing = avx2_listing(tmp_path, source)
    assert "prefetch" in listing and "movnt" in listing


@pytest.mark.parametrize("rows", [13, "n"])
def test_product_prefetches_large_weights(tmp_path, rows):
    x, w = sample(13, 300), sample(300, 205)
    source = model([node("MatMul", "x w")], {"x": (np.float32, [rows, 300])}, constants={"w": w})
    assert_close(Pack(tmp_path, source).run(x, flags=["--threads", 2]), [x @ w])
    assert "prefetch" in avx2_listing(tmp_path, source)


def test_tall_product_fetches_its_next_rows_and_claims_those_of_its_result(tmp_path):
    x, w = sample(4999, 70), sample(70, 48)
    source = model([node("MatMul", "x w")], {"x": x}, constants={"w": w})
    assert_close(Pack(tmp_path, source).run(x, flags=["--threads", 2]), [x @ w])
    listing = avx2_listing(tmp_path, source)
    assert "prefetchw" in listing and "prefetcht1" in listing


@pytest.mark.parametrize("sides", [(131, 150), ("h", "w")], ids=str)
def test_first_layer_fetches_the_rows_below_its_windows(tmp_path, sides):
    x, w = sample(1, 3, 131, 150), sample(16, 3, 3, 3)
    nodes = [node("Conv", "x w", "t", strides=[2, 2], pads=[1] * 4), node("GlobalMaxPool", "t")]
    source = model(nodes, {"x": (np.float32, [1, 3, *sides])}, constants={"w": w})
    assert_close(Pack(tmp_path, source).run(x), onnx_runtime(source, x))
    assert "h" in sides or "prefetcht1" in avx2_listing(tmp_path, source)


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


@pytest.mark.parametrize(
    ("target", "multiply", "register"),
    [
        ("x86-64-v2", "mulps", "%xmm"),
        ("x86-64-v3", "vfmadd", "%ymm"),
        ("x86-64-v4", "vfmadd", "%zmm"),
    ],
)
def test_convolution_and_its_epilogue_are_one_vector_kernel(tmp_path, target, multiply, register):
    nodes = [node("Conv", "x w b", "t", pads=[1] * 4), node("Tanh", "t")]
    source = model(
        nodes, {"x": sample(1, 16, 12, 12)}, constants={"w": sample(64, 16, 1, 3), "b": sample(64)}
    )
    assert len(Pack(tmp_path, source, "--target", target).variant()["kernels"]) == 1
    lines = (
        Pack(tmp_path, source, "--target", target, "--emit", "asm").path.read_text().splitlines()
    )
    assert sum(multiply in line and register in line for line in lines) >= 12
    assert not any("call" in line for line in lines)


@pytest.mark.parametrize(
    ("op", "image", "weights", "attributes"),
    [
        ("Conv", (1, 3, 64, 48), (20, 3, 3, 3), {"pads": [1] * 4}),
        ("Conv", (2, 19, 32, 32), (21, 19, 3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
        ("Conv", (1, 24, 37, 41), (24, 24, 3, 3), {"pads": [1] * 4}),
        ("ConvTranspose", (1, 20, 32, 32), (20, 17, 4, 4), {"pads": [1] * 4, "strides": [2, 2]}),
    ],
)
def test_large_channels_first_image_matches(tmp_path, op, image, weights, attributes):
    x = sample(*image)
    source = model([node(op, "x w", **attributes)], {"x": x}, constants={"w": sample(*weights)})
    assert_close(Pack(tmp_path, source).run(x, flags=["--threads", 2]), onnx_runtime(source, x))


def test_transposed_convolution_reads_its_input_channels_last(tmp_path):
    x, w = sample(1, 40, 19, 23), sample(40, 17, 3, 3)
    source = model([node("ConvTranspose", "x w", strides=[2, 2])], {"x": x}, constants={"w": w})
    pack = Pack(tmp_path, source)
    assert_close(pack.run(x), onnx_runtime(source, x))
    assert "transposed" in pack.variant()["kernels"][0]["name"]


def test_group_norm_of_few_channels_a_group_matches(tmp_path):
    x = sample(2, 5, 20, 20)
    nodes = [
        node("Conv", "x w", "c"),
        node("GroupNormalization", "c gain shift", "n", num_groups=8),
        node("Conv", "n v", pads=[1] * 4),
    ]
    shapes = {"w": (24, 5, 1, 1), "gain": (24,), "shift": (24,), "v": (4, 24, 3, 3)}
    constants = {name: sample(*shape) for name, shape in shapes.items()}
    source = model(nodes, {"x": x}, constants=constants, opset=21)
    assert_close(Pack(tmp_path, source).run(x), onnx_runtime(source, x))


@pytest.mark.parametrize("width", [37, "n"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_scan_and_scatter_match_on_rows_of_any_width(tmp_path, dtype, width):
    x, rows = sample(9, 37, dtype=dtype), np.int64([[4], [0], [4], [-1], [4], [2], [3], [0], [7]])
    nodes = [
        node("CumSum", "x axis", "sums", reverse=1, exclusive=1),
        node("ScatterND", "x rows x", "added", reduction="add"),
    ]
    inputs = {"x": (dtype, [9, width]), "rows": rows}
    source = model(nodes, inputs, "sums added", {"axis": np.int64(0)}, opset=18)
    wide, added = np.float64(x), np.float64(x)
    np.add.at(added, rows[:, 0], wide)
    expected = [dtype(wide[::-1].cumsum(0)[::-1] - wide), dtype(added)]
    assert_close(Pack(tmp_path, source).run(x, rows), expected)


@pytest.mark.parametrize("side", [3, 7, 9])
def test_quantised_first_layer_is_exact_at_its_largest_sums(tmp_path, side):
    x = np.full((1, 3, 20, 20), 255, np.uint8)
    w = np.stack([np.full((3, side, side), value, np.int8) for value in (-128, 127, -127) * 3])
    x[0, 1, ::3, ::2] = 254
    nodes = [node("ConvInteger", "x w _ zero", pads=[1] * 4, strides=[2, 2])]
    source = model(nodes, {"x": x}, constants={"w": w, "zero": np.int8(127)})
    taps = np.int64(windows(x, side, 2, 1))
    expected = np.einsum("nchwij,mcij->nmhw", taps, np.int64(w) - 127)
    assert_close(Pack(tmp_path, source).run(x), [np.int32(expected)])


def test_operand_that_a_product_packs_is_not_overwritten_before_its_last_reader(tmp_path):
    nodes = [
        node("Softmax", "x", "shared"),
        node("MatMul", "x shared", "product"),
        node("Max", "shared product", "larger"),
        node("MatMul", "larger larger", "first"),
        node("Sub", "first shared", "y"),
    ]
    x = sample(96, 96)
    source = model(nodes, {"x": x}, "y product")
    assert_close(Pack(tmp_path, source).run(x), onnx_runtime(source, x))
