"""Stages that share one kernel, a band of rows at a time, against ONNX Runtime."""

import numpy as np
import pytest
from harness import Pack, assert_close, model, node, onnx_runtime, runnable_targets, sample

TARGETS = [*runnable_targets(), "aarch64", "rv64gcv"]


def check(folder, source, target, *input_sets, flags=()):
    """Gives the variant. Any number of threads must give the same bits."""
    pack = Pack(folder, source, "--target", target, *flags)
    for inputs in input_sets:
        if target in runnable_targets():
            outputs = pack.run(*inputs)
            np.testing.assert_equal(pack.run(*inputs, flags=["--threads", 3]), outputs)
        else:
            outputs = pack.run(*inputs, flags=["--emulate"])
        assert_close(outputs, onnx_runtime(source, *inputs))
    return pack.variant()


def attention(length):
    """As exporters decompose it, for 4 heads of 16."""
    nodes = [node("Reshape", f"{x} heads", f"{x}h") for x in "qkv"]
    nodes += [
        node("Transpose", "qh", "qt", perm=[0, 2, 1, 3]),
        node("Transpose", "kh", "kt", perm=[0, 2, 3, 1]),
        node("Transpose", "vh", "vt", perm=[0, 2, 1, 3]),
        node("MatMul", "qt kt", "scores"),
        node("Div", "scores root", "scaled"),
        node("Add", "scaled mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights vt", "mixed"),
        node("Transpose", "mixed", "joined", perm=[0, 2, 1, 3]),
        node("Reshape", "joined flat"),
    ]
    inputs = dict.fromkeys("qkv", (np.float32, [2, length, 64]))
    constants = {"heads": [0, 0, 4, 16], "flat": [0, 0, 64], "root": np.float32(4)}
    return model(nodes, inputs | {"mask": (np.float32, [2, 1, 1, length])}, constants=constants)


def attention_inputs(length):
    return [*(sample(2, length, 64, seed=i) for i in range(3)), sample(2, 1, 1, length)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("length", [24, 197])
def test_attention_never_stores_its_scores(tmp_path, target, length):
    variant = check(tmp_path, attention(length), target, attention_inputs(length))
    scores = 2 * 4 * length * length * 4
    assert all(scores not in kernel["output_sizes"] for kernel in variant["kernels"])
    assert variant["stack_bytes"] < 66 * 1024


def test_attention_takes_any_length_in_its_range(tmp_path):
    inputs = [attention_inputs(length) for length in (1, 11, 12, 48, 77, 300)]
    variant = check(tmp_path, attention("n"), TARGETS[0], *inputs, flags=["--dim", "n=1..300"])
    assert variant["arena_bytes"] < 2 * 4 * 300 * 300  # A quarter of the scores.


@pytest.mark.parametrize("rows", [1, 131, "n"])
def test_decomposed_layer_norm_is_one_kernel(tmp_path, rows):
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares", "variance", axes=[-1]),
        node("Sqrt", "variance", "deviation"),
        node("Div", "centred deviation", "unit"),
        node("Mul", "unit gain"),
    ]
    constants = {"two": np.float32(2), "gain": sample(300)}
    source = model(nodes, {"x": (np.float32, [rows, 300])}, constants=constants)
    inputs = [[sample(n, 300)] for n in ([1, 12, 131] if rows == "n" else [rows])]
    variant = check(tmp_path, source, TARGETS[0], *inputs)
    assert (len(variant["kernels"]), variant["arena_bytes"]) == (1, 0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("batch", "size", "stride"), [(1, (56, 40), 1), ("n", (61, 45), 2)])
def test_depthwise_layer_runs_inside_the_product_after_it(tmp_path, target, batch, size, stride):
    nodes = [
        node("Conv", "x expand", "wide"),
        node("Conv", "wide taps", "mixed", group=40, pads=[1] * 4, strides=[stride] * 2),
        node("Relu", "mixed", "active"),
        node("Conv", "active project", "narrow"),
        node("MaxPool", "narrow", kernel_shape=[3, 3]),
    ]
    shapes = {"expand": (40, 8, 1, 1), "taps": (40, 1, 3, 3), "project": (24, 40, 1, 1)}
    constants = {name: sample(*shape) for name, shape in shapes.items()}
    source = model(nodes, {"x": (np.float32, [batch, 8, *size])}, constants=constants)
    variant = check(tmp_path, source, target, [sample(1 if batch == 1 else 2, 8, *size)])
    names = [kernel["name"] for kernel in variant["kernels"]]
    assert any('"mixed"' in name and '"narrow"' in name for name in names)


def test_stage_that_is_an_output_is_still_stored(tmp_path):
    nodes = [node("Softmax", "x", "weights"), node("MatMul", "weights w")]
    source = model(nodes, {"x": sample(500, 40)}, "weights y", {"w": sample(40, 24)})
    check(tmp_path, source, TARGETS[0], [sample(500, 40)])
