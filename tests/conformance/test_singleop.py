"""Ascend's ops and the vendor's own files, against NumPy."""

import math

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, attribute, described, sample, shared, single_op
from numpy_ops import conv, softmax, windows

F16, I32 = np.float16, np.int32


def nchw(x):
    return x.transpose(0, 3, 1, 2)


def nhwc(x):
    return x.transpose(0, 2, 3, 1)


def vendor(tmp_path, name):
    return Pack(tmp_path, shared(f"ascend/singleop/{name}.json"))


def test_vendor_add_pow_and_softmax(tmp_path):
    a, b = sample(8, 16, dtype=I32), sample(8, 16, dtype=I32, seed=1)
    pack = vendor(tmp_path, "Add_add_op")
    assert pack.inspect()["entries"][0]["name"] == "0_Add_3_2_8_16_3_2_8_16_3_2_8_16"
    assert pack.variant()["kernels"][0]["input_sizes"] == [512, 512]
    assert_close(pack.run(a, b), [a + b])
    a, b = I32([[2, -3], [7, 0]]), I32([[10, 3], [11, 0]])
    assert_close(vendor(tmp_path, "Pow_pow_op").run(a, b), [a**b])
    assert_close(
        vendor(tmp_path, "SoftmaxV2_softmax_op").run(sample(8, 16)), [softmax(sample(8, 16))]
    )


def test_vendor_gemm(tmp_path):
    a, b, c = (sample(16, 16, dtype=F16, seed=seed) for seed in range(3))
    expected = F16(2 * np.float32(a) @ np.float32(b) + 0.5 * np.float32(c))
    assert_close(vendor(tmp_path, "GEMM_gemm").run(a, b, c, F16(2), F16(0.5)), [expected])


@pytest.mark.parametrize("name", ["Cast_ArgMaxD_op_list", "Cast_ArgMaxV2_op_list"])
def test_vendor_cast_and_arg_max(tmp_path, name):
    pack, x = vendor(tmp_path, name), sample(1000)
    cast, arg_max = (["--entry", entry["name"]] for entry in pack.inspect()["entries"])
    assert_close(pack.run(x, flags=cast), [F16(x)], atol=0)
    assert_close(pack.run(F16(x), flags=arg_max), [I32([F16(x).argmax()])])


def test_vendor_conv2d(tmp_path):
    x, w = sample(2, 1024, 1024, 3, dtype=F16), sample(6, 3, 3, 3, dtype=F16)
    assert_close(vendor(tmp_path, "Conv2D_op_list").run(x, w), [F16(nhwc(conv(nchw(x), w)))])


def test_vendor_slice_takes_offsets_and_sizes_at_run_time(tmp_path):
    pack, x = vendor(tmp_path, "Slice_slice"), sample(600, 3000, dtype=F16)
    assert_close(pack.run(x, I32([0, 0]), I32([600, 3000])), [x])
    assert_close(pack.run(x, I32([7, 2981]), I32([13, -1])), [x[7:20, 2981:]])
    for offsets, sizes in [([1, 0], [600, 1]), ([-1, 0], [1, 1]), ([0, 0], [1, -2])]:
        with pytest.raises(Refused, match="Slice"):
            pack.run(x, I32(offsets), I32(sizes))


