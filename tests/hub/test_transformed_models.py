"""MiniLM and ResNet-18 after each of ONNX Runtime's optimisers and quantisers."""

import numpy as np
import pytest
from conformance.ort_tools import TOOLS, assert_matches
from harness import sample


def tokens(batch, length):
    """The last row ends in padding."""
    ids = np.random.default_rng([batch, length]).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, length - 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def images(batch, side):
    return {"image": sample(batch, 3, side, side + 32)}


def export_resnet(folder):
    import timm
    import torch

    torch.onnx.export(
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        torch.zeros(1, 3, 224, 224),
        folder / "model.onnx",
        input_names=["image"],
        dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}},
        dynamo=False,
    )


@pytest.fixture(params=["minilm", "resnet18"])
def original(request, download, cached):
    """A name, a file, and inputs of two sizes."""
    if request.param == "minilm":
        path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        return request.param, path, [tokens(1, 9), tokens(3, 40)]
    path = cached("resnet18", export_resnet) / "model.onnx"
    return request.param, path, [images(1, 224), images(2, 96)]


@pytest.mark.parametrize("tool", TOOLS)
def test_transformed_model_matches_at_two_sizes(original, tool, cached, compiled):
    name, path, samples = original
    folder = cached(f"{name}-{tool}", lambda to: TOOLS[tool](path, to / "model.onnx", samples))
    session = compiled(folder / "model.onnx")
    for inputs in samples:
        # The transformer optimiser may change the type of an input.
        inputs = {each.name: inputs[each.name].astype(each.dtype) for each in session.inputs}
        actual = list(session.run(inputs).values())
        assert_matches(tool, actual, path, folder / "model.onnx", inputs.values())
