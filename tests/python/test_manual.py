import re
import shlex
import sys

import onnx
import pytest
import tutorial
from harness import BUILD, ROOT, model, node, sample


@pytest.fixture
def programs(tmp_path):
    """What the wheel would install, from the build tree."""
    folder = tmp_path / "bin"
    folder.mkdir()
    python = f"PYTHONPATH={shlex.quote(str(BUILD / 'python'))} {shlex.quote(sys.executable)}"
    for name, command in {
        "python": f'{python} "$@"',
        "kpack": f'{python} -m kpack "$@"',
        "kpack-config": 'dirname "$0"',
    }.items():
        (folder / name).write_text(f"#!/bin/sh\n{command}\n")
        (folder / name).chmod(0o755)
    (folder / "kpack.pc").write_text(
        "Name: kpack\nDescription: The build tree\nVersion: 0\n"
        f"Cflags: -I../../runtime/include -I../../schema\nLibs: {BUILD}/runtime/libkpack.a\n"
    )
    return folder


def test_tutorial_quotes_its_files():
    files = [path.read_text() for path in (ROOT / "samples/tutorial").glob("*.[chp]*")]
    for block in tutorial.blocks("python", "c"):
        assert any(block in text for text in files), block


def test_tutorial_gives_one_answer_in_python_c_and_firmware(tmp_path, programs):
    assert tutorial.follow(tmp_path, programs).min() > 2


@pytest.mark.torch
def test_tutorial_from_pytorch_recognises_the_square_wave(tmp_path, programs):
    assert tutorial.follow(tmp_path, programs, with_torch=True)[1] > 90


@pytest.mark.torch
def test_pytorch_tensors_pass_through_dlpack(tmp_path):
    import kpack
    import ml_dtypes
    import torch

    for ours, theirs in [("float32", torch.float32), (ml_dtypes.bfloat16, torch.bfloat16)]:
        source = model([node("Neg", "x")], {"x": (ours, [3, 2])})
        session = kpack.Session(kpack.compile(source, tmp_path / "m.kpack"))
        x = torch.arange(12, dtype=theirs).reshape(4, 3)
        for view in (x[1:3].T, x.reshape(6, 2)[2:5]):
            assert session.run({"x": view})["y"].tolist() == (-view).tolist()
        with pytest.raises(kpack.ArgumentError, match='input "x"'):
            session.run({"x": view.to("meta")})


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_first_example_runs(script, tmp_path, page):
    onnx.save(model([node("Neg", "x")], {"x": ("float32", ["batch", 4])}), tmp_path / "model.onnx")
    example = re.search("```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    x = sample(2, 4).tolist()
    script(f"x = np.float32({x})\n{example}assert (outputs['y'] == -x).all()")
