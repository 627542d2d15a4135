"""Faults that users have met in other compilers, with the answers that the specs give.

Each case runs with its inputs bound at run time and as constants, and alone and followed by an op
that can fuse with it.
"""

import numpy as np
import onnx
import pytest
from harness import Pack, Refused, assert_close, graph, kpack, model, node, runnable_targets, sample

NAN, INF = np.nan, np.inf


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def case(name, op, inputs, expected, opset=13, fixed=None, **attributes):
    """`fixed` holds further operands, which decide a shape."""
    return pytest.param(op, inputs, fixed or {}, expected, opset, attributes, id=name)


ROWS = f32([[1, 2], [3, 4], [5, 6]])
POOL = {"kernel_shape": [2], "count_include_pad": 1}
WIDE = f32([[-200, -201] + [-INF] * 1176])
CASES = [
    case(
        "pool-ceil",
        "AveragePool",
        [f32([[[2, 4, 6, 8, 10]]])],
        f32([[[3, 7, 10]]]),
        18,
        strides=[2],
        ceil_mode=1,
        **POOL,
    ),
    case(
        "pool-upper",
        "AveragePool",
        [f32([[[3, 6, 9]]])],
        f32([[[4.5, 7.5, 4.5]]]),
        19,
        auto_pad="SAME_UPPER",
        **POOL,
    ),
    case(
        "pool-lower",
        "AveragePool",
        [f32([[[3, 6, 9]]])],
        f32([[[1.5, 4.5, 7.5]]]),
        19,
        auto_pad="SAME_LOWER",
        **POOL,
    ),
    case("pad-negative", "Pad", [f32([1, 2, 3, 4])], f32([2, 3, 4, 0]), fixed={"p": i64([-1, 1])}),
    case(
        "resize-one",
        "Resize",
        [f32([[[[7]]]])],
        np.full((1, 2, 2, 1), 7, np.float32),
        fixed={"roi": f32([]), "scales": f32([]), "sizes": i64([1, 2, 2, 1])},
        mode="linear",
    ),
    case("gather-negative", "Gather", [ROWS, i64([-1, -3])], f32([[5, 6], [1, 2]])),
    case("gather-scalar", "Gather", [ROWS, i64(1)], f32([3, 4])),
    case(
        "gemm",
        "Gemm",
        [f32([[1, 2]]), f32([[1, 0], [0, 1], [1, 1]]), f32([10, 20, 30])],
        f32([[11, 22, 33]]),
        transB=1,
    ),
    case("add-rank", "Add", [f32([[[1, 2, 3]]]), f32([1, 1, 1])], f32([[[2, 3, 4]]])),
    case("matmul-empty", "MatMul", [np.zeros((0, 2), np.float32), f32([1, 2])], f32([])),
    case("sum-empty", "ReduceSum", [f32([])], f32([0])),
    case("div-toward-zero", "Div", [i64([-9, 9]), i64([2, -2])], i64([-4, -4])),
    case("div-no-trap", "Div", [i64([7, -(2**63)]), i64([0, -1])], i64([0, -(2**63)])),
    case(
        "cast-saturates",
        "Cast",
        [f32([NAN, 1e30, -INF, -1.9])],
        np.int32([0, 2**31 - 1, -(2**31), -1]),
        to=6,
    ),
    case("min-nan", "Min", [f32([NAN, 1, 20]), f32([10])], f32([NAN, 1, 10])),
    case(
        "max-nan-anywhere",
        "ReduceMax",
        [f32(np.where(np.eye(67), NAN, 1))],
        f32([NAN] * 67),
        axes=[1],
        keepdims=0,
    ),
    case(
        "softmax-far", "Softmax", [f32([[-200, -201], [0, -INF]])], f32([[0.7311, 0.2689], [1, 0]])
    ),
    case("softmax-wide", "Softmax", [WIDE], f32([[0.7311, 0.2689] + [0] * 1176])),
    case(
        "softmax-11",
        "Softmax",
        [np.zeros((1, 2, 2), np.float32)],
        np.full((1, 2, 2), 0.25, np.float32),
        11,
    ),
    case(
        "softmax-13",
        "Softmax",
        [np.zeros((1, 2, 2), np.float32)],
        np.full((1, 2, 2), 0.5, np.float32),
    ),
    case(
        "quantize-ties",
        "QuantizeLinear",
        [f32([0.5, 1.5, 2.5, -2.5, 300]), f32(1), np.int8(0)],
        np.int8([0, 2, 2, -2, 127]),
    ),
    case(
        "integer-product",
        "MatMulInteger",
        [np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)],
        np.int32([[129540]]),
    ),
    case("half-exp", "Exp", [np.float16([0, 1, -20, 12])], np.float16([1, 2.719, 0, INF])),
    case("half-log", "Log", [np.float16([1, 8, 6e-8, 0])], np.float16([0, 2.08, -16.64, -INF])),
    case("half-round", "Round", [np.float16([0.5, 1.5, -2.5, 2.7])], np.float16([0, 2, -2, 3])),
    case("half-sum", "ReduceSum", [np.ones(5000, np.float16)], np.float16([5000])),
]


