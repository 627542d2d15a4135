"""Writes down English speech with Whisper: python transcribe.py FOLDER SPEECH.wav

FOLDER is optimum's export for the task automatic-speech-recognition-with-past. The models are
compiled the first time.
"""

import sys
import wave
from pathlib import Path
from typing import Any

import kpack
import numpy as np
from numpy.typing import NDArray

RATE = 16000
WINDOW = 30 * RATE  # The samples that the encoder hears at once.
FRAMES = 1500  # What it makes of them.
MOST_TOKENS = 448
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def compiled(folder: Path) -> Path:
    """One pack with two entries. The decoder's cache of its own tokens is state."""
    pack = folder / "whisper.kpack"
    if not pack.exists():
        kpack.compile(
            [folder / "encoder_model.onnx", folder / "decoder_model_merged.onnx"],
            pack,
            state="past_key_values.*.decoder.*=present.*.decoder.*",
            dim={
                "batch_size": 1,
                "encoder_sequence_length": FRAMES,
                "decoder_sequence_length": (1, len(PROMPT)),
                "past_decoder_sequence_length": (0, MOST_TOKENS),
            },
        )
    return pack


class Transcriber:
    def __init__(self, pack: Path, threads: int = 1) -> None:
        self.encoder = kpack.Session(pack, "encoder_model", threads)
        self.decoder = kpack.Session(pack, "decoder_model_merged", threads)

    def tokens(self, features: NDArray[Any], prompt: list[int], end: int) -> list[int]:
        """The likeliest token at each step, up to `end`."""
        (heard,) = self.encoder.run({"input_features": features}).values()
        # The first run makes the keys and values of the speech, and all later ones only read them.
        speech = {
            each.name: np.zeros(each.max_shape, each.dtype)
            for each in self.decoder.inputs
            if ".encoder." in each.name
        }
        self.decoder.cut_state(0)
        fresh = prompt
        tokens: list[int] = []
        while len(prompt) + len(tokens) <= MOST_TOKENS:
            inputs = {"input_ids": np.array([fresh], np.int64), "encoder_hidden_states": heard}
            inputs["use_cache_branch"] = np.array([bool(tokens)])
            outputs = self.decoder.run(inputs | speech)
            if not tokens:
                speech = {
                    name: outputs[name.replace("past_key_values", "present")] for name in speech
                }
            fresh = [int(outputs["logits"][0, -1].argmax())]
            if fresh == [end]:
                break
            tokens += fresh
        return tokens


def read_samples(path: str) -> NDArray[Any]:
    with wave.open(path) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            raise SystemExit(f"{path}: expected one channel of 16-bit samples at {RATE} Hz")
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15


def main(folder: Path, speech: str) -> None:
    from transformers import WhisperProcessor

    samples = read_samples(speech)
    processor = WhisperProcessor.from_pretrained(folder)
    tokenizer, transcriber = processor.tokenizer, Transcriber(compiled(folder))
    prompt = tokenizer.convert_tokens_to_ids(PROMPT)
    for start in range(0, len(samples), WINDOW):
        window = processor(samples[start : start + WINDOW], sampling_rate=RATE, return_tensors="np")
        tokens = transcriber.tokens(window.input_features, prompt, tokenizer.eos_token_id)
        print(tokenizer.decode(tokens, skip_special_tokens=True).strip())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
