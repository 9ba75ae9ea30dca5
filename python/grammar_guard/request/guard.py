"""One request's position in its constraint. Every matcher call goes through one `try` here."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from time import thread_time
from typing import Any, TypeVar

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError, as_guard_error
from grammar_guard.matcher.protocol import Bitmask, Matcher
from grammar_guard.request.closing import BudgetedMatcher
from grammar_guard.request.cpu_budget import MatchBudget, too_much_work
from grammar_guard.request.ending import EndRules
from grammar_guard.request.tree import DraftTree, walk_tree
from grammar_guard.settings import Settings
from grammar_guard_kernel import matcher as kernel

T = TypeVar("T")

Opening = Generator[int, None, Matcher]
"""Makes a matcher in slices, and yields the work that each took outside the automaton."""


class GuardedMatcher:
    """A matcher that knows how its request ends, and never raises.

    The first failure is kept in `error`, and the matcher is not called again. Nothing here ends
    the request: a failure may be this rank's alone, and all ranks have to act on it together.

    Once the automaton can take the request's tokens directly, as after its thinking, the native
    batch calls serve it. Its tokens then wait in `Store.queue`, and `error` is up to date only
    after `Store.flush`.

    `open_matcher` may give an `Opening`, which `prepare` then runs. With `may_wait`, a step that
    has too little work left for this request's mask skips it, and `prepare` goes on with that too.
    """

    def __init__(
        self,
        open_matcher: Callable[[], Matcher | Opening],
        ends: EndRules,
        settings: Settings,
        may_wait: bool = False,
    ) -> None:
        self.may_wait = may_wait
        self.is_skipped = False
        """Whether a step has skipped it, so that the tokens since then are not the reply's."""
        self.is_ready = True
        """False until `prepare` has done what its next step needs."""
        self.waited_work = 0
        """What `prepare` has spent on that so far."""
        self.mask_seconds = 0.0
        """What its last mask took, if that was not the batch call's."""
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
        self._opening: Opening | None = None
        self._skipped_at = 0
        self._guard(0, self._open, open_matcher)

    def native(self) -> kernel.Matcher | None:
        """None while the request thinks, after its end, and with another engine."""
        return self._native if self.handle >= 0 else None

    def accept(self, token: int) -> None:
        if self.handle >= 0 and token not in self.ends.ids:
            self._queue += self.handle, token
        elif self.end is None and not self.is_skipped:
            self._guard(0, self._accept, token)
        self.tokens.append(token)

    def skip(self) -> None:
        """Its row has no mask in this step."""
        self.is_skipped, self.handle, self._skipped_at = True, -1, len(self.tokens)

    def take_back(self, length: int) -> None:
        """Returns to the step that some rank skipped, where it had `length` tokens, and waits."""
        self._guard(0, lambda: None)  # So that its queued tokens have been heard of.
        error = self.error
        if error is not None and self.error_at + (error.cause is Cause.REJECTED_TOKEN) > length:
            # It came of a token that is now dropped, and the matchers stopped there.
            self.error = None
            del self.tokens[self.error_at :]
        if self.is_skipped:
            del self.tokens[self._skipped_at :]
        self.is_skipped, self.is_ready, self.waited_work = False, False, 0
        self.rollback(len(self.tokens) - length)

    def prepare(self, work: int, store: kernel.Store) -> int:
        """Spends about this much on what its next step needs. Returns the work that it took."""
        before, spent = store.work_done, 0
        while self._opening is not None and spent + store.work_done - before < work:
            spent += self._guard(None, self._go_on_opening) or 0
            self._opening = None if self.error else self._opening
        if self._opening is None:
            self.is_ready = True
            if self.handle >= 0 and self._native is not None:
                self.is_ready = not self._guard(None, self._native.prepare, work)
            else:
                spent += int(self.mask_seconds * limits.WORK_PER_SECOND)
        spent += store.work_done - before
        self.waited_work += spent
        return spent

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

    def _guard(self, masks: int | None, call: Callable[..., T], *args: Any) -> T | None:
        """The request is charged its time, less what that many masks earn, unless that is None."""
        try:
            if self._native is not None:
                self._native.store.flush()
            if self.error is not None:
                return None
            started = thread_time()
            result = call(*args)
            if masks is not None:
                self._charge(seconds := thread_time() - started, masks)
                self.mask_seconds = seconds if masks else self.mask_seconds
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an `Exception`.
            self._fail(error, len(self.tokens))
            return None
        return result

    def _on_report(
        self, outcome: kernel.Outcome, length: int, seconds: float, activity: kernel.Activity
    ) -> None:
        """Records what a native batch call reports for this request."""
        index = length + self._native_offset
        try:
            if outcome is kernel.Outcome.SLOW:
                self._charge(seconds, 0, activity)
            elif outcome is kernel.Outcome.WAITS:
                self.skip()
            elif outcome is kernel.Outcome.REJECTED:
                raise _rejected(self.tokens[index])
            else:
                raise (
                    too_much_work(activity) if outcome is outcome.TOO_MUCH_WORK else RuntimeError()
                )
        except Exception as error:
            self._fail(error, index)

    def _charge(self, seconds: float, masks: int, activity: kernel.Activity | None = None) -> None:
        # The batch calls report only the slow masks. The others still add to the budget.
        unreported = len(self.tokens) - self._charged_at if self._native else 0
        self._charged_at = len(self.tokens)
        self._budget.charge(seconds, max(masks, unreported), activity)

    def _fail(self, error: BaseException, index: int) -> None:
        if self.error is None:
            if isinstance(error, kernel.TooMuchWork):
                error = too_much_work(error.activity)
            self.error, self.error_at, self.handle = as_guard_error(error), index, -1

    def _open(self, open_matcher: Callable[[], Matcher | Opening]) -> None:
        if isinstance(opened := open_matcher(), Generator):
            self._opening, self.is_ready = opened, False
        else:
            self._start(opened)

    def _go_on_opening(self) -> int:
        assert self._opening is not None
        try:
            return next(self._opening)
        except StopIteration as done:
            self._opening = None
            self._start(done.value)
            return 0

    def _start(self, matcher: Matcher) -> None:
        self._outer = matcher
        self.budgeted = matcher if isinstance(matcher, BudgetedMatcher) else None
        self._join(0)

    def _join(self, length: int) -> None:
        """Hands the request to the batch calls, unless it thinks or an end id may also be text."""
        if self._native is None and not self.ends.textual and (native := self._outer.native()):
            native.join_batches(
                self.ends.offered, self.ends.wait(length), self._on_report, self.may_wait
            )
            self._native, self._queue = native, native.store.queue
            self._joined_at, self._native_offset = length, length - len(native)
        self.handle = (
            self._native.handle if self._native and self.end is None and not self.is_skipped else -1
        )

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
