"""The ranks that run the same batch, and so must take the same decisions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


class Ranks:
    """Each method is a collective: every rank has to call it at the same point."""

    def __init__(self, groups: Sequence[Any] = ()) -> None:
        """`groups` are SGLang's `GroupCoordinator`s, whose product is one pipeline stage."""
        self._groups = [group for group in groups if group is not None and group.world_size > 1]
        self.shares_batch = bool(self._groups)
        self.leads = all(group.is_first_rank for group in self._groups)

    def highest_on_device(self, codes: torch.Tensor) -> None:
        """In place, in stream order, without waiting."""
        for group in self._groups:
            dist.all_reduce(codes, dist.ReduceOp.MAX, group.device_group)

    def highest(self, code: int) -> int:
        if not self._groups:
            return code
        held = torch.tensor([code], device="cpu")
        for group in self._groups:
            dist.all_reduce(held, dist.ReduceOp.MAX, group.cpu_group)
        return int(held)

    def broadcast(self, values: torch.Tensor) -> None:
        """Gives every rank the first rank's values, in place, on the CPU."""
        for group in self._groups:
            dist.broadcast(values, group.first_rank, group.cpu_group)

    def combine(self, value: T, merge: Callable[[list[T]], T]) -> T:
        for group in self._groups:
            values: list[Any] = [None] * group.world_size
            dist.all_gather_object(values, value, group.cpu_group)
            value = merge(values)
        return value
