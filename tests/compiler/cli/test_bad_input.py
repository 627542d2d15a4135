"""Bad input gives exit 1 and names the cause; bad usage gives exit 2; nothing is lost."""

import json
import resource
import subprocess

import numpy as np
import pytest
from harness import (
    BUILD,
    ROOT,
    Pack,
    Refused,
    assert_close,
    described,
    kpack,
    model,
    node,
    sample,
    single_op,
)

X = sample(2, 3)
RELU = single_op("Relu", [X], [X])
SAMPLE = ROOT / "samples/classify.json"


def relu_of(**keys):
    return json.dumps([single_op("Relu", [described(X, **keys)], [X])])


BAD_JSON = [
    ("", "malformed JSON"),
    (json.dumps([RELU], indent=1)[:-30], r"line \d+, column \d+"),
    ("[" * 100_000, "nests past the limit"),
    ('[\r{"op":\r  1e999}]', "line 3, column 7: number overflow"),
    ('\ufeff[{"op": "é",}]', "line 1, column 13"),
    (
        '[{"compile_flag": {}},\r\n {"op": "Relu", "input_desc": [\r\n  {"type": 1}]}]',
        '"type" must be a string, but it is 1\n  in the object at line 3, column 3',
    ),
    (json.dumps(RELU), "expected a list"),
    ('[{"op": "Relu"}]', r'op 0 \(Relu\): "input_desc" is missing'),
    (relu_of(shape="2x3"), '"shape" must be a list'),
    (relu_of(shape=[2.5]), "must be a 64-bit integer"),
    (relu_of(shape=[2**40, 2**40]), "overflows"),
    (relu_of(shape=[1] * 17), "rank 17 is past the limit"),
    (relu_of(shape=[-1, 3]), "one range for each -1"),
    (relu_of(shape=[3, 2]), r"declared with the shape \[2, 3\], but the op gives \[3, 2\]"),
    (relu_of(type="complex64"), 'type "complex64" is not supported'),
    (relu_of(type="int32"), "declared float32, but the op gives int32"),
    (relu_of(format="NHCW"), 'format "NHCW"'),
    (relu_of(is_const=True, const_value=[1]), "needs 6 values, but it has 1"),
    (
        json.dumps([single_op("GatherV2D", [X, X], [X], axis=0)]),
        r'no kernel takes \(float32, float32\)\n  input 1 "indices" must be int32 or int64',
    ),
    (json.dumps([single_op("TransposeD", [X], [X], perm=[0, 5])]), "axis 5 is out of range"),
    (json.dumps([single_op("Adds", [X], [X])]), 'attribute "value" is missing'),
    (json.dumps([RELU | {"name": "twin"}] * 2), 'two entries are named "twin"'),
    (
        json.dumps([RELU | {"op": "Foo"}, RELU | {"op": "Bar"}]),
        r"(?s)unsupported op Foo.*unsupported op Bar",
    ),
]


@pytest.mark.parametrize(("text", "message"), BAD_JSON, ids=range(len(BAD_JSON)))
def test_bad_json_is_refused_and_the_old_output_stays(tmp_path, text, message):
    (tmp_path / "ops.json").write_text(text)
    (tmp_path / "out.kpack").write_text("old")
    with pytest.raises(Refused, match=message):
        kpack("compile", "ops.json", "-o", "out.kpack", cwd=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"ops.json", "out.kpack"}
    assert (tmp_path / "out.kpack").read_text() == "old"


def test_json_as_people_save_it_gives_the_same_pack(tmp_path):
    clean = Pack(tmp_path, SAMPLE).path.read_bytes()
    text = SAMPLE.read_text().replace('"float"', '"FLOAT"').replace('"ND"', '"nd"')
    text = "// Saved elsewhere\n" + text.replace('"op":', '"name": null, "op":')
    for newline in ("\r\n", "\r"):
        (tmp_path / "OPS.JSON").write_text(text, "utf-8-sig", newline=newline)
        assert Pack(tmp_path, tmp_path / "OPS.JSON").path.read_bytes() == clean


