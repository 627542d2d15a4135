"""Runs a pack."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kpack import _runtime
from kpack._values import Array, arrays_for, dense, encoded, encoded_path, quoted
from kpack.errors import ArgumentError, Error

_MAX_THREADS = 1024
_MAX_SEED = 2**32 - 1
_MAX_BYTES = 2**63 - 1


class _Signature(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]
    """A dim that varies is its name, or None if it is computed from others."""
    max_shape: tuple[int | None, ...]
    """The most that each dim can be, or None if it has no bound."""


class TensorInfo(_Signature):
    """An input or an output of a session. As a tuple it is (name, dtype, shape, max_shape).

    If it is quantised, its integers stand for `scale * (integer - zero_point)`.
    """

    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    quantized_axis: int | None = None
    """If not None, `scale` and `zero_point` have an item for each index along this axis."""


class Session:
    """One entry of a pack, ready to run on this machine's processor.

    `pack` is a path, or a pack's bytes. A file is mapped into memory, so it must not be written in
    place while the session is open. `entry` is needed only if the pack has several. `threads`
    share the work of each run. With `verify=False` the weights are not checked for damage, and
    opening takes no longer for a large pack than for a small one. Where the values of inputs decide
    how much memory a run takes, one that calls for more than `max_memory` bytes is an error.

    A pack is machine code: open only those that you would run as a program.
    """

    entry: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    metadata: dict[str, str]
    """The text that the source model carries, such as ONNX's `metadata_props`."""

    _engine: _runtime.Engine | None = None

    def __init__(
        self,
        pack: str | os.PathLike[str] | bytes,
        entry: str | None = None,
        threads: int = 1,
        *,
        verify: bool = True,
        max_memory: int = _runtime.DEFAULT_MAX_MEMORY,
    ) -> None:
        if not 1 <= operator.index(threads) <= _MAX_THREADS:
            raise ArgumentError(f"threads is {threads}, expected 1 to {_MAX_THREADS}")
        if not 0 <= operator.index(max_memory) <= _MAX_BYTES:
            raise ArgumentError(f"max_memory is {max_memory}, expected 0 to {_MAX_BYTES}")
        try:
            opened = _open(pack)
            if verify:
                opened.verify()
            self.entry = _choose_entry(opened.entries(), entry)
            engine = _runtime.Engine(opened, encoded(self.entry), threads, max_memory)
        except Error as error:
            if isinstance(pack, bytes):
                raise
            raise type(error)(f"{os.fspath(pack)}: {error}") from None
        self.inputs = tuple(map(_tensor_info, engine.inputs()))
        self.outputs = tuple(map(_tensor_info, engine.outputs()))
        self.metadata = opened.metadata(encoded(self.entry))
        self._engine = engine

    def run(self, inputs: Mapping[str, object], seed: int = 0) -> dict[str, Array]:
        """Runs the entry, and gives its outputs by name, in order. They are the caller's to keep.

        An input is a NumPy array, anything that offers DLPack or the buffer protocol, or Python
        numbers. It is never written, and is copied only if it is not dense and row-major. Other
        Python threads go on meanwhile; those that share this session take turns. Random ops give
        the same numbers for the same `seed`.
        """
        if seed and not 0 <= operator.index(seed) <= _MAX_SEED:
            raise ArgumentError(f"seed is {seed}, expected 0 to {_MAX_SEED}")
        engine = self._engine or self._open_engine()
        outputs = engine.run(inputs, seed)
        return self._convert_and_run(engine, inputs, seed) if outputs is None else outputs

    def reset(self) -> None:
        """Returns the session to how it was when opened: its state is as it was at first, and the
        memory that runs took is freed.
        """
        self._open_engine().reset()

    def save_state(self) -> Array:
        """A copy of what an entry compiled with `state=` keeps from run to run, as opaque bytes."""
        return self._open_engine().save_state()

    def restore_state(self, saved: Array | bytes) -> None:
        """Goes on from what `save_state` gave, in any session of the same pack and target."""
        array = np.frombuffer(saved, np.uint8) if isinstance(saved, bytes) else saved
        self._open_engine().restore_state(np.ascontiguousarray(array))

    def state_length(self) -> int:
        """The present extent of the state's dim that grows, such as the tokens in a cache."""
        return self._open_engine().state_length()

    def cut_state(self, length: int) -> None:
        """Keeps only the first `length` steps along the state's dim that grows."""
        if not 0 <= operator.index(length) <= _MAX_BYTES:
            raise ArgumentError(f"length is {length}, expected 0 to {self.state_length()}")
        self._open_engine().cut_state(length)

    def close(self) -> None:
        """Frees the session and its pack, once the runs that have begun are over."""
        self._engine = None

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._engine is None:
            return "<kpack.Session, closed>"
        inputs, outputs = (
            ", ".join(f"{t.name}: {t.dtype}{list(t.shape)}" for t in tensors)
            for tensors in (self.inputs, self.outputs)
        )
        return f"<kpack.Session {self.entry}({inputs}) -> ({outputs})>"

    def __reduce__(self) -> str:
        raise TypeError("a Session cannot be copied or pickled; open its pack again")

    def _open_engine(self) -> _runtime.Engine:
        if (engine := self._engine) is None:
            raise Error("the session is closed")
        return engine

    def _convert_and_run(
        self, engine: _runtime.Engine, inputs: Mapping[str, object], seed: int
    ) -> dict[str, Array]:
        dtypes = {info.name: info.dtype for info in self.inputs}
        arrays = arrays_for(inputs, dtypes)
        # Shapes come first, since a broadcast view may stand for more memory than there is.
        engine.check_shapes([array.shape for array in arrays.values()])
        outputs = engine.run(dense(arrays, dtypes), seed)
        if outputs is None:
            raise ArgumentError("an input was changed while it was being read")
        return outputs


def _tensor_info(port: _runtime._Port) -> TensorInfo:
    name, dtype, shape, max_shape, scales, zero_points, axis = port
    info = TensorInfo(name, dtype, shape, max_shape)
    if len(scales) == 1:
        info.scale, info.zero_point = scales[0], zero_points[0]
    elif scales:
        info.scale, info.zero_point, info.quantized_axis = tuple(scales), tuple(zero_points), axis
    return info


def _open(pack: str | os.PathLike[str] | bytes) -> _runtime.Pack:
    if isinstance(pack, bytes):
        return _runtime.Pack.copy_bytes(pack)
    return _runtime.Pack.open_file(encoded_path(pack))


def _choose_entry(entries: list[str], entry: str | None) -> str:
    if entry is None and len(entries) == 1:
        return entries[0]
    if entry is None or entry not in entries:
        fault = "several entries" if entry is None else f"no entry {quoted([entry])}"
        raise ArgumentError(f"the pack has {fault}; choose with entry= from {quoted(entries)}")
    return entry
