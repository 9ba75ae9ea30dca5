"""Parses a regex with Python's own parser, after respelling what only other dialects have."""

from __future__ import annotations

import re
import warnings
from bisect import bisect_right
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from grammar_guard.constraints.build import complement, subtract, union
from grammar_guard.constraints.limits import too_deep, too_large
from grammar_guard.constraints.places import excerpt, line_and_column
from grammar_guard.constraints.regex.unicode import recent_characters, unicode_property
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_ESCAPE = r"\\[pPuxN]\{[^{}]{0,100}\}|\\[pP][A-Z]|\\c[A-Za-z]|\\k<\w+>|\\."
_TOKEN = re.compile(
    rf"""(?P<escape>{_ESCAPE})
    | (?P<set>\[\^?+\]?+(?:\\.|[^\]\\])*+\])
    | (?P<empty_set>\[\^?\])
    | (?P<unclosed>\[.*|\(\?\#(?:\\.|[^)\\])*+\\?\Z)
    | (?P<remark>\(\?\#(?:\\.|[^)\\])*+\))
    | (?P<flags>\^?\(\?[aimsux]+\))
    | (?P<open>\((?:\?<(?![=!])|\?(?P<on>[aimsux]*)(?:-(?P<off>[imsx]+))?:)?)
    | (?P<close>\))
    | (?P<hash>\#)""",
    re.VERBOSE | re.DOTALL,
)
_IN_SET = re.compile(_ESCAPE, re.DOTALL)
_COMMENT = re.compile(r"(?:\\.|[^\n])*+", re.DOTALL)
_NEXT_TO_CLASS = "dDsSwWpP"


def parse(text: str, settings: Settings) -> tuple[str, Any]:
    """The regex as Python spells it, and its tree."""
    speller = _Speller(text, settings)
    source = speller.respell()
    try:
        with warnings.catch_warnings(action="ignore"):
            return source, _parser.parse(source)
    except re.error as error:
        raise speller.malformed(excerpt(error.msg, 80), speller.origin(error.pos or 0)) from None
    except (OverflowError, ValueError) as error:
        cause = "flags that conflict" if "flag" in str(error) else "too large a number"
        raise GuardError(Cause.INVALID_CONSTRAINT, f"the regex has {cause}") from None


class _Speller:
    def __init__(self, text: str, settings: Settings) -> None:
        self._text = text
        self._settings = settings
        self._pieces: list[str] = []
        self._copied = 0
        self._shifts = [(0, 0)]
        """Pairs of a position in the respelt text and the same one in the user's."""

    def respell(self) -> str:
        verbose = [False]
        position = 0
        while token := _TOKEN.search(self._text, position):
            position = token.end()
            match token.lastgroup:
                case "escape":
                    self._escape(token, None)
                case "set":
                    self._set(token)
                case "empty_set":
                    self._replace(*token.span(), r"[\s\S]" if "^" in token[0] else r"[^\s\S]")
                case "flags":
                    verbose[-1] |= "x" in token[0]
                    if token[0].startswith("^"):
                        self._replace(*token.span(), token[0][1:] + "^")
                case "open":
                    on, off = token["on"] or "", token["off"] or ""
                    verbose.append((verbose[-1] or "x" in on) and "x" not in off)
                    if len(verbose) > self._settings.max_depth + 1:
                        place = line_and_column(self._text, token.start())
                        raise too_deep(self._settings, f" at {place}")
                    if token[0] == "(?<":
                        self._replace(*token.span(), "(?P<")
                case "close" if len(verbose) > 1:
                    verbose.pop()
                case "hash" if verbose[-1] and (comment := _COMMENT.match(self._text, position)):
                    position = comment.end()
        return "".join(self._pieces) + self._text[self._copied :]

    def origin(self, position: int) -> int:
        index = bisect_right(self._shifts, position, key=lambda pair: pair[0]) - 1
        new, old = self._shifts[index]
        limit = self._shifts[index + 1][1] - 1 if index + 1 < len(self._shifts) else len(self._text)
        return min(old + position - new, limit)

    def malformed(self, cause: str, position: int) -> GuardError:
        place = line_and_column(self._text, position)
        return GuardError(Cause.INVALID_CONSTRAINT, f"the regex is malformed at {place}: {cause}")

    def _replace(self, start: int, end: int, spelling: str) -> None:
        self._pieces += (self._text[self._copied : start], spelling)
        length = self._shifts[-1][0] + start - self._copied + len(spelling)
        if length - end > self._settings.max_grammar_nodes:
            raise too_large(self._settings)
        self._shifts.append((length, end))
        self._copied = end

    def _set(self, token: re.Match[str]) -> None:
        r"""A hyphen beside a class, as in `[\w-.]`, is a hyphen; Python would refuse it."""
        negated = token[0].startswith("[^")
        free = token.start()
        for escape in _IN_SET.finditer(self._text, *token.span()):
            start, end = escape.span()
            is_class = escape[0][1] in _NEXT_TO_CLASS
            if is_class and start > free and self._text[start - 1] == "-":
                self._hyphen(start - 1)
            self._escape(escape, negated)
            free = end
            if is_class and self._text[end] == "-":
                self._hyphen(end)
                free += 1

    def _hyphen(self, position: int) -> None:
        if self._text[position - 1] != "-":  # `+--` is a range that ends with the hyphen.
            self._replace(position, position + 1, r"\-")

    def _escape(self, token: re.Match[str], in_negated_set: bool | None) -> None:
        letter, rest = token[0][1], token[0][2:]
        if letter in "pP" and rest:
            spelling = self._property(token, bool(in_negated_set))
            if in_negated_set is None:
                spelling = f"[{spelling}]"
        elif letter in "ux" and rest:
            if not re.fullmatch(r"\{0*(10|[0-9a-f])?[0-9a-f]{1,4}\}", rest, re.IGNORECASE):
                raise self.malformed("bad code point", token.start())
            spelling = rf"\U{int(rest[1:-1], 16):08x}"
        elif letter == "c" and rest:
            spelling = rf"\x{ord(rest) % 32:02x}"
        elif letter == "k" and rest and in_negated_set is None:
            spelling = f"(?P={rest[1:-1]})"
        elif letter == "z" and in_negated_set is None:
            spelling = r"\Z"
        else:
            return
        self._replace(*token.span(), spelling)

    def _property(self, token: re.Match[str], in_negated_set: bool) -> str:
        name = token[0][2:].strip("{}")
        ranges = unicode_property(name.removeprefix("^"))
        if ranges is None:
            raise self.malformed("unknown Unicode property", token.start())
        if (token[0][1] == "P") != name.startswith("^"):
            ranges = complement(ranges)
        ranges = (union if in_negated_set else subtract)(ranges, recent_characters())
        # No reply holds a surrogate, so one stands in for an empty set.
        spans = (f"{re.escape(chr(low))}-{re.escape(chr(high))}" for low, high in ranges)
        return "".join(spans) or r"\ud800"
