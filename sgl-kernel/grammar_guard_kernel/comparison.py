"""Runs a kernel beside the torch reference, on the inputs that kernels tend to get wrong."""

from __future__ import annotations

import functools
import itertools
import math
from typing import TYPE_CHECKING

import torch

from grammar_guard_kernel.measures import Measures
from grammar_guard_kernel.reference import TorchKernel

if TYPE_CHECKING:
    from grammar_guard_kernel.ops import Kernel

FLOATS = (torch.float32, torch.float16, torch.bfloat16)

_ODD_WIDTHS = (1, 33, 8209)  # The last is past one block of the Triton kernels.
# Each row's mask: mixed, sparse, empty, full, none, and then mixed again for the broken rows.
_NUMBERS = (0, 1, 2, 3, -1, 0, 0, 0)


def first_difference(kernel: Kernel, device: torch.device, vocab_size: int) -> str | None:
    """Names the first call whose logits or status differ from the reference's."""
    for width in (vocab_size, *_ODD_WIDTHS):
        values, pool = (tensor.to(device) for tensor in _inputs(width))
        numbers = torch.tensor(_NUMBERS, dtype=torch.int32, device=device)
        calls: dict[str, tuple[torch.Tensor | None, ...]] = {
            "mask_and_screen": (pool, numbers, None),
            "screen": (None,),
        }
        if width == vocab_size:  # Triton compiles this one again for each kind of width.
            calls["apply"] = (pool[numbers.long()], None, None)
        for dtype, (name, arguments) in itertools.product(FLOATS, calls.items()):
            found, wanted = values.to(dtype, copy=True), values.to(dtype, copy=True)
            status = getattr(kernel, name)(found, *arguments)
            wanted_status = getattr(TorchKernel(), name)(wanted, *arguments)
            if not (
                torch.equal(status, wanted_status) and torch.equal(*map(_bits, (found, wanted)))
            ):
                return f"{name} differs from the reference for {dtype} logits of width {width}"
        pair = (_measured(each, values, pool, numbers) for each in (kernel, TorchKernel()))
        if not all(map(functools.partial(torch.allclose, rtol=1e-3, atol=1e-6), *pair)):
            return f"the measures differ from the reference for logits of width {width}"
    return None


def _measured(
    kernel: Kernel, values: torch.Tensor, pool: torch.Tensor, numbers: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """The masked logits, the status, and the measures of each sound row's best token."""
    logits, slots = values.clone(), torch.arange(len(values), device=values.device).int()
    measures = Measures(slots, logits.new_zeros(len(logits), 4), torch.zeros_like(logits))
    status = kernel.mask_and_screen(logits, pool, numbers, None, measures)
    rows = ((status == 0) & (numbers >= 0)).nonzero()[:, 0]
    return logits, status, measures.of_tokens(rows, logits[rows].argmax(dim=1))


def _inputs(width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Logits for `_NUMBERS`, and their pool. The global random state is left alone."""
    seeded = torch.Generator().manual_seed(width)
    values = torch.rand(len(_NUMBERS), width, generator=seeded, device="cpu") - 0.5
    values[-3, -1], values[-2, width // 2], values[-1] = math.nan, math.inf, -math.inf
    shape = (4, -(-width // 32))
    pool = torch.randint(-(2**31), 2**31, shape, generator=seeded, dtype=torch.int32, device="cpu")
    pool[1, :-1], pool[2], pool[3] = 0, 0, -1
    return values, pool


def _bits(logits: torch.Tensor) -> torch.Tensor:
    return logits.view(torch.int32 if logits.dtype == torch.float32 else torch.int16)
