"""Weights stay as narrow as their file has them, and give the results of wide ones."""

import ml_dtypes
import numpy as np
import pytest
from harness import Pack, assert_close, kpack, model, node, onnx_runtime, runnable_targets, sample
from onnx import TensorProto, helper

F16, F32 = np.float16, np.float32
EMULATED = ["aarch64", "aarch64+dotprod", "aarch64+i8mm", "armv7-a", "rv64gcv"]
EMULATED += ["cortex-m4", "cortex-m55"]


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def with_ort_ops(nodes, inputs, constants):
    source = model(nodes, inputs, "y", constants, opset=21)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return source


def unpacked(packed, bits):
    places = np.arange(0, 8, bits, dtype=np.uint8)
    return (packed[..., None] >> places & (1 << bits) - 1).reshape(len(packed), -1)


class Blocks:
    """A MatMulNBits, and what it gives by NumPy."""

    def __init__(self, depth, width, bits=4, block=32, level=4, has_zeros=False):
        count = -(-depth // block)
        self.depth, self.block, self.level = depth, block, level
        self.constants = {"b": codes(np.uint8, width, count, block * bits // 8)}
        self.constants["s"] = sample(width, count)
        zeros = np.full((width, count), 1 << bits - 1)
        if has_zeros:
            self.constants["z"] = codes(np.uint8, width, -(-count * bits // 8))
            zeros = unpacked(self.constants["z"], bits)[:, :count]
        levels = unpacked(self.constants["b"], bits).reshape(width, count, block).astype(F32)
        self.weights = (levels - zeros[..., None]) * self.constants["s"][..., None]
        sizes = {"K": depth, "N": width, "bits": bits, "block_size": block, "accuracy_level": level}
        operands = " ".join(["x", *self.constants])
        self.node = node("MatMulNBits", operands, domain="com.microsoft", **sizes)

    def source(self, rows):
        return with_ort_ops([self.node], {"x": (F32, [rows, self.depth])}, self.constants)

    def times(self, x):
        x = np.pad(x, [(0, 0), (0, -self.depth % self.block)]).reshape(len(x), -1, self.block)
        if self.level == 4:
            steps = np.abs(x).max(-1, keepdims=True) / F32(127)
            x = np.round(x * (1 / np.where(steps > 0, steps, 1))) * steps
        return np.einsum("mbj,nbj->mn", x, self.weights).astype(F32)


def assert_stays_narrow(pack, constants):
    stored = sum(
        x.size * (ml_dtypes.iinfo(x.dtype).bits if "int" in x.dtype.name else 8 * x.itemsize) / 8
        for x in constants.values()
    )
    code_and_index = 24_000
    assert pack.path.stat().st_size < 1.1 * stored + code_and_index


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"has_zeros": True, "block": 128},
        {"bits": 2, "block": 16},
        {"bits": 8, "has_zeros": True},
        {"level": 0},
        {"level": 0, "bits": 2, "has_zeros": True},
        {"level": 0, "bits": 8},
    ],
    ids=str,
)
def test_blocks_serve_any_number_of_rows(tmp_path, settings):
    product = Blocks(1000, 523, **settings)
    pack = Pack(tmp_path, product.source("rows"), "--dim", "rows=1..16")
    for rows in (1, 15):
        x = sample(rows, 1000)
        x[0, :128] = 0
        assert_close(pack.run(x), [product.times(x)])
    assert_stays_narrow(pack, product.constants)


@pytest.mark.parametrize("target", runnable_targets() + EMULATED)
@pytest.mark.parametrize("settings", [{}, {"bits": 8}, {"level": 0, "has_zeros": True}], ids=str)
def test_blocks_on_every_target(tmp_path, target, settings):
    product = Blocks(96, 21, **settings)
    x = sample(5, 96)
    pack = Pack(tmp_path, product.source(5), "--target", target)
    assert_close(pack.run(x, flags=["--emulate"] * (target in EMULATED)), [product.times(x)])


def test_the_largest_codes_and_inputs_do_not_saturate(tmp_path):
    product = Blocks(64, 16, has_zeros=True)
    product.constants["b"][:] = 255
    x = np.repeat(F32([[1], [-1]]), 64, 1)
    source = product.source(2)
    assert_close(Pack(tmp_path, source).run(x), onnx_runtime(source, x))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v3", "vpmaddubsw"),
        ("x86-64-v4+vnni", "vpdpbusd"),
        ("aarch64+dotprod", "sdot"),
        ("aarch64+i8mm", "smmla"),
    ],
)
def test_blocks_use_the_dot_product(tmp_path, target, instruction):
    Pack(tmp_path, Blocks(64, 32).source(4), "--target", target)
    flags = ["--target", target, "--emit", "asm", "-o", tmp_path / "code.s"]
    kpack("compile", tmp_path / "model.onnx", *flags)
    assert instruction in (tmp_path / "code.s").read_text()


