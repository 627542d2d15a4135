"""TFLite files whose signatures leave dims open, against LiteRT at several sizes."""

import kpack
import numpy as np
import pytest
from conformance.test_tflite import F32, I8, I32, I64, case
from conformance.tflite_models import Graph, Tensor, fixed, litert, write_model
from harness import Pack, Refused, assert_close, sample, shared

STEPS = {"strideW": 1, "strideH": 1}


def open_tensor(dtype, *signature, stored=1, **settings):
    tensor = Tensor(dtype, [stored if dim == -1 else dim for dim in signature], **settings)
    tensor.signature = list(signature)
    return tensor


def convolution(folder, padding=0):
    x, y = open_tensor(F32, 1, -1, -1, 2), open_tensor(F32, 1, -1, -1, 3)
    weights = [Tensor(F32, (3, 3, 3, 2), constant=True), Tensor(F32, [3], constant=True)]
    path = folder / "model.tflite"
    return write_model(path, "CONV_2D", [x, *weights], [y], "Conv2D", padding=padding, **STEPS)


def check(path, pack, *inputs, flags=()):
    assert_close(pack.run(*inputs, flags=flags), litert(path, *inputs))


def test_a_session_moves_between_the_stored_shapes_and_others(tmp_path):
    path = convolution(tmp_path)
    pack = Pack(tmp_path, path)
    session = kpack.Session(pack.path)
    for size in [(4, 5), (1, 1), (1, 1), (9, 2), (1, 1)]:
        x = sample(1, *size, 2)
        assert_close(list(session.run({"t0": x}).values()), litert(path, x))
    with pytest.raises(Refused, match="dim 3 is 4, expected 2"):
        pack.run(sample(1, 4, 5, 4))

    (entry,) = pack.inspect()["entries"]
    assert (entry["inputs"][0]["shape"], len(entry["variants"])) == ([1, 1, 1, 2], 1)
    assert entry["resizable"]["inputs"][0]["dim_names"] == [None, "t0.1", "t0.2", None]


@pytest.mark.parametrize("flags", [("--target", "cortex-m55"), ("--max-arena", "100000")])
def test_a_pack_that_needs_bounds_stays_static(tmp_path, flags):
    (entry,) = Pack(tmp_path, convolution(tmp_path), *flags).inspect()["entries"]
    assert (entry["inputs"][0]["shape"], entry["dims"]) == ([1, 1, 1, 2], [])
    assert "resizable" not in entry


def test_flags_size_the_open_dims(tmp_path):
    path, board = convolution(tmp_path), ("--target", "cortex-m55")
    pack = Pack(tmp_path, path, *board, "--shape", "t0=1x2..6x5x2")
    check(path, pack, sample(1, 4, 5, 2), flags=["--emulate"])
    # On a host, a dim that no flag names stays open.
    pack = Pack(tmp_path, path, "--dim", "t0.1=4")
    check(path, pack, sample(1, 4, 7, 2))
    with pytest.raises(Refused, match="dim 1 is 5, expected 4"):
        pack.run(sample(1, 5, 7, 2))


def test_an_emulated_host_takes_other_shapes_too(tmp_path):
    path = convolution(tmp_path)
    pack = Pack(tmp_path, path, "--target", "aarch64")
    check(path, pack, sample(1, 4, 5, 2), flags=["--emulate"])


def test_placeholders_may_be_too_small_for_the_ops(tmp_path):
    path = convolution(tmp_path, padding=1)
    check(path, Pack(tmp_path, path), sample(1, 4, 5, 2))
    with pytest.raises(Refused, match=r"--dim t0\.1=N --dim t0\.2=N"):
        Pack(tmp_path, path, "--target", "cortex-m55")


def test_sizes_and_paddings_may_be_computed_from_shapes(tmp_path):
    """As Keras writes upsampling, a dilated convolution, cropping and global pooling."""
    x, grown, blocks, padded, cropped = (
        open_tensor(I8, -1, -1, -1, 2, stored=4, scale=0.1) for _ in range(5)
    )
    pooled = open_tensor(I8, -1, 2, scale=0.03, zero=5)
    shape, size, doubled, rest, ends, pads = (Tensor(I32, [n]) for n in (4, 2, 2, 2, 4, 8))
    margins, paddings = Tensor(I32, (2, 2)), Tensor(I32, (4, 2))
    graph = Graph([x], [grown, blocks, padded, cropped, pooled])
    graph.add("SHAPE", [x], [shape], "Shape", outType=2)
    graph.add("STRIDED_SLICE", [shape, fixed(1), fixed(3), fixed(1)], [size], "StridedSlice")
    graph.add("MUL", [size, fixed(2, 3)], [doubled], "Mul")
    graph.add("RESIZE_BILINEAR", [x, doubled], [grown], "ResizeBilinear", alignCorners=True)
    graph.add("FLOOR_MOD", [size, fixed(2)], [rest])
    graph.add("PACK", [rest, fixed(2, 0)], [margins], "Pack", valuesCount=2, axis=1)
    graph.add("SPACE_TO_BATCH_ND", [x, fixed(2, 2), margins], [blocks])
    graph.add("CONCATENATION", [fixed(0, 0), size, rest, fixed(0, 0)], [pads], "Concatenation")
    graph.add("RESHAPE", [pads, fixed(4, 2)], [paddings]).add("PAD", [x, paddings], [padded])
    graph.add("SUB", [shape, fixed(0, 1, 1, 0)], [ends], "Sub")
    bounds = [fixed(0, -4, 0, 0), ends, fixed(1, 2, -1, 1)]
    graph.add("STRIDED_SLICE", [x, *bounds], [cropped], "StridedSlice", beginMask=4, endMask=4)
    graph.add("MEAN", [x, fixed(1, 2)], [pooled], "Reducer")
    path = graph.write(tmp_path / "model.tflite")
    pack = Pack(tmp_path, path)
    for size in [(4, 4, 4), (1, 7, 3), (2, 3, 10)]:
        check(path, pack, Tensor(I8, (*size, 2)).values)


