"""Sets up the native automaton of sgl-kernel for a vocabulary."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import numpy as np

from grammar_guard import limits
from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.ir import Grammar
from grammar_guard.errors import GuardError
from grammar_guard.matcher.table import plan_table
from grammar_guard.matcher.tokens import Spellings
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel import matcher as kernel

# Lexemes that most schemas share, each with a text that passes through its usual states.
_STRING: dict[str, Any] = {"type": "string"}
_COMMON: list[tuple[dict[str, Any], Any]] = [
    ({"type": "array"}, ["x", -10.25, {"x": True}]),
    (_STRING | {"maxLength": 130}, "x" * 130),  # Its mask differs at each distance from the end.
    (_STRING | {"minLength": 1}, "xx"),
    (_STRING | {"format": "date-time"}, "2026-10-19T12:30:45.123Z"),
    (_STRING | {"format": "email"}, "jo.doe@mail.example.com"),
    (_STRING | {"format": "hostname"}, "mail.example.com"),
    (_STRING | {"format": "uri"}, "https://www.example.com/ab/cd?ef=gh"),
    (_STRING | {"format": "uuid"}, "123e4567-e89b-42d3-a456-426614174000"),
]
_COMMON_SCHEMA = {"type": "array", "prefixItems": [schema for schema, _ in _COMMON]}
_COMMON_VALUE = [value for _, value in _COMMON]


def new_store(vocab: Vocabulary, settings: Settings) -> kernel.Store:
    kinds = [kernel.TokenKind.TEXT] * vocab.size
    for kind, tokens in (
        (kernel.TokenKind.CONTROL, vocab.control),
        (kernel.TokenKind.PADDING, vocab.padding),
        (kernel.TokenKind.END, vocab.end_ids),
    ):
        for token in tokens:
            kinds[token] = kind
    budget = min(max(settings.mask_cache_mb, limits.LEAST_STATES_MB) << 20, 1 << 60)
    return kernel.Store(
        vocab.pieces, kinds, budget, settings.mask_cache_mb > 0, settings.step_seconds
    )


def warm(store: kernel.Store, vocab: Vocabulary, spellings: Spellings, settings: Settings) -> None:
    """Computes the masks of JSON's strings, numbers and whitespace, and of common formats."""
    mask = np.empty((1, vocab.words), np.int32)
    # The settings or the vocabulary may rule the example out.
    with contextlib.suppress(GuardError, ValueError):
        schema = Constraint("json_schema", json.dumps(_COMMON_SCHEMA))
        grammar = read(schema, JsonStyle(), settings).form
        assert isinstance(grammar, Grammar)
        matcher = kernel.Grammar(store, plan_table(grammar, spellings).table).matcher()
        for letter in json.dumps(_COMMON_VALUE) if settings.mask_cache_mb else "":
            matcher.fill(mask, 0)
            matcher.accept(*vocab.spell(letter.encode()))
