"""The wheel in dist/, installed as a user would install it."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import harness
import numpy as np
import pytest
import tutorial
from harness import ROOT

pytestmark = pytest.mark.wheel

CONSUMER = ROOT / "tests/packer/consumer"
# Further interpreters to try, as a list like PATH.
PYTHONS = [sys.executable, *filter(None, os.environ.get("KPACK_PYTHONS", "").split(os.pathsep))]
MESON_BUILD = """
project('consumer', 'c')
pack = custom_target(
  input: 'classify.json',
  output: ['classify.kpack', 'classify_pack.h', 'classify_pack.o'],
  command: [find_program('kpack'), 'compile', '@INPUT@', '-o', '@OUTPUT0@',
            '--header', '@OUTPUT1@', '--object', '@OUTPUT2@'],
)
executable('shared', 'classify.c', pack, dependencies: dependency('kpack'))
executable('static', 'classify.c', pack, dependencies: dependency('kpack', static: true))
"""
SMOKE = """
import sys, kpack, numpy
session = kpack.Session(kpack.compile(sys.argv[1], "m.kpack"), threads=2)
(x,) = session.inputs
print(*(f"{y:f}" for y in session.run({x.name: numpy.arange(8, dtype="f").reshape(2, 4) / 4})[
    session.outputs[0].name].ravel()))
try:
    session.run({x.name: [1]})
except kpack.ArgumentError:
    sys.exit()
sys.exit("a wrong shape was taken")
"""


def run(*command, cwd=None, **environment):
    return subprocess.check_output(command, cwd=cwd, env=os.environ | environment, text=True)


def install(python, folder, *packages):
    run(python, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "-q", "--no-compile", *packages)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel():
    (path,) = ROOT.glob("dist/kpack-*.whl")
    return path


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    return install(sys.executable, tmp_path_factory.mktemp("venv"), f"{wheel}[onnx]")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """What classify.c should print, from the build tree's program."""
    pack = harness.Pack(tmp_path_factory.mktemp("expected"), ROOT / "samples/classify.json")
    x = np.arange(8, dtype="f").reshape(2, 4) / 4
    return [f"{y:f}" for y in pack.run(x)[0].ravel()]


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(CONSUMER, tmp_path / "my project")
    shutil.copy(ROOT / "samples/classify.json", folder)
    shutil.copy(ROOT / "samples/layers.kop", folder)
    shutil.copy(ROOT / "samples/add.json", folder / "layers.json")
    return folder


def test_wheel_is_small_has_one_llvm_and_passes_auditwheel(wheel):
    assert wheel.stat().st_size < 100e6
    tag = re.fullmatch(r"kpack-[\d.]+-cp310-abi3-(manylinux_\w+)\.whl", wheel.name)[1]
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert f'consistent with the following platform tag: "{tag}"' in report
    with zipfile.ZipFile(wheel) as archive:
        large = [item.filename for item in archive.infolist() if item.file_size > 10e6]
        assert large == ["kpack/libkpack-compiler.so"]
        assert {"kpack/py.typed", "kpack/share/kpack/schema/pack.fbs"} < set(archive.namelist())


def test_wheel_loads_only_the_c_and_cpp_libraries_from_the_system(programs):
    prefix = Path(run(programs / "kpack-config", "--prefix").strip())
    found = re.findall(r"(lib[\w+]+)\S* => (\S+)", run("ldd", prefix / "kpack"))
    outside = {name for name, path in found if not path.startswith(str(prefix.parent))}
    assert outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz"}


def test_command_gives_the_build_trees_bytes_for_every_back_end(programs, tmp_path):
    assert run(programs / "kpack", "--version") == harness.kpack("--version")
    words = ["compile", ROOT / "samples/classify.json"]
    for target in ("x86-64-v3", "aarch64", "cortex-m0plus", "cortex-m55", "rv32imac", "rv64gcv"):
        words += ["--target", target]
    run(programs / "kpack", *words, "-o", tmp_path / "wheel")
    harness.kpack(*words, "-o", tmp_path / "tree")
    assert (tmp_path / "wheel").read_bytes() == (tmp_path / "tree").read_bytes()


@pytest.mark.parametrize("python", PYTHONS)
def test_package_compiles_and_runs_with_only_its_dependencies(wheel, python, expected, tmp_path):
    programs = install(python, tmp_path / "odd place", wheel)
    printed = run(programs / "python", "-c", SMOKE, ROOT / "samples/classify.json", cwd=tmp_path)
    assert printed.split() == expected


def test_tutorial_works(programs, tmp_path):
    tutorial.follow(tmp_path, programs)


def test_cmake_finds_the_program_and_all_four_libraries(programs, project, expected):
    prefix = run(programs / "kpack-config", "--prefix").strip()
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", "-DTARGET=native", cwd=project)
    run("cmake", "--build", "out", cwd=project)
    for suffix in ("", "_shared"):
        assert run(project / f"out/app{suffix}").split() == expected
        assert "Add" in run(project / f"out/list{suffix}")


def test_meson_and_make_find_them_through_pkg_config(programs, project, expected):
    environment = {
        "PKG_CONFIG_PATH": run(programs / "kpack-config", "--pkgconfigdir").strip(),
        "PATH": f"{programs}:{os.environ['PATH']}",
    }
    (project / "meson.build").write_text(MESON_BUILD)
    commands = """
        meson setup out && ninja -C out && make
        kpack compile layers.json -o layers.o --emit object --header layers_pack.h
        g++ -std=c++20 layers.cpp layers.o $(pkg-config --cflags --libs kpack-cpp) -o list
    """
    run("sh", "-ec", commands, cwd=project, **environment)
    for program in ("out/shared", "out/static", "classify"):
        assert run(project / program).split() == expected
    assert "Add" in run(project / "list")
