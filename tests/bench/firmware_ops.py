"""One op at a time under QEMU: those that CMSIS-NN has kernels for, at a small model's sizes."""

import json
import tempfile
from pathlib import Path

import numpy as np
from conformance.test_tflite import I8, I16, activations, fraction, layer
from conformance.test_tflite_state import lstm, svdf
from conformance.tflite_models import fixed, write_model
from harness import Pack, kpack
from table import heading, row

IMAGE = (1, 16, 16, 32)
POINTS = int(np.prod(IMAGE))
UNIT = {"strideW": 1, "strideH": 1}


def products(dtype):
    """A name, how many multiply-adds it takes, and the arguments of `write_model`."""
    x = activations(dtype, IMAGE)

    def conv(name, x, shape, **settings):
        y = activations(dtype, (*x.values.shape[:3], shape[0]), 2)
        work = y.values.size * np.prod(shape[1:])
        return name, work, "CONV_2D", [x, *layer(x, shape)], y, "Conv2D", UNIT | settings

    def depthwise(name, x, shape):
        y = activations(dtype, (*x.values.shape[:3], shape[3]), 2)
        inputs, work = [x, *layer(x, shape, 3)], y.values.size * np.prod(shape[:3])
        settings = UNIT | {"depthMultiplier": shape[3] // x.values.shape[3]}
        return name, work, "DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", settings

    yield conv("Conv 1x1", x, (32, 1, 1, 32))
    yield conv("Conv 3x3", x, (32, 3, 3, 32))
    yield conv("Conv 3x3, dilated", x, (32, 3, 3, 32), dilationWFactor=2, dilationHFactor=2)
    yield conv("Conv 3x3, 3 channels", activations(dtype, (1, 32, 32, 3)), (16, 3, 3, 3))
    yield conv("Conv 3x3, 1 channel", activations(dtype, (1, 32, 32, 1)), (8, 3, 3, 1))
    yield conv("Conv 3x3, 2 groups", x, (32, 3, 3, 16))
    yield conv("Conv 1x5", activations(dtype, (1, 1, 64, 24)), (30, 1, 5, 24))
    yield depthwise("Depthwise 3x3", x, (1, 3, 3, 32))
    yield depthwise("Depthwise 5x5", x, (1, 5, 5, 32))
    yield depthwise("Depthwise 3x3, times 4", activations(dtype, (1, 16, 16, 8)), (1, 3, 3, 32))
    for depth in (256, 4096):
        v, y = activations(dtype, (1, depth)), activations(dtype, (1, 64), 9)
        inputs = [v, *layer(v, (64, depth))]
        yield (
            f"Fully connected, {depth}",
            64 * depth,
            "FULLY_CONNECTED",
            inputs,
            y,
            "FullyConnected",
            {},
        )
    weights, bias = layer(x, (16, 4, 4, 32))
    y, doubled = activations(dtype, (1, 32, 32, 16), 2), {"strideW": 2, "strideH": 2}
    inputs = [fixed(1, 32, 32, 16), weights, x, bias]
    yield "Transposed conv 4x4", POINTS * 256, "TRANSPOSE_CONV", inputs, y, "TransposeConv", doubled
    inputs = [activations(dtype, (2, 32, 64)), activations(dtype, (2, 32, 64), 0.03, -9)]
    y = activations(dtype, (2, 32, 32), 9)
    yield "Batch matmul", 2 * 32 * 32 * 64, "BATCH_MATMUL", inputs, y, "BatchMatMul", {"adjY": True}


def maps(dtype):
    """The same, with the number of inputs that it reads."""
    x, other, y = (activations(dtype, IMAGE, scale) for scale in (0.05, 0.07, 0.13))
    pool = {"filterWidth": 2, "filterHeight": 2, "strideW": 2, "strideH": 2}
    pooled = activations(dtype, (1, 8, 8, 32))
    yield "Average pool 2x2", POINTS, "AVERAGE_POOL_2D", [x], pooled, "Pool2D", pool
    yield "Max pool 2x2", POINTS, "MAX_POOL_2D", [x], pooled, "Pool2D", pool
    yield "Mean", POINTS, "MEAN", [x, fixed(1, 2)], activations(dtype, (1, 32)), "Reducer", {}
    yield "Add", POINTS, "ADD", [x, other], y, "Add", {"potScaleInt16": False}
    yield "Mul", POINTS, "MUL", [x, other], y, "Mul", {}
    yield "Maximum", POINTS, "MAXIMUM", [x, activations(dtype, IMAGE)], x, None, {}
    yield "Relu6", POINTS, "RELU6", [x], x, None, {}
    yield "Logistic", POINTS, "LOGISTIC", [x], fraction(dtype, IMAGE), None, {}
    yield "Tanh", POINTS, "TANH", [x], fraction(dtype, IMAGE, 1 / 128, 0), None, {}
    yield "Softmax", POINTS, "SOFTMAX", [x], fraction(dtype, IMAGE), "Softmax", {"beta": 1}
    pads = fixed([0, 0], [1, 1], [1, 1], [0, 0])
    yield "Pad", POINTS, "PAD", [x, pads], activations(dtype, (1, 18, 18, 32)), None, {}
    turned = activations(dtype, (1, 32, 16, 16))
    yield "Transpose", POINTS, "TRANSPOSE", [x, fixed(0, 3, 1, 2)], turned, None, {}
    both = activations(dtype, (1, 16, 16, 64))
    yield "Concatenation", 2 * POINTS, "CONCATENATION", [x, x], both, "Concatenation", {"axis": 3}


def models(folder, dtype):
    path = folder / "op.tflite"
    for name, work, op, inputs, y, options, settings in [*products(dtype), *maps(dtype)]:
        yield name, work, write_model(path, op, inputs, [y], options, **settings)
    lstm(path, dtype, steps=20)
    yield "LSTM, 19 units", 2 * 20 * 4 * 19 * (5 + 19), path
    svdf(path, I8, dtype)
    yield "SVDF, 8 filters", 2 * 8 * (6 + 3), path


def firmware_ops():
    """Instructions for each multiply-add of a product, or each input of any other op."""
    heading("Op", "M55, int8", "M4, int8", "M55, int16", "M4, int16")
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        for dtype in (I8, I16):
            for op, work, path in models(Path(name), dtype):
                for target in ("cortex-m55", "cortex-m4"):
                    pack = Pack(Path(name), path, "--target", target)
                    run = json.loads(kpack("bench", pack.path, "--emulate", "--json"))
                    rows.setdefault(op, []).append(f"{run['instructions'] / work:.2f}")
    for op, cells in rows.items():
        row(op, *cells)
