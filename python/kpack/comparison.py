"""Finds where a model's values under kpack part from those under its reference engine."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kpack.__main__ import PROGRAM
from kpack._references import Tensor, run_reference
from kpack._values import Array, quoted
from kpack.compiler import Options, Source, compile
from kpack.errors import ArgumentError, Error, TargetError
from kpack.session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

Index = tuple[int, ...]

# Sums in another order differ by a few units in the last place of their largest terms, and deep
# models add such differences up. float16 has 11 bits, and kpack rounds to it less often.
_TOLERANCE = 1e-4
_FLOAT16_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Row:
    """One tensor of the source model, as kpack and the reference engine computed it."""

    name: str
    op: str
    value: Array = field(repr=False)
    reference: Array = field(repr=False)
    matches: bool
    error: float
    """The largest difference. It is infinite if the shapes differ, or a NaN or an infinity does."""
    relative_error: float
    """`error` over the reference's largest finite magnitude."""
    worst: Index | None
    """Where `error` is, or None if there is no difference or the shapes differ."""
    first_nonfinite: Index | None
    """Where kpack's value has its first NaN or infinity."""
    reference_first_nonfinite: Index | None


class Comparison(list[Row]):
    """The rows, in the order in which the model computes them. Print it for a table."""

    def __init__(self, rows: Iterable[Row], engine: str) -> None:
        super().__init__(rows)
        self.engine = engine

    @property
    def first_mismatch(self) -> Row | None:
        return next((row for row in self if not row.matches), None)

    def __str__(self) -> str:
        table = [["", "tensor", "op", "type", "error", "relative", "first NaN or infinity"]]
        table += [self._cells(row) for row in self]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        return "\n".join([*lines, self._verdict()])

    __repr__ = __str__

    def _cells(self, row: Row) -> list[str]:
        places = [
            f"{who} {values[index]} at {list(index)}"
            for who, values, index in [
                ("kpack", row.value, row.first_nonfinite),
                (self.engine, row.reference, row.reference_first_nonfinite),
            ]
            if index is not None
        ]
        errors = f"{row.error:.2g}", f"{row.relative_error:.2g}"
        mark = "" if row.matches else "!"
        return [mark, row.name, row.op, _type_of(row.value), *errors, ", ".join(places)]

    def _verdict(self) -> str:
        if (row := self.first_mismatch) is None:
            return f"All {len(self)} tensors match {self.engine}."
        if row.worst is None:
            found = f"it is {_type_of(row.value)}, against {_type_of(row.reference)}"
        else:
            ours, theirs = row.value[row.worst], row.reference[row.worst]
            found = f"at {list(row.worst)} it is {ours!s}, against {theirs!s}"
        return f'kpack first parts from {self.engine} at "{row.name}" ({row.op}): {found}.'


