"""The public operations: each checks its arguments, then calls the kernel for their device."""

from __future__ import annotations

import functools
from importlib.util import find_spec
from typing import Protocol

import torch

from grammar_guard_kernel.comparison import FLOATS, first_difference
from grammar_guard_kernel.cpu import cpu_kernels
from grammar_guard_kernel.library import is_built
from grammar_guard_kernel.measures import Measures
from grammar_guard_kernel.reference import TorchKernel, new_status

_TORCH = TorchKernel()
_failed: set[str] = set()
"""The types of device whose kernel failed `self_check`."""


class Kernel(Protocol):
    """Takes checked arguments: two dimensions, at least one row, and each row contiguous."""

    name: str

    def apply(
        self,
        logits: torch.Tensor,
        bitmask: torch.Tensor,
        rows: torch.Tensor | None,
        status: torch.Tensor | None,
    ) -> torch.Tensor: ...

    def screen(self, logits: torch.Tensor, status: torch.Tensor | None) -> torch.Tensor: ...

    def mask_and_screen(
        self,
        logits: torch.Tensor,
        pool: torch.Tensor,
        numbers: torch.Tensor,
        status: torch.Tensor | None,
        measures: Measures | None = None,
    ) -> torch.Tensor: ...


def apply_token_bitmask(
    logits: torch.Tensor,
    bitmask: torch.Tensor,
    rows: torch.Tensor | None = None,
    *,
    status: torch.Tensor | None = None,
) -> torch.Tensor:
    """Sets each masked logit to -inf, in place, without waiting for the device.

    An allowed logit keeps its bits, even a NaN. A row left with nothing but -inf gets 0.0 at
    column 0, so that sampling from it cannot fail, and is reported as `EMPTY`.

    Args:
        logits: `[batch, vocabulary]` or `[vocabulary]`; float32, float16 or bfloat16.
        bitmask: int32, with bit `t % 32` of word `t // 32` set where token `t` is allowed. It may
            have any width: the columns that it does not reach are masked.
        rows: int32 and distinct. Mask row `i` then applies to logits row `rows[i]`, and no other
            row changes. An entry outside the logits is an error on the CPU; a GPU skips it, since
            looking would mean waiting.
        status: where to report. An entry that is not 0 already is kept.

    Returns:
        An int32 entry for each row of the logits, on their device: 0 or `EMPTY`.

    Raises:
        ValueError: for a bad argument, before anything is written.
    """
    logits = _checked_logits(logits, status)
    _check_int32("bitmask", bitmask, logits, dimensions=(1, 2))
    if bitmask.ndim == 1:
        bitmask = bitmask[None]
    if rows is not None:
        _check_int32("rows", rows, logits, dimensions=(1,))
        rows = rows.contiguous()
    wanted = logits.shape[0] if rows is None else rows.shape[0]
    if bitmask.shape[0] != wanted:
        raise ValueError(f"bitmask has {bitmask.shape[0]} rows, but {wanted} are to be masked")
    if rows is not None and rows.is_cpu:
        _check_rows(rows.tolist(), logits.shape[0])
    if wanted == 0:
        return new_status(logits) if status is None else status
    if bitmask.stride(1) != 1:
        bitmask = bitmask.contiguous()

    kernel = _kernel(logits.device)
    if logits.stride(1) == 1:
        return kernel.apply(logits, bitmask, rows, status)
    packed = logits.contiguous()
    status = kernel.apply(packed, bitmask, rows, status)
    logits.copy_(packed)
    return status


def screen_logits(logits: torch.Tensor, status: torch.Tensor | None = None) -> torch.Tensor:
    """Finds and repairs the rows that a sampler would fail on, without waiting for the device.

    A row with a NaN or +inf is reported as `NOT_FINITE`, and one with nothing but -inf as `EMPTY`.
    Either becomes 0.0 at column 0 and -inf elsewhere. Other rows are only read. The arguments and
    the result are as in `apply_token_bitmask`.
    """
    logits = _checked_logits(logits, status)
    if logits.shape[0] == 0:
        return new_status(logits) if status is None else status
    kernel = _kernel(logits.device) if logits.stride(1) == 1 else _TORCH
    return kernel.screen(logits, status)


def mask_and_screen(
    logits: torch.Tensor,
    pool: torch.Tensor,
    numbers: torch.Tensor,
    status: torch.Tensor | None = None,
) -> torch.Tensor:
    """Does what `screen_logits` and then `apply_token_bitmask` do, in one pass over the logits.

    So a NaN or +inf is reported even in a masked column.

    Args:
        pool: int32 `[masks, words]`. Each row is a bitmask, as in `apply_token_bitmask`.
        numbers: int32, with an entry for each row of the logits: the row of the pool to apply, or
            -1 to screen that row only. A number past the pool's end allows no token.

    Returns:
        An int32 entry for each row of the logits, on their device: 0, `EMPTY` or `NOT_FINITE`.
    """
    logits = _checked_logits(logits, status)
    _check_int32("pool", pool, logits, dimensions=(2,))
    _check_int32("numbers", numbers, logits, dimensions=(1,))
    if numbers.shape[0] != logits.shape[0]:
        raise ValueError("numbers must have one entry for each row of the logits")
    if logits.shape[0] == 0:
        return new_status(logits) if status is None else status
    kernel = _kernel(logits.device) if logits.stride(1) == pool.stride(1) == 1 else _TORCH
    return kernel.mask_and_screen(logits, pool, numbers.contiguous(), status)


