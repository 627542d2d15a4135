"""Drives the kpack program as a user would, and builds small models for it."""

import importlib.util
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("KPACK_BUILD", ROOT / "build")).resolve()
DATA = Path(os.environ.get("KPACK_TEST_DATA", ROOT.parent / "shared"))


class Refused(Exception):
    """kpack exited with 1 and a message."""


def kpack(*arguments, **options):
    command = [BUILD / "kpack", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=120, **options
    )
    if done.returncode == 1 and done.stderr and "internal error" not in done.stderr:
        raise Refused(done.stderr)
    assert done.returncode == 0, f"exit {done.returncode}: {done.stderr}"
    return done.stdout


def cost_of(*command):
    """Seconds, and peak megabytes. A child of this process would start with its peak."""
    start = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%M", *map(str, command)], check=True, capture_output=True, text=True
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 / 1e6


def shared(path):
    if not (DATA / path).exists():
        pytest.skip(f"the test data has no {path}")
    return DATA / path


def sample_module(name):
    """One of the Python programs in samples/, imported."""
    spec = importlib.util.spec_from_file_location(name, ROOT / f"samples/{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def runnable_targets():
    lines = kpack("targets").splitlines()
    native = lines[0].split()[-1]
    names = [line.split()[0] for line in lines if line.startswith("x86-64")]
    return [name for name in names if name == native or ("+" not in name and name < native)]


def save_tensor(path, array):
    path.write_bytes(numpy_helper.from_array(np.asarray(array)).SerializeToString())
    return path


class Pack:
    """Compiles an ONNX model, a list of JSON ops or a file."""

    def __init__(self, folder, source, *flags):
        self.folder = folder
        self.path = folder / "test.kpack"
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, folder / "model.onnx")
            source = folder / "model.onnx"
        elif isinstance(source, list):
            (folder / "ops.json").write_text(json.dumps(source))
            source = folder / "ops.json"
        kpack("compile", source, "-o", self.path, *flags)

    def run(self, *inputs, flags=()):
        arguments = [*flags, "--output-format", "pb"]
        for i, item in enumerate(inputs):
            path = item if isinstance(item, Path) else save_tensor(self.folder / f"in{i}.pb", item)
            arguments += ["--input", path]
        results = self.folder / "results"
        for stale in results.glob("*"):
            stale.unlink()
        kpack("run", self.path, "--output-dir", results, *arguments)
        paths = [results / f"output_{i}.pb" for i in range(len(list(results.iterdir())))]
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    def inspect(self):
        return json.loads(kpack("inspect", self.path, "--json"))

    def variant(self):
        return self.inspect()["entries"][0]["variants"][0]

    def task_kinds(self):
        return [[task["kind"] for task in stream["tasks"]] for stream in self.variant()["streams"]]


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces; "_" is an absent one."""
    names = [["" if n == "_" else n for n in text.split()] for text in (inputs, outputs)]
    return helper.make_node(op, *names, **attributes)


def value_info(name, spec):
    """`spec` is an array, a (dtype, shape) pair or None."""
    if spec is None:
        return helper.make_empty_tensor_value_info(name)
    dtype, shape = spec if isinstance(spec, tuple) else (spec.dtype, spec.shape)
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def graph(nodes, inputs=None, outputs="y", constants=None):
    if isinstance(outputs, str):
        outputs = dict.fromkeys(outputs.split())
    return helper.make_graph(
        nodes,
        "test",
        [value_info(*item) for item in (inputs or {}).items()],
        [value_info(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()],
    )


def model(*arguments, opset=13, **options):
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph(*arguments, **options), opset_imports=imports, ir_version=10)


def onnx_runtime_session(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(source, options)


def onnx_runtime(source, *inputs):
    session = onnx_runtime_session(source)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})


def sample(*shape, dtype=np.float32, seed=0):
    random = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return random.integers(0 if np.iinfo(dtype).min == 0 else -9, 10, shape).astype(dtype)
    return np.asarray(random.standard_normal(shape)).astype(dtype)


def assert_close(actual, expected, rtol=1e-3, atol=None):
    """Floats may also differ by 1e-4 of the largest, unless `atol` says otherwise."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(got, wanted)
            continue
        relative = {"float16": 2**-8, "bfloat16": 2**-6}.get(wanted.dtype.name, rtol)
        wanted = wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        absolute = 1e-4 * largest + 1e-6 if atol is None else atol
        np.testing.assert_allclose(got.astype(np.float64), wanted, relative, absolute)


def check(folder, source, *input_sets, flags=()):
    """Compiles a model, and holds it to ONNX Runtime on each set of inputs."""
    pack = Pack(folder, source, *flags)
    emulate = ["--emulate"] if "--target" in flags else []
    for inputs in input_sets:
        inputs = [np.asarray(x) for x in inputs]
        assert_close(pack.run(*inputs, flags=emulate), onnx_runtime(source, *inputs))
    return pack


def parsed(text, opset=18):
    """A model from a graph in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


def described(x, **keys):
    """An Ascend tensor description: of an array, a constant list or, for None, an absent input."""
    if x is None:
        return {"format": "RESERVED", "shape": [], "type": "UNDEFINED"}
    if isinstance(x, list):
        return described(np.int32(x), is_const=True, const_value=x)
    return (
        x
        if isinstance(x, dict)
        else {"format": "ND", "shape": x.shape, "type": x.dtype.name} | keys
    )


def attribute(name, value):
    kinds = {bool: "bool", int: "int", float: "float", str: "string", list: "list_int"}
    return {"name": name, "type": kinds[type(value)], "value": value}


def single_op(op, inputs, outputs, **attributes):
    return {
        "op": op,
        "input_desc": [described(x) for x in inputs],
        "output_desc": [described(x) for x in outputs],
        "attr": [attribute(*item) for item in attributes.items()],
    }
