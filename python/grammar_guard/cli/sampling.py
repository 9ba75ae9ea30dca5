"""Random walks through a matcher's masks, whose texts are readable and come to an end."""

from __future__ import annotations

import contextlib
import random

import numpy as np

from grammar_guard import limits
from grammar_guard.errors import GuardError
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel.matcher import Matcher

_CLOSERS = list(b'")]}')
_PATIENCE = 10
"""Tokens after which an end, or a closing bracket or quote, is twice as likely as at first."""


class Sampler:
    def __init__(self, vocab: Vocabulary) -> None:
        self._random = random.Random(0)
        self._pieces = vocab.pieces
        self._mask = np.empty((1, vocab.words), np.int32)
        self._firsts = np.array([piece[0] if piece else 0 for piece in vocab.pieces])
        self._lengths = np.array([len(piece) for piece in vocab.pieces])
        self._weights = np.full(256, 1e-4)
        self._weights[0x21:0x7F], self._weights[0x20] = 1, 0.05

    def walk(self, matcher: Matcher, closes: bool) -> bytes | None:
        """None for a walk that does not end."""
        text, budget = b"", limits.SAMPLE_TOKENS
        with contextlib.suppress(GuardError):
            if closes:
                budget += 2 * matcher.need()
                matcher.set_budget(budget)
            for length in range(budget + 1):
                is_complete = matcher.fill(self._mask, 0)
                bits = np.unpackbits(self._mask.view(np.uint8), bitorder="little")
                tokens, hurry = np.flatnonzero(bits), 1 + length / _PATIENCE
                if not len(tokens) or (is_complete and self._random.random() < 0.1 * hurry):
                    return text if is_complete else None
                matcher.accept(token := self._pick(tokens, hurry))
                text += self._pieces[token]
        return None

    def _pick(self, tokens: np.ndarray, hurry: float) -> int:
        """Draws the first byte before the token, or nearly every token would be a word."""
        firsts = self._firsts[tokens]
        weights = self._weights * (np.bincount(firsts, minlength=256) > 0)
        weights[_CLOSERS] *= min(hurry, 3) * max(weights.sum() / 20, 1)
        (first,) = self._random.choices(range(256), weights.tolist())
        tokens = tokens[firsts == first]
        if not chr(first).isalnum() or self._random.random() < 0.7:
            return int(tokens[self._lengths[tokens].argmin()])
        return int(tokens[self._random.randrange(len(tokens))])
