"""Picks tokens from a mask at random, so that the text is readable and comes to an end."""

from __future__ import annotations

import random

import numpy as np

from grammar_guard.request.bits import Row
from grammar_guard.vocab import Vocabulary

_CLOSERS = list(b"\"')]}>")
_PATIENCE = 10
"""Tokens after which an end, or a closing bracket or quote, is twice as likely as at first."""


class Sampler:
    """Draws a token's first byte before the token, or nearly every token would be a word."""

    def __init__(self, vocab: Vocabulary) -> None:
        self._random = random.Random(0)
        self._ends = np.array(sorted(vocab.end_ids))
        self._firsts = np.array([piece[0] if piece else 0 for piece in vocab.pieces])
        self._lengths = np.array([len(piece) for piece in vocab.pieces])
        self._weights = np.full(256, 1e-4)
        self._weights[0x21:0x7F], self._weights[0x20] = 1, 0.05

    def pick(self, mask: Row, length: int) -> int | None:
        """A token for a text that has `length` tokens so far. None for an empty mask."""
        bits = np.unpackbits(mask.view(np.uint8), bitorder="little")[: len(self._firsts)]
        ends = self._ends[bits[self._ends] > 0]
        bits[self._ends] = 0
        tokens = np.flatnonzero(bits)
        hurry = 1 + length / _PATIENCE
        if len(ends) and (not len(tokens) or self._random.random() < 0.1 * hurry):
            return int(ends[0])
        if not len(tokens):
            return None
        firsts = self._firsts[tokens]
        weights = self._weights * (np.bincount(firsts, minlength=256) > 0)
        weights[_CLOSERS] *= hurry * max(weights.sum() / 10, 1)
        (first,) = self._random.choices(range(256), weights.tolist())
        tokens = tokens[firsts == first]
        if first in _CLOSERS or self._random.random() < 0.7:
            return int(tokens[self._lengths[tokens].argmin()])
        return int(tokens[self._random.randrange(len(tokens))])
