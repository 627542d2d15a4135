import array
import collections
import copy
import gc
import tracemalloc

import kpack
import ml_dtypes
import numpy as np
import pytest
from harness import ROOT, assert_close, model, node, onnx_runtime, sample

A, B = sample(2, 4), sample(2, 4, seed=1)


@pytest.fixture
def add(add_pack):
    return kpack.Session(add_pack)


def session_of(folder, source, **options):
    return kpack.Session(kpack.compile(source, folder / "model.kpack", **options))


class OnlyDlpack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def misaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def test_session_describes_its_entry(add):
    assert add.entry == "add"
    assert add.inputs == tuple((name, np.float32, ("batch", 4), (8, 4)) for name in "ab")
    assert add.outputs == (("y", np.float32, ("batch", 4), (8, 4)),)
    assert "a: float32['batch', 4]" in repr(add)


def test_outputs_are_in_the_entrys_order_and_outlive_later_runs_and_the_session(tmp_path):
    source = model([node("Neg", "x", "z"), node("Abs", "x", "a")], {"x": A}, "z x a")
    with session_of(tmp_path, source) as session:
        first = session.run({"x": A})
        session.run({"x": B})
    gc.collect()
    assert list(first) == ["z", "x", "a"]
    assert_close(list(first.values()), [-A, A, abs(A)], 0, 0)
    assert all(y.flags.owndata and y.flags.writeable for y in first.values())


def test_shapes_may_change_from_run_to_run_and_after_a_refusal(add):
    for rows in (2, 8, 9, 8, 1, 0, 1):
        x = sample(rows, 4)
        if 1 <= rows <= 8:
            np.testing.assert_array_equal(add.run({"b": x, "a": x})["y"], x + x)
            continue
        for _ in range(2):
            with pytest.raises(kpack.ArgumentError, match=f'"batch" is {rows}'):
                add.run({"a": x, "b": x})


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: x.view(np.recarray),
        lambda x: memoryview(array.array("f", x.ravel())).cast("B").cast("f", x.shape),
        lambda x: OnlyDlpack(np.asfortranarray(x)),
        misaligned,
        np.ndarray.tolist,
    ],
)
def test_any_form_of_an_array_gives_the_same_result(add, form):
    np.testing.assert_array_equal(add.run({"a": form(A), "b": B})["y"], A + B)


def test_any_mapping_and_a_broadcast_view_will_do(add):
    inputs = collections.UserDict(a=np.broadcast_to(A[0], (2, 4)), b=B)
    np.testing.assert_array_equal(add.run(inputs)["y"], A[0] + B)