def widenings(*shape):
    """Nodes that make `w`, and their constants. Readers sum along its first axis."""
    to_float = node("Cast", "c", "w", to=TensorProto.FLOAT)
    yield "float16", [to_float], {"c": sample(*shape).astype(F16)}
    yield "bfloat16", [to_float], {"c": sample(*shape).astype(ml_dtypes.bfloat16)}
    each = {"c": codes(np.uint8, *shape), "s": sample(shape[1]), "z": codes(np.uint8, shape[1])}
    yield "uint8", [node("DequantizeLinear", "c s z", "w", axis=1)], each
    blocks = (-(-shape[0] // 32), *shape[1:])
    in_blocks = {"c": codes(ml_dtypes.int4, *shape), "s": sample(*blocks)}
    yield "int4", [node("DequantizeLinear", "c s", "w", axis=0, block_size=32)], in_blocks


def readers():
    picked = np.int64([[3, 299, 0], [17, 17, -1]])
    swap = node("Transpose", "w", "t", perm=[1, 0, 2, 3])
    for reader, nodes, shape, x in [
        ("product", [node("MatMul", "x w")], (500, 320), sample(7, 500)),
        ("left", [node("Gemm", "w x", transA=1)], (512, 320), sample(512, 9)),
        ("gather", [node("Transpose", "w", "t"), node("Gather", "t x")], (512, 300), picked),
        ("conv", [swap, node("Conv", "x t", pads=[1] * 4)], (128, 128, 3, 3), sample(1, 128, 8, 8)),
    ]:
        for kind, widening, constants in widenings(*shape):
            yield pytest.param(widening + nodes, constants, x, id=f"{reader}-{kind}")


@pytest.mark.parametrize(("nodes", "constants", "x"), list(readers()))
def test_readers_widen_weights_themselves(tmp_path, nodes, constants, x):
    source = with_ort_ops(nodes, {"x": x}, constants)
    pack = Pack(tmp_path, source)
    assert_close(pack.run(x), onnx_runtime(source, x))
    assert_stays_narrow(pack, constants)


def test_joined_weights_stay_narrow(tmp_path):
    constants = {"a": codes(np.int8, 256, 200), "b": codes(np.int8, 256, 312)}
    constants |= {"s": sample(200), "t": sample(312)}
    nodes = [node("DequantizeLinear", *names) for names in [("a s", "u"), ("b t", "v")]]
    nodes += [node("Concat", "u v", "w", axis=1), node("MatMul", "x w")]
    x = sample(3, 256)
    source = with_ort_ops(nodes, {"x": x}, constants)
    pack = Pack(tmp_path, source)
    assert_close(pack.run(x), onnx_runtime(source, x))
    assert_stays_narrow(pack, constants)


def test_an_explicit_cast_of_weights_still_rounds(tmp_path):
    constants = {"c": codes(np.int8, 64, 64), "s": F32(0.1)}
    nodes = [
        node("DequantizeLinear", "c s", "exact"),
        node("Cast", "exact", "half", to=TensorProto.FLOAT16),
        node("Cast", "half", "w", to=TensorProto.FLOAT),
        node("MatMul", "x w"),
    ]
    x = np.eye(64, dtype=F32)
    [y] = Pack(tmp_path, with_ort_ops(nodes, {"x": x}, constants)).run(x)
    np.testing.assert_array_equal(y, (constants["c"] * constants["s"]).astype(F16))


def test_codes_that_pick_from_a_table_stay_narrow(tmp_path):
    constants = {"b": codes(np.uint8, 512 * 256), "peaks": sample(512 * 8)}
    sizes = {"K": 512, "N": 512, "block_size": 64, "quant_type": 1}
    x = sample(3, 512)
    nodes = [node("MatMulBnb4", "x b peaks", domain="com.microsoft", **sizes)]
    source = with_ort_ops(nodes, {"x": x}, constants)
    pack = Pack(tmp_path, source)
    assert_close(pack.run(x), onnx_runtime(source, x))
    assert_stays_narrow(pack, constants)


@pytest.mark.parametrize("trained_in", [F32, F16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("last_value", [0.5, 0.1])
def test_a_model_with_state_keeps_exact_weights_in_16_bits(tmp_path, trained_in, last_value):
    table = sample(301, 96).astype(trained_in).astype(F32)
    table[-1, -1] = last_value
    nodes = [node("Gather", "table ids", "e"), node("Add", "e old", "h")]
    nodes += [node("Gemm", "h table", transB=1), node("ReduceMax", "h", "new", axes=[0])]
    inputs = {"ids": (np.int64, ["n"]), "old": (F32, [1, 96])}
    source = model(nodes, inputs, "y e new", {"table": table}, opset=17)
    pack = Pack(tmp_path, source, "--state", "old=new", "--dim", "n=1..8")
    for ids in ([300], [0, 7, 300, 150, 1]):
        y, rows = pack.run(np.int64(ids))
        assert_close([y], [table[ids] @ table.T])
        assert (rows == table[ids]).all()
    share = 0.5 if trained_in is not F32 and last_value == 0.5 else 1
    assert share <= pack.variant()["constant_bytes"] / table.nbytes < 1.15 * share


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("rows", [1, "rows"])
def test_one_row_reads_large_weights_in_streams(tmp_path, dtype, rows):
    nodes = [node("Cast", "c", "w", to=TensorProto.FLOAT), node("MatMul", "x w")]
    weights, x = sample(200, 1003).astype(dtype), sample(1, 200)
    source = model(nodes, {"x": (F32, [rows, 200])}, "y", {"c": weights})
    assert_close(Pack(tmp_path, source).run(x, flags=["--threads", 2]), [x @ weights])
