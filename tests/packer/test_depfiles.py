"""Depfiles, as Make and Ninja read them."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BUILD, ROOT, Refused, kpack, model, node, sample, single_op
from tbe_fixtures import write_mix_kernel

X = sample(2, 4)


def weights_and_constants(folder):
    nodes = [node("Add", "x w", "t"), node("Mul", "t a", "u"), node("Mul", "u b")]
    source = model(nodes, {"x": X, "a": X, "b": X}, constants={"w": X})
    onnx.save(
        source, folder / "m.onnx", save_as_external_data=True, location="w 1", size_threshold=0
    )
    np.save(folder / "a.npy", X)
    tensor = onnx.numpy_helper.from_array(X)
    (folder / "b data").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "b data")
    tensor.ClearField("raw_data")
    onnx.save_tensor(tensor, folder / "b.pb")
    return [folder / "m.onnx", f"--const=a={folder}/a.npy", f"--const=b={folder}/b.pb"]


def own_ops(folder):
    (folder / "a#$:=%.kop").write_text("op Twice<T>(x: T[...]) -> (y: T[...]) { y = x + x }")
    flags = ["-O2", "-fPIE", "-fno-stack-protector", "-I", ROOT / "schema", "-c"]
    subprocess.run(["gcc", *flags, ROOT / "samples/reverse_rows.c"], cwd=folder, check=True)
    ops = json.loads((ROOT / "samples/reverse_rows.json").read_text())
    (folder / "ops.json").write_text(json.dumps([*ops, single_op("Twice", [X], [X])]))
    return [folder / "ops.json", folder / "a#$:=%.kop", "--target=x86-64-v2", "--target=x86-64-v3"]


def tbe_kernel(folder):
    (folder / "t.bin").write_bytes(bytes(4))
    tiling = {"key": 20, "block_dim": 8, "workspace_sizes": [40], "data": "t.bin"}
    op = single_op("Tiled", [X], [X]) | {"tbe": write_mix_kernel(folder, 8), "tiling": tiling}
    (folder / "ops.json").write_text(json.dumps([op]))
    return [folder / "ops.json", "--target=ascend:Ascend910B1"]


def is_stale(folder, *flags):
    (folder / "Makefile").write_text("out\\ file:\n\ttrue\ninclude out.d\n")
    status = subprocess.run(["make", "-q", *flags], cwd=folder).returncode
    assert status in (0, 1)
    return status == 1


def ninja_reads(folder):
    rules = "rule keep\n  command = true\n  depfile = out.d\n  deps = gcc\nbuild out: keep\n"
    (folder / "build.ninja").write_text(rules)
    subprocess.run(["ninja"], cwd=folder, check=True)
    listed = subprocess.check_output(["ninja", "-t", "deps"], cwd=folder, text=True)
    return {(folder / line.strip()).resolve() for line in listed.splitlines()[1:] if line}


@pytest.mark.parametrize("write_inputs", [weights_and_constants, own_ops, tbe_kernel])
def test_depfile_names_the_compiler_and_every_file_read(tmp_path, write_inputs):
    folder = tmp_path / "my inputs"
    folder.mkdir()
    kpack("compile", *write_inputs(folder), "-o", "out file", "--depfile", "out.d", cwd=tmp_path)
    expected = sorted(map(str, [BUILD / "kpack", *folder.iterdir()]))

    assert not is_stale(tmp_path)
    assert all(is_stale(tmp_path, "-W", path) for path in expected)

    assert sorted(map(str, ninja_reads(tmp_path))) == expected


@pytest.mark.parametrize("form", ["pack", "object", "asm"])
def test_make_carries_on_when_an_input_has_been_deleted(tmp_path, form):
    flags = ["-o", "out file", "--depfile", "out.d", "--emit", form]
    kpack("compile", *weights_and_constants(tmp_path), *flags, cwd=tmp_path)
    (tmp_path / "w 1").unlink()
    assert is_stale(tmp_path)


def test_path_that_a_depfile_cannot_hold_is_refused(tmp_path):
    source = tmp_path / "a\nb: c.json"
    source.write_bytes((ROOT / "samples/add.json").read_bytes())
    with pytest.raises(Refused, match="a depfile cannot name"):
        kpack("compile", source, "-o", "out", "--depfile", "out.d", cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [source]


AWKWARD = ["lr=0.1", "50%", "a%20b=c d", "=", "+="]


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("moves_compiler", [False, True])
def test_make_and_ninja_read_paths_with_equals_and_percent(tmp_path, name, moves_compiler):
    folder = tmp_path / name
    folder.mkdir()
    source = Path(shutil.copy(ROOT / "samples/add.json", folder))
    compiler = Path(shutil.copy(BUILD / "kpack", folder)) if moves_compiler else BUILD / "kpack"
    flags = ["compile", f"{name}/add.json", "-o", f"{name}/out.kpack", "--depfile", "out.d"]
    subprocess.run([compiler, *flags], cwd=tmp_path, check=True)
    (tmp_path / "Makefile").write_text("all: $(GOAL)\n%.kpack:\n\ttrue\ninclude out.d\n")
    goal = f"GOAL=./{name}/out.kpack".replace(" ", "\\ ")

    def status(*flags):
        return subprocess.run(["make", "-q", goal, *flags], cwd=tmp_path).returncode

    assert status() == 0
    assert status("-W", f"{name}/add.json") == status("-W", compiler) == 1
    source.unlink()
    assert status() == 1
    assert ninja_reads(tmp_path) == {source, compiler}


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_reads_paths_with_equals_and_percent(tmp_path, generator):
    folder = tmp_path / "a=b%20c"
    folder.mkdir()
    weights_and_constants(folder)
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\n"
        f"include({ROOT}/packer/cmake/kpack-add-pack.cmake)\nkpack_add_pack(m INPUTS m.onnx)\n"
    )
    command = ["cmake", "-B", "build", "-G", generator, f"-DKPACK_EXECUTABLE={BUILD}/kpack"]
    subprocess.run(command, cwd=folder, check=True)

    def compiles():
        return b"Compiling" in subprocess.check_output(["cmake", "--build", "build"], cwd=folder)

    assert compiles() and not compiles()
    (folder / "w 1").touch()
    assert compiles()
