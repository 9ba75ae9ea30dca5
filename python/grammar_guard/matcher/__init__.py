"""xgrammar and llguidance behind one matcher protocol, and the choice between them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle, NativeGrammar, NativeTag, Reading
from grammar_guard.constraints.ir import Grammar
from grammar_guard.matcher import routing
from grammar_guard.matcher.graph import Graph
from grammar_guard.matcher.llg import LLGuidance
from grammar_guard.matcher.memo import MaskMemo, state_table
from grammar_guard.matcher.native import plan_native
from grammar_guard.matcher.policy import Names, NamingMatcher, NativeMatcher, Utf8Screen, Wrapped
from grammar_guard.matcher.protocol import Compiled, Plan
from grammar_guard.matcher.tags import plan_tag
from grammar_guard.matcher.tokens import Spellings
from grammar_guard.matcher.xgr import XGrammar
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary

__all__ = ["Engines"]

T = TypeVar("T")

_COMMON_SCHEMA = '{"type": "array", "items": {"type": ["string", "number"]}}'


class Engines:
    """Both engines for one vocabulary. Any thread may plan and compile."""

    def __init__(self, vocab: Vocabulary, settings: Settings) -> None:
        self._vocab = vocab
        self._settings = settings
        self.memo = MaskMemo(vocab, settings)
        self._spellings = Spellings(vocab)
        self._tables: dict[object, Any] = {}
        self._lock = threading.Lock()

    def warm(self) -> None:
        """Builds the tables that the first grammars would otherwise wait for."""
        for build in (XGrammar, LLGuidance, Utf8Screen):
            self._table(build)
        # xgrammar keeps the masks of JSON's strings, numbers and whitespace for later grammars.
        common = Constraint("json_schema", _COMMON_SCHEMA)
        self.compile(self.plan(read(common, JsonStyle(), self._settings)))

    def plan(self, reading: Reading) -> Plan:
        """Depends only on the reading, the vocabulary and the settings, so ranks agree."""
        form = reading.form
        if isinstance(form, NativeTag):
            plan = plan_tag(form, self._spellings)
        elif isinstance(form, NativeGrammar):
            xgr, llg = self._table(XGrammar), self._table(LLGuidance)
            plan = plan_native(form, self._spellings, xgr, llg)
        else:
            graph = Graph(form)
            spelled = self._spellings.named_in(routing.literals(graph))
            plan = replace(routing.route(graph, form), spelled_tokens=spelled)
        named = (plan.spelled_tokens | plan.token_terminals) - self._vocab.end_ids
        grammar = form.equivalent if isinstance(form, NativeTag) else form
        states = None
        if (
            self._settings.mask_cache_mb
            and isinstance(grammar, Grammar)
            and not plan.token_terminals
        ):
            states = state_table(grammar)
        return replace(plan, named_tokens=named, states=states)

    def compile(self, plan: Plan) -> Compiled:
        """Uses one thread, and releases the GIL while the engine works."""
        engine = self._table(XGrammar) if plan.engine == "xgrammar" else self._table(LLGuidance)
        compiled: Compiled = engine.compile(plan)
        if plan.native:
            compiled = self._screened(compiled, plan)
        compiled = self.memo.wrap(compiled, plan.states, walks=not plan.native)
        if plan.spelled_tokens:
            compiled = self._naming(compiled, plan)
        return compiled

    def _screened(self, inner: Compiled, plan: Plan) -> Compiled:
        screen = self._table(Utf8Screen)
        ends = plan.token_terminals & self._vocab.end_ids
        controls = plan.token_terminals - ends
        return Wrapped(
            inner.size_bytes, lambda: NativeMatcher(inner.matcher(), screen, controls, ends)
        )

    def _naming(self, inner: Compiled, plan: Plan) -> Compiled:
        names = Names(self._vocab, plan.spelled_tokens)
        return Wrapped(inner.size_bytes, lambda: NamingMatcher(inner.matcher(), names))

    def _table(self, build: Callable[[Vocabulary], T]) -> T:
        with self._lock:
            if build not in self._tables:
                self._tables[build] = build(self._vocab)
            return self._tables[build]
