"""TBE kernels of both generations in form only: real ELF files and metadata, with no real code."""

import hashlib
import json
import struct

ASCEND = 0x1029


def elf(functions, machine=ASCEND, argument_bytes=None, flags=None):
    """An object like those of 2020 or, with `argument_bytes`, an executable like those of 2025."""
    names = [".text", ".symtab", ".strtab", "__CCE_KernelArgSize", *functions]
    strings = b"\0" + b"".join(name.encode() + b"\0" for name in names)

    def offset(name):
        return strings.index(b"\0" + name.encode() + b"\0") + 1

    symbols = bytes(24) + b"".join(
        struct.pack("<IBBHQQ", offset(f), 0x12, 0, 1, 0, 8) for f in functions
    )
    # Name, type, contents, link, info and entry size.
    sections = [
        (".text", 1, bytes(8), 0, 0, 0),
        (".symtab", 2, symbols, 3, 1, 24),
        (".strtab", 3, strings, 0, 0, 0),
    ]
    if argument_bytes:
        sections.append((names[3], 1, struct.pack("<I", argument_bytes) * len(functions), 0, 0, 0))
    body, table = b"", bytes(64)
    for name, kind, contents, link, info, size in sections:
        table += struct.pack(
            "<IIQQQQIIQQ",
            offset(name),
            kind,
            0,
            0,
            64 + len(body),
            len(contents),
            link,
            info,
            1,
            size,
        )
        body += contents + bytes(-len(contents) % 8)
    kind, usual_flags = (2, 0x940000) if argument_bytes else (1, 0)
    flags = usual_flags if flags is None else flags
    fields = (kind, machine, 1, 0, 0, 64 + len(body), flags, 64, 0, 0, 64, len(sections) + 1, 3)
    return b"\x7fELF\x02\x01\x01" + bytes(9) + struct.pack("<HHIQQQIHHHHHH", *fields) + body + table


def write_kernel(folder, stem, binary=None, **keys):
    """Writes a binary and its metadata, and gives the latter's name."""
    binary = binary or elf([f"{stem}__kernel0"])
    metadata = {
        "binFileName": stem,
        "binFileSuffix": ".o",
        "blockDim": 2,
        "kernelName": f"{stem}__kernel0",
        "magic": "RT_DEV_BINARY_MAGIC_ELF",
        "parameters": [0, 0, 0],
        "sha256": hashlib.sha256(binary).hexdigest(),
    }
    (folder / f"{stem}.o").write_bytes(binary)
    (folder / f"{stem}.json").write_text(json.dumps(metadata | keys))
    return f"{stem}.json"


def write_mix_kernel(folder, count, argument_bytes=40, flags=None, kind="tiled"):
    """A dynamic kernel for both kinds of core, whose workspace starts as 0.5."""
    stem = f"{kind}_{count}"
    names = [f"{stem}_{key}" for key in (1, 20)]
    binary = elf(
        [name + core for name in names for core in ("_mix_aic", "_mix_aiv")],
        argument_bytes=argument_bytes,
        flags=flags,
    )
    return write_kernel(
        folder,
        stem,
        binary,
        blockDim=-1,
        kernelName=stem,
        coreType="MIX",
        taskRation="1:2",
        intercoreSync=1,
        opParaSize=24,
        kernelList=[{"kernelName": name} for name in names],
        workspace={"num": 1, "size": [-1], "type": [0]},
        parameters=[None, None, {"dtype": "float32", "init_value": 0.5}],
    )
