"""Where the commands read from and write to."""

import json
import os
import subprocess
import zipfile

import numpy as np
import pytest
from harness import BUILD, ROOT, Pack, Refused, assert_close, kpack, model, node, sample

SAMPLE = ROOT / "samples/classify.json"
A, B = sample(2, 3), sample(2, 3, seed=1)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


@pytest.fixture(scope="module")
def subtract(tmp_path_factory):
    inputs = dict.fromkeys(["a", "scope/b:0"], (np.float32, ["n", 3]))
    return Pack(tmp_path_factory.mktemp("subtract"), model([node("Sub", "a scope/b:0")], inputs))


def test_every_output_may_go_in_a_folder_with_a_percent_sign(tmp_path):
    folder = tmp_path / "100% a%20b"
    folder.mkdir()
    options = {"env": os.environ | {"TMPDIR": str(folder)}}
    flags = [f"--{name}={folder}/%{name}" for name in ("header", "object", "depfile")]
    pack = folder / "%.kpack"
    kpack("compile", SAMPLE, "-o", pack, *flags, **options)
    kpack("keygen", folder / "%")
    kpack("sign", pack, "--key", folder / "%.key")
    kpack("link", pack, "-o", folder / ("%" * 255))
    kpack("inspect", pack, "--html", folder / "%.html")
    np.save(tmp_path / "x.npy", sample(2, 4))
    kpack("run", pack, "--input", tmp_path / "x.npy", "--output-dir", folder)
    names = "%header %object %depfile %.kpack %.key %.pub %.html output_0.npy".split()
    assert {path.name for path in folder.iterdir()} == {*names, "%" * 255}


def test_output_to_a_pipe_goes_through_it(tmp_path):
    expected = Pack(tmp_path, SAMPLE).path.read_bytes()
    command = [BUILD / "kpack", "compile", SAMPLE, "-o"]
    assert subprocess.check_output([*command, "-"], cwd=tmp_path) == expected
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen([*command, tmp_path / "pipe"]):
        assert (tmp_path / "pipe").read_bytes() == expected
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(
    "words",
    [
        "--version",
        "--help",
        "targets",
        "ops",
        "inspect test.kpack",
        "inspect test.kpack --json",
        "verify test.kpack",
        "bench test.kpack --dim n=2 --seconds 0.001",
        "compile model.onnx --emit ir -o -",
    ],
)
def test_output_that_is_lost_is_an_error(subtract, words):
    command = [BUILD / "kpack", *words.split()]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, cwd=subtract.folder, stdout=full, stderr=subprocess.PIPE)
        assert (done.returncode, b"No space left" in done.stderr) == (1, True)
        assert (
            subprocess.run(command, cwd=subtract.folder, stdout=full, stderr=full).returncode == 1
        )


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_git_lfs_pointer_is_named(subtract, tmp_path, newline):
    for name in ("x.npy", "x.npz", "x.pb", "x.kpack"):
        (tmp_path / name).write_text(POINTER, newline=newline)
    commands = [["run", subtract.path, "--input", f"x.{kind}"] for kind in ("npy", "npz", "pb")]
    commands += [[name, "x.kpack"] for name in ("run", "bench", "inspect", "verify", "extract")]
    commands += [["compile", subtract.folder / "model.onnx", "-o", "out", "--const", "a=x.npy"]]
    for command in commands:
        with pytest.raises(Refused, match=r"(?s)x\.\w+.* Git LFS pointer.*git lfs pull"):
            kpack(*command, cwd=tmp_path)


def run_with(pack, folder, *inputs):
    kpack("run", pack.path, *(f"--input={item}" for item in inputs), "--output-dir=out", cwd=folder)
    return [np.load(folder / "out/output_0.npy")]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_gives_inputs_by_name_or_position(subtract, tmp_path, save):
    save(tmp_path / "all.npz", **{"scope/b:0": np.asfortranarray(B), "a": A, "note": ["text"]})
    save(tmp_path / "numbered.npz", A, B)
    save(tmp_path / "a.npz", a=A)
    save(tmp_path / "one.npz", anything=B)
    np.save(tmp_path / "b.npy", B)
    (tmp_path / "ALL.NPZ").write_bytes((tmp_path / "all.npz").read_bytes())
    for inputs in (
        ["all.npz"],
        ["ALL.NPZ"],
        ["numbered.npz"],
        ["b.npy", "a.npz"],
        ["a=all.npz", "scope/b:0=one.npz"],
    ):
        assert_close(run_with(subtract, tmp_path, *inputs), [A - B])
    assert_close(run_with(subtract, tmp_path, "all.npz", "a=b.npy"), [B - B])
    report = kpack(
        "bench", subtract.path, "--input", tmp_path / "a.npz", "--json", "--seconds=0.001"
    )
    assert json.loads(report)["median_us"] > 0


def test_npz_with_zip64_sizes_is_read(subtract, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez_compressed(tmp_path / "x.npz", A, B)
    assert b"PK\6\6" in (tmp_path / "x.npz").read_bytes()
    assert_close(run_with(subtract, tmp_path, "x.npz"), [A - B])


@pytest.mark.parametrize(
    ("arrays", "argument", "message"),
    [
        ({"a": A, "b": B}, "x.npz", 'no array "scope/b:0", and its "b" is no input'),
        ({"p": A, "q": B}, "a=x.npz", r'no array "a"; it has \[p, q\]'),
        ({"a": np.float64(A)}, "x.npz", 'input "a" has the dtype float64'),
        ({"a": ["text"]}, "x.npz", 'x.npz: array "a": the NumPy type'),
    ],
)
@pytest.mark.parametrize("command", ["run", "bench"])
def test_wrong_npz_is_refused(subtract, tmp_path, command, arrays, argument, message):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(Refused, match=message):
        kpack(command, subtract.path, "--input", argument, cwd=tmp_path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_npz_is_refused_or_still_right(subtract, tmp_path, save):
    save(tmp_path / "x.npz", A, B)
    whole = (tmp_path / "x.npz").read_bytes()
    places = range(0, len(whole), 23)
    refusals = 0
    for contents in [whole[:-1], *(whole[:i] + b"\xff" + whole[i + 1 :] for i in places)]:
        (tmp_path / "x.npz").write_bytes(contents)
        try:
            assert_close(run_with(subtract, tmp_path, "x.npz"), [A - B])
        except Refused:
            refusals += 1
    assert refusals > len(places) / 2
