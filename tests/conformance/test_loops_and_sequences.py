"""Loops with no fixed count or shape, sequences and optionals, against ONNX Runtime."""

import re

import numpy as np
import pytest
from harness import Pack, Refused, check, parsed, sample

F32, I64 = np.float32, np.int64
CONSTANTS = """<bool yes = {1}, int64 zero = {0}, int64 one = {1}, int64 two = {2},
    int64 back = {-1},
    int64[1] first = {0}, int64 endless = {9223372036854775807},
        int32 t0 = {0}, int32 step = {1}>"""
STREAMS = pytest.mark.parametrize("flags", [[], ["--streams", 2]], ids=str)


def graph(signature, nodes):
    return parsed(f"g {signature} {CONSTANTS} {{ {nodes} }}")


KERAS_RNN = graph(
    "(float[n,3] x, float[3] start) => (float[?,3] y, int32 count)",
    """shape = Shape (x) wide = Gather (shape, zero) steps = Cast <to = 6> (wide)
    go = Less (t0, steps)
    h, count, y = Loop (endless, go, start, t0) <body = b (int64 i, bool c, float[3] old, int32 t)
        => (bool again, float[3] new, int32 next, float[3] out) {
        row = Gather (x, t) sum = Add (row, old) new = Tanh (sum) out = Identity (new)
        next = Add (t, step) again = Less (next, steps)
    }>""",
)


@pytest.mark.parametrize("flags", [[], ["--target", "cortex-m4", "--dim", "n=0..9"]], ids=str)
def test_counter_in_the_state_counts_the_trips(tmp_path, flags):
    check(tmp_path, KERAS_RNN, *[[sample(n, 3), sample(3)] for n in (0, 1, 9)], flags=flags)


UNTIL_LARGE = graph(
    "(float[2] x, float limit, int64 most) => (float[2] last, float[trips,2] y)",
    """last, y = Loop (most, yes, x) <body = b (int64 i, bool c, float[2] old)
        => (bool again, float[2] new, float[2] out) {
        new = Add (old, x) real = Cast <to = 1> (i) out = Mul (new, real)
        peak = ReduceMax <keepdims = 0> (new) again = Less (peak, limit)
    }>""",
)


def until(limit, most=2**63 - 1):
    return [F32([1, -2]), F32(limit), I64(most)]


@STREAMS
def test_only_a_condition_may_end_a_loop_that_stacks(tmp_path, flags):
    runs = [until(0), until(65), until(66), until(3000), until(3000, 200), until(9, 0)]
    check(tmp_path, UNTIL_LARGE, *runs, flags=flags)


def test_loop_that_never_ends_runs_out_of_memory(tmp_path):
    with pytest.raises(Refused, match="past the limit of 100000"):
        Pack(tmp_path, UNTIL_LARGE).run(*until(np.inf), flags=["--max-memory", 100_000])


DECODE = graph(
    """(float[n,2] keys, float[m] tokens, int64 count)
        => (float[?,2] all, float[?] text, float[?] peaks)""",
    """all, text, peaks = Loop (count, yes, keys, tokens)
        <body = b (int64 i, bool c, float[?,2] k, float[?] t)
        => (bool again, float[?,2] more_k, float[?] more_t, float peak) {
        again = Identity (c)
        weights = Softmax <axis = 0> (k) row = ReduceMax (weights, first)
        more_k = Concat <axis = 0> (k, row)
        mean = ReduceMean (t) more_t = Concat <axis = 0> (mean, t, mean)
        peak = ReduceSum <keepdims = 0> (more_t)
    }>""",
)


def decode(count):
    return [sample(3, 2), sample(1), I64(count)]


@STREAMS
def test_state_may_grow_on_every_trip(tmp_path, flags):
    check(tmp_path, DECODE, decode(1), decode(150), flags=flags)


@pytest.mark.parametrize(("source", "inputs"), [(DECODE, decode(6)), (UNTIL_LARGE, until(7))])
def test_firmware_runs_them_with_the_flags_that_it_asks_for(tmp_path, source, inputs):
    flags = ["--target", "cortex-m4"]
    for _ in range(3):
        try:
            check(tmp_path, source, inputs, flags=flags)
            break
        except Refused as refusal:
            flags += re.search(r"give one with (.*)", str(refusal))[1].replace("N", "20").split()
    else:
        pytest.fail(f"still refused with {flags}")


