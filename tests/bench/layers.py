"""Single layers in ONNX's own layout, as an entry's edges have it, beside ONNX Runtime."""

import numpy as np
from engines import Kpack, OnnxRuntime, interleaved
from harness import assert_close, model, node, onnx_runtime, sample
from table import heading, row


def layer(op, x, *operands, outputs="y", **attributes):
    constants = {f"c{i}": value for i, value in enumerate(operands)}
    nodes = [node(op, " ".join(["x", *constants]), outputs, **attributes)]
    return model(nodes, {"x": x}, outputs, constants, opset=17), x


def cases():
    image, taps, pads = sample(1, 64, 56, 56), sample(64, 64, 3, 3), [1] * 4
    halves = {"strides": [2, 2], "pads": pads}
    yield "Conv 3x3, 64 x 56 x 56", layer("Conv", image, taps, pads=pads)
    yield "Conv 3x3 of stride 2, the same", layer("Conv", image, taps, **halves)
    yield "Depthwise 3x3, the same", layer("Conv", image, taps[:, :1], pads=pads, group=64)
    yield "ConvTranspose 3x3, the same", layer("ConvTranspose", image, taps, **halves)
    yield "MaxPool 3x3, the same", layer("MaxPool", image, kernel_shape=[3, 3], **halves)
    one, zero = np.float32(1), np.uint8(0)
    x, w = sample(*image.shape, dtype=np.uint8), sample(*taps.shape, dtype=np.int8)
    yield (
        "QLinearConv 3x3, the same",
        layer("QLinearConv", x, one, zero, w, one, np.int8(0), 8 * one, zero, pads=pads),
    )
    yield "Conv 3x3, 3 x 224 x 224", layer("Conv", sample(1, 3, 224, 224), taps[:32, :3], pads=pads)
    rows = sample(512, 768)
    yield "Softmax, 512 x 768", layer("Softmax", rows)
    yield "LayerNormalization, the same", layer("LayerNormalization", rows, rows[0], rows[1])
    yield "Tanh, the same", layer("Tanh", rows)
    yield "Top 10, 64 x 10,000", layer("TopK", sample(64, 10_000), np.int64([10]), outputs="y i")


def layers():
    heading("Layer", "kpack, us", "ONNX Runtime")
    for label, (source, x) in cases():
        engines = [Kpack(source, [x]), OnnxRuntime(source.SerializeToString(), [x])]
        assert_close(engines[0].outputs(), onnx_runtime(source, x))
        ours, theirs = interleaved(engines)
        row(label, f"{ours:.0f}", f"{theirs / ours:.2f}x")
