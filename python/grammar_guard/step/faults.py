"""What went wrong with each row of one step, kept on the device until the tokens are read.

Under overlap a sampled token feeds the next forward pass before the host has seen it. So a faulty
row is made to yield a harmless token, and a code that travels beside the tokens says so.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

import grammar_guard_kernel as kernel
from grammar_guard.errors import Cause
from grammar_guard.step.batch import BatchMask
from grammar_guard.step.measures import new_measures
from grammar_guard_kernel.measures import Measures
from grammar_guard_kernel.ops import mask_and_measure

# Ranks agree on the highest code.
_CAUSES = {kernel.EMPTY: Cause.DEAD_END, kernel.NOT_FINITE: Cause.BAD_LOGITS}
_CAUSES |= dict(enumerate((c for c in Cause if c not in _CAUSES.values()), max(_CAUSES) + 1))
_CODES = {cause: code for code, cause in _CAUSES.items()}
# The step is taken again, so a fault that this hides comes up again.
_SKIPPED = max(_CAUSES) + 1

# Wins an argmax, and stays finite when divided by SGLang's lowest temperature.
_CERTAIN = 1e30


def code_of(cause: Cause | None) -> int:
    return 0 if cause is None else _CODES[cause]


def cause_of(code: int) -> Cause | None:
    return _CAUSES.get(code)


class Fault(NamedTuple):
    offset: int
    """The index of the first faulty token, among those that this step gives the request."""
    cause: Cause


class StepFaults:
    """No method but `read` waits for the device."""

    def __init__(self) -> None:
        self.status: torch.Tensor | None = None
        """A code for each logits row."""
        self.by_token: torch.Tensor | None = None
        """A code for each token that a request gains, as `[requests, tokens]`."""
        self.measures: Measures | None = None
        """Set while the step is under way, if a request wants a report."""
        self.measured: torch.Tensor | None = None
        """What `Measures.of_tokens` gives for the tokens of `by_token`."""
        self._on_host: list[torch.Tensor] = []
        self._copied: Any = None

    def screen(self, logits: torch.Tensor) -> None:
        """Finds the rows that cannot be sampled from, and makes them safe."""
        self.status = kernel.screen_logits(logits, status=self.status)

    def apply(
        self,
        mask: BatchMask,
        logits: torch.Tensor,
        apply_elsewhere: Callable[[torch.Tensor, torch.Tensor], None],
    ) -> None:
        """`apply_elsewhere(logits, bitmask)` serves devices that the kernel does not."""
        self.status = self.by_token = None
        if mask.failed or mask.skipped:
            codes = torch.zeros(len(logits), dtype=torch.int32, device="cpu")
            for row, cause in mask.failed.items():
                codes[row] = code_of(cause)
            codes[mask.skipped] = _SKIPPED
            self.status = codes.to(logits.device)
        numbers = mask.numbers
        if len(numbers) < len(logits):  # Rows that pad the batch.
            numbers = torch.nn.functional.pad(numbers, (0, len(logits) - len(numbers)), value=-1)
        self.measures = new_measures(mask.measured, logits) if mask.measured else None
        if self.measures is not None:
            self.status = mask_and_measure(logits, mask.pool, numbers, self.status, self.measures)
        elif kernel.supports(logits.device):
            self.status = kernel.mask_and_screen(logits, mask.pool, numbers, self.status)
        else:
            self.screen(logits)  # First, since the mask would hide a NaN in a masked column.
            rows = mask.pool[numbers.long()].masked_fill_(numbers[:, None] < 0, -1)
            apply_elsewhere(logits, rows)

    def force_faulty_rows(self, logits: torch.Tensor) -> None:
        """Makes a row that is faulty on any rank yield token 0 here, as it does there."""
        assert self.status is not None
        logits[:, 0].masked_fill_(self.status != 0, min(_CERTAIN, torch.finfo(logits.dtype).max))

    def measure(self, rows: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor | None:
        """`tokens` has an id for each logits row, and `rows` is each request's path among those."""
        measures, self.measures = self.measures, None
        return None if measures is None else measures.of_tokens(rows, tokens.view(-1)[rows])

    def conclude(self, by_token: torch.Tensor, measured: torch.Tensor | None = None) -> None:
        """Starts the copy to the host."""
        self.by_token, self.measured = by_token, measured
        self._on_host = [each for each in (by_token, measured) if each is not None]
        if by_token.device.type == "cuda":
            self._on_host = [
                torch.empty(each.shape, dtype=each.dtype, pin_memory=True).copy_(each, True)
                for each in self._on_host
            ]
            self._copied = torch.cuda.Event()
            self._copied.record()

    def read_measured(self) -> Iterable[NDArray[np.float32]]:
        """By request, after `read`."""
        return () if self.measured is None else self._on_host[1].cpu().numpy()

    def read(self) -> tuple[dict[int, Fault], list[int]]:
        """By their places in the batch: each request's first fault, and those that were skipped."""
        if not self._on_host:
            return {}, []
        if self._copied is not None:
            self._copied.synchronize()
        codes = self._on_host[0].cpu().numpy()
        if not codes.any():
            return {}, []
        first, is_skipped = (codes != 0).argmax(axis=1), codes[:, 0] == _SKIPPED
        faults = {
            int(row): Fault(int(first[row]), _CAUSES[int(codes[row, first[row]])])
            for row in np.flatnonzero(codes.any(axis=1) & ~is_skipped)
        }
        return faults, np.flatnonzero(is_skipped).tolist()


def repair_ids(ids: torch.Tensor, vocab_size: int, status: torch.Tensor) -> None:
    """Moves each id into the vocabulary. Where one was outside, says so in `status`."""
    inside = ids.clamp(0, vocab_size - 1)
    status.masked_fill_((inside != ids).view(status.shape), code_of(Cause.BAD_TOKEN_ID))
    ids.copy_(inside)
