"""A 4-bit language model beside llama.cpp and ONNX Runtime, in tokens a second."""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

import harness
import kpack
import llama_cpp
import ml_dtypes
import numpy as np
import onnx
from harness import BUILD, cost_of, node
from hub import language_models as models
from onnx import numpy_helper
from table import heading, row

BRIEFLY = "briefly"
ROUNDS, STEPS = (1, 16) if BRIEFLY in sys.argv else (7, 128)
EXPORTS = {"smollm2_genai": "GenAI's export", "smollm2_int4": "optimum's export"}
# A step's time is linear in the length of its context, so the middle stands for 1,500 to 2,000.
DEPTHS = (0, 1750 - STEPS // 2)
PROMPT = models.LONGEST_PROMPT
TOKENS = np.random.default_rng(0).integers(100, 40_000, models.MOST_TOKENS)
# The engines round their activations to 8 bits each in its own way.
MOST_ERROR = 0.3


class Engine(NamedTuple):
    label: str
    trials: object
    """For each of the depths and then for a prompt, a function that gives tokens a second."""
    weight_bytes: int
    cache_bytes: int
    """For each token of the context."""


def read_bandwidth(threads):
    """Bytes a second that the threads read from arrays too large for any cache."""
    arrays = [np.ones(2**27 // threads, np.int32) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        seconds = min(timeit(lambda: list(pool.map(np.max, arrays)), number=1) for _ in range(5))
    return sum(each.nbytes for each in arrays) / seconds


def for_last_token(path):
    """A copy that gives only the last logits, as llama.cpp does, and its products' weights."""
    source = onnx.load(path)
    graph = source.graph
    at, head = next(item for item in enumerate(graph.node) if "logits" in item[1].output)
    for name, value in [("last", -1), ("end", 2**31), ("tokens", 1)]:
        graph.initializer.append(numpy_helper.from_array(np.int64([value]), name))
    hidden, head.input[0] = head.input[0], "last_row"
    graph.node.insert(at, node("Slice", f"{hidden} last end tokens", "last_row"))
    graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
    del graph.value_info[:]
    onnx.save(source, path.with_name("last_token.onnx"))
    read = {name for each in graph.node if each.op_type.startswith("MatMul") for name in each.input}
    weights = [numpy_helper.to_array(each) for each in graph.initializer if each.name in read]
    return path.with_name("last_token.onnx"), weights


def packed_bytes(weights):
    """A pack keeps scales in 16 bits where that changes none."""
    halves = (weights.astype(dtype) for dtype in (np.float16, ml_dtypes.bfloat16))
    is_halved = weights.dtype == np.float32 and any((each == weights).all() for each in halves)
    return weights.nbytes // 2 if is_halved else weights.nbytes


def trials_of(decoder):
    def rate(feeds):
        rewind = decoder.mark()
        seconds = timeit(lambda: [len(decoder.feed(tokens)) for tokens in feeds], number=1)
        rewind()
        return sum(map(len, feeds)) / seconds

    decoder.reset()
    for depth in DEPTHS:
        while decoder.length < depth:
            decoder.feed(TOKENS[decoder.length : depth][:PROMPT])
        yield partial(rate, TOKENS[depth : depth + STEPS, None])
    decoder.reset()
    yield partial(rate, [TOKENS[:PROMPT]])


def onnx_engines(label, source, weights, pack, threads):
    ours = models.KpackDecoder(kpack.Session(pack, threads=threads))
    theirs = models.OnnxRuntimeDecoder(source, threads)
    for tokens in (TOKENS[:PROMPT], TOKENS[:1]):
        assert models.logit_error(ours.feed(tokens), theirs.feed(tokens)) < MOST_ERROR
    cache = sum(dtype.itemsize * heads * size for dtype, heads, size in theirs.parts.values())
    return [
        Engine(f"kpack, {label}", trials_of(ours), sum(map(packed_bytes, weights)), cache),
        Engine(
            f"ONNX Runtime, {label}",
            trials_of(theirs),
            sum(each.nbytes for each in weights),
            cache,
        ),
    ]


def llama_engines(threads, float32_cache_bytes):
    """Without flash attention and with it. Its cache is float16."""
    path = llama_cpp.quantised(models.SMOLLM2)
    tests = [{"steps": STEPS, "depth": depth} for depth in DEPTHS] + [{"prompt": PROMPT}]

    def rate(flash_attention, test):
        return llama_cpp.measure(path, threads, flash_attention, **test)["avg_ts"]

    sizes = llama_cpp.measure(path, threads, False, steps=1)["model_size"], float32_cache_bytes // 2
    return [
        Engine("llama.cpp, Q4_0", [partial(rate, on, test) for test in tests], *sizes)
        for on in (False, True)
    ]


def after_a_pause(trial):
    time.sleep(0.2)  # Lets the threads of the engine before stop spinning.
    return trial()


def compare(engines, peers, threads):
    """`peers` are one engine's settings, of which each column takes the best."""
    bandwidths, columns = [], []
    for trials in zip(*(engine.trials for engine in engines + peers), strict=True):
        rounds = []
        for _ in range(ROUNDS):
            rounds.append([after_a_pause(trial) for trial in trials])
            bandwidths.append(read_bandwidth(threads))
        medians = np.median(rounds, axis=0)
        columns.append([*medians[: len(engines)], medians[len(engines) :].max()])
    bandwidth, rates = statistics.median(bandwidths), np.transpose(columns)
    title = f"{threads} thread{'s' * (threads > 1)}, reading {bandwidth / 1e9:.1f} GB/s"
    heading(title, "Short context", "1,500 to 2,000 tokens", f"Prompt of {PROMPT}")
    for engine, its in zip([*engines, peers[0]], rates, strict=True):
        cells = [
            f"{rate:.0f} ({rate / peer:.2f}x" for rate, peer in zip(its, rates[-1], strict=True)
        ]
        for i, depth in enumerate(DEPTHS):
            step_bytes = engine.weight_bytes + (depth + STEPS / 2) * engine.cache_bytes
            cells[i] += f", {its[i] * step_bytes / bandwidth:.0%}"
        row(engine.label, *(f"{cell})" for cell in cells))


def language():
    with tempfile.TemporaryDirectory() as folder:
        cases = []
        for name, label in EXPORTS.items():
            source, weights = for_last_token(models.exported(name))
            harness.kpack("compile", source, *models.FLAGS, "-o", Path(folder) / name)
            cases.append((label, source, weights, Path(folder) / name))
        for threads in (1, 2):
            engines = [engine for case in cases for engine in onnx_engines(*case, threads)]
            compare(engines, llama_engines(threads, engines[0].cache_bytes), threads)


def sizes():
    heading("Model", "Source, MB", "Pack, MB", "Compile, s", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as folder:
        for name in models.EXPORTS:
            source, pack = models.exported(name), Path(folder) / "pack"
            seconds, memory = cost_of(BUILD / "kpack", "compile", source, *models.FLAGS, "-o", pack)
            megabytes = (
                f"{size / 1e6:.0f}" for size in (models.source_bytes(source), pack.stat().st_size)
            )
            row(name, *megabytes, f"{seconds:.1f}", f"{memory:.0f}")
