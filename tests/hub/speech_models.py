"""The public text-to-speech models, and made-up sentences for them."""

import numpy as np

PIPER, KOKORO = "rhasspy/piper-voices", "onnx-community/Kokoro-82M-v1.0-ONNX"
FILES = {
    "piper_ljspeech": (PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "piper_john": (PIPER, "en/en_US/john/medium/en_US-john-medium.onnx"),
    "piper_cori_high": (PIPER, "en/en_GB/cori/high/en_GB-cori-high.onnx"),
    "kokoro": (KOKORO, "onnx/model.onnx"),
    "kokoro_quantized": (KOKORO, "onnx/model_quantized.onnx"),
}


def sentence(name, length):
    """Inputs with `length` random letters for phonemes. Piper's noise is turned off."""
    random = np.random.default_rng(length)
    if name.startswith("kokoro"):
        return {
            "input_ids": np.int64([[0, *random.integers(43, 69, length), 0]]),
            "style": np.float32(random.normal(0, 0.1, (1, 256))),
            "speed": np.float32([1]),
        }
    ids = np.zeros(2 * length + 3, np.int64)  # A pad follows each, between a start and an end.
    ids[0], ids[2:-1:2], ids[-1] = 1, random.integers(14, 39, length), 2
    return {
        "input": ids[None],
        "input_lengths": np.int64([len(ids)]),
        "scales": np.float32([0, 1, 0]),
    }
