"""A matcher for a reply that starts with thinking.

The *wrap* is SGLang's `ReasonerGrammarObject`, which applies strict thinking and thinking budgets.
It sits between `GuardedMatcher` and the engine, so a failure inside it ends only one request.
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
from grammar_guard.request.thinking import is_spelt, thinking_ends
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


def reasoning_matcher(wrap: Any, vocab: Vocabulary, end_ids: frozenset[int]) -> ReasoningMatcher:
    """`wrap.grammar` is a bound `Answer`, or None for a plain request under strict thinking."""
    is_usual = type(wrap) is ReasonerGrammarObject and not wrap.reasoning_in_grammar
    by_text = is_usual and wrap.grammar is not None and not wrap._is_generation()
    by_text = by_text and is_spelt(vocab, _marker_ids(wrap))
    return (TextReasoningMatcher if by_text else ReasoningMatcher)(wrap, vocab, end_ids)


class ReasoningMatcher(Matcher):
    """The wrap decides, by token ids, where the thinking ends."""

    def __init__(self, wrap: Any, vocab: Vocabulary, end_ids: frozenset[int]) -> None:
        self._wrap = wrap
        self._answer: Answer | None = wrap.grammar
        # Thinking is free text that may use control tokens. It may not end the request, though,
        # unless an empty answer would do.
        markers = frozenset(_marker_ids(wrap))
        self._banned_in_thinking = _banned_in_thinking(vocab, end_ids, markers)
        self._silent_ends = frozenset(t for t in end_ids - markers if not vocab.is_text(t))

    @property
    def answer(self) -> list[int]:
        return [] if self._answer is None else self._answer.tokens

    @property
    def thinking_is_over(self) -> bool:
        """Once true, every later token goes to the answer's own matcher."""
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
        self._banned_in_thinking.forbid(mask[row])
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


class TextReasoningMatcher(ReasoningMatcher):
    """The thinking ends where its text does, however it is tokenized, as for a reasoning parser.

    The wrap sees only the tokens of the thinking. `api/thinking.py` splits the text by this rule.
    """

    _answer: Answer

    def __init__(self, wrap: Any, vocab: Vocabulary, end_ids: frozenset[int]) -> None:
        super().__init__(wrap, vocab, end_ids)
        wrap.grammar = None
        self._vocab = vocab
        self._ends = thinking_ends(vocab, wrap.think_end_ids, wrap.tool_start)
        self._opener = wrap.think_start_id if getattr(wrap, "_awaits_opener", False) else None
        """The token with which the model may start to think. Any other starts the answer."""
        self._partials = [b""]
        """At the start and after each token of the thinking, the start of a marker at its end."""
        self._answer_length: int | None = None
        """The tokens since the one that ended the thinking. None until then."""
        self._bad_endings: dict[bytes, TokenBits] = {}

    @property
    def thinking_is_over(self) -> bool:
        return self._answer_length is not None

    @property
    def end_of_thinking(self) -> Sequence[int]:
        return () if self.thinking_is_over else super().end_of_thinking

    def fill(self, mask: Bitmask, row: int) -> bool:
        if self.thinking_is_over:
            return self._answer.matcher.fill(mask, row)
        if self._may_skip_thinking:
            is_complete = self._answer.matcher.fill(mask, row)
            _bits((self._opener,)).allow(mask[row])
            return is_complete
        mask[row] = -1
        self._wrap.fill_vocab_mask(mask, row)
        self._banned_in_thinking.forbid(mask[row])
        self._bad_endings_after(self._partials[-1]).forbid(mask[row])
        return self._wrap._can_think_more() and self.is_complete()

    def accept(self, token: int) -> bool:
        if token in self._silent_ends:
            return False
        if self._answer_length is not None:
            is_taken = self._answer.try_accept_tokens([token])
            self._answer_length += is_taken
            return is_taken
        partial, start = self._partials[-1], None
        if self._may_skip_thinking and token != self._opener:
            start = [token]
        elif (text := self._ends.answer_start(partial, token)) is not None:
            start = self._spell(text, token)
        if start is not None:
            if not self._answer.try_accept_tokens(start):
                return False
            self._answer_length = 0
        self._partials.append(self._ends.partial(partial + self._vocab.pieces[token]))
        self._wrap.accept_token(token)
        return True

    def rollback(self, count: int) -> None:
        if self._answer_length is not None:
            if count <= self._answer_length:
                self._answer.rollback(count)
                self._answer_length -= count
                return
            self._answer.rollback(len(self._answer.tokens))
            count, self._answer_length = count - self._answer_length, None
        del self._partials[len(self._partials) - count :]
        self._wrap.rollback(count)

    @property
    def _may_skip_thinking(self) -> bool:
        return self._opener is not None and len(self._partials) == 1

    def tokens_into_answer(self) -> Sequence[int]:
        return [token for token, text in self._ends.endings(self._partials[-1]) if text]

    def _bad_endings_after(self, partial: bytes) -> TokenBits:
        """The tokens that would end the thinking and start the answer with invalid text."""
        if partial not in self._bad_endings:
            bad_endings = []
            for token, text in self._ends.endings(partial):
                start = self._spell(text, token)
                if self._answer.try_accept_tokens(start):
                    self._answer.rollback(len(start))
                else:
                    bad_endings.append(token)
            self._bad_endings[partial] = TokenBits(bad_endings)
        return self._bad_endings[partial]

    def _spell(self, text: bytes, token: int) -> list[int]:
        return [token] if text == self._vocab.pieces[token] else self._vocab.spell(text)


def _marker_ids(wrap: Any) -> tuple[int, ...]:
    return (*wrap.think_end_ids, *getattr(wrap, "tool_start_ids", ()))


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
def _banned_in_thinking(
    vocab: Vocabulary, end_ids: frozenset[int], markers: frozenset[int]
) -> TokenBits:
    silent_ends = {token for token in end_ids if not vocab.is_text(token)}
    return TokenBits((vocab.padding | vocab.reserved | vocab.end_ids | silent_ends) - markers)
