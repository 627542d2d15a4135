"""What the code of a pack may assume of its caller, and how large it may be."""

import re

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, model, node, sample


def assembly(folder, source, target):
    return Pack(folder, source, "--target", target, "--emit", "asm").path.read_text()


def test_single_precision_code_leaves_the_callers_doubles_alone(tmp_path):
    nodes = [node("Conv", "x w", "c", pads=[1] * 4), node("Erf", "c", "e"), node("Sin", "e")]
    x, w = sample(1, 4, 12, 12), sample(16, 4, 3, 3)
    listing = assembly(tmp_path, model(nodes, {"x": x}, constants={"w": w}), "rv32imafc")
    assert "fmadd.s" in listing and not re.search(r"\bfs\d+\b", listing)


@pytest.mark.parametrize(("target", "mark"), [("x86-64-v2", "endbr64"), ("aarch64", "hint\t#34")])
def test_kernel_starts_with_a_landing_pad(tmp_path, target, mark):
    listing = assembly(tmp_path, model([node("Relu", "x")], {"x": sample(9)}), target)
    assert re.search(r"(?m)^kernel_0:.*\n(?:\S.*\n)*\t(.*)", listing)[1] in (mark, "bti\tc")


def test_aarch64_code_past_a_mebibyte_reaches_its_constants(tmp_path):
    count = 180
    nodes = [node("Tanh", "wide", "first")]
    inputs = {"wide": sample(5, dtype=np.float64)}
    for i in range(count):
        inputs[f"x{i}"] = sample(17 + i)
        nodes += [node("Pow", f"x{i} x{i}", f"p{i}"), node("Sin", f"p{i}", f"y{i}")]
    inputs = {name: np.abs(x) for name, x in inputs.items()}
    source = model(nodes, inputs, " ".join(["first", *(f"y{i}" for i in range(count))]))
    pack = Pack(tmp_path, source, "--target", "aarch64")
    assert pack.path.stat().st_size > 1_200_000
    wide, *others = inputs.values()
    expected = [np.tanh(wide), *(np.sin(x**x) for x in others)]
    assert_close(pack.run(*inputs.values(), flags=["--emulate"]), expected)


def test_constant_too_large_for_32_bits_is_refused(tmp_path):
    nodes = [node("Range", "zero count one", "table"), node("Gather", "table i", "a")]
    nodes += [node("Gather", "table j", "b"), node("Add", "a b")]
    constants = {"zero": np.float64(0), "count": np.float64(280e6), "one": np.float64(1)}
    source = model(nodes, {"i": np.int64([1, 2]), "j": np.int64([1, 2])}, constants=constants)
    with pytest.raises(Refused, match="32-bit target"):
        Pack(tmp_path, source, "--target", "cortex-m4")


@pytest.mark.parametrize(("target", "width"), [("native", 19), ("native", "w"), ("cortex-m4", 19)])
def test_concat_of_hundreds_of_parts_has_each_in_its_place(tmp_path, target, width):
    order = [i * 7 % 200 for i in range(200)]
    nodes = [node("Slice", f"x at{i} at{i + 1}", f"row{i}") for i in range(200)]
    nodes += [
        node("Gather", "x i", "picked"),
        node("Concat", " ".join([*(f"row{i}" for i in order), "picked"]), axis=0),
    ]
    constants = {f"at{i}": np.int64([i]) for i in range(201)}
    x, index = sample(200, 19), np.int64([3])
    source = model(nodes, {"x": (np.float32, [200, width]), "i": index}, constants=constants)
    pack = Pack(tmp_path, source, "--target", target)
    flags = ["--threads", 2] if target == "native" else ["--emulate"]
    assert_close(pack.run(x, index, flags=flags), [x[[*order, 3]]], rtol=0, atol=0)
    with pytest.raises(Refused, match="out of range"):
        pack.run(x, np.int64([200]), flags=flags)
