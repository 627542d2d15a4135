"""The op language against NumPy: its samples, its manual's examples and its errors."""

import re

import numpy as np
import onnx
import pytest
from harness import ROOT, Pack, Refused, assert_close, model, node, sample, shared, single_op
from numpy_ops import conv, softmax
from tflite_models import Tensor, write_model

LAYERS, VENDOR = ROOT / "samples/layers.kop", ROOT / "samples/vendor_ops.kop"
X, TABLE, IDS = sample(5, 18), sample(11, 18), np.int32([[3, 0, 10], [7, 7, 1]])
GATE, UP, DOWN = sample(18, 9), sample(18, 9, seed=1), sample(9, 18)


def rotary(x):
    angles = np.arange(len(x))[:, None] * 10000.0 ** (-np.arange(0, x.shape[1], 2) / x.shape[1])
    return np.complex64(x.view(np.complex64) * np.exp(1j * angles)).view(np.float32)


SAMPLES = [
    ("EmbeddingBag", [TABLE, IDS], TABLE[IDS].sum(1) * 0.5, {"scale": 0.5}),
    ("RMSNorm", [X, TABLE[0]], X / np.sqrt((X * X).mean(1, keepdims=True) + 1e-5) * TABLE[0], {}),
    ("Rotary", [X], rotary(X), {}),
    ("GatedMLP", [X, GATE, UP, DOWN], (X @ GATE / (1 + np.exp(-X @ GATE)) * (X @ UP)) @ DOWN, {}),
    (
        "CausalConv",
        [X, TABLE[:3]],
        sum(np.pad(X, [(2, 0), (0, 0)])[k : k + 5] * TABLE[k] for k in range(3)),
        {},
    ),
]


@pytest.mark.parametrize(("target", "flags"), [("native", []), ("cortex-m55", ["--emulate"])])
@pytest.mark.parametrize(
    ("op", "inputs", "expected", "attributes"), SAMPLES, ids=[row[0] for row in SAMPLES]
)
def test_sample_matches_numpy(tmp_path, op, inputs, expected, attributes, target, flags):
    pack = Pack(
        tmp_path, [single_op(op, inputs, [expected], **attributes)], LAYERS, "--target", target
    )
    assert_close(pack.run(*inputs, flags=flags), [expected])


def test_vendor_files_compile_unedited(tmp_path):
    def run(name, *inputs):
        return Pack(tmp_path, shared(f"ascend/singleop/{name}.json"), VENDOR).run(*inputs)

    a = sample(8, 16, dtype=np.int32)
    assert_close(run("AddDsl_add_op", a, a[::-1]), [a + a[::-1]])
    a, b = sample(16, 64, dtype=np.float16), sample(64, 1024, dtype=np.float16)
    assert_close(run("AddCustom_add_custom_dynamic_shape", a, a[::-1]), [a + a[::-1]])
    assert_close(run("MatmulTik_matmul_tik_op", a, b), [np.float16(np.float32(a) @ np.float32(b))])
    x, w = sample(8, 256, 7, 7, dtype=np.float16), sample(256, 256, 3, 3, dtype=np.float16)
    assert_close(run("Conv2DTik_conv2d_tik_op", x, w), [np.float16(conv(x, w))])


def written(folder, text):
    (folder / "ops.kop").write_bytes(text.encode())
    return folder / "ops.kop"


def test_examples_of_the_manual_compile_alone_and_run(tmp_path):
    first, second, third = re.findall(
        r"```kop\n(.*?)```", (ROOT / "docs/op-language.md").read_text(), re.S
    )
    a, b = np.float64(X), np.float64(X[0])
    pack = Pack(
        tmp_path,
        written(tmp_path, first),
        "--dtype",
        "T=float64",
        "--shape",
        "a=5x18",
        "--shape",
        "b=18",
    )
    assert_close(pack.run(a, b), [np.hypot(a, b)])
    pack = Pack(tmp_path, written(tmp_path, second), "--dim", "K=18", "--attr", "slope=0.25")
    assert_close(pack.run(X, GATE), [np.maximum(X @ GATE, X @ GATE / 4)])
    outputs = Pack(tmp_path, written(tmp_path, third)).run(X)
    assert_close(outputs, [X.reshape(5, 9, 2).max(2), np.int32(X.argmax(1)), softmax(X)])


