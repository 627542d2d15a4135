"""The runtime core as firmware builds it: its size, its needs, and what a launch costs."""

import json
import re
import subprocess

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from harness import ROOT, Pack, Refused, graph, kpack, model, node, shared

FLAGS = "-mcpu=cortex-m4 -Os -ffreestanding -ffunction-sections -fdata-sections -nostdlib".split()
CORE_FLAGS = [*FLAGS, *"-fno-exceptions -fno-rtti -Wall -Wextra -Werror -I. -r".split()]
COMPILERS = {
    "gcc": ["arm-none-eabi-g++"],
    "clang": "clang++-22 --target=thumbv7em-none-eabi -nostdlibinc -fuse-ld=lld".split(),
}


def build_cores(folder, compilers, *flags):
    """Cortex-M4 objects by compiler, from the folder that `kpack runtime` writes."""
    kpack("runtime", "-o", folder, *flags)
    for name in compilers:
        command = [*COMPILERS[name], *CORE_FLAGS, *folder.glob("*.cpp"), "-o", f"{name}.o"]
        subprocess.run(command, cwd=folder, check=True)
    return {name: folder / f"{name}.o" for name in compilers}


@pytest.fixture(scope="module")
def cores(tmp_path_factory):
    return build_cores(tmp_path_factory.mktemp("drop_in") / "new/folder", COMPILERS)


@pytest.fixture(scope="module")
def static_core(tmp_path_factory):
    return build_cores(tmp_path_factory.mktemp("static"), ["gcc"], "--static-shapes")["gcc"]


def section_bytes(path, *prefixes):
    sections = subprocess.check_output(["llvm-size-22", "-A", path], text=True).splitlines()
    return sum(int(line.split()[1]) for line in sections if line.startswith(prefixes))


def symbols(path, *flags):
    lines = subprocess.check_output(["llvm-nm-22", "-j", *flags, path], text=True).split()
    return {line for line in lines if not line.endswith(":")}


def assert_needs_no_data_or_heap(path):
    assert section_bytes(path, ".data", ".bss", ".sdata", ".sbss", ".init_array") == 0
    imports = symbols(path, "-u") - symbols(path, "--defined-only")
    compiler_routines = {name for name in imports if name.startswith("__")}
    assert imports - compiler_routines <= {"memcpy", "memset", "memcmp", "strcmp"}
    assert not [name for name in compiler_routines if "cxa" in name or "gxx" in name]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_core_fits_in_14_kib(cores, compiler):
    code, constants = (section_bytes(cores[compiler], name) for name in (".text", ".rodata"))
    print(f"{compiler}: {code} bytes of code, {constants} of constants")
    assert 0 < code + constants <= 14 * 1024


@pytest.mark.parametrize("compiler", COMPILERS)
def test_core_needs_no_data_or_heap(cores, compiler):
    assert_needs_no_data_or_heap(cores[compiler])


@pytest.mark.parametrize("kind, kib", [("whole", 8), ("static", 4)])
def test_minimal_firmware_links_only_what_it_calls(cores, static_core, tmp_path, kind, kib):
    core = static_core if kind == "static" else cores["gcc"]
    firmware = tmp_path / "minimal.elf"
    command = ["arm-none-eabi-gcc", *FLAGS, "-fno-exceptions", "-I", core.parent]
    command += [ROOT / "tests/firmware/minimal.c", ROOT / "runtime/cross/libc.cpp", core]
    command += ["-lgcc", "-Wl,--gc-sections,-e,main,--defsym,slot=0x10000", "-o", firmware]
    subprocess.run(command, check=True)
    flash = section_bytes(firmware, ".text", ".rodata", ".ARM.exidx", ".data")
    print(f"minimal firmware: {flash} bytes")
    sizes = subprocess.check_output(["llvm-nm-22", "-S", firmware], text=True)
    own = int(re.search(r"(\w+) T main$", sizes, re.M)[1], 16) if kind == "static" else 0
    assert 0 < flash - own <= kib * 1024
    assert "kpack_resize" not in symbols(firmware)


