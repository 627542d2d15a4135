"""What the commands print, and what the code that they generate holds."""

import json
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, Pack, kpack, model, node, sample

SAMPLE = ROOT / "samples/classify.json"


def test_c_sample_runs_the_demo_without_llvm_or_the_cpp_library(tmp_path):
    program = BUILD / "samples/run_pack"
    printed = subprocess.check_output([program, Pack(tmp_path, SAMPLE).path], text=True).split()
    weights, bias = (
        item["const_value"] for item in json.loads(SAMPLE.read_text())[0]["input_desc"][1:]
    )
    scores = np.exp(
        np.maximum(np.arange(8).reshape(2, 4) / 4 @ np.reshape(weights, (4, 3)) + bias, 0)
    )
    expected = scores / scores.sum(1, keepdims=True)
    np.testing.assert_allclose(np.float64(printed[1:]), expected.ravel(), atol=1e-4)
    libraries = subprocess.check_output(["ldd", program], text=True)
    assert "LLVM" not in libraries and "stdc++" not in libraries


def test_inspect_lists_sizes_and_tasks_for_every_variant(tmp_path):
    pack = Pack(tmp_path, SAMPLE, "--target", "x86-64-v2", "--target", "x86-64-v4")
    (entry,) = pack.inspect()["entries"]
    assert [entry["inputs"][0][key] for key in ("name", "dtype", "shape")] == [
        "features",
        "float32",
        [2, 4],
    ]
    assert [variant["target"] for variant in entry["variants"]] == ["x86-64-v2", "x86-64-v4"]
    for variant in entry["variants"]:
        first = variant["kernels"][0]
        assert (first["input_sizes"], first["output_sizes"], first["workspace_sizes"]) == (
            [32],
            [24],
            [],
        )
        assert len(variant["streams"][0]["tasks"]) == len(variant["kernels"])
    assert "launch" in kpack("inspect", pack.path, "--tasks")


def test_bench_reports_times(tmp_path):
    pack = Pack(tmp_path, SAMPLE)
    report = json.loads(kpack("bench", pack.path, "--json", "--profile", "--seconds", 0.01))
    assert report["median_us"] > 0 and report["load_us"] > 0
    assert [k["name"] for k in report["kernels"]] == [k["name"] for k in pack.variant()["kernels"]]


def test_documented_op_table_is_the_real_one():
    assert kpack("ops", "--markdown") in (ROOT / "docs/ops.md").read_text()


def test_depfile_makes_make_rebuild_only_when_an_input_changes(tmp_path):
    source = tmp_path / "a b#$:.json"
    source.write_bytes(SAMPLE.read_bytes())
    kpack("compile", source.name, "-o", "out.kpack", "--depfile", "out.d", cwd=tmp_path)
    (tmp_path / "Makefile").write_text("out.kpack:\n\ttrue\ninclude out.d\n")
    assert subprocess.run(["make", "-q"], cwd=tmp_path).returncode == 0
    assert subprocess.run(["make", "-q", "-W", source.name], cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("target", "multiply", "register"),
    [
        ("x86-64-v2", "mulps", "%xmm"),
        ("x86-64-v3", "vfmadd", "%ymm"),
        ("x86-64-v4", "vfmadd", "%zmm"),
    ],
)
def test_convolution_and_its_epilogue_are_one_vector_kernel(tmp_path, target, multiply, register):
    nodes = [node("Conv", "x w b", "t", pads=[1] * 4), node("Tanh", "t")]
    source = model(
        nodes, {"x": sample(1, 16, 12, 12)}, constants={"w": sample(64, 16, 1, 3), "b": sample(64)}
    )
    assert len(Pack(tmp_path, source, "--target", target).variant()["kernels"]) == 1
    lines = (
        Pack(tmp_path, source, "--target", target, "--emit", "asm").path.read_text().splitlines()
    )
    assert sum(multiply in line and register in line for line in lines) >= 12
    assert not any("call" in line for line in lines)
