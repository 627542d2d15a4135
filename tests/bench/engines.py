"""kpack and its peers behind one interface: `outputs()`, and `sample()` in microseconds."""

import functools
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
from harness import BUILD, Pack, kpack, model, node, sample, save_tensor

SECONDS = 0.15
ROUNDS = 7
ONEDNN = BUILD / "onednn_matmul"


def median_time(action):
    action()
    samples = []
    end = time.perf_counter() + SECONDS
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        action()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6


def interleaved(engines):
    """Each engine's median over rounds in which all take turns."""
    rounds = [[engine.sample() for engine in engines] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


class Kpack:
    def __init__(self, source, inputs, threads=1, flags=()):
        self.scratch = tempfile.TemporaryDirectory()
        folder = Path(self.scratch.name)
        start = time.perf_counter()
        self.pack = Pack(folder, source, *flags)
        self.compile_seconds = time.perf_counter() - start
        self.files = [save_tensor(folder / f"x{i}.pb", x) for i, x in enumerate(inputs)]
        self.threads = threads

    def outputs(self):
        return self.pack.run(*self.files, flags=["--threads", self.threads])

    def sample(self):
        inputs = [word for path in self.files for word in ("--input", path)]
        flags = ["--json", "--seconds", SECONDS, "--threads", self.threads]
        self.report = json.loads(kpack("bench", self.pack.path, *flags, *inputs))
        return self.report["median_us"]


class PythonPeer:
    """Called from Python, so the time of a call on a one-element model is taken off."""

    @classmethod
    @functools.cache
    def overhead(cls):
        tiny = model([node("Relu", "x")], {"x": sample(1)}, {"y": sample(1)})
        return median_time(cls(tiny.SerializeToString(), [sample(1)]).call)

    def sample(self):
        elapsed = median_time(self.call)
        time.sleep(0.05)  # Lets its threads stop spinning before the next engine's turn.
        return elapsed - self.overhead()


class OnnxRuntime(PythonPeer):
    def __init__(self, source, inputs, threads=1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.open = lambda: onnxruntime.InferenceSession(source, options)
        self.session = self.open()
        self.binding = self.session.io_binding()
        self.inputs = inputs
        for info, values in zip(self.session.get_inputs(), inputs, strict=True):
            self.binding.bind_cpu_input(info.name, values)
        for info in self.session.get_outputs():
            self.binding.bind_output(info.name)

    def call(self):
        self.session.run_with_iobinding(self.binding)

    def outputs(self):
        self.call()
        return self.binding.copy_outputs_to_cpu()


class OpenVino(PythonPeer):
    def __init__(self, source, inputs, threads=1):
        core = openvino.Core()
        network = core.read_model(source)
        network.reshape({i: list(values.shape) for i, values in enumerate(inputs)})
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        self.request = core.compile_model(network, "CPU", settings).create_infer_request()
        self.request.infer(inputs)

    def call(self):
        self.request.infer(share_outputs=True)

    def outputs(self):
        return [np.array(tensor.data) for tensor in self.request.output_tensors]


class OneDnn:
    def __init__(self, a, b):
        self.scratch = tempfile.TemporaryDirectory()
        self.files = [Path(self.scratch.name) / name for name in "abc"]
        self.dims = (len(a), b.shape[1], len(b))
        a.tofile(self.files[0])
        b.tofile(self.files[1])

    def outputs(self):
        self.sample()
        return [np.fromfile(self.files[2], np.float32).reshape(self.dims[:2])]

    def sample(self):
        command = [ONEDNN, *map(str, (*self.dims, SECONDS)), *self.files]
        return float(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))