def test_kop_as_people_save_it_gives_the_same_pack_and_the_same_places(tmp_path):
    text = "# Größe\t大小\nop Twice(x: float32[4]) -> (y: float32[4]) {\n"
    text += "\xa0 let t = x\n  y = t + x\n}\n"
    path, packs = tmp_path / "OPS.KOP", set()
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")]:
        path.write_text(text, encoding, newline=newline)
        packs.add(Pack(tmp_path, path).path.read_bytes())
        path.write_text(text.replace("t + x", "t + z"), encoding, newline=newline)
        with pytest.raises(Refused, match=r'KOP:4:11: "z" is not defined\n    y = t \+ z\n'):
            Pack(tmp_path, path)
    assert len(packs) == 1


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x y")], "cycle"),
        ([node("Add", "x z")], 'tensor "z" is not defined'),
        ([node("MatMul", "x x")], r'MatMul "y": the inner dims .* but they are 3 and 2'),
        ([node("Relu", "x x")], "at most 1 inputs"),
        ([node("Softmax", "x", axis="last")], 'attribute "axis" must hold integers'),
    ],
)
def test_bad_graph_is_refused(tmp_path, nodes, message):
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, model(nodes, {"x": X}))


def test_truncated_onnx_is_refused(tmp_path):
    whole = model([node("Add", "x w")], {"x": X}, constants={"w": X}).SerializeToString()
    for size in range(0, len(whole), 7):
        (tmp_path / "cut.onnx").write_bytes(whole[:size])
        with pytest.raises(Refused, match=r"cut\.onnx: not an ONNX model"):
            Pack(tmp_path, tmp_path / "cut.onnx")


def test_full_disk_leaves_the_old_output(tmp_path):
    weights = sample(512, 512)
    pack = Pack(
        tmp_path, model([node("MatMul", "x w")], {"x": weights[0]}, constants={"w": weights})
    )
    pack.path.write_text("old")
    with pytest.raises(Refused, match="cannot write"):
        kpack(
            "compile",
            tmp_path / "model.onnx",
            "-o",
            pack.path,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, 2**18)),
        )
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "test.kpack"}
    assert pack.path.read_text() == "old"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X.T], "wrong shape: dim 0 is 3, expected 2"),
        ([X[0]], "rank 1, expected 2"),
        ([np.float64(X)], "dtype float64, expected float32"),
        ([], 'input "input_0" is missing'),
        ([X, X], "got 2 inputs, but the entry takes 1"),
    ],
)
def test_wrong_input_is_refused(tmp_path, inputs, message):
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, [RELU]).run(*inputs)


def test_npy_in_any_order_reads_the_same_and_a_short_one_is_refused(tmp_path):
    pack, path = Pack(tmp_path, [RELU]), tmp_path / "x.npy"
    for form in (X, np.asfortranarray(X), X.astype(">f4")):
        np.save(path, form)
        kpack("run", pack.path, "--input", f"input_0={path}", "--output-dir", tmp_path / "out")
        assert_close([np.load(tmp_path / "out/output_0.npy")], [np.maximum(X, 0)])
    whole = path.read_bytes()
    for size in (0, 11, 40, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(Refused, match=r"x\.npy"):
            pack.run(path)


@pytest.mark.parametrize("command", ["verify", "run", "bench"])
def test_damaged_pack_is_refused(tmp_path, command):
    path = Pack(tmp_path, SAMPLE).path
    whole = path.read_bytes()
    flipped = whole[:-1] + bytes([whole[-1] ^ 1])
    for contents, message in [
        (whole[:-1], "truncated"),
        (whole + b"\0", "stray"),
        (flipped, "checksum"),
        (b"{}", "not a kernel pack"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(Refused, match=message):
            kpack(command, path)


@pytest.mark.parametrize(
    "flags",
    [["--target", "z80"], ["--dim", "n"], ["--dim", "n=5..2"], ["--shape", "x=1xx"], ["--fast"]],
)
def test_bad_usage_exits_with_2(tmp_path, flags):
    command = [BUILD / "kpack", "compile", SAMPLE, "-o", tmp_path / "out", *flags]
    assert subprocess.run(command, capture_output=True).returncode == 2


def test_override_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(Refused, match=r'--dim names "bacth".* there are batch'):
        Pack(
            tmp_path, model([node("Relu", "x")], {"x": (np.float32, ["batch"])}), "--dim", "bacth=2"
        )


def test_attention_with_a_scalar_past_is_refused(tmp_path):
    inputs = {"x": sample(1, 2, 3, 4), "past": sample()}
    with pytest.raises(Refused, match="rank"):
        Pack(tmp_path, model([node("Attention", "x x x _ past past")], inputs, opset=23))
