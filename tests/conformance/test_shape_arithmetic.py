"""Sizes computed through floats and scatters, and dims that are 0, against ONNX Runtime."""

import kpack
import numpy as np
import pytest
from harness import Pack, Refused, check, onnx_runtime_session, parsed, sample

F32, I64 = np.float32, np.int64


def sized_by(formula):
    """`formula` makes `r` from the dims `a` and `b`, as floats. The output is that long."""
    return parsed(f"""
        g (bool[n,0] x, bool[m,0] z) => (float[?,0] y)
          <float third = {{0.33333334}}, float tenth = {{0.1}}, float more = {{1.5}},
           float half = {{0.5}}, float edge = {{800}}, int64[1] none = {{0}}> {{
            sa = Shape <end = 1> (x) a = Cast <to = 1> (sa)
            sb = Shape <end = 1> (z) b = Cast <to = 1> (sb)
            {formula}
            whole = Cast <to = 7> (r)
            shape = Concat <axis = 0> (whole, none)
            y = ConstantOfShape (shape)
        }}""")


FORMULAS = {
    "dyadic": "p = Mul (a, more) r = Floor (p)",
    "quotient": "q = Div (a, b) r = Ceil (q)",
    "third": "r = Mul (a, third)",
    "ratio": "q = Div (b, a) p = Mul (a, q) r = Floor (p)",
    "offset ratio": "s = Add (b, tenth) q = Div (s, a) r = Mul (q, a)",
    "root": "p = Mul (a, b) r = Sqrt (p)",
    "power": "p = Pow (a, half) r = Ceil (p)",
    "ties": "p = Mul (a, half) r = Round (p)",
    "difference": "p = Mul (a, tenth) q = Mul (b, third) d = Sub (p, q) r = Abs (d)",
    "least scale": "p = Div (edge, a) q = Div (edge, b) s = Min (p, q) r = Mul (s, a)",
    "rounded twice": "p = Mul (a, tenth) f = Floor (p) q = Mul (f, third) r = Round (q)",
}


@pytest.mark.parametrize("name", FORMULAS)
def test_size_has_the_rounding_of_the_source_and_is_known_before_the_run(tmp_path, name):
    source = sized_by(FORMULAS[name])
    pack = Pack(tmp_path, source)
    assert pack.task_kinds() == [[]]
    session, random = kpack.Session(pack.path), np.random.default_rng(0)
    sizes = [(a, b) for a in range(1, 50) for b in (1, 7, 23, 31)]
    sizes += np.int64(2 ** random.uniform(0, 22, (300, 2))).tolist()
    reference = onnx_runtime_session(source)
    for a, b in sizes:
        inputs = {"x": np.empty((a, 0), bool), "z": np.empty((b, 0), bool)}
        assert session.run(inputs)["y"].shape == reference.run(None, inputs)[0].shape, (a, b)


def test_resize_by_a_ratio_is_bounded_by_its_target(tmp_path):
    source = parsed("""
        g (float[h] x, float[H] like) => (float[?] y) <int64 axis = {0}> {
            sa = Shape (x) a = Cast <to = 1> (sa)
            sb = Shape (like) b = Cast <to = 1> (sb)
            ratio = Div (b, a)
            big = Resize (x, "", ratio)
            y = CumSum (big, axis)
        }""")
    runs = [[sample(h), sample(size)] for h, size in [(3, 10), (41, 1), (41, 47), (11, 13)]]
    flags = ["--target", "cortex-m0plus", "--dim", "h=1..64", "--dim", "H=1..64"]
    pack = check(tmp_path, source, *runs, flags=flags)
    assert pack.variant()["kernels"][-1]["output_sizes"][0] <= 4 * 65


def test_resize_down_and_up_again_takes_no_more_than_its_input(tmp_path):
    source = parsed("""
        g (float[n] x) => (float[?] y) <float[1] down = {0.0033333334}, float[1] up = {300}> {
            small = Resize (x, "", down)
            y = Resize (small, "", up)
        }""")
    pack = check(tmp_path, source, [sample(900)], [sample(1499)], flags=["--dim", "n=1..3000"])
    assert pack.variant()["kernels"][-1]["output_sizes"] == [4 * 3000]


def test_scatter_into_a_shape_stays_symbolic(tmp_path):
    source = parsed("""
        g (float[n,3,2] x) => (float[?,?,?] y)
          <int64[2,1] places = {1, -1}, int64[2] values = {-1, 1}> {
            shape = Shape (x)
            edited = ScatterND (shape, places, values)
            r = Reshape (x, edited)
            y = Relu (r)
        }""")
    assert check(tmp_path, source, [sample(1, 3, 2)], [sample(5, 3, 2)]).task_kinds() == [
        ["launch"]
    ]


