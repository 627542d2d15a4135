"""Quantised layers with rows and columns of zero weights."""

import re

import numpy as np
import pytest
from harness import check, kpack, model, node, sample

CHANNELS = 48
X = sample(1, 4, 5, 5, dtype=np.int8) * np.int8(12)


def block(dead_rows=(), dead_columns=(), pads=1, outputs="y"):
    """A pointwise layer, a depthwise one and another pointwise one."""
    up, down = sample(CHANNELS, 4, 1, 1, dtype=np.int8), sample(8, CHANNELS, 1, 1, dtype=np.int8)
    up[list(dead_rows)] = 0
    down[:, list(dead_columns)] = 0
    # Scales are powers of two, so that no engine rounds differently.
    constants = {"one": np.float32(1), "step": np.float32(1 / 32), "z": np.int8(3)}
    constants |= {"zero": np.int8(0), "up": up, "down": down}
    constants |= {"each": sample(CHANNELS, 1, 3, 3, dtype=np.int8)}
    constants |= {"many": sample(CHANNELS, dtype=np.int32) * 99, "few": sample(8, dtype=np.int32)}

    def layer(x, weights, bias, y, **attributes):
        return node("QLinearConv", f"{x} one z {weights} step zero one z {bias}", y, **attributes)

    nodes = [layer("x", "up", "many", "a")]
    nodes += [layer("a", "each", "many", "b", group=CHANNELS, pads=[pads] * 4)]
    return model([*nodes, layer("b", "down", "few", "y")], {"x": X}, outputs, constants)


def channels_left(folder, flags):
    listing = ["--emit", "graph", "--after", "prune_channels", "-o", "-"]
    text = kpack("compile", folder / "model.onnx", *flags, *listing)
    return max(map(int, re.findall(r"int8\[1, (\d+), \d, \d\] = compute", text)))


@pytest.mark.parametrize("flags", [[], ["--target", "cortex-m4"]])
@pytest.mark.parametrize(
    "options, left",
    [
        ({"dead_columns": range(1, 48, 3)}, 32),
        ({"dead_rows": range(16), "dead_columns": range(32, 48), "pads": 0}, 16),
        # With padding, a constant channel gives other values at the border than inside.
        ({"dead_rows": np.flatnonzero(sample(CHANNELS, dtype=np.int32))}, 48),
        ({"dead_columns": range(32), "outputs": "y a"}, 48),
    ],
)
def test_dead_channels_go_and_no_result_changes(tmp_path, flags, options, left):
    check(tmp_path, block(**options), [X], flags=flags)
    assert channels_left(tmp_path, flags) == left


def test_qdq_layers_lose_their_dead_channels(tmp_path):
    up, down = sample(CHANNELS, 4, 1, 1, dtype=np.int8), sample(8, CHANNELS, 3, 3, dtype=np.int8)
    up[:16] = down[:, 32:] = 0
    constants = {"up": up, "down": down, "one": np.float32(1), "z": np.int8(3)}
    constants |= {"steps": np.float32([1 / 32, 1 / 64] * (CHANNELS // 2))}
    nodes = [node("DequantizeLinear", "x one z", "real"), node("Conv", "real w", "a")]
    nodes += [node("DequantizeLinear", "up steps", "w", axis=0)]
    nodes += [node("QuantizeLinear", "a one z", "q"), node("DequantizeLinear", "q one z", "b")]
    nodes += [node("DequantizeLinear", "down one", "v"), node("Conv", "b v", pads=[1] * 4)]
    check(tmp_path, model(nodes, {"x": X}, constants=constants), [X])
    assert channels_left(tmp_path, []) == 16


def test_a_nan_still_passes_through_zero_float_weights(tmp_path):
    x, down = sample(2, CHANNELS), sample(CHANNELS, 8)
    x[0, 0], down[:32] = np.nan, 0
    nodes = [node("Mul", "x up", "a"), node("MatMul", "a down")]
    check(tmp_path, model(nodes, {"x": x}, constants={"up": sample(CHANNELS), "down": down}), [x])
