"""Compiles models ahead of time into kernel packs, and runs them.

>>> kpack.compile("model.onnx", "model.kpack", dim={"batch": "1..8"})
>>> outputs = kpack.Session("model.kpack").run({"x": x})
"""

import importlib

from kpack._version import __version__
from kpack.errors import ArgumentError, Error, TargetError

TYPE_CHECKING = False  # Importing `typing` for this would double the start of the `kpack` command.
if TYPE_CHECKING:
    from kpack.comparison import Comparison, Row, compare
    from kpack.compiler import Options, compile
    from kpack.session import Session, TensorInfo

__all__ = [
    "ArgumentError",
    "Comparison",
    "Error",
    "Options",
    "Row",
    "Session",
    "TargetError",
    "TensorInfo",
    "__version__",
    "compare",
    "compile",
]

# Each is imported when it is first used, so a program that only runs packs never loads LLVM.
_MODULES = {
    "Comparison": "comparison",
    "Row": "comparison",
    "compare": "comparison",
    "Options": "compiler",
    "compile": "compiler",
    "Session": "session",
    "TensorInfo": "session",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'kpack' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"kpack.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
