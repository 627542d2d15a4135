"""What kpack does not implement is refused by name, and what cannot matter is not."""

import numpy as np
import onnx
import pytest
from conformance.tflite_models import Tensor, write_model
from harness import Pack, Refused, assert_close, graph, model, node, sample
from onnx import helper

X = sample(1, 2, 4)


def test_one_error_names_every_unknown_attribute_and_op(tmp_path):
    side = graph([node("Neg", "b", "c", twice=1)], outputs="c")
    nodes = [
        node("Relu", "x", "a", alpha=0.1),
        node("Conv", "a w", "b", ceil_mode=1),
        node("If", "go", "d", then_branch=side, else_branch=side),
        node("Invented", "d"),
    ]
    source = model(nodes, {"x": X, "go": np.bool_(1)}, constants={"w": sample(2, 2, 1)})
    with pytest.raises(Refused) as refusal:
        Pack(tmp_path, source)
    assert [line.split(".onnx: ")[1] for line in str(refusal.value).splitlines()[:-1]] == [
        'Relu "a": the attribute "alpha" is not supported',
        'Conv "b": the attribute "ceil_mode" is not supported',
        'Neg "c": the attribute "twice" is not supported',
        'Invented "y": unsupported op Invented',
    ]


@pytest.mark.parametrize(
    "extra", [{"consumed_inputs": [0]}, {"broadcast": 1}, {"_output_shapes": "?"}, {"__id": 7}]
)
def test_an_exporters_harmless_attribute_is_passed_over(tmp_path, extra):
    source = model([node("Add", "x x", **extra)], {"x": X}, opset=6)
    assert_close(Pack(tmp_path, source).run(X), [X + X])


def test_broadcasting_along_an_axis_is_refused(tmp_path):
    source = model([node("Add", "x b", broadcast=1, axis=1)], {"x": X, "b": sample(2)}, opset=6)
    with pytest.raises(Refused, match='the attribute "axis" is not supported'):
        Pack(tmp_path, source)


def test_attributes_of_and_in_a_users_op_are_checked(tmp_path):
    library = tmp_path / "ops.kop"
    library.write_text("op Mine<T>(x: T[...]) -> (y: T[...]) { y = Softmax(x, axes = 1) }")
    for attributes, name in [({"gain": 2.0}, "gain"), ({}, "axes")]:
        source = model([node("Mine", "x", domain="mine", **attributes)], {"x": X})
        with pytest.raises(Refused, match=f'the attribute "{name}" is not supported'):
            Pack(tmp_path, source, library)


def test_a_newer_opset_is_read_for_settled_ops(tmp_path):
    source = model([node("Relu", "x", "a"), node("Softmax", "a")], {"x": X}, opset=33)
    weights = np.exp(np.maximum(X, 0))
    assert_close(Pack(tmp_path, source).run(X), [weights / weights.sum(-1, keepdims=True)])


def test_a_newer_opset_is_refused_for_each_young_op(tmp_path):
    young = {s.name for s in onnx.defs.get_all_schemas() if not s.domain}
    young = {op for op in young if not onnx.defs.has(op, 20)}
    nodes = [helper.make_node(op, ["x"], [op]) for op in young]
    with pytest.raises(Refused) as refusal:
        Pack(tmp_path, model(nodes, {"x": X}, "x", opset=30))
    for op in young:
        assert f'{op} "{op}": opset 30 may have changed this op' in str(refusal.value)


@pytest.mark.parametrize(
    ("op", "options", "settings", "name"),
    [
        ("L2_NORMALIZATION", "L2Norm", {"fusedActivationFunction": 1}, "activation"),
        ("CONCATENATION", "Concatenation", {"fusedActivationFunction": 3}, "activation"),
        ("FULLY_CONNECTED", "FullyConnected", {"weightsFormat": 1}, "weights_format"),
        ("FULLY_CONNECTED", "FullyConnected", {"quantSpec": [1]}, "quant_spec"),
        (
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            "UnidirectionalSequenceLSTM",
            {"diagonalRecurrentTensors": True},
            "diagonal_recurrent_tensors",
        ),
        # A table that kpack does not know stands in for a field from a later schema.
        ("ABS", "Unique", {"idxOutType": 4}, "field 0"),
    ],
)
def test_a_tflite_option_is_refused_by_name(tmp_path, op, options, settings, name):
    x = Tensor(np.float32, (2, 3))
    path = write_model(tmp_path / "op.tflite", op, [x], [x], options, **settings)
    with pytest.raises(Refused, match=f'{op} "0": the option "{name}" is not supported'):
        Pack(tmp_path, path)
