"""Takes a constraint and sample texts along the server's own path, with no model."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np

from grammar_guard import limits
from grammar_guard.cli.choices import Choices
from grammar_guard.cli.files import Item
from grammar_guard.cli.model import Model
from grammar_guard.cli.sampling import Sampler
from grammar_guard.cli.spelling import schema_warnings
from grammar_guard.constraints import read
from grammar_guard.constraints.build import SURROGATE
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.places import excerpt
from grammar_guard.errors import GuardError
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.opening import ReplyRules, end_rules
from grammar_guard.sandbox.compiler import Compiler, Prepared
from grammar_guard.sandbox.review import UNFINISHED
from grammar_guard.settings import Settings
from grammar_guard.vocab import Unspellable

Result = Literal["ok", "masked", "failed"]
_CONTEXT = 20
"""Characters that are shown before the place where a text is masked."""


@dataclass(frozen=True)
class Rejection:
    text: str
    """Its list and index, as in `accept[0]`."""
    verdict: Result
    reason: str
    offset: int | None = None
    """For a masked text, how many of its characters are allowed."""
    allowed: list[str] | None = None
    """What may follow those."""


@dataclass
class Outcome:
    source: str
    ok: bool = False
    error: str | None = None
    texts: list[Result] = field(default_factory=list)
    engine: str | None = None
    final_check: tuple[str, ...] = ()
    compile_ms: float | None = None
    slowest_mask_ms: float | None = None
    accept: list[Result] = field(default_factory=list)
    reject: list[Result] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


class DryRun:
    def __init__(
        self, compiler: Compiler, model: Model, settings: Settings, style: JsonStyle
    ) -> None:
        vocab = model.vocab
        if not vocab.end_ids:
            raise ValueError("the model has no end token")
        self._compiler = compiler
        self._model = model
        self._vocab = vocab
        self._settings = settings
        self._style = style
        self._mask = np.empty((1, vocab.words), np.int32)
        self._sampler = Sampler(vocab)
        self._slowest = 0.0
        self._used_engines = {"automaton"}

    def run(self, item: Item, samples: int = 0) -> Outcome:
        if not isinstance(item.constraint, Constraint):
            return Outcome(item.source, error=item.constraint)
        outcome = Outcome(item.source, warnings=[*item.warnings, *schema_warnings(item.constraint)])
        try:
            prepared = self._prepare(item.constraint)
        except GuardError as error:
            outcome.error = error.detail
            return outcome
        self._slowest = prepared.slowest_mask_seconds
        outcome.warnings += self._review(item.constraint)
        for name, texts, results in (
            ("texts", item.texts, outcome.texts),
            ("accept", item.accept, outcome.accept),
            ("reject", item.reject, outcome.reject),
        ):
            for index, text in enumerate(texts):
                rejection = self._walk(prepared, f"{name}[{index}]", text)
                results.append(rejection.verdict if rejection else "ok")
                outcome.rejections += [rejection] if rejection else []
        outcome.error = _wrong_verdicts(item, outcome)
        outcome.ok = outcome.error is None
        outcome.engine, outcome.final_check = prepared.engine, prepared.deferred
        outcome.compile_ms = round(1000 * prepared.seconds, 3)
        outcome.slowest_mask_ms = round(1000 * self._slowest, 3)
        if samples:
            outcome.samples = list(
                islice(self._samples(item.constraint, prepared, samples), samples)
            )
        if len(outcome.samples) < samples:
            found = len(outcome.samples)
            outcome.warnings.append(f"only {found} random texts ended and passed the final check")
        return outcome

    def _prepare(self, constraint: Constraint) -> Prepared:
        prepared = self._compiler.submit(constraint).result()
        if prepared.engine in self._used_engines:
            return prepared
        self._used_engines.add(prepared.engine)
        return self._prepare(constraint)  # The first time includes the loading of the engine.

    def _review(self, constraint: Constraint) -> list[str]:
        try:
            return self._compiler.review(constraint).result()
        except GuardError:
            return [UNFINISHED]

    def _walk(self, prepared: Prepared, name: str, text: str) -> Rejection | None:
        vocab = self._vocab
        rules = ReplyRules(end_rules(vocab))
        guard = GuardedMatcher(prepared.compiled.matcher, rules, vocab, self._settings)
        data, done, masked = text.encode(errors="surrogatepass"), 0, b""
        for token in self._tokenize(text, data):
            if not self._take_text(guard, token):
                masked = vocab.pieces[token]
                break
            done += len(vocab.pieces[token])
        if done < len(data) or not self._take(guard, min(vocab.end_ids)):
            if guard.error is not None:
                return Rejection(name, "failed", guard.error.detail)
            return self._masked(guard, name, text, data[:done], masked)
        fault = self._fault(prepared, data)
        return Rejection(name, "failed", fault) if fault else None

    def _take_text(self, guard: GuardedMatcher, token: int) -> bool:
        """A special token's text can also be returned letter by letter."""
        vocab, before = self._vocab, len(guard.tokens)
        if token not in vocab.end_ids and self._take(guard, token):
            return True
        with contextlib.suppress(Unspellable):
            parts = () if vocab.is_text(token) else vocab.spell(vocab.pieces[token])
            if parts and all(self._take(guard, part) for part in parts):
                return True
        guard.rollback(len(guard.tokens) - before)
        return False

    def _masked(
        self, guard: GuardedMatcher, name: str, text: str, taken: bytes, masked: bytes
    ) -> Rejection:
        """Goes on from the bytes taken to the character at fault in the masked token."""
        for byte in masked[:-1]:
            token = self._choices.byte_tokens.get(byte)
            if token is None or not self._take(guard, token):
                break
            taken += bytes([byte])
        start, done = taken.decode(errors="ignore"), len(taken)
        # It may have taken the first bytes of that character, alone or at the end of a token.
        while done > len(start.encode()):
            done -= len(self._vocab.pieces[guard.tokens[-1]])
            guard.rollback(1)
        for token in self._spelt(start.encode()[done:]):
            guard.accept(token)
        offset, allowed = len(start), self._choices.allowed(guard)
        where = f"after {start[-_CONTEXT:]!r}" if start else "at its start"
        found = f"it has {text[offset]!r}" if offset < len(text) else "it ends"
        reason = f"{found} {where}; allowed there: {', '.join(allowed) or 'nothing'}"
        return Rejection(name, "masked", reason, offset, allowed)

    @cached_property
    def _choices(self) -> Choices:
        return Choices(self._vocab)

    def _samples(self, constraint: Constraint, prepared: Prepared, wanted: int) -> Iterator[str]:
        """Uses `close_in_budget` where it can, so that a long random walk still ends."""
        engines, compiled, closes = self._compiler.engines, prepared.compiled, False
        with contextlib.suppress(GuardError):  # Only the automaton can close a reply.
            reading = read(constraint, self._style, self._settings)
            compiled = engines.compile(engines.plan(replace(reading, close_in_budget=True)))
            closes = True
        for _ in range(wanted * limits.SAMPLE_ATTEMPTS):
            text = self._sampler.walk(compiled.matcher(), closes)
            if text is not None and not self._fault(prepared, text):
                yield text.decode(errors="replace")

    def _fault(self, prepared: Prepared, reply: bytes) -> str | None:
        """What the final check has against it."""
        error = prepared.check and self._compiler.check(prepared.check, reply).exception()
        return str(error) if error else None

    def _take(self, guard: GuardedMatcher, token: int) -> bool:
        started = time.perf_counter()
        guard.fill(self._mask, 0)
        self._slowest = max(self._slowest, time.perf_counter() - started)
        if guard.error is not None or not self._mask[0, token >> 5] >> (token & 31) & 1:
            return False
        guard.accept(token)
        return True

    def _tokenize(self, text: str, data: bytes) -> list[int]:
        vocab = self._vocab
        tokens = [] if SURROGATE.search(text) else self._model.encode(text)
        tokens = [token for token in tokens if token < vocab.size]
        # A tokenizer may normalize the text, or put a space before it.
        if b"".join(vocab.pieces[token] for token in tokens) == data:
            return tokens
        return self._spelt(data)

    def _spelt(self, data: bytes) -> list[int]:
        """Tokens for as much of it as the vocabulary can spell."""
        try:
            return self._vocab.spell(data)
        except Unspellable as error:
            return self._vocab.spell(data[: error.offset])


def _wrong_verdicts(item: Item, outcome: Outcome) -> str | None:
    why = {"masked": "is masked", "failed": "fails the final check", "ok": "can be returned"}
    lists = ("accept", item.accept, outcome.accept), ("reject", item.reject, outcome.reject)
    wrong = (
        f"{name}[{index}] {why[result]}: {excerpt(text)}"
        for name, texts, results in lists
        for index, (text, result) in enumerate(zip(texts, results, strict=True))
        if (result == "ok") != (name == "accept")
    )
    return "; ".join(wrong) or None
