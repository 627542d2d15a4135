"""The samples that chat, generate and transcribe, on tiny models. tests/hub has the real ones."""

import subprocess

import numpy as np
import onnx
import pytest
from harness import BUILD, Pack, onnx_runtime_session, parsed, sample, sample_module
from onnx import numpy_helper
from small_decoder import WORDS, Reference, decoder, step


def continued(source, prompt, count, end=None):
    """What ONNX Runtime finds likeliest, token by token, up to `end`."""
    reference, tokens, fresh = Reference(source), [], list(prompt)
    while len(tokens) < count:
        logits = reference.run(step([fresh], len(prompt) + len(tokens) - len(fresh)))
        fresh = [int(logits[0, -1].argmax())]
        if fresh == [end]:
            break
        tokens += fresh
    return tokens


def test_c_sample_continues_a_prompt_until_the_cache_is_full(tmp_path):
    source, prompt = decoder("concat"), [3, 1, 4, 1, 5, 9]
    flags = ["--state", "past_key_values.*=present.*", "--dim", "batch_size=1"]
    pack = Pack(tmp_path, source, *flags, "--dim", "sequence_length=1..4", "--dim", "total=1..16")
    command = [BUILD / "samples/generate", pack.path, "20", *map(str, prompt)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert list(map(int, done.stdout.split())) == continued(source, prompt, 11)
    assert done.returncode == 1 and "outside its range 1..16" in done.stderr


class Letters:
    """A tokenizer with a token for each letter. It reads the last two as the first two."""

    eos_token_id = 26

    def apply_chat_template(self, messages, **_):
        return "".join(message["content"] + "z" for message in messages)

    def encode(self, text, **_):
        return [(ord(letter) - ord("a")) % 27 for letter in text]

    def decode(self, tokens):
        return "".join(chr(ord("a") + token) for token in tokens)


def test_chat_answers_as_if_it_read_the_whole_conversation_each_time(tmp_path, monkeypatch):
    chat, source, letters = sample_module("chat"), decoder("group_query"), Letters()
    for name, value in {"PIECE": 4, "LONGEST_REPLY": 6, "CONTEXT": 48}.items():
        monkeypatch.setattr(chat, name, value)
    onnx.save(source, tmp_path / "model.onnx")
    talk = chat.Chat(chat.kpack.Session(chat.compiled(tmp_path)), letters)
    for message in ["hello", "again", "more"]:
        answer = "".join(talk.reply(message))
        prompt = letters.encode(letters.apply_chat_template(talk.messages[:-1]))
        assert answer == letters.decode(continued(source, prompt, 6, letters.eos_token_id)) != ""
        talk.messages[-1]["content"] = answer[:2]  # So that the cache must be cut.
    with pytest.raises(SystemExit, match="longer than 48 tokens"):
        list(talk.reply("x" * 48))


ENCODER = """encoder (float[batch_size, 1500, 8] input_features) => (float[?, ?, 8] heard) {
    heard = Tanh (input_features) }"""
ATTEND = """
    sT# = Transpose <perm = [0, 2, 1]> (own#) s# = MatMul (x#, sT#) w# = Softmax (s#)
    a# = MatMul (w#, own#) cT# = Transpose <perm = [0, 2, 1]> (speech#) t# = MatMul (a#, cT#)
    v# = Softmax (t#) b# = MatMul (v#, speech#) c# = Sub (b#, x#) logits# = MatMul (c#, head)"""
DECODER = f"""
    decoder (int64[batch_size, decoder_sequence_length] input_ids,
             float[batch_size, encoder_sequence_length, 8] encoder_hidden_states,
             float[batch_size, past_decoder_sequence_length, 8] "past_key_values.0.decoder.key",
             float[batch_size, encoder_sequence_length, 8] "past_key_values.0.encoder.key",
             bool[1] use_cache_branch)
        => (logits, "present.0.decoder.key", "present.0.encoder.key") {{
      logits, "present.0.decoder.key", "present.0.encoder.key" = If (use_cache_branch) <
        then_branch = later () => (logits1, own1, nothing) {{
          x1 = Gather (table, input_ids) speech1 = Identity ("past_key_values.0.encoder.key")
          own1 = Concat <axis = 1> ("past_key_values.0.decoder.key", x1)
          nothing = Identity (empty) {ATTEND.replace("#", "1")} }},
        else_branch = first () => (logits0, own0, speech0) {{
          x0 = Gather (table, input_ids) own0 = Identity (x0)
          speech0 = Sin (encoder_hidden_states) {ATTEND.replace("#", "0")} }}> }}"""


def test_transcriber_finds_the_tokens_that_the_reference_does(tmp_path, monkeypatch):
    transcribe, source = sample_module("transcribe"), parsed(DECODER)
    monkeypatch.setattr(transcribe, "MOST_TOKENS", 12)
    constants = {"table": sample(WORDS, 8), "head": sample(8, WORDS), "empty": sample(0, 1, 8)}
    source.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(source, tmp_path / "decoder_model_merged.onnx")
    onnx.save(parsed(ENCODER), tmp_path / "encoder_model.onnx")
    transcriber = transcribe.Transcriber(transcribe.compiled(tmp_path))
    reference = onnx_runtime_session(source)
    names = [each.name for each in reference.get_inputs()]
    for seed in range(2):
        features, prompt = sample(1, 1500, 8, seed=seed), [seed, 5, 6, 7]
        own, speech, fresh, expected = sample(1, 0, 8), features, prompt, []
        for _ in range(9):
            values = [np.int64([fresh]), np.tanh(features), own, speech, np.array([bool(expected)])]
            logits, own, made = reference.run(None, dict(zip(names, values, strict=True)))
            speech, fresh = speech if expected else made, [int(logits[0, -1].argmax())]
            expected += fresh
        assert transcriber.tokens(features, prompt, end=-1) == expected
        assert (
            transcriber.tokens(features, prompt, expected[3])
            == expected[: expected.index(expected[3])]
        )
