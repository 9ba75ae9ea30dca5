"""A schema or a structural tag served byte by byte: real matchers, then the final check."""

import json
import pickle
from functools import cache

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.errors import GuardError
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.masks import allowed
from support.vocabularies import toy

BYTES = toy([bytes([byte]) for byte in range(256)])
_CLOSERS = b'"]},'
_COMMON = b'abc0123456789.-"[]{},:tfn'


@cache
def _engines(engine):
    return Engines(BYTES, Settings(engine=engine))


def reading_of(constraint, kind="json_schema", style=None, **settings):
    text = constraint if isinstance(constraint, str) else json.dumps(constraint)
    return read(Constraint(kind, text), style or JsonStyle(), Settings(**settings))


class Served:
    """`engine` is as in `GRAMMAR_GUARD_ENGINE`."""

    def __init__(self, reading, engine="automaton"):
        self.deferred = reading.deferred
        self.check = pickle.loads(pickle.dumps(reading.check))
        self._compiled = _engines(engine).compile(_engines(engine).plan(reading))

    def verdict(self, text):
        matcher = self._compiled.matcher()
        if not (all(map(matcher.accept, text.encode())) and matcher.is_complete()):
            return "masked"
        return "failed" if self.fault(text) else "ok"

    def fault(self, text):
        try:
            return self.check and self.check(text)
        except GuardError as error:
            return error.detail

    def walk(self, rng, patience=40, longest=1500, spare=None):
        """A random finished reply, or None for one that ran on. It fails at a dead end.

        With `spare`, the reply has to end within that many bytes more than the shortest.
        """
        matcher, reply, budget = self._compiled.matcher(), bytearray(), longest
        if spare is not None:
            matcher.set_budget(budget := matcher.need() + spare)
        while len(reply) < longest:
            tokens, complete = allowed(matcher, BYTES)
            assert tokens or complete, f"dead end after {bytes(reply)!r}"
            assert complete or len(reply) < budget, f"no budget left after {bytes(reply)!r}"
            hurry = 0.1 + 0.9 * min(len(reply) / patience, 0.95)
            if complete and (not tokens or len(reply) == budget or rng.random() < hurry):
                return reply.decode()
            roll = rng.random()
            liked = _CLOSERS[:3] if roll < hurry else _COMMON if roll < 0.9 else ()
            choices = tokens.intersection(liked) or tokens.difference(b" \t\n\r") or tokens
            reply.append(rng.choice(sorted(tokens if roll > 0.98 else choices)))
            assert matcher.accept(reply[-1])
        return None