def test_state_may_shrink_swap_and_broadcast(tmp_path):
    source = graph(
        """(float[n] x, float[1] seed, int64 count)
            => (float[?] a, float[?] b, float[?] s, float[?,?] all)""",
        """a, b, s, all = Loop (count, yes, x, seed, seed)
            <body = body (int64 i, bool c, float[?] p,
            float[?] q, float[?] sum)
                => (bool again, float[?] p2, float[?] q2, float[?] sum2, float[?] out) {
            again = Identity (c)
            floor = Constant <value_float = -1.0> () is_high = Greater (p, floor)
            q2 = Compress (p, is_high) p2 = Neg (q)
            sum2 = Add (sum, x) out = Neg (sum2)
        }>""",
    )
    check(tmp_path, source, *[[sample(40), sample(1), I64(count)] for count in (1, 2, 5)])


def test_state_is_what_it_began_as_after_no_trips(tmp_path):
    source = graph(
        "(float[n] x, float[3] w, int64 count) => (float[?] y, float[?] z)",
        """y, z = Loop (count, yes, w, x) <body = b (int64 i, bool c, float[?] p, float[?] q)
            => (bool again, float[?] new_p, float[?] new_q) {
            whole = Range (zero, i, one) new_p = Cast <to = 1> (whole) new_q = Identity (p)
            again = Identity (c)
        }>""",
    )
    check(tmp_path, source, *[[sample(7), sample(3, seed=1), I64(count)] for count in (0, 1, 4)])


def test_growing_loops_nest(tmp_path):
    source = graph(
        "(float[n] x, int64 count) => (float[?] y)",
        """y = Loop (count, yes, x) <body = outer (int64 i, bool c, float[?] so_far)
            => (bool again, float[?] next) {
            again = Identity (c)
            tail = Loop (i, yes, x) <body = inner (int64 j, bool d, float[?] part)
                => (bool on, float[?] more) {
                on = Identity (d) soft = Softmax (part) top = ReduceMax (soft)
                more = Concat <axis = 0> (part, top)
            }>
            next = Concat <axis = 0> (tail, so_far)
        }>""",
    )
    check(tmp_path, source, [sample(3), I64(0)], [sample(3), I64(25)])


