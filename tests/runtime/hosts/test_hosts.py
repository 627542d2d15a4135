"""The runtime on each system that applications ship to, running the same packs.

Windows programs run under Wine, and AArch64 ones under qemu-user.
"""

import os
import resource
import shutil
import struct
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BUILD,
    ROOT,
    Pack,
    Refused,
    assert_close,
    kpack,
    model,
    node,
    onnx_runtime,
    sample,
    single_op,
)

pytestmark = pytest.mark.xdist_group("hosts")

HERE = Path(__file__).parent
KEPT = ROOT / "tests/schema/format1"
FLAGS = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/schema", f"-I{ROOT}/runtime/include"]
MINGW = "x86_64-w64-mingw32-"
WINE = Path("/usr/lib/wine")
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
COUNTS = np.arange(16, dtype=np.int32)


def small_stack():
    resource.setrlimit(resource.RLIMIT_STACK, (128 << 10, 128 << 10))


@dataclass
class Host:
    folder: Path
    launcher: list = field(default_factory=list)
    environment: dict = field(default_factory=dict)

    def start(self, program, *arguments, **options):
        command = [*self.launcher, self.folder / program, *arguments]
        environment = os.environ | self.environment
        return subprocess.run(command, env=environment, capture_output=True, timeout=120, **options)

    def run(self, path, *inputs, entry="", threads=0, copies=False, **options):
        """Gives the target that was chosen, and the bytes of all outputs."""
        job = struct.pack("1024s64sII", os.fsencode(path), entry.encode(), threads, copies)
        for x in inputs:
            job += struct.pack("17q", x.ndim, *x.shape, *[0] * (16 - x.ndim))
        job += b"".join(x.tobytes() for x in inputs)
        done = self.start("run_job.exe", input=job, **options)
        if done.returncode == 1:
            raise Refused(done.stderr.decode())
        assert done.returncode == 0, done.stderr
        target, outputs = done.stdout.split(b"\n", 1)
        return target.decode(), outputs


def cross_build(folder, name, *targets):
    options = ["-Dcompiler=false", "-Dwerror=true", "-Doptimization=1"]
    cross_file = ROOT / f"runtime/cross/{name}.ini"
    subprocess.run(
        ["meson", "setup", folder, ROOT, *options, "--cross-file", cross_file], check=True
    )
    subprocess.run(["ninja", "-C", folder, *targets], check=True)


def link_job(folder, compiler, library):
    """With the C compiler, which shows that the C API needs no C++ library."""
    command = [compiler, *FLAGS, HERE / "run_job.c", library, "-o", folder / "run_job.exe"]
    subprocess.run(command, check=True)


@pytest.fixture(scope="module")
def glibc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glibc")
    link_job(folder, "gcc", BUILD / "runtime/libkpack.a")
    return Host(folder)