X, Y = sample(3, 17), sample(3, 17, seed=1)
POSITIVE, IMAGE, CUBE = np.abs(X) + 0.5, sample(2, 5, 6, 6), sample(2, 3, 4)
W, BIAS = sample(7, 5, 3, 3), sample(7)
BYTES = sample(4, 40, dtype=np.int8) * 12
MEAN, VARIANCE = X.mean(1, keepdims=True), X.var(1, keepdims=True)
GELU = 0.5 * X * (1 + np.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)))
SAME = {"ksize": [1, 3, 3, 1], "strides": [1, 1, 1, 1], "padding": "SAME"}
# A list stands for an int32 input with a "const_value".
OPS = [
    ("Sub", [X, Y[0]], X - Y[0], {}),
    ("Mul", [X, Y], X * Y, {}),
    ("Div", [X, Y], X / Y, {}),
    ("RealDiv", [X, Y], X / Y, {}),
    ("Maximum", [X, Y], np.maximum(X, Y), {}),
    ("Minimum", [X, Y], np.minimum(X, Y), {}),
    ("Pow", [POSITIVE, Y], POSITIVE**Y, {}),
    ("Equal", [X, abs(X)], abs(X) == X, {}),
    ("Less", [X, Y], X < Y, {}),
    ("Greater", [X, Y], X > Y, {}),
    ("Relu", [X], np.maximum(X, 0), {}),
    ("Sigmoid", [X], 1 / (1 + np.exp(-X)), {}),
    ("Tanh", [X], np.tanh(X), {}),
    ("Sqrt", [POSITIVE], POSITIVE**0.5, {}),
    ("Rsqrt", [POSITIVE], POSITIVE**-0.5, {}),
    ("Abs", [X], abs(X), {}),
    ("Neg", [X], -X, {}),
    ("Square", [X], X * X, {}),
    ("Gelu", [X], GELU, {}),
    ("Reciprocal", [X], 1 / X, {}),
    ("FastGelu", [X], X / (1 + np.exp(-1.702 * X)), {}),
    ("Erf", [X], np.float32(np.vectorize(math.erf)(X)), {}),
    ("Exp", [X], 2 ** (3 * X + 1), {"base": 2.0, "scale": 3.0, "shift": 1.0}),
    ("Log", [POSITIVE], np.log10(2 * POSITIVE), {"base": 10.0, "scale": 2.0}),
    ("LeakyRelu", [X], np.maximum(X, X / 4), {"negative_slope": 0.25}),
    ("Adds", [X], X + 2.5, {"value": 2.5}),
    ("Muls", [X], X * 2.5, {"value": 2.5}),
    ("AddN", [X, Y, X], 2 * X + Y, {"N": 3}),
    ("BiasAdd", [X, Y[0]], X + Y[0], {}),
    ("BiasAdd", [IMAGE, BIAS[:5]], IMAGE + BIAS[:5, None, None], {"data_format": "NCHW"}),
    ("Select", [X > 0, X, Y], np.where(X > 0, X, Y), {}),
    ("Cast", [X * 9], I32(X * 9), {"dst_type": 3}),
    ("MatMul", [X, Y, BIAS[:3]], X @ Y.T + BIAS[:3], {"transpose_x2": True}),
    ("MatMulV2", [BYTES, BYTES, None, None], I32(BYTES.T) @ I32(BYTES), {"transpose_x1": True}),
    ("BatchMatMul", [CUBE, CUBE], CUBE @ CUBE.swapaxes(1, 2), {"adj_x2": True}),
    ("BatchMatMulV2", [CUBE, X, Y[0]], CUBE.swapaxes(1, 2) @ X + Y[0], {"adj_x1": True}),
    (
        "Conv2D",
        [IMAGE, W, BIAS],
        conv(IMAGE, W, 2) + BIAS[:, None, None],
        {"strides": [1, 1, 2, 2], "pads": [1, 1, 1, 1], "data_format": "NCHW"},
    ),
    ("MaxPool", [nhwc(IMAGE)], nhwc(windows(IMAGE, 3, 1, 1, -np.inf).max((4, 5))), SAME),
    ("AvgPool", [nhwc(IMAGE)], nhwc(np.nanmean(windows(IMAGE, 3, 1, 1, np.nan), (4, 5))), SAME),
    (
        "Pooling",
        [IMAGE],
        windows(IMAGE, 3, 2, 2, -np.inf)[:, :, 1:, 1:].max((4, 5)),
        {"window": [3, 3], "stride": [2, 2]},
    ),
    ("Pooling", [IMAGE], IMAGE.mean((2, 3), keepdims=True), {"mode": 1, "global_pooling": True}),
    ("ArgMaxD", [X], X.argmax(1), {"dimension": -1}),
    ("ArgMaxV2", [X, [0]], X.argmax(0), {}),
    ("SoftmaxV2", [CUBE], softmax(CUBE, (0, 2)), {"axes": [0, 2]}),
    ("LogSoftmaxV2", [X], np.log(softmax(X)), {}),
    ("ReduceSum", [CUBE, [0, -1]], CUBE.sum((0, 2)), {}),
    ("ReduceSumD", [X], X.sum(1), {"axes": [1]}),
    ("ReduceMax", [X, [0]], X.max(0, keepdims=True), {"keep_dims": True}),
    ("ReduceMaxD", [X], X.max(0), {"axes": [0]}),
    ("ReduceMean", [X, []], X, {}),
    ("ReduceMeanD", [X], X.mean(), {"axes": []}),
    ("Transpose", [CUBE, [2, 0, 1]], CUBE.transpose(2, 0, 1), {}),
    ("TransposeD", [X], X.T, {"perm": [1, 0]}),
    ("ConcatD", [X, Y], np.hstack([X, Y]), {"concat_dim": -1, "N": 2}),
    ("ConcatV2D", [X, Y], np.vstack([X, Y]), {"concat_dim": 0, "N": 2}),
    ("SplitD", [CUBE], np.split(CUBE, 2, 2), {"split_dim": 2, "num_split": 2}),
    ("Slice", [X, [1, 2], [2, -1]], X[1:, 2:], {}),
    ("SliceD", [X], X[:1, 3:8], {"offsets": [0, 3], "size": [1, 5]}),
    ("Reshape", [CUBE, [-1, 6]], CUBE.reshape(4, 6), {}),
    ("Reshape", [CUBE, I32([6, 4])], CUBE.reshape(6, 4), {}),
    (
        "LayerNorm",
        [X, Y[0], Y[1]],
        [(X - MEAN) / np.sqrt(VARIANCE) * Y[0] + Y[1], MEAN, VARIANCE],
        {"begin_norm_axis": 1, "begin_params_axis": 1},
    ),
    (
        "GatherV2",
        [CUBE, I32([[2], [0]]), [1]],
        np.stack([CUBE[0, [2]], CUBE[1, [0]]]),
        {"batch_dims": 1},
    ),
    ("GatherV2", [CUBE, I32([1, 0]), I32([-2])], CUBE[:, [1, 0]], {}),
]


