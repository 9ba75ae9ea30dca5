"""One request's position in its reply. Every call of its matcher goes through one `try` here."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from time import thread_time
from typing import TypeVar

from grammar_guard.errors import Cause, GuardError, as_guard_error
from grammar_guard.request.cpu_budget import MatchBudget, too_much_work
from grammar_guard.request.opening import Opening, ReplyRules
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel.matcher import Activity, Bitmask, Matcher, Outcome, Store, TooMuchWork

T = TypeVar("T")


class GuardedMatcher:
    """A native matcher that never raises.

    The first failure is kept in `error`, and the matcher is not called again. Nothing here ends
    the request: a failure may be this rank's alone, and all ranks have to act on it together.

    Its tokens wait in `Store.queue` for the batch's call, so `error` is up to date only after
    `Store.flush`.
    """

    def __init__(
        self,
        new_matcher: Callable[[], Matcher],
        rules: ReplyRules,
        vocab: Vocabulary,
        settings: Settings,
    ) -> None:
        self.rules = rules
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
        """The matcher's handle while the batch calls should serve it, and otherwise -1."""
        self.is_skipped = False
        """Whether a step has skipped it, so that the tokens since then are not the reply's."""
        self.is_ready = rules.is_quick
        """False until `prepare` has done what its next step needs."""
        self.waited_work = 0
        """What `prepare` has spent on that so far."""
        self.matcher: Matcher | None = None
        self._opening: Opening | None = rules.open(new_matcher, vocab)
        self._end_ids = rules.ends.ids
        self._cpu_budget = MatchBudget(settings)
        self._charged_at = 0
        if self.is_ready:
            self._go_on_opening()

    def accept(self, token: int) -> None:
        self.tokens.append(token)
        if self.handle >= 0:
            self._store.queue += self.handle, token
            if token in self._end_ids:
                self._store.flush()  # So that `end` is up to date.

    def rollback(self, count: int) -> None:
        length = max(len(self.tokens) - count, 0)
        self._guard(0, lambda matcher: matcher.rollback(max(matcher.length - length, 0)))
        del self.tokens[length:]
        if self.end is not None and self.end >= length:
            self.end, self.end_is_text = None, False
        self._update_handle()

    def take_back(self, length: int) -> None:
        """Returns to the step that some rank skipped, where it had `length` tokens, and waits."""
        self._store.flush()
        error = self.error
        if error is not None and self.error_at + (error.cause is Cause.REJECTED_TOKEN) > length:
            self.error = None  # It came of a token that is now dropped.
        self.is_skipped, self.is_ready, self.waited_work = False, False, 0
        self.rollback(len(self.tokens) - length)

    def prepare(self, store: Store, work: int = sys.maxsize) -> int:
        """Spends about this much on what its next step needs. Returns the work that it took."""
        before, spent = store.work_done, 0
        while self._opening is not None and spent + store.work_done - before < work:
            if (taken := self._go_on_opening()) is None:
                break
            spent += taken
        if self._opening is None:
            self.is_ready = not self._guard(None, lambda matcher: matcher.prepare(work))
        spent += store.work_done - before
        self.waited_work += spent
        return spent

    def fill(self, mask: Bitmask, row: int) -> None:
        """Writes the next token's mask. After a failure the row holds nothing of use."""
        self._guard(1, lambda matcher: matcher.fill(mask, row))

    def answer(self, length: int, extra: Sequence[int] = ()) -> bytes | None:
        """The answer, if the first `length` tokens followed by `extra` are a complete reply.

        The answer is the part of the reply that the constraint governs: not the thinking.
        """
        return self._guard(1, lambda matcher: matcher.answer(length, extra))

    def answer_so_far(self, length: int) -> bytes:
        return self._guard(1, lambda matcher: matcher.answer_so_far(length)) or b""

    def was_narrowed(self, masks: int) -> bool:
        """Whether `close_in_budget` removed a token from one of the reply's first masks."""
        return bool(self._guard(1, lambda matcher: matcher.was_narrowed(masks)))

    def fail(self, error: BaseException, index: int | None = None) -> None:
        if self.error is None:
            error = too_much_work(error.activity) if isinstance(error, TooMuchWork) else error
            self.error = as_guard_error(error)
            self.error_at = len(self.tokens) if index is None else index
            self.handle, self._opening = -1, None

    def _guard(self, masks: int | None, call: Callable[[Matcher], T]) -> T | None:
        """The request is charged its time, less what that many masks earn, unless that is None."""
        if self.matcher is None:
            return None
        try:
            self._store.flush()
            if self.error is not None:
                return None
            started = thread_time()
            result = call(self.matcher)
            if masks is not None:
                self._charge(thread_time() - started, masks)
        except BaseException as error:  # A Rust panic is not an `Exception`.
            self._fail_unless_exiting(error)
            return None
        return result

    def _go_on_opening(self) -> int | None:
        assert self._opening is not None
        try:
            return next(self._opening)
        except StopIteration as done:
            self._opening, self.matcher, self._store = None, done.value, done.value.store
            done.value.listen(self._on_report)
            self._update_handle()
        except BaseException as error:
            self._fail_unless_exiting(error)
        return 0

    def _fail_unless_exiting(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise error
        self.fail(error)

    def _on_report(self, outcome: Outcome, index: int, seconds: float, activity: Activity) -> None:
        """Records what a batch call reports for this request."""
        assert self.matcher is not None
        if outcome is Outcome.SLOW:
            try:
                self._charge(seconds, 0, activity)
            except GuardError as error:
                self.fail(error, index)
        elif outcome is Outcome.WAITS:
            self.is_skipped = True
        elif outcome in (Outcome.ENDED, Outcome.ENDED_AS_TEXT):
            self.end, self.end_is_text = index, outcome is Outcome.ENDED_AS_TEXT
        elif outcome is Outcome.REJECTED:
            detail = (
                f"token {self.tokens[index]} was sampled where the constraint does not allow it"
            )
            self.fail(GuardError(Cause.REJECTED_TOKEN, detail), index)
        elif outcome is Outcome.TOO_MUCH_WORK:
            self.fail(too_much_work(activity), index)
        else:
            self.fail(self.matcher.engine_error or RuntimeError(), index)
        self._update_handle()

    def _charge(self, seconds: float, masks: int, activity: Activity | None = None) -> None:
        # The batch calls report only the slow masks. The others still add to the budget.
        unreported, self._charged_at = len(self.tokens) - self._charged_at, len(self.tokens)
        self._cpu_budget.charge(seconds, max(masks, unreported), activity)

    def _update_handle(self) -> None:
        is_served = self.end is None and self.error is None and not self.is_skipped
        self.handle = self.matcher.handle if self.matcher and is_served else -1
