"""TFLite ops against TFLite Micro's reference kernels, or LiteRT's where it has none."""

import numpy as np
import pytest
from conformance.tflite_models import Graph, Tensor, fixed, litert, micro, write_model
from harness import Pack, Refused, assert_close, sample, shared

I8, I16, I32, I64, F32 = np.int8, np.int16, np.int32, np.int64, np.float32
SHAPE = (1, 7, 9, 5)
STRIDES = {"strideW": 2, "strideH": 1}
POOL = {"filterWidth": 3, "filterHeight": 2, **STRIDES}


def activations(dtype, shape=SHAPE, scale=0.05, zero=3):
    """The scale and zero point are a byte's. An int16 covers about the same range."""
    if dtype == I16:
        return Tensor(I16, shape, scale / 250)
    return Tensor(I8, shape, scale, zero) if dtype == I8 else Tensor(dtype, shape)


def every_value(dtype, scale=0.05, zero=3, lowest=None):
    if dtype == F32:
        return Tensor(F32, values=np.linspace(-9 if lowest is None else 0.01, 9, 77))
    tensor = activations(dtype, (1,), scale, zero)
    info = np.iinfo(dtype)
    tensor.values = np.arange(
        info.min if lowest is None else tensor.zero, info.max + 1, dtype=dtype
    )
    return tensor


def layer(x, shape, axis=0, scales=None, bias_type=None):
    """Weights and a bias to suit `x`."""
    dtype, count = x.values.dtype.type, shape[axis]
    if dtype == F32 and scales is None:
        return [Tensor(F32, shape, constant=True), Tensor(F32, [count], constant=True)]
    scales = np.linspace(0.002, 0.01, count) if scales is None else F32(scales)
    bias_type = bias_type or {I8: I32, I16: I64, F32: F32}[dtype]
    bias = Tensor(bias_type, [count], x.scale and scales * x.scale, constant=True)
    return [Tensor(I8, shape, scales, constant=True, axis=axis), bias]


def case(op, inputs, outputs, options=None, oracle=micro, **settings):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    name = f"{op}-{inputs[0].values.dtype}-{outputs[0].values.dtype}"
    return pytest.param(op, inputs, outputs, options, settings, oracle, id=name)


def layer_cases(dtype):
    x = activations(dtype)

    def out(*shape):
        return activations(dtype, shape, 0.2, -7)

    relu6 = {"fusedActivationFunction": 3, **STRIDES}
    yield case("CONV_2D", [x, *layer(x, (11, 3, 2, 5))], out(1, 7, 5, 11), "Conv2D", **relu6)
    dilated = {"padding": 1, "dilationHFactor": 2, **STRIDES}
    yield case("CONV_2D", [x, *layer(x, (4, 3, 3, 5))], out(1, 3, 4, 4), "Conv2D", **dilated)
    inputs, doubled = [x, *layer(x, (1, 3, 3, 10), 3)], {"depthMultiplier": 2, **STRIDES}
    yield case("DEPTHWISE_CONV_2D", inputs, out(1, 7, 5, 10), "DepthwiseConv2D", **doubled)
    for scales in [None] if dtype == F32 else [None, 0.0031]:
        inputs = [x, *layer(x, (130, 45), scales=scales)]
        yield case("FULLY_CONNECTED", inputs, out(7, 130), "FullyConnected")
    for shape, kernel, settings in [
        ((1, 7, 18, 3), (3, 3), relu6),
        ((1, 22, 20, 3), (4, 4), {"padding": 1, "strideH": 3, "strideW": 2}),
        ((1, 20, 27, 3), (2, 5), {"strideH": 3, "strideW": 3}),
    ]:
        weights, bias = layer(x, (3, *kernel, 5))
        inputs = [fixed(*shape), weights, x, bias]
        yield case("TRANSPOSE_CONV", inputs, out(*shape), "TransposeConv", **settings)
    inputs = [x, activations(dtype, (7, 4, 5), 0.03, -9)]
    yield case("BATCH_MATMUL", inputs, out(1, 7, 9, 4), "BatchMatMul", adjY=True)
    inputs = [x, activations(dtype, (9, 6), 0.03, -9)]
    yield case("BATCH_MATMUL", inputs, out(1, 7, 5, 6), "BatchMatMul", adjX=True)
    pooled = activations(dtype, (1, 7, 5, 5))
    yield case("AVERAGE_POOL_2D", [x], pooled, "Pool2D", **POOL)
    yield case("MAX_POOL_2D", [x], pooled, "Pool2D", fusedActivationFunction=1, **POOL)