def run_firmware(folder, source, core, machine):
    """Links a program with the sample's board and the folder's pack.o. Gives what it prints."""
    board = ROOT / "samples/firmware"
    command = ["arm-none-eabi-gcc", *FLAGS, "-fno-exceptions", "-I", core.parent]
    command += ["-T", board / "firmware.ld", ROOT / "tests/firmware" / source]
    command += [board / "startup.S", board / "board.c", ROOT / "runtime/cross/libc.cpp"]
    subprocess.run([*command, core, "pack.o", "-lgcc"], cwd=folder, check=True)
    command = f"qemu-system-arm -M {machine} -nographic -semihosting -kernel a.out".split()
    return subprocess.check_output(command, cwd=folder, text=True, timeout=60, input="")


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Refused, match=r"cannot make the folder .*file/core"):
        kpack("runtime", "-o", tmp_path / "file/core")


def looping_model(size):
    """Adds the input to itself three times in a loop, between a scale of 1/2 and one of 1/4."""
    ports = {"i": np.int64(0), "go": np.bool_(True), "sum": (np.float32, [size])}
    body = graph([node("Add", "sum real", "more")], ports, "go more")
    nodes = [node("DequantizeLinear", "x half three", "real")]
    nodes += [node("Loop", "trips _ real", "total", body=body)]
    nodes += [node("QuantizeLinear", "total quarter minus_five")]
    constants = {"half": np.float32(0.5), "quarter": np.float32(0.25), "trips": np.int64(3)}
    constants |= {"three": np.int8(3), "minus_five": np.int8(-5)}
    return model(nodes, {"x": (np.int8, [size])}, constants=constants)


@pytest.mark.parametrize("kind", ["whole", "static"])
def test_firmware_feeds_a_model_in_its_arena(cores, static_core, tmp_path, kind):
    flags = ["--target", "cortex-m4", "--share-io", "--object", tmp_path / "pack.o"]
    Pack(tmp_path, looping_model(4), *flags)
    core = static_core if kind == "static" else cores["gcc"]
    report = run_firmware(tmp_path, "shared_io.c", core, "mps2-an386")
    damaged, short_arena = 4, 10
    assert list(map(int, report.split())) == [damaged, short_arena, -4, 0, 4, 8]


@pytest.mark.parametrize("kind", ["whole", "static"])
def test_firmware_saves_cuts_and_resets_a_state(cores, static_core, tmp_path, kind):
    nodes = [node("Concat", "old x", "new", axis=0), node("ReduceSum", "new")]
    source = model(nodes, {"x": (np.int32, [1]), "old": (np.int32, ["n"])}, "y new")
    flags = ["--target", "cortex-m4", "--state", "old=new", "--dim", "n=0..3"]
    Pack(tmp_path, source, *flags, "--object", tmp_path / "pack.o")
    core = static_core if kind == "static" else cores["gcc"]
    report = run_firmware(tmp_path, "stream.c", core, "mps2-an386")
    short, bad_shape = -10, -11
    assert list(map(int, report.split())) == [short, short, 1, 21, 321, bad_shape, 51, 621, 7]


@pytest.mark.parametrize("kind", ["whole", "static"])
def test_firmware_binds_an_arena_in_two_memories(cores, static_core, tmp_path, kind):
    nodes = [node("CumSum", "x axis", "t"), node("CumSum", "t axis", "u"), node("Add", "u x")]
    source = model(nodes, {"x": (np.int32, [4])}, constants={"axis": np.int32(0)})
    flags = ["--target", "cortex-m4", "--share-io", "--region", "tcm=64", "--region", "sram=256"]
    Pack(tmp_path, source, *flags, "--object", tmp_path / "pack.o")
    core = static_core if kind == "static" else cores["gcc"]
    report = run_firmware(tmp_path, "regions.c", core, "mps2-an386")
    invalid, short, misaligned = 2, 10, 9
    assert list(map(int, report.split())) == [invalid, short, misaligned, *[2, 6, 13, 24] * 2]


@pytest.mark.parametrize("flag", ["--dim=n=1..4", "--dim=n=4 --external=Neg"])
def test_static_core_refuses_what_it_cannot_run(static_core, tmp_path, flag):
    flags = ["--target", "cortex-m4", *flag.split(), "--object", tmp_path / "pack.o"]
    Pack(tmp_path, model([node("Neg", "x")], {"x": (np.int8, ["n"])}), *flags)
    report = run_firmware(tmp_path, "shared_io.c", static_core, "mps2-an386")
    assert "KPACK_STATIC_SHAPES" in report


