"""Takes a constraint and sample texts along the server's own path, with no model."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from grammar_guard import limits
from grammar_guard.cli.files import Item
from grammar_guard.cli.sampling import Sampler
from grammar_guard.cli.spelling import schema_warnings
from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.places import excerpt
from grammar_guard.errors import GuardError
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.opening import ReplyRules, end_rules
from grammar_guard.sandbox.compiler import Compiler, Prepared
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary

Result = Literal["ok", "masked", "failed"]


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


class DryRun:
    def __init__(
        self,
        compiler: Compiler,
        tokenizer: Any,
        vocab: Vocabulary,
        settings: Settings,
        style: JsonStyle,
    ) -> None:
        if not vocab.end_ids:
            raise ValueError("the model has no end token")
        self._compiler = compiler
        self._tokenizer = tokenizer
        self._vocab = vocab
        self._settings = settings
        self._style = style
        self._mask = np.empty((1, vocab.words), np.int32)
        self._sampler = Sampler(vocab)
        self._slowest = 0.0

    def run(self, item: Item, samples: int = 0) -> Outcome:
        if not isinstance(item.constraint, Constraint):
            return Outcome(item.source, error=item.constraint)
        outcome = Outcome(item.source, warnings=[*item.warnings, *schema_warnings(item.constraint)])
        try:
            prepared = self._compiler.submit(item.constraint).result()
        except GuardError as error:
            outcome.error = error.detail
            return outcome
        self._slowest = prepared.slowest_mask_seconds
        outcome.texts, outcome.accept, outcome.reject = (
            [self._walk(prepared, text) for text in texts]
            for texts in (item.texts, item.accept, item.reject)
        )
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

    def _walk(self, prepared: Prepared, text: str) -> Result:
        vocab = self._vocab
        rules = ReplyRules(end_rules(vocab))
        guard = GuardedMatcher(prepared.compiled.matcher, rules, vocab, self._settings)
        try:
            tokens = self._tokenize(text)
        except ValueError:  # No tokens spell it.
            return "masked"
        # A special token's text can also be returned letter by letter.
        walked = all(
            (token not in vocab.end_ids and self._take(guard, token))
            or (
                not vocab.is_text(token)
                and all(self._take(guard, part) for part in vocab.spell(vocab.pieces[token]))
            )
            for token in tokens
        ) and self._take(guard, min(vocab.end_ids))
        if guard.error is not None:
            return "failed"
        if not walked:
            return "masked"
        return "ok" if self._passes(prepared, text.encode()) else "failed"

    def _samples(self, constraint: Constraint, prepared: Prepared, wanted: int) -> Iterator[str]:
        """Uses `close_in_budget` where it can, so that a long random walk still ends."""
        engines, compiled, closes = self._compiler.engines, prepared.compiled, False
        with contextlib.suppress(GuardError):  # Only the automaton can close a reply.
            reading = read(constraint, self._style, self._settings)
            compiled = engines.compile(engines.plan(replace(reading, close_in_budget=True)))
            closes = True
        for _ in range(wanted * limits.SAMPLE_ATTEMPTS):
            text = self._sampler.walk(compiled.matcher(), closes)
            if text is not None and self._passes(prepared, text):
                yield text.decode(errors="replace")

    def _passes(self, prepared: Prepared, reply: bytes) -> bool:
        return not (prepared.check and self._compiler.check(prepared.check, reply).exception())

    def _take(self, guard: GuardedMatcher, token: int) -> bool:
        started = time.perf_counter()
        guard.fill(self._mask, 0)
        self._slowest = max(self._slowest, time.perf_counter() - started)
        if guard.error is not None or not self._mask[0, token >> 5] >> (token & 31) & 1:
            return False
        guard.accept(token)
        return True

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        pieces = [self._vocab.pieces[token] for token in tokens if token < self._vocab.size]
        # A tokenizer may normalize the text, or put a space before it.
        return tokens if b"".join(pieces) == data else self._vocab.spell(data)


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
