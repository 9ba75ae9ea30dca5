"""Says what a matcher allows next, in words."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from grammar_guard import limits
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.vocab import Vocabulary

_WHITESPACE = frozenset(b" \t\n\r")


class Choices:
    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab = vocab
        self._mask = np.empty((1, vocab.words), np.int32)
        texts = [piece if vocab.is_text(token) else b"" for token, piece in enumerate(vocab.pieces)]
        self._firsts = np.array([piece[0] if piece else -1 for piece in texts])
        self.byte_tokens = {piece[0]: token for token, piece in enumerate(texts) if len(piece) == 1}

    def allowed(self, guard: GuardedMatcher) -> list[str]:
        """The guard must be between two characters, and is left where it was."""
        firsts, others = self._next(guard)
        names = ["whitespace"] if firsts >= _WHITESPACE else []
        firsts -= _WHITESPACE if names else set()
        texts = self._texts(guard, firsts, b"") if len(firsts) <= limits.SHOWN_CHOICES else None
        is_plain = texts is None or all(len(text.encode()) == 1 for text in texts)
        names = [*(_ranges(firsts) if is_plain else map(repr, texts or ())), *names]
        controls = sorted(others - self._vocab.end_ids)
        spelt = (self._vocab.pieces[token].decode(errors="replace") for token in controls)
        if len(controls) > limits.SHOWN_CHOICES:
            names.append(f"{len(controls)} control tokens")
        else:
            names += [f"the token {each}" for each in spelt]
        return names + ["the end"] * bool(others & self._vocab.end_ids)

    def _next(self, guard: GuardedMatcher) -> tuple[set[int], set[int]]:
        """The first bytes of the text tokens that may come next, and the other tokens."""
        guard.fill(self._mask, 0)
        if guard.error is not None:
            return set(), set()
        tokens = np.flatnonzero(np.unpackbits(self._mask.view(np.uint8), bitorder="little"))
        firsts = self._firsts[tokens]
        return {*np.unique(firsts).tolist()} - {-1}, {*tokens[firsts < 0].tolist()}

    def _texts(self, guard: GuardedMatcher, firsts: set[int], start: bytes) -> list[str] | None:
        """A text for each choice, as far as it is forced. None if there are too many."""
        texts: list[str] = []
        for byte in sorted(firsts):
            if byte not in self.byte_tokens:
                return None
            guard.accept(self.byte_tokens[byte])
            following, others = self._next(guard)
            text, partial = _decoded(data := start + bytes([byte]))
            is_forced = len(following) == 1 and not others and len(data) < limits.SHOWN_CHOICE_BYTES
            # A JSON string's first quote says little, so the keys or values after it are listed.
            is_opening = data == b'"'
            more = None
            if (partial or is_forced or is_opening) and len(following) <= limits.SHOWN_CHOICES:
                more = self._texts(guard, following, data)
            guard.rollback(1)
            texts += more or [text]
            if not (more or text) or len(texts) > limits.SHOWN_CHOICES:
                return None
        return [*dict.fromkeys(texts)]


def _decoded(data: bytes) -> tuple[str, bool]:
    """Its whole characters, and whether part of another follows."""
    text, length = codecs.utf_8_decode(data, "replace", False)
    return text, length < len(data)


def _ranges(firsts: set[int]) -> Iterator[str]:
    plain = sorted(byte for byte in firsts if byte < 0x80)
    for _, run in groupby(enumerate(plain), lambda pair: pair[1] - pair[0]):
        letters = [repr(chr(byte)) for _, byte in run]
        yield from letters if len(letters) < 3 else [f"{letters[0]} to {letters[-1]}"]
    if len(plain) < len(firsts):
        yield "characters beyond ASCII"
