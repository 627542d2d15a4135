"""--state on the command line: what it refuses and reports, and runs that go on from a file."""

import json

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, kpack, parsed, sample
from small_decoder import Reference, decoder, step

CACHE = "g (float[n] x, float[past] a) => (y, a2) { a2 = Concat <axis = 0> (a, x) y = Neg (a2) }"
DECODER = ["--state", "past_key_values.*.*=present.*.*", "--dim", "batch_size=1"]
DECODER += ["--dim", "sequence_length=1..4", "--dim", "total=1..6"]


@pytest.mark.parametrize("target", ["native", "cortex-m4", "rv32imac"])
def test_runs_go_on_from_a_file_and_a_failure_leaves_it(tmp_path, target):
    source, file = decoder("group_query", 1), tmp_path / "state"
    pack, reference = Pack(tmp_path, source, *DECODER, "--target", target), Reference(source)
    flags = ["--state", file] + ([] if target == "native" else ["--emulate"])
    for ids, past in [([[3, 1, 4]], 0), ([[1]], 3), ([[5]], 4)]:
        inputs = step(ids, past)
        assert_close(pack.run(*inputs.values(), flags=flags), [reference.run(inputs)])
    before = file.read_bytes()
    with pytest.raises(Refused, match=r"outside its range 1\.\.6"):
        pack.run(*step([[9, 2]], 5).values(), flags=flags)
    assert file.read_bytes() == before and len(before) == pack.variant()["state_bytes"]


def test_sizes_are_stated_and_a_benchmark_stays_at_its_length(tmp_path):
    flags = ["--state", "a=a2", "--dim", "n=2", "--dim", "past=0..14", "--header", tmp_path / "h.h"]
    pack = Pack(tmp_path, parsed(CACHE), *flags)
    variant = pack.variant()
    assert [(part["name"], part["bytes"]) for part in variant["state"]] == [("a", 56), ("past", 8)]
    parts = [variant[f"{key}_bytes"] for key in ("state", "arena", "context")]
    edges = [
        each["bytes"] for key in ("inputs", "outputs") for each in pack.inspect()["entries"][0][key]
    ]
    assert variant["ram_bytes"] == sum(parts) + sum(edges)
    assert f"#define TEST_STATE_BYTES {parts[0]}\n" in (tmp_path / "h.h").read_text()

    bench = ["bench", pack.path, "--json", "--seconds", 0.01]
    assert json.loads(kpack(*bench, "--dim", "past=12"))["median_us"] > 0
    with pytest.raises(Refused, match="at most its bound, but they are 15 and 14"):
        kpack(*bench, "--dim", "past=13")
    assert_close(pack.run(sample(2)), [-sample(2)])
    (tmp_path / "other").write_bytes(b"abc")
    with pytest.raises(Refused, match="other has 3 bytes, but the entry's state has"):
        pack.run(sample(2), flags=["--state", tmp_path / "other"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["b*=a2*"], r'names "b\*", but there is no such input; there are x, a'),
        (["a=z"], 'with "z", but there is no such output; there are y, a2'),
        (["a=a2", "--state", "a=y"], 'with both "a2" and "y"'),
        (["a=a2"], r'state "a": its dim "past" has no bound.*\n.*--dim past=0\.\.N'),
        (
            ["a=a2", "--dim", "past=3", "--dim", "n=1"],
            r'float32 \[3\], but .*"a2" is float32 \[4\]',
        ),
        ([], "TFLite model's variables, but there are none"),
    ],
)
def test_state_that_cannot_be_kept_is_refused_with_the_cause(tmp_path, flags, message):
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, parsed(CACHE), "--state", *flags)


@pytest.mark.parametrize("setting", ["a", "a=", "a*=a2"])
def test_setting_that_is_no_pair_is_bad_usage(tmp_path, setting):
    with pytest.raises(AssertionError, match=r"exit 2: .*expected IN=OUT"):
        Pack(tmp_path, parsed(CACHE), "--state", setting)


def test_each_dim_that_grows_has_its_own_length(tmp_path):
    source = parsed("""
        g (float[1] x, float[p] a, float[q] b) => (y, a2, b2) {
            a2 = Concat <axis = 0> (a, x) b2 = Concat <axis = 0> (b, x, x)
            y = Concat <axis = 0> (a2, b2) }""")
    pack = Pack(
        tmp_path, source, *"--state a=a2 --state b=b2 --shape a=0..4 --shape b2=0..4".split()
    )
    flags = ["--state", tmp_path / "state"]
    pack.run(np.float32([1]), flags=flags)
    assert_close(pack.run(np.float32([2]), flags=flags), [np.float32([1, 2, 1, 1, 2, 2])])
    with pytest.raises(Refused, match='"b2" must be at most its upper bound, but they are 6 and 4'):
        pack.run(np.float32([3]), flags=flags)
