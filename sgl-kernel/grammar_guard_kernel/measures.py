"""What the pass that masks can also find out about a row: how much of it the mask took away."""

from __future__ import annotations

from typing import NamedTuple

import torch


class Measures(NamedTuple):
    """A row is measured if it has a slot and a mask. A faulty row's results mean nothing."""

    slots: torch.Tensor
    """int32. For each logits row, its row of `kept`, or -1."""
    sums: torch.Tensor
    """float32 `[logits rows, 4]`, before the mask: the highest logit, the sum of
    `exp(logit - highest)`, the highest allowed logit, and the allowed part of that sum."""
    kept: torch.Tensor
    """float32 `[slots, vocabulary]`. A copy of the allowed logits, which a sampler overwrites."""

    def of_tokens(self, rows: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """For the token that each of these rows gave, in a new last dimension: its log probability
        before the mask, the share that the mask left, and 1 if it removed the likeliest token.
        """
        peak, total, allowed_peak, allowed_total = self.sums[rows].unbind(-1)
        logit = self.kept[self.slots[rows].long(), tokens.long()]
        found = (logit - peak - total.log(), allowed_total / total, (allowed_peak < peak).float())
        return torch.stack(found, dim=-1)
