"""The scale and zero point of inputs and outputs, as `inspect` and the header give them."""

import subprocess

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import Pack, kpack, model, node, sample, shared
from onnx import helper

X = sample(2, 3, dtype=np.int8)
CONSTANTS = {"s": np.float32(0.1), "z": np.int8(-7), "t": np.float32(3), "u": np.int8(5)}
FIRST, SECOND = (float(np.float32(0.1)), -7), (3.0, 5)


def edges(pack):
    entry = pack.inspect()["entries"][0]
    tensors = entry["inputs"] + entry["outputs"]
    return [(t["scale"], t["zero_point"]) if "scale" in t else None for t in tensors]


@pytest.mark.parametrize("name", ["mlperf_ad_int8", "mlperf_kws_float_io"])
def test_tflite_edges_are_those_that_litert_reports(tmp_path, name):
    path = shared(f"models/tflite/{name}.tflite")
    peer = Interpreter(str(path))
    details = peer.get_input_details() + peer.get_output_details()
    expected = [d["quantization"] if d["quantization"][0] else None for d in details]
    assert edges(Pack(tmp_path, path, "--target", "cortex-m4")) == expected


def test_qdq_edges_are_found_beyond_ops_that_move_values(tmp_path):
    nodes = [node("Transpose", "x", "a"), node("DequantizeLinear", "a s z", "real")]
    nodes += [node("QuantizeLinear", "real t u", "q"), node("Flatten", "q")]
    source = model(nodes, {"x": X}, "y real", CONSTANTS)
    assert edges(Pack(tmp_path, source)) == [FIRST, SECOND, None]


def test_qlinear_edges(tmp_path):
    nodes = [node("QLinearMatMul", "x s z w t u t u", "a")]
    nodes += [node("QLinearAdd", "a t u b t u s z", domain="com.microsoft")]
    source = model(nodes, {"x": X, "b": X[:, :2]}, "y a", CONSTANTS | {"w": X.T})
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert edges(Pack(tmp_path, source)) == [FIRST, SECOND, FIRST, SECOND]


def test_no_scale_is_given_if_readers_disagree_or_a_run_decides(tmp_path):
    nodes = [node("DequantizeLinear", "x s z", "a"), node("DequantizeLinear", "x t u", "b")]
    nodes += [node("Add", "a b", "c"), node("QuantizeLinear", "c given u")]
    source = model(nodes, {"x": X, "given": np.float32(1)}, constants=CONSTANTS)
    assert edges(Pack(tmp_path, source)) == [None, None, None]


def test_header_and_listing_give_one_scale_or_one_for_each_channel(tmp_path):
    nodes = [node("DequantizeLinear", "x s z", "a"), node("QuantizeLinear", "a each", axis=-1)]
    source = model(nodes, {"x": X}, constants=CONSTANTS | {"each": np.float32([1, 2, 0.5])})
    pack = Pack(tmp_path, source, "--header", tmp_path / "test.h")
    assert edges(pack) == [FIRST, ([1, 2, 0.5], [0, 0, 0])]
    assert "zero point -7" in kpack("inspect", pack.path)
    program = """#include "test.h"
        constexpr float each[] = TEST_OUTPUT_0_SCALE;
        static_assert(TEST_INPUT_0_SCALE == 0.1f && 1-TEST_INPUT_0_ZERO_POINT == 8);
        static_assert(each[2] == 0.5f && TEST_OUTPUT_0_QUANTIZED_AXIS == 1);"""
    command = "g++ -std=c++17 -fsyntax-only -xc++ -".split()
    subprocess.run(command, input=program, text=True, cwd=tmp_path, check=True)
