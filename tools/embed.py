"""Writes a C++ file that defines kpack::embedded_file: embed.py OUTPUT FILE..."""

import sys
from pathlib import Path


def main(output: Path, *files: Path) -> None:
    lines = [
        '#include "compiler/codegen/embedded.h"',
        "std::string_view kpack::embedded_file(std::string_view name) {",
    ]
    for path in files:
        data = path.read_bytes()
        text = "".join(f"\\{byte:o}" for byte in data)
        lines.append(f'  if (name == "{path.stem}") return {{"{text}", {len(data)}}};')
    output.write_text("\n".join([*lines, "  return {};", "}", ""]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
