"""Real models against ONNX Runtime with its optimiser off, and against published vectors."""

import numpy as np
import onnx
import pytest
from harness import (
    Pack,
    Refused,
    assert_close,
    onnx_runtime,
    runnable_targets,
    sample,
    shared,
)
from onnx import numpy_helper


def model_file(name):
    return shared(f"models/onnx/{name}.onnx")


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize(
    "name",
    [
        "mnist8",
        "mlperf_resnet8_f32",
        "mlperf_vww_f32",
        "yunet_n_320",
        "silero_vad_16k_static",
        "dtln_stage1_lstm",
    ],
)
def test_static_model_matches(tmp_path, name, target):
    pack = Pack(tmp_path, model_file(name), "--target", target)
    inputs = [sample(*item["shape"]) for item in pack.inspect()["entries"][0]["inputs"]]
    outputs = pack.run(*inputs)
    assert_close(outputs, onnx_runtime(model_file(name), *inputs))
    np.testing.assert_equal(pack.run(*inputs, flags=["--threads", 3]), outputs)


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "mlperf_resnet8_int8", "mlperf_vww_int8"])
def test_quantised_model_matches_within_a_few_steps(tmp_path, name):
    pack = Pack(tmp_path, model_file(name))
    x = np.abs(sample(*pack.inspect()["entries"][0]["inputs"][0]["shape"])) / 4
    assert_close(pack.run(x), onnx_runtime(model_file(name), x), atol=0.03)


def test_mnist_gives_its_published_outputs(tmp_path):
    pack = Pack(tmp_path, model_file("mnist8"))
    for i in range(3):
        expected = numpy_helper.to_array(
            onnx.load_tensor(shared(f"models/vectors/mnist8/output_{i}.pb"))
        )
        assert_close(pack.run(shared(f"models/vectors/mnist8/input_{i}.pb")), [expected])


def test_one_yunet_pack_takes_every_size_that_its_ops_do(tmp_path):
    path = model_file("yunet_n_dynamic")
    pack = Pack(
        tmp_path, path, "--dim", "batch=1..2", "--dim", "height=32..640", "--dim", "width=32..640"
    )
    for shape in [(1, 3, 32, 32), (2, 3, 64, 160), (1, 3, 224, 96), (2, 3, 640, 640)]:
        x = sample(*shape) * 64 + 128
        assert_close(pack.run(x), onnx_runtime(path, x))
    with pytest.raises(Refused, match=r'Add "Add_\d+": dims that broadcast'):
        pack.run(sample(1, 3, 48, 64))
    with pytest.raises(Refused, match=r'dim "batch" is 3, outside its range 1\.\.2'):
        pack.run(sample(3, 3, 32, 32))


def test_one_magika_pack_takes_any_batch(tmp_path):
    path = model_file("magika_v3_3")
    pack = Pack(tmp_path, path)
    assert pack.variant()["arena_bytes"] is None
    for batch in (1, 2, 5):
        x = np.random.default_rng(batch).integers(-1, 259, (batch, 2048), np.int32)
        assert_close(pack.run(x), onnx_runtime(path, x))
