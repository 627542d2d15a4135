"""The C headers are the reference, so they must say how each call fails."""

import re

from harness import ROOT


def test_every_call_with_a_status_lists_its_failures():
    text = "".join(path.read_text() for path in (ROOT / "runtime/include/kpack").glob("*.h"))
    statuses = set(re.findall(r"KPACK_(\w+) =", re.search(r"enum kpack_status {[^}]*", text)[0]))
    named = set()
    for call in re.finditer(r"^kpack_status (\w+)", text, re.M):
        comment = text[text.rindex("/*", 0, call.start()) : call.start()]
        assert comment.endswith("*/\n") and "Fails" in comment, call[1]
        named |= set(re.findall(r"\b[A-Z_]{4,}\b", comment[comment.index("Fails") :]))
    # Only the C++ API drives a device.
    assert named == statuses - {"OK", "MORE", "DEVICE_ERROR", "STATUS_32_BITS"}
