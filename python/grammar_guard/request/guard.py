"""One request's position in its constraint. Every matcher call goes through one `try` here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import thread_time
from typing import Any, TypeVar

from grammar_guard.errors import Cause, GuardError, as_guard_error
from grammar_guard.matcher.protocol import Bitmask, Matcher
from grammar_guard.request.budget import MatchBudget, too_much_work
from grammar_guard.request.closing import BudgetedMatcher
from grammar_guard.request.ending import EndRules
from grammar_guard.request.tree import DraftTree, walk_tree
from grammar_guard.settings import Settings
from grammar_guard_kernel import matcher as kernel

T = TypeVar("T")


class GuardedMatcher:
    """A matcher that knows how its request ends, and never raises.

    The first failure is kept in `error`, and the matcher is not called again. Nothing here ends
    the request: a failure may be this rank's alone, and all ranks have to act on it together.

    Once the automaton can take the request's tokens directly, as after its thinking, the native
    batch calls serve it. Its tokens then wait in `Store.queue`, and `error` is up to date only
    after `Store.flush`.
    """

    def __init__(
        self, open_matcher: Callable[[], Matcher], ends: EndRules, settings: Settings
    ) -> None:
        self.ends = ends
        self.tokens: list[int] = []
        """Every token given to `accept`, also after the end or a failure."""
        self.end: int | None = None
        """The index in `tokens` of the one that ended the reply."""
        self.end_is_text = False
        """Whether that token is also the reply's last piece of text."""
        self.error: GuardError | None = None
        self.error_at = 0
        """The index of the first token that may be invalid because of `error`."""
        self.handle = -1
        """The native matcher's handle while the batch calls may serve it, and otherwise -1."""
        self.budgeted: BudgetedMatcher | None = None
        """Set under `close_in_budget`."""
        self._budget = MatchBudget(settings)
        self._charged_at = 0
        self._native: kernel.Matcher | None = None
        self._joined_at = 0  # From this index on, tokens go straight to `_native`.
        self._native_offset = 0  # Turns a count of its tokens into an index in `tokens`.
        self._guard(0, self._open, open_matcher)

    def native(self) -> kernel.Matcher | None:
        """None while the request thinks, after its end, and with another engine."""
        return self._native if self.handle >= 0 else None

    def accept(self, token: int) -> None:
        if self.handle >= 0 and token not in self.ends.ids:
            self._queue += self.handle, token
        elif self.end is None:
            self._guard(0, self._accept, token)
        self.tokens.append(token)

    def fail(self, error: GuardError) -> None:
        """Takes on a failure that the request met on another pipeline stage."""
        self._fail(error, len(self.tokens))

    def rollback(self, count: int) -> None:
        length = max(len(self.tokens) - count, 0)
        self._guard(0, self._rewind, self.fed, length)
        del self.tokens[length:]
        if self.end is not None and self.end >= length:
            self.end, self.end_is_text = None, False
        self._guard(0, self._join, length)

    def fill(self, mask: Bitmask, row: int) -> None:
        """Writes the next token's mask. After a failure the row holds nothing of use."""
        self._guard(1, self._fill, mask, row)

    def fill_tree(self, mask: Bitmask, tree: DraftTree) -> list[int]:
        """Writes the rows of the nodes that a legal path reaches, and returns those nodes."""

        def walk() -> list[int]:
            return walk_tree(self._matcher, self.ends, len(self.tokens), tree, mask)

        return self._guard(len(tree.tokens), walk) or []

    def answer(self, length: int, extra: Sequence[int] = ()) -> list[int] | None:
        """The answer, if the first `length` tokens followed by `extra` are a complete reply.

        The answer is the part of the reply that the constraint governs: not the reasoning.
        """
        return None if length > self.fed else self._guard(1, self._answer, length, extra)

    def was_narrowed(self, masks: int) -> bool:
        """Whether `close_in_budget` removed a token from one of the reply's first masks."""
        budgeted = self.budgeted
        return bool(budgeted and self._guard(masks, budgeted.was_narrowed, masks - self.fed))

    @property
    def _matcher(self) -> Matcher:
        return self._native or self._outer

    @property
    def fed(self) -> int:
        """How many of `tokens` the matchers hold."""
        return len(self.tokens) if self.end is None else self.end + self.end_is_text

    def _guard(self, masks: int, call: Callable[..., T], *args: Any) -> T | None:
        try:
            if self._native is not None:
                self._native.store.flush()
            if self.error is not None:
                return None
            started = thread_time()
            result = call(*args)
            self._charge(thread_time() - started, masks)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an `Exception`.
            self._fail(error, len(self.tokens))
            return None
        return result

    def _on_report(self, outcome: kernel.Outcome, length: int, seconds: float) -> None:
        """Records an error or a slow mask that a native batch call reports for this request."""
        index = length + self._native_offset
        try:
            if outcome is kernel.Outcome.REJECTED:
                raise _rejected(self.tokens[index])
            if outcome is not kernel.Outcome.SLOW:
                raise too_much_work() if outcome is outcome.TOO_MUCH_WORK else RuntimeError()
            self._charge(seconds, 0)
        except Exception as error:
            self._fail(error, index)

    def _charge(self, seconds: float, masks: int) -> None:
        # The batch calls report only the slow masks. The others still add to the budget.
        unreported = len(self.tokens) - self._charged_at if self._native else 0
        self._charged_at = len(self.tokens)
        self._budget.charge(seconds, max(masks, unreported))

    def _fail(self, error: BaseException, index: int) -> None:
        if self.error is None:
            error = too_much_work() if isinstance(error, kernel.TooMuchWork) else error
            self.error, self.error_at, self.handle = as_guard_error(error), index, -1

    def _open(self, open_matcher: Callable[[], Matcher]) -> None:
        self._outer = open_matcher()
        self.budgeted = self._outer if isinstance(self._outer, BudgetedMatcher) else None
        self._join(0)

    def _join(self, length: int) -> None:
        """Hands the request to the batch calls, unless it thinks or an end id may also be text."""
        if self._native is None and not self.ends.textual and (native := self._outer.native()):
            native.join_batches(self.ends.offered, self.ends.wait(length), self._on_report)
            self._native, self._queue = native, native.store.queue
            self._joined_at, self._native_offset = length, length - len(native)
        self.handle = self._native.handle if self._native and self.end is None else -1

    def _rewind(self, fed: int, length: int) -> None:
        """Takes the matchers back from `fed` tokens to `length`."""
        if self._native is not None and length < self._joined_at:
            self._native.rollback(fed - self._joined_at)
            self._native, self.handle, fed = None, -1, self._joined_at
        if fed > length:
            self._matcher.rollback(fed - length)

    def _fill(self, mask: Bitmask, row: int) -> None:
        if self._matcher.fill(mask, row):
            self.ends.offer(mask[row], len(self.tokens))

    def _accept(self, token: int) -> None:
        taken, ended = self.ends.step(self._matcher, token, len(self.tokens))
        if not (taken or ended):
            raise _rejected(token)
        if ended:
            self.end, self.end_is_text, self.handle = len(self.tokens), taken, -1
        else:
            self._join(len(self.tokens) + 1)

    def _answer(self, length: int, extra: Sequence[int]) -> list[int] | None:
        fed = self.fed
        self._rewind(fed, length)
        matcher, taken, answer = self._matcher, 0, None
        while taken < len(extra) and matcher.accept(extra[taken]):
            taken += 1
        if taken == len(extra) and matcher.is_complete():
            answer = self._outer.answer
            if answer is None:
                answer = [*self.tokens[:length], *extra]
            elif self._native is not None:
                answer = [*answer, *self.tokens[self._joined_at : length], *extra]
            else:
                answer = list(answer)
        if taken:
            matcher.rollback(taken)
        if not all(map(matcher.accept, self.tokens[length:fed])):
            raise RuntimeError("the matcher refused a token that it had taken before")
        self._join(fed)
        return answer


def _rejected(token: int) -> GuardError:
    detail = f"token {token} was sampled where the constraint does not allow it"
    return GuardError(Cause.REJECTED_TOKEN, detail)
