"""Every float op on NaN, the infinities and both zeros, on every target, against NumPy."""

import math

import numpy as np
import pytest
from harness import Pack, Refused, kpack, model, node, runnable_targets

VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.0, 0.25]
# Their floats take the same instructions as a Cortex-M55's, an M4's with no FPU, or RV32IMAC's.
ALIKE = ("cortex-m52", "cortex-m85", "cortex-m3 ", "rv32imc")
EMULATED = [
    line.split()[0]
    for line in kpack("targets").splitlines()
    if not line.startswith(("native", "x86-64", "ascend", *ALIKE))
]
erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


# IEEE 754 gives these a sign of zero too.
SIGNED = {
    "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.round, "Exp": np.exp, "Log": np.log,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos,
    "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh,
    "Acosh": np.arccosh, "Atanh": np.arctanh, "Erf": erf,
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
}  # fmt: skip
UNSIGNED = {
    "IsNaN": np.isnan, "IsInf": np.isinf, "Sign": np.sign, "Sigmoid": sigmoid, "Softplus": softplus,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x),
    "ThresholdedRelu": lambda x: np.where(x > 1, x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Selu": lambda x: 1.050701 * np.where(x < 0, 1.6732632 * np.expm1(x), x),
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Gelu": lambda x: 0.5 * x * (1 + erf(x / np.sqrt(2))),
    "Max": np.maximum, "Min": np.minimum, "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
}  # fmt: skip
BINARY = "Add Sub Mul Div Pow Max Min PRelu Equal Less LessOrEqual Greater GreaterOrEqual".split()


def cases():
    """The op, its inputs, its attributes and its result. `s` is a scalar, and `zero` a constant."""
    x, y = (np.float64(grid) for grid in np.meshgrid(VALUES, VALUES))
    for op, function in (SIGNED | UNSIGNED).items():
        if op not in BINARY:
            yield op, "x", {}, function(x)
            continue
        yield op, "x y", {}, function(x, y)
        if op in BINARY[5:] and op != "PRelu":
            yield op, "s x", {}, function(0.25, x)
            yield op, "x zero", {}, function(x, 0)
            yield op, "zero x", {}, function(0, x)
    yield "Mod", "x y", {"fmod": 1}, np.fmod(x, y)
    yield "Clip", "x zero s", {}, np.clip(x, 0, 0.25)
    for op, function in [("ReduceMax", np.max), ("ReduceMin", np.min), ("ReduceSum", np.sum)]:
        yield op, "y last", {}, function(y, 1, keepdims=True)
        yield op, "x last", {}, function(x, 1, keepdims=True)
    yield "Softmax", "y", {}, np.exp(y - y) / len(VALUES)
    for code, to in [(1, np.float32), (10, np.float16), (11, np.float64), (9, np.bool_)]:
        yield "Cast", "x", {"to": code}, x.astype(to)
    for code, to in [(2, np.uint8), (3, np.int8), (6, np.int32)]:
        limits = np.iinfo(to)
        yield (
            "Cast",
            "x",
            {"to": code},
            np.clip(np.nan_to_num(x), limits.min, limits.max).astype(to),
        )


def check(folder, target, dtype, to_integers=False):
    listed = [case for case in cases() if (case[3].dtype.kind in "iu") == to_integers]
    nodes = [node(op, inputs, f"r{i}", **keys) for i, (op, inputs, keys, _) in enumerate(listed)]
    x, y = (dtype(grid) for grid in np.meshgrid(VALUES, VALUES))
    inputs = {"x": x, "y": y, "s": dtype(0.25)}
    outputs = " ".join(each.output[0] for each in nodes)
    source = model(nodes, inputs, outputs, {"zero": dtype(0), "last": np.int64([1])}, opset=22)
    pack = Pack(folder, source, "--target", target)
    results = pack.run(*inputs.values(), flags=["--emulate"] if target in EMULATED else [])
    wrong = []
    for (op, names, keys, expected), got in zip(listed, results, strict=True):
        right = np.isclose(
            got,
            expected,
            rtol=2e-3 if np.float16 in (dtype, got.dtype) else 1e-5,
            atol=1e-7,
            equal_nan=True,
        )
        if op in SIGNED or op in ("Cast", "Mod"):
            right &= (expected != 0) | (np.signbit(got) == np.signbit(expected))
        if not right.all():
            at = np.unravel_index(np.argmin(right), right.shape)
            wrong.append(
                f"{op}({names}) {keys} of {x[at]}, {y[at]} is {got[at]}, not {expected[at]}"
            )
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("target", runnable_targets() + EMULATED)
def test_special_values_of_float32(tmp_path, target):
    check(tmp_path, target, np.float32)


@pytest.mark.parametrize("target", ["native", "aarch64", "cortex-m55", "rv32imac", "rv64gcv"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_special_values_of_other_floats(tmp_path, target, dtype):
    check(tmp_path, target, dtype)


@pytest.mark.parametrize("target", runnable_targets() + EMULATED)
def test_special_values_saturate_to_integers(tmp_path, target):
    try:
        check(tmp_path, target, np.float32, to_integers=True)
    except Refused as error:
        if "newer QEMU" not in str(error):
            raise
        pytest.skip("this QEMU aborts on RISC-V's truncating vector conversions")
