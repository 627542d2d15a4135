"""What a budget for RAM costs on an emulated Cortex-M4."""

import json
import re
import tempfile
from pathlib import Path

from harness import DATA, Pack, Refused, kpack
from table import heading, row

BUDGETS = {
    "tflite/mlperf_vww_int8": 40 << 10,
    "tflite-field/mcunet_detection": 264 << 10,
    "tflite-field/mobilenet_v2_224_int8": 384 << 10,
}


def measure(folder, name, *flags):
    source = DATA / f"models/{name}.tflite"
    pack = Pack(folder, source, "--target", "cortex-m4", "--share-io", *flags)
    return pack.variant()["ram_bytes"], json.loads(kpack("bench", pack.path, "--emulate", "--json"))


def least_arena(folder, name):
    try:
        measure(folder, name, "--max-arena", 0)
    except Refused as refusal:
        return int(re.search(r"at least (\d+) bytes", str(refusal))[1])
    return 0


def firmware_memory():
    titles = ["RAM with no budget", "Budget", "RAM", "Instructions", "Stack"]
    heading("Model", *titles, "Least RAM", "Its instructions")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, budget in BUDGETS.items():
            (free_ram, free), (ram, run), (least_ram, slowest) = (
                measure(folder, name, *flags)
                for flags in (
                    [],
                    ["--max-arena", budget],
                    ["--max-arena", least_arena(folder, name)],
                )
            )
            costs = [
                f"{each['instructions'] / free['instructions']:.2f}x" for each in (run, slowest)
            ]
            sizes = [f"{size:,}" for size in (free_ram, budget, ram)]
            stack = f"{run['stack_bytes']:,}"
            row(Path(name).name, *sizes, costs[0], stack, f"{least_ram:,}", costs[1])
