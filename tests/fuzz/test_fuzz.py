"""A short seeded run of each fuzz target, or with KPACK_FUZZ_SECONDS a long one."""

import io
import json
import os
import re
import subprocess

import numpy as np
import pytest
from conformance.node_cases import node_cases
from conformance.test_tflite import CASES
from conformance.test_tflite_state import MODELS
from conformance.tflite_models import write_model
from harness import BUILD, ROOT, Pack, described, graph, model, node, sample, single_op
from tbe_fixtures import elf, write_kernel, write_mix_kernel

SECONDS = os.environ.get("KPACK_FUZZ_SECONDS")
RUNS = 3000


def json_seeds(folder):
    yield from (path.read_bytes() for path in sorted(ROOT.glob("samples/*.json")))
    x = sample(1, 2, 4, 4)
    ranged = described(x, shape=[-1, 2, 4, 4], shape_range=[[1, 8]], origin_shape=[-1, 2, 4, 4])
    image = described(x, format="NCHW")
    window = {"strides": [1] * 4, "pads": [0] * 4, "dilations": [1] * 4}
    for op in (
        single_op("Transpose", [x, [0, 1, 3, 2]], [x]),
        single_op("Adds", [ranged], [ranged], value=1.5) | {"stream": 1, "name": "a"},
        single_op("Conv2D", [image, image, None], [image | {"shape": [1] * 4}], **window),
        single_op("Relu", [x], [x]) | {"tbe": "k.json", "tiling": {"key": 0, "block_dim": 8}},
    ):
        yield json.dumps([op]).encode()


def onnx_seeds(folder):
    models = [case.model.SerializeToString() for _, case in sorted(node_cases().items())]
    return [data for data in models if len(data) < 2048][:: 1 if SECONDS else 10]


def tflite_seeds(folder):
    path = folder / "seed"
    for case in {case.id: case for case in CASES}.values():
        op, inputs, outputs, options, settings = case.values[:5]
        yield write_model(path, op, inputs, outputs, options, **settings).read_bytes()
    for write in MODELS.values():
        write(path)
        yield path.read_bytes()


def kop_seeds(folder):
    for path in sorted(ROOT.glob("samples/*.kop")):
        yield from re.split(rb"(?m)^(?=op )", path.read_bytes())


def npy_seeds(folder):
    x = sample(2, 3)
    for array in (x, np.asfortranarray(x), x.astype(">i2"), x > 0, np.float64(1), x[:0]):
        np.save(file := io.BytesIO(), array)
        yield file.getvalue()


def tbe_seeds(folder):
    plain = write_kernel(folder, "plain")
    cleaned = write_kernel(folder, "new", elf(["new__kernel0"], argument_bytes=32))
    for use, name in [(1, plain), (17, cleaned), (8, write_mix_kernel(folder, 1))]:
        metadata = json.loads((folder / name).read_text()) | {"sha256": "DIGEST"}
        text = json.dumps(metadata | {"binFileName": "kernel"}).encode()
        yield bytes([use]) + text + b"\0" + (folder / name).with_suffix(".o").read_bytes()


def pack_seeds(folder):
    """Between them they have guards, late dims, loops, events, attributes and a TBE kernel."""
    rows, x = {"x": (np.float32, ["n", 2]), "z": (np.float32, ["m", 2])}, sample(4)
    body = graph(
        [node("Identity", "c", "d"), node("Add", "a a", "b")],
        {"i": np.int64(0), "c": np.bool_(1), "a": x},
        "d b",
    )
    joined = [node("Relu", "x", "a"), node("Exp", "z", "b"), node("Concat", "a b", axis=0)]
    vendor = single_op("Add", [x, x], [x]) | {"tbe": write_kernel(folder, "add")}
    for source, *flags in [
        [model([node("Add", "x z")], rows), "--dim", "n=1..9"],
        [model([node("NonZero", "x", "t"), node("Neg", "t")], rows)],
        [model([node("Loop", "n _ x", body=body)], {"n": np.int64(0), "x": x})],
        [model(joined, rows, "y a x"), "--streams", 2],
        [[single_op("Own", [x], [x], k=[1, 2], gain=0.5, mode="a")], "--external", "Own"],
        [[vendor], "--target", "ascend:Ascend310"],
    ]:
        pack = Pack(folder, source, "--target", "x86-64-v2", *flags)
        yield np.int64([3, 3, 1]).tobytes() + pack.path.read_bytes()


SEEDS = {
    "json": json_seeds,
    "kop": kop_seeds,
    "npy": npy_seeds,
    "onnx": onnx_seeds,
    "pack": pack_seeds,
    "tbe": tbe_seeds,
    "tflite": tflite_seeds,
}


@pytest.mark.parametrize("target", SEEDS)
def test_fuzzer_finds_no_fault(tmp_path, target):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(SEEDS[target](tmp_path)):
        (corpus / str(number)).write_bytes(seed)
    length = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", f"-runs={RUNS}"]
    command = [BUILD / "tests/fuzz/fuzz", f"--target={target}", "-timeout=60", *length, corpus]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, f"the input is in {tmp_path}\n{done.stderr[-6000:]}"
    coverage = [int(edges) for edges in re.findall(r"cov: (\d+)", done.stderr)]
    assert coverage[-1] > coverage[0], "the fuzzer reached nothing that the seeds did not"