@pytest.mark.parametrize("form", [np.asarray, memoryview, OnlyDlpack])
def test_a_dense_input_is_not_copied(tmp_path, form):
    x = np.ones(1 << 18, np.float32)
    session = session_of(tmp_path, model([node("ReduceSum", "x")], {"x": x}))
    tracemalloc.start()
    total = session.run({"x": form(x)})["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == x.size and peak < x.nbytes / 8


def test_every_dtype_passes_in_and_out(tmp_path):
    dtypes = [*map(np.dtype, "?bhiqBHIQefd"), np.dtype(ml_dtypes.bfloat16)]
    inputs = {dtype.name: np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes}
    nodes = [node("Transpose", name, f"{name}.T") for name in inputs]
    session = session_of(tmp_path, model(nodes, inputs, " ".join(f"{n}.T" for n in inputs)))
    for given in (inputs, {name: np.asfortranarray(x) for name, x in inputs.items()}):
        assert_close(list(session.run(given).values()), [x.T for x in inputs.values()], 0, 0)


def test_scalars_empty_arrays_and_no_inputs(tmp_path):
    inputs = {"n": np.int64(3), "e": np.zeros((0, 2), np.float32)}
    source = model([node("Neg", "n", "m"), node("Neg", "e", "f")], inputs, "m f")
    session = session_of(tmp_path, source)
    for n in (np.int64(3), np.array(3), 3):
        assert_close(list(session.run(inputs | {"n": n}).values()), [np.int64(-3), inputs["e"]])
    for n in (2.5, 2**63, float("nan")):
        with pytest.raises(kpack.ArgumentError, match='input "n"'):
            session.run(inputs | {"n": n})
    constant = session_of(tmp_path, model([node("Neg", "c")], constants={"c": A}))
    np.testing.assert_array_equal(constant.run({})["y"], -A)


def test_an_output_whose_size_depends_on_values_has_that_size(tmp_path):
    session = session_of(tmp_path, model([node("NonZero", "x")], {"x": A}))
    assert session.outputs[0].max_shape == (2, 8)
    masks = [A * (A > 0), A * 0, A]
    results = [session.run({"x": x})["y"] for x in masks]
    assert_close(results, [np.array(np.nonzero(x)) for x in masks])


@pytest.mark.parametrize("threads, streams", [(2, 1), (1, 2), (3, 2)])
def test_threads_and_streams_give_the_reference_result(tmp_path, threads, streams):
    x, weights = sample(64, 96), {"v": sample(96, 96, seed=1), "w": sample(96, 96, seed=2)}
    nodes = [node("MatMul", "x v", "p"), node("MatMul", "x w", "q"), node("Mul", "p q")]
    source = model(nodes, {"x": x}, "y", weights)
    pack = kpack.compile(source, tmp_path / "m.kpack", streams=streams)
    session = kpack.Session(pack, None, threads)
    for _ in range(2):
        assert_close([session.run({"x": x})["y"]], onnx_runtime(source, x))
        session.reset()


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"a": A}, 'input "b" is missing'),
        ({"a": A, "c": B}, 'no input "c".*"b" is missing\n.*"a", "b"'),
        ({"a": A, "b": B, 3: B}, "no input 3"),
        ({"a": A, "b": B.astype(np.float64)}, '"b" has the dtype float64, expected float32'),
        ({"a": A, "b": B.view(np.int32)}, '"b" has the dtype int32'),
        ({"a": A, "b": None}, '"b" has the dtype object'),
        ({"a": A, "b": "text"}, '"b" has the dtype <U4'),
        ({"a": A, "b": [[1], [2, 3]]}, '"b" is not an array'),
        ({"a": A, "b": B[0]}, '"b" has a shape of rank 1, expected 2'),
        ({"a": A, "b": B.reshape((1,) * 30 + (2, 4))}, '"b" has a shape of rank 32'),
        ({"a": A, "b": B[:, :3]}, '"b" has the wrong shape: dim 1 is 3, expected 4'),
        ({"a": A, "b": B[:1]}, r'disagree on dim "batch".*\n.*\n.*"b" has the shape \[1, 4\]'),
        ({"a": np.broadcast_to(A[0], (2**55, 4)), "b": B}, "outside its range 1..8"),
    ],
)
def test_a_wrong_input_is_named_and_the_session_goes_on(add, inputs, message):
    with pytest.raises(kpack.ArgumentError, match=message):
        add.run(inputs)
    np.testing.assert_array_equal(add.run({"a": A, "b": B})["y"], A + B)


def test_inputs_must_be_named(add):
    for inputs in ([A, B], None):
        with pytest.raises(TypeError, match='mapping from the names "a", "b"'):
            add.run(inputs)


@pytest.mark.parametrize("size", [2**26, 2**30, 2**31, 2**40])
def test_shapes_too_large_for_memory_are_errors(tmp_path, size):
    inputs = {"a": ("float32", ["m", 1]), "b": ("float32", ["n"])}
    session = session_of(tmp_path, model([node("Add", "a b")], inputs))
    # Untouched zeros take no memory.
    column = np.zeros((size, 1), "f") if size < 2**28 else np.broadcast_to(A[0, 0], (2**50, 1))
    with pytest.raises((MemoryError, kpack.Error)):
        session.run({"a": column, "b": np.broadcast_to(column[0], size)})
    assert session.run({"a": A[:, :1], "b": B[0]})["y"].shape == (2, 4)


