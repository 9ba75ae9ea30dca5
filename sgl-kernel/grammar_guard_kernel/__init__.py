"""Token-mask kernels: C++ on the CPU, Triton on CUDA and ROCm, plain torch elsewhere."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from grammar_guard_kernel.status import EMPTY, NOT_FINITE

if TYPE_CHECKING:
    from grammar_guard_kernel.ops import (
        apply_token_bitmask,
        kernel_name,
        mask_and_screen,
        screen_logits,
        self_check,
        supports,
        warm,
    )

__all__ = [
    "EMPTY",
    "NOT_FINITE",
    "apply_token_bitmask",
    "kernel_name",
    "mask_and_screen",
    "screen_logits",
    "self_check",
    "supports",
    "warm",
]


def __getattr__(name: str) -> Any:
    """The kernels are imported at their first use: they need torch, and the matcher does not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"{__name__}.ops"), name)
    return found