SEQUENCES = {
    "listed": """s = SequenceConstruct (x, x) n = Neg (x) t = SequenceInsert (s, n, one)
        u = SequenceErase (t, zero) y = ConcatFromSequence <axis = 1> (u)""",
    "picked by a value": """d = Concat <axis = 1> (x, x) s = SequenceConstruct (x, d, x)
        y = SequenceAt (s, k)""",
    "chunks": """s = SplitToSequence (x, two) a = SequenceAt (s, zero) b = SequenceAt (s, back)
        y = Concat <axis = 0> (b, a)""",
    "rows": """s = SplitToSequence <keepdims = 0> (x) t = SequenceErase (s, k)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (t)""",
    "ragged": """s = SplitToSequence (x, two) n = Neg (x) t = SequenceInsert (s, n, k)
        y = ConcatFromSequence <axis = 0> (t)""",
    "mapped": """s = SplitToSequence (x, two)
        t = SequenceMap <body = b (float[?,?] item)
            => (float[?,?] soft) { soft = Softmax <axis = 0> (item) }> (s)
        y = ConcatFromSequence <axis = 0> (t)""",
    "collected": """s = SequenceEmpty () shape = Shape (x) n = Gather (shape, zero)
        t = Loop (n, yes, s) <body = b (int64 i, bool c, seq(float[?]) old)
            => (bool again, seq(float[?]) new) {
            again = Identity (c) row = Gather (x, i) new = SequenceInsert (old, row)
        }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (t)""",
    "repeated": """s = SequenceEmpty () shape = Shape (x) n = Gather (shape, zero)
        t = Loop (n, yes, s) <body = b (int64 i, bool c, seq(float[?,?]) old)
            => (bool again, seq(float[?,?]) new) {
            again = Identity (c) steps = Range (zero, i, one) rows = Gather (x, steps)
            new = SequenceInsert (old, rows)
        }>
        y = ConcatFromSequence <axis = 0> (t)""",
    "read back": """s = SequenceConstruct (x) count = Add (k, two)
        t = Loop (count, yes, s) <body = b (int64 i, bool c, seq(float[?,?]) old)
            => (bool again, seq(float[?,?]) new) {
            again = Identity (c) last = SequenceAt (old, back) next = Tanh (last)
            new = SequenceInsert (old, next)
        }>
        y = ConcatFromSequence <axis = 1> (t)""",
    "branch": """c = Greater (k, zero)
        s = If (c) <then_branch = a () => (seq(float[?,?]) p) { p = SequenceEmpty () },
                    else_branch = b () => (seq(float[?,?]) q) { q = SplitToSequence (x, two) }>
        t = SequenceInsert (s, x) y = ConcatFromSequence <axis = 0> (t)""",
    "optional": """c = Greater (k, zero)
        o = If (c) <then_branch = a () => (optional(float[?,?]) p) { p = Optional (x) },
                    else_branch = b ()
                        => (optional(float[?,?]) q) { q = Optional <type = float[?,?]> () }>
        has = OptionalHasElement (o)
        y = If (has) <then_branch = d () => (float[?,?] r) { r = OptionalGetElement (o) },
                      else_branch = e () => (float[?,?] n) { n = Neg (x) }>""",
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequence_inside_a_graph(tmp_path, name):
    source = graph("(float[rows,3] x, int64 k) => (float[?,?] y)", SEQUENCES[name])
    check(tmp_path, source, [sample(5, 3), I64(1)], [sample(8, 3), I64(-1)])


def test_split_by_lengths_that_a_run_decides(tmp_path):
    source = graph(
        "(float[n] x, int64[parts] lengths, int64 k) => (float[?] y)",
        "s = SplitToSequence (x, lengths) y = SequenceAt (s, k)",
    )
    pack = check(tmp_path, source, *[[sample(9), I64([2, 0, 6, 1]), I64(k)] for k in (0, 1, -2)])
    with pytest.raises(Refused, match=r"SequenceAt.*position"):
        pack.run(sample(9), I64([4, 5]), I64(2))
    with pytest.raises(Refused, match="sum of the"):
        pack.run(sample(9), I64([4, 4]), I64(0))


def test_pieces_of_one_length_have_a_known_shape(tmp_path):
    """This is `repeat_interleave`, as PyTorch's older exporter writes it."""
    source = graph(
        "(float[n,3] x, int64[n] repeats) => (float[?,3] y)",
        """shape = Shape (repeats) count = Gather (shape, zero)
        ones = ConstantOfShape <value = int64[1] {1}> (shape)
        rows = SplitToSequence (x, ones) counts = SplitToSequence (repeats, ones)
        none = SequenceEmpty () width = Shape <start = 1> (x)
        all = Loop (count, yes, none) <body = b (int64 i, bool c, seq(float[?,3]) old)
            => (bool again, seq(float[?,3]) new) {
            row = SequenceAt (rows, i) times = SequenceAt (counts, i)
            wanted = Concat <axis = 0> (times, width) copies = Expand (row, wanted)
            new = SequenceInsert (old, copies) again = Identity (c)
        }>
        y = ConcatFromSequence <axis = 0> (all)""",
    )
    check(tmp_path, source, [sample(4, 3), I64([2, 0, 5, 1])], [sample(1, 3), I64([3])])


def test_sequence_is_no_tensor(tmp_path):
    with pytest.raises(Refused, match=r"Relu.*no kernel takes \(sequence\)"):
        Pack(
            tmp_path,
            graph("(float[3] x) => (float[3] y)", "s = SequenceConstruct (x) y = Relu (s)"),
        )
    with pytest.raises(Refused, match='output "y": a sequence'):
        Pack(tmp_path, graph("(float[3] x) => (seq(float[3]) y)", "y = SequenceConstruct (x)"))
