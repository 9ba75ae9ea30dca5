"""The engines behind one matcher protocol.

The automaton serves every grammar in the normal form. xgrammar serves one that counts tokens, and
llguidance its own dialect of Lark.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from grammar_guard.constraints.forms import NativeGrammar, Reading
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher import automaton
from grammar_guard.matcher.ebnf import plan_ebnf
from grammar_guard.matcher.llg import LLGuidance
from grammar_guard.matcher.native import plan_native
from grammar_guard.matcher.policy import Names, NamingMatcher, Utf8Matcher, Utf8Screen, Wrapped
from grammar_guard.matcher.protocol import Compiled, Plan
from grammar_guard.matcher.table import plan_table
from grammar_guard.matcher.tokens import Spellings
from grammar_guard.matcher.xgr import XGrammar
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel import matcher as kernel

__all__ = ["Engines"]

T = TypeVar("T")


class Engines:
    """All engines for one vocabulary. Any thread may plan and compile."""

    def __init__(self, vocab: Vocabulary, settings: Settings) -> None:
        self._vocab = vocab
        self._settings = settings
        self.store = automaton.new_store(vocab, settings)
        self._spellings = Spellings(vocab)
        self._tables: dict[object, Any] = {}
        self._lock = threading.Lock()

    def warm(self, every_engine: bool = False) -> None:
        """Builds what the first grammars would otherwise wait for."""
        automaton.warm(self.store, self._vocab, self._spellings, self._settings)
        if every_engine or self._settings.engine == "xgrammar":
            for build in (XGrammar, LLGuidance, Utf8Screen):
                self._table(build)

    def clear(self) -> None:
        """Drops the automaton's states and masks, and computes the common ones again."""
        self.store.clear()
        self.warm()

    def plan(self, reading: Reading) -> Plan:
        """Depends only on the reading, the vocabulary and the settings, so ranks agree."""
        form = reading.form
        if reading.close_in_budget and (reading.is_capped or isinstance(form, NativeGrammar)):
            detail = (
                "close_in_budget does not work with a grammar that needs xgrammar or llguidance"
            )
            raise GuardError(Cause.UNSUPPORTED, detail)
        if isinstance(form, NativeGrammar):
            return plan_native(form, self._spellings)
        plan = plan_table(form, self._spellings, reading.literals)
        if reading.close_in_budget:
            return replace(plan, closes=True)
        wants_xgrammar = reading.is_capped or self._settings.engine == "xgrammar"
        if wants_xgrammar and (ebnf := plan_ebnf(form, self._spellings)):
            # Its open text and its token terminals let in parts of characters.
            takes_any_bytes = plan.takes_any_bytes or reading.is_capped
            return replace(
                ebnf,
                spelled_tokens=plan.spelled_tokens,
                token_terminals=plan.token_terminals,
                takes_any_bytes=takes_any_bytes or bool(plan.token_terminals),
            )
        return plan

    def compile(self, plan: Plan) -> Compiled:
        """Uses one thread, and releases the GIL while the engine works."""
        compiled: Compiled
        if plan.engine == "automaton":
            compiled = kernel.Grammar(self.store, plan.table, plan.spelled_tokens, plan.closes)
        elif plan.engine == "xgrammar":
            compiled = self._table(XGrammar).compile(plan)
        else:
            compiled = self._table(LLGuidance).compile(plan)
        if plan.takes_any_bytes:
            compiled = self._screened(compiled, plan)
        if plan.spelled_tokens and plan.engine != "automaton":
            compiled = self._naming(compiled, plan)
        return compiled

    def named_tokens(self, plan: Plan) -> frozenset[int]:
        """The control tokens that the plan's masks may allow."""
        return (plan.spelled_tokens | plan.token_terminals) - self._vocab.end_ids

    def _screened(self, inner: Compiled, plan: Plan) -> Compiled:
        screen, named = self._table(Utf8Screen), self.named_tokens(plan)
        ends = plan.token_terminals & self._vocab.end_ids
        return Wrapped(inner.size_bytes, lambda: Utf8Matcher(inner.matcher(), screen, named, ends))

    def _naming(self, inner: Compiled, plan: Plan) -> Compiled:
        names = Names(self._vocab, plan.spelled_tokens)
        return Wrapped(inner.size_bytes, lambda: NamingMatcher(inner.matcher(), names))

    def _table(self, build: Callable[[Vocabulary], T]) -> T:
        with self._lock:
            if build not in self._tables:
                self._tables[build] = build(self._vocab)
            return self._tables[build]
