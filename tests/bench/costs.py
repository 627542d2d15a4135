"""What it costs to open a pack, to hold it in memory and to compile it."""

import sys
import tempfile
from pathlib import Path

import models
import numpy as np
import onnx
from engines import Kpack, OnnxRuntime, interleaved, median_time
from harness import BUILD, cost_of, model, node, sample
from table import heading, row

RUN_PEER = """
import sys, numpy
if sys.argv[1:]:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    inputs = numpy.load(sys.argv[2]).values()
    session.run(None, {info.name: x for info, x in zip(session.get_inputs(), inputs)})
"""


class Timed:
    def __init__(self, sample):
        self.sample = sample


def opening():
    heading(
        "Model",
        "Load, us",
        "ONNX Runtime",
        "Peak memory, MB",
        "ONNX Runtime's, MB",
        "kpack's / the peer's",
    )
    _, python = cost_of(sys.executable, "-c", RUN_PEER)
    for name in models.chosen():
        path, inputs, flags = models.case(name)
        ours, theirs = Kpack(path, inputs, 1, flags), OnnxRuntime(path, inputs)
        load, session = interleaved(
            [
                Timed(lambda ours=ours: ours.bench(seconds=0.001)["load_us"]),
                Timed(lambda theirs=theirs: median_time(theirs.open)),
            ]
        )
        np.savez(ours.pack.folder / "inputs.npz", *inputs)
        _, memory = cost_of(BUILD / "samples/run_pack", ours.pack.path, "--no-verify")
        _, peer = cost_of(sys.executable, "-c", RUN_PEER, path, ours.pack.folder / "inputs.npz")
        sizes = (f"{memory:.1f}", f"{peer - python:.1f}", f"{memory / (peer - python):.2f}x")
        row(name, f"{load:.0f}", f"{session / load:.0f}x", *sizes)


def chain(layers, width):
    """Layers of two nodes. Their widths differ, so that few kernels are alike."""
    widths = [width + i % 97 for i in range(layers + 1)]
    nodes = []
    for i in range(layers):
        nodes += [node("MatMul", f"t{i} w{i}", f"p{i}"), node("Tanh", f"p{i}", f"t{i + 1}")]
    weights = {f"w{i}": sample(*widths[i : i + 2], seed=i) for i in range(layers)}
    return model(nodes, {"t0": sample(8, width)}, f"t{layers}", weights)


def compiling():
    heading("Model", "Weights, MB", "Compile, s", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as scratch:
        cases = {name: models.case(name)[::2] for name in ("resnet50", "minilm_128")}
        for label, layers, width in [
            ("200 nodes", 100, 16),
            ("2,000 nodes", 1000, 16),
            ("One weight of 26 MB", 1, 2530),
            ("One weight of 256 MB", 1, 8000),
        ]:
            cases[label] = Path(scratch) / f"{len(cases)}.onnx", []
            onnx.save(chain(layers, width), cases[label][0])
        for label, (path, flags) in cases.items():
            output = Path(scratch) / "pack"
            seconds, memory = cost_of(BUILD / "kpack", "compile", path, *flags, "-o", output)
            row(label, f"{path.stat().st_size / 1e6:.0f}", f"{seconds:.1f}", f"{memory:.0f}")