def arithmetic_cases(dtype):
    x, other = activations(dtype, (64, 1, 33)), activations(dtype, (9, 1), 0.11, -20)
    result = activations(dtype, (64, 9, 33), 0.13, -7)
    for op in ("ADD", "SUB"):
        yield case(op, [x, other], result, op.title(), potScaleInt16=False)
    yield case("MUL", [x, other], result, "Mul", fusedActivationFunction=1)
    yield case("SQUARED_DIFFERENCE", [x, other], activations(dtype, (64, 9, 33), 0.9, -128))
    # Both interpreters go wrong at a divisor of zero, and at a quotient far below one step.
    operands = [activations(dtype, (64, 1)), activations(dtype, [50], 0.11, -20)]
    for operand in operands * (dtype != F32):
        operand.values[abs(I32(operand.values) - operand.zero) < 8] = 100
    quotient = activations(dtype, (64, 50), 0.02, -7)
    yield case("DIV", operands, quotient, "Div", litert if dtype == I16 else micro)
    alpha = activations(F32 if dtype == F32 else I8, (33,), 0.004, 9)
    yield case("PRELU", [x, alpha], activations(dtype, (64, 1, 33), 0.04, -7))
    for op in ("MAXIMUM", "MINIMUM"):
        yield case(op, [x, activations(dtype, (33,))], x)
    for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        if dtype != I16:
            yield case(op, [x, other], Tensor(bool, (64, 9, 33)))


def activation_cases(dtype):
    x = every_value(dtype)
    result = activations(dtype, x.values.shape, 0.031, -70)
    yield from (case(op, [x], result) for op in ("RELU", "ABS"))
    yield case("RELU6", [x], x)
    if dtype != I16:
        yield case("RELU_N1_TO_1", [x], result, oracle=litert)
    yield case("LEAKY_RELU", [x], result, "LeakyRelu", alpha=0.2)
    positive = every_value(dtype, zero=-128, lowest=0)
    yield case("RSQRT", [positive], activations(dtype, positive.values.shape, 0.02, -128))
    for scale in [0.05] if dtype == F32 else [0.004, 0.05, 250 / 4095, 250 / 2047, 0.3]:
        x = every_value(dtype, scale)
        for op, byte_scale, zero in [("LOGISTIC", 1 / 256, -128), ("TANH", 1 / 128, 0)]:
            yield case(op, [x], fraction(dtype, x.values.shape, byte_scale, zero))
        if dtype != I16:
            yield case("HARD_SWISH", [x], activations(dtype, x.values.shape, scale * 0.6, -90))
            yield case("ELU", [x], activations(dtype, x.values.shape, scale * 0.6, -90))


def fraction(dtype, shape, scale=1 / 256, zero=-128):
    return Tensor(I16, shape, 2**-15) if dtype == I16 else activations(dtype, shape, scale, zero)


def reduction_cases(dtype):
    for shape, scale in [((90, 33), 0.05), ((400, 3), 0.01), ((50, 10), 0.2)]:
        x = activations(dtype, shape, scale)
        yield case("SOFTMAX", [x], fraction(dtype, shape), "Softmax", beta=0.9)
        if dtype != I16:
            yield case("LOG_SOFTMAX", [x], activations(dtype, shape, 1 / 16, 127))
            yield case("L2_NORMALIZATION", [x], fraction(dtype, shape, 1 / 128, 0), "L2Norm")
    x, oracle = activations(dtype), litert if dtype == I16 else micro
    yield case("MEAN", [x, fixed(1, 2)], activations(dtype, (1, 5), 0.02), "Reducer")
    result = activations(dtype, (1, 7, 9, 1), 0.2)
    yield case("SUM", [x, fixed(-1)], result, "Reducer", keepDims=True)
    for op in ("REDUCE_MAX", "REDUCE_MIN"):
        yield case(op, [x, fixed(1, 2, 1)], activations(dtype, (1, 5)), "Reducer", oracle)
    for op, options in [("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin")] * (dtype != I16):
        yield case(op, [x, fixed(2)], Tensor(I32, (1, 7, 5)), options, outputType=2)


