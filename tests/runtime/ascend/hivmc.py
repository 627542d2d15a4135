"""A stand-in for hivmc, the one tool on the way to an AI Core binary that only CANN has.

The real bishengir-compile runs it on its final IR. It makes no AI Core code. Instead it

1. fails unless that IR is fully lowered, and calls only what the vendor's library defines;
2. takes the kernel's MLIR, as kpack wrote it, through the vendor's pipeline for the CPU, to a
   library that reads its arguments as the final IR declares them;
3. writes an ELF file in form only, which names that library to the ACL double.

HIVMC_FOLDER is where the libraries go, and holds the lists of the vendor's functions.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from tbe_fixtures import elf

# The CPU pipeline wants a host entry, which may not take integers as a kernel does.
HOST_ENTRY = """
func.func @host() attributes {hacc.function_kind = #hacc.function_kind<HOST>,
    hacc.host_func_type = #hacc.host_func_type<host_entry>} { return }
"""

TWIN = """
typedef __INT64_TYPE__ i64;
typedef struct { char *base, *data; i64 offset, dims[]; } Memref;
typedef struct { i64 rank; Memref* memref; } Unranked;

/* MLIR calls this to copy between strided tiles, which have one or two axes. */
void memrefCopy(i64 size, Unranked* source, Unranked* target) {
  const Memref *from = source->memref, *to = target->memref;
  const i64 rank = source->rank, last = 2 * rank - 1;
  for (i64 i = 0; i < (rank > 1 ? from->dims[0] : 1); ++i)
    for (i64 j = 0; j < from->dims[rank - 1]; ++j)
      __builtin_memcpy(to->data + size * (to->offset + i * to->dims[rank] + j * to->dims[last]),
          from->data + size * (from->offset + i * from->dims[rank] + j * from->dims[last]), size);
}

#define BUFFER(address) address, address, (i64)0, (i64)0, (i64)1
void NAME();

int twin(const void* block, unsigned long slots, int index, int count) {
  const struct { FIELDS } *a = block;
  if (sizeof *a != 8 * slots || !(CHECKS)) return 0;
  NAME(ARGUMENTS, index, 0, 0);
  return 1;
}
"""


def run(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def check_final_ir(ir, entry, folder):
    core = re.search(r"func_core_type<(\w+)>", entry)[1].lower()
    defined = (folder / f"{core}.functions").read_text().split()
    missing = set(re.findall(r"call @(\w+)", ir)) - set(defined)
    assert not missing, f"the library lacks {missing}"
    # The compiler itself moves a square root or an abs of one element to the scalar unit.
    unlowered = (
        r"(?:linalg|hfusion|tensor)\.\w+|math\.(?!sqrt|absf)\w+|hivm\.hir\.(?:v|load|store)\w*"
    )
    left = re.findall(rf" ({unlowered})", ir)
    assert not left, f"the IR still has {set(left)}"


def twin_source(name, entry):
    fields, checks, arguments, grid = [], [], [], ["count", "1", "1"]
    for number, parameter in enumerate(entry.split(") attributes")[0].split("%arg")[1:]):
        field = f"a->f{number}"
        fields.append(f"{'int' if ': i32' in parameter else 'char*'} f{number};")
        if ": i32" in parameter:
            checks.append(f"{field} == {grid.pop(0)}")
            arguments.append(field)
        elif "ffts_base_address" in parameter:
            checks.append(f"{field} == (char*)0x5c5c00")
        else:
            checks.append(f"{field} {'==' if 'hacc.arg_type' in parameter else '!='} 0")
            arguments.append(f"BUFFER({field})")
    source = TWIN.replace("NAME", name).replace("FIELDS", " ".join(fields))
    return source.replace("CHECKS", " && ".join(checks)).replace("ARGUMENTS", ", ".join(arguments))


def build_twin(name, mlir, entry, folder):
    pipeline = "--lower-for-cpu-runner-pipeline=wrapper-name=wrapper"
    lowered = run("bishengir-opt", pipeline, text=mlir + HOST_ENTRY)
    flags = ["--mlir-to-llvmir", "--allow-unregistered-dialect"]
    (folder / f"{name}.ll").write_text(run("mlir-translate-19", *flags, text=lowered))
    (folder / f"{name}.c").write_text(twin_source(name, entry))
    sources = [folder / f"{name}.ll", folder / f"{name}.c"]
    run("clang-22", "-w", "-shared", "-fPIC", *sources, "-lm", "-o", folder / f"{name}.so")


def main(arguments):
    folder, final = Path(os.environ["HIVMC_FOLDER"]), Path(arguments[0])
    ir = final.read_text()
    (entry,) = [line for line in ir.splitlines() if "hacc.entry" in line]
    name = re.search(r"@(\w+)", entry)[1]
    (folder / f"{name}.final.mlir").write_text(ir)
    if "--only-run-hivm-pipeline=false" not in arguments:  # Ascend950's is not yet in calls.
        check_final_ir(ir, entry, folder)
    if not (folder / f"{name}.so").exists():
        build_twin(name, (final.parent.parent / f"{name}.mlir").read_text(), entry, folder)
    binary = elf([name]) + f"twin library: {folder / name}.so".encode()
    Path(arguments[arguments.index("-o") + 1]).write_bytes(binary)


if __name__ == "__main__":
    main(sys.argv[1:])
