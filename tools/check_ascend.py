"""Checks the whole path to an Ascend device against the CPU. It needs CANN, a device and NumPy.

    python3 tools/check_ascend.py Ascend910B1

It compiles each sample op for the chip and for this machine, runs both on the same random inputs,
and prints how far apart the results are. It exits with 0 only if every op agrees.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
# Of the largest value. The two sum in different orders, and the device has its own exp and log.
TOLERANCES = {"float32": 1e-4, "float16": 4e-3}
TABLE_ROWS = 50
# No size is a multiple of a tile's, so that the ends of each axis are tried too.
LAYERS = (
    f"--shape=x=37x70 --dim=B=37 --dim=D=70 --dim=V={TABLE_ROWS} --dim=N=5 --dim=H=150 --dim=K=4"
)
BLOCK = "--dim=S=45 --dim=D=72 --dim=H=3 --dim=E=24 --dim=F=200"
CASES = {
    "layers in float32": f"layers.kop {LAYERS}",
    "layers in float16": f"layers.kop {LAYERS} --dtype=T=float16",
    "block in float32": f"transformer.kop {BLOCK}",
    "block in float16": f"transformer.kop {BLOCK} --dtype=T=float16",
    "a JSON op, through atc if that is on the PATH": "add.json",
}


class Checker:
    def __init__(self, program: Path, soc: str, device: int, folder: Path) -> None:
        self.program, self.soc, self.device, self.folder = program, soc, device, folder
        self.pack = folder / "check.kpack"

    def kpack(self, *arguments: object) -> str:
        command = [str(word) for word in (self.program, *arguments)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def compile(self, case: str) -> list[dict[str, Any]]:
        """Gives the pack's entries."""
        source, *flags = case.split()
        targets = ["--target=native", f"--target=ascend:{self.soc}"]
        self.kpack("compile", ROOT / "samples" / source, *flags, *targets, "-o", self.pack)
        return list(json.loads(self.kpack("inspect", self.pack, "--json"))["entries"])

    def save_inputs(self, entry: dict[str, Any]) -> list[str]:
        random = np.random.default_rng(0)
        flags = []
        for number, spec in enumerate(entry["inputs"]):
            shape = spec["shape"]
            if spec["dtype"] in TOLERANCES:
                # Weights of this size keep the values of every layer near 1.
                scale = shape[-2] ** -0.5 if number > 0 and len(shape) > 1 else 1
                values = random.standard_normal(shape) * scale
            else:
                values = random.integers(0, TABLE_ROWS, shape)
            np.save(self.folder / f"input_{number}.npy", values.astype(spec["dtype"]))
            flags.append(f"--input={self.folder / f'input_{number}.npy'}")
        return flags

    def run(self, entry: str, *flags: str) -> NDArray[np.float64]:
        self.kpack("run", self.pack, "--entry", entry, "--output-dir", self.folder, *flags)
        return np.asarray(np.load(self.folder / "output_0.npy"), np.float64)

    def agrees(self, entry: dict[str, Any]) -> bool:
        inputs = self.save_inputs(entry)
        expected = self.run(entry["name"], *inputs)
        found = self.run(entry["name"], *inputs, f"--device=ascend:{self.device}")
        error = np.abs(found - expected).max() / np.abs(expected).max()
        is_close = bool(error <= TOLERANCES[entry["outputs"][0]["dtype"]])
        print(
            f"  {'ok' if is_close else 'WRONG':5} {entry['name']}: off by {error:.1e}", flush=True
        )
        return is_close

    def check(self, title: str) -> bool:
        print(title, flush=True)
        try:
            verdicts = [self.agrees(entry) for entry in self.compile(CASES[title])]
        except subprocess.CalledProcessError as failure:
            print(f"  FAILED: {' '.join(failure.cmd)}", flush=True)
            return False
        return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("soc", help="the chip, such as Ascend910B1")
    parser.add_argument("--device", type=int, default=0, help="its number")
    parser.add_argument("--kpack", type=Path, default=ROOT / "build/kpack", help="the program")
    parser.add_argument("--only", default="", help="run the cases whose titles have this text")
    options = parser.parse_args()
    titles = [title for title in CASES if options.only in title]
    if not titles:
        parser.error(f"no case has that text; they are: {'; '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(options.kpack, options.soc, options.device, Path(folder))
        failures = [title for title in titles if not checker.check(title)]
    if failures:
        sys.exit(f"these did not agree with the CPU: {'; '.join(failures)}")
    print("the device agrees with the CPU")


if __name__ == "__main__":
    main()
