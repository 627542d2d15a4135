"""Writes a C++ file that defines kpack::cli::runtime_sources: embed_runtime.py OUTPUT FILE..."""

import sys
from pathlib import Path


def main(output: Path, *files: Path) -> None:
    lines = [
        '#include "compiler/cli/runtime_sources.h"',
        "std::vector<kpack::cli::RuntimeSource> kpack::cli::runtime_sources() {",
        "  return {",
    ]
    for path in files:
        name = f"kpack/{path.name}" if path.parent.name == "kpack" else path.name
        text = "".join(f"\\{byte:o}" for byte in path.read_bytes())
        lines.append(f'    {{"{name}", "{text}"}},')
    output.write_text("\n".join([*lines, "  };", "}", ""]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
