"""The node tests of the onnx package. Each passes, or is refused with a message."""

import re
from pathlib import Path

import onnx
import pytest
from harness import Pack, Refused, assert_close
from onnx import TensorProto, numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
TYPES = {
    getattr(TensorProto, name)
    for name in (
        "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
    ).split()
}
# Random ops, optionals, image files and n-grams.
REFUSED = re.compile(
    r"bernoulli|training_dropout(?!_zero_ratio)|optional_|image_decoder|tfidfvectorizer"
)
# Their stored outputs wrap where the specification saturates.
MISRECORDED = re.compile(r"qlinearmatmul_.*_int8_")


def in_scope(case):
    graph = onnx.load(CASES / case / "model.onnx").graph
    values = [*graph.input, *graph.output]
    standard = all(node.domain in ("", "ai.onnx") for node in graph.node)
    return standard and all(v.type.tensor_type.elem_type in TYPES for v in values)


def compile_case(folder, case, files):
    """Makes an input a constant only if kpack says that it decides a shape."""
    flags = []
    while True:
        try:
            return Pack(folder, CASES / case / "model.onnx", *flags)
        except Refused as refusal:
            names = re.findall(r"--const (\S+)=FILE", str(refusal))
            if not names:
                raise
            for name in names:
                flags += ["--const", f"{name}={files.pop(name)}"]


def run_case(folder, case):
    data = CASES / case / "test_data_set_0"
    graph = onnx.load(CASES / case / "model.onnx").graph
    files = {value.name: data / f"input_{i}.pb" for i, value in enumerate(graph.input)}
    outputs = compile_case(folder, case, files).run(*files.values())
    paths = [data / f"output_{i}.pb" for i in range(len(graph.output))]
    assert_close(outputs, [numpy_helper.to_array(onnx.load_tensor(p)) for p in paths], atol=1e-6)


@pytest.mark.parametrize(
    "case", sorted(path.name for path in CASES.iterdir() if not MISRECORDED.search(path.name))
)
def test_node_passes_or_is_refused(tmp_path, case):
    if REFUSED.search(case):
        with pytest.raises(Refused):
            run_case(tmp_path, case)
    elif in_scope(case):
        run_case(tmp_path, case)
    else:
        with pytest.raises(Refused, match=r"not supported|unsupported op"):
            run_case(tmp_path, case)