def test_any_dim_may_be_empty_unless_the_user_says_otherwise(tmp_path):
    source = parsed("""
        g (float[past,4] cache, float[new,4] k, float[total] mask)
            => (float[?,4] y, float[?,4] keys) {
            keys = Concat <axis = 0> (cache, k)
            across = Transpose (keys)
            scores = MatMul (k, across)
            masked = Add (scores, mask)
            weights = Softmax (masked)
            y = MatMul (weights, keys)
        }""")
    runs = [[sample(p, 4), sample(n, 4), sample(p + n)] for p, n in [(0, 3), (9, 1), (2, 0)]]
    check(tmp_path, source, *runs)
    with pytest.raises(Refused, match='dim "past" is 0, below 1'):
        Pack(tmp_path, source, "--dim", "past=1..").run(*runs[0])


def test_empty_dim_broadcasts_with_one(tmp_path):
    source = parsed("""
        g (float[a] x, float[b] z, float[c] w) => (float[?] y) {
            s = Add (x, z) t = Mul (s, x) y = Sub (t, w)
        }""")
    sizes = [(0, 1, 1), (1, 0, 0), (1, 1, 0), (5, 1, 5), (1, 1, 1), (1, 4, 1)]
    check(tmp_path, source, *[list(map(sample, dims)) for dims in sizes])


SQUEEZE_IF_ONE = """
    count = Shape <end = 1> (x)
    is_one = Equal (count, one)
    s = If (is_one) <then_branch = yes () => (float[?] a) { a = Squeeze (x, first) },
                     else_branch = no () => (float[?,?] b) { b = Identity (x) }>"""


def squeezed(squeeze, then):
    constants = "<int64[1] one = {1}, int64[1] first = {0}, int64[1] flat = {-1}>"
    return parsed(f"g (float[n,3] x) => (float[] y) {constants} {{ {squeeze} y = {then} }}")


@pytest.mark.parametrize("squeeze", ["s = Squeeze (x)", SQUEEZE_IF_ONE], ids=["Squeeze", "If"])
class TestRankThatDependsOnADim:
    def test_is_refused_with_the_flags_that_settle_it(self, tmp_path, squeeze):
        source = squeezed(squeeze, "Relu (s)")
        with pytest.raises(Refused, match=r"settle it with --dim n=1, or with --dim n=2\.\.$"):
            Pack(tmp_path, source)
        check(tmp_path, source, [sample(1, 3)], flags=["--dim", "n=1"])
        check(tmp_path, source, [sample(4, 3)], flags=["--dim", "n=2.."])

    def test_is_taken_if_the_outputs_do_not_show_it(self, tmp_path, squeeze):
        check(tmp_path, squeezed(squeeze, "Reshape (s, flat)"), [sample(1, 3)], [sample(4, 3)])

    def test_is_taken_if_only_one_rank_can_run(self, tmp_path, squeeze):
        pack = check(tmp_path, squeezed(squeeze, "Transpose <perm = [1, 0]> (s)"), [sample(4, 3)])
        with pytest.raises(Refused, match=r"cannot run at these shapes.*Transpose"):
            pack.run(sample(1, 3))


def test_float_arithmetic_on_a_size_that_a_value_decides(tmp_path):
    source = parsed("""g (float[n] x, int64[1] start) => (float[?] y)
        <int64[1] end = {9223372036854775807}, float ratio = {0.7}> {
        rest = Slice (x, start, end) shape = Shape (rest) real = Cast <to = 1> (shape)
        scaled = Mul (real, ratio) length = Cast <to = 7> (scaled)
        y = ConstantOfShape <value = float[1] {0.4}> (length)
    }""")
    check(tmp_path, source, *[[sample(20), np.int64([start])] for start in (0, 10, 19, 20)])


def test_slice_of_a_dim_that_may_be_zero_keeps_that_dim(tmp_path):
    """The dim of the sum is then `n` itself, so the ops after it fuse as they would for n >= 1."""
    source = parsed("""g (float[n,64] x) => (float[?,64] y)
        <int64[1] start = {0}, int64[1] end = {512}> {
        head = Slice (x, start, end) sum = Add (head, x) y = Softmax (sum)
    }""")
    pack = check(tmp_path, source, *[[sample(n, 64)] for n in (0, 1, 70)])
    assert len(pack.variant()["kernels"]) == 1
