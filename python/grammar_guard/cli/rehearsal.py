"""Takes a constraint and sample texts along the server's own path, with no model."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from grammar_guard.cli.files import Item
from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import GuardError
from grammar_guard.request.bits import is_allowed
from grammar_guard.request.ending import EndRules
from grammar_guard.request.guard import GuardedMatcher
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


class Rehearsal:
    def __init__(
        self, compiler: Compiler, tokenizer: Any, vocab: Vocabulary, settings: Settings
    ) -> None:
        if not vocab.end_ids:
            raise ValueError("the model has no end token")
        self._compiler = compiler
        self._tokenizer = tokenizer
        self._vocab = vocab
        self._settings = settings
        self._mask = np.empty((1, vocab.words), np.int32)
        self._slowest = 0.0

    def run(self, item: Item) -> Outcome:
        if not isinstance(item.constraint, Constraint):
            return Outcome(item.source, error=item.constraint)
        try:
            prepared = self._compiler.submit(item.constraint).result()
        except GuardError as error:
            return Outcome(item.source, error=error.detail)
        self._slowest = prepared.slowest_mask_seconds
        texts = [self._walk(prepared, text) for text in item.texts]
        return Outcome(
            item.source,
            ok=True,
            texts=texts,
            engine=prepared.engine,
            final_check=prepared.deferred,
            compile_ms=round(1000 * prepared.seconds, 3),
            slowest_mask_ms=round(1000 * self._slowest, 3),
        )

    def _walk(self, prepared: Prepared, text: str) -> Result:
        vocab = self._vocab
        guard = GuardedMatcher(
            prepared.compiled.matcher, EndRules(vocab, vocab.end_ids), self._settings
        )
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
        if prepared.check and self._compiler.check(prepared.check, text.encode()).exception():
            return "failed"
        return "ok"

    def _take(self, guard: GuardedMatcher, token: int) -> bool:
        started = time.perf_counter()
        guard.fill(self._mask, 0)
        self._slowest = max(self._slowest, time.perf_counter() - started)
        if guard.error is not None or not is_allowed(self._mask[0], token):
            return False
        guard.accept(token)
        return True

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        pieces = [self._vocab.pieces[token] for token in tokens if token < self._vocab.size]
        # A tokenizer may normalize the text, or put a space before it.
        return tokens if b"".join(pieces) == data else self._vocab.spell(data)
