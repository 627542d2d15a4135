"""Turns what a caller passes into what the extension modules take."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpack import _runtime
from kpack.errors import ArgumentError

Array = NDArray[Any]


def encoded(text: str) -> bytes:
    """A name is UTF-8 in any locale, as it is in a model."""
    return _terminable(text.encode(errors="surrogateescape"))


def encoded_path(path: str | os.PathLike[str]) -> bytes:
    return _terminable(os.fsencode(path))


def _terminable(text: bytes) -> bytes:
    if b"\0" in text:
        raise ArgumentError(f"{text!r} holds a zero byte")
    return text


def quoted(names: Iterable[object]) -> str:
    return ", ".join(f'"{name}"' if isinstance(name, str) else repr(name) for name in names)


def arrays_for(
    inputs: Mapping[str, object], dtypes: Mapping[str, np.dtype[Any]]
) -> dict[str, Array]:
    """The inputs in the order of `dtypes`, as arrays that share their memory where they can."""
    if not isinstance(inputs, Mapping):
        raise TypeError(
            f"expected a mapping from the names {quoted(dtypes)} to arrays, "
            f"but found {type(inputs).__name__}"
        )
    faults = [f"there is no input {quoted([name])}" for name in inputs if name not in dtypes]
    faults += [f'input "{name}" is missing' for name in dtypes if name not in inputs]
    if faults:
        raise ArgumentError(f"{'; '.join(faults)}\n  the inputs are: {quoted(dtypes) or 'none'}")
    return {name: _array_for(name, inputs[name], dtype) for name, dtype in dtypes.items()}


def dense(arrays: Mapping[str, Array], dtypes: Mapping[str, np.dtype[Any]]) -> dict[str, Array]:
    """Copies those that are not row-major, aligned and in this machine's byte order."""
    return {name: np.require(array, dtypes[name], ["C", "A"]) for name, array in arrays.items()}


def _array_for(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    try:
        has_no_dtype = type(value) in (list, tuple, bool, int, float)
        array = _from_numbers(value, dtype) if has_no_dtype else view_of(value)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise ArgumentError(f'input "{name}" is not an array of {dtype}: {error}') from error
    if array.dtype != dtype and not np.can_cast(array.dtype, dtype, "equiv"):
        raise ArgumentError(
            f'input "{name}" has the dtype {array.dtype}, expected {dtype}\n'
            f'  convert it, as with astype("{dtype}")'
        )
    return array


def view_of(value: Any) -> Array:
    """Takes an array, or whatever offers DLPack, the buffer protocol or `__array__`."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    array = _runtime.view_bfloat16(value)
    return np.from_dlpack(value) if array is None else array


def _from_numbers(value: object, dtype: np.dtype[Any]) -> Array:
    """Python's numbers take the input's dtype. A float may be rounded; nothing else may change."""
    found = np.asarray(value)
    if found.dtype.kind not in "biuf":
        return found
    with np.errstate(invalid="ignore"):
        array = np.asarray(value, dtype)
    if dtype.kind in "biu" and not np.array_equal(array, found):
        raise ValueError("its values do not fit")
    return array
