"""Models whose results a shortcut in the compiler would change."""

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, described, graph, model, node, onnx_runtime, sample

F32, F16, I32, I64 = np.float32, np.float16, np.int32, np.int64


def run_on(target, folder, source, *inputs, flags=()):
    pack = Pack(folder, source, "--target", target, *flags)
    return pack.run(*inputs, flags=[] if target == "native" else ["--emulate"])


@pytest.mark.parametrize("op", ["SoftmaxV2", "LogSoftmaxV2"])
def test_entries_that_differ_only_in_range_each_get_their_own_stack(tmp_path, op):
    def entry(name, longest):
        tensor = described(sample(1), shape=[4, -1], shape_range=[[1, longest]])
        return {"op": op, "graph": name, "input_desc": [tensor], "output_desc": [tensor]}

    pack = Pack(tmp_path, [entry("small", 4096), entry("large", 60_000)])
    for name, length in [("small", 4096), ("large", 60_000)]:
        x = sample(4, length)
        expected = np.exp(np.float64(x)) / np.exp(np.float64(x)).sum(-1, keepdims=True)
        expected = np.log(expected) if "Log" in op else expected
        assert_close(pack.run(x, flags=["--entry", name]), [F32(expected)])


def arithmetic_on_dims(dtype, k):
    """Each step is applied to the indices of a vector, and to its length."""
    steps = {
        "product": [("Mul", k)],
        "quotient": [("Mul", k), ("Div", 65536)],
        "remainder": [("Mul", k), ("Add", 12345), ("Mod", 1000)],
        "least": [("Mul", k), ("Min", 5)],
        "test": [("Mul", k), ("Less", 1_500_000_000)],
        "hash": [("Add", 1), ("Mul", k), ("Mul", k), ("Mul", k), ("Max", 0)],
        "near_the_top": [("Add", 2**31 - 3), ("Greater", 0)],
    }
    to = {I32: 6, I64: 7}[dtype]
    nodes = [node("Shape", "x", "s"), node("Cast", "s", "n", to=to), node("Squeeze", "n", "count")]
    nodes.append(node("Range", "zero count one", "i"))
    constants, outputs = {"zero": dtype(0), "one": dtype(1)}, []
    for start in ("i", "n"):
        for name, chain in steps.items():
            value = start
            for op, number in chain:
                constants[f"c{number}"] = dtype(number)
                result = f"{value}_{name}"
                nodes.append(node(op, f"{value} c{number}", result))
                value = result
            nodes.append(node("Cast", value, f"{value}_wide", to=7))
            outputs.append(f"{value}_wide")
    return model(nodes, {"x": (F32, ["length"])}, " ".join(outputs), constants)


@pytest.mark.parametrize("target", ["native", "cortex-m55", "rv32imac"])
@pytest.mark.parametrize("bound", ["1..40", "1.."])
@pytest.mark.parametrize("dtype", [I32, I64])
def test_integers_made_from_dims_wrap_just_as_their_type_does(tmp_path, target, bound, dtype):
    source, x = arithmetic_on_dims(dtype, 1_103_515_245), sample(21)
    results = run_on(target, tmp_path, source, x, flags=["--dim", f"length={bound}"])
    assert_close(results, onnx_runtime(source, x))


def test_shape_computed_in_int32_stays_symbolic_and_is_guarded(tmp_path):
    nodes = [
        node("Shape", "x", "s"),
        node("Cast", "s", "n", to=6),
        node("Mul", "n k", "scaled"),
        node("Div", "scaled half", "twice"),
        node("Cast", "twice", "shape", to=7),
        node("Expand", "one shape"),
    ]
    constants = {"k": I32(2**28), "half": I32(2**27), "one": F32([1])}
    pack = Pack(tmp_path, model(nodes, {"x": (F32, ["length"])}, constants=constants))
    assert_close(pack.run(sample(7)), [np.ones(14, F32)])
    with pytest.raises(Refused, match="int32"):
        pack.run(sample(8))


@pytest.mark.parametrize("scales", [(1, 1, 2, 6), (1, 1, 2, 1), (1, 1, 1, 6), (1,)])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_scale_of_a_pixel_is_not_read_in_the_padding(tmp_path, op, scales):
    x, s = sample(1, 8, 2, 6, dtype=np.uint8), sample(*scales)
    if s.size > 1:
        s.flat[-1] = np.inf
    window = {"pads": [1] * 4} if op == "Conv" else {"strides": [2, 2]}
    nodes = [
        node("Cast", "x", "a", to=1),
        node("Mul", "a s", "b"),
        node("DequantizeLinear", "w k", "v"),
    ]
    nodes.append(node(op, "b v", **window))
    constants = {"w": np.ones((8, 8, 1, 1), np.int8), "k": F32(0.01)}
    source = model(nodes, {"x": x, "s": s}, constants=constants)
    assert_close(Pack(tmp_path, source).run(x + 1, s), onnx_runtime(source, x + 1, s))


