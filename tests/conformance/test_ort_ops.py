"""The ops that ONNX Runtime's tools write, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from harness import Pack, Refused, assert_close, model, node, onnx_runtime, sample
from onnx import helper

F32, I8, U8, I32 = np.float32, np.int8, np.uint8, np.int32
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4


class Given:
    """An input of the model. Every other operand is a constant."""

    def __init__(self, values):
        self.values = np.asarray(values)


def given(*shape, seed=0):
    return Given(sample(*shape, seed=seed))


def codes(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return random.integers(limits.min, limits.max + 1, shape).astype(dtype)


def with_ort_ops(*arguments, opset=21, **options):
    source = model(*arguments, opset=opset, **options)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return source


def case(op, *operands, outputs="y", domain="com.microsoft", atol=None, version=21, **attributes):
    """None is an absent operand. An output in capitals is written, and not compared."""
    named = {f"x{i}": x for i, x in enumerate(operands) if x is not None}
    names = " ".join("_" if x is None else f"x{i}" for i, x in enumerate(operands))
    inputs = {name: x.values for name, x in named.items() if isinstance(x, Given)}
    constants = {name: x for name, x in named.items() if name not in inputs}
    compared = " ".join(name for name in outputs.split() if name.islower())
    nodes = [node(op, names, outputs, domain=domain, **attributes)]
    source = with_ort_ops(nodes, inputs, compared, constants, opset=version)
    return pytest.param(source, inputs, atol, id=op)


def fused_cases():
    x, image, filters = given(2, 5, 8), given(1, 3, 6, 6), sample(4, 3, 3, 3)
    yield case("Gelu", x)
    yield from (case(op, x, sample(8)) for op in ("BiasGelu", "FastGelu"))
    yield case("QuickGelu", x, alpha=1.3)
    yield case("FusedConv", image, filters, sample(4), given(1, 4, 4, 4), activation="Relu")
    for name in ("Clip", "HardSigmoid"):
        settings = {"activation": name, "activation_params": [0.1, 0.6], "strides": [2, 1]}
        yield case("FusedConv", image, filters, **settings)
    settings = {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 2.0, "transB": 1}
    yield case("FusedGemm", given(3, 8), sample(5, 8), sample(5), **settings)
    yield case("FusedMatMul", x, given(2, 7, 8), transB=1, alpha=0.5)
    settings = {"transA": 1, "transBatchA": 1, "transBatchB": 1}
    yield case("FusedMatMul", given(4, 2, 3, 5), given(4, 2, 3, 6), **settings)


def norm_cases():
    x, gamma, beta, bias = given(2, 5, 8), sample(8), sample(8, seed=1), sample(8, seed=2)
    yield case("SkipLayerNormalization", x, given(1, 5, 8), gamma, beta, bias, outputs="y _ _ sum")
    yield case("SkipSimplifiedLayerNormalization", x, x, gamma, outputs="y _ _ sum", epsilon=0.1)
    yield case("SimplifiedLayerNormalization", x, gamma, domain="", epsilon=0.1)
    ids, segments = Given(I32([[3, 9, 0], [1, 1, 4]])), Given(I32([[0, 1, 1], [0, 0, 1]]))
    mask, tables = Given(I32([[1, 1, 1], [1, 0, 0]])), [sample(n, 8) for n in (10, 6, 2)]
    yield case("EmbedLayerNormalization", ids, segments, *tables, gamma, beta, mask, outputs="y n")
    operands = [ids, None, *tables[:2], None, gamma, beta, None, Given(I32([[5, 2, 0]]))]
    yield case("EmbedLayerNormalization", *operands, outputs="y n sum")
    tables = [codes(U8, *shape) for shape in [(10, 8), (6, 8), (2, 8), [8]]] + [codes(U8, 8)[::-1]]
    parameters = [*F32([0.1, 0.2, 0.05, 0.01, 0.02]), *U8([128, 3, 100, 20, 200])]
    yield case("QEmbedLayerNormalization", ids, segments, *tables, mask, *parameters, outputs="y n")


def quantised_cases(dtype):
    def operand(*shape, scale=0.05):
        return [Given(codes(dtype, *shape)), F32(scale), dtype(7)]

    x, result, step = operand(2, 3, 6, 6), [F32(0.11), dtype(20)], {"atol": 1}
    yield case("QLinearAdd", *x, *operand(6, scale=0.03), *result, **step)
    yield case("QLinearMul", *x, *operand(3, 1, 1, scale=0.01), *result, **step)
    yield case("QLinearLeakyRelu", *x, *result, alpha=0.3, **step)
    yield case("QLinearSigmoid", *x, F32(1 / 100), dtype(1), **step)
    for opset in (11, 13):
        fraction = [F32(1 / 256), dtype(np.iinfo(dtype).min)]
        yield case("QLinearSoftmax", *x, *fraction, axis=2, opset=opset, **step)
    yield case("QLinearGlobalAveragePool", *x, *result, channels_last=int(dtype == I8), **step)
    window = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "channels_last": int(dtype == U8)}
    yield case("QLinearAveragePool", *x, *result, **window, **step)
    yield case("QLinearConcat", *result, *x, *operand(2, 1, 6, 6, scale=0.2), axis=1, **step)
    yield case("QLinearWhere", Given(sample(6) > 0), *x, *operand(6, scale=0.2), *result, **step)

    # Weights of 7 bits, since ONNX Runtime's sums may saturate on larger ones.
    weights, scales = codes(dtype, 9, 5) // 2, F32(np.linspace(0.01, 0.02, 5))
    a, b = operand(4, 9), [weights.T, scales, np.full(5, 2, dtype)]
    yield case("QGemm", *a, *b, codes(I8, 5).astype(I32), F32(0.5), dtype(3), transB=1, **step)
    yield case("QGemm", *a, *b, transB=1, alpha=0.5)
    yield case("MatMulIntegerToFloat", a[0], weights, a[1], scales, a[2], b[2], sample(5))
    yield case("DynamicQuantizeMatMul", given(2, 4, 9), weights, F32([0.01]), dtype(2), sample(5))
    w, r, each = codes(dtype, 2, 6, 16) // 2, codes(dtype, 2, 4, 16) // 2, np.ones((2, 16))
    parameters = [F32(each / 200), dtype(each * 64 * (dtype == U8))] * 2
    operands = [given(3, 2, 6), w, r, sample(2, 32), *[None] * 4, *parameters]
    settings = {"direction": "bidirectional", "hidden_size": 4}
    yield case("DynamicQuantizeLSTM", *operands, outputs="y h c", **settings)


def weight_cases():
    x, scales, shape = given(2, 3, 40), sample(5, 3), {"K": 40, "N": 5, "block_size": 16}
    for bits in (2, 4, 8):
        packed, zeros = codes(U8, 5, 3, 2 * bits), codes(U8, 5, (3 * bits + 7) // 8)
        yield case("MatMulNBits", x, packed, scales, bits=bits, **shape)
        yield case("MatMulNBits", x, packed, scales, zeros, None, sample(5), bits=bits, **shape)
    packed, groups = codes(U8, 5, 3, 8), I32(np.arange(40) % 3)
    yield case("MatMulNBits", x, packed, scales.ravel(), sample(15) + 8, groups, **shape)
    for kind in (0, 1):
        yield case("MatMulBnb4", x, codes(U8, 100), sample(13), quant_type=kind, **shape)

    ids, block = Given(np.int64([[4, -1], [0, 2]])), {"block_size": 16}
    yield case("GatherBlockQuantized", codes(INT4, 5, 40), ids, scales, **block)
    yield case(
        "GatherBlockQuantized", codes(UINT4, 5, 40), ids, scales, codes(UINT4, 5, 3), **block
    )
    axes = {"gather_axis": 1, "quantize_axis": 0}
    yield case("GatherBlockQuantized", codes(UINT4, 40, 5), ids, scales.T, **axes, **block)
    yield case("GatherBlockQuantized", codes(U8, 5, 24), ids, scales, codes(U8, 5, 2), **block)
    yield case("GatherBlockQuantized", codes(U8, 5, 48), ids, scales, bits=8, **block)
    for dtype in (INT4, UINT4):
        operands = [codes(dtype, 5, 39), Given(scales), codes(dtype, 5, 3)]
        yield case("DequantizeLinear", *operands, domain="", **block)


def attention_cases():
    x, weights, bias, heads = given(2, 5, 8), sample(8, 24) / 2, sample(24), {"num_heads": 2}
    marks, past = I32(sample(2, 5, 8) > -0.5), given(2, 2, 2, 3, 4)
    for mask in (None, I32([5, 2]), I32([5, 4, 0, 2]), marks[:, 0, :5], marks[:, :, :5]):
        yield case("Attention", x, weights, bias, mask if mask is None else Given(mask), **heads)
    operands = [x, weights, bias, Given(marks[:, 0] | I32([1] + [0] * 7)), past]
    yield case("Attention", *operands, outputs="y present", unidirectional=1, scale=0.3, **heads)
    operands = [x, weights, bias, None, None, given(1, 2, 5, 5)]
    yield case("Attention", *operands, qkv_hidden_sizes=[6, 6, 12], **heads)
    scales = [F32(0.01), F32(np.linspace(0.01, 0.02, 24))]
    operands = [Given(codes(U8, 2, 5, 8)), codes(I8, 8, 24) // 2, bias, *scales, I32([5, 2])]
    yield case("QAttention", *operands, U8(120), np.zeros(24, I8), **heads)

    k, v, cache = given(2, 6, 8), given(2, 6, 8, seed=1), given(2, 2, 3, 4)
    operands = [x, k, v, bias, Given(marks[:, 0, :6]), given(2, 1, 5, 6)]
    yield case("MultiHeadAttention", *operands, **heads)
    yield case("MultiHeadAttention", x, cache, given(2, 2, 3, 4, seed=1), bias, **heads)
    operands = [x, given(2, 5, 8, seed=1), given(2, 5, 8, seed=2), None, None, None, cache, cache]
    yield case("MultiHeadAttention", *operands, outputs="y k v", unidirectional=1, **heads)

    angles = [np.cos(sample(9, 2)), np.sin(sample(9, 2))]
    yield case("RotaryEmbedding", x, Given(np.int64([3])), *angles, interleaved=1)
    operands = [given(2, 2, 3, 8), Given(np.int64([[0, 8, 2], [4, 4, 1]])), *angles]
    yield case("RotaryEmbedding", *operands, rotary_embedding_dim=4, **heads)


def grouped_cases():
    angles = [np.cos(sample(12, 8)), np.sin(sample(12, 8))]

    def step(tokens, past, ends, *more, packed=False, outputs="y k v", **attributes):
        batch = len(ends)
        fresh = [given(batch, tokens, width, seed=i) for i, width in enumerate((64, 32, 32))]
        fresh = [given(batch, tokens, 128), None, None] if packed else fresh
        caches = [given(batch, 2, past, 16, seed=i) if past else None for i in (0, 1)]
        operands = [*fresh, *caches, Given(I32(ends) - 1), Given(I32(max(ends))), *more]
        heads = {"num_heads": 4, "kv_num_heads": 2}
        return case("GroupQueryAttention", *operands, outputs=outputs, **heads, **attributes)

    yield step(5, 0, [5, 5], softcap=2.0, scale=0.4)
    yield step(5, 0, [5], *angles, packed=True, do_rotary=1, local_window_size=2)
    yield step(1, 6, [7, 4], *angles, do_rotary=1, rotary_interleaved=1)
    yield step(1, 9, [5, 3], local_window_size=3)
    yield step(3, 4, [7], *angles, Given(np.int64([[9, 2, 5]])), given(1, 1, 3, 7), do_rotary=1)
    yield step(3, 4, [7], causal=0)
    yield step(3, 4, [7], None, None, None, None, sample(4), local_window_size=2)
    yield step(1, 6, [7, 4], smooth_softmax=1)
    # The rows of a window's cache past the last token are unspecified, so these leave it full.
    window = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1}
    yield step(1, 4, [6, 10], *angles, **window)
    yield step(8, 4, [8], *angles, **window)
    yield step(5, 5, [11], *angles, **window)


def other_cases():
    x, image = given(2, 4, 4), given(2, 3, 5, 6)
    early = {"domain": "", "version": 8}
    for op in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        yield case(op, x, alpha=0.7, beta=1.5, **early)
    yield case("Scale", x, scale=3.0, **early)
    yield case("ImageScaler", image, scale=0.3, bias=[1.0, 2.0, 4.0], **early)
    yield case("Crop", image, border=[1, 2, 3, 0], **early)
    yield case("Crop", image, border=[1, 2, 0, 0], scale=[2, 3], **early)
    yield case("DynamicSlice", x, np.int64([1]), np.int64([-1]), np.int64([2]), **early)
    yield case("GatherND", x, I32([[1, 2], [0, 3]]))
    yield case("GridSample", image, given(2, 2, 3, 2), padding_mode="border")
    yield case("Range", I32(2), I32(9), I32(3))
    yield case("Trilu", x, np.int64(1), upper=0)
    yield case("ExpandDims", x, I32(-2))
    yield case("TransposeMatMul", x, x, transA=1, alpha=0.5)
    yield case("MatMulInteger16", Given(codes(np.int16, 3, 2) // 2), codes(np.int16, 2, 4))
    yield case("CDist", given(3, 5), sample(4, 5), metric="euclidean")
    yield case("Inverse", x)
    boxes = Given(F32([[0.1, 0.2, 0.9, 0.7], [0.83, -0.2, 0.3, 1.1], [0, 0, 1, 1]]))
    for mode, size in [("bilinear", [3, 4]), ("nearest", [1, 4])]:
        operands = [image, boxes, I32([1, 0, 1]), I32(size)]
        yield case("CropAndResize", *operands, mode=mode, extrapolation_value=7.0)
    pixels = Given(codes(U8, 1, 5, 6, 3))
    yield case("NhwcMaxPool", pixels, kernel_shape=[2, 3], strides=[2, 1])
    operands = [F32(0.1), U8(120), codes(I8, 4, 3, 2, 2) // 2, F32(0.01), I8(0), F32(0.2), U8(100)]
    yield case("QLinearConv", pixels, *operands, channels_last=1, atol=1)


CASES = [*fused_cases(), *norm_cases(), *quantised_cases(U8), *quantised_cases(I8)]
CASES += [*weight_cases(), *attention_cases(), *grouped_cases(), *other_cases()]


@pytest.mark.parametrize(("source", "inputs", "atol"), CASES)
def test_op_matches_onnx_runtime(tmp_path, source, inputs, atol):
    """A quantised result may be one step away, where a tie rounds the other way."""
    actual = Pack(tmp_path, source).run(*inputs.values())
    expected = onnx_runtime(source, *inputs.values())
    assert [x.dtype for x in actual] == [x.dtype for x in expected]
    assert_close([F32(x) for x in actual], [F32(x) for x in expected], atol=atol)


def test_one_pack_takes_a_prompt_and_then_steps_with_its_cache(tmp_path):
    """As the model builder writes it, with the lengths taken from a mask."""
    nodes = [
        node("Shape", "mask", "length", start=1),
        node("Cast", "length", "total", to=6),
        node("ReduceSum", "mask one", "count"),
        node("Sub", "count one", "last"),
        node("Cast", "last", "ends", to=6),
        node(
            "GroupQueryAttention",
            "x _ _ past_k past_v ends total",
            "y k v",
            domain="com.microsoft",
            num_heads=2,
            kv_num_heads=1,
        ),
    ]
    cache = (F32, [1, 1, "past", 8])
    inputs = {"x": (F32, [1, "tokens", 32]), "mask": (np.int64, [1, "total"])}
    inputs |= {"past_k": cache, "past_v": cache}
    source = with_ort_ops(nodes, inputs, "y k v", {"one": np.int64([1])})
    pack, caches = Pack(tmp_path, source, "--dim", "past=0..64"), [sample(1, 1, 0, 8)] * 2
    for tokens in (19, 1, 1, 3):
        values = [sample(1, tokens, 32), np.ones((1, caches[0].shape[2] + tokens), np.int64)]
        outputs = pack.run(*values, *caches)
        assert_close(outputs, onnx_runtime(source, *values, *caches))
        caches = outputs[1:]


@pytest.mark.parametrize("domain", ["", "com.microsoft"])
@pytest.mark.parametrize("dtype", [INT4, UINT4, np.int16, np.uint16])
def test_quantising_saturates_to_4_and_16_bits(tmp_path, domain, dtype):
    x = sample(3, 7) * ml_dtypes.iinfo(dtype).max
    nodes = [
        node("QuantizeLinear", "x scale zero", "q", domain=domain),
        node("DequantizeLinear", "q scale zero", domain=domain),
    ]
    source = with_ort_ops(
        nodes, {"x": x}, constants={"scale": F32(0.5), "zero": np.array(3, dtype)}
    )
    assert_close(Pack(tmp_path, source).run(x), onnx_runtime(source, x), rtol=0, atol=0)


def test_4_bit_values_are_not_taken_for_bytes(tmp_path):
    x, constants = sample(4), {"w": codes(INT4, 4)}
    for nodes in ([node("CastLike", "x w")], [node("Identity", "w")]):
        with pytest.raises(Refused, match="the type int4 is not supported"):
            Pack(tmp_path, with_ort_ops(nodes, {"x": x}, constants=constants))