def mask_and_measure(
    logits: torch.Tensor,
    pool: torch.Tensor,
    numbers: torch.Tensor,
    status: torch.Tensor | None,
    measures: Measures,
) -> torch.Tensor:
    """`mask_and_screen`, which also fills `measures`. It is internal, and trusts its arguments."""
    is_usual = logits.dtype == torch.float32 and logits.stride(1) == 1  # As SGLang's are.
    kernel = _kernel(logits.device) if is_usual else _TORCH
    return kernel.mask_and_screen(logits.detach(), pool, numbers, status, measures)


def warm(device: torch.device | str, vocab_size: int) -> None:
    """Loads or compiles all that `mask_and_screen` and `screen_logits` can need for logits of this
    width. Triton otherwise compiles at the first call, which holds up that batch.
    """
    pool = torch.full((1, -(-vocab_size // 32)), -1, dtype=torch.int32, device=device)
    numbers = pool.new_zeros(1)
    for dtype in FLOATS:
        storage = torch.zeros(vocab_size + 1, dtype=dtype, device=device)
        for logits in (storage[:-1], storage[1:]):  # Aligned and not: each has its own code.
            screen_logits(logits, mask_and_screen(logits, pool, numbers))
            if dtype == torch.float32:
                measures = Measures(numbers, logits.new_empty(1, 4), logits[None].clone())
                mask_and_measure(logits[None], pool, numbers, None, measures)


def self_check(device: torch.device | str, vocab_size: int) -> str | None:
    """Warms the device's kernel, and compares it with the torch reference on that device.

    If it fails to compile or gives another result, this returns what went wrong, and every later
    call for such a device uses the reference.
    """
    device = torch.device(device)
    if not supports(device):
        return None
    try:
        warm(device, vocab_size)
        problem = first_difference(_own_kernel(device.type), device, vocab_size)
    except Exception as error:  # Compilers and drivers each fail in their own way.
        problem = f"{type(error).__name__}: {error}"
    if problem is not None:
        _failed.add(device.type)
    return problem


def supports(device: torch.device | str) -> bool:
    """Whether the device has a C++ or Triton kernel. On the others, plain torch does the work."""
    return _has_kernel(torch.device(device).type)


def kernel_name(device: torch.device | str) -> str:
    """`cpu-avx512`, `cpu-avx2`, `cpu-portable`, `triton` or `torch`."""
    return _kernel(torch.device(device)).name


def _kernel(device: torch.device) -> Kernel:
    kind = device.type
    return _own_kernel(kind) if _has_kernel(kind) and kind not in _failed else _TORCH


@functools.cache
def _has_kernel(kind: str) -> bool:
    if kind == "cuda":  # ROCm is "cuda" too.
        return find_spec("triton") is not None
    return kind == "cpu" and is_built()


@functools.cache
def _own_kernel(kind: str) -> Kernel:
    if kind == "cpu":
        return cpu_kernels()[-1]
    from grammar_guard_kernel.gpu import TritonKernel

    return TritonKernel()


def _checked_logits(logits: torch.Tensor, status: torch.Tensor | None) -> torch.Tensor:
    """The logits as a matrix that may be written to."""
    if not isinstance(logits, torch.Tensor) or logits.dtype not in FLOATS:
        raise ValueError("logits must be a float32, float16 or bfloat16 tensor")
    if logits.layout != torch.strided or logits.ndim not in (1, 2) or logits.shape[-1] == 0:
        raise ValueError("logits must be a dense vector or matrix with at least one column")
    if logits.requires_grad:
        logits = logits.detach()
    if logits.ndim == 1:
        logits = logits[None]
    if not logits.is_contiguous() and _overlaps(logits):
        raise ValueError("logits must not share memory between their elements")
    if status is not None:
        _check_int32("status", status, logits, dimensions=(1,))
        if status.shape[0] != logits.shape[0] or not status.is_contiguous():
            raise ValueError("status must be contiguous, with one entry for each row of the logits")
    return logits


def _overlaps(matrix: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(matrix.stride(), matrix.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def _check_int32(
    name: str, tensor: torch.Tensor, logits: torch.Tensor, dimensions: tuple[int, ...]
) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.dtype != torch.int32:
        raise ValueError(f"{name} must be an int32 tensor")
    if tensor.layout != torch.strided or tensor.ndim not in dimensions:
        raise ValueError(f"{name} must be dense and {' or '.join(f'{d}-D' for d in dimensions)}")
    if tensor.device != logits.device:
        raise ValueError(f"{name} is on {tensor.device}, but the logits are on {logits.device}")


def _check_rows(rows: list[int], height: int) -> None:
    if rows and not 0 <= min(rows) <= max(rows) < height:
        raise ValueError(f"rows must lie between 0 and {height - 1}")
    if len(set(rows)) != len(rows):
        raise ValueError("rows must be distinct")
