"""The samples of both APIs and of a user's own kernel, and the proof that an image is flat."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, Pack, Refused, assert_close, sample

SAMPLES = ROOT / "samples"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("kernel_mod", "3 6 9 12\n"),
        ("single_op", "6 15\n"),
        ("shape_inference", "at most 256 bytes\n60 bytes in, 20 out\n"),
        ("external_kernel", "2 4 6 8\n3 6 9 12\n"),
    ],
)
def test_sample_prints_its_result(tmp_path, name, expected):
    pack = Pack(tmp_path, SAMPLES / "ops.json", "--external", "Delay")
    assert subprocess.check_output([BUILD / "samples" / name, pack.path], text=True) == expected


def test_loading_names_a_missing_external_op(tmp_path):
    with pytest.raises(Refused, match=r"external ops: Delay\(float32\)"):
        Pack(tmp_path, SAMPLES / "ops.json", "--external", "Delay").run(
            sample(4), flags=["--entry", "delay"]
        )


def pack_own_kernel(folder, source, *flags):
    command = [
        "clang-22",
        "-O2",
        "-fPIE",
        "-c",
        "-xc",
        "-",
        "-I",
        ROOT / "schema",
        "-o",
        "reverse_rows.o",
        *flags,
    ]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    return Pack(folder, shutil.copy(SAMPLES / "reverse_rows.json", folder))


def test_own_kernel_runs_from_json_and_from_the_packer_library(tmp_path):
    x = sample(2, 4)
    pack = pack_own_kernel(tmp_path, (SAMPLES / "reverse_rows.c").read_text())
    assert_close(pack.run(x, flags=["--threads", 2]), [x[:, ::-1]])
    subprocess.run(
        [BUILD / "samples/pack_kernel", tmp_path / "reverse_rows.o", pack.path], check=True
    )
    assert_close([pack.run(x.ravel().view(np.uint8))[0].view(np.float32)], [x[:, ::-1].ravel()])


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (
            "int puts(const char*); int reverse_rows(void) { return puts(0); }",
            [],
            "undefined symbol: puts",
        ),
        (
            "__attribute__((weak)) int f(void); int reverse_rows(void) { return f(); }",
            [],
            "imports",
        ),
        ("int count; int reverse_rows(void) { return ++count; }", [], "writable data"),
        (
            'const char* const t[] = {"a", "b"}; int reverse_rows(int i) { return *t[i]; }',
            [],
            "relocation",
        ),
        (
            "const int t[] = {3, 1, 4}; int reverse_rows(int i) { return t[i]; }",
            ["-fno-pie"],
            "absolute address",
        ),
        ("int other(void) { return 0; }", [], 'no function "reverse_rows"'),
        (
            "int reverse_rows(void) { return 0; }",
            ["--target=aarch64-none-elf"],
            "another architecture",
        ),
    ],
)
def test_object_that_is_not_flat_is_refused(tmp_path, source, flags, message):
    with pytest.raises(Refused, match=message):
        pack_own_kernel(tmp_path, source, *flags)


def test_c_sample_runs_the_demo_without_llvm_or_the_cpp_library(tmp_path):
    program, demo = BUILD / "samples/run_pack", SAMPLES / "classify.json"
    printed = subprocess.check_output([program, Pack(tmp_path, demo).path], text=True).split()
    weights, bias = (
        item["const_value"] for item in json.loads(demo.read_text())[0]["input_desc"][1:]
    )
    scores = np.exp(
        np.maximum(np.arange(8).reshape(2, 4) / 4 @ np.reshape(weights, (4, 3)) + bias, 0)
    )
    expected = scores / scores.sum(1, keepdims=True)
    np.testing.assert_allclose(np.float64(printed[1:]), expected.ravel(), atol=1e-4)
    libraries = subprocess.check_output(["ldd", program], text=True)
    assert "LLVM" not in libraries and "stdc++" not in libraries
