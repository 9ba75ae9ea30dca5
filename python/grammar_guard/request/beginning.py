"""The start of a reply that is already in the input: resumed tokens, or a continued message.

It can be as long as the context. So it is matched by generators, which yield the work that each
short slice took, and the scheduler runs them a little in each step.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.matcher.protocol import Matcher
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary

RESUMED_TOKENS = "grammar_guard_resumed_tokens"
"""In `custom_params`: how many of the input's last tokens are part of the reply."""
CONTINUED_JSON = "grammar_guard_beginning"
"""In `custom_params`, set by the HTTP layer: the text of a message that is to be continued."""

JSON_STRING = r'"(?:[^"\\]++|\\.?)*+"?'
"""A JSON string, which may be unfinished."""
_SPACE = r"[ \t\n\r]"
_WORD = r'[^][{},:" \t\n\r]++'
# A run of whitespace before anything else may end a number, so the matcher has to see it.
_PIECE = re.compile(
    rf"({JSON_STRING}|{_WORD})|{_SPACE}*+([][{{}},:]){_SPACE}*|(?<=\"){_SPACE}+|({_SPACE})+",
    re.DOTALL,
)


@dataclass
class Beginning:
    resumed: Sequence[int] = ()
    """Tokens that the model wrote earlier, its reasoning included."""
    json: str = ""
    """Text that the user wrote, which may or may not be the start of an answer."""
    answer: bytes = b""
    """What the final check has to see before the tokens that the matcher reports."""

    @classmethod
    def of(cls, custom_params: Any, input_ids: Sequence[int], settings: Settings) -> Beginning:
        params = custom_params if isinstance(custom_params, Mapping) else {}
        if (count := params.get(RESUMED_TOKENS)) is None:
            text = params.get(CONTINUED_JSON)
            text = text if isinstance(text, str) else ""
            # A message's text is in the prompt. Only what a client sets itself can be longer.
            if len(text) > max(
                settings.max_constraint_bytes, limits.LONGEST_TOKEN * len(input_ids)
            ):
                most = settings.max_constraint_bytes
                raise over_limit(f"{CONTINUED_JSON} is too long", "max_constraint_bytes", most)
            return cls(json=text)
        if type(count) is not int or not 0 <= count <= len(input_ids):
            detail = f"must be a whole number from 0 to the input's {len(input_ids)} tokens"
            raise GuardError(Cause.INVALID_CONSTRAINT, f"{RESUMED_TOKENS} {detail}")
        return cls(resumed=input_ids[len(input_ids) - count :])

    def __bool__(self) -> bool:
        return bool(self.json or len(self.resumed))

    def continue_json(self, matcher: Matcher, vocab: Vocabulary) -> Iterator[int]:
        """Advances the answer's own matcher over `json`, or leaves it where it does not fit."""
        for gap in ("", " ") if self.json else ():  # Every style allows one of these.
            taken, text = 0, bytearray()
            for part in _laid_out(self.json, gap):
                text += (data := part.encode(errors="replace"))
                try:
                    tokens = vocab.spell(data, limits.BEGINNING_TOKEN_BYTES)
                except ValueError:
                    break
                taken += (count := _advance(matcher, tokens, vocab))
                yield count * limits.BEGINNING_TOKEN_WORK
                if count < len(tokens):
                    break
            else:
                self.answer = bytes(text)
                return
            if taken:
                matcher.rollback(taken)

    def resume(self, matcher: Matcher, vocab: Vocabulary) -> Iterator[int]:
        """Advances the whole reply's matcher over `resumed`, which has to fit."""
        text = bytearray(self.answer)
        for start in range(0, len(self.resumed), limits.BEGINNING_SLICE):
            tokens = self.resumed[start : start + limits.BEGINNING_SLICE]
            if (count := _advance(matcher, tokens, vocab)) < len(tokens):
                token = f"resumed token {start + count} (id {tokens[count]})"
                detail = f"{RESUMED_TOKENS}: the constraint does not allow {token}"
                raise GuardError(Cause.INVALID_CONSTRAINT, detail)
            text += b"".join(vocab.pieces[token] for token in tokens)
            yield count * limits.BEGINNING_TOKEN_WORK
        if matcher.answer is None:  # A reasoning matcher keeps the answer's tokens itself.
            self.answer = bytes(text)


def _laid_out(text: str, gap: str) -> Iterator[str]:
    """The same JSON in short parts, with `gap` after each `,` and `:`, and no other whitespace."""
    part, size = "", limits.BEGINNING_SLICE
    for found in _PIECE.finditer(text):
        verbatim, mark, space = found.groups("")
        spaced = mark in (",", ":") and found.end() < len(text)
        part += verbatim + mark + gap * spaced + " " * bool(space)
        if len(part) >= size:
            yield from (part[start : start + size] for start in range(0, len(part), size))
            part = ""
    yield part


def _advance(matcher: Matcher, tokens: Sequence[int], vocab: Vocabulary) -> int:
    """Returns how many of the tokens the matcher took."""
    for index, token in enumerate(tokens):
        if not (0 <= token < vocab.size and matcher.accept(token)):
            return index
    return len(tokens)
