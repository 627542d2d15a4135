"""TFLite models with variables: LSTM, SVDF and resources."""

import numpy as np
import pytest
from conformance.tflite_models import (
    Graph,
    Tensor,
    fixed,
    litert,
    micro,
    micro_session,
    write_model,
)
from harness import Pack, Refused, assert_close, kpack, shared

I8, I16, I32, I64, F32 = np.int8, np.int16, np.int32, np.int64, np.float32


def variable(*arguments):
    tensor = Tensor(*arguments)
    tensor.is_variable = True
    return tensor


def lstm(path, dtype, steps=9, cell_power=-12, is_hybrid=False, replaced=(), **settings):
    batch, width, units = 2, 5, 19
    scale, hidden_scale, zero = {
        F32: (None, None, 0),
        I8: (0.02, 1 / 140, -9),
        I16: (1e-4, 3e-5, 0),
    }[dtype]
    lead = (steps, batch) if settings.get("timeMajor") else (batch, steps)
    x = Tensor(dtype, (*lead, width), scale, -zero)
    weight_type, bias_type = {F32: (I8 if is_hybrid else F32, F32), I8: (I8, I32), I16: (I8, I64)}[
        dtype
    ]
    weights, biases = [], []
    for i, depth in enumerate([width] * 4 + [units] * 4):
        step = 0.004 + 0.0003 * i if weight_type == I8 else None
        weights.append(Tensor(weight_type, (units, depth), step, constant=True, seed=i))
        biases.append(Tensor(bias_type, [units], scale and scale * step, constant=True, seed=i))
    hidden = variable(dtype, (batch, units), hidden_scale, zero)
    cell = variable(I16 if scale else F32, (batch, units), scale and 2.0**cell_power)
    inputs = [x, *weights, *[None] * 3, *biases[:4], None, None, hidden, cell, *[None] * 4]
    for position, tensor in replaced:
        inputs[position] = tensor
    result = Tensor(dtype, (*lead, units), hidden_scale, zero)
    op, options = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    write_model(path, op, inputs, [result], options, fusedActivationFunction=4, **settings)
    return x


def svdf(path, dtype, state_type):
    def part(dtype, shape, scale, zero=0, kind=Tensor):
        return kind(dtype, shape, None if dtype == F32 else scale, zero)

    fine = 1 / 200 if state_type == I16 else 1
    x = part(dtype, (2, 6), 0.02, 4)
    state = part(state_type, (2, 8 * 3), 0.03 * fine, 5 * (state_type == I8), variable)
    features, ages = part(dtype, (8, 6), 0.005), part(state_type, (8, 3), 0.004 * fine / 2)
    bias = part(F32 if dtype == F32 else I32, [4], 0.03 * 0.002 * fine**2)
    features.constant = ages.constant = bias.constant = True
    inputs, result = [x, features, ages, bias, state], part(dtype, (2, 4), 0.03, -3)
    write_model(path, "SVDF", inputs, [result], "SVDF", rank=2, fusedActivationFunction=1)
    return x


def ring_buffer(path):
    """As a streaming model keeps its last frames: they are read, extended and written back."""

    def frames(count, **options):
        return Tensor(I8, (1, count, 4), 0.1, -5, **options)

    def opened(graph):
        handle = Tensor(I32, ())
        handle.is_resource = True
        graph.add("VAR_HANDLE", [], [handle], "VarHandle", container="", sharedName="frames")
        return handle

    x, past, window, kept = frames(1), frames(2), frames(3), frames(2)
    start = Graph()
    start.add("ASSIGN_VARIABLE", [opened(start), frames(2, constant=True)], [])
    main = Graph([x], [window]).add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = opened(main)
    main.add("READ_VARIABLE", [handle], [past])
    main.add("CONCATENATION", [past, x], [window], "Concatenation", axis=1)
    main.add("SLICE", [window, fixed(0, 1, 0), fixed(1, 2, 4)], [kept])
    main.add("ASSIGN_VARIABLE", [handle, kept], []).write(path, start)
    return x


