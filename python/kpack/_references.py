"""Runs a model in the engine that its format belongs to, and collects every tensor."""

import importlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kpack._values import Array, arrays_for, dense
from kpack.compiler import ModelProto, Source
from kpack.errors import ArgumentError, Error

# The types of ONNX Runtime's values that it returns as NumPy arrays of numbers.
_ONNX_ARRAY = re.compile(r"tensor\((bool|float|float16|double|u?int(8|16|32|64))\)")


class Tensor(NamedTuple):
    name: str
    op: str
    value: Array


class Reference(NamedTuple):
    engine: str
    inputs: dict[str, Array]
    tensors: list[Tensor]
    """Those that the outputs depend on, in the order in which they are computed."""


class _Node(NamedTuple):
    op: str
    reads: list[str]
    writes: list[str]


def run_reference(model: Source, inputs: Mapping[str, object]) -> Reference:
    suffix = ".onnx" if isinstance(model, ModelProto) else Path(model).suffix.lower()
    if suffix not in (".onnx", ".tflite"):
        raise ArgumentError(f"{model}: only .onnx and .tflite models have a reference engine")
    engine, run = ("ONNX Runtime", _run_onnx) if suffix == ".onnx" else ("LiteRT", _run_tflite)
    try:
        return Reference(engine, *run(model, inputs))
    except (Error, ImportError, MemoryError):
        raise
    except Exception as error:  # Neither engine's errors have a common class of their own.
        raise Error(f"{engine} cannot run the model: {error}") from error


def _optional(module: str, packages: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"kpack.compare needs {error.name} for this model: pip install {packages}"
        ) from error


def _needed(nodes: list[_Node], outputs: list[str]) -> dict[str, str]:
    """Gives the op of each tensor that the outputs depend on. The nodes are in running order."""
    needed = set(outputs)
    for node in reversed(nodes):
        if needed.intersection(node.writes):
            needed.update(node.reads)
    ops = {name: node.op for node in nodes for name in node.writes if name and name in needed}
    return ops | {name: "" for name in outputs if name not in ops}


def _onnx_reads(node: Any) -> list[str]:
    """A subgraph may read any tensor of the graphs around it."""
    names = list(node.input)
    for attribute in node.attribute:
        names += [output.name for output in attribute.g.output]
        names += [name for inner in attribute.g.node for name in _onnx_reads(inner)]
    return names


def _run_onnx(model: Source, inputs: Mapping[str, object]) -> tuple[dict[str, Array], list[Tensor]]:
    onnx, onnxruntime = (_optional(name, "onnx onnxruntime") for name in ("onnx", "onnxruntime"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Errors are raised, and need not be printed too.
    if isinstance(model, ModelProto):
        proto = onnx.load_model_from_string(model.SerializeToString())
    else:
        proto = onnx.load(os.fspath(model), format="protobuf", load_external_data=False)
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path",
            str(Path(model).absolute().parent),
        )
    graph = proto.graph
    constants = {tensor.name for tensor in graph.initializer}
    dtypes = {
        info.name: onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        for info in graph.input
        if info.name not in constants
    }
    arrays = dense(arrays_for(inputs, dtypes), dtypes)

    outputs = [info.name for info in graph.output]
    nodes = [_Node(node.op_type, _onnx_reads(node), list(node.output)) for node in graph.node]
    ops = {
        name: op
        for name, op in _needed(nodes, outputs).items()
        if op != "Constant" or name in outputs
    }
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in ops if name not in outputs)
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    readable = {info.name for info in session.get_outputs() if _ONNX_ARRAY.fullmatch(info.type)}
    names = [name for name in ops if name in readable]
    values = session.run(names, arrays) if names else []
    return arrays, [
        Tensor(name, ops[name], value) for name, value in zip(names, values, strict=True)
    ]


def _tflite_names(graph: Any) -> list[str]:
    """TFLite's names may be empty or repeat. These are the distinct ones that kpack gives."""
    names: dict[str, None] = {}
    for number in range(graph.TensorsLength()):
        name = (graph.Tensors(number).Name() or b"").decode(errors="surrogateescape")
        while not name or name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


def _run_tflite(model: Any, inputs: Mapping[str, object]) -> tuple[dict[str, Array], list[Tensor]]:
    litert = _optional("ai_edge_litert.interpreter", "ai-edge-litert")
    schema = _optional("ai_edge_litert.schema_py_generated", "ai-edge-litert")
    contents = Path(model).read_bytes()
    interpreter = litert.Interpreter(
        model_content=contents,
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    root = schema.Model.GetRootAs(contents)
    graph = root.Subgraphs(0)
    names = _tflite_names(graph)
    numbers = {name: number for number, name in enumerate(names)}

    dtypes = {names[d["index"]]: np.dtype(d["dtype"]) for d in interpreter.get_input_details()}
    arrays = dense(arrays_for(inputs, dtypes), dtypes)
    for name, array in arrays.items():
        interpreter.resize_tensor_input(numbers[name], array.shape)
    interpreter.allocate_tensors()
    for name, array in arrays.items():
        interpreter.set_tensor(numbers[name], array)
    interpreter.invoke()

    op_names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    nodes = []
    for op in map(graph.Operators, range(graph.OperatorsLength())):
        code = root.OperatorCodes(op.OpcodeIndex())
        nodes.append(
            _Node(
                op_names[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())],
                [names[i] for i in map(op.Inputs, range(op.InputsLength())) if i >= 0],
                [names[i] for i in map(op.Outputs, range(op.OutputsLength())) if i >= 0],
            )
        )
    ops = _needed(nodes, [names[d["index"]] for d in interpreter.get_output_details()])
    return arrays, [
        Tensor(name, op, interpreter.get_tensor(numbers[name]))
        for name, op in ops.items()
        if graph.Tensors(numbers[name]).Type() != schema.TensorType.RESOURCE
    ]
