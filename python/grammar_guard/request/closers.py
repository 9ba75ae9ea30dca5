"""*Closers*: end ids whose text ends a grammar, as `<|call|>` ends a gpt-oss tool call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from grammar_guard.matcher.protocol import Bitmask, Matcher
from grammar_guard.request.bits import TokenBits, is_allowed
from grammar_guard.vocab import Vocabulary


def find_closers(vocab: Vocabulary, constraint: str) -> frozenset[int]:
    spellings = {token: vocab.pieces[token].decode(errors="replace") for token in vocab.end_ids}
    return frozenset(token for token, text in spellings.items() if text and text in constraint)


class ClosingMatcher(Matcher):
    """Takes a closer in place of its spelling, where that completes the grammar."""

    def __init__(self, matcher: Matcher, vocab: Vocabulary, closers: Iterable[int]) -> None:
        self._matcher = matcher
        self._spellings = {token: vocab.spell(vocab.pieces[token]) for token in closers}
        self._closed_by: list[int] = []

    @property
    def answer(self) -> list[int] | None:
        return self._matcher.answer

    @property
    def end_of_thinking(self) -> Sequence[int]:
        return self._matcher.end_of_thinking

    def tokens_into_answer(self) -> Sequence[int]:
        return self._matcher.tokens_into_answer()

    def fill(self, mask: Bitmask, row: int) -> bool:
        complete = self._matcher.fill(mask, row)
        for token, spelling in self._spellings.items():
            if not complete and is_allowed(mask[row], spelling[0]) and self.accept(token):
                self.rollback(1)
                TokenBits([token]).allow(mask[row])
        return complete

    def accept(self, token: int) -> bool:
        matcher, spelling = self._matcher, self._spellings.get(token)
        if spelling is None:
            return matcher.accept(token)
        taken = 0
        while taken < len(spelling) and matcher.accept(spelling[taken]):
            taken += 1
        if taken == len(spelling) and matcher.is_complete():
            self._closed_by = spelling
            return True
        if taken:
            matcher.rollback(taken)
        return False

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count + max(len(self._closed_by) - 1, 0))
        self._closed_by = []

    def is_complete(self) -> bool:
        return self._matcher.is_complete()
