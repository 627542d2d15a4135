"""Networks of many kinds, exported with dynamic axes, against ONNX Runtime at two sizes."""

import numpy as np
import pytest
import torch
from architectures import ARCHITECTURES, Wrapped
from harness import assert_close, onnx_runtime

pytestmark = pytest.mark.filterwarnings("ignore")


def export(architecture, exporter, folder):
    """Leaves model.onnx, and its inputs of each size."""
    torch.manual_seed(0)
    network = Wrapped(*architecture.build()).eval()
    first, second = architecture.inputs(0), architecture.inputs(1)
    names = [f"input{i}" for i in range(len(first))]
    varying = [
        [axis for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]]
        for a, b in zip(first, second, strict=True)
    ]
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in varying)
        settings = {"dynamic_shapes": (shapes,), "external_data": False}
    else:
        settings = {"dynamic_axes": dict(zip(names, varying, strict=True)), "dynamo": False}
    torch.onnx.export(network, first, folder / "model.onnx", input_names=names, **settings)
    for size, inputs in enumerate((first, second)):
        np.savez(folder / f"{size}.npz", **dict(zip(names, inputs, strict=True)))


@pytest.mark.parametrize(
    ("name", "exporter"),
    [(name, exporter) for name, each in ARCHITECTURES.items() for exporter in each.exporters],
)
def test_export_matches_at_two_sizes(cached, compiled, name, exporter):
    folder = cached(f"{name}-{exporter}", lambda to: export(ARCHITECTURES[name], exporter, to))
    session = compiled(folder / "model.onnx")
    for size in (0, 1):
        stored = np.load(folder / f"{size}.npz")
        inputs = {each.name: stored[each.name] for each in session.inputs}
        expected = onnx_runtime(folder / "model.onnx", *inputs.values())
        assert all(each.size > 0 for each in expected), "a detector must find something"
        assert_close(list(session.run(inputs).values()), expected)
