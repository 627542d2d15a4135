"""--max-arena as a budget that the compiler meets."""

import json
import os
import re

import numpy as np
import pytest
from harness import (
    Pack,
    Refused,
    assert_close,
    check,
    graph,
    kpack,
    model,
    node,
    sample,
    shared,
    single_op,
)

M4 = ["--target", "cortex-m4"]
FIRST_SEED, SEED_COUNT = map(int, os.environ.get("KPACK_SEEDS", "0,8").split(","))


def least_arena(folder, source, *flags):
    with pytest.raises(Refused, match="--max-arena is 0") as refusal:
        Pack(folder, source, *flags, "--max-arena", 0)
    return int(re.search(r"needs at least (\d+) bytes", str(refusal.value))[1])


def check_least(folder, source, inputs, flags):
    """The figure in the error compiles and is right, and one byte less does not compile."""
    least = least_arena(folder, source, *flags)
    with pytest.raises(Refused, match=f"at least {least} bytes"):
        Pack(folder, source, *flags, "--max-arena", least - 1)
    pack = check(folder, source, *inputs, flags=[*flags, "--max-arena", least])
    assert pack.variant()["arena_bytes"] == least
    return least


class Network:
    """Layers on channels-first tensors, between an input and outputs that are channels-last."""

    def __init__(self, shape, seed=0):
        self.random = np.random.default_rng(seed)
        self.x = sample(*shape)
        self.nodes, self.constants = [], {}
        self.spatial = len(shape) - 2
        self.first = self.add("Transpose", "x", perm=[0, len(shape) - 1, *range(1, len(shape) - 1)])

    def add(self, op, *inputs, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(node(op, " ".join(inputs), name, **attributes))
        return name

    def constant(self, values):
        name = f"k{len(self.constants)}"
        self.constants[name] = values
        return name

    def conv(self, x, inputs, outputs, taps=3, stride=1, dilation=1, group=1):
        shape = [outputs, inputs // group, *[taps] * self.spatial]
        weights = self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        window = {"strides": [stride] * self.spatial, "dilations": [dilation] * self.spatial}
        pads = [dilation * (taps // 2)] * 2 * self.spatial
        weights = self.constant(np.float32(weights))
        return self.add("Conv", x, weights, pads=pads, group=group, **window)

    def bottleneck(self, x, channels, wide):
        y = self.add("Relu", self.conv(x, channels, wide, 1))
        y = self.add("Relu", self.conv(y, wide, wide, group=wide))
        return self.add("Add", x, self.conv(y, wide, channels, 1))

    def random_layer(self, x, channels):
        """Gives its result, and how many channels that has."""
        pick = lambda *choices: choices[self.random.integers(len(choices))]  # noqa: E731
        ones = [1] * self.spatial
        outputs = pick(2, 3, 8)
        match pick("conv", "conv", "bottleneck", "pool", "resize", "concat", "mirror", "gate"):
            case "conv":
                window = pick(1, 3, 5), pick(1, 1, 2), pick(1, 2)
                return self.conv(x, channels, outputs, *window), outputs
            case "bottleneck":
                return self.bottleneck(x, channels, 12), channels
            case "pool":
                window = {"kernel_shape": [3] * self.spatial, "strides": [2] * self.spatial}
                return self.add(
                    pick("MaxPool", "AveragePool"), x, pads=ones * 2, **window
                ), channels
            case "resize":
                scales = self.constant(np.float32([1, 1, 2, *ones[1:]]))
                return self.add("Resize", x, "_", scales, mode=pick("nearest", "linear")), channels
            case "concat":
                sides = [self.conv(x, channels, outputs, taps) for taps in (1, 3)]
                return self.add("Concat", *sides, axis=1), 2 * outputs
            case "mirror":
                pads = self.constant(np.int64([0, 0, *ones] * 2))
                return self.add("Pad", x, pads, mode="edge"), channels
        return self.add("Mul", x, self.add("Sigmoid", self.add("GlobalAveragePool", x))), channels

    def model(self, *results):
        last = [0, *range(2, 2 + self.spatial), 1]
        outputs = [self.add("Transpose", result, perm=last) for result in results]
        return model(self.nodes, {"x": self.x}, " ".join(outputs), self.constants)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEED_COUNT))
def test_random_networks_are_right_in_the_least_arena(tmp_path, seed):
    shape = [(1, 24, 10, 3), (1, 19, 7, 2), (2, 17, 6, 3), (1, 301, 3)][seed % 4]
    network = Network(shape, seed)
    layers = [(network.first, shape[-1])]
    for _ in range(4):
        layers.append(network.random_layer(*layers[-1]))
    results = [layers[-1][0], layers[2][0]][: 2 if seed % 5 == 4 else 1]
    flags = [M4, ["--streams", 2], [], ["--target", "cortex-m55"]][seed // 2 % 4]
    flags = flags + (["--share-io"] if seed % 3 != 2 else [])
    source = network.model(*results)
    if Pack(tmp_path, source, *flags).variant()["arena_bytes"] > 0:
        check_least(tmp_path, source, [[network.x]], flags)


@pytest.mark.parametrize("flags", [M4, []])
def test_wide_tensors_never_exist_whole(tmp_path, flags):
    network = Network((1, 48, 8, 4))
    y = network.bottleneck(network.bottleneck(network.first, 4, 32), 4, 32)
    least = check_least(tmp_path, network.model(y), [[network.x]], [*flags, "--share-io"])
    assert least < 2 * network.x.nbytes  # The wide ones are eight times as large.


def test_a_result_takes_the_place_of_its_operand(tmp_path):
    network = Network((1, 64, 4, 4))
    y = network.first
    for _ in range(6):
        y = network.conv(y, 4, 4, taps=5)
    least = check_least(tmp_path, network.model(y), [[network.x]], [*M4, "--share-io"])
    assert least <= 1.1 * network.x.nbytes


def test_the_branch_that_needs_more_runs_first(tmp_path):
    """Sizes are symbolic, so that nothing can run by rows."""
    branches = [[node("MatMul", "x a", "kept")]]
    branches.append([node("MatMul", "x b", "wide"), node("MatMul", "wide c", "narrow")])
    constants = {"a": sample(4, 64), "b": sample(4, 96), "c": sample(96, 2)}
    flags, inputs, arenas = [*M4, "--dim", "n=1..8"], [[sample(8, 4)], [sample(3, 4)]], []
    for first, second in branches, branches[::-1]:
        nodes = [
            *first,
            *second,
            node("Gemm", f"{first[-1].output[0]} {second[-1].output[0]}", transA=1),
        ]
        source = model(nodes, {"x": (np.float32, ["n", 4])}, constants=constants)
        arenas.append(Pack(tmp_path, source, *flags).variant()["arena_bytes"])
        assert check_least(tmp_path, source, inputs, flags) == 8 * 4 * (96 + 2)
    assert max(arenas) >= 8 * 4 * (64 + 96)


def test_the_least_budget_does_for_every_entry(tmp_path):
    ops = [single_op("Relu", [x], [x]) for x in (sample(16), sample(640), sample(64))]
    assert least_arena(tmp_path, ops, "--share-io") == 640 * 4
    Pack(tmp_path, ops, "--share-io", "--max-arena", 640 * 4)


def test_layers_inside_loops_and_branches_run_by_rows(tmp_path):
    x, up, down = sample(32, 4), sample(4, 64) / 4, sample(64, 4) / 8

    def layers(source, result):
        return [
            node("MatMul", f"{source} up", f"{result}_"),
            node("MatMul", f"{result}_ down", result),
        ]

    ports = {"i": np.int64(0), "go": np.bool_(True), "sum": x}
    nodes = [*layers("sum", "a"), *layers("t", "b"), node("Add", "a b", "more")]
    sides = {"then_branch": graph(layers("total", "p"), {}, "p")}
    sides["else_branch"] = graph([node("Neg", "t", "q")], {}, "q")
    loop = node("Loop", "trips _ t", "total", body=graph(nodes, ports, "go more"))
    nodes = [node("Tanh", "x", "t"), loop, node("If", "c", **sides)]
    constants = {"trips": np.int64(3), "up": up, "down": down}
    source = model(nodes, {"x": x, "c": np.bool_(True)}, constants=constants)
    least = check_least(tmp_path, source, [[x, True], [x, False]], [*M4, "--share-io"])
    assert least < 32 * 64 * 4 / 2


def test_a_budget_that_is_met_already_changes_nothing(tmp_path):
    network = Network((1, 16, 8, 4))
    source = network.model(network.bottleneck(network.first, 4, 16))
    free = Pack(tmp_path, source, *M4, "--share-io")
    before, arena = free.path.read_bytes(), free.variant()["arena_bytes"]
    assert (
        Pack(tmp_path, source, *M4, "--share-io", "--max-arena", arena).path.read_bytes() == before
    )


def test_visual_wake_words_fits_40_kib_at_nearly_full_speed(tmp_path):
    path = shared("models/tflite/mlperf_vww_int8.tflite")
    vectors = shared("models/vectors/mlperf_vww_int8")
    counts = []
    for flags in [], ["--max-arena", 40 << 10]:
        pack = Pack(tmp_path, path, *M4, "--share-io", *flags)
        counts.append(json.loads(kpack("bench", pack.path, "--emulate", "--json"))["instructions"])
    for i in range(3):
        outputs = pack.run(vectors / f"input_{i}.npy", flags=["--emulate"])
        assert_close(outputs, [np.load(vectors / f"output_{i}.npy")])
    assert pack.variant()["ram_bytes"] <= 40 << 10
    assert pack.variant()["stack_bytes"] <= 2048
    assert counts[1] <= 1.25 * counts[0]
