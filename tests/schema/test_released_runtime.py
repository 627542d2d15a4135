"""Today's packs on the first release's runtime, which is what firmware in the field has."""

import subprocess

import numpy as np
import pytest
from harness import ROOT, Pack, assert_close, model, node, sample
from onnx import helper

RELEASE = "064037f"


@pytest.fixture(scope="module")
def run_pack(tmp_path_factory):
    """That release's C sample, built from the repository's history."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASE, "runtime", "schema", "samples/run_pack.c"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip("this checkout has no history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    sources = [*folder.glob("runtime/core/*.cpp"), *folder.glob("runtime/host/*.cpp")]
    flags = ["-fno-exceptions", "-I.", "-Ischema", "-Iruntime/include", "-o", "run_pack"]
    subprocess.run(["gcc", *flags, "samples/run_pack.c", *sources], cwd=folder, check=True)
    return folder / "run_pack"


@pytest.mark.parametrize("streams", [1, 2])
def test_pack_with_metadata_runs(run_pack, tmp_path, streams):
    x, w = np.float32(np.arange(8).reshape(2, 4) / 4), sample(4, 3)
    nodes = [node("MatMul", "x w", "t"), node("Tanh", "t")]
    source = model(nodes, {"x": x}, constants={"w": w})
    helper.set_model_props(source, {"labels": "cat,dog,fox"})
    pack = Pack(tmp_path, source, "--streams", streams)
    assert pack.inspect()["entries"][0]["metadata"]["labels"] == "cat,dog,fox"
    printed = subprocess.check_output([run_pack, pack.path], text=True).split()[1:]
    assert_close([np.float32(printed)], [np.tanh(x @ w).ravel()], atol=1e-4)
