"""What is past a stated limit is refused by name, within caps on memory and processor time."""

import json
import resource
import signal
import subprocess

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from conformance.tflite_models import Graph, Tensor, write_model
from harness import BUILD, Refused, kpack, model, node, sample, single_op
from onnx import helper

X = sample(2)
MIB, GIB = 2**20, 2**30
NODES = 200_000


def capped():
    """The address space holds LLVM's library and the compiler's 512 MiB of untouched stack."""
    resource.setrlimit(resource.RLIMIT_AS, (3 * GIB // 2,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refused(message, source, *flags):
    with pytest.raises(Refused, match=message):
        kpack("compile", source, "-o", source.with_name("out"), *flags, preexec_fn=capped)
    assert not source.with_name("out").exists()


def saved(folder, source):
    onnx.save(source, folder / "model.onnx")
    return folder / "model.onnx"


def written(path, text):
    path.write_text(text)
    return path


def hollow(path, size):
    """It takes no room on the disk."""
    with path.open("wb") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("suffix", "limit"), [("onnx", 2 * GIB), ("tflite", 2 * GIB), ("json", 64 * MIB), ("kop", MIB)]
)
def test_file_size(tmp_path, suffix, limit):
    refused(f"past the limit of {limit // MIB} MiB", hollow(tmp_path / f"big.{suffix}", limit + 1))


def test_tensor_file_size(tmp_path):
    source = saved(tmp_path, model([node("Relu", "x")], {"x": X}))
    tensor = hollow(tmp_path / "x.npy", 8 * GIB + 1)
    refused("past the limit of 8192 MiB", source, "--const", f"x={tensor}")


def test_nesting_of_json(tmp_path):
    refused(
        "limit of 24 levels, at line 1, column 25", written(tmp_path / "a.json", "[" * 64 * MIB)
    )


def test_nesting_of_kop(tmp_path):
    head = "op F{}(x: float32[2]) -> (y: float32[2])"
    for body in ("(" * 100_000 + "x", "-" * 100_000 + "x", "x" + " + x" * 100_000):
        text = f"{head.format(0)} {{ y = {body} }}"
        refused("limit of 200 levels", written(tmp_path / "a.kop", text))
    # Whichever end of the chain has the first name.
    for names in (range(100, 130), range(130, 100, -1)):
        calls = [f"F{name}(x)" for name in names[1:]] + ["x"]
        ops = [f"{head.format(n)} {{ y = {call} }}" for n, call in zip(names, calls, strict=True)]
        refused("limit of 24 levels", written(tmp_path / "a.kop", "\n".join(ops)))


def with_functions(calls, depth):
    """F0 makes `calls` calls to F1, and so on."""
    source = model([node("F0", "x", domain="own")], {"x": X})
    for level in range(depth):
        body = [node(f"F{level + 1}", "x", f"t{i}", domain="own") for i in range(calls)]
        body = [*body * (level + 1 < depth), node("Relu", "x")]
        source.functions.append(helper.make_function("own", f"F{level}", ["x"], ["y"], body, []))
    return source


def test_nesting_of_onnx(tmp_path):
    refused("limit of 24 levels", saved(tmp_path, with_functions(1, 25)))
    body = helper.make_graph([], "deepest", [], [])
    for _ in range(26):
        body = helper.make_graph([node("If", "x", then_branch=body)], "level", [], [])
    refused("limit of 24 levels", saved(tmp_path, model(body.node, {"x": X})))


def test_rank(tmp_path):
    message, x = "rank 17 is past the limit of 16", np.zeros([1] * 17, np.float32)
    refused(message, saved(tmp_path, model([node("Relu", "x")], {"x": x})))
    refused(message, written(tmp_path / "a.json", json.dumps([single_op("Relu", [x], [x])])))
    tensor = Tensor(np.float32, values=x)
    refused(message, write_model(tmp_path / "a.tflite", "RELU", [tensor], [tensor]))
    grown = model([node("Unsqueeze", "x axes")], {"x": X}, constants={"axes": np.arange(16)})
    refused(message, saved(tmp_path, grown))


def test_nodes(tmp_path):
    message = f"than the limit of {NODES}"
    refused(message, saved(tmp_path, model([node("Relu", "x")] * (NODES + 1), {"x": X})))
    refused(message, saved(tmp_path, with_functions(10, 12)))
    refused(message, written(tmp_path / "a.json", json.dumps([{"op": "Relu"}] * (NODES + 1))))
    head = "op F{}(x: float32[2]) -> (y: float32[2])"
    ops = [f"{head.format(i)} {{ y = {' + '.join([f'F{i + 1}(x)'] * 10)} }}" for i in range(12)]
    text = "\n".join([*ops, f"{head.format(12)} {{ y = x }}"])
    refused(f"past the limit of {NODES} ops", written(tmp_path / "a.kop", text))


def test_nodes_of_tflite(tmp_path):
    x = Tensor(np.float32, [2])
    path = Graph([x], [x]).add("RELU", [x], [x]).write(tmp_path / "a.tflite")
    # The length of the list of ops is enough to tell.
    data = bytearray(path.read_bytes() + bytes(4 * NODES))
    subgraph = schema.Model.GetRootAs(data).Subgraphs(0)._tab
    start = subgraph.Vector(subgraph.Offset(10))
    data[start - 4 : start] = (NODES + 1).to_bytes(4, "little")
    path.write_bytes(data)
    refused(f"than the limit of {NODES}", path)


def test_constant_size(tmp_path):
    message = "past the limit of 8 GiB"
    source = model([node("Add", "x w")], {"x": X}, constants={"w": X})
    source.graph.initializer[0].dims[:] = [GIB + 1, 2]
    refused(message, saved(tmp_path, source))
    nodes = [node("ConstantOfShape", "n", "w"), node("ReduceMax", "w")]
    refused(message, saved(tmp_path, model(nodes, constants={"n": [2 * GIB + 1]})))


def test_large_variable_takes_no_memory_to_refuse(tmp_path):
    x, state = Tensor(np.float32, [2]), Tensor(np.float32, values=np.broadcast_to(X[0], GIB - 1))
    state.is_variable = True
    refused("must be equal or 1", write_model(tmp_path / "a.tflite", "ADD", [x, state], [x], "Add"))


def test_large_constant_is_left_for_the_run_to_compute(tmp_path):
    nodes = [node("Range", "start limit step", "w"), node("Add", "x w")]
    ends = dict(zip(("start", "limit", "step"), np.float32([0, GIB, 1]), strict=True))
    source = saved(tmp_path, model(nodes, {"x": X[0]}, constants=ends))
    kpack("compile", source, "-o", tmp_path / "out", "--jobs", 1, preexec_fn=capped)
    assert (tmp_path / "out").stat().st_size < MIB


KILL_AT_RENAME = """
#include <signal.h>
#include <stdlib.h>
#include <string.h>
int rename(const char* from, const char* to);
int renameat(int, const char*, int, const char*);
int rename(const char* from, const char* to) {
  if (strstr(to, "out.kpack")) raise(atoi(getenv("SIGNAL")));
  return renameat(-100, from, -100, to);
}
"""


@pytest.mark.parametrize("fatal", [signal.SIGTERM, signal.SIGKILL])
def test_kill_at_the_last_moment_leaves_the_old_output(tmp_path, fatal):
    library = tmp_path / "kill.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=KILL_AT_RENAME, text=True, check=True)
    source = saved(tmp_path, model([node("Relu", "x")], {"x": X}))
    output = written(tmp_path / "out.kpack", "old")
    environment = {"LD_PRELOAD": str(library), "SIGNAL": str(fatal.value), "TMPDIR": str(tmp_path)}
    done = subprocess.run([BUILD / "kpack", "compile", source, "-o", output], env=environment)
    assert done.returncode == -fatal
    assert output.read_text() == "old"
    # Nothing can tidy up after SIGKILL.
    assert len(list(tmp_path.glob("out.kpack?*"))) == (fatal == signal.SIGKILL)
