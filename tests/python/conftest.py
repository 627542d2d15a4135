import os
import subprocess
import sys
import textwrap

import kpack
import pytest
from harness import BUILD, model, node


@pytest.fixture(scope="session")
def add_pack(tmp_path_factory):
    """y = a + b, on float32[batch, 4] with up to 8 rows."""
    rows = ("float32", ["batch", 4])
    source = model([node("Add", "a b")], {"a": rows, "b": rows}, {"y": rows})
    return kpack.compile(
        source, tmp_path_factory.mktemp("add") / "add.kpack", dim={"batch": "1..8"}
    )


@pytest.fixture
def script(tmp_path):
    """Runs Python in a process of its own, which must end well. Gives what it printed."""

    def run(text, *arguments):
        prelude = "import os, signal, sys, threading, time\nimport kpack, numpy as np\n"
        # A shell's background jobs ignore Ctrl-C, and their children inherit that.
        prelude += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        done = subprocess.run(
            [sys.executable, "-c", prelude + textwrap.dedent(text), *arguments],
            env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"exit {done.returncode}: {done.stderr}"
        return done.stdout.strip()

    return run
