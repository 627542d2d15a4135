"""Projects outside the checkout that use kpack as docs/build-systems.md says to.

They share one installation of the present build.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, assert_close, kpack, sample, single_op

pytestmark = pytest.mark.xdist_group("installation")

CONSUMER = Path(__file__).parent / "consumer"
JOBS = f"-j{len(os.sched_getaffinity(0))}"
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
CROSS_FILE = """
[binaries]
c = 'aarch64-linux-gnu-gcc'
cpp = 'aarch64-linux-gnu-g++'
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""


def run(*command, cwd=None, **environment):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def install(source, prefix, *options, **environment):
    build = prefix.with_suffix(".build")
    options = ["--prefix", prefix, "--libdir=lib", "-Doptimization=0", "-Dtests=false", *options]
    run("meson", "setup", source, build, *options, **environment)
    run("ninja", "-C", build, JOBS, "install")
    shutil.rmtree(build)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, with whatever is not committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-C", folder]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *words)
    return folder


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """It has been moved from the prefix that it was built for."""
    folder = tmp_path_factory.mktemp("installed")
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder / "staged")
    (program,) = folder.glob("staged/**/bin/kpack")
    return program.parents[1].rename(folder / "moved")


@pytest.fixture(scope="module")
def release(repository, tmp_path_factory):
    """The sources, out of a release archive."""
    folder = tmp_path_factory.mktemp("release")
    run("meson", "setup", repository, folder / "dist", "-Dcompiler=false")
    run("meson", "dist", "-C", folder / "dist", "--no-tests", "--formats=gztar")
    run("tar", "-xf", *folder.glob("dist/meson-dist/*.tar.gz"), cwd=folder)
    (source,) = folder.glob("kpack-*")
    return source


@pytest.fixture
def on_path(installed, monkeypatch):
    monkeypatch.setenv("PATH", str(installed / "bin"), prepend=os.pathsep)


@pytest.fixture
def project(repository, tmp_path):
    folder = shutil.copytree(CONSUMER, tmp_path / "my project")
    wrap = folder / "subprojects/kpack.wrap"
    wrap.write_text(wrap.read_text().replace("URL", repository.as_uri()))
    for name in ("classify.json", "layers.kop"):
        shutil.copy(ROOT / "samples" / name, folder)
    x = sample(2, 4)
    ops = [single_op("RMSNorm", [x, x[0]], [x]) | {"name": "norm"}]
    (folder / "layers.json").write_text(json.dumps(ops))
    return folder


def add_hidden_input(project):
    """Gives `layers.json` a kernel whose object only the depfile names."""
    kernel = project / "own kernel.o"
    flags = ["-O2", "-fPIE", "-fno-stack-protector", "-I", ROOT / "schema"]
    run("gcc", *flags, "-c", ROOT / "samples/reverse_rows.c", "-o", kernel)
    (own,) = json.loads((ROOT / "samples/reverse_rows.json").read_text())
    own["cpu"]["object"] = kernel.name
    ops = json.loads((project / "layers.json").read_text())
    (project / "layers.json").write_text(json.dumps([*ops, own]))
    return kernel


def check_classify(*command, **environment):
    weights, bias = (
        item["const_value"]
        for item in json.loads((ROOT / "samples/classify.json").read_text())[0]["input_desc"][1:]
    )
    x = np.arange(8).reshape(2, 4) / 4
    scores = np.exp(np.maximum(x @ np.reshape(weights, (4, 3)) + bias, 0))
    printed = np.float64(run(*command, **environment).split())
    assert_close([printed], [(scores / scores.sum(1, keepdims=True)).ravel()])


def rebuilt(folder, command, touched=None):
    """The names of the files that a build rewrites."""

    def times():
        files = (path for path in folder.iterdir() if path.is_file())
        return {path.name: path.stat().st_mtime_ns for path in files}

    before = times()
    if touched:
        touched.touch()
    run(*command, cwd=folder)
    return {name for name, time in times().items() if time != before.get(name)}


def check_rebuilds(build, command, programs, hidden_input, compiler):
    """`programs` embed classify.kpack and layers.kpack."""
    assert not rebuilt(build, command) & {*programs, "layers.kpack"}
    assert rebuilt(build, command, hidden_input) & {*programs, "layers.kpack"} == {
        programs[1],
        "layers.kpack",
    }
    assert rebuilt(build, command, compiler) >= {*programs, "layers.kpack"}


def test_manual_shows_the_recipes_that_are_tested():
    manual = (ROOT / "docs/build-systems.md").read_text()
    files = {
        "ini": "subprojects/kpack.wrap",
        "meson": "meson.build",
        "cmake": "CMakeLists.txt",
        "make": "Makefile",
    }
    for language, name in files.items():
        recipes = re.findall(f"```{language}\n(.*?)```", manual, re.DOTALL)
        assert recipes and all(recipe in (CONSUMER / name).read_text() for recipe in recipes)


def check_same_bytes(installed, project):
    """From any folder, and with any number of jobs."""
    inputs = ["classify.json", "layers.json", "layers.kop"]
    flags = ["--target", "cortex-m4", "--target", "x86-64-v3"]
    flags += ["-o", "m.kpack", "--header", "m.h", "--object", "m.o"]
    run(installed / "bin/kpack", "compile", *inputs, *flags, "-j1", cwd=project)
    kpack("compile", *(project / name for name in inputs), *flags, "-j3", cwd=project.parent)
    for name in ("m.kpack", "m.h", "m.o"):
        assert (project / name).read_bytes() == (project.parent / name).read_bytes()


def test_installed_compiler_gives_the_same_bytes(installed, project):
    check_same_bytes(installed, project)


