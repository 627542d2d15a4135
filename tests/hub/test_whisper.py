"""Transcribes synthetic speech with whisper-tiny, as optimum exports it."""

import subprocess
import wave

import numpy as np
import onnxruntime
import pytest
from optimum.exporters.onnx import main_export
from scipy.signal import resample_poly
from transformers import WhisperProcessor

RATE = 16000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 40
# Sentences, each with a word that the transcript must have.
SENTENCES = {
    "Good morning, how are you today?": "morning",
    "The weather is very nice, so we will go to the park and play with the children.": "children",
}


def export(folder):
    task = "automatic-speech-recognition-with-past"
    main_export("openai/whisper-tiny", folder, task, do_validation=False)


def speak(sentence, path):
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, sentence], check=True)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        return resample_poly(samples / 2**15, RATE, file.getframerate())


def reference(path):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def transcribe(encode, decode, cache_names, features, tokenizer):
    """The first step takes the prompt and empty caches. Later steps keep the encoder's cache."""
    (states,) = encode({"input_features": features}).values()
    caches = dict.fromkeys(cache_names, np.zeros((1, 6, 0, 64), np.float32))
    fresh, tokens = tokenizer.convert_tokens_to_ids(PROMPT), []
    while len(tokens) < MOST_TOKENS and tokenizer.eos_token_id not in tokens:
        inputs = {"input_ids": np.int64([fresh]), "encoder_hidden_states": states}
        outputs = decode(inputs | caches | {"use_cache_branch": np.array([bool(tokens)])})
        for name in caches:
            if ".decoder." in name or not tokens:
                caches[name] = outputs[name.replace("past_key_values", "present")]
        fresh = [int(outputs["logits"][0, -1].argmax())]
        tokens += fresh
    return tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.mark.filterwarnings("ignore")
def test_merged_decoder_gives_the_same_transcripts(tmp_path, cached, compiled):
    folder = cached("whisper-tiny", export)
    processor = WhisperProcessor.from_pretrained(folder)
    files = [folder / "encoder_model.onnx", folder / "decoder_model_merged.onnx"]
    encoder, decoder = map(compiled, files)
    caches = [each.name for each in decoder.inputs if each.name.startswith("past_key_values")]
    for sentence, word in SENTENCES.items():
        speech = speak(sentence, tmp_path / "speech.wav")
        features = processor(speech, sampling_rate=RATE, return_tensors="np").input_features
        rest = caches, features, processor.tokenizer
        expected = transcribe(*map(reference, files), *rest)
        print(expected)
        assert word in expected.lower()
        assert transcribe(encoder.run, decoder.run, *rest) == expected
