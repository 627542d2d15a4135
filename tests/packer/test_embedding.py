"""A pack's header and object, put through real compilers and linkers."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest
from harness import BUILD, ROOT, Pack, Refused, kpack, model, node, sample, single_op

SAMPLE = ROOT / "samples/classify.json"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
HOSTILE = ['*/ #error "', "a\\", "??/", "x\n#error", "%s{}é\x1b7", "</td><script>"]


def output_of(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True)


def macros(header):
    lines = output_of("gcc", "-dM", "-E", "-undef", "-nostdinc", header, cwd=header.parent)
    pairs = (line.split(" ", 2)[1:] for line in lines.splitlines())
    return {name: int(value) if value.isdigit() else value for name, value in pairs}


def test_header_states_what_is_enough_for_every_target(tmp_path):
    nodes = [node("MatMul", "x w", "t"), node("MatMul", "t v")]
    constants = {"w": sample(8, 40), "v": sample(40, 3)}
    source = model(nodes, {"x": (np.float32, ["n", 8])}, constants=constants)
    flags = ["--target", "cortex-m0plus", "--target", "x86-64-v3", "--header", tmp_path / "h.h"]
    pack = Pack(tmp_path, source, *flags, "--dim", "n=1..5")
    stated, variants = macros(tmp_path / "h.h"), pack.inspect()["entries"][0]["variants"]
    for key in ("arena_bytes", "arena_alignment", "stack_bytes", "context_bytes"):
        assert stated[f"TEST_{key.upper()}"] == max(variant[key] for variant in variants) > 0
    assert stated["TEST_PACK_BYTES"] == pack.path.stat().st_size
    assert (stated["TEST_INPUT_0_BYTES"], stated["TEST_OUTPUT_0_BYTES"]) == (5 * 8 * 4, 5 * 3 * 4)

    Pack(tmp_path, source, *flags)
    missing = stated.keys() - macros(tmp_path / "h.h").keys()
    assert missing == {f"TEST_{name}_BYTES" for name in ("ARENA", "RAM", "INPUT_0", "OUTPUT_0")}


def test_stated_context_is_enough_on_a_32_bit_target(tmp_path):
    pack = Pack(tmp_path, SAMPLE, "--target", "cortex-m4")
    used = json.loads(kpack("bench", pack.path, "--emulate", "--json"))["context_bytes"]
    assert 0 < used <= pack.variant()["context_bytes"]


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["clang++-22", "-std=c++11", "-xc++"]])
def test_any_names_give_distinct_macros_and_stay_text(tmp_path, compiler):
    names = [*HOSTILE, "a-b", "a_b", "A.B", "a_b_2", "+", "-", "7", "模型"]
    x = sample(2)
    ops = [single_op("Relu", [x], [x]) | {"graph": name} for name in names]
    for op in ops:
        op["input_desc"][0]["name"] = op["graph"]
    Pack(tmp_path, ops, "--header", tmp_path / "h.h")
    wanted = re.findall(
        r"^#define (\w+_(?:ENTRY|INPUT_0)_NAME) ", (tmp_path / "h.h").read_text(), re.M
    )
    prints = "".join(f"fwrite({name}, sizeof {name}, 1, stdout);" for name in wanted)
    includes = '#include <stdio.h>\n#include "h.h"\n#include "h.h"\n'
    (tmp_path / "main.c").write_text(f"{includes}int main(void) {{ {prints} }}\n")
    output_of(*compiler, *STRICT, "main.c", cwd=tmp_path)
    assert output_of("./a.out", cwd=tmp_path) == "".join(f"{name}\0" * 2 for name in names)


TWO_PACKS = """
#include <kpack/host.h>
#include <stdio.h>
#include "one/model.h"
#include "two/model.h"
static void run(const unsigned char* pack, size_t size) {
  _Alignas(8) char memory[ONE_CONTEXT_BYTES];
  float x = -4, y = 0;
  kpack_module* module; kpack_variant variant; kpack_context* context;
  if (kpack_module_wrap(pack, size, &module, 0) || kpack_module_select(module, 0, &variant, 0) ||
      kpack_context_init(&variant, memory, sizeof memory, &context, 0) ||
      kpack_bind_input(context, 0, &x, 4, 0) || kpack_bind_output(context, 0, &y, 4, 0) ||
      kpack_run(context, 0, 0)) return;
  printf("%g ", y);
}
int main(void) { run(one_pack, sizeof one_pack); run(two_pack, sizeof two_pack); }
"""


@pytest.mark.parametrize("linker", [["gcc"], ["clang-22", "-fuse-ld=lld"]])
def test_two_packs_from_files_of_one_name_run_in_one_program(tmp_path, linker):
    for name, op in (("one", "Abs"), ("two", "Reciprocal")):
        (tmp_path / name).mkdir()
        onnx.save(model([node(op, "x")], {"x": sample(1)}), tmp_path / name / "model.onnx")
        flags = ["--emit", "object", "-o", "model.o", "--header", "model.h", "--prefix", name]
        kpack("compile", "model.onnx", *flags, cwd=tmp_path / name)
    (tmp_path / "main.c").write_text(TWO_PACKS)
    flags = [*STRICT, "-Wl,--fatal-warnings", f"-I{ROOT}/schema", f"-I{ROOT}/runtime/include"]
    files = ["main.c", "one/model.o", "two/model.o", BUILD / "runtime/libkpack.a"]
    output_of(*linker, *flags, *files, cwd=tmp_path)
    assert output_of("./a.out", cwd=tmp_path) == "4 -0.25 "
    assert re.search(r"GNU_STACK .* RW ", output_of("readelf", "-lW", "a.out", cwd=tmp_path))


PROTECTIONS = {
    "x86-64-v2": ("gcc", "-fcf-protection=full", "IBT, SHSTK", "SHSTK"),
    "aarch64": ("aarch64-linux-gnu-gcc", "-mbranch-protection=standard", "BTI, PAC", "PAC"),
}


def protection_after_linking(folder, compiler, *files):
    output_of(compiler, "-r", "-Wl,--fatal-warnings", *files, "-o", "all.o", cwd=folder)
    notes = output_of("readelf", "-n", "all.o", cwd=folder)
    return ", ".join(re.findall(r"IBT|SHSTK|BTI|PAC", notes))


@pytest.mark.parametrize("target", PROTECTIONS)
def test_object_keeps_all_the_protection_that_its_kernels_allow(tmp_path, target):
    compiler, flag, whole, without_pads = PROTECTIONS[target]
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    output_of(compiler, flag, "-c", "main.c", cwd=tmp_path)
    own = [compiler, "-O2", "-fPIE", "-fno-stack-protector", f"-I{ROOT}/schema", "-c"]
    ops = json.loads((ROOT / "samples/reverse_rows.json").read_text())
    for source, flags, expected in [
        (ops, [flag], whole),
        (ops, [], without_pads),
        (SAMPLE, [], whole),
    ]:
        output_of(*own, *flags, ROOT / "samples/reverse_rows.c", cwd=tmp_path)
        Pack(tmp_path, source, "--target", target, "--object", tmp_path / "p.o")
        assert protection_after_linking(tmp_path, compiler, "main.o", "p.o") == expected


def test_runtime_keeps_the_programs_protection(tmp_path):
    libraries = [BUILD / "runtime" / name for name in ("libkpack.a", "libkpack-cpp.a")]
    assert (
        protection_after_linking(tmp_path, "gcc", "-Wl,--whole-archive", *libraries) == "IBT, SHSTK"
    )


ARM = "arm-none-eabi-gcc -mcpu="
RISCV = "riscv64-unknown-elf-gcc -march=rv32imafdc -mabi="
LLD = "clang-22 -fuse-ld=lld --target="


@pytest.mark.parametrize(
    ("flags", "toolchain"),
    [
        ("cortex-m0plus", ARM + "cortex-m0plus"),
        *(("cortex-m4", f"{ARM}cortex-m4 -mfloat-abi={abi}") for abi in ("soft", "hard")),
        ("cortex-m55", ARM + "cortex-m55 -mfloat-abi=hard"),
        *(("cortex-m7", f"{LLD}thumbv7em-none-{abi}") for abi in ("eabi", "eabihf")),
        *(("rv32imafc", RISCV + abi) for abi in ("ilp32", "ilp32f", "ilp32d")),
        ("rv32imac", RISCV + "ilp32f"),
        ("rv32imac", LLD + "riscv32-none-elf -march=rv32imac"),
        ("rv32imafc", LLD + "riscv32-none-elf -march=rv32imafc"),
        ("rv32imafc --float-abi soft", LLD + "riscv32-none-elf -march=rv32imafc -mabi=ilp32"),
        ("rv32imac --float-abi double", LLD + "riscv32-none-elf -march=rv32imafdc"),
        ("aarch64", LLD + "aarch64-none-elf"),
        ("aarch64", "aarch64-linux-gnu-gcc -static -fno-pie -Wl,--build-id=none"),
    ],
)
def test_object_links_into_firmware_whole_and_aligned(tmp_path, flags, toolchain):
    outputs = ["--object", tmp_path / "p.o", "--header", tmp_path / "p.h", "--section", ".slot"]
    pack = Pack(tmp_path, SAMPLE, *outputs, "--target", *flags.split())
    (tmp_path / "main.c").write_text(
        '#include "p.h"\nconst void* _start(float x) { (void)x; return test_pack; }\n'
    )
    (tmp_path / "script").write_text("SECTIONS { .text 0x1000 : { *(.text*) BYTE(0) *(.slot) } }")
    options = ["-nostdlib", "-Wl,--fatal-warnings,-e,_start", "-Tscript"]
    output_of(*toolchain.split(), *options, "p.o", "main.c", cwd=tmp_path)
    output_of("llvm-objcopy-22", "-Obinary", "-j.text", "a.out", "flash", cwd=tmp_path)
    symbols = output_of("llvm-nm-22", "a.out", cwd=tmp_path)
    address = int(re.search(r"(\w+) . test_pack", symbols)[1], 16)
    assert address % macros(tmp_path / "p.h")["TEST_PACK_ALIGNMENT"] == 0
    assert (tmp_path / "flash").read_bytes()[address - 0x1000 :] == pack.path.read_bytes()


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("my model.v2.o", "my_model_v2_pack"),
        ("3d.o", "model_3d_pack"),
        ("kpack.o", "model_kpack_pack"),
    ],
)
def test_prefix_comes_from_the_name_of_the_output(tmp_path, name, symbol):
    kpack("compile", SAMPLE, "--emit", "object", "-o", tmp_path / name)
    assert output_of("nm", "-j", name, cwd=tmp_path).split() == [symbol]


@pytest.mark.parametrize(
    "flags",
    [
        "--prefix a-b",
        "--prefix kpack",
        "--object o --section *",
        "--section .a",
        "--emit ir --header h",
    ],
)
def test_flags_that_make_no_sense_are_bad_usage(tmp_path, flags):
    command = [BUILD / "kpack", "compile", SAMPLE, "-o", "out", *flags.split()]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", ["-o in.json", "-o a --header ./in.json", "-o a --object ./a"])
def test_output_replaces_neither_an_input_nor_another_output(tmp_path, flags):
    (tmp_path / "in.json").write_bytes(SAMPLE.read_bytes())
    with pytest.raises(Refused, match="it is also"):
        kpack("compile", "in.json", *flags.split(), cwd=tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [SAMPLE.read_bytes()]
