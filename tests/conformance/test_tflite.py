"""TFLite ops and models against LiteRT's reference kernels."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers
from harness import Pack, Refused, assert_close, sample, shared

I8, I16, I32, F32 = np.int8, np.int16, np.int32, np.float32


def litert(path, *inputs):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], values)
    interpreter.invoke()
    return [
        interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()
    ]


class Tensor:
    """Random values of a shape, or the given ones."""

    def __init__(self, dtype, shape=None, scale=None, zero=0, values=None, constant=False, axis=0):
        if values is None and np.issubdtype(dtype, np.integer):
            limit = min(np.iinfo(dtype).max, 32767)
            values = np.random.default_rng(shape).integers(-limit, limit + 1, shape)
        self.values = np.asarray(sample(*shape) if values is None else values, dtype)
        self.scale, self.zero, self.constant, self.axis = scale, zero, constant, axis

    def record(self, index):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.buffer = f"t{index}", self.values.shape, index + 1
        tensor.type = getattr(schema.TensorType, self.values.dtype.name.upper())
        if self.scale is not None:
            parameters = tensor.quantization = schema.QuantizationParametersT()
            parameters.scale = np.atleast_1d(F32(self.scale))
            parameters.zeroPoint = [self.zero] * len(parameters.scale)
            parameters.quantizedDimension = self.axis
        return tensor


def fixed(*values):
    return Tensor(I32, values=values, constant=True)


def write_model(path, op, inputs, outputs, options=None, **settings):
    tensors = [*inputs, *outputs]
    code, operator, graph, model = (
        schema.OperatorCodeT(),
        schema.OperatorT(),
        schema.SubGraphT(),
        schema.ModelT(),
    )
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, op, 32)
    if not op.isupper():
        code.customCode, operator.customOptions = op, list(flexbuffers.Dumps(settings))
    operator.inputs, operator.outputs = range(len(inputs)), range(len(inputs), len(tensors))
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
    graph.tensors = [tensor.record(i) for i, tensor in enumerate(tensors)]
    graph.inputs = [i for i, tensor in enumerate(inputs) if not tensor.constant]
    graph.outputs, graph.operators = operator.outputs, [operator]
    model.version, model.operatorCodes, model.subgraphs = 3, [code], [graph]
    model.buffers = [schema.BufferT()]
    model.buffers += [
        schema.BufferT(np.frombuffer(t.values.tobytes(), np.uint8) if t.constant else None)
        for t in tensors
    ]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def bytes_of(*shape, scale=0.05, zero=3):
    return Tensor(I8, shape, scale, zero)


def weights(*shape, axis=0):
    return Tensor(I8, shape, np.linspace(0.002, 0.01, shape[axis]), constant=True, axis=axis)


def bias(count, dtype=I32, scale=0.05):
    return Tensor(dtype, [count], np.linspace(0.002, 0.01, count) * scale, constant=True)


def case(op, inputs, outputs, options=None, steps=0, **settings):
    return pytest.param(
        op,
        inputs,
        outputs if isinstance(outputs, list) else [outputs],
        options,
        settings,
        steps,
        id=op,
    )


IMAGE, OTHER, REALS = (
    bytes_of(1, 7, 9, 5),
    bytes_of(9, 1, scale=0.11, zero=-20),
    Tensor(F32, (1, 7, 9, 5)),
)
WORDS = Tensor(I16, (1, 7, 9, 5), 0.001)
RESULT = bytes_of(1, 7, 9, 5, scale=0.13, zero=-7)
STRIDES = {"strideW": 2, "strideH": 1}
POOL = {"filterWidth": 3, "filterHeight": 2, **STRIDES}
CASES = [
    case(
        "CONV_2D",
        [IMAGE, weights(11, 3, 2, 5), bias(11)],
        bytes_of(1, 7, 5, 11, scale=0.2),
        "Conv2D",
        fusedActivationFunction=3,
        **STRIDES,
    ),
    case(
        "CONV_2D",
        [WORDS, weights(4, 3, 3, 5), bias(4, np.int64, 0.001)],
        Tensor(I16, (1, 3, 4, 4), 0.004),
        "Conv2D",
        padding=1,
        dilationHFactor=2,
        **STRIDES,
    ),
    case(
        "CONV_2D",
        [REALS, weights(4, 3, 3, 5), Tensor(F32, [4], constant=True)],
        Tensor(F32, (1, 7, 5, 4)),
        "Conv2D",
        **STRIDES,
    ),
    case(
        "DEPTHWISE_CONV_2D",
        [IMAGE, weights(1, 3, 3, 10, axis=3), bias(10)],
        bytes_of(1, 7, 5, 10, scale=0.1),
        "DepthwiseConv2D",
        depthMultiplier=2,
        **STRIDES,
    ),
    case(
        "FULLY_CONNECTED",
        [IMAGE, weights(13, 45), bias(13)],
        bytes_of(7, 13, scale=0.3),
        "FullyConnected",
        steps=1,
    ),
    case("AVERAGE_POOL_2D", [IMAGE], bytes_of(1, 7, 5, 5), "Pool2D", **POOL),
    case("MAX_POOL_2D", [IMAGE], bytes_of(1, 7, 5, 5), "Pool2D", fusedActivationFunction=1, **POOL),
    *[case(op, [IMAGE, OTHER], RESULT, op.title()) for op in ("ADD", "SUB", "MUL")],
    case("ADD", [WORDS, WORDS], Tensor(I16, (1, 7, 9, 5), 0.003), "Add", potScaleInt16=False),
    case("MAXIMUM", [IMAGE, bytes_of(5)], IMAGE),
    *[case(op, [IMAGE], RESULT) for op in ("RELU", "RELU6", "RELU_N1_TO_1", "QUANTIZE")],
    case("LEAKY_RELU", [IMAGE], RESULT, "LeakyRelu", alpha=0.2),
    # LiteRT makes these two tables with floats, and TFLite Micro in fixed point.
    case("LOGISTIC", [IMAGE], bytes_of(1, 7, 9, 5, scale=1 / 256, zero=-128), steps=1),
    case("TANH", [IMAGE], bytes_of(1, 7, 9, 5, scale=1 / 128, zero=0), steps=1),
    case(
        "SOFTMAX", [bytes_of(9, 33)], bytes_of(9, 33, scale=1 / 256, zero=-128), "Softmax", beta=1.0
    ),
    case("MEAN", [IMAGE, fixed(1, 2)], bytes_of(1, 5, scale=0.02), "Reducer"),
    case("QUANTIZE", [REALS], IMAGE),
    case("DEQUANTIZE", [IMAGE], REALS),
    case("HARD_SWISH", [REALS], REALS),
    case("PAD", [IMAGE, fixed([0, 0], [1, 2], [0, 1], [0, 0])], bytes_of(1, 10, 10, 5)),
    case(
        "CONCATENATION",
        [IMAGE, bytes_of(1, 7, 2, 5)],
        bytes_of(1, 7, 11, 5),
        "Concatenation",
        axis=-2,
    ),
    case("SPLIT", [fixed(2), IMAGE], [bytes_of(1, 7, 3, 5)] * 3, "Split", numSplits=3),
    case(
        "PACK",
        [OTHER, OTHER],
        bytes_of(9, 2, 1, scale=0.11, zero=-20),
        "Pack",
        valuesCount=2,
        axis=1,
    ),
    case("UNPACK", [bytes_of(3, 2)], [bytes_of(3)] * 2, "Unpack", num=2, axis=1),
    case("SLICE", [IMAGE, fixed(0, 1, 2, 0), fixed(1, 3, -1, 2)], bytes_of(1, 3, 7, 2)),
    case(
        "STRIDED_SLICE",
        [IMAGE, fixed(0, -2, 1, 3), fixed(1, 0, 8, 4), fixed(1, -2, 3, 1)],
        bytes_of(1, 3, 3),
        "StridedSlice",
        endMask=2,
        shrinkAxisMask=8,
    ),
    case("TRANSPOSE", [IMAGE, fixed(3, 0, 2, 1)], bytes_of(5, 1, 9, 7)),
    case(
        "RESIZE_NEAREST_NEIGHBOR",
        [IMAGE, fixed(10, 4)],
        bytes_of(1, 10, 4, 5),
        "ResizeNearestNeighbor",
        halfPixelCenters=True,
    ),
    case(
        "RESIZE_BILINEAR",
        [REALS, fixed(10, 4)],
        Tensor(F32, (1, 10, 4, 5)),
        "ResizeBilinear",
        alignCorners=True,
    ),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "options", "settings", "steps"), CASES)
def test_op_matches_the_reference_kernel(tmp_path, op, inputs, outputs, options, settings, steps):
    path = write_model(tmp_path / "op.tflite", op, inputs, outputs, options, **settings)
    values = [tensor.values for tensor in inputs if not tensor.constant]
    actual, expected = Pack(tmp_path, path).run(*values), litert(path, *values)
    if steps:
        assert np.abs(I32(actual) - I32(expected)).max() <= steps
    else:
        assert_close(actual, expected)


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
            "AVERAGE_POOL_2D",
            [ones(I8, [[[[1, -1], [2, -2]]]])],
            ones(I8, [[[[2, -2]]]]),
            "Pool2D",
            POOL | {"filterWidth": 2},
        ),
    ],
)
def test_rounding_is_as_worked_out_by_hand(tmp_path, op, inputs, output, options, settings):
    path = write_model(tmp_path / "op.tflite", op, inputs, [output], options, **settings)
    assert_close(Pack(tmp_path, path).run(inputs[0].values), [output.values])


@pytest.mark.parametrize("name", ["mlperf_resnet8_f32", "mlperf_kws_float_io"])
def test_float_and_hybrid_models_match(tmp_path, name):
    path = shared(f"models/tflite/{name}.tflite")
    pack = Pack(tmp_path, path)
    x = sample(*pack.inspect()["entries"][0]["inputs"][0]["shape"]) * 4
    assert_close(pack.run(x), litert(path, x))


def test_unknown_op_and_damaged_file_are_refused(tmp_path):
    path = write_model(tmp_path / "op.tflite", "SVDF", [IMAGE], [IMAGE])
    with pytest.raises(Refused, match="unsupported op SVDF"):
        Pack(tmp_path, path)
    whole = path.read_bytes()
    for size in range(0, len(whole) - 16, 9):
        path.write_bytes(whole[:size])
        with pytest.raises(Refused, match="malformed or truncated"):
            Pack(tmp_path, path)
