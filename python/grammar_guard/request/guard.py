"""One request's position in its constraint, behind the one guard around every matcher call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import thread_time
from typing import Any, TypeVar

from grammar_guard.errors import Cause, GuardError, as_guard_error
from grammar_guard.matcher.protocol import Bitmask, Matcher
from grammar_guard.request.budget import MatchBudget
from grammar_guard.request.ending import EndRules
from grammar_guard.settings import Settings
from grammar_guard.step.tree import DraftTree, walk_tree

T = TypeVar("T")


class GuardedMatcher:
    """A matcher that knows how its request ends, and never raises.

    The first failure is kept in `error`, and the matcher is not called again. Nothing here ends
    the request: a failure may be this rank's alone, and all ranks have to act on it together.
    """

    def __init__(
        self, open_matcher: Callable[[], Matcher], ends: EndRules, settings: Settings
    ) -> None:
        self.ends = ends
        self.tokens: list[int] = []
        """Every token given to `accept`, also after the end or a failure."""
        self.end: int | None = None
        """The index in `tokens` of the one that ended the reply."""
        self.error: GuardError | None = None
        self.error_at = 0
        """The index of the first token that `error` puts in doubt."""
        self._fed = 0  # How many of `tokens` the matcher holds.
        self._budget = MatchBudget(settings)
        self._matcher: Matcher = self._guard(0, open_matcher)  # type: ignore[assignment]

    @property
    def end_is_text(self) -> bool:
        """Whether the token that ended the reply is also its last piece of text."""
        return self.end is not None and self._fed > self.end

    def accept(self, token: int) -> None:
        if self.end is None:
            self._guard(0, self._accept, token)
        self.tokens.append(token)

    def rollback(self, count: int) -> None:
        length = max(len(self.tokens) - count, 0)
        del self.tokens[length:]
        if self.end is not None and self.end >= length:
            self.end = None
        if self._fed > length:
            self._guard(0, lambda: self._matcher.rollback(self._fed - length))
            self._fed = length

    def fill(self, mask: Bitmask, row: int) -> None:
        """Writes the next token's mask. After a failure the row holds nothing of use."""
        self._guard(1, self._fill, mask, row)

    def cursor(self, width: int) -> Any:
        """Where the matcher stands among stored masks, if those can serve a tree of this width."""
        if self.error is not None or (width > 1 and not self.ends.is_usual(len(self.tokens))):
            return None
        self._budget.unpaid += width
        return getattr(self._matcher, "cursor", None)

    def fill_tree(self, mask: Bitmask, first_row: int, tree: DraftTree) -> None:
        """Writes one row for each node of a draft tree, and stays where it was."""
        self._guard(
            len(tree.tokens),
            walk_tree,
            self._matcher,
            self.ends,
            len(self.tokens),
            tree,
            mask,
            first_row,
        )

    def answer(self, length: int, extra: Sequence[int] = ()) -> list[int] | None:
        """The answer, if the first `length` tokens followed by `extra` are a complete reply.

        The answer is the part of the reply that the constraint governs: not the reasoning.
        """
        if length > self._fed:
            return None
        return self._guard(1, self._answer, length, extra)

    def _guard(self, masks: int, call: Callable[..., T], *args: Any) -> T | None:
        if self.error is not None:
            return None
        started = thread_time()
        try:
            result = call(*args)
            self._budget.charge(thread_time() - started, masks)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an `Exception`.
            self.error, self.error_at = as_guard_error(error), len(self.tokens)
            return None
        return result

    def _fill(self, mask: Bitmask, row: int) -> None:
        if self._matcher.fill(mask, row):
            self.ends.offer(mask[row], len(self.tokens))

    def _accept(self, token: int) -> None:
        taken, ended = self.ends.step(self._matcher, token, len(self.tokens))
        if not (taken or ended):
            detail = f"token {token} was sampled where the constraint does not allow it"
            raise GuardError(Cause.REJECTED_TOKEN, detail)
        self._fed += taken
        if ended:
            self.end = len(self.tokens)

    def _answer(self, length: int, extra: Sequence[int]) -> list[int] | None:
        matcher, later = self._matcher, self.tokens[length : self._fed]
        if later:
            matcher.rollback(len(later))
        taken = 0
        while taken < len(extra) and matcher.accept(extra[taken]):
            taken += 1
        answer = None
        if taken == len(extra) and matcher.is_complete():
            answer = list(getattr(matcher, "answer", [*self.tokens[:length], *extra]))
        if taken:
            matcher.rollback(taken)
        if not all(matcher.accept(token) for token in later):
            raise RuntimeError("the matcher refused a token that it had taken before")
        return answer
