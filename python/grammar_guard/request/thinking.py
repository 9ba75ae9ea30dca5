"""The tokens that end a model's thinking, by their text.

Thinking ends after its end marker, or before the marker that starts a tool call. A marker may be
spelt in many ways, and may end inside a token. A *partial* is the start of a marker with which the
text so far ends.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from grammar_guard.vocab import Vocabulary


def tool_start_of(detector: Any) -> str | None:
    """A marker that counts only at the start of a line is left out, as in SGLang's scheduler."""
    anchored = getattr(detector, "tool_start_at_line_start", False)
    return None if anchored else detector.tool_start_token


def is_spelt(vocab: Vocabulary, tokens: Iterable[int]) -> bool:
    """Some tokenizers do not give the text of their control tokens."""
    return all(token < vocab.size and vocab.pieces[token] for token in tokens)


@functools.lru_cache(maxsize=16)
def thinking_ends(vocab: Vocabulary, end: tuple[int, ...], tool_start: str | None) -> ThinkingEnds:
    # A SentencePiece tokenizer puts a space before what it encodes.
    marker = b"".join(vocab.pieces[token] for token in end).lstrip(b" ")
    return ThinkingEnds(vocab, marker, (tool_start or "").encode())


class ThinkingEnds:
    def __init__(self, vocab: Vocabulary, end: bytes, tool_start: bytes) -> None:
        self._pieces, self._end = vocab.pieces, end
        self._markers = [marker for marker in (end, tool_start) if marker]
        partials = {marker[:size] for marker in self._markers for size in range(len(marker))}
        self._partials = sorted(partials, key=len, reverse=True)
        rests = tuple(marker[size:] for marker in self._markers for size in range(len(marker)))
        candidates = [
            token
            for token, piece in enumerate(vocab.pieces)
            if piece.startswith(rests) or end in piece or (tool_start and tool_start in piece)
        ]
        self._endings = {
            partial: [(t, text) for t in candidates if (text := self.answer_start(partial, t))]
            for partial in partials
        }

    def partial(self, text: bytes) -> bytes:
        """The longest, which may be empty."""
        return next(partial for partial in self._partials if text.endswith(partial))

    def answer_start(self, partial: bytes, token: int) -> bytes | None:
        """What the answer starts with, if this token ends the thinking.

        Whitespace between the end marker and the end of its token is no part of the answer.
        """
        text = partial + self._pieces[token]
        found = [(text.index(marker), marker) for marker in self._markers if marker in text]
        if not found:
            return None
        start, marker = min(found)
        rest = text[start + len(marker) :] if marker == self._end else text[start:]
        return b"" if rest.isspace() else rest

    def endings(self, partial: bytes) -> list[tuple[int, bytes]]:
        """The tokens that end the thinking and also start the answer, each with that start."""
        return self._endings[partial]
