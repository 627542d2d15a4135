"""Text to speech, as published and with no flags, beside ONNX Runtime."""

import sys
import tempfile
from pathlib import Path

import kpack
import numpy as np
import onnxruntime
from costs import RUN_PEER, Timed
from engines import interleaved, seconds_of
from harness import cost_of
from hub.speech_models import FILES, sentence
from huggingface_hub import hf_hub_download
from table import heading, row

LENGTHS = {"piper_ljspeech": (3, 50), "kokoro": (3, 20), "kokoro_quantized": (3, 20)}
RUN_PACK = """
import sys, numpy, kpack
kpack.Session(sys.argv[1]).run(dict(numpy.load(sys.argv[2])))
"""


def measure(name, folder):
    path = hf_hub_download(*FILES[name])
    pack = kpack.compile(path, folder / "speech.kpack")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = kpack.Session(pack), onnxruntime.InferenceSession(path, options)
    for length in LENGTHS[name]:
        inputs = sentence(name, length)
        time, peer = interleaved(
            [
                Timed(lambda inputs=inputs: seconds_of(lambda: ours.run(inputs))),
                Timed(lambda inputs=inputs: seconds_of(lambda: theirs.run(None, inputs))),
            ]
        )
        np.savez(folder / "inputs.npz", **inputs)
        memory, peer_memory = (
            cost_of(sys.executable, "-c", script, file, folder / "inputs.npz")[1]
            for script, file in [(RUN_PACK, pack), (RUN_PEER, path)]
        )
        sizes = (f"{memory:.0f}", f"{peer_memory:.0f}")
        row(name, length, f"{time * 1e3:.0f}", f"{peer / time:.2f}x", *sizes)


def speech():
    heading("Model", "Phonemes", "Time, ms", "ONNX Runtime", "Peak memory, MB", "The peer's, MB")
    with tempfile.TemporaryDirectory() as folder:
        for name in LENGTHS:
            measure(name, Path(folder))
