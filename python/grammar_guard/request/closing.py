"""`close_in_budget`: masks force a reply to be complete before `max_new_tokens` runs out.

The automaton narrows the answer's masks. This module also counts the thinking, and ends it in time.
"""

from __future__ import annotations

from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.protocol import Bitmask, Matcher
from grammar_guard.request.bits import TokenBits, is_allowed
from grammar_guard_kernel import matcher as kernel


class BudgetedMatcher(Matcher):
    """`reply` follows the whole reply, and `answer` is the automaton that it ends in."""

    def __init__(self, reply: Matcher, answer: kernel.Matcher, budget: int) -> None:
        self._reply, self._answer, self._budget = reply, answer, budget
        self._length = 0
        self._thought = 0  # How many of those tokens came while it was thinking.
        need = len(reply.end_of_thinking) + answer.need()
        if need > budget:
            detail = f"the shortest reply takes {need} tokens, and the request allows {budget}"
            raise GuardError(Cause.UNSATISFIABLE, f"close_in_budget: {detail}")
        self._free_thinking = budget - need
        self._narrowed_at = self._free_thinking  # The first mask of the thinking to lose a token.
        answer.set_budget(budget)

    @property
    def answer(self) -> list[int] | None:
        return self._reply.answer

    def native(self) -> kernel.Matcher | None:
        return self._reply.native()

    def fill(self, mask: Bitmask, row: int) -> bool:
        complete = self._reply.fill(mask, row)
        if not (marker := self._reply.end_of_thinking):
            return complete
        if self._length < self._free_thinking:
            for token in self._reply.tokens_into_answer():
                if is_allowed(mask[row], token) and not self._leaves_time(token):
                    TokenBits([token]).forbid(mask[row])
                    self._narrowed_at = min(self._narrowed_at, self._length)
            return complete
        if not is_allowed(mask[row], marker[0]):  # It has not begun to think, and now may not.
            return self._answer.fill(mask, row)
        mask[row] = 0
        TokenBits(marker[:1]).allow(mask[row])
        return False

    def accept(self, token: int) -> bool:
        was_thinking = bool(self._reply.end_of_thinking)
        if not self._reply.accept(token):
            return False
        self._length += 1
        if was_thinking:
            self._set_thought(self._length)
        return True

    def rollback(self, count: int) -> None:
        self._reply.rollback(count)
        self._length -= count
        if self._length < self._narrowed_at:
            self._narrowed_at = self._free_thinking
        if self._length < self._thought:
            self._set_thought(self._length)

    def is_complete(self) -> bool:
        return self._reply.is_complete()

    def was_narrowed(self, ahead: int) -> bool:
        """Whether the budget removed a token from one of the reply's masks.

        `ahead` is the number of masks that the reply has had, less the tokens that the matchers
        hold.
        """
        if self._thought > self._narrowed_at:
            return True
        return self._answer.was_narrowed(max(len(self._answer) + ahead, 0))

    def _leaves_time(self, token: int) -> bool:
        if not self._reply.accept(token):
            return True
        need = self._answer.need()
        self._reply.rollback(1)
        return need < self._budget - self._length

    def _set_thought(self, count: int) -> None:
        self._thought = count
        self._answer.set_budget(self._budget - count)
