"""Finds and loads the compiled library."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any


def is_built() -> bool:
    """False in a source tree that has not been installed."""
    return _find() is not None


@functools.cache
def function(name: str, *, release_gil: bool = True) -> Any:
    """One of the library's entry points.

    A call of a microsecond or so should keep the GIL: once given up to a busy thread, it comes
    back only after the interpreter's switch interval.
    """
    found = _load().get_function(name)
    found.release_gil = release_gil
    return found


@functools.cache
def _load() -> Any:
    path = _find()
    if path is None:
        raise ImportError("grammar_guard_kernel's library is not built; install the package")
    import tvm_ffi

    return tvm_ffi.load_module(str(path))


def _find() -> Path | None:
    # An editable install keeps the library apart from the sources, in a second package folder.
    folders = sys.modules["grammar_guard_kernel"].__path__
    paths = (Path(folder, "libgrammar_guard_kernel.so") for folder in folders)
    return next((path for path in paths if path.is_file()), None)
