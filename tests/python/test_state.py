"""Entries that keep values from run to run, beside ONNX Runtime given its own outputs back."""

import itertools
import json

import harness
import kpack
import numpy as np
import pytest
from harness import assert_close, onnx_runtime_session, parsed, sample, shared
from small_decoder import FORMS, HEAD_SIZE, HEADS, STATE, WORDS, Reference, decoder, step

BOUND = 12
TOKENS = np.random.default_rng(0).integers(0, WORDS, (2, BOUND + 1))


def variant_of(pack):
    return json.loads(harness.kpack("inspect", pack, "--json"))["entries"][0]["variants"][0]


def copies_in(pack):
    tasks = [task for stream in variant_of(pack)["streams"] for task in stream["tasks"]]
    return [task["bytes"] for task in tasks if task["kind"] == "memcpy"]


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoders")

    def pack_of(form):
        path = folder / f"{form}.kpack"
        dims = {"batch_size": 1} | (
            {} if form == "scatter" else {"past_sequence_length": (0, BOUND)}
        )
        return path if path.exists() else kpack.compile(decoder(form), path, state=STATE, dim=dims)

    return pack_of


def feed(session, first, end):
    return session.run(step(TOKENS[:1, first:end], first))["logits"]


@pytest.mark.parametrize("form", FORMS)
def test_cache_follows_the_reference_in_place_and_stops_at_its_bound(packs, form):
    session = kpack.Session(packs(form))
    assert [each.name for each in session.inputs] == ["input_ids", "attention_mask"]
    assert [each.name for each in session.outputs] == ["logits"]
    for cuts in ([0, 5, 6, 7, 10, BOUND], [0, 1, 2, 10, 11, BOUND]):
        reference = Reference(decoder(form))
        for first, end in itertools.pairwise(cuts):
            if first == 10:
                before = session.save_state()
                # A scatter's cache has a fixed size, which the mask then no longer matches.
                cause = f"are {BOUND} and {BOUND + 1}" if form == "scatter" else "at most its bound"
                with pytest.raises(kpack.Error, match=cause):
                    feed(session, first, BOUND + 1)
                assert (session.save_state() == before).all()
            expected = reference.run(step(TOKENS[:1, first:end], first))
            assert_close([feed(session, first, end)], [expected])
        session.reset()
    assert copies_in(packs(form)) == []
    assert 0 <= variant_of(packs(form))["state_bytes"] - 4 * HEADS * BOUND * HEAD_SIZE * 4 <= 8


@pytest.mark.parametrize("form", ["concat", "attention_op", "group_query", "transposed", "stacked"])
def test_no_kernel_makes_a_copy_of_the_cache(tmp_path, form):
    def arena_bytes(bound):
        dims = {
            "batch_size": 1,
            "sequence_length": 1,
            "past_sequence_length": (0, bound),
            "total": (1, bound),
        }
        pack = kpack.compile(decoder(form, 1), tmp_path / "m.kpack", state=STATE, dim=dims)
        return variant_of(pack)["arena_bytes"]

    assert arena_bytes(4096) < 4096 * HEADS * HEAD_SIZE * 4 / 2


def test_state_can_be_saved_restored_and_cut(packs):
    session, other = kpack.Session(packs("concat")), kpack.Session(packs("concat"), threads=2)
    assert session.state_length() == 0
    feed(session, 0, 4)
    saved = session.save_state()
    expected = feed(session, 4, 9)
    other.restore_state(saved.tobytes())
    assert (other.state_length(), session.state_length()) == (4, 9)
    assert_close([feed(other, 4, 9)], [expected])
    session.run(step([[1, 2, 3]], 9))
    session.cut_state(6)
    assert_close([feed(session, 6, 9)], [expected[:, 2:]])

    with pytest.raises(kpack.ArgumentError, match="cannot cut a state of length 9 to 10"):
        session.cut_state(10)
    with pytest.raises(kpack.ArgumentError, match=f"expected the {saved.size} bytes"):
        session.restore_state(saved[1:])
    with pytest.raises(kpack.Error, match="out of range"):
        session.run(step([[WORDS]], 9))
    assert session.state_length() == 9
    session.restore_state(np.full_like(saved, 1))
    with pytest.raises(
        kpack.Error, match='dim "past_sequence_length" must be at most its upper bound'
    ):
        feed(session, 0, 1)


