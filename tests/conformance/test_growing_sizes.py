"""Sizes that values decide with no bound, which hosts grow into and firmware must be told."""

import re
import subprocess

import kpack
import numpy as np
import pytest
from harness import BUILD, Pack, Refused, assert_close, check, onnx_runtime, parsed, sample

F32, I64 = np.float32, np.int64

# Each item is repeated for its duration, as speech models stretch phonemes to frames. `scaled` is
# made before the size is known and used after it, so it must survive a larger arena.
STRETCH = parsed("""
    g (float[n,8] x, int64[n] durations) => (float[frames,8] y, float[n,8] scaled_twice)
      <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        scaled = Softmax <axis = 0> (x)
        ends = CumSum (durations, zero)
        total = ReduceSum <keepdims = 0> (durations)
        steps = Range (zero, total, one)
        column = Unsqueeze (steps, last)
        over = GreaterOrEqual (column, ends)
        ones = Cast <to = 7> (over)
        item = ReduceSum <keepdims = 0> (ones, last)
        rows = Gather (scaled, item)
        sums = CumSum (rows, zero)
        y = Softmax <axis = 0> (sums)
        scaled_twice = Softmax <axis = 1> (scaled)
    }""")


def stretch(*durations):
    return [sample(len(durations), 8), I64(durations)]


@pytest.mark.parametrize("flags", [[], ["--streams", 3], ["--target", "aarch64"]], ids=str)
def test_size_from_values_needs_no_bound_on_a_host(tmp_path, flags):
    runs = [stretch(2, 0, 3), stretch(900, 1), stretch(0, 0), stretch()]
    pack = check(tmp_path, STRETCH, *runs, flags=flags)
    assert pack.variant()["arena_bytes"] is None


def test_absurd_size_is_a_quick_error(tmp_path):
    pack = Pack(tmp_path, STRETCH)
    with pytest.raises(Refused, match=r"(?s)past the limit of 4294967296.*--max-memory"):
        pack.run(*stretch(10**9))
    with pytest.raises(Refused, match=r"Range.*at most its upper bound"):
        pack.run(*stretch(10**15))
    with pytest.raises(Refused, match="past the limit of 5000"):
        pack.run(*stretch(100), flags=["--max-memory", 5000])


def test_session_grows_and_recovers_from_an_absurd_size(tmp_path):
    session = kpack.Session(Pack(tmp_path, STRETCH).path, threads=2, max_memory=10**6)
    assert session.outputs[0].max_shape == (None, 8)
    for durations in [(1, 2), (3000, 9), (10**6, 0), (4, 4), (0, 0), (700,)]:
        inputs = dict(zip(["x", "durations"], stretch(*durations), strict=True))
        if durations[0] == 10**6:
            with pytest.raises(kpack.ArgumentError, match=r"(?s)limit of 1000000.*max_memory"):
                session.run(inputs)
        else:
            assert_close(
                list(session.run(inputs).values()), onnx_runtime(STRETCH, *inputs.values())
            )


