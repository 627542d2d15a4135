"""Decoders as they are exported, with their caches kept as state."""

import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import harness
import kpack
import numpy as np
import onnx
import pytest
from harness import BUILD, cost_of
from hub.language_models import (
    EXPORTS,
    FLAGS,
    LONGEST_PROMPT,
    KpackDecoder,
    OnnxRuntimeDecoder,
    exported,
    logit_error,
    source_bytes,
)
from tokenizers import Tokenizer

PROMPTS = ["The three largest cities of France, and the rivers that they lie on, are", "One, two"]
STEPS = 40
# ONNX Runtime rounds a float16 model's activations.
TOLERANCES = {"smollm2_float16": 0.05}
FLOAT32_TOLERANCE = 1e-3
RUN = f"""
import sys, kpack, numpy
if sys.argv[1:]:
    session = kpack.Session(sys.argv[1], threads=2)
    for first, end in [(0, {LONGEST_PROMPT}), ({LONGEST_PROMPT}, 1000), (1000, 1001)]:
        inputs = dict(input_ids=numpy.arange(first, end)[None], attention_mask=[[1] * end])
        inputs["position_ids"] = inputs["input_ids"]
        session.run({{x.name: inputs[x.name] for x in session.inputs}})
"""


class Compiled(NamedTuple):
    name: str
    source: Path
    pack: Path
    compiler_megabytes: float


@pytest.fixture(scope="module", params=EXPORTS)
def decoder(request, tmp_path_factory):
    source, pack = exported(request.param), tmp_path_factory.mktemp("decoder") / "model.kpack"
    _, megabytes = cost_of(BUILD / "kpack", "compile", source, *FLAGS, "-o", pack)
    yield Compiled(request.param, source, pack, megabytes)
    pack.unlink()


def errors_of(name, reference, *decoders):
    """For each decoder, the error at each step of each prompt. The reference picks the tokens."""
    tokenizer, errors = Tokenizer.from_file(str(tokenizer_of(name))), []
    for prompt in PROMPTS:
        tokens = tokenizer.encode(prompt).ids
        for _ in range(1 + STEPS):
            expected = reference.feed(tokens)
            errors.append([logit_error(each.feed(tokens), expected) for each in decoders])
            tokens = [int(expected[-1].argmax())]
        for each in (reference, *decoders):
            each.reset()
    return np.transpose(errors)


def unrounded(source, folder):
    """A copy whose products keep their activations in float32, or None if they all do."""
    model = onnx.load(source)
    levels = [x for node in model.graph.node for x in node.attribute if x.name == "accuracy_level"]
    if not levels:
        return None
    for level in levels:
        level.i = 1
    onnx.save(model, folder / "model.onnx")
    for settings in source.parent.glob("*config.json"):
        shutil.copy(settings, folder)
    return folder / "model.onnx"


def test_logits_follow_the_reference_and_again_after_a_reset(decoder, tmp_path):
    ours, theirs = KpackDecoder(kpack.Session(decoder.pack)), OnnxRuntimeDecoder(decoder.source)
    exact = unrounded(decoder.source, tmp_path)
    if exact is None:
        errors = errors_of(decoder.name, theirs, ours)
        assert errors.max() < TOLERANCES.get(decoder.name, FLOAT32_TOLERANCE)
        return
    # One value that rounds the other way changes all later ones, so two engines that round can
    # only be equally close to the exact result.
    harness.kpack("compile", exact, *FLAGS, "-o", tmp_path / "exact.kpack")
    ours_exact = KpackDecoder(kpack.Session(tmp_path / "exact.kpack"))
    errors = errors_of(decoder.name, OnnxRuntimeDecoder(exact), ours_exact, ours, theirs)
    assert errors[0].max() < FLOAT32_TOLERANCE
    assert errors[1].mean() < 1.2 * errors[2].mean()


def tokenizer_of(name):
    """The quantiser writes only the model."""
    return exported(name.replace("int4", "float32")).with_name("tokenizer.json")


def test_pack_is_little_larger_than_its_source(decoder):
    assert decoder.pack.stat().st_size <= 1.1 * source_bytes(decoder.source)


def test_compiler_holds_the_weights_at_most_twice(decoder):
    assert decoder.compiler_megabytes < 500 + 2 * source_bytes(decoder.source) / 1e6


def test_run_takes_little_but_its_pack_state_and_logits(decoder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    (entry,) = json.loads(harness.kpack("inspect", decoder.pack, "--json"))["entries"]
    logits = KpackDecoder(kpack.Session(decoder.pack)).feed([0]).nbytes * LONGEST_PROMPT
    allowed = decoder.pack.stat().st_size + entry["variants"][0]["state_bytes"] + logits
    _, python = cost_of(sys.executable, "-c", RUN)
    _, peak = cost_of(sys.executable, "-c", RUN, decoder.pack)
    assert peak - python < allowed / 1e6 + 64


@pytest.mark.parametrize("name", ["smollm2_float32", "smollm2_genai"])
def test_chat_sample_remembers_the_conversation(tmp_path, name):
    from transformers import AutoTokenizer

    chat = harness.sample_module("chat")
    for file in exported(name).parent.glob("model.onnx*"):
        shutil.copy(file, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(exported("smollm2_float32").parent)
    talk = chat.Chat(kpack.Session(chat.compiled(tmp_path), threads=2), tokenizer)
    assert "Paris" in "".join(talk.reply("What is the capital of France?"))
    assert "Rome" in "".join(talk.reply("And of Italy?"))
