"""whisper-tiny as optimum exports it, speech for it to hear, and a plain loop to decode with."""

import subprocess
import wave

import numpy as np
import onnxruntime
from hub.export_cache import cached_folder
from hub.language_models import python

RATE = 16000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 100
FILES = ["encoder_model.onnx", "decoder_model_merged.onnx"]


def exported():
    def make(folder):
        command = ["-m", "optimum.commands.optimum_cli", "export", "onnx"]
        task = "automatic-speech-recognition-with-past"
        python(*command, "--model", "openai/whisper-tiny", "--task", task, folder)

    return cached_folder("whisper-tiny", make)


def speak(sentence, path):
    """Gives the samples, and leaves them in a file."""
    from scipy.signal import resample_poly

    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, sentence], check=True)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        samples = np.int16(resample_poly(samples * 0.9, RATE, file.getframerate()))
    with wave.open(str(path), "w") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples / 2**15


class Reference:
    """ONNX Runtime, called as a kpack session is."""

    def __init__(self, path, threads=1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs = self.session.get_inputs()
        self.names = [each.name for each in self.session.get_outputs()]

    def run(self, inputs):
        return dict(zip(self.names, self.session.run(None, inputs), strict=True))


def transcribe(encoder, decoder, features, tokenizer):
    """The first step takes the prompt and empty caches. Later steps keep the encoder's cache."""
    (states,) = encoder.run({"input_features": features}).values()
    names = [each.name for each in decoder.inputs if each.name.startswith("past_key_values")]
    caches = dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32))
    fresh, tokens = tokenizer.convert_tokens_to_ids(PROMPT), []
    while len(tokens) < MOST_TOKENS:
        inputs = {"input_ids": np.int64([fresh]), "encoder_hidden_states": states}
        outputs = decoder.run(inputs | caches | {"use_cache_branch": np.array([bool(tokens)])})
        for name in caches:
            if ".decoder." in name or not tokens:
                caches[name] = outputs[name.replace("past_key_values", "present")]
        fresh = [int(outputs["logits"][0, -1].argmax())]
        if fresh == [tokenizer.eos_token_id]:
            break
        tokens += fresh
    return tokens
