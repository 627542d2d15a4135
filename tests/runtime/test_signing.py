"""Keys, signatures and linking. OpenSSL is the oracle for the first two."""

import subprocess

import numpy as np
import pytest
from harness import ROOT, Pack, Refused, assert_close, kpack, model, node, sample

X = sample(2, 3)
SIGNATURE_BYTES = 68


def openssl(*arguments):
    return subprocess.check_output(["openssl", *arguments])


@pytest.fixture
def pack(tmp_path, monkeypatch):
    """A pack with weights, signed with ours.key, in the working folder."""
    monkeypatch.chdir(tmp_path)
    pack = Pack(tmp_path, model([node("Add", "x w")], {"x": X}, constants={"w": X}))
    (tmp_path / "unsigned.kpack").write_bytes(pack.path.read_bytes())
    kpack("keygen", "ours")
    kpack("sign", pack.path, "--key", "ours.key")
    return pack


def test_signed_pack_runs_with_its_key_or_with_none(pack):
    assert "signed by ours.pub" in kpack("verify", pack.path, "--key", "ours.pub")
    assert "--key" in kpack("verify", pack.path)
    assert_close(pack.run(X, flags=["--key", "ours.pub"]), [X + X])
    assert_close(pack.run(X), [X + X])


@pytest.mark.parametrize("command", ["verify", "run", "bench"])
def test_key_refuses_what_it_did_not_sign(pack, tmp_path, command):
    kpack("keygen", "theirs")
    altered = bytearray(pack.path.read_bytes())
    altered[-SIGNATURE_BYTES - 1] ^= 1
    (tmp_path / "altered.kpack").write_bytes(altered)
    for path, key, message in [
        ("unsigned.kpack", "ours.pub", "not signed"),
        ("altered.kpack", "ours.pub", "altered"),
        (pack.path, "theirs.pub", "another key"),
        (pack.path, "", "cannot read"),
    ]:
        with pytest.raises(Refused, match=message):
            kpack(command, path, "--key", key)


def test_keys_and_signatures_are_those_of_openssl(pack, tmp_path):
    assert openssl("pkey", "-in", "ours.key", "-pubout") == (tmp_path / "ours.pub").read_bytes()
    openssl("genpkey", "-algorithm", "ed25519", "-out", "theirs.pem")
    kpack("sign", pack.path, "--key", "theirs.pem")
    whole = pack.path.read_bytes()
    assert len(whole) == (tmp_path / "unsigned.kpack").stat().st_size + SIGNATURE_BYTES
    (tmp_path / "message").write_bytes(whole[:-SIGNATURE_BYTES])
    assert whole[-64:] == openssl(
        "pkeyutl", "-sign", "-rawin", "-inkey", "theirs.pem", "-in", "message"
    )


def test_keygen_prints_the_key_keeps_it_private_and_replaces_nothing(tmp_path):
    printed = kpack("keygen", tmp_path / "k")
    der = openssl("pkey", "-pubin", "-in", tmp_path / "k.pub", "-outform", "DER")
    assert bytes(int(item, 16) for item in printed.strip("{}\n").split(",")) == der[-32:]
    assert (tmp_path / "k.key").stat().st_mode & 0o077 == 0
    for missing, kept in [("k.pub", "k.key"), ("k.key", "k.pub")]:
        (tmp_path / missing).unlink()
        (tmp_path / kept).write_text("precious")
        with pytest.raises(Refused, match=f"{kept}: File exists"):
            kpack("keygen", tmp_path / "k")
        assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {kept: "precious"}


def test_key_file_may_come_from_any_editor_but_must_hold_the_right_key(pack, tmp_path):
    text = (tmp_path / "ours.pub").read_bytes()
    (tmp_path / "edited").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert "signed by" in kpack("verify", pack.path, "--key", "edited")

    (tmp_path / "cut").write_bytes(text[:50])
    openssl("genpkey", "-algorithm", "x25519", "-out", "exchange")
    openssl("pkcs8", "-topk8", "-in", "ours.key", "-passout", "pass:word", "-out", "locked")
    for command, key, found in [
        ("verify", "ours.key", 'public key, but found a PEM "PRIVATE KEY"'),
        ("verify", "cut", "a damaged PEM block"),
        ("verify", "unsigned.kpack", "no PEM block"),
        ("sign", "ours.pub", 'private key, but found a PEM "PUBLIC KEY"'),
        ("sign", "exchange", "a key of another kind"),
        ("sign", "locked", "ENCRYPTED"),
    ]:
        with pytest.raises(Refused, match=f"{key}: expected an Ed25519 .*{found}"):
            kpack(command, pack.path, "--key", key)
    with pytest.raises(Refused, match="is the key"):
        kpack("sign", pack.path, "--key", "ours.key", "-o", "./ours.key")


@pytest.mark.parametrize("command", [["sign", "--key", "ours.key"], ["link"]])
def test_damaged_pack_is_not_made_good(pack, tmp_path, command):
    pack.path.write_bytes((tmp_path / "unsigned.kpack").read_bytes()[:-1] + b"\x55")
    with pytest.raises(Refused, match="checksum in its weights"):
        kpack(*command, pack.path, "-o", "out.kpack")
    assert not (tmp_path / "out.kpack").exists()


def test_link_keeps_every_entry_and_drops_signatures(pack, tmp_path):
    kpack("link", pack.path, "-o", "alone.kpack")
    assert (tmp_path / "alone.kpack").read_bytes() == (tmp_path / "unsigned.kpack").read_bytes()

    kpack("compile", ROOT / "samples/classify.json", "-o", "classify.kpack")
    kpack("link", "classify.kpack", pack.path, "-o", pack.path)
    assert [entry["name"] for entry in pack.inspect()["entries"]] == ["classify", "model"]
    assert_close(pack.run(X, flags=["--entry", "model"]), [X + X])
    np.save("features.npy", sample(2, 4))
    arguments = ["--entry", "classify", "--input", "features.npy"]
    assert kpack("run", pack.path, *arguments) == kpack("run", "classify.kpack", *arguments)
    with pytest.raises(Refused, match=r'named "classify"; the other is in classify\.kpack'):
        kpack("link", "classify.kpack", pack.path, "-o", "twice.kpack")


def test_link_stores_equal_weights_once(tmp_path):
    source = model([node("Add", "x w")], {"x": sample(10_000)}, constants={"w": sample(10_000)})
    for name in "ab":
        (tmp_path / f"{name}.onnx").write_bytes(source.SerializeToString())
        kpack("compile", f"{name}.onnx", "-o", f"{name}.kpack", cwd=tmp_path)
    kpack("link", "a.kpack", "b.kpack", "-o", "both.kpack", cwd=tmp_path)
    assert (tmp_path / "both.kpack").stat().st_size < (tmp_path / "a.kpack").stat().st_size + 2000


def test_link_keeps_vendor_binaries_with_their_kernels(tmp_path):
    kept = ROOT / "tests/schema/format1"
    kpack("link", kept / "ops.kpack", kept / "ascend.kpack", "-o", tmp_path / "both.kpack")
    for name, path in [("before", kept / "ascend.kpack"), ("after", tmp_path / "both.kpack")]:
        kpack("extract", path, "-o", tmp_path / name)
    assert (tmp_path / "after/add_10.o").read_bytes() == (tmp_path / "before/add_10.o").read_bytes()
