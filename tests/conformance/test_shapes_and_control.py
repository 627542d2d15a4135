"""Symbolic dims, shapes that depend on values, loops and functions, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import (
    Pack,
    Refused,
    assert_close,
    check,
    graph,
    model,
    node,
    sample,
    save_tensor,
)
from onnx import helper

F32, I64 = np.float32, np.int64


def test_shape_arithmetic_leaves_no_kernels_behind(tmp_path):
    nodes = [node("Shape", "x", "s"), node("Gather", "s first", "n"), node("Mul", "n two", "m")]
    nodes += [node("Concat", "m rest", "t", axis=0), node("Reshape", "x t", "r"), node("Relu", "r")]
    constants = {"first": I64([0]), "two": I64([2]), "rest": I64([-1])}
    source = model(nodes, {"x": (F32, ["n", "k", 6])}, constants=constants)
    pack = check(tmp_path, source, [sample(1, 1, 6)], [sample(5, 7, 6)])
    assert pack.task_kinds() == [["launch"]]


def test_inputs_must_agree_on_a_named_dim(tmp_path):
    pack = Pack(tmp_path, model([node("Add", "a b")], {"a": (F32, ["n"]), "b": (F32, ["n"])}))
    with pytest.raises(Refused, match='disagree on dim "n": 3 and 4'):
        pack.run(sample(3), sample(4))


def test_unbounded_dim_is_an_error_only_where_a_bound_is_needed(tmp_path):
    nodes = [node("Softmax", "x", "t"), node("CumSum", "t axis")]
    source = model(nodes, {"x": (F32, ["sequence", 8])}, constants={"axis": I64(0)})
    bounded = ["--dim", "sequence=1..64"]
    with pytest.raises(Refused, match=r"--dim sequence=1\.\.512"):
        Pack(tmp_path, source, "--max-arena", 4096)
    with pytest.raises(Refused, match=r"(?s)--max-arena is 64.*Softmax"):
        Pack(tmp_path, source, "--max-arena", 64, *bounded)
    assert Pack(tmp_path, source, "--max-arena", 4096, *bounded).variant()["arena_bytes"] <= 4096


def test_run_time_shape_is_bounded_by_the_declared_output_or_made_constant(tmp_path):
    x, shape = sample(2, 1), I64([2, 3])
    nodes, inputs = [node("Expand", "x shape")], {"x": x, "shape": shape}
    flags = ["--const", f"shape={save_tensor(tmp_path / 'shape.pb', shape)}"]
    assert_close(Pack(tmp_path, model(nodes, inputs), *flags).run(x), [np.tile(x, 3)])
    pack = Pack(tmp_path, model(nodes, inputs, {"y": (F32, [2, 5])}))
    assert_close(pack.run(x, shape), [np.tile(x, 3)])
    with pytest.raises(Refused, match=r"Expand.*at most its upper bound, but they are 6 and 5"):
        pack.run(x, I64([2, 6]))


def test_later_ops_wait_for_dims_that_results_decide(tmp_path):
    nodes = [node("Greater", "x zero", "m"), node("NonZero", "m", "i"), node("Transpose", "i", "t")]
    nodes += [
        node("GatherND", "x t", "g"),
        node("Unique", "g", "u _ _ counts"),
        node("Softmax", "u"),
    ]
    source = model(nodes, {"x": (F32, ["n", 5])}, "y counts i", {"zero": F32(0)})
    check(tmp_path, source, [np.round(sample(9, 5) * 2)], [np.ones((1, 5), F32)])
    assert [y.shape for y in Pack(tmp_path, source).run(-np.ones((2, 5), F32))] == [
        (0,),
        (0,),
        (2, 0),
    ]


def test_slice_and_top_k_take_run_time_operands(tmp_path):
    nodes = [node("Slice", "x start end axis step", "s"), node("TopK", "s k", "y i", axis=0)]
    inputs = {"x": (F32, [40, 3])} | dict.fromkeys(["start", "end", "axis", "step", "k"], I64([0]))
    runs = [(2, 99, 0, 3, 5), (-1, -99, 0, -2, 20), (0, 2, 1, 1, 1), (5, 30, -2, 1, 0)]
    pack = check(
        tmp_path,
        model(nodes, inputs, "y i"),
        *[[sample(40, 3), *I64(run)[:, None]] for run in runs],
    )
    with pytest.raises(Refused, match="TopK"):
        pack.run(sample(40, 3), *I64([0, 4, 0, 1, 5])[:, None])


def test_branches_may_give_different_shapes(tmp_path):
    then = graph([node("Concat", "x x", "t", axis=1)], outputs={"t": (F32, None)})
    otherwise = graph([node("Transpose", "x", "e")], outputs={"e": (F32, None)})
    nodes = [node("If", "c", "r", then_branch=then, else_branch=otherwise), node("Softmax", "r")]
    source = model(nodes, {"x": (F32, ["n", 3]), "c": (np.bool_, [])})
    check(tmp_path, source, [sample(5, 3), True], [sample(5, 3), False], [sample(1, 3), False])


def loop_body(step, state_shape):
    nodes = [
        step,
        node("ReduceMax", "next", "peak", keepdims=0),
        node("Less", "peak limit", "more"),
    ]
    inputs = {"i": (I64, []), "go": (np.bool_, []), "state": (F32, state_shape)}
    return graph(
        nodes, inputs, {"more": (np.bool_, []), "next": (F32, state_shape), "peak": (F32, [])}
    )


def test_loop_stops_on_its_condition_or_its_count(tmp_path):
    nodes = [
        node("Loop", "count yes x", "y peaks", body=loop_body(node("Add", "state x", "next"), [3]))
    ]
    inputs = {"x": (F32, [3]), "limit": (F32, []), "count": (I64, [])}
    source = model(nodes, inputs, {"y": (F32, [3]), "peaks": (F32, [9])}, {"yes": np.bool_(1)})
    pack, x = Pack(tmp_path, source), F32([1, -2, 0.5])
    for limit, count, trips in [(5, 100, 4), (100, 9, 9), (100, 0, 0)]:
        assert_close(
            pack.run(x, F32(limit), I64(count)), [x * (trips + 1), F32(range(2, trips + 2))]
        )
    with pytest.raises(Refused, match="number of trips"):
        pack.run(x, F32(100), I64(10))


def test_loop_whose_state_grows_is_unrolled(tmp_path):
    inputs = {"i": (I64, []), "go": (np.bool_, []), "state": (F32, None)}
    body = graph(
        [node("Concat", "state x", "next", axis=0)],
        inputs,
        {"go": (np.bool_, []), "next": (F32, None)},
    )
    source = model(
        [node("Loop", "count _ x", body=body)], {"x": sample(2)}, constants={"count": I64(3)}
    )
    assert_close(Pack(tmp_path, source).run(sample(2)), [np.tile(sample(2), 4)])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 1.5}),
    ],
)
def test_recurrent_layer_takes_any_length_and_batch(tmp_path, op, gates, attributes, direction):
    count, hidden = 2 if direction == "bidirectional" else 1, 9
    shapes = {
        "w": (count, gates * hidden, 5),
        "r": (count, gates * hidden, hidden),
        "b": (count, 2 * gates * hidden),
    }
    outputs = "y h c" if op == "LSTM" else "y h"
    nodes = [
        node(op, "x w r b lengths", outputs, hidden_size=hidden, direction=direction, **attributes)
    ]
    inputs = {"x": (F32, ["steps", "batch", 5]), "lengths": (np.int32, ["batch"])}
    source = model(
        nodes, inputs, outputs, {name: sample(*shape) / 2 for name, shape in shapes.items()}
    )
    check(
        tmp_path, source, [sample(1, 1, 5), np.int32([1])], [sample(11, 3, 5), np.int32([11, 4, 7])]
    )


def with_functions(nodes, *functions):
    source = model(nodes, {"x": sample(4)}, opset=18)
    source.opset_import.append(helper.make_opsetid("local", 1))
    source.functions.extend(functions)
    return source


def function(name, nodes, **options):
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, imports, **options)


def test_local_functions_nest_and_take_attributes(tmp_path):
    leaky = node("LeakyRelu", "a", "b")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    inner = function("Inner", [leaky], attribute_protos=[helper.make_attribute("slope", 0.5)])
    outer = function(
        "Outer",
        [
            node("Inner", "a", "x", domain="local"),
            node("Inner", "x", "b", domain="local", slope=3.0),
        ],
    )
    x = F32([-2, -1, 0, 1])
    pack = Pack(tmp_path, with_functions([node("Outer", "x", domain="local")], inner, outer))
    assert_close(pack.run(x), [F32([-3, -1.5, 0, 1])])


def test_recursive_function_is_refused(tmp_path):
    calls = [node("Again", "a", "t", domain="local"), node("Again", "t", "b", domain="local")]
    with pytest.raises(Refused, match="nest past the limit"):
        Pack(
            tmp_path, with_functions([node("Again", "x", domain="local")], function("Again", calls))
        )


def test_reshape_never_takes_a_symbolic_dim_for_the_rest(tmp_path):
    nodes = [
        node("Shape", "x", "s"),
        node("Sub", "s less", "d"),
        node("Concat", "d rest", "t", axis=0),
    ]
    nodes += [node("Reshape", "z t")]
    inputs = {"x": (F32, ["n"]), "z": (F32, [24])}
    source = model(nodes, inputs, constants={"less": I64([3]), "rest": I64([-1])})
    pack = check(tmp_path, source, [sample(5), sample(24)], [sample(9), sample(24)])
    with pytest.raises(Refused, match="Reshape"):
        pack.run(sample(2), sample(24))
