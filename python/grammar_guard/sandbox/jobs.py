"""The work that a worker does."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import time
from dataclasses import dataclass

import numpy as np

from grammar_guard import limits
from grammar_guard.constraints import read, schema
from grammar_guard.constraints.forms import Constraint, FinalCheck, JsonStyle
from grammar_guard.constraints.tags import with_vocabulary
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import Engines
from grammar_guard.matcher.plan import Plan
from grammar_guard.request.cpu_budget import MatchBudget, too_much_work
from grammar_guard.sandbox.workers import EngineWanted
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel.matcher import Matcher, TooMuchWork

_USUAL = (
    Constraint("regex", r"(?i)a\w+\s\D\S\p{L}.{1,100}"),
    Constraint("ebnf", 'root ::= "a"'),
    Constraint("ebnf", "start: ESCAPED_STRING\n%import common (ESCAPED_STRING, WS)\n%ignore WS"),
    Constraint("json_schema", r'{"type": "string", "pattern": "^\\w\\S+$", "maxLength": 99}'),
)


@dataclass(frozen=True)
class WorkerContext:
    """What every job needs. It is built once, before the workers are forked."""

    vocab: Vocabulary
    settings: Settings
    engines: Engines
    is_lazy: bool = False
    """Whether its nursery loads an engine only once a job has asked for it."""


@dataclass(frozen=True)
class TrialResult:
    """A constraint that has been read, compiled and matched without harm."""

    plan: Plan
    check: bytes | None
    """A pickled `FinalCheck`. It stays pickled outside the workers."""
    deferred: tuple[str, ...]
    compile_seconds: float
    slowest_mask_seconds: float
    reports: bool


@dataclass(frozen=True)
class Trial:
    constraint: Constraint
    style: JsonStyle

    def __call__(self, context: WorkerContext) -> TrialResult | EngineWanted:
        reading = read(self.constraint, self.style, context.settings)
        plan = context.engines.plan(reading)
        if context.is_lazy and not context.engines.is_loaded(plan.engine):
            return EngineWanted(plan.engine)
        started = time.process_time()
        try:
            compiled = context.engines.compile(plan)
            matcher = compiled.matcher()
            seconds = time.process_time() - started
            slowest = _try_masks(matcher, context)
            if plan.closes:  # Again, with so little room that the masks are narrowed.
                matcher = compiled.matcher()
                matcher.set_budget(matcher.need() + limits.TRIAL_MASKS // 2)
                slowest = max(slowest, _try_masks(matcher, context))
        except TooMuchWork as error:
            raise too_much_work(error.activity) from None
        check = (
            None
            if reading.check is None
            else pickle.dumps(with_vocabulary(reading.check, context.vocab.pieces))
        )
        return TrialResult(plan, check, reading.deferred, seconds, slowest, reading.report)


@dataclass(frozen=True)
class Check:
    check: bytes
    reply: bytes

    def __call__(self, context: WorkerContext) -> None:
        try:
            reply = self.reply.decode()
        except UnicodeDecodeError as error:
            detail = f"the reply is not valid UTF-8 at byte {error.start}"
            raise GuardError(Cause.FINAL_CHECK, detail) from None
        _load_check(self.check)(reply)


def warm(context: WorkerContext) -> None:
    """Pays once for the tables and imports that each new worker would otherwise wait for."""
    context.engines.warm(every_engine=not context.is_lazy)
    schema.warm(context.settings)
    for constraint in _USUAL:
        with contextlib.suppress(GuardError):  # The settings or the vocabulary may rule it out.
            Trial(constraint, JsonStyle())(context)


@functools.lru_cache(maxsize=32)
def _load_check(pickled: bytes) -> FinalCheck:
    return pickle.loads(pickled)


def _try_masks(matcher: Matcher, context: WorkerContext) -> float:
    """Walks a few tokens in, the same on every rank. Returns the slowest mask's seconds."""
    mask = np.empty((1, context.vocab.words), np.int32)
    choices = random.Random(0)
    budget = MatchBudget(context.settings)
    slowest = 0.0
    for step in range(limits.TRIAL_MASKS):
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