def resize_cases(dtype):
    for size, settings in [
        ((10, 4), {"alignCorners": True}),
        ((17, 20), {"halfPixelCenters": True}),
        ((14, 1), {}),
    ]:
        inputs, result = [activations(dtype), fixed(*size)], activations(dtype, (1, *size, 5))
        oracle = litert if dtype == I16 else micro
        yield case("RESIZE_BILINEAR", inputs, result, "ResizeBilinear", oracle, **settings)
        yield case("RESIZE_NEAREST_NEIGHBOR", inputs, result, "ResizeNearestNeighbor", **settings)


def image(*shape):
    return activations(I8, shape or SHAPE)


def strided(begin, end, strides, result, oracle=micro, **masks):
    inputs = [image(), fixed(*begin), fixed(*end), fixed(*strides)]
    return case("STRIDED_SLICE", inputs, image(*result), "StridedSlice", oracle, **masks)


def movement_cases():
    x, pads = image(), fixed([0, 0], [1, 2], [0, 3], [0, 0])
    yield case("PAD", [x, pads], image(1, 10, 12, 5))
    yield case("PADV2", [x, pads, image(1)], image(1, 10, 12, 5))
    for mode in (0, 1):
        yield case("MIRROR_PAD", [x, pads], image(1, 10, 12, 5), "MirrorPad", mode=mode)
    inputs = [x, image(1, 7, 2, 5)]
    yield case("CONCATENATION", inputs, image(1, 7, 11, 5), "Concatenation", axis=-2)
    yield case("SPLIT", [fixed(2), x], [image(1, 7, 3, 5)] * 3, "Split", numSplits=3)
    parts = [image(1, 2, 9, 5), image(1, 5, 9, 5)]
    yield case("SPLIT_V", [x, fixed(2, -1), fixed(1)], parts, "SplitV", numSplits=2)
    yield case("PACK", [image(9, 1)] * 2, image(9, 2, 1), "Pack", valuesCount=2, axis=1)
    yield case("UNPACK", [image(3, 2)], [image(3)] * 2, "Unpack", num=2, axis=1)
    yield case("SLICE", [x, fixed(0, 1, 2, 0), fixed(1, 3, -1, 2)], image(1, 3, 7, 2))
    yield strided(
        [0, -2, 1, 3], [1, 0, 8, 4], [1, -2, 3, 1], (1, 3, 3), endMask=2, shrinkAxisMask=8
    )
    yield strided(
        [0, 0, 1], [0, 0, 4], [1, 1, 2], (1, 7, 9, 1, 2), litert, ellipsisMask=1, newAxisMask=2
    )
    yield strided([0, 2, 1, 0], [1, 3, 8, 5], [1] * 4, (1, 3, 8, 5), litert, offset=True)
    yield case("TRANSPOSE", [x, fixed(3, 0, 2, 1)], image(5, 1, 9, 7))
    yield case("REVERSE_V2", [x, fixed(1, 2)], x)
    yield case("TILE", [x, fixed(2, 1, 1, 3)], image(2, 7, 9, 15), oracle=litert)
    yield case("GATHER", [x, fixed([8, 0], [3, 3])], image(1, 7, 2, 2, 5), "Gather", axis=2)
    inputs = [image(2, 4), fixed([3], [1])]
    yield case("GATHER", inputs, image(2, 1), "Gather", axis=1, batchDims=1)
    yield case("GATHER_ND", [x, fixed([0, 6], [0, 2])], image(2, 9, 5))
    yield case("BROADCAST_TO", [image(9, 1), fixed(*SHAPE)], x)
    yield case("FILL", [fixed(2, 3), Tensor(F32, ())], Tensor(F32, (2, 3)))
    yield case("ZEROS_LIKE", [activations(F32)], activations(F32))
    yield case("SHAPE", [x], Tensor(I32, [4]), "Shape", outType=2)
    flat, deep = image(2, 4, 6, 3), image(2, 2, 3, 12)
    yield case("SPACE_TO_DEPTH", [flat], deep, "SpaceToDepth", blockSize=2)
    yield case("DEPTH_TO_SPACE", [deep], flat, "DepthToSpace", blockSize=2)
    blocks, batched = [fixed(2, 3), fixed([1, 1], [2, 1])], image(12, 3, 3, 3)
    # TFLite Micro does not pad this with the zero point.
    yield case("SPACE_TO_BATCH_ND", [flat, *blocks], batched, oracle=litert)
    yield case("BATCH_TO_SPACE_ND", [batched, *blocks], flat)