def test_a_driver_is_handed_all_that_an_ethos_u_needs(cores, tmp_path):
    path = shared("models/tflite-field/person_detect_vela.tflite")
    flags = ["--target", "cortex-m55", "--external", "ethos-u"]
    Pack(tmp_path, path, *flags, "--object", tmp_path / "pack.o")
    report = run_firmware(tmp_path, "ethos_u.c", cores["gcc"], "mps3-an547")

    file = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    (op,), tensors = file.subgraphs[0].operators, file.subgraphs[0].tensors
    (plan,) = (each.buffer for each in file.metadata if each.name == b"OfflineMemoryAllocation")
    offsets = np.frombuffer(file.buffers[plan].data, np.int32)[3:]
    image = (np.arange(96 * 96) + 7) % 251
    sums = [file.buffers[tensors[i].buffer].data.sum() for i in op.inputs[:2]]
    misalignment = status = 0
    expected = [offsets[op.inputs[4]], offsets[op.outputs[0]], *sums, image.sum(), misalignment]
    assert list(map(int, report.split())) == [*expected, status, image[0], image[-1]]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_no_call_takes_more_than_512_bytes_of_stack(cores, compiler, tmp_path):
    nodes = [node("Pad", "x pads", "t", mode="edge"), node("Neg", "t")]
    source = model(nodes, {"x": (np.int8, ["n"])}, constants={"pads": [1, 1]})
    flags = ["--target", "cortex-m4", "--dim", "n=1..8", "--external", "Pad"]
    pack = Pack(tmp_path, source, *flags, "--object", tmp_path / "pack.o")
    report = run_firmware(tmp_path, "core_stack.c", cores[compiler], "mps2-an386")
    print(report)

    declared = "".join(path.read_text() for path in (cores[compiler].parent / "kpack").iterdir())
    functions = set(re.findall(r"^\w[\w* ]* (kpack_\w+)\(", declared, re.M))
    assert functions - {"kpack_resume"} <= set(re.findall(r"\w+", report))  # Only hosts pause.
    for depth, call in (line.split(" ", 1) for line in report.splitlines()):
        kernels = pack.variant()["stack_bytes"] if "kpack_run" in call else 0
        assert 0 <= int(depth) <= 512 + kernels, call


@pytest.mark.parametrize(
    "path",
    [
        p
        for p in sorted((ROOT / "runtime/cross").glob("*.ini"))
        if "system = 'none'" in p.read_text()
    ],
    ids=lambda p: p.stem,
)
def test_meson_cross_builds_the_core_alone(tmp_path, path):
    options = ["-Dcompiler=false", "-Dwerror=true", "--cross-file", path]
    subprocess.run(["meson", "setup", tmp_path, ROOT, *options], check=True)
    subprocess.run(["ninja", "-C", tmp_path], check=True)
    library = tmp_path / "runtime/libkpack.a"
    assert_needs_no_data_or_heap(library)
    assert {"kpack_open", "kpack_run"} <= symbols(library, "--defined-only")
    headers = subprocess.check_output(["llvm-objdump-22", "-f", library], text=True)
    assert ("elf32-littleriscv" if path.stem.startswith("rv") else "elf32-littlearm") in headers


def test_launch_costs_few_instructions_and_no_memory(tmp_path):
    def measure(launches):
        nodes = [node("CumSum", f"t{i} axis", f"t{i + 1}") for i in range(launches)]
        source = model(nodes, {"t0": np.int32([1, 2])}, f"t{launches}", {"axis": np.int32(0)})
        pack = Pack(tmp_path, source, "--target", "cortex-m4")
        assert len(pack.variant()["kernels"]) == launches
        return json.loads(kpack("bench", pack.path, "--emulate", "--json"))

    few, many = measure(2), measure(22)
    each = (many["instructions"] - few["instructions"]) / 20
    print(f"{each} instructions for each launch, {few['context_bytes']} bytes of context")
    assert each < 350
    assert many["context_bytes"] == few["context_bytes"] <= 160


def test_32_bit_core_divides_and_prints_64_bit_dims(tmp_path):
    nodes = [node("Slice", "x start end axis step")]
    constants = {"start": [0], "end": [2**62], "axis": [0], "step": [3]}
    source = model(nodes, {"x": (np.int8, ["n", 0])}, constants=constants)
    pack = Pack(tmp_path, source, "--target", "cortex-m4", "--dim", f"n=1..{2**41}")
    (y,) = pack.run(np.empty([2**40, 0], np.int8), flags=["--emulate"])
    assert y.shape == (len(range(0, 2**40, 3)), 0)
    with pytest.raises(Refused, match=f"is {2**42}, outside its range 1..{2**41}"):
        pack.run(np.empty([2**42, 0], np.int8), flags=["--emulate"])