@pytest.mark.parametrize("target", ["native", "cortex-m4"])
def test_float16_does_not_overflow_between_ops(tmp_path, target):
    nodes = [
        node("Mul", "x x", "squares"),
        node("Concat", "squares squares", "both", axis=0),
        node("Transpose", "both", "turned"),
        node("ReduceMean", "turned", "mean", axes=[0]),
        node("Sqrt", "mean", "y"),
        node("MatMul", "x x", "product"),
        node("Div", "product x", "z"),
    ]
    x = F16([[300, 400], [500, 600]])
    wide = np.float64(x)
    expected = [np.sqrt(np.tile((wide**2).mean(1), 2))[None], wide @ wide / wide]
    assert_close(
        run_on(target, tmp_path, model(nodes, {"x": x}, "y z"), x), [F16(y) for y in expected]
    )


@pytest.mark.parametrize("to", [10, 16])
@pytest.mark.parametrize("dtype", [F32, I32])
def test_explicit_cast_always_rounds(tmp_path, to, dtype):
    nodes = [node("Cast", "x", "h", to=to), node("Transpose", "h", "t"), node("Cast", "t", to=1)]
    x = dtype([[4097, 70_000]])
    expected = {10: [[4096], [np.inf]], 16: [[4096], [70_144]]}[to]
    assert_close(Pack(tmp_path, model(nodes, {"x": x})).run(x), [F32(expected)], rtol=0, atol=0)


def test_float16_does_not_overflow_inside_a_branch(tmp_path):
    side = graph([node("Mul", "x x", "square"), node("Sqrt", "square", "root")], outputs="root")
    x = F16([300, 2])
    source = model(
        [node("If", "flag", then_branch=side, else_branch=side)], {"x": x, "flag": np.bool_(True)}
    )
    assert_close(Pack(tmp_path, source).run(x, np.bool_(True)), [x])


@pytest.mark.parametrize("use", ["masked", "logged", "other_axis"])
def test_tiny_exponentials_survive_where_they_count(tmp_path, use):
    nodes = [node("ReduceMax", "x", "m", axes=[1]), node("Sub", "x m", "d"), node("Exp", "d", "e")]
    nodes += {
        "masked": [node("Mul", "e k", "p"), node("ReduceSum", "p one", "s"), node("Div", "p s")],
        "logged": [node("Log", "e")],
        "other_axis": [node("ReduceSum", "e zero", "s"), node("Div", "e s")],
    }[use]
    x, k = F32([[0, 1, 90], [1, 0, 90]]), F32([1, 1, 0])
    e = np.exp(np.float64(x) - 90)
    expected = {
        "masked": e * k / (e * k).sum(1, keepdims=True),
        "logged": np.log(e),
        "other_axis": e / e.sum(0),
    }
    source = model(nodes, {"x": x}, constants={"k": k, "one": I64([1]), "zero": I64([0])})
    assert_close(Pack(tmp_path, source).run(x), [F32(expected[use])])


@pytest.mark.parametrize("start", ["floats", "integers"])
@pytest.mark.parametrize("end", ["Round", "QuantizeLinear"])
def test_ties_of_a_scaled_sum_stay_ties(tmp_path, start, end):
    x = np.int8([[7 * k, 0] for k in range(16)])
    nodes = {
        "floats": [node("Cast", "x", "f", to=1), node("ReduceSum", "f axis", "sum")],
        "integers": [node("MatMulInteger", "x w", "exact"), node("Cast", "exact", "sum", to=1)],
    }[start] + [node("Mul", "sum three", "m")]
    nodes += [node("Div", "m k", "d"), node("Round", "d")] if end == "Round" else [node(end, "m k")]
    constants = {"axis": I64([1]), "w": np.ones((2, 1), np.int8), "three": F32(3), "k": F32(14)}
    (y,) = Pack(tmp_path, model(nodes, {"x": x}, constants=constants)).run(x)
    np.testing.assert_array_equal(y.ravel(), np.round(np.arange(16) * 1.5))


@pytest.mark.parametrize("target", ["x86-64-v2", "native"])
@pytest.mark.parametrize("also", ["heads", "keys", "scores", "p"])
def test_any_step_of_attention_may_also_be_an_output(tmp_path, target, also):
    nodes = [
        node("Relu", "x", "h"),
        node("Split", "h", "a b", axis=-1),
        node("Reshape", "a shape", "heads"),
        node("Transpose", "heads", "q", perm=[0, 2, 1, 3]),
        node("Reshape", "b shape", "keys"),
        node("Transpose", "keys", "k", perm=[0, 2, 3, 1]),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "p"),
        node("MatMul", "p v", "y"),
    ]
    x, v = sample(1, 11, 128), sample(1, 4, 11, 16)
    source = model(nodes, {"x": x, "v": v}, f"{also} y", {"shape": I64([1, 11, 4, 16])})
    assert_close(Pack(tmp_path, source, "--target", target).run(x, v), onnx_runtime(source, x, v))
