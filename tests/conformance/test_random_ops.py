"""Random ops: their distributions, and what their numbers may and may not depend on."""

import kpack
import numpy as np
import pytest
from harness import Pack, assert_close, parsed

COUNT = 200_000
ZEROS = np.zeros(COUNT, np.float32)


def drawing(nodes, outputs="float[n] y", dtype="float"):
    return parsed(f"g ({dtype}[n] x) => ({outputs}) {{ {nodes} }}")


def threefry(key, counter):
    """From the definition in Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""
    keys = np.uint32([*key, key[0] ^ key[1] ^ 0x1BD11BDA])
    a, b = (np.uint32(np.atleast_1d(counter[i])) + keys[i] for i in (0, 1))
    for group in range(5):
        for bits in [(13, 15, 26, 6), (17, 29, 16, 24)][group % 2]:
            a = a + b
            b = (b << bits | b >> 32 - bits) ^ a
        a, b = a + keys[(group + 1) % 3], b + keys[(group + 2) % 3] + np.uint32(group + 1)
    return a, b


@pytest.mark.parametrize("flags", [[], ["--target", "cortex-m4"]], ids=str)
def test_numbers_are_threefry_of_the_seed_and_the_position(tmp_path, flags):
    assert [int(x[0]) for x in threefry((0, 0), (0, 0))] == [0x6B200159, 0x99BA4EFE]
    pack = Pack(tmp_path, drawing("y = RandomUniformLike (x)"), *flags)
    for seed in (0, 7, 2**32 - 1):
        key = [int(x[0]) for x in threefry((seed, 0), (0, 0))]
        bits, _ = threefry(key, (np.arange(50), np.zeros(50)))
        drawn = pack.run(ZEROS[:50], flags=["--seed", seed, *["--emulate"] * bool(flags)])
        assert_close(drawn, [np.float32(bits >> 8) / 2**24], rtol=0, atol=0)


def test_normal_has_its_moments_on_any_number_of_threads(tmp_path):
    pack = Pack(tmp_path, drawing("y = RandomNormalLike <mean = 3.0, scale = 2.0> (x)"))
    [y] = pack.run(ZEROS)
    np.testing.assert_array_equal(y, pack.run(ZEROS, flags=["--threads", 3])[0])
    z = (y.astype(np.float64) - 3) / 2
    moments = [np.mean(z**power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.06)
    assert abs(np.corrcoef(z[1:], z[:-1])[0, 1]) < 0.01


def test_session_takes_a_seed_for_each_run(tmp_path):
    pack = Pack(tmp_path, drawing("y = RandomNormalLike (x)"))
    session = kpack.Session(pack.path)
    for seed, size in [(5, 9), (5, 20), (0, 20), (6, 9)]:
        drawn = session.run({"x": ZEROS[:size]}, seed)["y"]
        np.testing.assert_array_equal(drawn, pack.run(ZEROS[:size], flags=["--seed", seed])[0])
    with pytest.raises(kpack.ArgumentError, match="seed is -1"):
        session.run({"x": ZEROS}, -1)


def test_uniform_stays_below_its_upper_end_in_float16(tmp_path):
    source = drawing(
        "y = RandomUniformLike <low = -2.0, high = 1.0> (x)", "float16[n] y", "float16"
    )
    [y] = Pack(tmp_path, source).run(np.float16(ZEROS))
    assert y.min() >= -2 and 0.99 < y.max() < 1 and abs(np.float64(y).mean() + 0.5) < 0.01


def test_each_op_and_each_trip_has_numbers_of_its_own(tmp_path):
    nodes = """a = RandomNormalLike (x) b = RandomNormalLike (x)
        c = RandomNormalLike <seed = 5.0> (x) d = RandomNormalLike <seed = 5.0> (x)
        count = Constant <value_int = 3> ()
        e = Loop (count, "") <body = body (int64 i, bool go) => (bool on, float[n] each) {
            on = Identity (go) each = RandomNormalLike (x)
        }>"""
    outputs = "float[n] a, float[n] b, float[n] c, float[n] d, float[3,n] e"
    a, b, c, d, e = Pack(tmp_path, drawing(nodes, outputs)).run(ZEROS)
    np.testing.assert_array_equal(c, d)
    np.testing.assert_allclose(np.corrcoef([a, b, c, *e]), np.eye(6), atol=0.01)


def test_bernoulli_multinomial_and_dropout_have_their_rates(tmp_path):
    nodes = f"""heads = Bernoulli (x)
        logits = Constant <value = float[1,3] {{0, 1, 2}}> ()
        classes = Multinomial <sample_size = {COUNT}> (logits)
        ratio = Constant <value_float = 0.25> () trains = Constant <value = bool {{1}}> ()
        y, mask = Dropout (x, ratio, trains)"""
    outputs = "float[n] heads, int32[1,?] classes, float[n] y, bool[n] mask"
    heads, classes, y, mask = Pack(tmp_path, drawing(nodes, outputs)).run(ZEROS + 0.3)
    odds = np.exp([0, 1, 2])
    rates = [heads.mean(), mask.mean(), *np.bincount(classes[0]) / COUNT]
    np.testing.assert_allclose(rates, [0.3, 0.75, *odds / odds.sum()], atol=0.005)
    assert_close([y], [np.float32(mask * 0.4)])