def test_an_entry_is_chosen_by_name(tmp_path):
    sources = [model([node(op, "x")], {"x": A}) for op in ("Neg", "Abs")]
    pack = kpack.compile(sources, tmp_path / "two.kpack")
    np.testing.assert_array_equal(kpack.Session(pack, "two_1").run({"x": A})["y"], abs(A))
    for entry in (None, "", "three"):
        with pytest.raises(kpack.ArgumentError, match=r'two\.kpack: .* from "two", "two_1"'):
            kpack.Session(pack, entry)


def test_a_pack_may_be_bytes(add_pack):
    session = kpack.Session(add_pack.read_bytes())
    gc.collect()
    np.testing.assert_array_equal(session.run({"a": A, "b": B})["y"], A + B)


def test_a_pack_that_cannot_be_used_is_refused_by_name(tmp_path):
    source = model([node("Add", "x c")], {"x": A}, "y", {"c": B})
    whole = kpack.compile(source, tmp_path / "m.kpack").read_bytes()
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :]):
            with pytest.raises(kpack.Error):
                kpack.Session(damaged)
    for path in (tmp_path / "missing.kpack", tmp_path, ROOT / "README.md"):
        with pytest.raises(kpack.Error, match=path.name):
            kpack.Session(path)
    with pytest.raises(kpack.TargetError, match="cortex-m4"):
        session_of(tmp_path, source, target="cortex-m4")


def test_bad_arguments_are_refused(add_pack):
    for threads in (0, -1, 2**70):
        with pytest.raises(kpack.ArgumentError, match="threads"):
            kpack.Session(add_pack, threads=threads)
    with pytest.raises(kpack.ArgumentError, match="zero byte"):
        kpack.Session(f"{add_pack}\0.txt")
    for arguments in ([None], [3], [add_pack, None, 1.5]):
        with pytest.raises(TypeError):
            kpack.Session(*arguments)


def test_a_closed_or_half_made_session_raises(add):
    with pytest.raises(TypeError, match="open its pack again"):
        copy.copy(add)
    add.close()
    add.close()
    for session in (add, kpack.Session.__new__(kpack.Session)):
        assert "closed" in repr(session)
        for action in (lambda s: s.run({"a": A, "b": B}), kpack.Session.reset):
            with pytest.raises(kpack.Error, match="closed"):
                action(session)


def test_names_need_not_be_utf8(tmp_path):
    source = model([node("Neg", "x?", "é")], {"x?": A}, "é").SerializeToString()
    (tmp_path / "m.onnx").write_bytes(source.replace(b"x?", b"x\xff"))
    session = session_of(tmp_path, tmp_path / "m.onnx")
    np.testing.assert_array_equal(session.run({"x\udcff": A})["é"], -A)
    with pytest.raises(kpack.ArgumentError, match=r"x\\xff"):
        session.run({"x\udcff": A[0]})


def test_quantised_edges_have_scales_and_may_share_the_arena(tmp_path):
    x = sample(2, 3, dtype=np.int8)
    nodes = [node("DequantizeLinear", "x s z", "real"), node("QuantizeLinear", "real each")]
    constants = {"s": np.float32(0.5), "z": np.int8(-7), "each": np.float32([1, 2, 0.25])}
    source = model(nodes, {"x": x}, "y real", constants)
    session = session_of(tmp_path, source, share_io=True)
    edges = [(t.scale, t.zero_point, t.quantized_axis) for t in session.inputs + session.outputs]
    assert edges == [(0.5, -7, None), ((1, 2, 0.25), (0, 0, 0), 1), (None, None, None)]
    given = x.copy()
    assert_close(list(session.run({"x": given}).values()), onnx_runtime(source, x))
    np.testing.assert_array_equal(given, x)
