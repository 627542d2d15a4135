"""Passes a model through ONNX Runtime's own optimisers and quantisers, as its users do."""

import importlib.util

import numpy as np
import onnx
import onnxruntime
from harness import assert_close, onnx_runtime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

LEVELS = onnxruntime.GraphOptimizationLevel


def at_level(level):
    def optimise(source, result, _samples):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level
        options.optimized_model_filepath = str(result)
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession(source, options)

    return optimise


def fuse_transformer(source, result, _samples):
    # By default it starts with ONNX Runtime's basic level, but imports PyTorch to do so.
    level = None if importlib.util.find_spec("torch") else 0
    optimizer.optimize_model(str(source), "bert", opt_level=level).save_model_to_file(str(result))


def dynamic(source, result, _samples):
    # ONNX cannot infer the types of what a fused op gives.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        source, result, weight_type=QuantType.QUInt8, extra_options=options
    )


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.left = iter(samples)

    def get_next(self):
        return next(self.left, None)


def static(form, **settings):
    return lambda source, result, samples: quantization.quantize_static(
        source, result, Samples(samples), quant_format=form, **settings
    )


def four_bits(source, result, _samples):
    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
    quantiser.process()
    quantiser.model.save_model_to_file(str(result))


def halves(source, result, _samples):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), result)


def one_after_another(*tools):
    def apply(source, result, samples):
        for tool in tools:
            tool(source, result, samples)
            source = result

    return apply


# Each takes the path of a model, the path of its result and some inputs to calibrate with.
# Weights of 7 bits keep ONNX Runtime's kernels from saturating on processors without VNNI.
OPTIMISERS = {
    "none": at_level(LEVELS.ORT_DISABLE_ALL),
    "basic": at_level(LEVELS.ORT_ENABLE_BASIC),
    "extended": at_level(LEVELS.ORT_ENABLE_EXTENDED),
    "transformer": fuse_transformer,
    "4-bit": four_bits,
}
QUANTISERS = {
    "dynamic": dynamic,
    "qdq": static(QuantFormat.QDQ),
    "qoperator": static(QuantFormat.QOperator, activation_type=QuantType.QUInt8, reduce_range=True),
    "transformer-dynamic": one_after_another(fuse_transformer, dynamic),
    "float16": halves,
}
TOOLS = OPTIMISERS | QUANTISERS


def rms(a, b):
    return np.sqrt(np.mean((np.float64(a) - b) ** 2))


def assert_matches(tool, actual, original, transformed, inputs):
    """A model that rounds its activations amplifies the last bit of a float into a whole step, so
    two right answers differ. They must lie closer together than rounding took them from the
    original model's. Any other model must match as usual."""
    expected = onnx_runtime(transformed, *inputs)
    if tool not in QUANTISERS:
        return assert_close(actual, expected)
    for got, wanted, exact in zip(actual, expected, onnx_runtime(original, *inputs), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        print(f"{rms(got, wanted):.2g} from ONNX Runtime, which is {rms(wanted, exact):.2g} off")
        assert rms(got, wanted) <= rms(wanted, exact)
