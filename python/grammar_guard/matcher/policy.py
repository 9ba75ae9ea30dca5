"""Wrappers that correct a matcher's masks, for named control tokens and for invalid UTF-8."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from grammar_guard.matcher.protocol import Bitmask, Matcher
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel import matcher as kernel


@dataclass(frozen=True)
class Wrapped:
    """A compiled plan whose matchers are made by a function."""

    size_bytes: int
    make: Callable[[], Matcher]

    def matcher(self) -> Matcher:
        return self.make()


def _is_set(mask: Bitmask, row: int, token: int) -> bool:
    return bool(mask.item(row, token >> 5) >> (token & 31) & 1)


def _set(mask: Bitmask, row: int, token: int) -> None:
    mask.view(np.uint32)[row, token >> 5] |= 1 << (token & 31)


class Names:
    """The control tokens that a grammar spells, each as text tokens."""

    def __init__(self, vocab: Vocabulary, tokens: frozenset[int]) -> None:
        def spell(data: bytes) -> list[int]:
            try:
                return vocab.spell(data)
            except ValueError:
                return []

        spelled = {token: spell(vocab.pieces[token]) for token in tokens}
        self.spellings = {token: spelling for token, spelling in spelled.items() if spelling}
        self.decoys = {token: spell(_misspelt(vocab.pieces[token])) for token in self.spellings}
        self.backslash = spell(b"\\")
        self.bad_escape = spell(b"\\q")


def _misspelt(piece: bytes) -> bytes:
    text = piece.decode(errors="replace")
    middle = len(text) // 2
    return (text[:middle] + ("z" if text[middle] == "x" else "x") + text[middle + 1 :]).encode()


class NamingMatcher(Matcher):
    """Allows a named control token where its spelling is allowed, and takes it as that spelling.
    The automaton does the same by itself.

    The exception is the content of a quoted string, where a tool tag would only be data. That is a
    place that takes a backslash but not a made-up escape, and also takes the token misspelt. In
    other open text the token stays allowed, since there it may be a trigger or an end tag.
    """

    def __init__(self, inner: Matcher, names: Names) -> None:
        self._inner = inner
        self._names = names
        self._counts: list[int] = []

    def fill(self, mask: Bitmask, row: int) -> bool:
        complete = self._inner.fill(mask, row)
        for token, spelling in self._names.spellings.items():
            if (
                _is_set(mask, row, spelling[0])
                and self._takes(spelling)
                and not self._is_data(token)
            ):
                _set(mask, row, token)
        return complete

    def accept(self, token: int) -> bool:
        if self._inner.accept(token):
            self._counts.append(1)
            return True
        spelling = self._names.spellings.get(token)
        if not spelling or self._is_data(token) or not self._accept_all(spelling):
            return False
        self._counts.append(len(spelling))
        return True

    def rollback(self, count: int) -> None:
        if not 0 <= count <= len(self._counts):
            raise ValueError(f"cannot take back {count} of {len(self._counts)} tokens")
        kept = len(self._counts) - count
        self._inner.rollback(sum(self._counts[kept:]))
        del self._counts[kept:]

    def is_complete(self) -> bool:
        return self._inner.is_complete()

    def _is_data(self, token: int) -> bool:
        names = self._names
        return (
            not self._takes(names.bad_escape)
            and self._takes(names.backslash)
            and self._takes(names.decoys[token])
        )

    def _takes(self, tokens: list[int]) -> bool:
        if not tokens or not self._accept_all(tokens):
            return False
        self._inner.rollback(len(tokens))
        return True

    def _accept_all(self, tokens: list[int]) -> bool:
        for taken, token in enumerate(tokens):
            if not self._inner.accept(token):
                if taken:
                    self._inner.rollback(taken)
                return False
        return True


class Utf8Screen:
    """For each unfinished character, the text tokens that keep a reply valid UTF-8."""

    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab = vocab
        allowed = np.zeros((len(_UNFINISHED), 32 * vocab.words), np.bool_)
        for token, piece in enumerate(vocab.pieces):
            if not vocab.is_text(token):
                continue
            if 0x80 <= piece[0] < 0xC0:
                allowed[:, token] = [self.step(start, token) is not None for start in _UNFINISHED]
            else:
                allowed[0, token] = piece.isascii() or self.step(b"", token) is not None
        rows = np.packbits(allowed, axis=1, bitorder="little").view(np.int32)
        self.rows = dict(zip(_UNFINISHED, rows, strict=True))

    def step(self, unfinished: bytes, token: int) -> bytes | None:
        """What is unfinished after the token, as one of `_UNFINISHED`. None if it is invalid."""
        data = unfinished + self._vocab.pieces[token]
        try:
            rest = data[codecs.utf_8_decode(data, "strict", False)[1] :]
        except UnicodeDecodeError:
            return None
        if not rest or rest in _UNFINISHED:
            return rest
        if rest[0] == 0xED and rest[1] >= 0xA0:  # Python lets a surrogate begin.
            return None
        missing = 2 + (rest[0] >= 0xE0) + (rest[0] >= 0xF0) - len(rest)
        return _UNFINISHED[missing]


# One of each kind: none; one, two or three bytes missing; and those with a narrower second byte.
_UNFINISHED = (b"", b"\xc2", b"\xe1", b"\xf1", b"\xe0", b"\xed", b"\xf0", b"\xf4")


class Utf8Matcher(Matcher):
    """Keeps to valid UTF-8 a grammar whose open text may take any bytes or tokens.

    Where such a grammar ends with an end id, it counts as complete just before it.
    """

    def __init__(
        self, inner: Matcher, screen: Utf8Screen, controls: frozenset[int], ends: frozenset[int]
    ) -> None:
        self._inner = inner
        self._screen = screen
        self._controls = controls
        self._ends = ends
        self._unfinished = [b""]

    @property
    def automaton(self) -> kernel.Matcher | None:
        return self._inner.automaton

    def fill(self, mask: Bitmask, row: int) -> bool:
        complete = self._inner.fill(mask, row)
        unfinished = self._unfinished[-1]
        controls = [token for token in self._controls if _is_set(mask, row, token)]
        mask[row] &= self._screen.rows[unfinished]
        if unfinished:
            return False
        for token in controls:
            _set(mask, row, token)
        return complete or self._may_end()

    def accept(self, token: int) -> bool:
        if token in self._ends or not self._inner.accept(token):
            return False
        unfinished = self._unfinished[-1]
        if token in self._controls:
            after = None if unfinished else b""
        else:
            after = self._screen.step(unfinished, token)
        if after is None:
            self._inner.rollback(1)
            return False
        self._unfinished.append(after)
        return True

    def rollback(self, count: int) -> None:
        self._inner.rollback(count)
        del self._unfinished[len(self._unfinished) - count :]

    def is_complete(self) -> bool:
        return not self._unfinished[-1] and (self._inner.is_complete() or self._may_end())

    def _may_end(self) -> bool:
        for token in self._ends:
            if self._inner.accept(token):
                complete = self._inner.is_complete()
                self._inner.rollback(1)
                if complete:
                    return True
        return False