MODELS = {
    "lstm-float": lambda path: lstm(path, F32, cellClip=1.5),
    "lstm-float-time-major": lambda path: lstm(path, F32, steps=1, timeMajor=True),
    "lstm-int8": lambda path: lstm(path, I8, steps=40),
    "lstm-int8-fine-cell": lambda path: lstm(path, I8, cell_power=-15, timeMajor=True),
    "lstm-int8-coarse-cell": lambda path: lstm(path, I8, cell_power=-9, cellClip=0.7),
    "lstm-16x8": lambda path: lstm(path, I16, steps=40, cell_power=-11, cellClip=10),
    "svdf-float": lambda path: svdf(path, F32, F32),
    "svdf-int8": lambda path: svdf(path, I8, I8),
    "svdf-int16-state": lambda path: svdf(path, I8, I16),
    "ring-buffer": ring_buffer,
}


@pytest.mark.parametrize("name", MODELS)
def test_run_starts_as_a_fresh_interpreter_does(tmp_path, name):
    x = MODELS[name](path := tmp_path / "model.tflite").values
    assert_close(Pack(tmp_path, path).run(x), micro(path, x))


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("lstm-int8", [np.full((2, 19), -9, I8), np.zeros((2, 19), I16)]),
        ("svdf-float", [np.zeros((2, 24), F32)]),
        ("svdf-int8", [np.full((2, 24), 5, I8)]),
        ("svdf-int16-state", [np.zeros((2, 24), I16)]),
        ("ring-buffer", [Tensor(I8, (1, 2, 4)).values]),
    ],
)
def test_carried_state_follows_the_interpreter_from_run_to_run(tmp_path, name, state):
    x = MODELS[name](path := tmp_path / "model.tflite").values
    pack, invoke = Pack(tmp_path, path, "--carry-state"), micro_session(path)
    for turn in range(5):
        y, *state = pack.run(np.roll(x, turn), *state)
        assert_close([y], invoke(np.roll(x, turn)))


@pytest.mark.parametrize("name", ["lstm-int8", "svdf-float", "svdf-int8", "ring-buffer"])
def test_kept_state_follows_the_interpreter_from_run_to_run(tmp_path, name):
    x = MODELS[name](path := tmp_path / "model.tflite").values
    pack, invoke = Pack(tmp_path, path, "--state"), micro_session(path)
    for turn in range(4):
        outputs = pack.run(np.roll(x, turn), flags=["--state", tmp_path / "state"])
        assert_close(outputs, invoke(np.roll(x, turn)))
    kpack("compile", "--state", path, "-o", tmp_path / "again.kpack")
    assert (tmp_path / "again.kpack").read_bytes() == pack.path.read_bytes()


@pytest.mark.parametrize("target", ["native", "cortex-m4"])
def test_wake_word_streams_with_no_copy_of_its_state(tmp_path, target):
    path = shared("models/tflite/micro_wake_word.tflite")
    pack, invoke = Pack(tmp_path, path, "--state", "--target", target), micro_session(path)
    flags = ["--state", tmp_path / "state"] + ([] if target == "native" else ["--emulate"])
    (given,) = pack.inspect()["entries"][0]["inputs"]
    for x in np.random.default_rng(0).integers(-128, 128, (6, *given["shape"]), I8):
        assert_close(pack.run(x, flags=flags), invoke(x))
    assert "memcpy" not in pack.task_kinds()[0]


@pytest.mark.parametrize("asymmetric", [False, True])
def test_lstm_with_int8_weights_and_float_activations_matches(tmp_path, asymmetric):
    path = tmp_path / "model.tflite"
    x = lstm(path, F32, steps=3, is_hybrid=True, asymmetricQuantizeInputs=asymmetric).values
    assert_close(Pack(tmp_path, path).run(x), litert(path, x))


@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m4", "rv32imac"])
@pytest.mark.parametrize("name", ["lstm-int8", "lstm-16x8"])
def test_lstm_gives_the_same_bytes_on_an_emulated_microcontroller(tmp_path, name, target):
    x = MODELS[name](path := tmp_path / "model.tflite").values
    assert_close(
        Pack(tmp_path, path, "--target", target).run(x, flags=["--emulate"]), micro(path, x)
    )


@pytest.mark.parametrize(
    ("position", "tensor", "message"),
    [
        (10, Tensor(F32, [19], constant=True), "peepholes is not supported"),
        (1, None, "no input gate is not supported"),
        (7, Tensor(F32, (19, 18), constant=True), "input 7"),
        (19, variable(I8, (2, 19), 1), "states must be float32 and float32"),
    ],
)
def test_other_lstms_are_refused_by_name(tmp_path, position, tensor, message):
    lstm(path := tmp_path / "model.tflite", F32, replaced=[(position, tensor)])
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, path)
