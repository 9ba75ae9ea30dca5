"""Finds a stop regex in a growing text. Python's `re` would search all of it again for each token,
and one search can take quadratic or exponential time.

A regular pattern runs as an automaton, at a cost for each character that does not depend on the
text's length. Any other is still searched for, but under a limit of CPU time.
"""

from __future__ import annotations

import contextlib
import re
import signal
from collections.abc import Iterator, Sequence
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError

_CHARACTERS = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)
_FOUND = 0  # The node that a match ends in.


class NotRegular(Exception):
    """It has a lookaround, a backreference or an atomic group, or its counts are too large."""


def compile_stop(regex: str) -> re.Pattern[str]:
    """SGLang only parses a stop regex, and some that parse do not compile."""
    try:
        return re.compile(regex)
    except (re.error, OverflowError, RecursionError):
        raise GuardError(Cause.INVALID_CONSTRAINT, "a stop_regex does not compile") from None


class StopAutomaton:
    """Thompson's construction. `re` itself decides what each class and each anchor matches."""

    def __init__(self, regex: str, most_nodes: int) -> None:
        self._most_nodes = most_nodes
        self._onward: list[list[int]] = [[]]
        self._reads: dict[int, re.Pattern[str]] = {}
        self._asserts: dict[int, re.Pattern[str]] = {}
        self._compiled: dict[tuple[int, int], re.Pattern[str]] = {}
        self._parsed = _parser.parse(regex)
        self._start = self._sequence(self._parsed, self._parsed.state.flags, _FOUND)
        self._moves: dict[tuple[frozenset[int], str, str], tuple[frozenset[int], bool]] = {}
        self.restart()

    def __len__(self) -> int:
        return len(self._onward)

    def restart(self) -> None:
        self._nodes: frozenset[int] = frozenset()
        self._last, self._was_found = "", False

    def feed(self, text: str) -> bool:
        """Whether a match ends inside this text, or at its end if that were the end of it all."""
        if not text:
            return False
        found = False
        for index, character in enumerate(text):
            if index == len(text) - 1 and character == "\n":  # `$` also holds before it.
                found |= self._move("\n")[1] and (index > 0 or not self._was_found)
            self._nodes, was_found = self._move(character + " ")
            # One that ends just before this text is new only if it took this text to show it.
            found |= was_found and (index > 0 or not self._was_found)
            self._last = character if self._asserts else " "
        self._was_found = self._move("")[1]
        return found or self._was_found

    def _move(self, ahead: str) -> tuple[frozenset[int], bool]:
        """The nodes after the first character of `ahead`, and whether a match ends before it."""
        key = self._nodes, self._last, ahead
        if (known := self._moves.get(key)) is not None:
            return known
        context, reached = self._last + ahead, {self._start, *self._nodes}
        stack = list(reached)
        after: set[int] = set()
        while stack:
            node = stack.pop()
            if (reads := self._reads.get(node)) is not None:
                after.update(self._onward[node] if ahead and reads.match(ahead[0]) else ())
            elif node not in self._asserts or self._asserts[node].match(context, len(self._last)):
                stack += [each for each in self._onward[node] if each not in reached]
                reached.update(self._onward[node])
        if len(self._moves) >= limits.STOP_REGEX_STATES:
            self._moves.clear()
        return self._moves.setdefault(key, (frozenset(after), _FOUND in reached))

    def _node(self, *onward: int) -> int:
        if len(self) >= self._most_nodes:
            raise NotRegular
        self._onward.append(list(onward))
        return len(self) - 1

    def _sequence(self, items: Sequence[Any], flags: int, then: int) -> int:
        for item in reversed(items):
            then = self._item(item, flags, then)
        return then

    def _item(self, item: Any, flags: int, then: int) -> int:
        kind, value = item
        if kind in _CHARACTERS or kind is _parser.AT:
            if (key := (id(item), flags)) not in self._compiled:  # A repeat meets it again.
                self._compiled[key] = _compiler.compile(
                    _parser.SubPattern(_parser.State(), [item]), flags
                )
            node = self._node(then)
            (self._asserts if kind is _parser.AT else self._reads)[node] = self._compiled[key]
            return node
        if kind is _parser.BRANCH:
            return self._node(*(self._sequence(each, flags, then) for each in value[1]))
        if kind is _parser.SUBPATTERN:
            _, added, removed, inner = value
            return self._sequence(inner, _compiler._combine_flags(flags, added, removed), then)
        if kind not in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
            raise NotRegular
        low, high, body = value
        start = then
        if high == _parser.MAXREPEAT:
            start = self._node(then)
            self._onward[start].append(self._sequence(body, flags, start))
        else:
            for _ in range(high - low):
                start = self._node(then, self._sequence(body, flags, start))
        for _ in range(low):
            start = self._node(self._sequence(body, flags, start))
        return start


@contextlib.contextmanager
def cpu_time_limit(seconds: float) -> Iterator[None]:
    """Raises `TimeoutError` past it. `re` looks for signals as it matches, in the main thread."""
    is_running = True

    def expire(*_: object) -> None:
        if is_running:
            raise TimeoutError

    signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, max(seconds, 1e-6))
    try:
        yield
    finally:
        is_running = False
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
