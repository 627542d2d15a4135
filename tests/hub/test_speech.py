"""Piper and Kokoro, whose outputs are as long as the durations that they predict."""

import kpack
import numpy as np
import onnx
import pytest
from harness import assert_close, onnx_runtime_session
from hub.speech_models import FILES, sentence


def relative_error(ours, theirs):
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("piper")])
def test_piper_without_noise_gives_the_same_samples(download, compiled, name):
    path = download(*FILES[name])
    ours, theirs = compiled(path), onnx_runtime_session(path)
    for inputs in sentence(name, 3), sentence(name, 30):
        assert_close(list(ours.run(inputs).values()), theirs.run(None, inputs), atol=1e-3)
    inputs["scales"] = np.float32([0.667, 1, 0])
    assert not np.array_equal(*(ours.run(inputs, seed)["output"] for seed in (1, 2)))


def operands_of(graph, op, named=""):
    return [node.input[0] for node in graph.node if node.op_type == op and named in node.name]


@pytest.mark.parametrize(("name", "error"), [("kokoro", 1e-4), ("kokoro_quantized", 0.1)])
def test_kokoro_agrees_up_to_its_phases_and_in_length(download, tmp_path, name, error):
    """The durations and the pitch decide the signal that the STFT takes. The phases are chaotic."""
    path = download(*FILES[name])
    source = onnx.load(path)
    kept = operands_of(source.graph, "Round") + operands_of(source.graph, "Resize", "f0_upsamp")
    source.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, kept))
    ours = kpack.Session(kpack.compile(path, tmp_path / "kokoro.kpack", keep=kept))
    theirs = onnx_runtime_session(source)
    for inputs in sentence(name, 3), sentence(name, 12):
        waveform, durations, pitch = ours.run(inputs).values()
        expected, their_durations, their_pitch = theirs.run(None, inputs)
        assert relative_error(durations, their_durations) < error
        assert waveform.size == 600 * np.maximum(np.round(durations), 1).sum()
        # In the quantised model, one byte that rounds the other way can move a frame.
        if name == "kokoro" or np.array_equal(np.round(durations), np.round(their_durations)):
            assert waveform.shape == expected.shape
            assert relative_error(pitch, their_pitch) < error


def test_kokoro_agrees_after_its_phases(download, compiled, tmp_path):
    """Both engines are given the spectrum that ONNX Runtime finds."""
    source = onnx.load(download(*FILES["kokoro"]))
    graph, inputs = source.graph, sentence("kokoro", 5)
    stft = next(node for node in graph.node if node.op_type == "STFT")
    graph.output.append(onnx.helper.make_empty_tensor_value_info(stft.output[0]))
    expected, inputs[stft.output[0]] = onnx_runtime_session(source).run(None, inputs)
    graph.output.pop()
    shape = [1, "frames", 11, 2]
    graph.input.append(onnx.helper.make_tensor_value_info(stft.output[0], 1, shape))
    graph.node.remove(stft)
    onnx.save(source, tmp_path / "cut.onnx")
    assert relative_error(compiled(tmp_path / "cut.onnx").run(inputs)["waveform"], expected) < 1e-3
