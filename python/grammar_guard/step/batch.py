"""The mask for one step of a batch: one row for each logits row that is constrained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from grammar_guard.errors import Cause
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.step.buffers import MaskBuffer, MaskBuffers
from grammar_guard.step.tree import DraftTree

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
        count, left = _copy_stored(batch, None, buffer)
        failed = {}
        for index, guard in left:
            guard.fill(buffer.mask, count)
            if guard.error is None:
                buffer.rows[count] = index
                count += 1
            else:
                failed[index] = guard.error.cause
        return BatchMask(*buffer.send(count), failed)

    def verify(
        self,
        batch: Batch,
        tokens: NDArray[np.int64],
        first_child: NDArray[np.int64],
        next_sibling: NDArray[np.int64],
        device: torch.device,
    ) -> BatchMask:
        """The trees are `[requests, width]`. Node `j` of request `i` is logits row `i * width + j`.

        A node that no legal path reaches has no row, or one that allows everything.
        """
        width = tokens.shape[1]
        buffer = self._buffers.take(tokens.size, device)
        count, left = _copy_stored(batch, (tokens, first_child, next_sibling), buffer)
        failed = {}
        for index, guard in left:
            tree = DraftTree(tokens[index], first_child[index], next_sibling[index])
            guard.fill_tree(buffer.mask, count, tree)
            if guard.error is None:
                buffer.rows[count : count + width] = range(index * width, (index + 1) * width)
                count += width
            else:
                failed[index * width] = guard.error.cause
        return BatchMask(*buffer.send(count), failed)


def _copy_stored(
    batch: Batch, trees: Sequence[NDArray[np.int64]] | None, buffer: MaskBuffer
) -> tuple[int, list[tuple[int, GuardedMatcher]]]:
    """Serves, in one native call, the requests that need no engine.

    Returns the count of rows that it wrote, and the other requests with their places.
    """
    width = 1 if trees is None else trees[0].shape[1]
    live = {i: guard for i, guard in enumerate(batch) if guard is not None and guard.end is None}
    cursors: list[int] = []
    left = []
    try:
        for index, guard in live.items():
            if (cursor := guard.cursor(width)) is None:
                left.append((index, guard))
            else:
                memo, position = cursor
                cursors += index, memo.number, position
        if not cursors:
            return 0, left
        count, missed, complete = memo.store.fill_batch(cursors, trees, buffer.mask, buffer.rows)
    except Exception:  # One by one, it becomes the failure of the request that caused it.
        return 0, list(live.items())
    for row in complete:
        guard = live[int(buffer.rows[row]) // width]
        guard.ends.offer(buffer.mask[row], len(guard.tokens))
    for index in missed:
        left.append((index, live[index]))
    return count, left
