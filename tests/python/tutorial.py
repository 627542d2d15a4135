"""Runs the commands of docs/tutorial.md."""

import os
import re
import shutil
import subprocess

import numpy as np
import onnx
from harness import ROOT, model, node, onnx_runtime, sample

MANUAL = (ROOT / "docs/tutorial.md").read_text()
SQUARE = np.float32([1] * 8 + [-1] * 8)[np.arange(64).reshape(1, 1, 64) % 16]


def blocks(*languages):
    return re.findall(f"```(?:{'|'.join(languages)})\n(.*?)```", MANUAL, re.DOTALL)


def like_model():
    """The layers of export.py, with random weights."""
    shapes = {"w1": (8, 1, 5), "w2": (16, 8, 5), "w3": (3, 16)}
    nodes = [node("Conv", "wave w1", "a"), node("Relu", "a", "b")]
    nodes += [node("Conv", "b w2", "c", strides=[2]), node("Relu", "c", "d")]
    nodes += [node("ReduceMean", "d", "e", axes=[2], keepdims=0)]
    nodes += [node("Gemm", "e w3", "f", transB=1), node("Softmax", "f", "chances")]
    weights = {name: sample(*shape) / 3 for name, shape in shapes.items()}
    return model(nodes, {"wave": ("float32", ["batch", 1, 64])}, "chances", weights)


def follow(folder, programs, *, with_torch=False, **environment):
    """`programs` has python, kpack and kpack-config. Gives the chances, in percent."""
    for part in ("samples", "runtime", "schema"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("waves*"))
    here = folder / "samples/tutorial"
    export, *rest = blocks("sh")
    if not with_torch:
        onnx.save(like_model(), here / "waves.onnx")
    done = subprocess.run(
        ["bash", "-ec", "".join([export, *rest] if with_torch else rest)],
        cwd=here,
        env=os.environ | environment | {"PATH": f"{programs}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    expected = 100 * onnx_runtime(str(here / "waves.onnx"), SQUARE)[0]
    printed = np.float64([line.split() for line in re.findall("in percent:(.*)", done.stdout)])
    np.testing.assert_allclose(printed, np.repeat(expected, 3, 0), atol=0.51)
    assert done.stdout.count("tensors match ONNX Runtime.") == 2
    return expected[0]
