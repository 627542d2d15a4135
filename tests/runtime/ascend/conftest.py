import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Gives the calls of the last run, after checking that it broke no rule and left nothing."""
    monkeypatch.setenv("KPACK_ACL_LIBRARY", str(BUILD / "tests/libacl_double.so"))
    monkeypatch.setenv("ACL_DOUBLE_REPORT", str(tmp_path / "report"))
    monkeypatch.setenv("ACL_DOUBLE_SOC", "Ascend910B1")

    def read():
        lines = (tmp_path / "report").read_text().splitlines()
        assert not [line for line in lines if line.startswith("violation")]
        return lines

    return read


@pytest.fixture(scope="session")
def vendor_package():
    package = importlib.util.find_spec("ascendnpuir")
    if package is None:
        pytest.skip("ascendnpu-ir is not installed")
    return Path(package.origin).parent


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory, vendor_package):
    """A folder with the stand-in for hivmc, and with all that it makes."""
    folder = tmp_path_factory.mktemp("hivmc")
    for core in ("aiv", "aic"):
        library = vendor_package / f"lib/meta_op.{core}.c220.bc"
        symbols = subprocess.check_output(["llvm-nm-22", "--defined-only", library], text=True)
        functions = re.findall(r"_mlir_ciface_(\w+)", symbols)
        (folder / f"{core}.functions").write_text("\n".join(functions))
    script = Path(__file__).with_name("hivmc.py")
    for name in ("hivmc", "hivmc-a5"):
        (folder / name).write_text(
            '#!/bin/sh\n[ "$1" = --version ] && exec echo 0.2.0\n'
            f'exec "{sys.executable}" -S "{script}" "$@"\n'
        )
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def toolchain(stand_in, vendor_package, monkeypatch):
    """Puts the real bishengir-compile and the stand-in on the PATH. Gives the latter's folder."""
    monkeypatch.setenv("PATH", f"{stand_in}:{vendor_package}/bin", prepend=os.pathsep)
    monkeypatch.setenv("HIVMC_FOLDER", str(stand_in))
    return stand_in
