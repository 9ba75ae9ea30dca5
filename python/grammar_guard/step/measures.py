"""Room on the device for what one step measures of the rows that want a report."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from grammar_guard_kernel.measures import Measures


def new_measures(rows: Sequence[int], logits: torch.Tensor) -> Measures:
    """It does not wait for the device, and is valid until the next step's."""
    height, width = logits.shape
    slots = torch.full((height,), -1, dtype=torch.int32, device="cpu", pin_memory=logits.is_cuda)
    slots.numpy()[rows] = range(len(rows))
    kept = _room(1 << (len(rows) - 1).bit_length(), width, logits.device)[: len(rows)]
    sums = torch.full((height, 4), torch.nan, dtype=torch.float32, device=logits.device)
    return Measures(slots.to(logits.device, non_blocking=True), sums, kept)


@functools.lru_cache(maxsize=1)
def _room(rows: int, width: int, device: torch.device) -> torch.Tensor:
    """On the CPU, new pages would cost more than the pass that fills them."""
    return torch.empty((rows, width), dtype=torch.float32, device=device)
