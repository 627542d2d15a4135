"""Every published TFLite file of the test data, on this host and on an emulated Cortex-M55."""

import numpy as np
import pytest
from conformance.tflite_models import Tensor, litert, micro, xnnpack
from harness import Pack, assert_close, shared

# TFLite Micro is the reference wherever it runs the file. It pads keras_dilated_int8's
# SPACE_TO_BATCH_ND with another value than the zero point.
ORACLES = {
    "detection_postprocess": litert,
    "keras_dilated_int8": litert,
    "keras_dscnn_16x8": micro,
    "keras_gelu_int8": litert,
    "keras_lstm": micro,
    "mcunet_detection": micro,
    "mcunet_vww": micro,
    "mediapipe_face_sparse": litert,
    "mediapipe_selfie": xnnpack,
    "micro_speech": micro,
    "micro_speech_front_end": micro,
    "micro_speech_lstm": micro,
    "micro_wake_word": micro,
    "mobilenet_v1_uint8": litert,
    "mobilenet_v2_224_int8": micro,
    "seanet_conv_16x8": micro,
    "toycar_dynamic_range": litert,
    "ultraface_rfb_320": litert,
}


@pytest.mark.parametrize("target", ["native", "cortex-m55"])
@pytest.mark.parametrize("name", ORACLES)
def test_published_file_matches(tmp_path, name, target):
    path = shared(f"models/tflite-field/{name}.tflite")
    pack = Pack(tmp_path, path, "--target", target)
    (entry,) = pack.inspect()["entries"]
    flags = [] if target == "native" else ["--emulate"]
    for seed in range(3):
        inputs = [
            Tensor(np.dtype(i["dtype"]), i["shape"], seed=seed).values for i in entry["inputs"]
        ]
        assert_close(pack.run(*inputs, flags=flags), ORACLES[name](path, *inputs))
    if "resizable" in entry:
        (described,) = entry["inputs"]
        batch = Tensor(np.dtype(described["dtype"]), [3, *described["shape"][1:]]).values
        assert_close(pack.run(batch), litert(path, batch))
