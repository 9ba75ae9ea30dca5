"""The masks for one step of a batch: a number for each logits row, and the pool that it names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from grammar_guard import limits
from grammar_guard.errors import Cause
from grammar_guard.request.guard import GuardedMatcher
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
    measured: Sequence[int] = ()
    """The logits rows of the requests that want a report."""


class MaskBuilder:
    def __init__(self, store: kernel.Store) -> None:
        self.step_work = 0
        """The bound on the step under way, or 0 where none of its requests can wait."""
        self.has_reports = False
        """Whether any request has wanted a report, so that each batch is searched for them."""
        self._store = store
        self._pool: DevicePool | None = None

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
        except Exception as error:  # No one request's, since the call reports those.
            pool.numbers[:count] = -1
            for guard in filter(None, batch):
                guard.fail(error)
        failed, skipped = {}, []
        for index, unserved in enumerate(batch):
            if unserved is None or unserved.handle >= 0 or unserved.end is not None:
                continue
            row = index * width
            pool.numbers[row : row + width] = -1
            if unserved.error is not None:
                failed[row] = unserved.error.cause
            else:
                skipped.append(row)
        reporting = enumerate(batch if self.has_reports else ())
        firsts = (index * width for index, guard in reporting if guard and guard.rules.reports)
        measured = [row for first in firsts for row in range(first, first + width)]
        return BatchMask(pool.masks, pool.send(count), failed, skipped, measured)
