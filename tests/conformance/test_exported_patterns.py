"""Patterns that exporters write for real networks, each cut down to a few nodes."""

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, check, model, node, parsed, sample

F32, I64 = np.float32, np.int64

MERGED_DECODER = """g (float[batch,3] x, float[batch,n,3] states, float[batch,n,3] cache,
    bool[1] cached) => (float[batch,3] y) <int64[1] axes = {1}> {
    context = If (cached) <
        then_branch = a () => (float[?,3] old) { old = ReduceSum <keepdims = 0> (cache, axes) },
        else_branch = b () => (float[?,3] new) { new = ReduceMax <keepdims = 0> (states, axes) }>
    y = Add (x, context)
}"""


def test_an_input_of_the_branch_not_taken_may_be_a_dummy(tmp_path):
    x, full, dummy = sample(2, 3), sample(2, 5, 3), sample(1, 0, 3)
    steps = [x, full, dummy, [False]], [x, dummy, full, [True]]
    pack = check(tmp_path, parsed(MERGED_DECODER), *steps)
    with pytest.raises(Refused, match=r'dim 0 of input "cache".* 3 and 2'):
        pack.run(x, full, sample(3, 5, 3), np.array([True]))


def test_a_constant_may_pick_the_branch_of_a_merged_decoder(tmp_path):
    np.save(tmp_path / "yes.npy", [True])
    pack = Pack(tmp_path, parsed(MERGED_DECODER), "--const", f"cached={tmp_path / 'yes.npy'}")
    x, cache = sample(2, 3), sample(2, 5, 3)
    assert_close(pack.run(x, sample(1, 0, 3), cache), [x + cache.sum(1)])


def test_a_loop_takes_the_ends_of_a_slice_from_slices(tmp_path):
    """As in EmbeddingBag."""
    source = parsed("""g (float[n,3] x, int64[m] offsets) => (float[?,1,3] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}> {
        count = Shape (offsets) bags = Sub (count, one) go = Less (zero, bags)
        last, y = Loop ("", go, zero) <body = b (int64 trip, bool[1] c, int64[1] i)
            => (bool[1] again, int64[1] next, float[1,3] sum) {
            next = Add (i, one) after = Add (i, two) again = Less (next, bags)
            start = Slice (offsets, i, next) end = Slice (offsets, next, after)
            rows = Slice (x, start, end) sum = ReduceSum (rows, zero)
        }>
    }""")
    check(tmp_path, source, [sample(7, 3), I64([0, 2, 2, 7])], [sample(4, 3), I64([1, 4])])


def test_patches_fold_into_an_image_of_any_size(tmp_path):
    source = parsed("""g (float[1,8,patches] x, float[h,w] like) => (float[1,2,h,w] y)
        <int64[2] block = {2, 2}> { size = Shape (like) y = Col2Im (x, size, block) }""")
    check(tmp_path, source, [sample(1, 8, 6), sample(3, 4)], [sample(1, 8, 4), sample(5, 2)])


def test_a_transform_may_be_as_long_as_a_dim(tmp_path):
    source = parsed("""g (float[1,n,1] x) => (float[1,?,2] y) <int64 one = {1}> {
        shape = Shape (x) n = Gather (shape, one) length = Add (n, n) y = DFT (x, length)
    }""")
    check(tmp_path, source, [sample(1, 4, 1)], [sample(1, 7, 1)])


def test_regions_are_pooled_whether_or_not_they_lie_in_the_image(tmp_path):
    source = parsed("""g (float[2,3,h,w] x, float[n,5] regions) => (float[n,3,2,3] y) {
        y = MaxRoiPool <pooled_shape = [2, 3], spatial_scale = 0.5> (x, regions)
    }""")
    regions = F32([[0, 1, 2, 15, 19], [1, -7, 5, 9, 60], [1, 3, 3, 2, 2], [0, 50, 0, 60, 9]])
    check(tmp_path, source, [sample(2, 3, 12, 14), regions], [sample(2, 3, 5, 4), regions[:1]])


def test_a_quantised_table_of_embeddings_stays_quantised(tmp_path):
    table = sample(2**12, 64, dtype=np.int8)
    constants = {"table": table, "scale": np.abs(sample(64)), "zero": sample(64, dtype=np.int8)}
    nodes = [node("DequantizeLinear", "table scale zero", "wide"), node("Gather", "wide ids")]
    source = model(nodes, {"ids": (I64, ["n"])}, constants=constants)
    pack = check(tmp_path, source, [I64([5, -1, 4000])])
    assert pack.path.stat().st_size < 2 * table.nbytes
