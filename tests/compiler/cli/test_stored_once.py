"""A pack holds each weight once, however many kernels, entries and variants read it."""

import numpy as np
import onnx
import pytest
from harness import (
    Pack,
    Refused,
    assert_close,
    check,
    kpack,
    model,
    node,
    onnx_runtime,
    runnable_targets,
    sample,
)

F32 = np.float32
WEIGHTS = {"w": sample(200, 1000), "v": sample(1000, 384), "b": sample(3)}
DENSE = model(
    [node("MatMul", "x w", "h"), node("Relu", "h", "r"), node("MatMul", "r v")],
    {"x": (F32, ["rows", 200])},
    constants=WEIGHTS,
)
ROWS = {"one": 1, "few": 4, "many": 60}


def saved(folder, source, names):
    for name in names:
        onnx.save(source, folder / f"{name}.onnx")
    return [folder / f"{name}.onnx" for name in names]


def assert_holds_once(pack, *weights):
    constants = {
        variant["constant_bytes"]
        for entry in pack.inspect()["entries"]
        for variant in entry["variants"]
    }
    assert len(constants) == 1
    assert constants.pop() < 1.1 * sum(each.nbytes for each in weights)


def assert_entries_run(pack, rows):
    for name, count in rows.items():
        x = sample(count, 200)
        assert_close(pack.run(x, flags=["--entry", name]), onnx_runtime(DENSE, x))


@pytest.mark.parametrize("order", [list, reversed])
def test_entries_of_different_shapes_share_their_weights(tmp_path, order):
    first, *others = saved(tmp_path, DENSE, list(order(ROWS)))
    dims = ["--dim", "rows=1..99", "--dim", "one:rows=1", "--shape", "few:x=4x200"]
    pack = Pack(tmp_path, first, *others, *dims)
    shapes = {entry["name"]: entry["inputs"][0]["shape"] for entry in pack.inspect()["entries"]}
    assert (shapes["one"], shapes["few"]) == ([1, 200], [4, 200])
    assert_entries_run(pack, ROWS)
    assert_holds_once(pack, *WEIGHTS.values())


def test_variants_share_their_weights(tmp_path):
    targets = ["x86-64-v4", "aarch64", "x86-64-v3", "x86-64-v2"]
    pack = Pack(tmp_path, DENSE, "--dim", "rows=24", *(f"--target={name}" for name in targets))
    assert_holds_once(pack, *WEIGHTS.values())
    x = sample(24, 200)
    assert_close(
        pack.run(x, flags=[] if runnable_targets() else ["--emulate"]), onnx_runtime(DENSE, x)
    )


def test_link_shares_weights_between_shapes_and_between_models(tmp_path):
    rows = {"one": 1, "many": 60}
    for path in saved(tmp_path, DENSE, rows):
        kpack("compile", path, "--dim", f"rows={rows[path.stem]}", "-o", path.with_suffix(".kpack"))
    nodes = [node("Mul", "x b", "z"), node("MatMul", "h v")]
    other = model(nodes, {"x": sample(3), "h": sample(12, 1000)}, "z y b", WEIGHTS)
    pack = Pack(tmp_path, other)
    kpack("link", tmp_path / "one.kpack", pack.path, tmp_path / "many.kpack", "-o", pack.path)
    assert_holds_once(pack, *WEIGHTS.values())
    assert_entries_run(pack, rows)
    inputs = sample(3), sample(12, 1000)
    assert_close(pack.run(*inputs, flags=["--entry", "model"]), onnx_runtime(other, *inputs))


def test_a_dim_that_has_an_entry_in_its_name_keeps_its_meaning(tmp_path):
    source = model([node("Add", "x z")], {"x": (F32, ["model:n", 1]), "z": (F32, [1, "n"])})
    inputs = Pack(tmp_path, source, "--dim", "model:n=3").inspect()["entries"][0]["inputs"]
    assert inputs[0]["shape"] == [3, 1]
    assert inputs[1]["shape"] != [1, 3]


def test_a_dim_that_its_entry_lacks_is_refused(tmp_path):
    onnx.save(model([node("Relu", "x")], {"x": (F32, ["n"])}), tmp_path / "relu.onnx")
    with pytest.raises(Refused, match=r'"relu:rows", but there is no such .* relu:n'):
        Pack(tmp_path, DENSE, tmp_path / "relu.onnx", "--dim", "relu:rows=1")


HEADS = {
    "transposed by a node": [node("Transpose", "table", "t"), node("MatMul", "h t")],
    "transposed by Gemm": [node("Gemm", "h table", transB=1)],
    "an equal copy": [node("Gemm", "h equal", transB=1)],
    "a transposed copy": [node("MatMul", "h turned")],
}


def language_model(head, table, turned):
    nodes = [node("Gather", "table ids", "e"), node("Tanh", "e", "h"), *head]
    constants = {"table": table, "equal": table, "turned": turned}
    return model(nodes, {"ids": (np.int64, ["n"])}, "y e", constants)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("dtype", [F32, np.float16])
def test_embeddings_are_read_from_the_last_layer(tmp_path, head, dtype):
    table = sample(1003, 50, dtype=dtype)
    source = language_model(HEADS[head], table, table.T)
    pack = check(tmp_path, source, [[5]], [[*range(1003), -1, -1003]])
    assert_holds_once(pack, table)
    with pytest.raises(Refused, match="out of range"):
        pack.run(np.int64([1003]))


def test_embeddings_that_differ_in_one_value_stay_apart(tmp_path):
    table = sample(1003, 50)
    turned = table.T.copy()
    turned[-1, -1] += 1
    check(tmp_path, language_model(HEADS["a transposed copy"], table, turned), [[0, 1002]])


def convolutions(layers, channels, side):
    nodes = [node("Conv", f"t{i} w{i}", f"t{i + 1}", pads=[1] * 4) for i in range(layers)]
    weights = {f"w{i}": sample(channels, channels, 3, 3, seed=i) / 48 for i in range(layers)}
    source = model(nodes, {"t0": (F32, ["batch", channels, side, side])}, f"t{layers}", weights)
    return source, sum(each.nbytes for each in weights.values())


def test_winograd_enlarges_large_weights_without_limit_only_if_asked(tmp_path):
    source, size = convolutions(2, 256, 8)
    inputs = [sample(16, 256, 8, 8)]
    sizes = [
        check(tmp_path, source, inputs, flags=["--dim", "batch=16", *flags]).variant()[
            "constant_bytes"
        ]
        for flags in ([], ["--full-winograd"])
    ]
    assert size < sizes[0] <= size + 2**23 < 3 * size < sizes[1]


def test_entries_share_the_weights_that_winograd_has_transformed(tmp_path):
    source, size = convolutions(1, 128, 4)
    many, one = saved(tmp_path, source, ["many", "one"])
    pack = Pack(tmp_path, many, one, "--dim", "many:batch=64", "--dim", "one:batch=1")
    assert pack.variant()["constant_bytes"] < 4.1 * size
    x = sample(1, 128, 4, 4)
    assert_close(pack.run(x, flags=["--entry", "one"]), onnx_runtime(source, x))
