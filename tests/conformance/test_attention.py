"""Attention that sweeps its keys a block at a time, against NumPy in float64."""

import re

import numpy as np
import pytest
from harness import Pack, assert_close, check, model, node, runnable_targets, sample
from onnx import helper

LOWEST = np.finfo(np.float32).min


def expected(q, k, v, bias=0.0, zeros_for_nan=False):
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(3, keepdims=True))
        weights /= weights.sum(3, keepdims=True)
    return ((np.nan_to_num(weights) if zeros_for_nan else weights) @ v).astype(q.dtype)


def operands(heads, groups, depth, queries, keys, dtype=np.float32, batch=1):
    shapes = [(heads, queries), (groups, keys), (groups, keys)]
    return [sample(batch, *shape, depth, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


def specs(heads, groups, depth, queries="s", keys="t", dtype=np.float32, batch=1):
    shapes = {"q": (heads, queries), "k": (groups, keys), "v": (groups, keys)}
    return {name: (dtype, [batch, *shape, depth]) for name, shape in shapes.items()}


def exported(heads, groups, depth, zeros_for_nan=False, **sizes):
    """As PyTorch writes it, with keys and values repeated for each head."""
    nodes = []
    for x in "kv":
        nodes += [
            node("Unsqueeze", f"{x} two", f"{x}1"),
            node("Expand", f"{x}1 repeats", f"{x}2"),
            node("Reshape", f"{x}2 heads", f"{x}3"),
        ]
    nodes += [
        node("Transpose", "k3", "turned", perm=[0, 1, 3, 2]),
        node("Mul", "turned root", "ks"),
        node("Mul", "q root", "qs"),
        node("MatMul", "qs ks", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("IsNaN", "weights", "empty"),
        node("Where", "empty zero weights", "guarded"),
        node("MatMul", "guarded v3" if zeros_for_nan else "weights v3"),
    ]
    constants = {
        "two": [2],
        "repeats": [1, 1, heads // groups, 1, 1],
        "heads": [0, heads, -1, depth],
        "root": np.float32(depth**-0.25),
        "zero": np.float32(0),
    }
    inputs = specs(heads, groups, depth, **sizes)
    mask = [1, 1, sizes.get("queries", "s"), sizes.get("keys", "t")]
    return model(nodes, inputs | {"mask": (np.float32, mask)}, constants=constants)


def causal(queries, keys, shut=-np.inf, earlier=None):
    earlier = keys - queries if earlier is None else earlier
    return np.float32(np.where(np.tri(queries, keys, earlier, dtype=bool), 0, shut))[None, None]


def assert_swept(pack):
    """No kernel stores scores or a copy of the keys."""
    assert len(pack.variant()["kernels"]) <= 2


@pytest.mark.parametrize("target", [*runnable_targets(), "aarch64", "rv64gcv"])
def test_one_entry_takes_any_numbers_of_queries_and_keys(tmp_path, target):
    pack = Pack(tmp_path, exported(6, 3, 20), "--target", target)
    assert_swept(pack)
    is_native = target in runnable_targets()
    sizes = [(1, 1), (1, 95), (8, 193), (9, 9), (32, 96)] if is_native else []
    for queries, keys in [*sizes, (1, 1001), (37, 250)]:
        inputs = [*operands(6, 3, 20, queries, keys), causal(queries, keys)]
        outputs = pack.run(*inputs, flags=[] if is_native else ["--emulate"])
        assert_close(outputs, [expected(*inputs)])
    if is_native:
        np.testing.assert_equal(pack.run(*inputs, flags=["--threads", 3]), outputs)


@pytest.mark.parametrize(
    ("heads", "groups", "depth", "queries", "batch"),
    [(8, 8, 16, 1, 1), (8, 1, 7, 1, 2), (32, 1, 8, 1, 1), (4, 2, 64, 3, 1), (16, 1, 256, 21, 1)],
)
def test_fixed_shapes_are_swept_too(tmp_path, heads, groups, depth, queries, batch):
    pack = Pack(tmp_path, exported(heads, groups, depth, queries=queries, keys=300, batch=batch))
    inputs = [*operands(heads, groups, depth, queries, 300, batch=batch), causal(queries, 300)]
    assert_close(pack.run(*inputs), [expected(*inputs)])
    assert_swept(pack)


@pytest.mark.parametrize("zeros_for_nan", [False, True])
def test_skipping_keys_changes_no_result(tmp_path, zeros_for_nan):
    pack = Pack(tmp_path, exported(4, 2, 16, zeros_for_nan))
    for queries in (2, 40):
        q, k, v = operands(4, 2, 16, queries, 500)
        for shut in (-np.inf, LOWEST, -65504):
            mask = causal(queries, 500, shut, earlier=300)
            mask[..., :200] = shut  # Padding on the left.
            if shut != -65504:
                mask[0, 0, 1] = shut  # A query that sees nothing.
            assert_close(pack.run(q, k, v, mask), [expected(q, k, v, mask, zeros_for_nan)])
        # Huge scores must not make keys look shut out.
        inputs = [np.round(q) * 256, np.round(k) * 256, v, np.zeros_like(mask)]
        assert_close(pack.run(*inputs), [expected(*inputs)])


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_one_query_fetches_both_halves_of_its_next_block(tmp_path, target):
    source = exported(9, 3, 64, queries=1)
    listing = Pack(tmp_path, source, "--target", target, "--emit", "ir").path.read_text()
    starts = {int(n) for n in re.findall(r"prefetch .* (\d+)\]$", listing, re.M)}
    block = 32 * 64
    assert {block, block + block // 2} <= starts


def test_keys_past_the_last_open_one_are_never_read(tmp_path):
    pack = Pack(tmp_path, exported(4, 2, 16))
    for queries in (1, 40):
        q, k, v = operands(4, 2, 16, queries, 400)
        mask = causal(queries, 400, earlier=150)
        wanted = expected(q, k, v, mask)
        k[:, :, 150 + queries :] = v[:, :, 150 + queries :] = np.nan
        assert_close(pack.run(q, k, v, mask), [wanted])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_attention_op_needs_no_memory_for_its_scores(tmp_path, dtype):
    op = node("Attention", "q k v", is_causal=1)
    source = model([op], specs(6, 2, 32, dtype=dtype, batch="b"), opset=23)
    pack = Pack(tmp_path, source, "--dim", "b=1..2", "--dim", "s=1..9000", "--dim", "t=1..9000")
    assert pack.variant()["arena_bytes"] < 200_000
    for queries, keys in [(1, 300), (130, 130)]:
        inputs = operands(6, 2, 32, queries, keys, dtype, batch=2)
        assert_close(pack.run(*inputs), [expected(*inputs, causal(queries, keys, earlier=0))])


@pytest.mark.parametrize("window", [-1, 70])
def test_grouped_attention_follows_onnx_runtime_over_a_long_cache(tmp_path, window):
    op = node("GroupQueryAttention", "q k v pk pv last total cos sin", "y nk nv")
    op.domain = "com.microsoft"
    options = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": window}
    op.attribute.extend(helper.make_attribute(*item) for item in options.items())
    widths = {"q": 96, "k": 32, "v": 32}
    inputs = {name: (np.float32, [1, "s", width]) for name, width in widths.items()}
    inputs |= dict.fromkeys(["pk", "pv"], (np.float32, [1, 2, "p", 16]))
    inputs |= {"last": (np.int32, [1]), "total": (np.int32, [])}
    angles = {"cos": np.cos(sample(600, 8)), "sin": np.sin(sample(600, 8))}
    source = model([op], inputs, "y nk nv", angles)
    source.opset_import.append(helper.make_opsetid(op.domain, 1))

    def step(tokens, past):
        fresh = [sample(1, tokens, width, seed=i) for i, width in enumerate(widths.values())]
        caches = [sample(1, 2, past, 16, seed=i) for i in (0, 1)]
        return [*fresh, *caches, np.int32([past + tokens - 1]), np.int32(past + tokens)]

    check(tmp_path, source, step(150, 0), step(1, 500), step(20, 300), flags=["--dim", "p=0..512"])