@pytest.mark.parametrize("fused", [False, True], ids=["alone", "fused"])
@pytest.mark.parametrize("bound", [True, False], ids=["bound", "constant"])
@pytest.mark.parametrize(("op", "inputs", "fixed", "expected", "opset", "attributes"), CASES)
def test_op_gives_the_right_answer(
    tmp_path, op, inputs, fixed, expected, opset, attributes, bound, fused
):
    named = {f"x{i}": x for i, x in enumerate(inputs)}
    nodes = [node(op, " ".join([*named, *fixed]), "t" if fused else "y", **attributes)]
    nodes += [node("Max", "t t")] if fused else []
    source = model(
        nodes, named if bound else {}, constants=fixed if bound else fixed | named, opset=opset
    )
    # The oldest target has no FMA, VNNI or float16 instructions.
    pack = Pack(tmp_path, source, "--target", runnable_targets()[-1 if fused else 0])
    assert_close(pack.run(*(inputs if bound else [])), [expected], atol=1e-4)


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
def test_gather_reports_an_index_out_of_range(tmp_path, index):
    nodes = [node("Gather", "x i")]
    with pytest.raises(Refused, match="index is out of range"):
        Pack(tmp_path, model(nodes, {"x": ROWS, "i": i64([0])})).run(ROWS, i64([index]))
    with pytest.raises(Refused, match="index is out of range"):
        Pack(tmp_path, model(nodes, {"x": ROWS}, constants={"i": i64([index])})).run(ROWS)


def test_gather_reaches_past_two_gigabytes(tmp_path):
    rows, width = 2**21 + 2, 1024
    table = np.lib.format.open_memmap(tmp_path / "table.npy", "w+", np.uint8, (rows, width))
    table[-1] = np.arange(width) % 251
    table.flush()
    index = np.int32([rows - 1])
    pack = Pack(tmp_path, model([node("Gather", "x i")], {"x": table, "i": index}))
    assert_close(pack.run(tmp_path / "table.npy", index), [np.array(table[-1:])])


def test_external_weights_are_found_beside_the_model_and_nowhere_else(tmp_path):
    x, w = sample(3), sample(3, seed=1)
    (tmp_path / "m").mkdir()
    for path in (tmp_path / "m/w.bin", tmp_path / "w.bin"):
        path.write_bytes(bytes(12) + w.tobytes())

    def compile_with(location):
        source = model([node("Add", "x w")], {"x": x}, constants={"w": w})
        onnx.external_data_helper.set_external_data(source.graph.initializer[0], location, 12, 12)
        source.graph.initializer[0].ClearField("raw_data")
        (tmp_path / "m/model.onnx").write_bytes(source.SerializeToString())
        return Pack(tmp_path, tmp_path / "m/model.onnx")

    assert_close(compile_with("w.bin").run(x), [x + w])
    for location in ("../w.bin", "a/../../w.bin", str(tmp_path / "w.bin")):
        with pytest.raises(Refused, match="outside the model's folder"):
            compile_with(location)
    (tmp_path / "m/link.bin").symlink_to(tmp_path / "w.bin")
    with pytest.raises(Refused, match="outside the model's folder"):
        compile_with("link.bin")


def test_initializer_listed_as_an_input_is_a_constant(tmp_path):
    x = sample(3)
    pack = Pack(tmp_path, model([node("Add", "x w")], {"w": x, "x": x}, constants={"w": x}))
    assert [item["name"] for item in pack.inspect()["entries"][0]["inputs"]] == ["x"]
    assert_close(pack.run(x), [x + x])


