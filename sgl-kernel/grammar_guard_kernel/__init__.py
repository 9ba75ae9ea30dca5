"""Token-mask kernels: C++ on the CPU, Triton on CUDA and ROCm, plain torch elsewhere."""

from grammar_guard_kernel.ops import (
    apply_token_bitmask,
    kernel_name,
    mask_and_screen,
    screen_logits,
    self_check,
    supports,
    warm,
)
from grammar_guard_kernel.status import EMPTY, NOT_FINITE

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
