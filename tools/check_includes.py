"""Checks that includes point one way, as docs/architecture.md lays them out. Run from the root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

COMPILER = [
    f"compiler/{folder}"
    for folder in (
        "cli driver lower ops frontend passes passes/budget passes/plan passes/ai_core "
        "passes/loops passes/chains passes/schedule passes/graph passes/analysis "
        "codegen targets ir"
    ).split()
]
# A folder may include those after it in one of these lists. Precompiled headers only gather others.
ORDERS = [
    ["python", *COMPILER, "packer", "packer/support", "schema"],
    ["python", "compiler/cli", "runtime", "schema"],
]
# What makes the IR and what transforms it know nothing of each other.
SOURCES_OF_IR = {"compiler/lower", "compiler/ops", "compiler/frontend"}
FOLDERS = sorted({folder for order in ORDERS for folder in order}, key=len, reverse=True)


def folder_of(path: str) -> str | None:
    return next((folder for folder in FOLDERS if path.startswith(folder + "/")), None)


def may_include(user: str, used: str) -> bool:
    if user in SOURCES_OF_IR and used.startswith("compiler/passes"):
        return False
    return any(user in order and used in order[order.index(user) :] for order in ORDERS)


def faults_in(path: str, text: str) -> Iterator[str]:
    user = folder_of(path)
    if user is None:
        yield f"{path}: its folder has no place in tools/check_includes.py"
        return
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.M):
        # The public headers are named without their folders.
        public = "schema/" if name == "kpack/abi.h" else "runtime/include/"
        used = folder_of(public + name if name.startswith("kpack/") else name)
        if used is not None and not may_include(user, used):
            yield f"{path}: {user} may not include {name}"


def main() -> None:
    faults = [
        fault
        for top in ("compiler", "packer", "python", "runtime", "schema")
        for path in sorted(Path(top).rglob("*"))
        if path.suffix in (".c", ".cpp", ".h", ".hpp")
        for fault in faults_in(path.as_posix(), path.read_text())
    ]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