def test_odd_names_are_kept(tmp_path):
    names = ["a/b:0", "a_b_0", 'é "%s" {}', "1=2"]
    x = sample(2)
    nodes = [onnx.helper.make_node("Sum", names[:3], names[3:], name="")]
    pack = Pack(tmp_path, model(nodes, dict.fromkeys(names[:3], x), {names[3]: None}))
    entry = pack.inspect()["entries"][0]
    assert [item["name"] for item in entry["inputs"] + entry["outputs"]] == names
    assert_close(pack.run(x, x, x), [3 * x])


def test_fused_value_that_is_an_output_is_still_written(tmp_path):
    x, w = sample(3, 5), sample(5, 4)
    nodes = [node("MatMul", "x w", "t"), node("Relu", "t", "r"), node("Add", "t r")]
    outputs = Pack(tmp_path, model(nodes, {"x": x}, "t y", {"w": w})).run(x)
    assert_close(outputs, [x @ w, x @ w + np.maximum(x @ w, 0)])


def test_results_of_two_branches_do_not_share_memory(tmp_path):
    def branch(name, op, operands):
        sides = {"then_branch": graph([node(op, operands, "t")], outputs="t")}
        return node(
            "If", "c", name, else_branch=graph([node("Neg", "x", "e")], outputs="e"), **sides
        )

    nodes = [branch("a", "Add", "x one"), branch("b", "Add", "x x"), node("Add", "a b")]
    pack = Pack(
        tmp_path, model(nodes, {"x": f32([3]), "c": np.bool_(1)}, constants={"one": f32(1)})
    )
    assert_close(pack.run(f32([3]), np.bool_(1)), [f32([10])])
    assert_close(pack.run(f32([3]), np.bool_(0)), [f32([-6])])


def test_view_outlives_the_last_direct_use_of_its_source(tmp_path):
    x = sample(4, 4)
    nodes = [
        node("MatMul", "x x", "t"),
        node("Reshape", "t shape", "view"),
        node("MatMul", "t t", "u"),
    ]
    nodes += [node("MatMul", "u u", "v"), node("Reshape", "v shape", "w"), node("Add", "view w")]
    outputs = Pack(tmp_path, model(nodes, {"x": x}, constants={"shape": i64([16])})).run(x)
    assert_close(outputs, [(x @ x + np.linalg.matrix_power(x, 8)).ravel()])


def test_same_bytes_from_any_folder_and_job_count(tmp_path):
    constants = {f"c{i}": sample(8, 8, seed=i) for i in range(20)}
    nodes = [node("Tanh", name, f"t{name}") for name in constants]
    nodes += [node("MatMul", f"x t{name}", f"m{name}") for name in constants]
    nodes += [node("Sum", " ".join(f"m{name}" for name in constants))]
    packs = set()
    for i in range(10):
        folder = tmp_path / ("f" * (i + 1))
        folder.mkdir()
        onnx.save(
            model(nodes, {"x": (np.float32, ["n", 8])}, constants=constants), folder / "m.onnx"
        )
        kpack("compile", "m.onnx", "-o", folder / "m.kpack", "--jobs", 1 + i % 3, cwd=folder)
        packs.add((folder / "m.kpack").read_bytes())
    assert len(packs) == 1


def test_long_chain_compiles_its_repeated_kernel_once(tmp_path):
    x, w = sample(2, 8), np.eye(8, dtype=np.float32)[::-1]
    nodes = [node("MatMul", f"t{i} w", f"t{i + 1}") for i in range(2000)]
    pack = Pack(tmp_path, model(nodes, {"t0": x}, "t2000", {"w": w}))
    assert pack.variant()["code_bytes"] < 2048
    assert pack.variant()["arena_bytes"] == 128
    assert_close(pack.run(x), [x])


def test_resize_moves_bools(tmp_path):
    x, scales = np.array([True, False]), np.float32([2])
    pack = Pack(tmp_path, model([node("Resize", "x _ s")], {"x": x}, constants={"s": scales}))
    assert_close(pack.run(x), [x.repeat(2)])


@pytest.mark.parametrize("count", [3, 3000])
def test_external_weights_that_are_a_git_lfs_pointer_are_named(tmp_path, count):
    source = model([node("Add", "x w")], {"x": sample(count)}, constants={"w": sample(count)})
    path = tmp_path / "m.onnx"
    onnx.save(source, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
    (tmp_path / "w.bin").write_text(pointer)
    with pytest.raises(Refused, match=r"w\.bin is a Git LFS pointer"):
        Pack(tmp_path, path)
