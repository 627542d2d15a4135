"""Many ops and awkward shapes through the vendor's compiler. `./dev test ascend` runs these."""

import random

import numpy as np
import pytest
from ai_core_cases import case, check
from harness import node, sample
from onnx import TensorProto

pytestmark = [pytest.mark.ascend, pytest.mark.usefixtures("toolchain")]

SIZES = [1, 2, 3, 7, 8, 16, 31, 33, 64, 100, 257, 1000, 4099]
UNARY = (
    "Abs Acos Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu "
    "Log Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Tanh"
).split()
REDUCTIONS = "Sum Mean Max Min L1 L2 SumSquare LogSumExp Prod".split()


class Maker:
    """Each method gives a model of one family, with sizes drawn at random."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice([np.float32, np.float16])

    def shape(self, least_rank=1, most_rank=4, most=200_000):
        while True:
            shape = self.random.choices(SIZES, k=self.random.randint(least_rank, most_rank))
            if 1 < np.prod(shape) <= most:
                return shape

    def values(self, *shape):
        return sample(*shape, dtype=self.dtype, seed=self.random.randrange(1000))

    def tensor_and_axis(self, **limits):
        x = self.values(*self.shape(**limits))
        return x, self.random.choice([i for i, size in enumerate(x.shape) if size > 1])

    def broadcast_from(self, shape):
        return self.values(*[self.random.choice([size, 1]) for size in shape])

    def unary(self):
        first, second = self.random.sample(UNARY, 2)
        nodes = [node(first, "x"), node(second, "x", "z")]
        return case(nodes, outputs="y z", x=self.values(*self.shape()))

    def broadcast(self):
        shape = self.shape()
        first, second = self.random.choices(["Add", "Sub", "Mul", "Max", "Min", "PRelu"], k=2)
        b, c = self.broadcast_from(shape), self.broadcast_from(shape)
        nodes = [node(first, "a b", "t"), node(second, "t c")]
        return case(nodes, a=self.values(*shape), b=b, c=c)

    def masks(self):
        shape = self.shape()
        nodes = [node("Less", "a b", "less"), node("Xor", "less m", "z"), node("Where", "z a b")]
        a, b, m = self.values(*shape), self.broadcast_from(shape), self.broadcast_from(shape) > 0
        return case(nodes, outputs="y z", a=a, b=b, m=m)

    def reduction(self):
        x, axis = self.tensor_and_axis()
        op = self.random.choice(REDUCTIONS)
        axes = np.int64(sorted({axis, self.random.randrange(x.ndim)}))
        x = (1 + x / 512).astype(self.dtype) if op == "Prod" else x / 8
        return case([node("Reduce" + op, "x axes")], {"axes": axes}, x=x)

    def softmax(self):
        x, axis = self.tensor_and_axis()
        return case([node(self.random.choice(["Softmax", "LogSoftmax"]), "x", axis=axis)], x=x)

    def layer_norm(self):
        x, axis = self.tensor_and_axis()
        gain, bias = self.values(*x.shape[axis:]), self.values(*x.shape[axis:])
        return case([node("LayerNormalization", "x g b", axis=axis)], x=x, g=gain, b=bias)

    def channel_norm(self):
        n, c, size = (
            self.random.randint(1, 3),
            self.random.choice([4, 6]),
            self.random.choice(SIZES),
        )
        op = self.random.choice(
            [
                node("InstanceNormalization", "x g b"),
                node("GroupNormalization", "x g b", num_groups=2),
            ]
        )
        return case([op], x=self.values(n, c, 5, size), g=self.values(c), b=self.values(c))

    def gather(self):
        x, axis = self.tensor_and_axis(most=20_000)
        size = x.shape[axis]
        indices = np.int64([self.random.randrange(-size, size) for _ in range(12)]).reshape(3, 4)
        return case([node("Gather", "x i", axis=axis)], x=x, i=indices)

    def transpose(self):
        x = self.values(*self.shape(least_rank=2))
        perm = self.random.sample(range(x.ndim), x.ndim)
        return case([node("Transpose", "x", "t", perm=perm), node("Relu", "t")], x=x)

    def concat_and_slice(self):
        x, axis = self.tensor_and_axis(most=50_000)
        step = self.random.choice([1, 2, 3, -1])
        ends = [1, 10**6] if step > 0 else [-1, -(10**6)]
        constants = dict(zip("bexs", np.int64([*ends, axis, step]).reshape(4, 1), strict=True))
        nodes = [node("Slice", "a b e x s", "t"), node("Concat", "t a", axis=axis)]
        return case(nodes, constants, a=x)

    def pad(self):
        x = self.values(*[size + 2 for size in self.shape(most_rank=3, most=5000)])
        pads = np.int64(self.random.choices([0, 1, 2], k=2 * x.ndim))
        mode = self.random.choice(["constant", "edge", "reflect"])
        return case([node("Pad", "x p", "t", mode=mode), node("Neg", "t")], {"p": pads}, x=x)

    def gemm(self):
        m, n, k = self.shape(3, 3, 20_000_000)
        flip_a, flip_b = self.random.choices([0, 1], k=2)
        a = self.values(*((k, m) if flip_a else (m, k))) / 8
        b = self.values(*((n, k) if flip_b else (k, n)))
        gemm = node("Gemm", "a b c", transA=flip_a, transB=flip_b)
        return case([gemm], a=a, b=b, c=self.values(n))

    def batch_product(self):
        m, n, k = self.shape(3, 3, 2_000_000)
        a, b = self.values(2, self.random.choice([1, 3]), m, k) / 8, self.values(3, k, n)
        return case([node("MatMul", "a b")], a=a, b=b)

    def window(self):
        size, step, pad = self.random.choice([9, 20, 33]), *self.random.choices([1, 2], k=2)
        keys = {"kernel_shape": [3, 3], "strides": [step] * 2, "pads": [pad - 1] * 4}
        x, group = (
            self.values(self.random.randint(1, 2), 4, size, size),
            self.random.choice([1, 2, 4]),
        )
        op = self.random.choice(["MaxPool", "AveragePool", "Conv", "Conv"])
        if op != "Conv":
            return case([node(op, "x", **keys)], x=x)
        weights = {"w": self.values(8, 4 // group, 3, 3), "b": self.values(8)}
        return case([node(op, "x w b", group=group, **keys)], weights, x=x)

    def casts(self):
        shape = self.shape(most=20_000)
        nodes = [node("Cast", name, name * 2, to=TensorProto.FLOAT) for name in "hi"]
        nodes += [node("Cast", "x", "h", to=TensorProto.FLOAT16), node("Mul", "hh ii")]
        return case(nodes, x=sample(*shape), i=sample(*shape, dtype=np.int32))


FAMILIES = (
    "unary broadcast masks reduction softmax layer_norm channel_norm gather transpose "
    "concat_and_slice pad gemm batch_product window casts"
).split()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(16))
def test_random_model_matches_the_evaluator(tmp_path, report, family, seed):
    check(tmp_path, report, *getattr(Maker(f"{family} {seed}"), family)())
