"""The lint's check of the direction of includes."""

import subprocess
import sys

import pytest
from harness import ROOT


@pytest.mark.parametrize(
    ("path", "included", "is_allowed"),
    [
        ("compiler/passes/plan/a.cpp", "compiler/passes/loops/b.h", True),
        ("compiler/passes/graph/a.cpp", "compiler/passes/schedule/b.h", False),
        ("compiler/passes/loops/a.h", "compiler/passes/pipeline.h", False),
        ("compiler/passes/graph/a.cpp", "compiler/ops/library.h", False),
        ("compiler/ops/tflite/a.cpp", "compiler/lower/lower_model.h", False),
        ("compiler/cli/execute/a.cpp", "kpack/session.hpp", True),
        ("compiler/driver/a.cpp", "kpack/session.hpp", False),
        ("compiler/ir/a.h", "kpack/abi.h", True),
        ("runtime/core/a.cpp", "packer/support/error.h", False),
        ("compiler/misc/a.cpp", "vector", False),
    ],
)
def test_includes_point_one_way(tmp_path, path, included, is_allowed):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f'#include "{included}"\n')
    command = [sys.executable, ROOT / "tools/check_includes.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode == 0) == is_allowed
    assert (path in done.stderr) != is_allowed
