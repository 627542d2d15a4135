"""ONNX's errata and newest ops, in forms that its node cases lack, against its reference code."""

import itertools

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, graph, model, node, onnx_runtime, sample, shared
from onnx.reference import ReferenceEvaluator

F32 = np.float32


def check(folder, nodes, inputs, constants=None, outputs="y", declared=None, **tolerances):
    """`declared` replaces the shapes of some inputs."""
    source = model(nodes, inputs | (declared or {}), outputs, constants, opset=29)
    expected = ReferenceEvaluator(source).run(None, inputs)
    assert_close(Pack(folder, source).run(*inputs.values()), expected, **tolerances)


@pytest.mark.parametrize(
    "name",
    [
        "attention_op_row_all_masked",
        "attention_op_softcap_under_a_mask",
        "attention_op_static_cache",
        "resize_aligns_corners_by_a_scale",
        "stft_of_a_rank_2_signal",
    ],
)
def test_reported_case_is_right(tmp_path, name):
    folder = shared(f"cases/{name}")
    expected = [np.load(path) for path in sorted(folder.glob("expected_*"))]
    pack = Pack(tmp_path, folder / "model.onnx")
    assert_close(pack.run(*sorted(folder.glob("input_*"))), expected)


def masks(heads, queries, keys):
    """Each shuts out some row."""
    flags = sample(2, heads, queries, keys) > -0.5
    flags[:, 1, 2] = False
    return {"per-head": flags, "short": np.where(flags[0, 1, :, :-3], F32(0.5), F32(-np.inf))}


@pytest.mark.parametrize("mask", [None, "per-head", "short"])
@pytest.mark.parametrize("cache", [None, "past", "static"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"is_causal": 1, "softcap": 1.5, "qk_matmul_output_mode": 2},
        {"left_window_size": 2, "right_window_size": 1, "qk_matmul_output_mode": 3},
    ],
    ids=["causal", "window"],
)
def test_attention_composes_its_masks(tmp_path, mask, cache, attributes):
    inputs = {"q": sample(2, 4, 19, 8), "k": sample(2, 2, 13, 8), "v": sample(2, 2, 13, 5)}
    if mask:
        inputs["m"] = masks(4, 19, 20 if cache == "past" else 13)[mask]
    if cache == "past":
        inputs |= {"pk": sample(2, 2, 7, 8), "pv": sample(2, 2, 7, 5)}
    if cache == "static":
        inputs["n"] = np.int64([9, 0])
    names = " ".join(name if name in inputs else "_" for name in "q k v m pk pv n".split())
    nodes = [node("Attention", names, "y keys values scores", **attributes)]
    declared = {"q": (F32, [2, 4, "queries", 8])} if not mask else None
    check(tmp_path, nodes, inputs, outputs="y scores", declared=declared)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge", "constant"])
@pytest.mark.parametrize("is_constant", [True, False])
def test_negative_pads_crop_before_the_others_repeat(tmp_path, mode, is_constant):
    x, pads = sample(6, 7), np.int64([-2, 3, 3, -1])
    expected = np.pad(x[2:, :-1], [(0, 3), (3, 0)], mode)
    inputs = {"x": x} if is_constant else {"x": x, "p": pads}
    constants = {"p": pads} if is_constant else {}
    source = model([node("Pad", "x p", mode=mode)], inputs, {"y": expected}, constants, opset=21)
    assert_close(Pack(tmp_path, source).run(*inputs.values()), [expected])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(0.6, 1.7), (2.3, 0.2)])
def test_resize_aligns_the_corners_of_the_rounded_size(tmp_path, mode, scales):
    x = sample(1, 2, 7, 8)
    nodes = [node("Resize", "x _ s", mode=mode, coordinate_transformation_mode="align_corners")]
    source = model(nodes, {"x": x}, constants={"s": F32([1, 1, *scales])}, opset=19)
    assert_close(Pack(tmp_path, source).run(x), onnx_runtime(source, x))


