"""A small BERT and a small ResNet after ONNX Runtime's tools. tests/hub has the real ones."""

import numpy as np
import onnx
import pytest
from conformance.ort_tools import TOOLS, assert_matches
from harness import Pack, model, node, sample

F32, I64 = np.float32, np.int64
WIDTH, HEADS = 32, 2


def bert():
    """One layer, in the ops that PyTorch exports it as, which are those that the tools look for."""
    constants = {"table": sample(50, WIDTH), "one": F32(1), "half": F32(0.5), "low": F32(-10000)}
    constants |= {"root2": F32(2**0.5), "root": F32((WIDTH / HEADS) ** 0.5)}
    constants |= {"split": I64([0, 0, HEADS, WIDTH // HEADS]), "whole": I64([0, 0, WIDTH])}
    constants |= {"second": I64([1]), "third": I64([2])}
    nodes = []

    def add(op, *inputs, **attributes):
        name = f"t{len(nodes)}"
        nodes.append(node(op, " ".join(inputs), name, name=name, **attributes))
        return name

    def weights(*shape):
        name = f"w{len(constants)}"
        constants[name] = sample(*shape, seed=len(constants)) / F32(shape[0] ** 0.5)
        return name

    def dense(x):
        return add("Add", weights(WIDTH), add("MatMul", x, weights(WIDTH, WIDTH)))

    def norm(x):
        constants[f"gain{x}"] = sample(WIDTH) / 9 + 1
        return add("LayerNormalization", x, f"gain{x}", weights(WIDTH))

    def heads(x, order):
        return add("Transpose", add("Reshape", dense(x), "split"), perm=order)

    x = norm(add("Add", add("Gather", "table", "ids"), add("Gather", weights(8, WIDTH), "places")))
    marks = add("Cast", add("Unsqueeze", add("Unsqueeze", "mask", "second"), "third"), to=1)
    bias = add("Mul", add("Sub", "one", marks), "low")
    scores = add("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
    shares = add("Softmax", add("Add", add("Div", scores, "root"), bias), axis=-1)
    mixed = add("Transpose", add("MatMul", shares, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = norm(add("Add", dense(add("Reshape", mixed, "whole")), x))
    inner = dense(x)
    gate = add("Add", add("Erf", add("Div", inner, "root2")), "one")
    y = norm(add("Add", dense(add("Mul", add("Mul", inner, gate), "half")), x))

    def tokens(batch):
        ids = np.random.default_rng(batch).integers(0, 50, (batch, 8))
        places = np.tile(np.arange(8), (batch, 1))
        return {"ids": ids, "places": places, "mask": I64(places < 8 - np.arange(batch)[:, None])}

    inputs = dict.fromkeys(("ids", "places", "mask"), (I64, ["batch", 8]))
    outputs = {y: (F32, ["batch", 8, WIDTH])}
    return model(nodes, inputs, outputs, constants, opset=17), [tokens(1), tokens(3)]


def resnet():
    nodes = [
        node("Conv", "x w1 b", "stem", pads=[1] * 4, strides=[2, 2]),
        node("Relu", "stem", "active"),
        node("MaxPool", "active", "skip", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "skip w2 b", "branch", pads=[1] * 4),
        node("Add", "branch skip", "sum"),
        node("Relu", "sum", "block"),
        node("GlobalAveragePool", "block", "pooled"),
        node("Flatten", "pooled", "features"),
        node("Gemm", "features w3 b3", transB=1),
    ]
    constants = {"w1": sample(8, 3, 3, 3) / 5, "w2": sample(8, 8, 3, 3) / 8, "b": sample(8)}
    constants |= {"w3": sample(40, 8), "b3": sample(40)}
    inputs, outputs = {"x": (F32, ["batch", 3, 16, 16])}, {"y": (F32, ["batch", 40])}
    samples = [{"x": sample(batch, 3, 16, 16)} for batch in (1, 3)]
    return model(nodes, inputs, outputs, constants, opset=17), samples


@pytest.mark.parametrize(
    ("network", "tool", "written"),
    [
        (bert, "extended", "FusedMatMul"),
        (bert, "transformer", "Attention"),
        (bert, "transformer-dynamic", "QAttention"),
        (bert, "4-bit", "MatMulNBits"),
        (bert, "qdq", "DequantizeLinear"),
        (bert, "qoperator", "QLinearSoftmax"),
        (resnet, "extended", "FusedConv"),
        (resnet, "dynamic", "ConvInteger"),
        (resnet, "qdq", "DequantizeLinear"),
        (resnet, "qoperator", "QLinearAdd"),
        (resnet, "float16", "Cast"),
    ],
)
def test_transformed_model_matches_at_two_sizes(tmp_path, network, tool, written):
    source, samples = network()
    original, transformed = tmp_path / "original.onnx", tmp_path / "transformed.onnx"
    onnx.save(source, original)
    TOOLS[tool](original, transformed, samples)
    assert written in {each.op_type for each in onnx.load(transformed).graph.node}
    pack = Pack(tmp_path, transformed)
    for inputs in samples:
        assert_matches(tool, pack.run(*inputs.values()), original, transformed, inputs.values())
