"""Stages that share one kernel, a band of rows at a time, against ONNX Runtime."""

import numpy as np
import pytest
from harness import Pack, assert_close, kpack, model, node, onnx_runtime, runnable_targets, sample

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
        node("MaxPool", "wide", "pooled", kernel_shape=[3, 3], pads=[1] * 4),
        node("Conv", "pooled taps", "mixed", group=40, pads=[1] * 4, strides=[stride] * 2),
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


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("size", "channels", "window"),
    [
        ((112, 96), 48, node("Conv", "wide taps", "mixed", group=48, pads=[1] * 4, strides=[2, 2])),
        (
            (131, 67),
            40,
            node("Conv", "wide taps", "mixed", group=40, pads=[0, 1] * 2, strides=[3, 2]),
        ),
        ((101, 90), 48, node("MaxPool", "wide", "mixed", kernel_shape=[3, 3], strides=[2, 2])),
        (("h", 96), 48, node("Conv", "wide taps", "mixed", group=48, pads=[1] * 4, strides=[2, 2])),
    ],
    ids=["depthwise", "remainders", "pool", "symbolic"],
)
def test_window_runs_inside_the_product_before_it(tmp_path, target, size, channels, window):
    nodes = [node("Conv", "x expand", "wide"), window, node("Conv", "mixed project")]
    shapes = {
        "expand": (channels, 4, 1, 1),
        "taps": (channels, 1, 3, 3),
        "project": (16, channels, 1, 1),
    }
    constants = {name: sample(*shape) for name, shape in shapes.items()}
    source = model(nodes, {"x": (np.float32, [1, 4, *size])}, constants=constants)
    heights, flags = ([1, 2, 41, 200], ["--dim", "h=1..200"]) if "h" in size else (size[:1], [])
    inputs = [[sample(1, 4, height, size[1])] for height in heights]
    variant = check(tmp_path, source, target, *inputs, flags=flags)
    assert variant["arena_bytes"] < heights[-1] * size[1] * channels * 4


def recurrent(op, steps, batch, hidden, has_lengths=False, **attributes):
    gates = {"LSTM": 4, "GRU": 3}[op]
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    constants = {
        "w": sample(ways, gates * hidden, 10) / 3,
        "r": sample(ways, gates * hidden, hidden, seed=1) / np.float32(hidden**0.5),
        "b": sample(ways, 2 * gates * hidden),
    }
    inputs = {"x": (np.float32, [steps, batch, 10])}
    if has_lengths:
        inputs["lengths"] = (np.int32, [batch])
    outputs = "y h c" if op == "LSTM" else "y h"
    operands = "x w r b lengths" if has_lengths else "x w r b"
    cell = node(op, operands, outputs, hidden_size=hidden, **attributes)
    return model([cell], inputs, outputs, constants)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("batch", "hidden"), [(1, 20), (1, 256), (3, 100), (8, 96)])
@pytest.mark.parametrize("op", ["LSTM", "GRU"])
def test_recurrent_cell_never_stores_its_gates(tmp_path, target, op, batch, hidden):
    attributes = {"linear_before_reset": 1} if op == "GRU" else {}
    source = recurrent(op, 5, batch, hidden, **attributes)
    variant = check(tmp_path, source, target, [sample(5, batch, 10)])
    gate_bytes = batch * hidden * 4 * {"LSTM": 4, "GRU": 3}[op]
    assert all(gate_bytes not in kernel["output_sizes"] for kernel in variant["kernels"])


@pytest.mark.parametrize("hidden", [24, 160])
@pytest.mark.parametrize("op", ["LSTM", "GRU"])
def test_recurrent_cells_take_any_lengths(tmp_path, op, hidden):
    source = recurrent(op, "t", "n", hidden, has_lengths=True, direction="bidirectional")
    inputs = [[sample(t, n, 10), np.int32(np.arange(n) % t + 1)] for t, n in [(1, 1), (6, 29)]]
    check(tmp_path, source, TARGETS[0], *inputs)


def test_light_loop_is_one_launch(tmp_path):
    inputs = [[sample(steps, 2, 10)] for steps in (1, 2, 77)]
    check(tmp_path, recurrent("GRU", "t", 2, 16), TARGETS[0], *inputs)
    assert "phase" not in kpack("inspect", tmp_path / "test.kpack", "--tasks")


def test_long_attention_never_stores_its_scores(tmp_path):
    variant = check(tmp_path, attention(1500), TARGETS[0], attention_inputs(1500))
    assert variant["arena_bytes"] < 1500 * 1500 * 4


@pytest.mark.parametrize("batch", [1, "b"])
def test_one_row_has_a_version_of_its_own_that_shares_the_weights(tmp_path, batch):
    nodes = [
        node("MatMul", "x w", "hidden"),
        node("Transpose", "keys", "turned"),
        node("MatMul", "hidden turned"),
    ]
    inputs = {"x": (np.float32, [batch, "n", 300]), "keys": (np.float32, [70, 520])}
    source = model(nodes, inputs, constants={"w": sample(300, 520)})
    shapes = [(1, 1), (1, 2), (1, 29)] + ([(3, 1), (1, 0)] if batch == "b" else [])
    input_sets = [[sample(*shape, 300), sample(70, 520)] for shape in shapes]
    check(tmp_path, source, TARGETS[0], *input_sets, flags=["--dim", "n=0..64"])
    assert (tmp_path / "test.kpack").stat().st_size < 1.2 * 300 * 520 * 4
    listing = tmp_path / "schedule.txt"
    kpack("compile", tmp_path / "model.onnx", "--emit", "schedule", "-o", listing)
    # Two for each product, and one for the copy of the keys, which a single row does not need.
    assert listing.read_text().count("version for when") == 5
