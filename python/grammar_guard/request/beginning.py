"""The start of a reply that is already in the input: resumed tokens, or a continued message."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.protocol import Matcher
from grammar_guard.vocab import Vocabulary

RESUMED_TOKENS = "grammar_guard_resumed_tokens"
"""In `custom_params`: how many of the input's last tokens are part of the reply."""
CONTINUED_JSON = "grammar_guard_beginning"
"""In `custom_params`, set by the HTTP layer: the text of a message that is to be continued."""

JSON_STRING = r'"(?:[^"\\]|\\.?)*+"?'
"""A JSON string, which may be unfinished."""
_SPACE = r"[ \t\n\r]"
# A run of whitespace before anything else may end a number, so the matcher has to see it.
_STRING_OR_GAP = re.compile(
    rf"({JSON_STRING})|{_SPACE}*+([][{{}},:]){_SPACE}*|(?<=\"){_SPACE}+|({_SPACE})+", re.DOTALL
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
    def of(cls, custom_params: Any, input_ids: Sequence[int]) -> Beginning:
        params = custom_params if isinstance(custom_params, Mapping) else {}
        if (count := params.get(RESUMED_TOKENS)) is None:
            text = params.get(CONTINUED_JSON)
            return cls(json=text if isinstance(text, str) else "")
        if type(count) is not int or not 0 <= count <= len(input_ids):
            detail = f"must be a whole number from 0 to the input's {len(input_ids)} tokens"
            raise GuardError(Cause.INVALID_CONSTRAINT, f"{RESUMED_TOKENS} {detail}")
        return cls(resumed=input_ids[len(input_ids) - count :])

    def continue_json(self, matcher: Matcher, vocab: Vocabulary) -> None:
        """Advances the answer's own matcher over `json`, or leaves it where it does not fit."""
        for text in _layouts(self.json) if self.json else ():
            data = text.encode(errors="replace")
            try:
                tokens = vocab.spell(data)
            except ValueError:
                continue
            if (taken := _advance(matcher, tokens, vocab)) == len(tokens):
                self.answer = data
                return
            if taken:
                matcher.rollback(taken)

    def resume(self, matcher: Matcher, vocab: Vocabulary) -> None:
        """Advances the whole reply's matcher over `resumed`, which has to fit."""
        if (taken := _advance(matcher, self.resumed, vocab)) < len(self.resumed):
            detail = (
                f"the constraint does not allow resumed token {taken} (id {self.resumed[taken]})"
            )
            raise GuardError(Cause.INVALID_CONSTRAINT, f"{RESUMED_TOKENS}: {detail}")
        if matcher.answer is None:  # A reasoning matcher keeps the answer's tokens itself.
            self.answer += b"".join(vocab.pieces[token] for token in self.resumed)


def _layouts(text: str) -> list[str]:
    """The same JSON with no whitespace, and with `", "` and `": "`. Every style allows one."""

    def laid_out(gap: str) -> str:
        def replace(found: re.Match[str]) -> str:
            string, mark, space = found.groups("")
            spaced = mark in (",", ":") and found.end() < len(text)
            return string + mark + gap * spaced + " " * bool(space)

        return _STRING_OR_GAP.sub(replace, text)

    return [laid_out(""), laid_out(" ")]


def _advance(matcher: Matcher, tokens: Sequence[int], vocab: Vocabulary) -> int:
    """Returns how many of the tokens the matcher took."""
    for index, token in enumerate(tokens):
        if not (0 <= token < vocab.size and matcher.accept(token)):
            return index
    return len(tokens)
