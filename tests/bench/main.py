"""Prints kpack beside its peers as Markdown tables. docs/performance.md has the method.

Arguments choose sections, and the models within them.
"""

import json
import statistics
import subprocess
import sys

import models
import numpy as np
from engines import ONEDNN, Kpack, OneDnn, OnnxRuntime, OpenVino, interleaved, median_time
from harness import BUILD, DATA, assert_close, kpack, model, node, onnx_runtime, sample, single_op

PRODUCTS = [
    (16, 16, 16),
    (64, 64, 64),
    (1, 1024, 1024),
    (128, 384, 384),
    (128, 1536, 384),
    (3136, 64, 576),
    (1024, 1024, 1024),
]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles):
    print()
    row(*titles)
    row("---", *["--:"] * (len(titles) - 1))


def chosen_models():
    return [name for name in models.NAMES if name in sys.argv] or models.NAMES


def matmul():
    if not ONEDNN.exists():
        print("oneDNN comes from conda-forge: install micromamba to compare with it.")
        return
    heading("M x N x K", "kpack, GFLOP/s", "oneDNN, GFLOP/s", "Ratio")
    for m, n, k in PRODUCTS:
        a, b = sample(m, k), sample(k, n, seed=1)
        product = model([node("MatMul", "a b")], {"a": a}, constants={"b": b})
        engines = [Kpack(product, [a]), OneDnn(a, b)]
        for engine in engines:
            assert_close(engine.outputs(), [a @ b])
        ours, theirs = (2e-3 * m * n * k / time for time in interleaved(engines))
        row(f"{m} x {n} x {k}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")


def whole_models():
    heading(
        "Model", "kpack, us", "ONNX Runtime", "OpenVINO", "Compile, s", "Load, us", "Load ratio"
    )
    ratios = []
    for name in chosen_models():
        path, inputs, flags = models.case(name)
        engines = [Kpack(path, inputs, 1, flags), OnnxRuntime(path, inputs), OpenVino(path, inputs)]
        expected = onnx_runtime(path, *inputs)
        for engine in engines:
            # Engines may round a quantised value differently, by a step or two.
            assert_close(engine.outputs(), expected, atol=0.03 if "int8" in name else None)
        ours, *theirs = interleaved(engines)
        ratios.append([time / ours for time in theirs])
        load = engines[0].report["load_us"]
        compared = [f"{ratio:.2f}" for ratio in ratios[-1]]
        opening = [f"{load:.0f}", f"{median_time(engines[1].open) / load:.0f}"]
        row(name, f"{ours:.1f}", *compared, f"{engines[0].compile_seconds:.1f}", *opening)
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
    row("Geometric mean", "", *means, "", "", "")


def threads():
    heading("Model", "kpack, speed-up", "ONNX Runtime, speed-up", "Ratio on two threads")
    for name in chosen_models():
        path, inputs, flags = models.case(name)
        engines = [Kpack(path, inputs, count, flags) for count in (1, 2)]
        np.testing.assert_equal(engines[1].outputs(), engines[0].outputs())
        one, two, peer_one, peer_two = interleaved(
            engines + [OnnxRuntime(path, inputs, count) for count in (1, 2)]
        )
        row(name, f"{one / two:.2f}", f"{peer_one / peer_two:.2f}", f"{peer_two / two:.2f}")


def dynamic():
    heading("Model", "Static, us", "Dynamic, us", "Dynamic / static", "Resize, us")
    for label, name, dims, ranges in [
        ("magika, batch 1", "magika_v3_3", {}, []),
        ("magika, batch 4", "magika_v3_3", {"unk__214": 4}, []),
        (
            "YuNet, batch 2",
            "yunet_n_dynamic",
            {"batch": 2, "height": 320, "width": 320},
            ["height=320", "width=320"],
        ),
        ("YuNet, batch and sides", "yunet_n_dynamic", {"height": 320, "width": 320}, []),
        *[
            (f"MiniLM, {n} tokens", f"minilm_{n}", {}, ["sequence_length=1..512"])
            for n in (1, 7, 16, 128)
        ],
    ]:
        path, inputs, flags = models.case(name, **dims)
        symbolic = [word for setting in ranges for word in ("--dim", setting)]
        engines = [Kpack(path, inputs, 1, flags), Kpack(path, inputs, 1, symbolic)]
        assert_close(engines[1].outputs(), onnx_runtime(path, *inputs))
        fixed, free = interleaved(engines)
        row(
            label,
            f"{fixed:.0f}",
            f"{free:.0f}",
            f"{free / fixed:.2f}",
            f"{engines[1].report['resize_us']:.2f}",
        )


