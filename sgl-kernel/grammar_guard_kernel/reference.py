"""The kernels in plain torch: what the others must equal, and the fallback on any device."""

from __future__ import annotations

import math

import torch

from grammar_guard_kernel.measures import Measures
from grammar_guard_kernel.status import EMPTY, NOT_FINITE


class TorchKernel:
    name = "torch"

    def apply(
        self,
        logits: torch.Tensor,
        bitmask: torch.Tensor,
        rows: torch.Tensor | None,
        status: torch.Tensor | None,
    ) -> torch.Tensor:
        status = new_status(logits) if status is None else status
        chosen = slice(None) if rows is None else rows.long()
        values = logits[chosen]
        values.masked_fill_(~_unpack(bitmask, logits.shape[1]), -math.inf)
        empty = (values == -math.inf).all(dim=1)
        values[:, 0].masked_fill_(empty, 0.0)
        if rows is not None:
            logits[chosen] = values
        status[chosen] = status[chosen].masked_fill(empty & (status[chosen] == 0), EMPTY)
        return status

    def screen(self, logits: torch.Tensor, status: torch.Tensor | None) -> torch.Tensor:
        status = new_status(logits) if status is None else status
        highest = logits.amax(dim=1)  # NaN wherever the row has one.
        broken = ~highest.isfinite()
        logits.masked_fill_(broken[:, None], -math.inf)
        logits[:, 0].masked_fill_(broken, 0.0)
        status.masked_fill_((highest == -math.inf) & (status == 0), EMPTY)
        return status.masked_fill_(broken & (status == 0), NOT_FINITE)

    def mask_and_screen(
        self,
        logits: torch.Tensor,
        pool: torch.Tensor,
        numbers: torch.Tensor,
        status: torch.Tensor | None,
        measures: Measures | None = None,
    ) -> torch.Tensor:
        status = self.screen(logits, status)
        bitmask = pool.new_zeros((len(logits), -(-logits.shape[1] // 32)))
        if len(pool):
            chosen = pool[numbers.clamp(0, len(pool) - 1).long(), : bitmask.shape[1]]
            bitmask[:, : chosen.shape[1]] = chosen * (numbers < len(pool))[:, None]
        bitmask.masked_fill_(numbers[:, None] < 0, -1)
        if measures is not None:
            _measure(logits.float(), _unpack(bitmask, logits.shape[1]), measures)
        return self.apply(logits, bitmask, None, status)


def _measure(values: torch.Tensor, allowed: torch.Tensor, out: Measures) -> None:
    peak = values.amax(dim=1)
    weights = (values - peak[:, None]).exp()
    allowed_peak = values.masked_fill(~allowed, -math.inf).amax(dim=1)
    sums = peak, weights.sum(dim=1), allowed_peak, (weights * allowed).sum(dim=1)
    out.sums.copy_(torch.stack(sums, dim=1))
    slots = torch.arange(len(out.kept), device=values.device)
    out.kept.copy_(values[(out.slots == slots[:, None]).int().argmax(dim=1)])


def new_status(logits: torch.Tensor) -> torch.Tensor:
    return torch.zeros(logits.shape[0], dtype=torch.int32, device=logits.device)


def _unpack(bitmask: torch.Tensor, width: int) -> torch.Tensor:
    shifts = torch.arange(32, dtype=torch.int32, device=bitmask.device)
    bits = ((bitmask[:, :, None] >> shifts) & 1).flatten(1)[:, :width]
    allowed = torch.zeros(bitmask.shape[0], width, dtype=torch.bool, device=bitmask.device)
    allowed[:, : bits.shape[1]] = bits
    return allowed
