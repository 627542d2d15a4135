"""What published TFLite files have beyond plain int8: uint8, sparse weights, loops, custom ops."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from conformance.test_tflite import F32, I8, I16, I32, POOL, STRIDES, case, every_value
from conformance.tflite_models import (
    Graph,
    Tensor,
    fixed,
    litert,
    micro,
    micro_session,
    write_model,
    xnnpack,
)
from harness import Pack, Refused, assert_close, sample, shared

U8, U32, U64 = np.uint8, np.uint32, np.uint64


def unsigned(shape, scale=0.05, zero=120, **options):
    return Tensor(U8, shape, scale, zero, **options)


def uint8_cases():
    def on_litert(*arguments, **settings):
        return case(*arguments, oracle=litert, **settings)

    def layer(shape, count):
        return [
            unsigned(shape, 0.004, 151, constant=True),
            Tensor(I32, [count], 2e-4, constant=True),
        ]

    x, y = unsigned((1, 7, 9, 5)), unsigned((1, 7, 5, 5), 0.2, 90)
    relu6 = {"fusedActivationFunction": 3, **STRIDES}
    yield on_litert("CONV_2D", [x, *layer((5, 3, 2, 5), 5)], y, "Conv2D", **relu6)
    inputs = [x, *layer((1, 3, 3, 5), 5)]
    yield on_litert("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", depthMultiplier=1, **STRIDES)
    yield on_litert("FULLY_CONNECTED", [x, *layer((5, 9), 5)], y, "FullyConnected")
    weights, bias = layer((3, 3, 3, 5), 3)
    inputs = [fixed(1, 7, 18, 3), weights, x, bias]
    yield on_litert("TRANSPOSE_CONV", inputs, y, "TransposeConv", **STRIDES)
    for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        yield on_litert(op, [x], x, "Pool2D", **POOL)
    other = unsigned((9, 5), 0.03, 200)
    yield from (on_litert(op, [x, other], y, op.title()) for op in ("ADD", "SUB", "MUL"))
    yield on_litert(
        "DIV", [unsigned(None, values=range(130, 256)), unsigned(None, values=[150])], y, "Div"
    )
    yield on_litert("MAXIMUM", [x, unsigned([5])], x)
    yield on_litert("LESS", [x, other], Tensor(bool, [1]))
    yield on_litert("PRELU", [x, unsigned([5], 0.004)], y)
    yield from (on_litert(op, [x, fixed(1, 2)], y, "Reducer") for op in ("MEAN", "SUM"))
    yield on_litert("RESIZE_BILINEAR", [x, fixed(14, 36)], x, "ResizeBilinear")
    yield on_litert("SOFTMAX", [x], unsigned([1], 1 / 256, 0), "Softmax", beta=1)
    every, result = unsigned(None, values=range(256)), unsigned([256], 0.03, 40)
    yield from (on_litert(op, [every], result) for op in ("RELU", "RELU6", "HARD_SWISH"))
    yield on_litert("LEAKY_RELU", [every], result, "LeakyRelu", alpha=0.2)
    yield on_litert("LOGISTIC", [every], unsigned([256], 1 / 256, 0))
    yield on_litert("TANH", [every], unsigned([256], 1 / 128, 128))
    for x, flag in [(every, False), (every_value(I8), False), (every_value(I8), True)]:
        result = Tensor(x.values.dtype, [256], 0.03, 7)
        yield on_litert("GELU", [x], result, "Gelu", approximate=flag)


def whole(dtype, count, bits, constant=False):
    """Values of every magnitude up to this many bits."""
    random = np.random.default_rng([count, bits])
    values = random.integers(0, 2**bits, count, U64) >> random.integers(0, bits + 1, count, U64)
    return Tensor(dtype, values=values, constant=constant)


def signal_cases():
    samples, weights = Tensor(I16, (2, 50)), Tensor(I16, [50], constant=True)
    yield case("SignalWindow", [samples, weights], samples, shift=12)
    for bits in (0, 9, 15):
        quiet = Tensor(I16, values=-whole(I16, 50, bits).values)
        yield case("SignalFftAutoScale", [quiet], [quiet, Tensor(I32, ())])
    for length in (64, 128, 512):
        yield case("SignalRfft", [samples], Tensor(I16, (2, length + 2)), T=7, fft_length=length)
    energies = Tensor(U32, [25])
    yield case("SignalEnergy", [Tensor(I16, [50])], energies, start_index=0, end_index=25)
    bands = [Tensor(I16, values=v, constant=True) for v in ([0, 3, 9], [0, 4, 12], [3, 6, 11])]
    inputs = [whole(U32, 25, 32), whole(I16, 24, 12, True), whole(I16, 24, 11, True), *bands]
    yield case("SignalFilterBank", inputs, Tensor(U64, [2]), num_channels=2)
    large, levels = whole(U64, 900, 64), whole(U32, 900, 32)
    large.values[:3] = [2**64 - 1, 2**32 - 1, (2**32 - 5) * (2**32 - 4)]
    yield case("SignalFilterBankSquareRoot", [large, Tensor(I32, values=0)], levels)
    inputs = [whole(U32, 900, 20), levels, whole(I16, 125, 13, True)]
    yield case("SignalPCAN", inputs, levels, snr_shift=6)
    settings = {"input_correction_bits": 3, "output_scale": 1600}
    yield case("SignalFilterBankLog", [levels], Tensor(I16, [900]), **settings)


def other_cases():
    settings = {"nms_iou_threshold": 0.2, "num_classes": 3, "max_classes_per_detection": 1}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    settings |= {"detections_per_class": 5, "nms_score_threshold": 0.1}
    anchors = Tensor(F32, values=np.abs(sample(60, 4)) / 4 + 0.3, constant=True)
    inputs = [Tensor(F32, (1, 60, 4)), Tensor(F32, (1, 60, 4), seed=1), anchors]
    # The fast method must fill every place, since the interpreter leaves the others unwritten.
    for flag, count in [(False, 5), (True, 20)]:
        outputs = [Tensor(F32, shape) for shape in [(1, count, 4), (1, count), (1, count), [1]]]
        method = {"use_regular_nms": flag, "max_detections": count}
        yield case("TFLite_Detection_PostProcess", inputs, outputs, **method, **settings)

    x, bias = Tensor(F32, (1, 5, 6, 3)), Tensor(F32, [2], constant=True)
    for kernel, padding, size in [
        (2, 1, (10, 12)),
        (3, 1, (10, 12)),
        (4, 1, (10, 12)),
        (3, 2, (11, 13)),
    ]:
        inputs = [x, Tensor(F32, (2, kernel, kernel, 3), constant=True), bias]
        options = {"oracle": xnnpack, "struct": I32([padding, 2, 2]).tobytes()}
        yield case("Convolution2DTransposeBias", inputs, Tensor(F32, (1, *size, 2)), **options)
    inputs = [x, Tensor(F32, (1, 2, 3, 3)), Tensor(I32, values=[5, 1, 9, -1])]
    yield case("DYNAMIC_UPDATE_SLICE", inputs, x, oracle=litert)


CASES = [*uint8_cases(), *signal_cases(), *other_cases()]


@pytest.mark.parametrize(("op", "inputs", "outputs", "options", "settings", "oracle"), CASES)
def test_op_matches_its_interpreter(tmp_path, op, inputs, outputs, options, settings, oracle):
    path = write_model(tmp_path / "op.tflite", op, inputs, outputs, options, **settings)
    values = [tensor.values for tensor in inputs if not tensor.constant]
    assert_close(Pack(tmp_path, path).run(*values), oracle(path, *values))


def check(folder, graph, *subgraphs, oracle=litert):
    path = graph.write(folder / "model.tflite", *subgraphs)
    values = [tensor.values for tensor in graph.inputs]
    assert_close(Pack(folder, path).run(*values), oracle(path, *values))


def test_a_file_that_only_litert_runs_is_rounded_as_it_rounds(tmp_path):
    """TFLite Micro has no GELU."""
    x, every = Tensor(I8, (60, 45), 0.05, 3), every_value(I8)
    weights = Tensor(I8, (50, 45), np.linspace(0.002, 0.01, 50), constant=True)
    y, smooth = Tensor(I8, (60, 50), 0.2, -7), Tensor(I8, (60, 50), 0.1)
    logistic, tanh = Tensor(I8, [256], 1 / 256, -128), Tensor(I8, [256], 1 / 128)
    graph = Graph([x, every], [y, smooth, logistic, tanh])
    graph.add("FULLY_CONNECTED", [x, weights, None], [y], "FullyConnected")
    graph.add("LOGISTIC", [every], [logistic]).add("TANH", [every], [tanh])
    check(tmp_path, graph.add("GELU", [y], [smooth], "Gelu"))


def test_helium_scales_by_a_power_of_two_as_it_converts(tmp_path):
    """The exponent is also the step of the loop."""
    x = unsigned([1003], 2**-8, 0)
    path = write_model(tmp_path / "op.tflite", "DEQUANTIZE", [x], [Tensor(F32, [1003])])
    pack = Pack(tmp_path, path, "--target", "cortex-m55")
    assert_close(pack.run(x.values, flags=["--emulate"]), [F32(x.values / 256)])


def test_unpooling_puts_each_maximum_back(tmp_path):
    x, y, peaks, places = (Tensor(F32, (1, *size, 3)) for size in [(4, 6)] * 2 + [(2, 3)] * 2)
    window = I32([2, 2, 2, 2, 2, 0, 0, 0, 0, 0]).tobytes()
    graph = Graph([x], [y]).add("MaxPoolingWithArgmax2D", [x], [peaks, places], struct=window)
    check(
        tmp_path, graph.add("MaxUnpooling2D", [peaks, places], [y], struct=window), oracle=xnnpack
    )


@pytest.mark.parametrize("clamping", [False, True])
def test_the_estimate_of_noise_lasts_from_run_to_run(tmp_path, clamping):
    x = whole(U32, 40, 20)
    settings = {"smoothing": 409, "one_minus_smoothing": 15975, "smoothing_bits": 10}
    settings |= {"alternate_smoothing": 9830, "alternate_one_minus_smoothing": 6554}
    settings |= {"min_signal_remaining": 819, "spectral_subtraction_bits": 14, "num_channels": 40}
    op = "SignalFilterBankSpectralSubtraction"
    path = write_model(tmp_path / "op.tflite", op, [x], [x, x], clamping=clamping, **settings)
    pack, session, state = Pack(tmp_path, path, "--carry-state"), micro_session(path), x.values * 0
    for step in range(3):
        *outputs, state = pack.run(np.roll(x.values, step), state)
        assert_close(outputs, session(np.roll(x.values, step)))


def sparse_in_blocks():
    """Of 4x6, in blocks of 2x3, with the columns of blocks outermost."""
    blocks = sample(2, 2, 2, 3) * F32([[0, 1], [1, 1]])[:, :, None, None]
    tensor = Tensor(F32, values=blocks.transpose(1, 2, 0, 3).reshape(4, 6), constant=True)
    lists = (schema.SparseIndexVector.Int32Vector, schema.Int32VectorT([0, 1, 3]))
    lists += (schema.SparseIndexVector.Uint16Vector, schema.Uint16VectorT([1, 0, 1]))
    levels = [schema.DimensionMetadataT(0, size) for size in (2, 2, 3)]
    levels.insert(1, schema.DimensionMetadataT(1, 0, *lists))
    tensor.sparsity = schema.SparsityParametersT([1, 0, 2, 3], [0, 1], levels)
    tensor.stored = blocks.reshape(4, 6)[1:]
    return tensor


def test_sparse_weights_are_filled_in_or_found_malformed(tmp_path):
    weights, y = sparse_in_blocks(), Tensor(F32, (4, 6))
    path = write_model(tmp_path / "op.tflite", "DENSIFY", [weights], [y])
    assert_close(Pack(tmp_path, path).run(), [weights.values])
    weights.sparsity.dimMetadata[1].arrayIndices.values[0] = 2
    with pytest.raises(Refused, match="malformed"):
        Pack(tmp_path, write_model(path, "DENSIFY", [weights], [y]))


@pytest.mark.parametrize("flag", [False, True])
def test_if_runs_one_side(tmp_path, flag):
    go, (x, y, a, b) = Tensor(bool, values=[flag]), (Tensor(F32, [3]) for _ in range(4))
    graph = Graph([go, x], [y]).add(
        "IF", [go, x], [y], "If", thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    check(tmp_path, graph, *(Graph([a], [b]).add(op, [a], [b]) for op in ("EXP", "NEG")))


def loop(trips, body=2):
    """Writes the powers of x into the rows of a table."""

    def state():
        return [Tensor(I32, values=[0]), Tensor(F32, (1, 3)), Tensor(F32, (4, 3)), limit()]

    def limit():
        return Tensor(I32, values=[trips])

    first, last, seen, (i, x, table, count), (j, y, filled, _) = (state() for _ in range(5))
    go, corner = Tensor(bool, [1]), Tensor(I32, [2])
    indices = {"condSubgraphIndex": 1, "bodySubgraphIndex": body}
    step = Graph([i, x, table, count], [j, y, filled, count])
    step.add("ADD", [i, fixed(1)], [j], "Add").add("MUL", [x, x], [y], "Mul")
    step.add("CONCATENATION", [i, fixed(0)], [corner], "Concatenation")
    step.add("DYNAMIC_UPDATE_SLICE", [table, y, corner], [filled])
    condition = Graph(seen, [go]).add("LESS", [seen[0], seen[3]], [go])
    return Graph(first, last).add("WHILE", first, last, "While", **indices), condition, step


@pytest.mark.parametrize("trips", [0, 3])
def test_while_runs_until_its_condition_fails(tmp_path, trips):
    check(tmp_path, *loop(trips))


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    graph, *subgraphs = loop(1, body=0)
    with pytest.raises(Refused, match="nest past the limit"):
        Pack(tmp_path, graph.write(tmp_path / "model.tflite", *subgraphs))


@pytest.mark.parametrize(
    ("name", "oracle", "target"),
    [
        ("detection_postprocess", litert, "native"),
        ("keras_dilated_int8", litert, "native"),
        ("keras_gelu_int8", litert, "native"),
        ("keras_lstm", litert, "cortex-m55"),
        ("mediapipe_selfie", xnnpack, "native"),
        ("micro_speech_front_end", micro, "native"),
        ("micro_speech_front_end", micro, "cortex-m55"),
        ("mobilenet_v1_uint8", litert, "native"),
    ],
)
def test_published_model_matches(tmp_path, name, oracle, target):
    path = shared(f"models/tflite-field/{name}.tflite")
    pack = Pack(tmp_path, path, "--target", target)
    described = pack.inspect()["entries"][0]["inputs"]
    inputs = [Tensor(np.dtype(each["dtype"]), each["shape"]).values for each in described]
    flags = [] if target == "native" else ["--emulate"]
    assert_close(pack.run(*inputs, flags=flags), oracle(path, *inputs))


def test_an_ethos_u_op_is_left_to_the_application_with_its_scratch_memory(tmp_path):
    path = shared("models/tflite-field/person_detect_vela.tflite")
    pack = Pack(tmp_path, path, "--external", "ethos-u", "--target", "cortex-m55")
    (kernel,) = pack.variant()["kernels"]
    assert kernel["input_sizes"] == [8168, 260480, 96 * 96]
    assert kernel["output_sizes"] == [2, 74464, 74464]
