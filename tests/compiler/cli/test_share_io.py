"""Packs whose inputs and outputs lie in the arena."""

import json

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, check, graph, kpack, model, node, sample, shared

X = sample(4, 64)
SIDES = {"then": "Neg", "else": "Abs"}
TARGETS = [[], ["--target", "cortex-m4"]]


def test_ram_counts_inputs_and_outputs_only_outside_the_arena(tmp_path):
    source = model([node("Relu", "x")], {"x": X})
    apart = Pack(tmp_path, source).variant()
    assert apart["ram_bytes"] == apart["context_bytes"] + 2 * X.nbytes
    header = tmp_path / "test.h"
    sharing = check(tmp_path, source, [X], flags=["--share-io", "--header", header]).variant()
    assert (apart["shares_io"], sharing["shares_io"]) == (False, True)
    assert sharing["ram_bytes"] == sharing["context_bytes"] + X.nbytes
    assert f"#define TEST_RAM_BYTES {sharing['ram_bytes']}\n" in header.read_text()


@pytest.mark.parametrize("flags", [*TARGETS, ["--streams", 3]])
def test_early_outputs_and_late_inputs_keep_their_places(tmp_path, flags):
    nodes = [node("Neg", "a", "early"), node("Softmax", "b", "t"), node("Softmax", "t", "u")]
    nodes += [node("Add", "u late"), node("Identity", "b", "same"), node("Identity", "y", "twin")]
    nodes += [node("Identity", "k", "fixed")]
    inputs = {"unused": X, "a": X + 1, "b": X * 2, "late": X - 3}
    source = model(nodes, inputs, "early y same twin fixed", {"k": sample(5)})
    check(tmp_path, source, inputs.values(), flags=["--share-io", *flags])


@pytest.mark.parametrize("flags", TARGETS)
def test_branches_loops_and_bounded_sizes_run(tmp_path, flags):
    ports = {"i": np.int64(0), "go": np.bool_(True), "sum": (np.float32, ["n", 64])}
    body = graph([node("Add", "sum x", "more"), node("Neg", "sum", "each")], ports, "go more each")
    sides = {f"{k}_branch": graph([node(op, "x", k)], {}, k) for k, op in SIDES.items()}
    nodes = [node("Abs", "x", "t"), node("Loop", "trips _ t", "total all", body=body)]
    nodes += [node("If", "c", "either", **sides), node("Relu", "x", "r"), node("NonZero", "r")]
    inputs = {"x": (np.float32, ["n", 64]), "c": np.bool_(True)}
    source = model(nodes, inputs, "total all either y", {"trips": np.int64(3)})
    flags = ["--share-io", "--dim", "n=1..4", *flags]
    check(tmp_path, source, [X, True], [X[:2], False], flags=flags)


def test_a_model_needs_less_ram_than_tflite_micro_and_copies_nothing(tmp_path):
    path = shared("models/tflite/mlperf_resnet8_int8.tflite")
    vectors = shared("models/vectors/mlperf_resnet8_int8")
    counts = []
    for flags in [], ["--share-io"]:
        pack = Pack(tmp_path, path, "--target", "cortex-m4", *flags)
        counts.append(json.loads(kpack("bench", pack.path, "--emulate", "--json"))["instructions"])
    outputs = pack.run(vectors / "input_0.npy", flags=["--emulate"])
    assert_close(outputs, [np.load(vectors / "output_0.npy")])
    assert pack.variant()["ram_bytes"] <= 54_996
    assert counts[1] - counts[0] < 1000


def test_sizes_with_no_bound_are_refused(tmp_path):
    source = model([node("Range", "a b c")], dict.fromkeys("abc", np.int64(1)))
    with pytest.raises(Refused, match=r"--share-io needs a bound.*\n.*--dim"):
        Pack(tmp_path, source, "--share-io")
