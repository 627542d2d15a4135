import json
import re
import subprocess
import sys

import flatbuffers
import harness
import kpack
import ml_dtypes
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from harness import BUILD, ROOT, assert_close, model, node, sample, shared
from tflite_models import Tensor, write_model

X, W = sample(2, 4), sample(4, 3)


def layer():
    inputs = {"x": ("float32", ["batch", 4]), "w": W}
    return model([node("MatMul", "x w", "p"), node("Relu", "p")], inputs)


@pytest.mark.parametrize(
    "keywords, flags",
    [
        ({"dim": {"batch": "1..8"}, "target": ["native"]}, "--dim batch=1..8"),
        ({"dim": {"batch": (1, 8)}, "max_arena": None, "no_winograd": False}, "--dim batch=1..8"),
        ({"dim": {"batch": np.int64(2)}, "no_winograd": True}, "--dim batch=2 --no-winograd"),
        ({"shape": {"x": [(2, 5), 4]}, "keep": "p"}, "--shape x=2..5x4 --keep p"),
        ({"shape": {"x": "2x4"}, "streams": 2, "jobs": 1}, "--shape x=2x4 --streams 2"),
        ({"const": {"w": np.asfortranarray(W)}}, "--const w=w.npy"),
        ({"const": {"w": "w.npy"}}, "--const w=w.npy"),
        ({"target": ("cortex-m4", "aarch64")}, "--target cortex-m4 --target aarch64"),
        ({"emit": "asm", "target": "rv32imac"}, "--emit asm --target rv32imac"),
    ],
)
def test_keywords_give_the_bytes_that_flags_do(tmp_path, monkeypatch, keywords, flags):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "layer.onnx")
    np.save("w.npy", W)
    harness.kpack("compile", "layer.onnx", "-o", "expected", *flags.split())
    for source in (["layer.onnx"], layer()):
        made = kpack.compile(source, "layer.kpack", **keywords)
        assert made.read_bytes() == (tmp_path / "expected").read_bytes()


def test_every_flag_is_a_keyword():
    flags = set(re.findall(r"^ +(?:-\w,)?--([\w-]+)", harness.kpack("compile", "--help"), re.M))
    keywords = {flag.replace("-", "_") for flag in flags} - {"help", "output"}
    assert keywords == set(kpack.Options.__annotations__)


def test_an_op_of_your_own_takes_dtypes_and_attributes(tmp_path):
    (tmp_path / "scale.kop").write_text(
        "op Scale<T>(x: T[N], attr by: float = 1.0) -> (y: T[N]) { y[n] = x[n] * by }"
    )
    options = {"dtype": {"T": np.float64}, "attr": {"by": 2.5}}
    session = kpack.Session(kpack.compile(tmp_path / "scale.kop", tmp_path / "m.kpack", **options))
    assert_close([session.run({"x": [1, 2]})["y"]], [np.array([2.5, 5])])


def test_a_constant_may_be_a_scalar_or_bfloat16(tmp_path):
    half = X.astype(ml_dtypes.bfloat16)
    source = model([node("Neg", "h"), node("Neg", "n", "m")], {"h": half, "n": np.int32(3)}, "y m")
    pack = kpack.compile(source, tmp_path / "m.kpack", const={"h": half, "n": np.int32(3)})
    assert_close(list(kpack.Session(pack).run({}).values()), [-half, np.int32(-3)])


def test_header_object_and_depfile_are_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "-odd name.onnx")
    kpack.compile("-odd name.onnx", "-m.kpack", header="m.h", object=tmp_path / "m.o", depfile="d")
    assert "_PACK_BYTES" in (tmp_path / "m.h").read_text()
    assert (tmp_path / "m.o").read_bytes().endswith((tmp_path / "-m.kpack").read_bytes())
    assert "python/kpack/kpack" in (tmp_path / "d").read_text()


