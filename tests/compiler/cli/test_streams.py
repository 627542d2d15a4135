import subprocess

import numpy as np
import pytest
from harness import (
    BUILD,
    Pack,
    assert_close,
    described,
    model,
    node,
    onnx_runtime,
    sample,
    single_op,
)

X = sample(8, 8)


def test_two_branches_that_join_get_two_streams_and_one_event(tmp_path):
    nodes = [node("MatMul", "x x", "a"), node("Relu", "x", "b"), node("Add", "a b")]
    pack = Pack(tmp_path, model(nodes, {"x": X}), "--streams", 2)
    assert pack.task_kinds() == [["launch", "event_wait", "launch"], ["launch", "event_record"]]
    assert_close(pack.run(X, flags=["--threads", 2]), [X @ X + np.maximum(X, 0)])


def test_dependent_kernels_stay_on_one_stream(tmp_path):
    nodes = [node("MatMul", "x x", "a"), node("MatMul", "a a")]
    pack = Pack(tmp_path, model(nodes, {"x": X}, "a y"), "--streams", 2)
    assert pack.task_kinds() == [["launch", "launch"], []]


def test_pins_hold_for_every_kernel_of_an_op(tmp_path):
    a, b = described(X, tensor="a"), described(X, tensor="b")
    ops = [
        single_op("Relu", [X], [a]),
        single_op("SoftmaxV2", [a], [b]),
        single_op("Neg", [b], [X]),
    ]
    pack = Pack(
        tmp_path, [op | {"graph": "g", "stream": s} for op, s in zip(ops, [0, 2, 0], strict=True)]
    )
    first, idle, pinned = pack.task_kinds()
    assert (first, idle) == (["launch", "event_record", "event_wait", "launch"], [])
    assert (pinned[0], set(pinned[1:-1]), pinned[-1]) == ("event_wait", {"launch"}, "event_record")
    weights = np.exp(np.maximum(X, 0))
    assert_close(pack.run(X), [-weights / weights.sum(1, keepdims=True)])


@pytest.mark.parametrize("seed", range(8))
def test_random_graph_is_clean_under_thread_sanitizer(tmp_path, seed):
    random, x = np.random.default_rng(seed), sample(96, 96) / 16
    nodes = []
    for i in range(1, 25):
        a, b = random.integers(max(i - 6, 0), i, 2)
        op = random.choice(["MatMul", "Sub", "Max", "Softmax"])
        nodes.append(node(op, f"t{a}" if op == "Softmax" else f"t{a} t{b}", f"t{i}"))
    source = model(nodes, {"t0": x}, "t21 t22 t23 t24")
    expected = onnx_runtime(source, x)
    assert_close(Pack(tmp_path, source).run(x), expected)
    pack = Pack(tmp_path, source, "--streams", 2 + seed % 3)
    assert_close(pack.run(x), expected)
    done = subprocess.run(
        [BUILD / "tests/thread_stress", pack.path], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
