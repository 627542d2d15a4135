"""Packs under QEMU, beside the recorded figures of TFLite Micro with CMSIS-NN."""

import json
import re
import tempfile
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema
from engines import Kpack
from harness import DATA, Pack, kpack
from table import geometric_means, heading, ratios, row

TARGETS = ["cortex-m55", "cortex-m4"]


def peer_figures():
    """For each model, its instructions, arena and flash on each target in turn."""
    rows = re.findall(r"^\| (\w+) \|([\d,| ]+)\|$", (DATA / "models/README.md").read_text(), re.M)
    return {name: [int(cell.replace(",", "")) for cell in cells.split("|")] for name, cells in rows}


def instructions_without_zeros(path, target):
    """With 1 for each weight that is 0, the compiler can remove no channel."""
    file = bytearray(path.read_bytes())
    model = schema.ModelT.InitFromPackedBuf(file, 0)
    for tensor in model.subgraphs[0].tensors:
        weights = model.buffers[tensor.buffer].data  # A view of the file.
        if tensor.type == schema.TensorType.INT8 and weights is not None:
            weights[weights == 0] = 1
    with tempfile.TemporaryDirectory() as name:
        (dense := Path(name) / path.name).write_bytes(file)
        pack = Pack(Path(name), dense, "--target", target)
        return json.loads(kpack("bench", pack.path, "--emulate", "--json"))["instructions"]


def firmware():
    titles = ["Instructions", "Ratio", "RAM", "Peer's", "Flash", "Peer's", "Stack"]
    for column, target in enumerate(TARGETS):
        heading(target, *titles)
        gains = []
        for name, peer in peer_figures().items():
            instructions, arena, flash = peer[3 * column : 3 * column + 3]
            source = DATA / f"models/tflite/mlperf_{name}_int8.tflite"
            engine = Kpack(source, [], 1, ["--target", target])
            run = json.loads(kpack("bench", engine.pack.path, "--emulate", "--json"))
            pack = engine.pack.inspect()
            (entry,) = pack["entries"]
            ram = sum(tensor["bytes"] for tensor in entry["inputs"] + entry["outputs"])
            ram += entry["variants"][0]["arena_bytes"] + run["context_bytes"]
            gains.append([instructions / run["instructions"]])
            sizes = (ram, arena, pack["bytes"] + run["firmware_bytes"], flash, run["stack_bytes"])
            row(name, f"{run['instructions']:,}", *ratios(gains[-1]), *(f"{n:,}" for n in sizes))
        row("Geometric mean", "", *ratios(geometric_means(gains)), *[""] * 5)
        dense = instructions_without_zeros(DATA / "models/tflite/mlperf_vww_int8.tflite", target)
        gain = peer_figures()["vww"][3 * column] / dense
        row("vww with no zero weights", f"{dense:,}", *ratios([gain]), *[""] * 5)
