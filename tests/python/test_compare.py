import sys

import kpack
import numpy as np
import onnx
import pytest
from harness import assert_close, graph, model, node, sample, shared
from kpack import comparison
from tflite_models import Graph, Tensor

X, W = sample(2, 4), sample(4, 3)
LAYERS = [node("MatMul", "x w", "p"), node("Relu", "p", "r"), node("Softmax", "r")]


def layers():
    return model(LAYERS, {"x": ("float32", ["batch", 4])}, "y", {"w": W})


def compare_with(monkeypatch, source, stand_in, inputs, **options):
    """kpack is given another model than the reference is, as if it had miscompiled it."""

    def miscompile(_, output, **flags):
        return kpack.compile(stand_in(flags["keep"]), output, **flags)

    monkeypatch.setattr(comparison, "compile", miscompile)
    return kpack.compare(source, inputs, **options)


@pytest.mark.parametrize("target", ["native", "cortex-m4"])
def test_each_tensor_has_a_row_with_both_values(tmp_path, target):
    onnx.save(layers(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    rows = kpack.compare(tmp_path / "m.onnx", {"x": np.asfortranarray(X)}, target=target)
    assert [(row.name, row.op) for row in rows] == [
        ("p", "MatMul"),
        ("r", "Relu"),
        ("y", "Softmax"),
    ]
    assert_close([rows[0].value, rows[0].reference], [X @ W, X @ W])
    assert rows.first_mismatch is None and all(row.relative_error < 1e-6 for row in rows)
    assert str(rows).endswith("All 3 tensors match ONNX Runtime.")


def test_the_first_tensor_that_differs_is_named_with_its_worst_element(monkeypatch):
    wrong = model([LAYERS[0], node("Abs", "p", "r"), LAYERS[2]], {"x": X}, "y", {"w": W})
    rows = compare_with(monkeypatch, layers(), lambda _: wrong, {"x": X})
    assert [row.matches for row in rows] == [True, False, False]
    product, row = X @ W, rows.first_mismatch
    assert row.worst == np.unravel_index(product.argmin(), product.shape)
    assert row.error == pytest.approx(-product.min())
    assert row.relative_error == pytest.approx(-product.min() / product.max())
    assert 'first parts from ONNX Runtime at "r" (Relu)' in str(rows)


def test_a_fault_that_keeping_tensors_would_hide_shows_in_the_outputs(monkeypatch):
    fused = model([*LAYERS[:2], node("Neg", "r")], {"x": X}, "y", {"w": W})
    rows = compare_with(monkeypatch, layers(), lambda kept: layers() if kept else fused, {"x": X})
    assert rows.first_mismatch.name == "y"


def test_large_integers_and_shapes_must_be_equal(monkeypatch):
    x = np.array([2**62, -(2**63)])
    source = model([node("Identity", "x"), node("Identity", "x", "z")], {"x": x}, "y z")
    nodes = [node("Add", "x one"), node("Concat", "x x", "z", axis=0)]
    wrong = model(nodes, {"x": x}, "y z", {"one": [1, 0]})
    y, z = rows = compare_with(monkeypatch, source, lambda _: wrong, {"x": x})
    assert (y.matches, y.error, y.worst) == (False, 1, (0,))
    assert (z.matches, z.error, z.worst) == (False, np.inf, None)
    del rows[0]
    assert "it is int64[4], against int64[2]" in str(rows)


def test_the_first_nan_or_infinity_is_shown_and_matches_only_its_like(monkeypatch):
    x = np.float32([[1, 0], [-1, 2]])
    source = model([node("Log", "x", "l"), node("Sqrt", "x", "s"), node("Add", "l s")], {"x": x})
    rows = kpack.compare(source, {"x": x})
    assert [row.first_nonfinite for row in rows] == [(0, 1), (1, 0), (0, 1)]
    assert rows.first_mismatch is None
    assert "kpack -inf at [0, 1], ONNX Runtime -inf at [0, 1]" in str(rows)
    root, plain = (model([node(op, "x")], {"x": x}) for op in ("Sqrt", "Abs"))
    (row,) = compare_with(monkeypatch, plain, lambda _: root, {"x": x}, tolerance=10)
    assert (row.matches, row.worst, row.reference_first_nonfinite) == (False, (1, 0), None)


def test_rows_follow_subgraphs_and_leave_out_what_no_output_needs():
    branch = graph([node("Neg", "a", "inner")], outputs={"inner": X})
    nodes = [
        node("Abs", "x", "a"),
        node("Exp", "x", "dead"),
        node("Constant", "", "k", value_int=1),
    ]
    nodes += [node("Cast", "k", "c", to=9), node("If", "c", then_branch=branch, else_branch=branch)]
    rows = kpack.compare(model(nodes, {"x": X}), {"x": X})
    assert [(row.name, row.matches) for row in rows] == [("a", True), ("c", True), ("y", True)]


def test_keep_limits_the_rows_and_constants_reach_both_sides():
    source = model(LAYERS, {"x": X, "w": W})
    rows = kpack.compare(source, {"x": X}, keep=["p"], const={"w": W})
    assert [(row.name, row.matches) for row in rows] == [("p", True), ("y", True)]
    with pytest.raises(kpack.ArgumentError, match='"q"'):
        kpack.compare(source, {"x": X, "w": W}, keep="q")


def test_tensors_that_overfill_a_board_are_fetched_a_few_at_a_time():
    x = sample(12_000)
    nodes = [node("Neg", f"t{i}", f"t{i + 1}") for i in range(8)]
    rows = kpack.compare(model(nodes, {"t0": x}, "t8"), {"t0": x}, target="cortex-m0plus")
    assert_close([row.value for row in rows], [-x, x] * 4, 0, 0)


@pytest.mark.parametrize("target", ["native", "cortex-m55"])
def test_tflite_tensors_with_one_name_each_have_a_row(tmp_path, target):
    x, total, y = (Tensor(np.int8, (2, 8), scale) for scale in (0.1, 0.15, 0.5))
    source = Graph([x], [y]).add("ADD", [x, x], [total], "Add").add("MUL", [total, x], [y], "Mul")
    path = source.write(tmp_path / "m.tflite")
    path.write_bytes(path.read_bytes().replace(b"\2\0\0\0t1\0", b"\2\0\0\0t0\0"))
    rows = kpack.compare(path, {"t0": x.values}, target=target)
    assert [(r.name, r.op, r.error) for r in rows] == [("t0_1", "ADD", 0), ("t2", "MUL", 0)]
    assert rows.engine == "LiteRT"


@pytest.mark.filterwarnings("ignore:.*has state")
def test_a_real_model_with_variables_has_rows(tmp_path):
    path = shared("models/tflite-field/micro_wake_word.tflite")
    (info,) = kpack.Session(kpack.compile(path, tmp_path / "m.kpack")).inputs
    rows = kpack.compare(path, {info.name: sample(*info.shape, dtype=info.dtype)})
    convolutions = [row for row in rows if "CONV" in row.op]
    assert convolutions and all(row.matches for row in convolutions)


def test_faults_are_named(monkeypatch):
    with pytest.raises(kpack.ArgumentError, match='"x" has the dtype float64'):
        kpack.compare(layers(), {"x": X.astype(np.float64)})
    with pytest.raises(kpack.ArgumentError, match=r"only \.onnx and \.tflite"):
        kpack.compare("ops.json", {})
    with pytest.raises(kpack.Error, match="ONNX Runtime cannot run the model"):
        kpack.compare(model([node("Unheard", "x")], {"x": X}), {"x": X})
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="pip install onnx onnxruntime"):
        kpack.compare(layers(), {"x": X})
