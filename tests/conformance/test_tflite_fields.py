"""Each field of a TFLite file means what it does in LiteRT, or the file is refused."""

import numpy as np
import pytest
from conformance.test_tflite import F32, I8, I16, I32, STRIDES, activations, layer
from conformance.tflite_models import Graph, Tensor, fixed, litert, micro, write_model
from harness import Pack, Refused, assert_close

U8 = np.uint8


def check(folder, op, inputs, outputs, options=None, **settings):
    path = write_model(folder / "op.tflite", op, inputs, outputs, options, **settings)
    values = [tensor.values for tensor in inputs if tensor and not tensor.constant]
    assert_close(Pack(folder, path).run(*values), litert(path, *values))


def refuses(folder, message, op, inputs, outputs, options=None, **settings):
    with pytest.raises(Refused, match=message):
        Pack(folder, write_model(folder / "op.tflite", op, inputs, outputs, options, **settings))


def per_axis(dtype, axis):
    count = (2, 3, 4)[axis]
    zeros = 0 if dtype == I16 else list(range(3, 3 + count))
    return Tensor(dtype, (2, 3, 4), np.linspace(0.01, 0.05, count), zeros, axis=axis)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_each_index_along_an_axis_has_its_own_scale(tmp_path, axis):
    real = Tensor(F32, (2, 3, 4))
    for dtype in (I8, U8, I16):
        check(tmp_path, "QUANTIZE", [real], [per_axis(dtype, axis)])
    check(tmp_path, "DEQUANTIZE", [per_axis(I8, axis)], [real])


def test_an_op_that_takes_one_scale_refuses_several(tmp_path):
    x = activations(I8, (2, 3, 4))
    refuses(tmp_path, "a scale for each channel", "ADD", [x, per_axis(I8, 1)], [x], "Add")
    refuses(tmp_path, "a scale for each channel", "QUANTIZE", [x], [per_axis(I8, 1)])


@pytest.mark.parametrize("change", [{"axis": 1}, {"zero": [0, 1, 0, 0]}])
def test_weights_that_are_quantised_otherwise_are_refused(tmp_path, change):
    x = activations(I8, (1, 4))
    weights, bias = layer(x, (4, 4))
    vars(weights).update(change)
    refuses(tmp_path, "the weights must", "FULLY_CONNECTED", [x, weights, bias], [x])


@pytest.mark.parametrize("op", ["SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION"])
def test_an_output_scale_that_the_op_cannot_give_is_refused(tmp_path, op):
    x = activations(I8, (2, 5))
    refuses(tmp_path, "the output must have the scale", op, [x], [x])


def test_concatenation_rescales_to_its_output(tmp_path):
    every = np.arange(256)
    inputs = [Tensor(U8, None, *pair, every) for pair in [(0.1, 3), (0.07, 130), (0.2, 100)]]
    check(tmp_path, "CONCATENATION", inputs, [Tensor(U8, [768], 0.2, 100)], "Concatenation")


@pytest.mark.parametrize("op", ["CONCATENATION", "PACK"])
def test_joined_int8_keeps_its_real_values(tmp_path, op):
    """LiteRT refuses this."""
    x, y = Tensor(I8, None, 0.5, 1, [-128, 1, 7, 100]), Tensor(I8, [4], 0.25, -2)
    (joined,) = Pack(tmp_path, write_model(tmp_path / "op.tflite", op, [x], [y])).run(x.values)
    assert joined.ravel().tolist() == [-128, -2, 10, 127]


def test_padding_is_the_outputs_zero_point(tmp_path):
    x, y = activations(I8, (2, 2)), activations(I8, (3, 3), zero=-9)
    check(tmp_path, "PAD", [x, fixed([0, 1], [1, 0])], [y])


@pytest.mark.parametrize(
    ("op", "operands", "count", "options", "settings"),
    [
        ("RESHAPE", lambda x: [x, fixed(-1, 3)], 1, None, {}),
        ("RESHAPE", lambda x: [x, fixed(3, 4)], 1, "Reshape", {"newShape": [2, 6]}),
        ("RESHAPE", lambda x: [x], 1, "Reshape", {"newShape": [2, -1]}),
        ("SQUEEZE", lambda x: [x], 1, "Squeeze", {"squeezeDims": [-2]}),
        ("SQUEEZE", lambda x: [x], 1, "Squeeze", {}),
        ("EXPAND_DIMS", lambda x: [x, fixed(-1)], 1, None, {}),
        ("BROADCAST_TO", lambda x: [x, fixed(2, 6, 5, 2)], 1, None, {}),
        ("SPLIT", lambda x: [fixed(1), x], 2, "Split", {"numSplits": 2}),
        ("SPLIT_V", lambda x: [x, fixed(-1, 2), fixed(1)], 2, "SplitV", {"numSplits": 2}),
        (
            "TRANSPOSE_CONV",
            lambda x: [fixed(1, 6, 2, 3), Tensor(F32, (3, 2, 2, 2), constant=True), x],
            1,
            "TransposeConv",
            STRIDES,
        ),
    ],
)
def test_shapes_follow_operands_and_not_declarations(
    tmp_path, op, operands, count, options, settings
):
    inputs = operands(Tensor(F32, (1, 6, 1, 2)))
    check(tmp_path, op, inputs, [Tensor(F32, (1, 1, 1, 12))] * count, options, **settings)


def test_a_shape_from_the_run_must_be_the_declared_one(tmp_path):
    x, shape, y = Tensor(F32, [6]), Tensor(I32, [2]), Tensor(F32, (2, 3))
    graph = Graph([x, shape], [y]).add("RESHAPE", [x, shape], [y])
    pack = Pack(tmp_path, graph.write(tmp_path / "op.tflite"))
    assert_close(pack.run(x.values, I32([2, -1])), [x.values.reshape(2, 3)])
    with pytest.raises(Refused, match="a listed dim and the declared one"):
        pack.run(x.values, I32([3, 2]))


@pytest.mark.parametrize(("code", "dtype"), [(2, I32), (4, np.int64)])
def test_with_no_bias_its_declared_type_decides_the_sum(tmp_path, code, dtype):
    x, y = activations(I16, (40, 9)), activations(I16, (40, 50))
    weights, zeros = layer(x, (50, 9), scales=0.003, bias_type=dtype)
    zeros.values *= 0
    biased = write_model(tmp_path / "biased.tflite", "FULLY_CONNECTED", [x, weights, zeros], [y])
    plain = Graph([x], [y]).add(
        "FULLY_CONNECTED", [x, weights, None], [y], "FullyConnected", quantizedBiasType=code
    )
    pack = Pack(tmp_path, plain.write(tmp_path / "op.tflite"))
    assert_close(pack.run(x.values), micro(biased, x.values))
