"""Stop strings and stop regexes, which count only where they leave a complete reply."""

from __future__ import annotations

import codecs
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError
from grammar_guard.request.cpu_budget import MatchBudget
from grammar_guard.request.stop_regex import NotRegular, StopAutomaton, compile_stop, cpu_time_limit
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary

_REGEX_SYNTAX = frozenset("\\.^$*+?{}[]|()")


@dataclass(frozen=True)
class Stop:
    """A place where the reply might end."""

    matched: str
    length: int
    """The tokens to return, the last of which completed the match."""
    whole_tokens: int
    """The returned text is this many tokens, followed by `part`."""
    part: bytes
    from_end: int | None
    """SGLang cuts the text at the first occurrence of `matched`. Where that is the wrong place,
    this is the number of occurrences after the right one, or -1 to cut nothing."""
    is_kept: bool = False
    """Whether the reply ends with the stop string although the request would have it trimmed."""


class _Search:
    """Finds one string in a growing text by Knuth, Morris and Pratt, in time linear in the text."""

    def __init__(self, string: bytes) -> None:
        self.string = string
        self.found = 0
        """Occurrences so far."""
        self.matched = 0
        """The length of the longest start of the string, short of all of it, that ends the text."""
        # By length, the same for each start of the string. Built only as far as the text needs.
        self._borders = [0, 0]

    def feed(self, piece: bytes) -> list[int]:
        """The offset in `piece` after each occurrence that ends there."""
        ends = []
        for offset, byte in enumerate(piece, 1):
            self.matched = self._step(self.matched, byte)
            if self.matched == len(self._borders):
                self._borders.append(self._step(self._borders[-1], byte))
            if self.matched == len(self.string):
                self.matched = self._borders[-1]
                ends.append(offset)
        self.found += len(ends)
        return ends

    def _step(self, matched: int, byte: int) -> int:
        while matched and self.string[matched] != byte:
            matched = self._borders[matched]
        return matched + (self.string[matched] == byte)


class StopScanner:
    """Follows a reply token by token. Unless `is_timed`, what it finds depends on those alone."""

    def __init__(
        self,
        vocab: Vocabulary,
        strings: Sequence[str],
        regexes: Sequence[str],
        *,
        regex_window: int,
        keep_stop: bool,
        settings: Settings | None = None,
    ) -> None:
        """With `settings`, searching for a regex that is not regular has a budget of time."""
        # SGLang trims a reply at a regex only if the regex's own text is in it.
        literals = [regex for regex in regexes if _REGEX_SYNTAX.isdisjoint(regex)]
        self._strings = {s: _encode(s) for s in (*strings, *literals) if s}
        self._automata: dict[str, StopAutomaton] = {}
        self._searched: list[re.Pattern[str]] = []
        for regex in dict.fromkeys(regex for regex in regexes if regex not in literals):
            room = limits.STOP_REGEX_NODES - sum(map(len, self._automata.values()))
            try:
                self._automata[regex] = StopAutomaton(regex, room)
            except NotRegular:
                self._searched.append(compile_stop(regex))
        self._settings = settings
        self._budget = MatchBudget(settings) if settings else None
        self.is_timed = bool(self._searched and settings)
        """Whether what it finds can differ between ranks, through `is_over_budget`."""
        self.is_over_budget = False
        self._regex_window = regex_window
        self._keep_stop = keep_stop
        self._pieces = vocab.pieces
        self.restart()

    def restart(self) -> None:
        self._searches = {text: _Search(string) for text, string in self._strings.items()}
        for automaton in self._automata.values():
            automaton.restart()
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._text = bytearray()
        self._starts: list[int] = []  # Of each token, in `_text`.

    def scan(self, tokens: Sequence[int], length: int) -> list[Stop]:
        """The stops completed by those of the first `length` tokens not yet seen, in order."""
        if length < len(self._starts):  # A retraction has dropped the output.
            self.restart()
        stops: list[Stop] = []
        for token in tokens[len(self._starts) : length]:
            self._starts.append(len(self._text))
            self._text += self._pieces[token]
            found = [*self._match_strings(), *self._match_regexes()]
            stops += sorted(found, key=lambda s: (s.whole_tokens, len(s.part), s.is_kept))
        return stops

    def is_undecided(self) -> bool:
        """Whether the text ends in the start of a stop string, and so may yet be trimmed."""
        return any(search.matched for search in self._searches.values())

    def budget_error(self) -> GuardError:
        detail = "a stop_regex with a lookaround, a backreference, an atomic group or a large count"
        limit = "GRAMMAR_GUARD_STEP_SECONDS"
        return GuardError(Cause.MATCH_BUDGET, f"{detail} takes too long to find (limit: {limit})")

    def _match_strings(self) -> Iterator[Stop]:
        start = self._starts[-1]
        piece = bytes(self._text[start:])
        for matched, search in self._searches.items():
            ends = search.feed(piece)
            for later, end in enumerate(reversed(ends)):
                from_end = None if later == search.found - 1 else later
                if self._keep_stop:
                    yield self._stop(matched, start + end, from_end)
                else:
                    yield self._stop(matched, start + end - len(search.string), from_end)
                    # For a constraint that itself ends with the string.
                    yield self._stop(matched, start + end, later, is_kept=True)

    def _match_regexes(self) -> Iterator[Stop]:
        text = self._decode(self._text[self._starts[-1] :]) if self._automata else ""
        found = [regex for regex, automaton in self._automata.items() if automaton.feed(text)]
        for regex in found + self._search_in_time():
            from_end = -1 if _encode(regex) in self._text else None
            yield self._stop(regex, len(self._text), from_end)

    def _search_in_time(self) -> list[str]:
        if not self._searched or self.is_over_budget:
            return []
        if self._settings is None or self._budget is None:
            return self._search()
        started = time.thread_time()
        try:
            with cpu_time_limit(limits.STOP_SEARCH_STEPS * self._settings.step_seconds):
                found = self._search()
            self._budget.charge(time.thread_time() - started, 1)
        except (TimeoutError, GuardError):
            self.is_over_budget, found = True, []
        return found

    def _search(self) -> list[str]:
        start = self._starts[-min(self._regex_window, len(self._starts))]
        window = self._text[start:].decode(errors="replace")
        old = len(self._text[start : self._starts[-1]].decode(errors="ignore"))
        return [r.pattern for r in self._searched if any(m.end() > old for m in r.finditer(window))]

    def _stop(self, matched: str, cut: int, from_end: int | None, is_kept: bool = False) -> Stop:
        whole, start = len(self._starts), len(self._text)
        while start > cut:
            whole -= 1
            start = self._starts[whole]
        part = bytes(self._text[start:cut])
        return Stop(matched, len(self._starts), whole, part, from_end, is_kept)


def trim(text: str, matched: str, from_end: int, keep_stop: bool) -> str:
    """Cuts a reply as `Stop.from_end` says."""
    if from_end < 0:
        return text
    place = len(text)
    for _ in range(from_end + 1):
        place = text.rfind(matched, 0, place + len(matched) - 1)
    return text if place < 0 else text[: place + len(matched) * keep_stop]


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
