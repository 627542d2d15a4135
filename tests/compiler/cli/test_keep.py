"""--keep returns tensors of the source model."""

import numpy as np
import onnx
import pytest
from harness import ROOT, Pack, Refused, assert_close, graph, model, node, onnx_runtime, sample

X = sample(1, 3, 8, 8)
WEIGHTS = {"w": sample(16, 3, 3, 3), "v": sample(4, 16, 1, 1)}
NODES = [
    node("Conv", "x w", "conv:0"),
    node("Relu", "conv:0", "relu"),
    node("Conv", "relu v"),
    node("Shape", "relu", "unused"),
]


def keeping(*names):
    return [word for name in names for word in ("--keep", name)]


def output_names(pack):
    return [[output["name"] for output in entry["outputs"]] for entry in pack.inspect()["entries"]]


def test_fused_folded_and_unused_tensors_follow_the_outputs_in_the_source_layout(tmp_path):
    kept = ["relu", "conv:0", "unused", "x", "w"]
    pack = Pack(tmp_path, model(NODES, {"x": X}, "y", WEIGHTS), *keeping(*kept, "y", "relu"))
    assert output_names(pack) == [["y", *kept]]
    expected = onnx_runtime(model(NODES, {"x": X}, "y relu conv:0 unused", WEIGHTS), X)
    assert_close(pack.run(X), [*expected, X, WEIGHTS["w"]])


def test_a_name_applies_to_every_entry_that_has_it_or_to_the_one_named(tmp_path):
    source = model(NODES, {"x": X}, "y", WEIGHTS)
    onnx.save(source, tmp_path / "conv.onnx")
    pack = Pack(tmp_path, source, tmp_path / "conv.onnx", *keeping("conv:0", "conv:relu"))
    assert output_names(pack) == [["y", "conv:0"], ["y", "conv:0", "relu"]]


def test_a_single_op_may_return_its_input(tmp_path):
    pack = Pack(tmp_path, ROOT / "samples/add.json", "--keep", "input_0")
    x = sample(*pack.inspect()["entries"][0]["inputs"][0]["shape"], dtype=np.int32)
    x = x.astype(pack.inspect()["entries"][0]["inputs"][0]["dtype"])
    assert_close(pack.run(x, x), [x + x, x])


def test_an_unknown_name_is_refused_with_the_nearest(tmp_path):
    with pytest.raises(Refused, match=r'"ReLU".*no such tensor\n.*nearest names are "relu"'):
        Pack(tmp_path, model(NODES, {"x": X}, "y", WEIGHTS), "--keep", "ReLU")


def test_a_tensor_inside_a_subgraph_is_refused_with_its_node(tmp_path):
    branch = graph([node("Neg", "x", "inner")], outputs="inner")
    choice = node("If", "c", then_branch=branch, else_branch=branch)
    with pytest.raises(Refused, match='"inner", which lies inside If "y"'):
        Pack(tmp_path, model([choice], {"c": np.array(True), "x": X}), "--keep", "inner")