def test_ranges_may_depend_on_indices(tmp_path):
    text = """op Running(x: float32[N]) -> (y: float32[N], low: int64[]) {
      y[i] = product(k < i + 1: x[k]) + min(k < N - i: x[i + k])
      let values, positions = TopK(x, [1], largest = false)
      low = positions[0]
    }"""
    x = X[0]
    expected = np.cumprod(x) + np.minimum.accumulate(x[::-1])[::-1]
    assert_close(Pack(tmp_path, written(tmp_path, text)).run(x), [expected, x.argmin()])


def test_custom_nodes_of_onnx_and_tflite_find_their_op(tmp_path):
    nodes = [node("EmbeddingBag", "table ids", "t", domain="mine", scale=2.0), node("Relu", "t")]
    source = model(nodes, {"ids": (np.int32, ["bags", 3])}, constants={"table": TABLE})
    source.opset_import.append(onnx.helper.make_opsetid("mine", 1))
    pack = Pack(tmp_path, source, LAYERS)
    assert len(pack.inspect()["entries"]) == len(pack.variant()["kernels"]) == 1
    assert_close(pack.run(IDS), [np.maximum(TABLE[IDS].sum(1) * 2, 0)])
    for bad in (11, -1):
        with pytest.raises(Refused, match="an index into table is out of range"):
            pack.run(np.int32([[0, bad, 0]]))

    inputs = [Tensor(np.float32, values=TABLE), Tensor(np.int32, values=IDS)]
    path = write_model(
        tmp_path / "m.tflite", "EmbeddingBag", inputs, [Tensor(np.float32, (2, 18))], scale=3.0
    )
    assert_close(Pack(tmp_path, path, LAYERS).run(TABLE, IDS), [TABLE[IDS].sum(1) * 3])


def test_index_that_cannot_be_proved_is_checked(tmp_path):
    pack = Pack(
        tmp_path, written(tmp_path, "op Head(x: float32[N]) -> (y: float32[4]) { y[i] = x[i] }")
    )
    assert_close(pack.run(X[0]), [X[0, :4]])
    with pytest.raises(Refused, match="out of range"):
        pack.run(X[0, :3])


def test_errors_come_several_to_a_run_with_a_caret(tmp_path):
    text = "op A(x: float32[N]) -> (y: float32[N]) {\n"
    text += "\tlet t = x + ) # é\n\ty[i] = z[i] + nope(1)\n}\n"
    with pytest.raises(Refused) as refusal:
        Pack(tmp_path, written(tmp_path, text))
    message = str(refusal.value)
    assert (
        'ops.kop:2:14: expected an expression, but found ")"\n  \tlet t = x + ) # é\n  \t'
        + " " * 12
        + "^"
        in message
    )
    assert 'ops.kop:3:9: "z" is not defined' in message
    assert 'ops.kop:3:16: there is no function or op "nope"' in message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = A(x)", "recursive"),
        ("y = " + "(" * 50_000 + "x", "nests past the limit of 200"),
        ("y = x" + " + x" * 50_000, "nests past the limit of 200"),
        ("y[i] = x[i, i]", r"1:\d+: it has the shape \[N\], but 2 indices"),
        ("y[i] = x[0.5]", "must be an integer"),
        ("y[i] = x[-1]", "always out of range"),
        ("y[i] = x", "needs indices"),
        ("y[i] = if x[i] then 1 else 0", "takes bool, not float32"),
        ("let t = x", "never assigned"),
    ],
    ids=range(9),
)
def test_bad_body_is_refused(tmp_path, body, message):
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, written(tmp_path, f"op A(x: float32[N]) -> (y: float32[N]) {{ {body} }}"))


def test_quantised_product_inside_another_reduction(tmp_path):
    (tmp_path / "best.kop").write_text(
        "op Best(x: int8[M, K], w: int8[N, K]) -> (y: int32[M]) {\n"
        "  y[m] = max(n < N: sum(k < K: int32(x[m, k]) * int32(w[n, k])))\n}"
    )
    x, w = sample(5, 20, dtype=np.int8), sample(9, 20, dtype=np.int8)
    source = model([node("Best", "x w", domain="own")], {"x": x}, constants={"w": w})
    expected = (np.int32(x) @ np.int32(w).T).max(1)
    assert_close(Pack(tmp_path, source, tmp_path / "best.kop").run(x), [expected])