def test_release_archive_has_every_source(release, tmp_path):
    run("meson", "setup", release, tmp_path, CC="clang-22", CXX="clang++-22")
    assert "Linking target kpack" in run("ninja", "-C", tmp_path, "-n")


@pytest.mark.wheel
def test_release_archive_builds_a_compiler_that_gives_the_same_bytes(release, project, tmp_path):
    source = shutil.copytree(release, tmp_path / "source")
    install(source, tmp_path / "prefix", CC="clang-22", CXX="clang++-22")
    shutil.rmtree(source)
    check_same_bytes((tmp_path / "prefix").rename(tmp_path / "moved"), project)


def test_installation_has_the_schema_and_headers_that_stand_alone(installed):
    assert (installed / "share/kpack/schema/pack.fbs").exists()
    headers = [*ROOT.glob("runtime/include/kpack/*"), *ROOT.glob("schema/kpack/*")]
    assert {path.name for path in installed.glob("include/kpack/*")} == {h.name for h in headers}
    for header in installed.glob("include/kpack/*.h"):
        run(
            "gcc",
            "-std=c99",
            "-Wall",
            "-Werror",
            "-fsyntax-only",
            "-I",
            installed / "include",
            header,
        )
    exports = run("nm", "-Dj", "--defined-only", installed / "lib/libkpack.so").split()
    assert "kpack_open" in exports and all(name.startswith("kpack_") for name in exports)


def test_meson_project_fetches_kpack_and_uses_the_installed_program(installed, on_path, project):
    build, kernel = project / "build dir", add_hidden_input(project)
    run("meson", "setup", project, build, "--prefix", project / "prefix")
    run("ninja", "-C", build, JOBS, "install")
    check_classify(build / "classify")
    assert "stdc++" not in run("ldd", build / "classify")
    assert "norm" in run(build / "layers")
    files = [path for path in (project / "prefix").rglob("*") if path.is_file()]
    assert files == [project / "prefix/share/layers.kpack"]
    check_rebuilds(build, ["ninja"], ["classify", "layers"], kernel, installed / "bin/kpack")


def test_meson_subproject_plans_to_build_the_program_when_told_to(project):
    """Only the plan is checked: to follow it would build the compiler again."""
    run("meson", "setup", project, project / "build", "--wrap-mode=forcefallback")
    commands = run("ninja", "-C", project / "build", "-t", "commands", "layers.kpack").splitlines()
    assert "subprojects/kpack/kpack' compile" in commands[-1]
    assert "-o subprojects/kpack/kpack " in commands[-2]


def test_meson_cross_build_runs_under_qemu(on_path, project):
    (project / "cross.ini").write_text(CROSS_FILE)
    run("meson", "setup", project, project / "build", "--cross-file", project / "cross.ini")
    run("ninja", "-C", project / "build", JOBS, "classify")
    check_classify(*QEMU, project / "build/classify")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_project_uses_the_installed_tree(installed, project, generator):
    build, kernel = project / "build dir", add_hidden_input(project)
    run("cmake", "-S", project, "-B", build, "-G", generator, f"-DCMAKE_PREFIX_PATH={installed}")
    command = ["cmake", "--build", build, JOBS]
    run(*command)
    for suffix in ("", "_shared"):
        check_classify(build / f"app{suffix}")
        assert "norm" in run(build / f"list{suffix}")
        assert ("libkpack" in run("ldd", build / f"app{suffix}")) == bool(suffix)
        assert "stdc++" not in run("ldd", build / f"app{suffix}")
    assert " .packs " in run("readelf", "-S", build / "list")
    check_rebuilds(build, command, ["app", "list"], kernel, installed / "bin/kpack")


def test_cmake_cross_build_runs_under_qemu(repository, on_path, project, tmp_path):
    (project / "cross.ini").write_text(CROSS_FILE)
    install(repository, tmp_path / "root", "--cross-file", project / "cross.ini", "-Dwerror=true")
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_C_COMPILER": "aarch64-linux-gnu-gcc",
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
        "CMAKE_FIND_ROOT_PATH": tmp_path / "root",
        "CMAKE_FIND_ROOT_PATH_MODE_PACKAGE": "ONLY",
        "TARGET": "aarch64",
    }
    run(
        "cmake",
        "-S",
        project,
        "-B",
        project / "build",
        *(f"-D{k}={v}" for k, v in settings.items()),
    )
    run("cmake", "--build", project / "build", "--target", "app")
    check_classify(*QEMU, project / "build/app")


def test_make_project_uses_pkg_config(installed, on_path, project, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_PATH", str(installed / "lib/pkgconfig"))
    run("make", cwd=project)
    check_classify(project / "classify", LD_LIBRARY_PATH=str(installed / "lib"))
    assert not rebuilt(project, ["make"])
    assert rebuilt(project, ["make"], installed / "bin/kpack") >= {"classify.kpack", "classify"}

    flags = run("pkg-config", "--static", "--cflags", "--libs", "kpack").split()
    run("gcc", "-static", "classify.c", "classify_pack.o", *flags, "-o", "static", cwd=project)
    check_classify(project / "static")
    kpack(
        "compile",
        "layers.json",
        "layers.kop",
        "-o",
        "layers.o",
        "--emit",
        "object",
        "--header",
        "layers_pack.h",
        cwd=project,
    )
    flags = run("pkg-config", "--cflags", "--libs", "kpack-cpp").split()
    run("g++", "-std=c++20", "layers.cpp", "layers.o", *flags, "-o", "list", cwd=project)
    assert "norm" in run(project / "list", LD_LIBRARY_PATH=str(installed / "lib"))
