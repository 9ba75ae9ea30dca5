"""Opens a request's matcher with its own rules, and with its *beginning*.

That is the start of a reply that is already in the input: resumed tokens, or a continued message.
It can be as long as the context. So generators match it, and yield the work that each short slice
took outside the automaton. The scheduler runs them a little in each step.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.build import JSON_STRING
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.matcher.plan import Compiled
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel.matcher import BadWords, Matcher
from grammar_guard_kernel.rules import EndRules, ThinkingRules

RESUMED_TOKENS = "grammar_guard_resumed_tokens"
"""In `custom_params`: how many of the input's last tokens are part of the reply."""
CONTINUED_JSON = "grammar_guard_beginning"
"""In `custom_params`, set by the HTTP layer: the text of a message that is to be continued."""
BAD_WORDS = "grammar_guard_bad_words"
"""In `custom_params`, set by the HTTP layer: phrases that the answer may not hold."""

_SPACE = r"[ \t\n\r]"
_WORD = r'[^][{},:" \t\n\r]++'
# A run of whitespace before anything else may end a number, so the matcher has to see it.
_PIECE = re.compile(
    rf"({JSON_STRING}|{_WORD})|{_SPACE}*+([][{{}},:]){_SPACE}*|(?<=\"){_SPACE}+|({_SPACE})+",
    re.DOTALL,
)


_NEVER = 2**31

Opening = Generator[int | None, None, Matcher]
"""It yields None while another thread builds what it needs."""


@dataclass(frozen=True)
class Beginning:
    resumed: Sequence[int] = ()
    """Tokens that the model wrote earlier, its reasoning included."""
    json: str = ""
    """Text that the user wrote, which may or may not be the start of an answer."""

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


@dataclass(frozen=True)
class ReplyRules:
    """What belongs to one request, and not to its grammar."""

    ends: EndRules
    thinking: ThinkingRules | None = None
    beginning: Beginning = Beginning()
    budget: int | None = None
    """Under `close_in_budget`, the tokens within which the reply has to be complete."""
    may_wait: bool = False
    """Whether a step that has too little work left for its mask may skip it."""
    quoting: Future[Compiled] | None = None
    """Its grammar with its own prompt, which replaces the shared one."""
    bad_words: Future[BadWords] | None = None
    reports: bool = False
    """Whether its logits are measured, for its report."""

    @property
    def is_quick(self) -> bool:
        """Whether it can be opened at once. Every rank has to say the same."""
        return not (self.beginning or self.quoting or self.bad_words)

    def open(self, new_matcher: Callable[[], Matcher], vocab: Vocabulary) -> Opening:
        try:
            while not all(each.done() for each in (self.quoting, self.bad_words) if each):
                yield None
        finally:
            if self.quoting is not None:  # If the request has gone, its index is not needed.
                self.quoting.cancel()
        matcher = self.quoting.result().matcher() if self.quoting else new_matcher()
        yield from _continue_json(matcher, self.beginning.json, vocab)
        if self.bad_words is not None:
            matcher.forbid(self.bad_words.result())
        if self.thinking is not None:
            matcher.think_first(self.thinking)
        yield from _resume(matcher, self.beginning.resumed)
        matcher.start(self.ends, self.may_wait)
        if self.budget is not None:
            if (need := matcher.need()) > self.budget:
                detail = f"takes {need} tokens, and the request allows {self.budget}"
                raise GuardError(
                    Cause.UNSATISFIABLE, f"close_in_budget: the shortest reply {detail}"
                )
            matcher.set_budget(self.budget)
        return matcher


def end_rules(
    vocab: Vocabulary,
    stop_ids: Iterable[int] = (),
    *,
    named: Iterable[int] = (),
    spelled: frozenset[int] = frozenset(),
    min_tokens: int = 0,
    ignore_eos: bool = False,
    keep_stop: bool = False,
) -> EndRules:
    """`named` are the control tokens that the reply may need, and `spelled` is as in `EndRules`."""
    ids = vocab.end_ids.union(token for token in stop_ids if 0 <= token < vocab.size)
    textual = frozenset(filter(vocab.is_text, ids)) | ids.intersection(named)
    return EndRules(
        ids, textual, spelled, keep_stop, _NEVER if ignore_eos else min(min_tokens, _NEVER)
    )


def _continue_json(matcher: Matcher, text: str, vocab: Vocabulary) -> Iterator[int]:
    """Leaves the matcher at its start if the text does not fit."""
    for gap in ("", " ") if text else ():  # Every style allows one of these.
        for part in _laid_out(text, gap):
            try:
                tokens = vocab.spell(part.encode(errors="replace"), limits.BEGINNING_TOKEN_BYTES)
            except ValueError:
                break
            count = matcher.accept_all(tokens)
            yield count * limits.BEGINNING_TOKEN_WORK
            if count < len(tokens):
                break
        else:
            return
        matcher.rollback(matcher.length)


def _resume(matcher: Matcher, resumed: Sequence[int]) -> Iterator[int]:
    for start in range(0, len(resumed), limits.BEGINNING_SLICE):
        tokens = resumed[start : start + limits.BEGINNING_SLICE]
        if (count := matcher.accept_all(tokens)) < len(tokens):
            token = f"resumed token {start + count} (id {tokens[count]})"
            detail = f"{RESUMED_TOKENS}: the constraint does not allow {token}"
            raise GuardError(Cause.INVALID_CONSTRAINT, detail)
        yield count * limits.BEGINNING_TOKEN_WORK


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