# Each format's elements and bytes in a block.
GGUF = {
    (128, 18): "q1_0",
    (64, 18): "q2_0",
    (32, 18): "q4_0 iq4_nl",
    (32, 20): "q4_1",
    (32, 22): "q5_0",
    (32, 24): "q5_1",
    (32, 34): "q8_0",
    (32, 36): "q8_1",
    (256, 84): "q2_k",
    (256, 110): "q3_k",
    (256, 144): "q4_k",
    (256, 176): "q5_k",
    (256, 210): "q6_k",
    (256, 292): "q8_k",
    (256, 136): "iq4_xs",
    (256, 54): "tq1_0",
    (256, 66): "tq2_0",
    (32, 17): "mxfp4",
    (64, 36): "nvfp4",
}


@pytest.mark.parametrize(
    ("name", "elements", "size"), [(name, *key) for key in GGUF for name in GGUF[key].split()]
)
def test_gguf_blocks_decode_at_run_time_and_as_constants(tmp_path, name, elements, size):
    data = np.random.default_rng(0).integers(0, 256, 12 * size, np.uint8)
    settings = {"format": f"gguf:{name}", "shape": [4, 3 * elements]}
    nodes = [node("DequantizePacked", *pair, **settings) for pair in [("x", "y"), ("c", "z")]]
    check(tmp_path, nodes, {"x": data}, {"c": data}, "y z", rtol=1e-6, atol=0)


def test_a_gguf_format_with_a_codebook_is_refused(tmp_path):
    nodes = [node("DequantizePacked", "x", format="gguf:iq2_xs", shape=[256])]
    with pytest.raises(Refused, match='the format "gguf:iq2_xs" is not supported'):
        Pack(tmp_path, model(nodes, {"x": np.zeros(74, np.uint8)}, opset=29))


@pytest.mark.parametrize(
    ("codes", "word"),
    [*itertools.product([{"bits": 7}, {"radix": 3, "group_size": 39}], [2, 12])],
)
def test_codes_pack_across_words_and_unpack_again(tmp_path, codes, word):
    x = np.random.default_rng(0).integers(0, codes.get("radix", 128), (100, 3), np.uint8)
    nodes = [
        node("Pack", "x", "words", axis=0, output_type=word, **codes),
        node("Unpack", "words n", axis=0, **codes),
    ]
    check(tmp_path, nodes, {"x": x}, {"n": np.int64(100)}, "words y")


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, F32])
def test_a_scattered_mean_does_not_overflow(tmp_path, dtype):
    limits = np.finfo(dtype) if dtype == F32 else np.iinfo(dtype)
    x = np.array([limits.max, limits.min, 5], dtype)
    updates = np.array([limits.max, limits.max, limits.min + 1], dtype)
    inputs = {"x": x, "i": np.int64([0, -3, 1]), "u": updates}
    source = model([node("ScatterElements", "x i u", reduction="mean")], inputs, opset=29)
    assert_close(Pack(tmp_path, source).run(*inputs.values()), [x])


def test_linear_attention_takes_any_length(tmp_path):
    widths = {"q": 8, "k": 8, "v": 12, "decay": 16, "beta": 1}
    inputs = {name: sample(2, 9, width, seed=len(name)) / 3 for name, width in widths.items()}
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4}
    nodes = [node("LinearAttention", "q k v _ decay beta", "y state", **heads)]
    declared = {name: (F32, [2, "length", width]) for name, width in widths.items()}
    check(tmp_path, nodes, inputs, outputs="y state", declared=declared)


def test_a_loop_of_no_trips_gives_its_first_state(tmp_path):
    x = sample(2, 3)
    nodes = [node("Identity", "c", "d"), node("Exp", "a", "b"), node("Neg", "a", "e")]
    body = graph(nodes, {"i": np.int64(0), "c": np.bool_(1), "a": x}, "d b e")
    source = model([node("Loop", "n _ x", "y z", body=body)], {"x": x}, "y z", {"n": np.int64(0)})
    assert_close(Pack(tmp_path, source).run(x), [x, np.zeros((0, 2, 3), F32)])