@pytest.mark.parametrize(
    "keywords, error, message",
    [
        ({"target": "z80"}, kpack.ArgumentError, 'no target "z80"'),
        ({"dim": {"batch": "8..1"}}, kpack.ArgumentError, 'found "8..1"'),
        ({"dim": {"bach": 1}}, kpack.Error, '"bach".*there are batch'),
        ({"streams": 10**30}, kpack.ArgumentError, "--streams"),
        ({"streams": True}, TypeError, "streams"),
        ({"no_winograd": "yes"}, TypeError, "no_winograd"),
        ({"const": {"w": W.astype(np.complex64)}}, kpack.Error, "c8"),
        ({"const": {"w": W.astype(np.float64)}}, kpack.Error, 'input "w": it is float32'),
        ({"keep": "p\0"}, kpack.ArgumentError, "zero byte"),
        ({"targets": "native"}, TypeError, "'targets'"),
    ],
)
def test_a_bad_keyword_is_named_and_nothing_is_written(tmp_path, keywords, error, message):
    with pytest.raises(error, match=message):
        kpack.compile(layer(), tmp_path / "m.kpack", **keywords)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "source, error, message",
    [
        ([], kpack.ArgumentError, "no input to compile"),
        ("missing.onnx", kpack.Error, "missing.onnx"),
        (onnx.ModelProto(), kpack.Error, "not an ONNX model"),
        (model([node("Unheard", "x")], {"x": X}), kpack.Error, "unsupported op Unheard"),
        (b"bytes", TypeError, "found bytes"),
        ([None], TypeError, "found NoneType"),
    ],
)
def test_a_bad_input_is_named(tmp_path, source, error, message):
    with pytest.raises(error, match=message):
        kpack.compile(source, tmp_path / "m.kpack")


def test_a_proto_needs_its_external_data_loaded(tmp_path):
    source = model([node("MatMul", "x w")], {"x": X}, "y", {"w": W})
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(kpack.Error, match="give the model's path"):
        kpack.compile(onnx.load(tmp_path / "m.onnx", load_external_data=False), tmp_path / "m")
    pack = kpack.compile(onnx.load(tmp_path / "m.onnx"), tmp_path / "m")
    assert_close([kpack.Session(pack).run({"x": X})["y"]], [X @ W])


def test_a_note_becomes_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="has state"):
        kpack.compile(shared("models/tflite-field/micro_wake_word.tflite"), tmp_path / "m.kpack")


def test_onnx_metadata_reaches_the_session_and_inspect(tmp_path):
    source, metadata = layer(), {"labels": "cat\nchien é", "": "no key", "empty": ""}
    onnx.helper.set_model_props(source, metadata)
    pack = kpack.compile(source, tmp_path / "m.kpack", target=["native", "cortex-m4"])
    assert kpack.Session(pack).metadata == metadata
    assert (
        json.loads(harness.kpack("inspect", pack, "--json"))["entries"][0]["metadata"] == metadata
    )


def test_tflite_metadata_is_kept_where_it_is_text(tmp_path):
    tensors = [Tensor(np.float32, (4,))], [Tensor(np.float32, (4,))]
    path = write_model(tmp_path / "m.tflite", "ABS", *tensors)
    source = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    source.metadata = []
    records = {"author": b"me\0\0", "table": b"\x08\0\0\0M001", "min_runtime_version": b"1.5"}
    for name, data in records.items():
        source.metadata.append(schema.MetadataT(name, len(source.buffers)))
        source.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
    builder = flatbuffers.Builder()
    builder.Finish(source.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    assert kpack.Session(kpack.compile(path, tmp_path / "m.kpack")).metadata == {"author": "me"}


def test_the_package_has_the_command_and_its_version():
    command = [sys.executable, "-m", "kpack"]
    printed = subprocess.check_output([*command, "--version"], cwd=BUILD / "python", text=True)
    assert printed == harness.kpack("--version") == f"kpack {kpack.__version__}\n"
    refused = subprocess.run([*command, "verify", ROOT / "README.md"], cwd=BUILD / "python")
    assert refused.returncode == 1
