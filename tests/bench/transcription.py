"""whisper-tiny from features to tokens, as the sample runs it, beside ONNX Runtime."""

import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
from harness import sample_module
from hub import whisper_model as whisper
from table import heading, row

ROUNDS = 5
SENTENCE = "The weather is very nice, so we will go to the park and play with the children. "
SPEECHES = [
    SENTENCE,
    SENTENCE + "After that we will walk home along the river, and cook dinner for our friends. "
    "They have been away for a year, and have many stories to tell about the mountains and the "
    "people who live there. Tomorrow morning we must all go back to work.",
]


def transcription():
    from transformers import WhisperProcessor

    sample, source = sample_module("transcribe"), whisper.exported()
    processor = WhisperProcessor.from_pretrained(source)
    tokenizer = processor.tokenizer
    prompt = tokenizer.convert_tokens_to_ids(whisper.PROMPT)
    heading("Speech, s", "Tokens", "Threads", "kpack, ms", "ONNX Runtime")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in whisper.FILES:
            (folder / file).symlink_to(source / file)
        for threads in (1, 2):
            ours = sample.Transcriber(sample.compiled(folder), threads)
            theirs = [whisper.Reference(source / file, threads) for file in whisper.FILES]
            for text in SPEECHES:
                speech = whisper.speak(text, folder / "speech.wav")
                heard = processor(speech, sampling_rate=whisper.RATE, return_tensors="np")
                runs = [
                    partial(ours.tokens, heard.input_features, prompt, tokenizer.eos_token_id),
                    partial(whisper.transcribe, *theirs, heard.input_features, tokenizer),
                ]
                tokens, expected = (run() for run in runs)
                assert tokens == expected
                rounds = [[timeit(run, number=1) for run in runs] for _ in range(ROUNDS)]
                time, peer = np.median(rounds, axis=0)
                seconds = f"{len(speech) / whisper.RATE:.0f}"
                row(seconds, len(tokens), threads, f"{time * 1e3:.0f}", f"{peer / time:.2f}x")
