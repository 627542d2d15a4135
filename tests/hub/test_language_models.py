"""Decoders as they are exported, with their caches kept as state."""

import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import harness
import kpack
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
# Both engines round a 4-bit model's activations, and ONNX Runtime a float16 model's too.
TOLERANCES = {"smollm2_float16": 0.05, "smollm2_int4": 0.2, "smollm2_genai": 0.2}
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


def test_logits_follow_the_reference_and_again_after_a_reset(decoder):
    tokenizer = Tokenizer.from_file(str(tokenizer_of(decoder.name)))
    ours, theirs = KpackDecoder(kpack.Session(decoder.pack)), OnnxRuntimeDecoder(decoder.source)
    errors = []
    for prompt in PROMPTS:
        tokens = tokenizer.encode(prompt).ids
        for _ in range(1 + STEPS):
            expected = theirs.feed(tokens)
            errors.append(logit_error(ours.feed(tokens), expected))
            tokens = [int(expected[-1].argmax())]
        ours.reset()
        theirs.reset()
    print(f"the worst error is {max(errors):.2g}")
    assert all(error < TOLERANCES.get(decoder.name, FLOAT32_TOLERANCE) for error in errors)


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
