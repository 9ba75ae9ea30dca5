"""The work that a worker does."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import time
from dataclasses import dataclass

import numpy as np

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, FinalCheck, JsonStyle
from grammar_guard.constraints.tags import with_vocabulary
from grammar_guard.engines import Engines
from grammar_guard.engines.protocol import Matcher, Plan
from grammar_guard.errors import Cause, GuardError
from grammar_guard.masks.budget import MatchBudget
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary

_TRIAL_MASKS = 8
_USUAL = (
    Constraint("regex", r"(?i)a\w+\s\D\S\p{L}.{1,100}"),
    Constraint("ebnf", 'root ::= "a"'),
    Constraint("json_schema", r'{"type": "string", "pattern": "^\\w\\S+$", "maxLength": 99}'),
)


@dataclass(frozen=True)
class Workshop:
    """What every job needs. It is built once, before the workers are forked."""

    vocab: Vocabulary
    settings: Settings
    engines: Engines


@dataclass(frozen=True)
class Vetted:
    """A constraint that has been read, compiled and matched without harm."""

    plan: Plan
    check: bytes | None
    """A pickled `FinalCheck`. It stays pickled outside the workers."""
    deferred: tuple[str, ...]
    compile_seconds: float
    slowest_mask_seconds: float


@dataclass(frozen=True)
class Trial:
    constraint: Constraint
    style: JsonStyle

    def __call__(self, shop: Workshop) -> Vetted:
        reading = read(self.constraint, self.style, shop.settings)
        plan = shop.engines.plan(reading)
        started = time.process_time()
        compiled = shop.engines.compile(plan)
        seconds = time.process_time() - started
        slowest = _try_masks(compiled.matcher(), shop)
        check = (
            None
            if reading.check is None
            else pickle.dumps(with_vocabulary(reading.check, shop.vocab.pieces))
        )
        return Vetted(plan, check, reading.deferred, seconds, slowest)


@dataclass(frozen=True)
class Check:
    check: bytes
    reply: bytes

    def __call__(self, shop: Workshop) -> None:
        try:
            reply = self.reply.decode()
        except UnicodeDecodeError as error:
            detail = f"the reply is not valid UTF-8 at byte {error.start}"
            raise GuardError(Cause.FINAL_CHECK, detail) from None
        _load_check(self.check)(reply)


def warm(shop: Workshop) -> None:
    """Pays once for the tables and imports that each new worker would otherwise wait for."""
    shop.engines.warm()
    for constraint in _USUAL:
        with contextlib.suppress(GuardError):  # The settings or the vocabulary may rule it out.
            Trial(constraint, JsonStyle())(shop)


@functools.lru_cache(maxsize=32)
def _load_check(pickled: bytes) -> FinalCheck:
    return pickle.loads(pickled)


def _try_masks(matcher: Matcher, shop: Workshop) -> float:
    """Walks a few tokens in, the same on every rank. Returns the slowest mask's seconds."""
    mask = np.empty((1, shop.vocab.words), np.int32)
    choices = random.Random(0)
    budget = MatchBudget(shop.settings)
    slowest = 0.0
    for step in range(_TRIAL_MASKS):
        started = time.thread_time()
        complete = matcher.fill(mask, 0)
        seconds = time.thread_time() - started
        budget.charge(seconds, 1)
        slowest = max(slowest, seconds)
        words = np.flatnonzero(mask[0])
        if not len(words):
            if step == 0 and not complete:
                raise GuardError(Cause.UNSATISFIABLE, "no text can match it")
            break
        word = int(words[choices.randrange(len(words))])
        bits = int(mask[0, word])
        matcher.accept(32 * word + choices.choice([bit for bit in range(32) if bits >> bit & 1]))
    return slowest
