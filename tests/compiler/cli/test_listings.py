"""What --emit graph and --emit schedule print."""

import re
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, Pack, graph, model, node, sample

PASSES = re.findall(
    r'\{"(\w+)", (?:graph|chains|schedules|plan),',
    (ROOT / "compiler/passes/pipeline.cpp").read_text(),
)


def with_every_kind_of_tensor():
    sides = {
        name: graph([node(op, "sums", name)], outputs=name)
        for name, op in [("then_branch", "Relu"), ("else_branch", "Neg")]
    }
    nodes = [
        node("LSTM", "x w r", "h", hidden_size=4),
        node("Softmax", "h", "p", name="two\nlines"),
        node("CumSum", "p axis", "sums"),
        node("If", "flag", "picked", **sides),
        node("NonZero", "picked"),
    ]
    inputs = {"x": (np.float32, [5, "batch", 3]), "flag": np.bool_(True)}
    return model(
        nodes, inputs, constants={"w": sample(1, 16, 3), "r": sample(1, 16, 4), "axis": np.int64(0)}
    )


@pytest.mark.parametrize("name", PASSES)
def test_every_pass_can_be_printed(tmp_path, name):
    flags = ["--dim", "batch=1..8", "--emit", "graph", "--after", name, "--target", "aarch64"]
    heading, *lines = (
        Pack(tmp_path, with_every_kind_of_tensor(), *flags).path.read_text().splitlines()
    )
    assert heading == f"# model for aarch64, after {name}"
    assert any("two lines" in line for line in lines)
    assert all(line.startswith("  ") for line in lines if line)


def test_schedule_counts_the_operations_of_a_product(tmp_path):
    source = model([node("MatMul", "x w")], {"x": sample(48, 32)}, constants={"w": sample(32, 64)})
    text = Pack(tmp_path, source, "--emit", "schedule", "--target", "x86-64-v3").path.read_text()
    assert f"{2 * 48 * 32 * 64} operations" in text
    assert re.search(r"tile: \d x 8 lanes along axis 1, by \d+ rows along axis 0", text)


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--emit", "graph", "--after", "fuze"], "fuse"), (["--after", "fuse"], "--emit graph")],
)
def test_misuse_of_after_names_the_way_out(tmp_path, flags, words):
    command = [
        BUILD / "kpack",
        "compile",
        ROOT / "samples/add.json",
        "-o",
        tmp_path / "out",
        *flags,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    ("flags", "shown"),
    re.findall(r"```text (.*)\n([^`]*)```", (ROOT / "docs/architecture.md").read_text()),
    ids=lambda text: text.split()[-1],
)
def test_manual_shows_what_the_compiler_prints(tmp_path, flags, shown):
    pack = Pack(tmp_path, ROOT / "samples/dense.json", "--target", "x86-64-v3", *flags.split())
    for passage in re.split(r" *\.\.\.\n", shown):
        assert passage in pack.path.read_text()
