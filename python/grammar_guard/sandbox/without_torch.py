"""Saves the seconds that importing torch takes, in a process that only matches."""

from __future__ import annotations

import importlib
import sys


def import_ffi_without_torch() -> None:
    """tvm-ffi imports torch if it can. After this, pass it only numpy's arrays.

    torch can still be imported later. A process that has it already is left as it is.
    """
    if "torch" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("tvm_ffi")
    finally:
        del sys.modules["torch"]
