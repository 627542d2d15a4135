"""Random quantised networks, on each kind of integer multiplier.

Scales are powers of two, so that ONNX Runtime's float arithmetic on the QDQ form is exact.
"""

import numpy as np
import pytest
from harness import Pack, assert_close, kpack, model, node, onnx_runtime, runnable_targets

EMULATED = ["cortex-m4", "cortex-m55", "aarch64", "rv32imac", "aarch64+dotprod", "rv64gcv"]
CHANNELS = [1, 2, 3, 5, 8, 12, 16, 24, 33, 64]


class Network:
    """The same layers twice: in the QDQ form, and as QLinear ops."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.qdq, self.fused, self.constants = [], [], {}
        self.dtype = self.pick([np.int8, np.uint8])
        self.shape = (self.pick([1, 1, 2]), self.pick(CHANNELS), *self.random.integers(1, 12, 2))
        self.input = self.values(self.dtype, self.shape)
        self.last = ["x", self.constant(np.float32(1)), self.zero_point()]
        for _ in range(3):
            self.convolve()
        self.outputs = [self.last[0]]
        self.multiply()
        self.outputs.append(self.last[0])

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def values(self, dtype, shape):
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max + 1, shape).astype(dtype)

    def constant(self, values):
        name = f"c{len(self.constants)}"
        self.constants[name] = values
        return name

    def zero_point(self):
        after_relu = self.dtype(np.iinfo(self.dtype).min)
        return self.constant(self.pick([after_relu, self.values(self.dtype, ())]))

    def add_layer(self, op, shape, channel_axis, bias, **attributes):
        dtype = self.pick([np.int8, np.int8, np.int8, np.uint8])
        channels = shape[channel_axis]
        scales = np.float32(2.0 ** -self.random.integers(7, 12, channels))
        zeros = np.full(channels, self.pick([0] if dtype == np.int8 else [128, 120]), dtype)
        weights = [self.constant(item) for item in (self.values(dtype, shape), scales, zeros)]
        result = [f"y{len(self.fused)}", self.last[1], self.zero_point()]
        operands = [(self.last, 1), (weights, channel_axis)]
        biases = [] if bias is None else [self.constant(bias)]
        operands += [([name, weights[1]], 0) for name in biases]
        floats = [f"{result[0]}_{i}" for i in range(len(operands))]
        for (names, axis), name in zip(operands, floats, strict=True):
            self.qdq.append(node("DequantizeLinear", " ".join(names), name, axis=axis))
        self.qdq.append(node(op, " ".join(floats), f"{result[0]}_sum", **attributes))
        self.qdq.append(
            node("QuantizeLinear", f"{result[0]}_sum {result[1]} {result[2]}", result[0])
        )
        inputs = " ".join([*self.last, *weights, *result[1:], *biases])
        self.fused.append(node(f"QLinear{op}", inputs, result[0], **attributes))
        self.last = result

    def convolve(self):
        batch, channels, *sides = self.shape
        groups = self.pick([1, 1, 1, channels, 2 - channels % 2])
        filters = groups * (self.pick([1, 1, 2]) if groups > 2 else self.pick(CHANNELS))
        kernel = np.array(self.pick([(1, 1), (3, 3), (3, 3), (4, 2), (1, 5)]))
        strides, dilations = self.random.integers(1, 3, 2), self.pick([1, 1, 1, 2])
        span = (kernel - 1) * dilations + 1
        before = np.array([self.random.integers(each) for each in span])
        after = np.maximum([self.random.integers(each) for each in span], span - sides - before)
        self.add_layer(
            "Conv",
            (filters, channels // groups, *kernel),
            0,
            self.random.integers(-9999, 9999, filters).astype(np.int32),
            group=int(groups),
            strides=strides.tolist(),
            dilations=[dilations] * 2,
            pads=[*before.tolist(), *after.tolist()],
        )
        self.shape = (batch, filters, *((sides + before + after - span) // strides + 1))

    def multiply(self):
        flat = self.pick([(-1, self.shape[1]), (self.shape[0], -1)])
        reshape = node("Reshape", f"{self.last[0]} {self.constant(np.int64(flat))}", "flat")
        self.qdq.append(reshape)
        self.fused.append(reshape)
        self.last[0] = "flat"
        depth = np.empty(self.shape).reshape(flat).shape[1]
        self.add_layer("MatMul", (depth, self.pick(CHANNELS)), 1, None)

    def model(self, nodes, batch=None):
        shape = [batch or self.input.shape[0], *self.input.shape[1:]]
        inputs = {"x": (self.dtype, shape)}
        return model(nodes, inputs, " ".join(self.outputs), self.constants)


def check(folder, seed, target, flags):
    network = Network(seed)
    expected = onnx_runtime(network.model(network.qdq), network.input)
    nodes = network.qdq if seed % 2 else network.fused
    source = network.model(nodes, "n" if seed % 5 == 0 else None)
    assert_close(Pack(folder, source, "--target", target).run(network.input, flags=flags), expected)


@pytest.mark.parametrize("seed", range(60))
def test_quantised_network_is_exact_on_the_host(tmp_path, seed):
    targets = runnable_targets()
    check(tmp_path, seed, targets[seed // 2 % len(targets)], [])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("target", EMULATED)
def test_quantised_network_is_exact_on_a_board(tmp_path, target, seed):
    check(tmp_path, 100 * EMULATED.index(target) + seed, target, ["--emulate"])


@pytest.mark.parametrize("form", ["qdq", "fused"])
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cortex-m4", "smlad"),
        ("cortex-m7", "smlad"),
        ("cortex-m33", "smlad"),
        ("cortex-m55", "vmlava.s8"),
        ("aarch64", "sadalp"),
        ("aarch64+dotprod", "sdot"),
        ("rv64gcv", "vwmacc.vx"),
        ("x86-64-v3", "vpmaddwd"),
        ("x86-64-v3+vnni", "vpdpbusd"),
        ("x86-64-v4", "vpmaddwd"),
        ("x86-64-v4+vnni", "vpdpbusd"),
    ],
)
def test_quantised_product_uses_the_dot_instruction(tmp_path, target, instruction, form):
    constants = {"w": np.ones((64, 32), np.int8), "s": np.float32(0.1), "z": np.int8(0)}
    nodes = {
        "fused": [node("QLinearMatMul", "x s z w s z s z")],
        "qdq": [
            node("DequantizeLinear", "x s z", "a"),
            node("DequantizeLinear", "w s z", "b"),
            node("MatMul", "a b"),
        ],
    }
    Pack(tmp_path, model(nodes[form], {"x": (np.int8, [8, 64])}, constants=constants))
    kpack(
        "compile",
        tmp_path / "model.onnx",
        "--target",
        target,
        "--emit",
        "asm",
        "-o",
        tmp_path / "s",
    )
    assert instruction in (tmp_path / "s").read_text()
