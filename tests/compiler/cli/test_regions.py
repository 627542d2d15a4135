"""--region: an arena in several memories. The emulator puts guards around each of them."""

import json
import re
import subprocess

import numpy as np
import pytest
from conformance.test_tflite import I8, activations, layer
from firmware.test_speed import convolution
from harness import BUILD, Pack, Refused, assert_close, check, kpack, model, node, sample, shared

M4 = ["--target", "cortex-m4"]


def regions(**sizes):
    return [f"--region={name}={size}" for name, size in sizes.items()]


def used(pack):
    return {region["name"]: region["bytes"] for region in pack.variant()["regions"]}


def busy_and_idle(rows=8):
    constants = {"a": sample(4, 16), "b": sample(4, 32), "c": sample(16, 64), "axis": np.int32(1)}
    nodes = [node("MatMul", "x b", "idle"), node("MatMul", "x a", "busy")]
    nodes += [node("MatMul", "busy c", "y"), node("CumSum", "idle axis", "z")]
    return model(nodes, {"x": (np.float32, [rows, 4])}, "y z", constants)


@pytest.mark.parametrize(
    ("sizes", "places"),
    [
        ({"tcm": 1024, "sram": 4096}, {"16": "tcm", "32": "sram"}),
        ({"tcm": 2048, "sram": 4096}, {"16": "tcm", "32": "tcm"}),
        ({"sram": 4096, "psram": 2048}, {"16": "sram", "32": "sram"}),
        ({"sram": 1024, "psram": 1024}, {"16": "sram", "32": "psram"}),
    ],
)
def test_the_busiest_tensor_gets_the_fastest_memory(tmp_path, sizes, places):
    """A product reads the tensor of 16 columns for many results, and that of 32 only once."""
    constants = {"a": sample(32, 16), "b": sample(16, 32), "axis": np.int32(1)}
    nodes = [node("CumSum", "x axis", "idle"), node("MatMul", "x a", "busy")]
    nodes += [node("MatMul", "busy b", "t"), node("Add", "t idle")]
    x, flags, listing = sample(8, 32), [*M4, *regions(**sizes)], tmp_path / "plan.txt"
    pack = check(tmp_path, model(nodes, {"x": x}, constants=constants), [x], flags=flags)
    assert sum(used(pack).values()) == pack.variant()["arena_bytes"]
    flags += ["--emit", "graph", "--after", "assign_regions", "-o", listing]
    kpack("compile", tmp_path / "model.onnx", *flags)
    assert dict(re.findall(r"\[8, (\d+)\], arena in (\w+)", listing.read_text())) == places


@pytest.mark.parametrize("flags", [[], M4, [*M4, "--share-io"], ["--streams", 2]])
def test_symbolic_sizes_stay_inside_their_regions(tmp_path, flags):
    flags = [*flags, "--dim", "n=1..8", *regions(tcm=512, sram=8192)]
    pack = check(tmp_path, busy_and_idle("n"), [sample(8, 4)], [sample(3, 4)], flags=flags)
    assert used(pack)["tcm"] <= 512


@pytest.mark.parametrize(
    "sizes",
    [
        {"tcm": 16 << 10, "sram": 32 << 10},
        {"sram": 28 << 10, "backup": 4 << 10},
        {"tcm": 8 << 10, "sram": 16 << 10, "psram": 1 << 20},
    ],
    ids=lambda sizes: "+".join(sizes),
)
def test_visual_wake_words_is_exact_in_several_memories(tmp_path, sizes):
    path = shared("models/tflite/mlperf_vww_int8.tflite")
    vectors = shared("models/vectors/mlperf_vww_int8")
    pack = Pack(tmp_path, path, *M4, "--share-io", *regions(**sizes))
    assert list(used(pack)) == list(sizes)
    assert all(used(pack)[name] <= size for name, size in sizes.items())
    outputs = pack.run(vectors / "input_0.npy", flags=["--emulate"])
    assert_close(outputs, [np.load(vectors / "output_0.npy")])


def test_weights_that_are_read_again_are_staged_in_spare_room(tmp_path):
    x = activations(I8, (1, 12, 12, 96))
    path = convolution(tmp_path, x, layer(x, (8, 3, 3, 96)), 2)
    runs = []
    for sizes in {"sram": 64, "psram": 1 << 20}, {"sram": 16 << 10}:
        pack = Pack(tmp_path, path, *M4, *regions(**sizes))
        profile = json.loads(kpack("bench", pack.path, "--emulate", "--profile", "--json"))
        runs.append((profile, pack.run(x.values, flags=["--emulate"])))
    (from_flash, expected), (staged, outputs) = runs
    assert_close(outputs, expected)
    assert staged["flash_bytes"] < from_flash["flash_bytes"] / 10
    assert staged["estimated_cycles"] < 0.95 * from_flash["estimated_cycles"]


def test_the_error_gives_a_size_that_compiles(tmp_path):
    with pytest.raises(Refused, match=r'the region "sram" needs at least \d+ bytes') as refusal:
        Pack(tmp_path, busy_and_idle(), *M4, "--share-io", *regions(tcm=256, sram=512))
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    flags = [*M4, "--share-io", *regions(tcm=256, sram=least)]
    check(tmp_path, busy_and_idle(), [sample(8, 4)], flags=flags)


def test_the_header_sizes_each_region(tmp_path):
    header = tmp_path / "test.h"
    pack = Pack(tmp_path, busy_and_idle(), *M4, *regions(tcm=512, Sram2=8192), "--header", header)
    for name, size in used(pack).items():
        assert f"#define TEST_REGION_{name.upper()}_BYTES {size}\n" in header.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--region=tcm"], "expected NAME=VALUE"),
        (["--region=tcm=64K"], "a size in bytes"),
        (["--region=tcm=-1"], "a size in bytes"),
        (["--region==64"], "a name of letters and digits"),
        (["--region=a*/b=64"], "a name of letters and digits"),
        (["--region=tcm=64", "--region=TCM=64"], "no other region has"),
        (["--region=tcm=64", "--max-arena=64"], "excludes"),
    ],
)
def test_a_bad_flag_is_explained(tmp_path, flags, message):
    command = [BUILD / "kpack", "compile", "model.onnx", "-o", "model.kpack", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr


def test_a_dim_needs_a_bound(tmp_path):
    with pytest.raises(Refused, match='--region needs a bound on the dim "n"'):
        Pack(tmp_path, busy_and_idle("n"), *regions(tcm=512, sram=8192))
