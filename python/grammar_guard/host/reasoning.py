"""SGLang's reasoning wrap, presented as a matcher.

The wrap decides when thinking ends and applies strict thinking and budgets. It sits between the
guard and the engine, so that a failure inside it ends one request like any other.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject

from grammar_guard.constraints.forms import Constraint
from grammar_guard.matcher.protocol import Bitmask, Compiled, Matcher
from grammar_guard.request.bits import TokenBits
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel import matcher as kernel


class _Rejected(Exception):
    pass


class Answer(BaseGrammarObject):
    """The part of a reply that the constraint governs, as the object that SGLang wraps."""

    def __init__(self, constraint: Constraint) -> None:
        super().__init__()
        self.constraint = constraint
        self.tokens: list[int] = []
        self.was_complete: bool | None = None
        """What the last fill found."""

    def bind(self, compiled: Compiled) -> Answer:
        self._compiled = compiled
        self.matcher = compiled.matcher()
        return self

    def accept_token(self, token: int) -> None:
        if not self.matcher.accept(token):
            raise _Rejected
        self.tokens.append(token)

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        before = len(self.tokens)
        try:
            for token in tokens:
                self.accept_token(token)
        except _Rejected:
            self.rollback(len(self.tokens) - before)
            return False
        return True

    def rollback(self, k: int) -> None:
        if k:
            self.matcher.rollback(k)
            del self.tokens[-k:]

    def fill_vocab_mask(self, vocab_mask: Bitmask, idx: int) -> None:
        self.was_complete = self.matcher.fill(vocab_mask, idx)

    def copy(self) -> Answer:
        return Answer(self.constraint).bind(self._compiled)


class ReasoningMatcher(Matcher):
    """`wrap.grammar` is a bound `Answer`, or None for a plain request under strict thinking."""

    def __init__(self, wrap: Any, vocab: Vocabulary, end_ids: frozenset[int]) -> None:
        self._wrap = wrap
        self._answer: Answer | None = wrap.grammar
        # Thinking is free text that may use control tokens. It may not end the request, though,
        # unless an empty answer would do.
        markers = frozenset((*wrap.think_end_ids, *getattr(wrap, "tool_start_ids", ())))
        self._never_thought = _never_thought(vocab, end_ids, markers)
        self._silent_ends = frozenset(t for t in end_ids - markers if not vocab.is_text(t))

    @property
    def answer(self) -> list[int]:
        return [] if self._answer is None else self._answer.tokens

    @property
    def thinking_is_over(self) -> bool:
        """For good: from here on, every token goes to the answer's own matcher."""
        return type(self._wrap) is ReasonerGrammarObject and self._wrap._is_generation()

    @property
    def end_of_thinking(self) -> Sequence[int]:
        wrap = self._wrap
        return wrap.think_end_ids[wrap._matched_think_end_tokens :] if wrap._is_thinking() else ()

    def native(self) -> kernel.Matcher | None:
        return self._answer.matcher.native() if self._answer and self.thinking_is_over else None

    def fill(self, mask: Bitmask, row: int) -> bool:
        answer = self._answer
        mask[row] = -1
        if answer is None:
            self._wrap.fill_vocab_mask(mask, row)
            return False
        answer.was_complete = None
        self._wrap.fill_vocab_mask(mask, row)
        if answer.was_complete is not None:
            return answer.was_complete
        self._never_thought.forbid(mask[row])
        return self._wrap._can_think_more() and self.is_complete()

    def accept(self, token: int) -> bool:
        if self._answer is not None and token in self._silent_ends:
            return False
        try:
            self._wrap.accept_token(token)
        except _Rejected:
            return False
        return True

    def rollback(self, count: int) -> None:
        self._wrap.rollback(count)

    def is_complete(self) -> bool:
        return self._answer is not None and self._answer.matcher.is_complete()


def set_token_filter(
    mask: Bitmask,
    token_ids: Sequence[int],
    batch_idx: int,
    is_allowed: bool = True,
    reset_vocab_mask: bool = True,
) -> None:
    """The backend method by which the wrap allows or forbids tokens in one row."""
    row, bits = mask[batch_idx], _bits(tuple(token_ids))
    if reset_vocab_mask:
        row[:] = 0 if is_allowed else -1
    if is_allowed:
        bits.allow(row)
    else:
        bits.forbid(row)


_bits = functools.lru_cache(maxsize=64)(TokenBits)


@functools.lru_cache(maxsize=64)
def _never_thought(
    vocab: Vocabulary, end_ids: frozenset[int], markers: frozenset[int]
) -> TokenBits:
    silent_ends = {token for token in end_ids if not vocab.is_text(token)}
    return TokenBits((vocab.padding | vocab.reserved | vocab.end_ids | silent_ends) - markers)
