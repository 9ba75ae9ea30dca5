"""Stop strings and stop regexes, which count only where they leave a complete reply."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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


class StopScanner:
    """Follows a reply token by token. What it finds depends on the tokens alone."""

    def __init__(
        self,
        vocab: Vocabulary,
        strings: Sequence[str],
        regexes: Sequence[str],
        *,
        regex_window: int,
        keep_stop: bool,
    ) -> None:
        # SGLang trims a reply at a regex only if the regex's own text is in it.
        literals = [regex for regex in regexes if _REGEX_SYNTAX.isdisjoint(regex)]
        self._strings = {s: _encode(s) for s in (*strings, *literals) if s}
        self._regexes = [re.compile(regex) for regex in regexes if regex not in literals]
        self._regex_window = regex_window
        self._keep_stop = keep_stop
        self._pieces = vocab.pieces
        self._text = bytearray()
        self._starts: list[int] = []  # Of each token, in `_text`.

    def scan(self, tokens: Sequence[int], length: int) -> list[Stop]:
        """The stops completed by those of the first `length` tokens not yet seen, in order."""
        stops: list[Stop] = []
        for token in tokens[len(self._starts) : length]:
            self._starts.append(len(self._text))
            self._text += self._pieces[token]
            found = [*self._match_strings(), *self._match_regexes()]
            stops += sorted(found, key=lambda stop: (stop.whole_tokens, len(stop.part)))
        return stops

    def is_undecided(self) -> bool:
        """Whether the text ends in the start of a stop string, and so may yet be trimmed."""
        return any(
            self._text.endswith(string[:size])
            for string in self._strings.values()
            for size in range(1, min(len(string), len(self._text) + 1))
        )

    def _match_strings(self) -> Iterator[Stop]:
        text = self._text
        for matched, string in self._strings.items():
            places = []
            place = max(self._starts[-1] - len(string) + 1, 0) - 1
            while (place := text.find(string, place + 1)) >= 0:
                places.append(place)
            for index, place in enumerate(places):
                from_end = None if text.find(string) == place else len(places) - 1 - index
                yield self._stop(matched, place + len(string) * self._keep_stop, from_end)

    def _match_regexes(self) -> Iterator[Stop]:
        if not self._regexes:
            return
        start = self._starts[-min(self._regex_window, len(self._starts))]
        window = self._text[start:].decode(errors="replace")
        old = len(self._text[start : self._starts[-1]].decode(errors="ignore"))
        for regex in self._regexes:
            if any(match.end() > old for match in regex.finditer(window)):
                from_end = -1 if _encode(regex.pattern) in self._text else None
                yield self._stop(regex.pattern, len(self._text), from_end)

    def _stop(self, matched: str, cut: int, from_end: int | None) -> Stop:
        whole, start = len(self._starts), len(self._text)
        while start > cut:
            whole -= 1
            start = self._starts[whole]
        return Stop(matched, len(self._starts), whole, bytes(self._text[start:cut]), from_end)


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
