"""Public language models in the forms that exporters give them, and how to step through them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from hub.export_cache import cached_folder

SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
MOST_TOKENS, LONGEST_PROMPT = 2048, 512
FLAGS = ["--state", "past_key_values.*=present.*", "--dim", "batch_size=1"]
FLAGS += ["--dim", f"past_sequence_length=0..{MOST_TOKENS}"]
FLAGS += ["--dim", f"sequence_length=1..{LONGEST_PROMPT}"]


def python(*arguments, **options):
    subprocess.run([sys.executable, *arguments], check=True, stdout=sys.stderr, **options)


def by_optimum(name, dtype):
    def make(folder):
        command = ["-m", "optimum.commands.optimum_cli", "export", "onnx", "--model", name]
        python(*command, "--task", "text-generation-with-past", "--dtype", dtype, folder)

    return make


def by_quantiser(folder):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = onnx.load(exported("smollm2_float32"))
    quantiser = MatMulNBitsQuantizer(source, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    onnx.save(quantiser.model.model, folder / "model.onnx")


def by_genai(folder):
    requirements = Path(__file__).with_name("genai-requirements.txt")
    packages = cached_folder(
        "genai-packages",
        lambda target: python("-m", "pip", "install", "-q", "-r", requirements, "-t", target),
    )
    command = ["-m", "onnxruntime_genai.models.builder", "-m", SMOLLM2, "-p", "int4", "-e", "cpu"]
    command += ["-o", folder, "-c", folder / "downloads", "--extra_options", "hf_token=false"]
    python(*command, env=os.environ | {"PYTHONPATH": str(packages)})


EXPORTS = {
    "smollm2_float32": by_optimum(SMOLLM2, "fp32"),
    "smollm2_float16": by_optimum(SMOLLM2, "fp16"),
    "smollm2_int4": by_quantiser,
    "smollm2_genai": by_genai,
    "distilgpt2": by_optimum(GPT2, "fp32"),
}


def exported(name):
    return cached_folder(name, EXPORTS[name]) / "model.onnx"


def source_bytes(path):
    """With the weights that lie beside it."""
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def step_inputs(names, tokens, first):
    """Those of `names` that feed `tokens` to a model that has seen `first` others."""
    end = first + len(tokens)
    inputs = {
        "input_ids": np.int64([tokens]),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(first, end)[None],
    }
    return {name: value for name, value in inputs.items() if name in names}


class KpackDecoder:
    """`feed(tokens)` gives their logits, and `length` counts the tokens so far."""

    def __init__(self, session):
        self.session, self.length = session, 0
        self.names = [each.name for each in session.inputs]

    def reset(self):
        self.session.reset()
        self.length = 0

    def mark(self):
        """Gives a function that goes back to the tokens so far."""

        def rewind(length=self.length):
            self.session.cut_state(length)
            self.length = length

        return rewind

    def feed(self, tokens):
        logits = self.session.run(step_inputs(self.names, tokens, self.length))["logits"]
        self.length += len(tokens)
        return logits[0]


class OnnxRuntimeDecoder:
    """The same. GroupQueryAttention grows its cache in place, as it does in ONNX Runtime GenAI."""

    def __init__(self, path, threads=1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self.session = onnxruntime.InferenceSession(path, options)
        self.names = [each.name for each in self.session.get_inputs()]
        graph = onnx.load(path, load_external_data=False).graph
        self.grows_in_place = any(each.op_type == "GroupQueryAttention" for each in graph.node)
        self.parts = {}  # Of the cache: each one's dtype, heads and head size.
        for value in graph.input:
            if value.name.startswith("past_key_values."):
                tensor = value.type.tensor_type
                _, heads, _, size = (dim.dim_value for dim in tensor.shape.dim)
                dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                self.parts[value.name] = dtype, heads, size or head_size_of(path)
        self.reset()

    def reset(self):
        room, self.length = MOST_TOKENS if self.grows_in_place else 0, 0
        self.cache = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((1, heads, room, size), dtype))
            for name, (dtype, heads, size) in self.parts.items()
        }

    def mark(self):
        def rewind(cache=self.cache, length=self.length):
            self.cache, self.length = cache, length

        return rewind

    def feed(self, tokens):
        binding = self.session.io_binding()
        inputs = step_inputs(self.names, tokens, self.length)
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("logits")
        for name, value in self.cache.items():
            binding.bind_ortvalue_input(name, value)
            present = name.replace("past_key_values", "present")
            if self.grows_in_place:
                binding.bind_ortvalue_output(present, value)
            else:
                binding.bind_output(present)
        self.session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        if not self.grows_in_place:
            self.cache = dict(zip(self.cache, presents, strict=True))
        self.length += len(tokens)
        return logits.numpy()[0].copy()


def head_size_of(path):
    """GenAI's builder leaves it symbolic in the model."""
    return json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"][
        "head_size"
    ]


def logit_error(actual, expected):
    """The worst row's, as a share of how much its logits spread."""
    actual, expected = np.float64(actual), np.float64(expected)
    assert actual.shape == expected.shape
    return (np.sqrt(np.square(actual - expected).mean(axis=-1)) / expected.std(axis=-1)).max()
