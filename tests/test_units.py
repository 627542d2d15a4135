"""Runs each Catch2 case as a test of its own."""

import re
import subprocess

import pytest
from harness import BUILD, ROOT

CASES = sorted(
    name
    for source in (ROOT / "tests").rglob("*_test.cpp")
    for name in re.findall(r'TEST_CASE\(\s*"(.+?)"', source.read_text())
)


@pytest.mark.parametrize("case", CASES)
def test_unit(case):
    command = [BUILD / "tests/unit_tests", case.replace(",", r"\,")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "All tests passed" in done.stdout or "1 passed" in done.stdout