@pytest.mark.parametrize(
    ("op", "inputs", "expected", "attributes"), OPS, ids=[row[0] for row in OPS]
)
def test_op_matches_numpy(tmp_path, op, inputs, expected, attributes):
    expected = expected if isinstance(expected, list) else [expected]
    pack = Pack(tmp_path, [single_op(op, inputs, expected, **attributes)])
    assert_close(pack.run(*[x for x in inputs if isinstance(x, np.ndarray)]), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("index_shape", [(), (5,), (2, 1, 9)])
@pytest.mark.parametrize("axis", [0, 2, -1, -4])
def test_gather_v2_gives_zeros_past_the_end_and_reports_negatives(
    tmp_path, axis, index_shape, dtype
):
    x = sample(3, 2, 4, 1, 9, dtype=F16)
    extent = x.shape[axis]
    indices = np.asarray(np.abs(sample(*index_shape, dtype=dtype)) % (extent + 1))
    expected = np.concatenate([x, np.zeros_like(x)], axis).take(indices, axis)
    for op in (
        single_op("GatherV2", [x, indices, [axis]], [expected]),
        single_op("GatherV2D", [x, indices], [expected], axis=axis),
    ):
        pack = Pack(tmp_path, [op])
        assert_close(pack.run(x, indices), [expected])
    assert_close(pack.run(x, np.full_like(indices, np.iinfo(dtype).max)), [np.zeros_like(expected)])
    with pytest.raises(Refused, match="index is negative"):
        pack.run(x, np.full_like(indices, -1))


def blocked(x, layout):
    """A plain tensor in one of the blocked layouts."""

    def split(x, axis, block):
        x = np.pad(x, [(0, -n % block if a == axis else 0) for a, n in enumerate(x.shape)])
        return x.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :])

    c0 = 32 if x.itemsize == 1 else 16
    if layout == "NC1HWC0":
        return split(x, 1, c0).transpose(0, 1, 3, 4, 2)
    if layout == "FRACTAL_Z":
        x = split(split(x, 1, c0), 0, 16).transpose(2, 4, 5, 0, 1, 3)
        return x.reshape(-1, *x.shape[3:])
    return np.moveaxis(split(split(x, x.ndim - 1, c0), x.ndim - 2, 16), -2, -4)