def compare(
    model: Source,
    inputs: Mapping[str, object],
    *,
    tolerance: float | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Runs a model under kpack and under ONNX Runtime or LiteRT, and compares every tensor.

    The keywords are those of `compile`. With a `target` that this machine cannot run, kpack's side
    runs on an emulated board. `keep` limits the rows to those tensors and the model's outputs.

    A tensor matches if its `relative_error` is at most `tolerance`. By default that is 1e-4, but
    1e-2 in a model with float16 tensors, and integers must be equal.

    Returning a tensor stops the compiler from fusing it away, which could hide a fault. So the
    rows of the model's own outputs come from a second pack, which keeps nothing.
    """
    wanted = options.pop("keep", None)
    constants = {name: _loaded(value) for name, value in options.get("const", {}).items()}
    reference = run_reference(model, {**inputs, **constants} if constants else inputs)
    arrays = {name: array for name, array in reference.inputs.items() if name not in constants}
    with tempfile.TemporaryDirectory() as folder:
        runner = _Runner(model, arrays, options, Path(folder))
        values = runner.run([])
        tensors = _chosen(reference.tensors, wanted, values.keys())
        for kept in runner.run_keeping([t.name for t in tensors if t.name not in values]):
            values = kept | values
    has_halves = any(tensor.value.dtype == np.float16 for tensor in reference.tensors)
    usual = _FLOAT16_TOLERANCE if has_halves else _TOLERANCE
    rows = []
    for tensor in tensors:
        default = usual if tensor.value.dtype.kind == "f" else 0.0
        rows.append(_row(tensor, values[tensor.name], default if tolerance is None else tolerance))
    return Comparison(rows, reference.engine)


def _loaded(constant: object) -> object:
    if not isinstance(constant, str | Path):
        return constant
    if Path(constant).suffix.lower() != ".npy":
        raise ArgumentError(f"{constant}: compare takes a constant as an array or a .npy file")
    return np.load(constant)


def _chosen(
    tensors: list[Tensor], wanted: str | Sequence[str] | None, outputs: Iterable[str]
) -> list[Tensor]:
    if wanted is None:
        return tensors
    names = {wanted} if isinstance(wanted, str) else set(wanted)
    if unknown := names - {tensor.name for tensor in tensors}:
        raise ArgumentError(f"keep names {quoted(sorted(unknown))}, which no op of the model gives")
    names.update(outputs)
    return [tensor for tensor in tensors if tensor.name in names]


@dataclass
class _Runner:
    """kpack's side: compiles the model and runs it, here or under QEMU."""

    model: Source
    inputs: dict[str, Array]
    options: Options
    folder: Path

    def run(self, kept: list[str]) -> dict[str, Array]:
        options: Options = {**self.options, "keep": kept}
        pack = compile(self.model, self.folder / "model.kpack", **options)
        try:
            with Session(pack) as session:
                return session.run(self.inputs)
        except TargetError:
            return self._emulate(pack)

    def run_keeping(self, names: list[str]) -> Iterator[dict[str, Array]]:
        """A board may lack the memory for all the tensors at once, so a failure halves them."""
        try:
            if names:
                yield self.run(names)
        except Error as error:
            if len(names) == 1:
                raise Error(f'cannot keep "{names[0]}": {error}') from error
            yield from self.run_keeping(names[: len(names) // 2])
            yield from self.run_keeping(names[len(names) // 2 :])

    def _emulate(self, pack: Path) -> dict[str, Array]:
        (entry,) = json.loads(_program("inspect", pack, "--json"))["entries"]
        arguments: list[str | Path] = []
        for i, array in enumerate(self.inputs.values()):
            arguments += ["--input", self.folder / f"input_{i}.npy"]
            np.save(arguments[-1], array)
        _program("run", pack, "--emulate", "--output-dir", self.folder, *arguments)
        return {
            output["name"]: np.load(self.folder / f"output_{i}.npy")
            for i, output in enumerate(entry["outputs"])
        }


def _program(*words: str | Path) -> str:
    done = subprocess.run(
        [PROGRAM, *words], capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode != 0:
        raise Error(done.stderr.removeprefix("kpack: ").strip())
    return done.stdout


def _row(tensor: Tensor, value: Array, tolerance: float) -> Row:
    name, op, reference = tensor
    error, worst = np.inf, None
    if (value.dtype, value.shape) == (reference.dtype, reference.shape):
        differences = _differences(value, reference)
        error = float(differences.max(initial=0))
        worst = _first(differences == error) if error else None
    largest = float(np.abs(reference[np.isfinite(reference)].astype(np.float64)).max(initial=0))
    relative = error / largest if largest else np.inf if error else 0.0
    places = _first(~np.isfinite(value)), _first(~np.isfinite(reference))
    return Row(name, op, value, reference, relative <= tolerance, error, relative, worst, *places)


def _differences(value: Array, reference: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        if value.dtype.kind in "iu":
            # Unsigned arithmetic wraps to the exact distance, which float64 would round away.
            high, low = np.maximum(value, reference), np.minimum(value, reference)
            return np.asarray(high.astype(np.uint64) - low.astype(np.uint64), np.float64)
        distance = np.abs(value.astype(np.float64) - reference.astype(np.float64))
    is_same = (value == reference) | (np.isnan(value) & np.isnan(reference))
    return np.where(is_same, 0, np.where(np.isnan(distance), np.inf, distance))


def _first(mask: Array) -> Index | None:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else None


def _type_of(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
