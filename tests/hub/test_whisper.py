"""Transcribes synthetic speech with whisper-tiny, as optimum exports it."""

import pytest
from harness import sample_module
from hub.whisper_model import FILES, RATE, Reference, exported, speak, transcribe
from transformers import WhisperProcessor

# Sentences, each with a word that the transcript must have.
SENTENCES = {
    "Good morning, how are you today?": "morning",
    "The weather is very nice, so we will go to the park and play with the children.": "children",
}


@pytest.mark.filterwarnings("ignore")
def test_plain_packs_and_the_sample_give_the_same_transcripts(tmp_path, compiled, capsys):
    for file in exported().iterdir():
        (tmp_path / file.name).symlink_to(file)
    processor = WhisperProcessor.from_pretrained(tmp_path)
    files = [exported() / name for name in FILES]
    ours, theirs = list(map(compiled, files)), list(map(Reference, files))
    for sentence, word in SENTENCES.items():
        speech = speak(sentence, tmp_path / "speech.wav")
        features = processor(speech, sampling_rate=RATE, return_tensors="np").input_features
        expected = transcribe(*theirs, features, processor.tokenizer)
        text = processor.tokenizer.decode(expected, skip_special_tokens=True).strip()
        assert word in text.lower()
        assert transcribe(*ours, features, processor.tokenizer) == expected
        sample_module("transcribe").main(tmp_path, str(tmp_path / "speech.wav"))
        assert capsys.readouterr().out.strip() == text
