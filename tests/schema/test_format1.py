"""Packs and programs from format 1 and the first API, which every later version must take.

The files are never regenerated. A new format, or new API, adds files of its own.

ops.kpack      samples/ops.json with --external Delay, for x86-64-v2 and aarch64; signed
control.kpack  for x86-64-v2, cortex-m0plus and rv32imac, on two streams, with x of 1 to 8 int32s:
               a Loop that adds x to itself `count` times, NonZero(x), and x[index] * [2, 3]
ascend.kpack   an Add of float32 [2, 5] for Ascend310, whose TBE binary is one in form only
"""

import base64
import re
import shutil
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, Pack, Refused, assert_close, kpack, sample

HERE = ROOT / "tests/schema"
KEPT = HERE / "format1"


class KeptPack(Pack):
    def __init__(self, folder, name):
        self.folder = folder
        self.path = shutil.copy(KEPT / name, folder)


@pytest.mark.parametrize(
    ("compiler", "source", "libraries"),
    [
        (["cc", "-std=c11"], "program.c", ["libkpack.a"]),
        (["c++", "-std=c++20"], "program.cpp", ["libkpack-cpp.a", "libkpack.a"]),
        (["c++", "-std=c++20", f"-Wl,-rpath,{BUILD}/runtime"], "program.cpp", ["libkpack-cpp.so"]),
    ],
    ids=["c", "c++", "shared"],
)
def test_program_builds_and_trusts_only_its_key(tmp_path, compiler, source, libraries):
    command = [*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", HERE / source]
    command += ["-I", ROOT / "runtime/include", "-I", ROOT / "schema", "-o", tmp_path / "program"]
    command += [*(BUILD / "runtime" / name for name in libraries), "-lsodium", "-pthread", "-ldl"]
    subprocess.run(command, check=True)
    key = base64.b64decode((KEPT / "ops.pub").read_text().splitlines()[1])[-32:]

    def output(pack, key):
        command = [tmp_path / "program", KEPT / pack]
        return subprocess.run(command, input=key, capture_output=True).stdout.decode()

    assert output("ops.kpack", key) == "2 4 6 8\n6 15\n0.5 1 1.5 2\n"
    assert output("ops.kpack", key[::-1]) == "the pack was altered, or signed with another key\n"
    assert output("control.kpack", key) == "the pack is not signed\n"


def test_shared_library_exports_only_names_from_the_public_headers():
    headers = "".join(path.read_text() for path in (ROOT / "runtime/include/kpack").iterdir())
    public = re.findall(r"(?:class|struct) (\w+) [:{]", headers) + re.findall(r"(\w+)\(", headers)
    command = ["nm", "-DCj", "--defined-only", BUILD / "runtime/libkpack-cpp.so"]
    exports = subprocess.check_output(command, text=True).splitlines()
    names = {re.match(r"(?:[\w ]+ for )?(?:kpack::runtime::)?(\w+)", line)[1] for line in exports}
    assert {"kpack_open", "Session", "ascend_device"} <= names <= set(public)


@pytest.mark.parametrize("flags", [[], ["--emulate"]], ids=["host", "emulated"])
def test_pack_with_control_flow_runs(tmp_path, flags):
    pack, x = KeptPack(tmp_path, "control.kpack"), np.int32([5, 0, -7])
    expected = [4 * x, np.int64([[0, 2]]), np.int32([-14, -21])]
    assert_close(pack.run(x, np.int64(3), np.int64(2), flags=flags), expected)
    with pytest.raises(Refused, match="index is out of range"):
        pack.run(x, np.int64(3), np.int64(3), flags=flags)


def test_pack_with_a_vendor_kernel_runs_on_the_test_double(tmp_path, monkeypatch):
    monkeypatch.setenv("KPACK_ACL_LIBRARY", str(BUILD / "tests/libacl_double.so"))
    x, y = sample(2, 5), sample(2, 5, seed=1)
    assert_close(KeptPack(tmp_path, "ascend.kpack").run(x, y), [x + y])


def test_tools_read_every_pack(tmp_path):
    assert "signed by" in kpack("verify", KEPT / "ops.kpack", "--key", KEPT / "ops.pub")
    kpack("link", *KEPT.glob("*.kpack"), "-o", tmp_path / "all.kpack")
    listing = kpack("inspect", tmp_path / "all.kpack")
    assert all(name in listing for name in ("row_sums", "cortex-m0plus", "ascend:Ascend310"))