def launch():
    if not (BUILD / "launch_cost").exists():
        print("ONNX Runtime's C API comes from conda-forge: install micromamba to compare with it.")
        return
    x = sample(4)
    ours = Kpack([single_op("Add", [x, x], [x])], [])
    peer = ours.pack.folder / "add.onnx"
    peer.write_bytes(model([node("Add", "a b")], {"a": x, "b": x}, {"y": x}).SerializeToString())
    printed = subprocess.check_output([BUILD / "launch_cost", ours.pack.path, peer])
    handle, run, allocations = map(float, printed.split())
    heading("Op", "kpack handle, ns", "ONNX Runtime Run, ns", "Ratio", "kpack's allocations")
    row(
        "Add of 4 floats",
        f"{handle:.0f}",
        f"{run:.0f}",
        f"{run / handle:.1f}",
        f"{allocations:.0f}",
    )


OWN_OPS = """
op Product(a: float32[M, K], b: float32[K, N]) -> (y: float32[M, N]) {
  y[m, n] = sum(k < K: a[m, k] * b[k, n])
}
op Normalise(a: float32[M, N]) -> (y: float32[M, N]) {
  let weights[m < M, n < N] = exp(a[m, n] - max(k < N: a[m, k]))
  y[m, n] = weights[m, n] / sum(k < N: weights[m, k])
}
"""


def op_language():
    (BUILD / "own_ops.kop").write_text(OWN_OPS)
    heading("Op", "Built in, us", "In .kop, us", ".kop / built in")
    a = sample(128, 384)
    for builtin, own, operands in [("MatMul", "Product", "a b"), ("Softmax", "Normalise", "a")]:
        engines = [
            Kpack(
                model([each], {"a": a}, constants={"b": sample(384, 384)}),
                [a],
                1,
                [BUILD / "own_ops.kop"],
            )
            for each in (node(builtin, operands), node(own, operands, domain="own"))
        ]
        assert_close(engines[1].outputs(), engines[0].outputs())
        first, second = interleaved(engines)
        row(f"{builtin}, 128 x 384", f"{first:.1f}", f"{second:.1f}", f"{second / first:.2f}")


def firmware():
    heading("Model", "Target", "Instructions", "RAM", "Stack", "Pack")
    for target in ("cortex-m55", "cortex-m4"):
        for name in ("kws", "vww", "resnet8", "ad"):
            engine = Kpack(
                DATA / f"models/tflite/mlperf_{name}_int8.tflite", [], 1, ["--target", target]
            )
            run = json.loads(kpack("bench", engine.pack.path, "--emulate", "--json"))
            pack = engine.pack.inspect()
            (entry,) = pack["entries"]
            ram = sum(tensor["bytes"] for tensor in entry["inputs"] + entry["outputs"])
            ram += entry["variants"][0]["arena_bytes"] + run["context_bytes"]
            figures = (run["instructions"], ram, run["stack_bytes"], pack["bytes"])
            row(name, target, *(f"{figure:,}" for figure in figures))


SECTIONS = {
    "firmware": firmware,
    "kop": op_language,
    "launch": launch,
    "matmul": matmul,
    "models": whole_models,
    "threads": threads,
    "dynamic": dynamic,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*SECTIONS, *models.NAMES}:
        sys.exit(
            f"unknown: {' '.join(unknown)}; choose from {' '.join([*SECTIONS, *models.NAMES])}"
        )
    for section in [name for name in SECTIONS if name in sys.argv] or SECTIONS:
        SECTIONS[section]()
