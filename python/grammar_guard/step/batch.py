"""The masks for one step of a batch: a number for each logits row, and the pool that it names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from grammar_guard import limits
from grammar_guard.errors import Cause
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.tree import DraftTree
from grammar_guard.step.pool import DevicePool
from grammar_guard_kernel import matcher as kernel

Batch = Sequence[GuardedMatcher | None]
"""By request; None for a plain one."""


@dataclass(slots=True)
class BatchMask:
    """It is valid until the next one is built."""

    pool: torch.Tensor
    numbers: torch.Tensor
    """For each logits row, a row of `pool`, or -1 for no mask."""
    failed: dict[int, Cause]
    """The first logits row of each request that has failed on this rank."""
    skipped: list[int]
    """The same, for those whose mask did not fit in the step."""


class MaskBuilder:
    def __init__(self, store: kernel.Store) -> None:
        self.step_work = 0
        """The bound on the step under way, or 0 where none of its requests can wait."""
        self._store = store
        self._pool: DevicePool | None = None
        self._scratch = np.empty((1, store.words), np.int32)

    def reserve(self, device: torch.device | str, rows: int = 1) -> DevicePool:
        """Makes a pool for steps of this many logits rows."""
        rows = max(limits.POOL_MASKS, 1 << (rows - 1).bit_length())
        self._pool = DevicePool(self._store, rows, torch.device(device))
        return self._pool

    def accept_queued(self) -> None:
        """One native call accepts the tokens that the batch's requests have been given."""
        self._store.flush()

    def decode(self, batch: Batch, device: torch.device) -> BatchMask:
        return self._build(batch, (), 1, device)

    def verify(
        self,
        batch: Batch,
        tokens: NDArray[np.int64],
        first_child: NDArray[np.int64],
        next_sibling: NDArray[np.int64],
        device: torch.device,
    ) -> BatchMask:
        """The trees are `[requests, width]`. Node `j` of request `i` is logits row `i * width + j`.

        A node that no legal path reaches has no mask.
        """
        return self._build(batch, (tokens, first_child, next_sibling), tokens.shape[1], device)

    def _build(
        self, batch: Batch, trees: Sequence[NDArray[np.int64]], width: int, device: torch.device
    ) -> BatchMask:
        pool, count = self._pool, len(batch) * width
        if pool is None or pool.rows < count or pool.device.type != device.type:
            pool = self.reserve(device, count)
        handles = [-1 if guard is None else guard.handle for guard in batch]
        try:
            pool.native.mask_batch(handles, trees, pool.native_numbers, self.step_work)
            others = [(i, guard) for i, guard in enumerate(batch) if guard and guard.handle < 0]
        except Exception:  # One by one, it becomes the failure of the request that caused it.
            pool = self.reserve(device, count)
            pool.numbers[:] = -1
            others = [(i, guard) for i, guard in enumerate(batch) if guard]
        failed, skipped = {}, []
        seconds_left = self.step_work / limits.WORK_PER_SECOND if self.step_work else math.inf
        for index, guard in others:
            numbers = pool.numbers[index * width : (index + 1) * width]
            if guard.end is None and guard.error is None and not guard.is_skipped:
                is_costly = guard.may_wait and guard.mask_seconds > limits.COSTLY_MASK_SECONDS
                if is_costly and seconds_left < guard.mask_seconds:
                    guard.skip()
                else:
                    for node in self._fill(guard, [part[index] for part in trees]):
                        numbers[node] = pool.native.add(self._scratch, node)
                    seconds_left -= guard.mask_seconds * is_costly
            if guard.end is None and guard.error is not None:
                numbers[:] = -1
                failed[index * width] = guard.error.cause
            elif guard.is_skipped:
                numbers[:] = -1
                skipped.append(index * width)
        return BatchMask(pool.masks, pool.send(count), failed, skipped)

    def _fill(self, guard: GuardedMatcher, tree: list[NDArray[np.int64]]) -> list[int]:
        """For a request that thinks, or has another engine. Returns the scratch rows written."""
        if not tree:
            guard.fill(self._scratch, 0)
            return [0]
        if len(self._scratch) < len(tree[0]):
            self._scratch = np.empty((len(tree[0]), self._store.words), np.int32)
        return guard.fill_tree(self._scratch, DraftTree(*tree))
