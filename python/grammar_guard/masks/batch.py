"""The mask for one step of a batch: one row for each logits row that is constrained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from grammar_guard.errors import Cause
from grammar_guard.masks.buffers import MaskBuffers
from grammar_guard.masks.request import GuardedMatcher
from grammar_guard.masks.tree import DraftTree

Batch = Sequence[GuardedMatcher | None]
"""By request; None for a plain one."""


@dataclass(slots=True)
class BatchMask:
    """On the CPU it is valid until the next one is built."""

    bitmask: torch.Tensor
    rows: torch.Tensor
    """The logits row for each row of `bitmask`."""
    failed: dict[int, Cause]
    """The first logits row of each request that has failed on this rank."""


class MaskBuilder:
    def __init__(self, words: int) -> None:
        self._buffers = MaskBuffers(words)

    def decode(self, batch: Batch, device: torch.device) -> BatchMask:
        buffer = self._buffers.take(len(batch), device)
        rows: list[int] = []
        mask, failed = buffer.mask, {}
        for row, guard in enumerate(batch):
            if guard is None or guard.end is not None:
                continue
            guard.fill(mask, len(rows))
            if guard.error is None:
                rows.append(row)
            else:
                failed[row] = guard.error.cause
        buffer.rows[: len(rows)] = rows
        return BatchMask(*buffer.send(len(rows)), failed)

    def verify(
        self,
        batch: Batch,
        tokens: NDArray[np.int64],
        first_child: NDArray[np.int64],
        next_sibling: NDArray[np.int64],
        device: torch.device,
    ) -> BatchMask:
        """The trees are `[requests, width]`. Node `j` of request `i` is row `i * width + j`."""
        width = tokens.shape[1]
        buffer = self._buffers.take(tokens.size, device)
        roots: list[int] = []
        mask, failed = buffer.mask, {}
        for index, guard in enumerate(batch):
            if guard is None or guard.end is not None:
                continue
            tree = DraftTree(tokens[index], first_child[index], next_sibling[index])
            guard.fill_tree(mask, len(roots) * width, tree)
            if guard.error is None:
                roots.append(index * width)
            else:
                failed[index * width] = guard.error.cause
        count = len(roots) * width
        buffer.rows[:count] = np.add.outer(roots, np.arange(width)).ravel()
        return BatchMask(*buffer.send(count), failed)