@pytest.mark.parametrize("dtype", [F16, np.float32, np.int8])
@pytest.mark.parametrize("layout", ["NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"])
def test_trans_data_goes_there_and_back(tmp_path, layout, dtype):
    x = (
        sample(2, 3, 19, 37, dtype=dtype)
        if layout == "FRACTAL_NZ"
        else sample(17, 35, 2, 3, dtype=dtype)
    )
    plain = (
        described(x, format="ND") if layout == "FRACTAL_NZ" else described(nhwc(x), format="NHWC")
    )
    pair = [
        (plain, x if layout == "FRACTAL_NZ" else nhwc(x)),
        (described(blocked(x, layout), format=layout), blocked(x, layout)),
    ]
    for (source, given), (result, expected) in (pair, pair[::-1]):
        op = single_op(
            "TransData",
            [source],
            [result],
            src_format=source["format"],
            dst_format=result["format"],
        )
        assert_close(Pack(tmp_path, [op]).run(given), [expected], atol=0)


def test_ops_see_through_blocked_layouts(tmp_path):
    def stands_for(x, layout, origin="NCHW"):
        return described(
            blocked(x, layout), format=layout, origin_format=origin, origin_shape=x.shape
        )

    y = conv(IMAGE, W)
    op = single_op(
        "Conv2D",
        [stands_for(IMAGE, "NC1HWC0"), stands_for(W, "FRACTAL_Z")],
        [stands_for(y, "NC1HWC0")],
        strides=[1] * 4,
        pads=[1] * 4,
    )
    assert_close(
        Pack(tmp_path, [op]).run(blocked(IMAGE, "NC1HWC0"), blocked(W, "FRACTAL_Z")),
        [blocked(y, "NC1HWC0")],
    )
    a, b, c = (stands_for(x, "FRACTAL_NZ", "ND") for x in (X, Y.T, X @ Y.T))
    outputs = Pack(tmp_path, [single_op("MatMul", [a, b], [c])]).run(
        blocked(X, "FRACTAL_NZ"), blocked(Y.T, "FRACTAL_NZ")
    )
    assert_close(outputs, [blocked(X @ Y.T, "FRACTAL_NZ")])


def test_graph_keys_join_ops_in_any_order(tmp_path):
    a, b, c, d = (described(X, tensor=name) for name in "abcd")
    ops = [single_op("Mul", [c, b], [d]), single_op("Relu", [a], [c]), single_op("Neg", [c], [X])]
    pack = Pack(tmp_path, [op | {"graph": "net"} for op in ops])
    (entry,) = pack.inspect()["entries"]
    assert (entry["name"], [item["name"] for item in entry["inputs"]]) == ("net", ["b", "a"])
    assert_close(pack.run(Y, X), [np.maximum(X, 0) * Y, -np.maximum(X, 0)])


def test_dynamic_dims_follow_their_ranges_and_broadcast(tmp_path):
    free = described(X, shape=[-1, -1], shape_range=[[1, -1], [1, 32]])
    pack = Pack(tmp_path, [single_op("Add", [free, free], [free])])
    assert pack.inspect()["entries"][0]["inputs"][0]["shape"] == [None, 32]
    for a, b in [(X, Y), (X[:1], Y[:, :1]), (sample(999, 32), sample(1, 32))]:
        assert_close(pack.run(a, b), [a + b])
    with pytest.raises(Refused, match=r"Add.*but they are 3 and 2"):
        pack.run(X, Y[:2])
    with pytest.raises(Refused, match=r"is 33, outside its range 1\.\.32"):
        pack.run(sample(1, 33), sample(1, 33))


def test_unknown_rank_asks_for_a_shape(tmp_path):
    unknown = described(X, shape=[-2], name="x")
    op = single_op("Relu", [unknown], [unknown]) | {"attr": [attribute("unused", True)]}
    with pytest.raises(Refused, match="--shape x="):
        Pack(tmp_path, [op])
    assert_close(Pack(tmp_path, [op], "--shape", "x=1..4x17").run(X), [np.maximum(X, 0)])
