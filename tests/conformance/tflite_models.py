"""Writes small TFLite models, and runs them on the two interpreters."""

import copy

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers
from harness import sample
from tflite_micro import runtime


def litert(path, *inputs, kernels=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        if np.shape(values) != tuple(details["shape"]):
            interpreter.resize_tensor_input(details["index"], np.shape(values), strict=True)
    interpreter.allocate_tensors()
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], values)
    interpreter.invoke()
    return [
        interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()
    ]


def xnnpack(path, *inputs):
    """LiteRT as it runs by default. Only then does it have MediaPipe's ops."""
    return litert(path, *inputs, kernels=OpResolverType.AUTO)


def micro_session(path):
    """Gives a function that runs the model once. Its variables last from call to call."""
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=2**22)
    count = schema.Model.GetRootAs(path.read_bytes()).Subgraphs(0).OutputsLength()

    def run(*inputs):
        for i, values in enumerate(inputs):
            interpreter.set_input(values, i)
        interpreter.invoke()
        return [interpreter.get_output(i).copy() for i in range(count)]

    return run


def micro(path, *inputs):
    return micro_session(path)(*inputs)


class Tensor:
    """Random values of a shape, or the given ones."""

    is_int4 = False
    is_variable = False
    is_resource = False
    sparsity = None
    signature = None

    def __init__(
        self, dtype, shape=None, scale=None, zero=0, values=None, constant=False, axis=0, seed=0
    ):
        if values is None and np.issubdtype(dtype, np.integer):
            limit = min(np.iinfo(dtype).max, 32767)
            values = np.random.default_rng([seed, *shape]).integers(-limit, limit + 1, shape)
        self.values = np.asarray(sample(*shape, seed=seed) if values is None else values, dtype)
        self.scale, self.zero, self.constant, self.axis = scale, zero, constant, axis

    def record(self, index, buffer):
        kind = (
            "int4" if self.is_int4 else "resource" if self.is_resource else self.values.dtype.name
        )
        tensor = schema.TensorT(self.values.shape, getattr(schema.TensorType, kind.upper()), buffer)
        tensor.name, tensor.isVariable = f"t{index}", self.is_variable
        tensor.sparsity, tensor.shapeSignature = self.sparsity, self.signature
        if self.scale is not None:
            parameters = tensor.quantization = schema.QuantizationParametersT()
            parameters.scale = np.atleast_1d(np.float32(self.scale))
            parameters.zeroPoint = np.broadcast_to(self.zero, len(parameters.scale)).tolist()
            parameters.quantizedDimension = self.axis
        return tensor

    def data(self):
        data = np.frombuffer((self.stored if self.sparsity else self.values).tobytes(), np.uint8)
        if not self.is_int4:
            return data
        low, high = np.pad(data, (0, len(data) % 2)).reshape(-1, 2).T
        return low & 15 | high << 4


def fixed(*values):
    return Tensor(np.int32, values=values, constant=True)


class Graph:
    """Ops in the order that they run. None is an absent input, and a custom op is in mixed case."""

    def __init__(self, inputs=(), outputs=()):
        self.inputs, self.outputs, self.ops = inputs, outputs, []

    def add(self, op, inputs, outputs, options=None, **settings):
        self.ops.append((op, inputs, outputs, options, settings))
        return self

    def record(self, model):
        tensors = [*self.inputs, *(t for op in self.ops for t in (*op[1], *op[2]) if t)]
        tensors += self.outputs
        numbers = {tensor: i for i, tensor in enumerate(dict.fromkeys(tensors))}

        def numbered(some):
            return [numbers[tensor] if tensor else -1 for tensor in some]

        graph = schema.SubGraphT([], numbered(self.inputs), numbered(self.outputs), [])
        for tensor, i in numbers.items():
            graph.tensors.append(tensor.record(i, len(model.buffers)))
            model.buffers.append(schema.BufferT(tensor.data() if tensor.constant else None))
        for op, inputs, outputs, options, settings in self.ops:
            number = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
            code = schema.OperatorCodeT(min(number, 127), builtinCode=number)
            code.version = 2 if op == "BROADCAST_TO" else 1  # LiteRT has no other.
            operator = schema.OperatorT(
                len(model.operatorCodes), numbered(inputs), numbered(outputs)
            )
            if not op.isupper():
                encoded = (
                    settings["struct"] if "struct" in settings else flexbuffers.Dumps(settings)
                )
                code.customCode, operator.customOptions = op, list(encoded)
            if options:
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
                operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
            model.operatorCodes.append(code)
            graph.operators.append(operator)
        return graph

    def write(self, path, *subgraphs, weights_at=None):
        model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()])
        model.subgraphs = [graph.record(model) for graph in (self, *subgraphs)]
        weights = b""
        for buffer in model.buffers:
            if weights_at and buffer.data is not None:
                buffer.offset, buffer.size = weights_at + len(weights), len(buffer.data)
                weights, buffer.data = weights + buffer.data.tobytes(), None
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        path.write_bytes(bytes(builder.Output()).ljust(weights_at or 0, b"\0") + weights)
        return path


def write_model(path, op, inputs, outputs, options=None, **settings):
    """A model of one op, whose every operand is a tensor of its own."""
    inputs, outputs = [*map(copy.copy, inputs)], [*map(copy.copy, outputs)]
    given = [t for t in inputs if t and not t.constant and not t.is_variable]
    return Graph(given, outputs).add(op, inputs, outputs, options, **settings).write(path)