def test_forked_process_goes_on_from_the_state(packs, script):
    text = """
        session = kpack.Session(sys.argv[1], threads=2)
        session.run({"input_ids": [[1, 2, 3]], "attention_mask": [[1, 1, 1]]})
        if os.fork() == 0:
            print(session.state_length())
        else:
            os.wait()"""
    assert script(text, packs("concat")) == "3"


def test_rows_of_a_padded_batch_grow_apart_and_the_batch_stays_until_a_reset(tmp_path):
    source, dims = decoder("group_query"), {"batch_size": "1..2", "total": (1, BOUND)}
    session = kpack.Session(kpack.compile(source, tmp_path / "m.kpack", state=STATE, dim=dims))
    reference = Reference(source, batch=2)
    for first, end in [(0, 5), (5, 6), (6, 7)]:
        inputs = step(TOKENS[:, first:end], first)
        inputs["attention_mask"][1, 3:5] = 0
        assert_close([session.run(inputs)["logits"][:, :3]], [reference.run(inputs)[:, :3]])
    with pytest.raises(kpack.Error, match='until a reset, dim "batch_size"'):
        feed(session, 7, 8)
    session.reset()
    assert_close([feed(session, 0, 3)], [Reference(source).run(step(TOKENS[:1, :3], 0))])


def follow(session, source, state, inputs):
    """Holds each run to ONNX Runtime's. `state` has each IN's OUT and first value."""
    reference = onnx_runtime_session(source)
    names = [each.name for each in reference.get_outputs()]
    for _ in range(2):
        values = {name: first for name, (_, first) in state.items()}
        for given in inputs:
            expected = dict(zip(names, reference.run(None, given | values), strict=True))
            values = {name: expected[output] for name, (output, _) in state.items()}
            outputs = session.run(given)
            assert_close(list(outputs.values()), [expected[name] for name in outputs])
        session.reset()


ROWS = "(float[2, 24] x, float[{0}, 24] a, float[{0}, 24] b) => (y, a2, b2)"
SLICES = "int64[1] down = {0}, int64[1] two = {2}, int64[1] back = {-5}, int64[1] end = {99}"
# The rows of a and b, the nodes, and how many copies a run makes.
RECURRENCES = {
    "sums": (2, "a2 = Add (a, x) b2 = Add (b, a2) y = Mul (a2, b2)", 0),
    "old_read_last": (2, "a2 = Exp (x) b2 = Sub (x, b) y = Gemm <transB = 1> (a, b)", 0),
    "delay_line": (2, "a2 = Identity (x) b2 = Identity (a) y = Neg (b)", 2),
    "swap": (2, "a2 = Add (b, x) b2 = Neg (a) y = Sub (a, b)", 1),
    "product": (2, "t = Gemm <transA = 1> (x, x) u = Sin (t) s = Add (a, x) a2 = MatMul (s, u)"
        " b2 = Identity (b) y = Neg (a2)", None),
    "windows": (5, "j = Concat <axis = 0> (a, x) a2 = Slice (j, two, end, down)"
        " m = Gemm <transB = 1> (x, j) t = MatMul (m, j) k = Concat <axis = 0> (b, t)"
        " b2 = Slice (k, back, end, down) y = Gemm <transB = 1> (k, j)", 0),
    "sliding_cache": ('"n"', "j = Concat <axis = 0> (a, x) a2 = Slice (j, back, end, down)"
        " k = Concat <axis = 0> (x, b) b2 = Slice (k, back, end, down)"
        " y = Gemm <transB = 1> (j, k)", 0),
    "old_rows_read_too": ('"n"', "a2 = Concat <axis = 0> (a, x) t = Gemm <transB = 1> (a2, a)"
        " y = MatMul (t, b) e = Exp (x) b2 = Concat <axis = 0> (b, e)", None),
}  # fmt: skip