def test_a_placeholder_does_not_bound_a_slice(tmp_path):
    """Keras slices like this in the loop of a recurrent layer that returns sequences."""
    x, size, y = Tensor(F32, (6, 5)), Tensor(I32, values=[4, -1]), open_tensor(F32, -1, -1)
    path = write_model(tmp_path / "op.tflite", "SLICE", [x, fixed(1, 0), size], [y])
    pack = Pack(tmp_path, path, "--target", "cortex-m55")
    check(path, pack, x.values, size.values, flags=["--emulate"])


def indexing_cases():
    def on_litert(*arguments, **settings):
        return case(*arguments, oracle=litert, **settings)

    def number(dtype, value):
        return Tensor(dtype, values=value, constant=True)

    x, ids = Tensor(F32, (4, 5)), Tensor(I32, values=[3, 0, 3])
    marks = Tensor(bool, values=x.values > 0)
    yield on_litert("RANGE", [number(I32, v) for v in (9, -2, -3)], Tensor(I32, [4]))
    yield on_litert("RANK", [x], Tensor(I32, ()))
    yield on_litert("BROADCAST_ARGS", [fixed(3, 1, 2), fixed(4, 1)], Tensor(I32, [3]))
    inputs = [Tensor(I32, values=[3, -1, 0]), number(I32, 4), number(F32, 2), number(F32, -1)]
    yield on_litert("ONE_HOT", inputs, Tensor(F32, (4, 3)), "OneHot", axis=0)
    yield on_litert("TOPK_V2", [x, number(I32, 2)], [Tensor(F32, (4, 2)), Tensor(I32, (4, 2))])
    yield on_litert("WHERE", [marks], open_tensor(I64, -1, 2))
    inputs = [Tensor(I32, values=[[1], [5], [1], [0]]), x, fixed(6, 5)]
    yield on_litert("SCATTER_ND", inputs, Tensor(F32, (6, 5)))
    for table in (x, Tensor(I8, (4, 5), [0.1, 0.2, 0.3, 0.4], constant=True)):
        yield on_litert("EMBEDDING_LOOKUP", [ids, table], Tensor(F32, (3, 5)))
    inputs = [x, Tensor(I32, values=[4, 0, 1, 3, 2])]
    yield on_litert("REVERSE_SEQUENCE", inputs, x, "ReverseSequence", seqDim=0, batchDim=1)
    for op in ("REDUCE_ANY", "REDUCE_ALL"):
        yield on_litert(op, [marks, fixed(0)], Tensor(bool, [5]), "Reducer")
    yield on_litert("SIGN", [x], x)
    y, z = (Tensor(F32, values=v) for v in np.meshgrid(*[[-2, -0.0, 0, 1, 2, np.inf]] * 2))
    yield on_litert("ATAN2", [y, z], y)
    for op in ("BITWISE_XOR", "RIGHT_SHIFT"):
        yield on_litert(op, [Tensor(I32, (4, 3)), ids], Tensor(I32, (4, 3)))
    inputs = [x, Tensor(I32, values=[-2, 1]), Tensor(I32, values=[0, 4]), fixed(1, 2)]
    yield on_litert("STRIDED_SLICE", inputs, Tensor(F32, [2]), "StridedSlice", shrinkAxisMask=1)


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "options", "settings", "oracle"), list(indexing_cases())
)
def test_op_matches_litert(tmp_path, op, inputs, outputs, options, settings, oracle):
    path = write_model(tmp_path / "op.tflite", op, inputs, outputs, options, **settings)
    check(path, Pack(tmp_path, path), *(each.values for each in inputs if not each.constant))


def test_a_published_model_takes_a_batch(tmp_path):
    path = shared("models/tflite-field/keras_dilated_int8.tflite")
    check(path, Pack(tmp_path, path), Tensor(I8, (3, 128, 3)).values)
