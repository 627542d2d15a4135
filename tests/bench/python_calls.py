"""What a run costs from Python, when the model itself costs next to nothing."""

import tempfile
import timeit
from pathlib import Path

import kpack
import onnxruntime
from harness import model, node, sample
from table import heading, row

CALLS = 20_000
ROUNDS = 21


def python_calls():
    a, b = sample(4), sample(4, seed=1)
    source = model([node("Add", "a b")], {"a": a, "b": b}, {"y": a})
    with tempfile.TemporaryDirectory() as folder:
        ours = kpack.Session(kpack.compile(source, Path(folder) / "add.kpack"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    theirs = onnxruntime.InferenceSession(source.SerializeToString(), options)
    inputs, names = {"a": a, "b": b}, ["y"]
    assert (ours.run(inputs)["y"] == theirs.run(names, inputs)[0]).all()

    scope = {"ours": ours, "theirs": theirs, "inputs": inputs, "names": names, **inputs}
    timers = [
        timeit.Timer(statement, globals=scope)
        for statement in ("ours.run(inputs)", "theirs.run(names, inputs)", "a + b")
    ]
    rounds = [[timer.timeit(CALLS) / CALLS * 1e9 for timer in timers] for _ in range(ROUNDS)]
    run, peer, numpy = (sorted(column)[ROUNDS // 2] for column in zip(*rounds, strict=True))
    heading("Op", "Session.run, ns", "ONNX Runtime's run, ns", "Ratio", "NumPy's a + b, ns")
    row("Add of 4 floats", f"{run:.0f}", f"{peer:.0f}", f"{peer / run:.1f}x", f"{numpy:.0f}")