@pytest.fixture(scope="module")
def musl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("musl")
    cross_build(folder, "musl-x86-64")
    link_job(folder, "musl-gcc", folder / "runtime/libkpack.a")
    return Host(folder)


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    cross_build(folder, "linux-aarch64", "runtime/libkpack.a")
    link_job(folder, "aarch64-linux-gnu-gcc", folder / "runtime/libkpack.a")
    return Host(folder, QEMU)


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    cross_build(folder, "windows-x86-64")
    link_job(folder, MINGW + "gcc-posix", folder / "runtime/libkpack.a")
    command = [MINGW + "g++-posix", "-std=c++20", *FLAGS, HERE / "windows_session.cpp"]
    command += [folder / "runtime/libkpack-cpp.dll.a", "-o", folder / "session.exe"]
    subprocess.run(command, check=True)
    libraries = [folder / "runtime"]
    for name in ("libstdc++-6.dll", "libwinpthread-1.dll"):
        command = [MINGW + "g++-posix", f"-print-file-name={name}"]
        libraries.append(Path(subprocess.check_output(command, text=True).strip()).parent)

    prefix = folder / "wine"
    prefix.mkdir()
    environment = {
        "WINEPREFIX": str(prefix),
        "WINEPATH": ";".join(map(str, libraries)),
        "WINEDEBUG": "-all",
        # No installers for .NET and a browser, and no debugger after a crash.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=d",
        "LC_ALL": "C.UTF-8",
    }
    # Wine's services would otherwise start with each program, and hold its pipes open.
    quiet = {
        "env": os.environ | environment,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    subprocess.run([WINE / "wineserver64", "--persistent=300"], check=True, **quiet)
    subprocess.run([WINE / "wine64", "wineboot"], check=True, **quiet)
    yield Host(folder, [WINE / "wine64"], environment)
    subprocess.run([WINE / "wineserver64", "--kill"], **quiet)
    shutil.rmtree(prefix, ignore_errors=True)


@pytest.fixture(params=["glibc", "musl", "windows"])
def x86_host(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    """Its fused kernel keeps several pages of rows on the stack."""
    nodes = [node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v")]
    inputs = {"q": sample(2, 96, 16), "k": sample(2, 16, 2048), "v": sample(2, 2048, 16)}
    source = model(nodes, inputs)
    pack = Pack(tmp_path_factory.mktemp("attention"), source)
    assert pack.variant()["stack_bytes"] > 16 << 10
    assert max(kernel["block_dim"] for kernel in pack.variant()["kernels"]) > 1
    outputs = pack.run(*inputs.values())
    assert_close(outputs, onnx_runtime(source, *inputs.values()))
    return pack, list(inputs.values()), outputs[0].tobytes()


def deep_pack(folder, frame_bytes, *flags):
    """Two branches, each of which copies COUNTS through a large frame, and their sum."""
    options = ["-O2", "-fPIE", "-fno-stack-protector", "-fstack-size-section", "-c"]
    command = ["clang-22", *FLAGS, *options, f"-DFRAME_BYTES={frame_bytes}", HERE / "deep_kernel.c"]
    subprocess.run(command, cwd=folder, check=True)
    kernel = {"cpu": {"object": "deep_kernel.o", "symbol": "deep", "block_dim": len(COUNTS)}}
    ops = []
    for op, inputs, output in [("Deep", "x", "a"), ("Deep", "x", "b"), ("Add", "ab", "y")]:
        ops.append(single_op(op, [COUNTS] * len(inputs), [COUNTS]) | {"graph": "deep"})
        ops[-1] |= kernel if op == "Deep" else {}
        tensors = ops[-1]["input_desc"] + ops[-1]["output_desc"]
        for tensor, name in zip(tensors, inputs + output, strict=True):
            tensor["tensor"] = name
    pack = Pack(folder, ops, *flags)
    assert pack.variant()["stack_bytes"] >= frame_bytes - 128
    return pack


@pytest.mark.parametrize("threads", [0, 3])
def test_pack_gives_the_same_bits_on_every_system(x86_host, attention, threads):
    pack, inputs, expected = attention
    assert x86_host.run(pack.path, *inputs, threads=threads) == (pack.variant()["target"], expected)


def test_pool_has_stack_for_a_large_frame_on_every_system(x86_host, tmp_path):
    pack = deep_pack(tmp_path, 1 << 20)
    assert x86_host.run(pack.path, COUNTS, threads=3)[1] == (2 * COUNTS).tobytes()


def test_released_packs_run_on_every_system(x86_host):
    x, count = np.int32([5, 0, -7]), np.array(3, np.int64)
    expected = (4 * x).tobytes() + np.int64([0, 2]).tobytes() + np.int32([-14, -21]).tobytes()
    assert x86_host.run(KEPT / "control.kpack", x, count, count - 1, threads=2)[1] == expected
    with pytest.raises(Refused, match="index is out of range"):
        x86_host.run(KEPT / "control.kpack", x, count, count)


@pytest.mark.parametrize("copies", [False, True], ids=["mapped", "read"])
def test_path_may_be_long_and_in_any_script(x86_host, tmp_path, copies):
    x = sample(2, 3)
    for folder in (tmp_path / "Größe 模型 🙂", tmp_path / ("a" * 200) / ("é" * 100)):
        folder.mkdir(parents=True)
        shutil.copy(KEPT / "ops.kpack", folder)
        sums = x86_host.run(folder / "ops.kpack", x, entry="row_sums", copies=copies)[1]
        assert_close([np.frombuffer(sums, np.float32)], [x.sum(axis=1)])


def test_file_that_is_no_pack_is_refused_by_name(x86_host, tmp_path):
    (tmp_path / "empty").touch()
    for path, message in [
        (tmp_path / "absent", "status 14: cannot open the pack: (No such file|File not found)"),
        (tmp_path / "empty", "status 3: .* empty or not a regular file"),
        (tmp_path, "status 3: .* empty or not a regular file"),
    ]:
        with pytest.raises(Refused, match=message):
            x86_host.run(path)


@pytest.mark.parametrize(
    ("cpu", "target"),
    [("cortex-a53", "aarch64"), ("cortex-a76", "aarch64+dotprod"), ("max", "aarch64+i8mm")],
)
def test_aarch64_runs_the_best_variant_that_its_processor_can(aarch64, tmp_path, cpu, target):
    x, w = sample(8, 64, dtype=np.int8), sample(64, 32, dtype=np.int8)
    source = model([node("MatMulInteger", "x w")], {"x": x}, constants={"w": w})
    targets = ["aarch64+dotprod", "aarch64", "aarch64+i8mm"]
    pack = Pack(tmp_path, source, *(f"--target={name}" for name in targets))
    host = Host(aarch64.folder, [*QEMU, "-cpu", cpu])
    assert host.run(pack.path, x, threads=2) == (target, (np.int32(x) @ np.int32(w)).tobytes())
    if target == "aarch64":
        with pytest.raises(Refused, match=r"built for aarch64\+dotprod, which this CPU cannot"):
            host.run(Pack(tmp_path, source, "--target", "aarch64+dotprod").path, x)


@pytest.mark.parametrize(
    ("frame_bytes", "streams"), [(300 << 10, 1), (300 << 10, 2), (12 << 20, 1)]
)
def test_windows_probes_the_stack_on_any_thread(windows, tmp_path, frame_bytes, streams):
    pack = deep_pack(tmp_path, frame_bytes, "--streams", streams)
    done = windows.start("session.exe", pack.path)
    assert (done.returncode, done.stdout.split()) == (0, [b"%d" % n for n in 2 * COUNTS])


def test_windows_program_catches_the_librarys_errors(windows):
    assert windows.start("session.exe", KEPT / "ops.pub").stdout == b"caught: not a kernel pack"


@pytest.mark.parametrize("host", ["glibc", "musl"])
def test_c_caller_learns_that_its_stack_is_too_small(request, host, tmp_path):
    pack = deep_pack(tmp_path, 300 << 10)
    with pytest.raises(Refused, match=r"has \d+ bytes of stack left, but the entry needs"):
        request.getfixturevalue(host).run(pack.path, COUNTS, preexec_fn=small_stack)


@pytest.mark.parametrize("frame_bytes", [300 << 10, 70 << 20])
@pytest.mark.parametrize(("streams", "threads"), [(1, 1), (1, 2), (2, 2)])
def test_commands_do_not_depend_on_the_shells_stack_limit(tmp_path, frame_bytes, streams, threads):
    pack = deep_pack(tmp_path, frame_bytes, "--streams", streams)
    np.save(tmp_path / "x.npy", COUNTS)
    flags = ["--input", tmp_path / "x.npy", "--threads", threads]
    printed = kpack("run", pack.path, *flags, preexec_fn=small_stack)
    assert printed.split("=")[1].split() == [str(n) for n in 2 * COUNTS]


def test_profile_has_the_stack_that_the_pack_needs(tmp_path):
    pack = deep_pack(tmp_path, 70 << 20)
    flags = ["--profile", "--threads", 2, "--seconds", 0.001]
    assert "Deep" in kpack("bench", pack.path, *flags, preexec_fn=small_stack)
