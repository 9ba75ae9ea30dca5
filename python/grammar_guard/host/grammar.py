"""The objects that SGLang finds in `req.grammar`."""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject

import grammar_guard_kernel as kernel
from grammar_guard.constraints.forms import Constraint
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.report import Measured
from grammar_guard.request.stops import StopScanner


def apply_stock_kernel(logits: torch.Tensor, bitmask: torch.Tensor) -> None:
    from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend

    XGrammarGrammarBackend.apply_vocab_mask(logits, bitmask)


class MaskOperations:
    """For the workers that build a mask themselves, row by row."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        return torch.full(
            (batch_size, (vocab_size + 31) // 32), -1, dtype=torch.int32, device="cpu"
        )

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return vocab_mask.to(device)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        if kernel.supports(logits.device):
            kernel.apply_token_bitmask(logits, vocab_mask)
        else:
            apply_stock_kernel(logits, vocab_mask)


class PendingGrammar(BaseGrammarObject):
    """Stands for a constraint until `admission` has it compiled."""

    def __init__(self, constraint: Constraint) -> None:
        super().__init__()
        self.constraint = constraint


class RequestGrammar(MaskOperations, BaseGrammarObject):
    """No method raises. A failure waits in `guard` until the ranks act on it."""

    def __init__(
        self,
        guard: GuardedMatcher,
        constraint: Constraint | None,
        *,
        stops: StopScanner | None = None,
        check: bytes | None = None,
        hides_end: bool = False,
    ) -> None:
        super().__init__()
        self.guard = guard
        self.constraint = constraint
        """None for a plain request with bad words or strict thinking. SGLang's rules end it."""
        self.stops = stops
        self.check = check
        self.hides_end = hides_end
        """Whether a control token that ends the reply has to be left out of it."""
        self.is_counted = False
        """Whether the metrics have its finish reason."""
        self.measured = Measured() if guard.rules.reports else None
        self.unchecked: bytes | None = None
        """The finished answer, until it goes to its final check."""
        self.current_token: int | None = None
        """Disaggregated decode takes None to mean that the prefill's token is still to be given."""
        self._given = 0

    def accept_token(self, token: int) -> None:
        # SGLang gives a token before or after its finish check, which may have fed it already.
        if self._given == len(self.guard.tokens):
            self.guard.accept(token)
        self._given += 1
        self.current_token = token

    def rollback(self, k: int) -> None:
        self._given = max(self._given - k, 0)
        self.guard.rollback(len(self.guard.tokens) - self._given)
        self.current_token = self.guard.tokens[-1] if self._given else None

    def take_back(self, length: int) -> None:
        """Drops the tokens of a step that had no mask for it, and those after."""
        self.guard.take_back(length)
        self._given, self.finished = length, False

    def restart(self) -> None:
        self.rollback(self._given)
        if self.stops is not None:
            self.stops.restart()

    def is_terminated(self) -> bool:
        return self.guard.end is not None and self.guard.end < self._given

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self.guard.fill(vocab_mask.numpy(), idx)
        if self.guard.error is not None:
            vocab_mask[idx] = -1


def guard_of(req: Any) -> GuardedMatcher | None:
    return req.grammar.guard if isinstance(req.grammar, RequestGrammar) else None
