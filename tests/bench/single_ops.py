"""Single ops: beside oneDNN and ONNX Runtime, and beside the machine's own limits."""

import statistics
import subprocess

import numpy as np
from engines import ONEDNN, ROUNDS, Kpack, OneDnn, interleaved
from harness import BUILD, assert_close, model, node, onnx_runtime, sample, single_op
from table import heading, row

PRODUCTS = [
    (16, 16, 16),
    (64, 64, 64),
    (1, 1024, 1024),
    (128, 384, 384),
    (128, 1536, 384),
    (3136, 64, 576),
    (1024, 1024, 1024),
]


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
        row(f"{m} x {n} x {k}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}x")


def share_of_peak(source, inputs, work, flags=()):
    """`work` is the GFLOP of the op, or None if it only moves data."""
    engine = Kpack(source, inputs, 1, flags)
    assert_close(engine.outputs(), onnx_runtime(source, *inputs))
    reports = [engine.bench("--profile") for _ in range(ROUNDS)]
    shares = [
        work / report["median_us"] * 1e6 / report["peak_gflop_per_s"]
        if work
        else report["kernels"][0]["gb_per_s"] / report["kernels"][0]["memcpy_gb_per_s"]
        for report in reports
    ]
    return f"{statistics.median(shares):.0%}"


def peaks():
    heading("Op", "Share of a bare FMA loop")
    for m, n, k in [(1024, 1024, 1024), (512, 3072, 768)]:
        a = sample(m, k)
        source = model([node("MatMul", "a b")], {"a": a}, constants={"b": sample(k, n)})
        row(f"MatMul, {m} x {n} x {k}", share_of_peak(source, [a], 2e-9 * m * n * k))
    for side, channels, taps in [(58, 128, 3), (28, 512, 1)]:
        x, w = sample(1, side, side, channels), sample(channels, channels, taps, taps)
        nodes = [node("Transpose", "x", "a", perm=[0, 3, 1, 2]), node("Conv", "a w", "b")]
        nodes.append(node("Transpose", "b", perm=[0, 2, 3, 1]))
        source = model(nodes, {"x": x}, constants={"w": w})
        work = 2e-9 * w.size * (side - taps + 1) ** 2
        label = f"Conv {taps}x{taps}, {side} x {side} x {channels}, direct"
        row(label, share_of_peak(source, [x], work, ["--no-winograd"]))

    heading("Op, on 4096 x 4096 float32", "Share of memcpy's bandwidth")
    x, y = sample(4096, 4096), sample(4096, 4096, seed=1)
    rows = np.random.default_rng(0).permutation(4096)
    for label, op, inputs in [
        ("Gather of rows", node("Gather", "a b"), [x, rows]),
        ("Add", node("Add", "a b"), [x, y]),
        ("Relu", node("Relu", "a"), [x]),
        ("Transpose", node("Transpose", "a"), [x]),
    ]:
        row(label, share_of_peak(model([op], dict(zip("ab", inputs, strict=False))), inputs, None))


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
        f"{run / handle:.1f}x",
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
        row(f"{builtin}, 128 x 384", f"{first:.1f}", f"{second:.1f}", f"{second / first:.2f}x")