def other_cases():
    x, positive, bits = every_value(F32), every_value(F32, lowest=0), Tensor(bool, values=[1, 0, 1])
    for op in ("CEIL", "COS", "EXP", "FLOOR", "NEG", "ROUND", "SIN", "SQUARE"):
        yield case(op, [x], x)
    yield from (case(op, [positive], x) for op in ("LOG", "SQRT"))
    yield from (case(op, [x, positive], x) for op in ("ADD_N", "FLOOR_DIV", "FLOOR_MOD"))
    whole = [Tensor(I32, values=[-7, 7, -7, 6]), Tensor(I32, values=[2, -2, -2, 3])]
    yield from (case(op, whole, whole[0], oracle=litert) for op in ("FLOOR_DIV", "FLOOR_MOD"))
    yield case("POW", [positive, x], x, oracle=litert)
    yield from (case("GELU", [x], x, "Gelu", litert, approximate=flag) for flag in (False, True))
    yield case("CUMSUM", [x, fixed(0)], x, "Cumsum", exclusive=True, reverse=True)
    yield case("REDUCE_PROD", [Tensor(F32, (3, 4)), fixed(1)], Tensor(F32, [3]), "Reducer", litert)
    yield case("CAST", [x], Tensor(I32, x.values.shape))
    yield case("LOGICAL_NOT", [bits], bits)
    for op in ("LOGICAL_AND", "LOGICAL_OR"):
        yield case(op, [bits, Tensor(bool, values=[1, 0, 0])], bits)
    yield case("SELECT_V2", [bits, image(2, 3), image(3)], image(2, 3))
    yield case("SELECT", [bits, image(3, 2), image(3, 2)], image(3, 2), oracle=litert)
    for source, result in [(F32, I8), (F32, I16), (I8, I8), (I8, I16), (I16, I8), (I16, I16)]:
        yield case("QUANTIZE", [activations(source)], activations(result, SHAPE, 0.13, -7))
    yield case("QUANTIZE", [activations(I16)], Tensor(I32, SHAPE, 1e-5))
    yield from (case("DEQUANTIZE", [activations(t)], activations(F32)) for t in (I8, I16))
    yield case("SOFTMAX", [image(9, 33)], Tensor(I16, (9, 33), 2**-16, -32768), "Softmax", beta=1)

    x = activations(F32)
    inputs = [x, *layer(x, (4, 3, 3, 5), scales=np.linspace(0.002, 0.01, 4))]
    yield case("CONV_2D", inputs, Tensor(F32, (1, 7, 5, 4)), "Conv2D", litert, **STRIDES)
    weights, bias = layer(image(), (13, 45), scales=0.04)
    weights.values, weights.is_int4 = weights.values >> 4, True
    yield case("FULLY_CONNECTED", [image(), weights, bias], activations(I8, (7, 13), 0.2))


FAMILIES = [layer_cases, arithmetic_cases, activation_cases, reduction_cases, resize_cases]
CASES = [each for family in FAMILIES for dtype in (F32, I8, I16) for each in family(dtype)]
CASES += [*movement_cases(), *other_cases()]


@pytest.mark.parametrize(("op", "inputs", "outputs", "options", "settings", "oracle"), CASES)
def test_op_matches_the_reference_kernel(tmp_path, op, inputs, outputs, options, settings, oracle):
    path = write_model(tmp_path / "op.tflite", op, inputs, outputs, options, **settings)
    values = [tensor.values for tensor in inputs if not tensor.constant]
    assert_close(Pack(tmp_path, path).run(*values), oracle(path, *values))


