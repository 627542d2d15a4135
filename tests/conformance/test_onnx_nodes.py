"""The node cases of the onnx package. Each passes, or is refused for a reason listed here."""

import re

import numpy as np
import onnx
import pytest
from conformance.node_cases import node_cases
from harness import Pack, Refused, assert_close, kpack, onnx_runtime, save_tensor
from onnx import TensorProto, numpy_helper

SHARES = 24
NOISE = 1e-6  # Some expected values are the rounding error of a float32 sum that should be 0.
TYPES = {
    getattr(TensorProto, name)
    for name in (
        "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
    ).split()
}
# These expect the numbers of one generator. test_random_ops.py judges their ops.
RANDOM = r"bernoulli|training_dropout(?!_zero_ratio)"

# The cases on plain tensors that are refused, and what the error says.
REFUSALS = {
    # These read image files and count n-grams, which is work for the application.
    "image_decoder": "unsupported op ImageDecoder",
    "tfidfvectorizer": "unsupported op TfIdfVectorizer",
}

# The cases whose expected values contradict the specification. The first has no pads, yet counts
# what a last window overhangs as padding: ONNX Runtime judges it instead. The others spell out
# log(1 + tiny) in ops that round the sum, yet want the exact value: they may be that far off.
COUNTS_OVERHANG = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
EXPECTS_EXACT_SUM = r"logsoftmax_small_log_probability_.*_expanded(_ver18)?$"


def is_plain(case, domains=("",)):
    """Whether it has only ops of these domains, and only tensors of kpack's types."""
    graph = case.model.graph
    standard = all(node.domain in domains for node in graph.node)
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    return standard and types <= TYPES


def arrays(values):
    return [
        numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values
    ]


def refusal_of(name):
    if not is_plain(node_cases()[name], ("", "ai.onnx.ml")):
        return "not supported|unsupported op"
    return next((error for cases, error in REFUSALS.items() if re.match(cases, name)), None)


def model_file(folder, name):
    onnx.save(node_cases()[name].model, folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


def inputs_of(name):
    case = node_cases()[name]
    names = [value.name for value in case.model.graph.input]
    return dict(zip(names, arrays(case.data_sets[0][0]), strict=True))


def run_alone(folder, name):
    """Makes an input a constant only if kpack says that it decides a shape."""
    flags, constants = [], []
    while True:
        try:
            pack = Pack(folder, model_file(folder, name), *flags)
            return pack.run(*(x for key, x in inputs_of(name).items() if key not in constants))
        except Refused as refusal:
            wanted = re.findall(r"--const (\S+)=FILE", str(refusal))
            if not wanted:
                raise
            for key in wanted:
                path = save_tensor(folder / f"constant{len(flags)}.pb", inputs_of(name)[key])
                flags += ["--const", f"{key}={path}"]
            constants += wanted


def run_together(folder, names):
    """Gives each case's outputs. All that need no flags are entries of one pack, to save time."""
    files, alone = {name: model_file(folder, name) for name in names}, []
    while True:
        try:
            pack = Pack(folder, *files.values())
            break
        except Refused as refusal:
            alone.append(re.search(r"([^/]+)\.onnx: ", str(refusal))[1])
            del files[alone[-1]]
    outputs = {name: pack.run(*inputs_of(name).values(), flags=["--entry", name]) for name in files}
    return outputs | {name: run_alone(folder, name) for name in alone}


def share_of(names, share):
    """Neighbours, which have many kernels in common."""
    return np.array_split(sorted(names), SHARES)[share].tolist()


@pytest.mark.parametrize("share", range(SHARES))
def test_nodes_give_their_expected_values(tmp_path, share):
    names = [name for name in node_cases() if not refusal_of(name) and not re.match(RANDOM, name)]
    names = share_of(names, share)
    faults = []
    for name, outputs in run_together(tmp_path, names).items():
        case = node_cases()[name]
        expected = arrays(case.data_sets[0][1])
        atol = NOISE if case.atol else 0
        if re.match(EXPECTS_EXACT_SUM, name):
            atol = np.finfo(expected[0].dtype).eps
        if name == COUNTS_OVERHANG:
            expected = onnx_runtime(case.model, *inputs_of(name).values())
        try:
            assert_close(outputs, expected, case.rtol, atol)
        except AssertionError as fault:
            faults.append(f"{name}: {fault}")
    assert not faults, "\n".join(faults)


def test_the_other_nodes_are_refused_with_their_reason(tmp_path):
    for name in filter(refusal_of, node_cases()):
        with pytest.raises(Refused, match=refusal_of(name)):
            run_alone(tmp_path, name)


def test_few_cases_on_plain_tensors_are_left_out():
    cases = node_cases()
    names = [name for name in cases if is_plain(cases[name]) and not re.match(RANDOM, name)]
    misrecorded = re.compile(f"{COUNTS_OVERHANG}|{EXPECTS_EXACT_SUM}")
    passing = [name for name in names if not refusal_of(name) and not misrecorded.match(name)]
    assert len(passing) >= 1900


def test_every_attribute_of_a_supported_op_is_implemented():
    """From opset 7 on, and but for those that hold strings."""
    lines = [line.split(maxsplit=2) for line in kpack("ops").splitlines()]
    known = {op: rest.partition(";")[2].split() for dialect, op, rest in lines if dialect == "onnx"}
    missing = set()
    for op, attributes in known.items():
        for opset in range(7, onnx.defs.onnx_opset_version() + 1):
            if onnx.defs.has(op, opset):
                missing |= set(onnx.defs.get_schema(op, opset).attributes) - set(attributes)
    assert missing == {"value_string", "value_strings"}