@pytest.mark.parametrize("name", RECURRENCES)
def test_each_run_sees_what_the_last_one_left(tmp_path, name):
    rows, nodes, copies = RECURRENCES[name]
    source = parsed(f"g {ROWS.format(rows)} <{SLICES}> {{ {nodes} }}")
    options = {} if isinstance(rows, int) else {"dim": {"n": "0..10"}}
    options |= {"streams": 2} if len(name) % 2 else {"share_io": True}
    pack = kpack.compile(source, tmp_path / "m.kpack", state=["a=a2", "b=b2"], **options)
    first = np.zeros((rows if isinstance(rows, int) else 0, 24), np.float32)
    inputs = [{"x": sample(2, 24, seed=i)} for i in range(5)]
    follow(kpack.Session(pack), source, {"a": ("a2", first), "b": ("b2", first)}, inputs)
    edges = 2 if "share_io" in options else 0
    assert copies is None or len(copies_in(pack)) - edges == copies


def test_input_may_have_the_dim_that_grows_and_the_new_value_may_be_kept(tmp_path):
    source = parsed("""
        g (float[2] x, float[n] gains, float[n] a) => (y, a2) {
            a2 = Concat <axis = 0> (a, x) y = Mul (a, gains) }""")
    pack = kpack.compile(source, tmp_path / "m.kpack", state="a=a2", dim={"n": "0..8"}, keep="a2")
    session = kpack.Session(pack)
    assert [each.name for each in session.outputs] == ["y", "a2"]
    inputs = [{"x": sample(2, seed=i), "gains": sample(2 * i)} for i in range(4)]
    follow(session, source, {"a": ("a2", sample(0))}, inputs)
    with pytest.raises(kpack.Error, match='dim "n" of the inputs and of the state must be equal'):
        session.run(inputs[1])


@pytest.mark.parametrize("points", [[-7], [3, -2, 9]])
def test_quantised_state_starts_at_its_zero_point(tmp_path, points):
    n, scales, zeros = len(points), ", ".join(["0.25"] * len(points)), str(points)[1:-1]
    source = parsed(f"""
        g (float[2, 3, 4] x, int8[2, 3, 4] a) => (y, a2)
          <float[{n}] s = {{{scales}}}, int8[{n}] z = {{{zeros}}}> {{
            old = DequantizeLinear (a, s, z) y = Add (old, x) a2 = QuantizeLinear (y, s, z) }}""")
    session = kpack.Session(kpack.compile(source, tmp_path / "m.kpack", state={"a": "a2"}))
    first = np.int8(np.broadcast_to(np.reshape(points, (-1, 1)), (2, 3, 4)))
    follow(session, source, {"a": ("a2", first)}, [{"x": sample(2, 3, 4, seed=i)} for i in (0, 1)])


def test_failed_run_leaves_a_sum_as_it_was(tmp_path):
    source = parsed("""
        g (int64[1] i, float[8] x, float[8] a) => (y, a2) { a2 = Add (a, x) t = Softmax (a2)
            y = Gather (t, i) }""")
    session = kpack.Session(kpack.compile(source, tmp_path / "m.kpack", state="a=a2"))
    with pytest.raises(kpack.Error, match="out of range"):
        session.run({"i": [8], "x": sample(8)})
    follow(
        session, source, {"a": ("a2", sample(8) * 0)}, [{"i": np.int64([3]), "x": sample(8)}] * 2
    )
    with pytest.raises(kpack.Error, match="no dim of the state grows"):
        session.state_length()


def test_silero_vad_streams_with_no_copy(tmp_path):
    source = shared("models/onnx/silero_vad_16k_static.onnx")
    pack = kpack.compile(source, tmp_path / "vad.kpack", state="state=stateN")
    inputs = [{"input": sample(1, 576, seed=i) / 4} for i in range(4)]
    first = np.zeros((2, 1, 128), np.float32)
    follow(kpack.Session(pack), source, {"state": ("stateN", first)}, inputs)
    assert copies_in(pack) == [] and variant_of(pack)["state_bytes"] == first.nbytes
