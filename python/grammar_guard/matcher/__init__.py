"""Chooses the engine for a grammar, and compiles it.

The automaton serves the normal form. xgrammar serves a grammar that caps the characters of a
recursive rule, and llguidance its own dialect of Lark. All three run under the native `Matcher`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, get_args

from grammar_guard.constraints.forms import Reading
from grammar_guard.constraints.ir import Grammar
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import automaton
from grammar_guard.matcher.ebnf import plan_ebnf
from grammar_guard.matcher.llg import LLGuidance
from grammar_guard.matcher.llg_source import plan_llguidance
from grammar_guard.matcher.plan import Compiled, EngineName, Plan
from grammar_guard.matcher.table import plan_table
from grammar_guard.matcher.tokens import Spellings
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel import matcher as kernel
from grammar_guard_kernel.engine import Engine

if TYPE_CHECKING:
    from grammar_guard.matcher.xgr import XGrammar

__all__ = ["Engines"]


@dataclass(frozen=True)
class _EngineGrammar:
    size_bytes: int
    matcher: Callable[[], kernel.Matcher]

    def rehearse(self) -> None:
        pass


class Engines:
    """All engines for one vocabulary. Any thread may plan and compile."""

    def __init__(self, vocab: Vocabulary, settings: Settings) -> None:
        self._vocab = vocab
        self._settings = settings
        self.store = automaton.new_store(vocab, settings)
        self._spellings = Spellings(vocab)
        self._others: dict[str, XGrammar | LLGuidance] = {}
        self._lock = threading.Lock()

    def warm(self, every_engine: bool = False) -> None:
        """Builds what the first grammars would otherwise wait for."""
        automaton.warm(self.store, self._vocab, self._spellings, self._settings)
        if every_engine or self._settings.engine == "xgrammar":
            for name in get_args(EngineName):
                self.load(name)

    def load(self, name: EngineName) -> None:
        """Builds an engine's tables for the vocabulary, which takes seconds."""
        if not self.is_loaded(name):
            self._other(name)

    def is_loaded(self, name: EngineName) -> bool:
        return name == "automaton" or name in self._others

    def clear(self) -> None:
        """Drops the automaton's states and masks, and computes the common ones again."""
        self.store.clear()
        self.warm()

    def plan(self, reading: Reading) -> Plan:
        """Depends only on the reading, the vocabulary and the settings, so ranks agree."""
        form = reading.form
        if reading.close_in_budget and (reading.needs_xgrammar or not isinstance(form, Grammar)):
            detail = (
                "close_in_budget does not work with a grammar that needs xgrammar or llguidance"
            )
            raise GuardError(Cause.UNSUPPORTED, detail)
        if not isinstance(form, Grammar):
            return plan_llguidance(form, self._spellings)
        plan = plan_table(form, self._spellings, reading.literals)
        if reading.allows_controls:
            vocab = self._vocab
            controls = {
                t for t in vocab.control - vocab.reserved - vocab.end_ids if vocab.pieces[t]
            }
            plan = replace(plan, spelled_tokens=plan.spelled_tokens | controls)
        if reading.close_in_budget:
            return replace(plan, closes=True)
        wants_xgrammar = reading.needs_xgrammar or self._settings.engine == "xgrammar"
        if wants_xgrammar and (ebnf := plan_ebnf(form, self._spellings)):
            return replace(
                ebnf, spelled_tokens=plan.spelled_tokens, token_terminals=plan.token_terminals
            )
        return plan

    def compile(self, plan: Plan, prompt: Sequence[int] | None = None) -> Compiled:
        """Uses one thread, and releases the GIL while the engine works. `prompt` is for quotes."""
        spelled = plan.spelled_tokens - self._vocab.end_ids
        if plan.engine == "automaton":
            return kernel.Grammar(self.store, plan.table, spelled, plan.closes, prompt)
        new_engine: Callable[[], Engine] = self._other(plan.engine).compile(plan)
        return _EngineGrammar(
            (1 << 20) + 100 * len(plan.source),  # Measuring it would differ between ranks.
            lambda: self.store.engine_matcher(new_engine(), spelled, plan.token_terminals),
        )

    def named_tokens(self, plan: Plan) -> frozenset[int]:
        """The control tokens that the plan's masks may allow."""
        return (plan.spelled_tokens | plan.token_terminals) - self._vocab.end_ids

    def _other(self, name: str) -> XGrammar | LLGuidance:
        with self._lock:
            if name not in self._others and name == "xgrammar":
                from grammar_guard.matcher.xgr import XGrammar  # Imports torch and transformers.

                self._others[name] = XGrammar(self._vocab)
            elif name not in self._others:
                self._others[name] = LLGuidance(self._vocab)
            return self._others[name]