def test_c_program_binds_what_is_needed_and_resumes(tmp_path):
    """Each of the first numbers is repeated, so one size follows from another."""
    source = parsed("""
        g (int64 count) => (int64[?] y) <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}> {
            numbers = Range (zero, count, one)
            sums = CumSum (numbers, zero)
            repeats = ReduceMax (sums, first)
            tiled = Tile (sums, repeats)
            y = CumSum (tiled, zero)
        }""")
    program = [BUILD / "samples/growing_output", Pack(tmp_path, source).path]
    for count in (1, 12):
        printed = subprocess.check_output([*program, str(count)], text=True).split()
        assert_close([I64(printed)], onnx_runtime(source, np.array(count)))
    done = subprocess.run([*program, "1000"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "the run asks for too much memory\n")


def test_firmware_is_told_the_flag_that_bounds_a_size(tmp_path):
    flags = ["--target", "cortex-m4", "--dim", "n=1..4"]
    with pytest.raises(Refused) as refusal:
        Pack(tmp_path, STRETCH, *flags)
    advice = re.search(r"give one with (.*)", str(refusal.value))[1].replace("N", "9")
    pack = check(tmp_path, STRETCH, stretch(4, 5), stretch(1), flags=flags + advice.split())
    with pytest.raises(Refused, match="at most its upper bound, but they are 10 and 9"):
        pack.run(*stretch(5, 5), flags=["--emulate"])


@pytest.mark.parametrize(
    "bound", ["--dim frames=0..9", "--dim y.0=0..9", "--shape y=0..9x8", "--shape rows=1..9x8"]
)
def test_any_dim_or_tensor_can_carry_the_bound(tmp_path, bound):
    with pytest.raises(Refused, match="--max-arena needs a bound"):
        Pack(tmp_path, STRETCH, "--dim", "n=1..4", "--max-arena", 2048)
    flags = ["--dim", "n=1..4", "--max-arena", 2048, *bound.split()]
    check(tmp_path, STRETCH, stretch(4, 5), flags=flags)


def test_bound_on_a_multiple_bounds_the_size_behind_it(tmp_path):
    source = parsed("""
        g (int64[1] count) => (float[samples] y) <int64[1] hop = {256}> {
            frames = ConstantOfShape <value = float[1] {2}> (count)
            y = Tile (frames, hop)
        }""")
    pack = check(tmp_path, source, [I64([3])], flags=["--dim", "samples=0..1000"])
    assert pack.variant()["kernels"][-1]["output_sizes"] == [3 * 256 * 4]


def test_one_value_that_sizes_several_tensors_is_one_dim(tmp_path):
    source = parsed("""
        g (int64[b] lengths, float[4] row) => (float[?,?] y)
          <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1},
           int64[1] width = {4}> {
            longest = ReduceMax <keepdims = 0> (lengths)
            steps = Range (zero, longest, one)
            listed = Unsqueeze (longest, first)
            shape = Concat <axis = 0> (listed, width)
            rows = Expand (row, shape)
            column = Unsqueeze (steps, second)
            real = Cast <to = 1> (column)
            y = Mul (rows, real)
        }""")
    pack = check(tmp_path, source, [I64([3, 7]), sample(4)], [I64([0]), sample(4)])
    assert pack.inspect()["entries"][0]["outputs"][0]["shape"][1] == 4
    with pytest.raises(Refused, match=r"Expand.*at least its lower bound, but they are -2 and 0"):
        pack.run(I64([-2]), sample(4))
    with pytest.raises(Refused, match=r"give one with --dim \w+\.0=0\.\.N$"):
        Pack(tmp_path, source, "--target", "cortex-m4")


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("Reshape (x, s)", [[3, -1], [0, 6], [1, 12]]),
        ("Tile (x, s)", [[2, 30], [0, 1]]),
        ("Expand (x, s)", [[1, 6], [2, 1]]),
        ("ConstantOfShape (s)", [[7, 90], [0, 3]]),
        ("Pad (x, s)", [[1, 2, 30, 4], [0, -1, 0, -2]]),
        ('Resize (x, "", "", s)', [[4, 30], [1, 3]]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_op_takes_its_shape_at_run_time(tmp_path, op, operands):
    inputs = f"float[2,6] x, int64[{len(operands[0])}] s"
    source = parsed(f"g ({inputs}) => (float[?,?] y) {{ t = {op} y = Softmax (t) }}")
    check(tmp_path, source, *[[sample(2, 6), I64(s)] for s in operands])


@pytest.mark.parametrize("flags", [[], ["--streams", 2]], ids=str)
def test_either_side_of_a_branch_may_grow(tmp_path, flags):
    source = parsed("""
        g (float[n] x, int64[1] count, bool grows) => (float[?] y, float[?] z) {
            early = Softmax (x)
            a, b = If (grows) <
                then_branch = yes () => (float[?] p, float[?] q) {
                    p = Tile (early, count)
                    q = Softmax (p)
                },
                else_branch = no () => (float[?] r, float[?] s) { r = Neg (early) s = Abs (x) }>
            more = Tile (a, count)
            y = Concat <axis = 0> (more, early)
            z = Softmax (b)
        }""")
    runs = [[sample(5), I64([count]), grows] for count in (0, 40) for grows in (True, False)]
    check(tmp_path, source, *runs, flags=flags)