@pytest.mark.parametrize(
    "target", ["native", "cortex-m4", "cortex-m55", "aarch64", "aarch64+dotprod", "rv64gcv"]
)
@pytest.mark.parametrize(
    ("scales", "activation"),
    [([0.003, 1e-14, 0.0002], 0), ([0.003, 1e-14, 0.0002], 1), ([0.001, 3, 9], 0)],
)
def test_each_kind_of_multiplier_rounds_alike_everywhere(tmp_path, target, scales, activation):
    """One too small to be held, and ones above a half, take other paths than the usual kind."""
    x = activations(I8, (1, 6, 7, 20))
    inputs = [x, *layer(x, (18, 3, 3, 20), scales=scales * 6)]
    if max(scales) > 1:  # Keeps the results in range.
        x.values, inputs[1].values = x.values % 3 + I8(2), inputs[1].values % 3 - I8(1)
        inputs[2].values %= 5
    outputs = [activations(I8, (1, 6, 4, 18), 0.2, -7)]
    settings = {"fusedActivationFunction": activation, **STRIDES}
    path = write_model(tmp_path / "op.tflite", "CONV_2D", inputs, outputs, "Conv2D", **settings)
    flags = [] if target == "native" else ["--emulate"]
    actual = Pack(tmp_path, path, "--target", target).run(x.values, flags=flags)
    assert_close(actual, micro(path, x.values))


def ones(dtype, values, scale=1, **options):
    return Tensor(dtype, scale=scale, values=values, **options)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "options", "settings"),
    [
        (
            "CONV_2D",
            [ones(I8, [[[[5], [-6]]]]), ones(I8, [[[[1]]]], constant=True)],
            ones(I8, [[[[2], [-2]]]], 4),
            "Conv2D",
            {"strideW": 1, "strideH": 1},
        ),
        (
            "FULLY_CONNECTED",
            [ones(I8, [[8]]), ones(I8, [[1], [1]], [0.5, 0.25], constant=True)],
            ones(I8, [[4, 2]]),
            None,
            {},
        ),
        (
            "FULLY_CONNECTED",
            [ones(I16, [[32767] * 1024]), ones(I8, [[127] * 1024], 2**-20, constant=True)],
            ones(I16, [[4064]]),
            None,
            {},
        ),
        (
            "DIV",
            [ones(I8, [9, 1, 0, 9]), ones(I8, [2, 127, 127, 0], constant=True)],
            ones(I8, [1, 0, 0, 0], 4),
            None,
            {},
        ),
        (
            "AVERAGE_POOL_2D",
            [ones(I8, [[[[1, -1], [2, -2]]]])],
            ones(I8, [[[[2, -2]]]]),
            "Pool2D",
            POOL | {"filterWidth": 2},
        ),
    ],
)
def test_rounding_follows_the_documented_rule(tmp_path, op, inputs, output, options, settings):
    path = write_model(tmp_path / "op.tflite", op, inputs, [output], options, **settings)
    assert_close(Pack(tmp_path, path).run(inputs[0].values), [output.values])
    np.save(tmp_path / "x.npy", inputs[0].values)
    folded = Pack(tmp_path, path, "--const", f"t0={tmp_path / 'x.npy'}")
    assert_close(folded.run(), [output.values])


@pytest.mark.parametrize("name", ["mlperf_resnet8_f32", "mlperf_kws_float_io"])
def test_float_and_hybrid_models_match(tmp_path, name):
    path = shared(f"models/tflite/{name}.tflite")
    pack = Pack(tmp_path, path)
    x = sample(*pack.inspect()["entries"][0]["inputs"][0]["shape"]) * 4
    assert_close(pack.run(x), litert(path, x))


def test_unknown_op_and_damaged_file_are_refused(tmp_path):
    path = write_model(tmp_path / "op.tflite", "RFFT2D", [image()], [image()])
    with pytest.raises(Refused, match="unsupported op RFFT2D"):
        Pack(tmp_path, path)
    whole = path.read_bytes()
    for size in range(0, len(whole) - 16, 9):
        path.write_bytes(whole[:size])
        with pytest.raises(Refused, match="malformed or truncated"):
            Pack(tmp_path, path)


def test_weights_may_follow_the_flatbuffer(tmp_path):
    x, weights = Tensor(F32, [4]), Tensor(F32, values=[1, 2, 3, 4], constant=True)
    graph = Graph([x], [y := Tensor(F32, [4])]).add("ADD", [x, weights], [y])
    path = graph.write(tmp_path / "op.tflite", weights_at=4096)
    assert_close(Pack(tmp_path, path).run(x.values), [x.values + weights.values])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(Refused, match="malformed or truncated"):
        Pack(tmp_path, path)
