"""samples/firmware under QEMU: one firmware, and the updates that it takes and refuses."""

import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, Pack, kpack, model, node, shared

SAMPLE = ROOT / "samples/firmware"


def sensor(count):
    return (np.arange(count) * 37 % 101 - 50).astype(np.int8)


def result(name, values):
    return f"{name}: {' '.join(map(str, values.ravel()))}"


MAGNITUDE = result("magnitude", np.abs(sensor(8)))
PEAKS = result("Peaks", sensor(8).reshape(4, 2).max(axis=1))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("firmware")


def obey(out, commands):
    command = ["make", "-s", "-C", SAMPLE, f"OUT={out}", f"KPACK={BUILD / 'kpack'}", "run"]
    return subprocess.check_output(command, input=commands, text=True, timeout=300).splitlines()


def signed(out, path, key="release"):
    obey(out, "")
    kpack("sign", path, "--key", out / f"{key}.key", "-o", out / "next.kpack")
    return out / "next.kpack"


def refusal(out):
    """Why next.kpack is refused, after checking that pack A runs on, and does after a reset."""
    lines = obey(out, "update a.kpack update next.kpack run reset run")
    assert lines[3:] == [MAGNITUDE, "using slot 0: magnitude", MAGNITUDE]
    assert lines[2].startswith("refused next.kpack: ")
    return lines[2]


def test_demo_stays_on_the_first_pack_until_a_good_one_arrives(out):
    lines = obey(out, (SAMPLE / "demo.txt").read_text())
    assert lines == [
        "boot: no pack yet",
        "using slot 0: magnitude",
        MAGNITUDE,
        "refused damaged.kpack: the pack was altered, or signed with another key",
        "refused unsigned.kpack: the pack is not signed",
        "refused m55.kpack: the pack is built for cortex-m55, which this CPU cannot run",
        "b.kpack: power lost",
        "using slot 0: magnitude",
        MAGNITUDE,
        "using slot 1: Peaks",
        PEAKS,
        "using slot 1: Peaks",
        PEAKS,
    ]
    assert "\n".join(lines) in (ROOT / "docs/firmware.md").read_text()


def test_updates_alternate_between_the_slots(out):
    lines = obey(
        out, "update a.kpack update b.kpack update a.kpack reset run interrupt b.kpack run"
    )
    assert [line[6:12] for line in lines[1:5]] == ["slot 0", "slot 1", "slot 0", "slot 0"]
    assert lines[5] == lines[-1] == MAGNITUDE


def test_download_that_ends_early_is_refused(out):
    whole = signed(out, out / "b.kpack").read_bytes()
    (out / "next.kpack").write_bytes(whole[: len(whole) // 2])
    assert "truncated" in refusal(out)


def test_pack_signed_with_another_key_is_refused(out):
    kpack("keygen", out / "other")
    signed(out, out / "b.kpack", "other")
    assert "signed with another key" in refusal(out)


@pytest.mark.parametrize(
    ("length", "flags", "reason"),
    [
        (8, ["--target", "rv32imac"], "built for rv32imac"),
        (8, ["--target", "cortex-m4", "--external", "Neg"], '"Neg" has no implementation'),
        (100_000, ["--target", "cortex-m4"], "bytes of RAM"),
    ],
)
def test_signed_pack_that_cannot_run_here_is_refused(out, tmp_path, length, flags, reason):
    signed(out, Pack(tmp_path, model([node("Neg", "x")], {"x": sensor(length)}), *flags).path)
    assert reason in refusal(out)


def test_same_firmware_runs_a_real_model(out, tmp_path):
    path = shared("models/tflite/mlperf_kws_int8.tflite")
    (expected,) = Pack(tmp_path, path).run(sensor(490).reshape(1, 49, 10, 1))
    signed(out, Pack(tmp_path, path, "--target", "cortex-m4").path)
    assert obey(out, "update a.kpack update next.kpack run")[-1] == result(path.stem, expected)
