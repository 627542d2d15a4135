"""Rows that nothing reads and computes that repeat another, against ONNX Runtime."""

import numpy as np
import pytest
from harness import Refused, check, model, node, sample

PICKS = {
    "slice": [node("Slice", "logits back far one")],
    "gather": [node("Gather", "logits last", axis=1)],
    "length": [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "length"),
        node("Add", "length back", "index"),
        node("Gather", "logits index", axis=1),
    ],
    "given": [node("Gather", "logits at", axis=1)],
}


@pytest.mark.parametrize("least", [0, 1])
@pytest.mark.parametrize("pick", PICKS)
def test_only_the_picked_position_is_computed(tmp_path, pick, least):
    nodes = [
        node("MatMul", "x w", "hidden"),
        node("LayerNormalization", "hidden gain", "normal"),
        node("MatMul", "normal head", "logits"),
        *PICKS[pick],
    ]
    constants = {"w": sample(8, 40), "gain": sample(40), "head": sample(40, 100)}
    constants |= {"back": [-1], "far": [2**62], "one": [1], "last": -1}
    inputs = {"x": (np.float32, [2, "n", 8]), "at": (np.int64, [])}
    source = model(nodes, inputs, constants=constants, opset=17)
    lengths = [1, 9] + ([0] if least == 0 and pick == "slice" else [])
    input_sets = [[sample(2, n, 8), np.int64(n // 2)] for n in lengths]
    pack = check(tmp_path, source, *input_sets, flags=["--dim", f"n={least}..512"])
    assert pack.variant()["arena_bytes"] < 2000
    if pick == "given":
        with pytest.raises(Refused, match="out of range"):
            pack.run(sample(2, 9, 8), np.int64(9))


def test_a_tensor_that_is_read_at_two_positions_stays_whole(tmp_path):
    nodes = [
        node("Softmax", "x", "weights"),
        node("Gather", "weights first", "a"),
        node("Gather", "weights last", "b"),
        node("Sub", "a b"),
    ]
    source = model(nodes, {"x": (np.float32, ["n", 8])}, constants={"first": 0, "last": -1})
    check(tmp_path, source, [sample(1, 8)], [sample(5, 8)])


def test_equal_computes_run_once(tmp_path):
    nodes = [
        node("ReduceSum", "x rows", "a"),
        node("ReduceSum", "x rows", "b"),
        node("ReduceSum", "x columns", "c"),
        node("Mul", "a x", "p"),
        node("Div", "x b", "q"),
        node("Add", "c x", "r"),
    ]
    source = model(nodes, {"x": sample(9, 9)}, "p q r", {"rows": [0], "columns": [1]})
    kernels = check(tmp_path, source, [sample(9, 9)]).variant()["kernels"]
    assert sum(kernel["name"].count("ReduceSum") for kernel in kernels) == 2
