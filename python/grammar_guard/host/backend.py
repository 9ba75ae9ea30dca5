"""The grammar backend that SGLang knows as `xgrammar`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, register_grammar_backend
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from grammar_guard.api.thinking import tool_start_of
from grammar_guard.constraints.forms import Constraint, JsonStyle, Kind
from grammar_guard.errors import Cause, GuardError
from grammar_guard.host import runtime
from grammar_guard.host.grammar import MaskOperations, PendingGrammar
from grammar_guard.host.runtime import Runtime
from grammar_guard.host.thinking import thinking_rules
from grammar_guard.request.hints import Hints
from grammar_guard.sandbox.cache import GrammarCache
from grammar_guard.sandbox.compiler import Compiler
from grammar_guard.sandbox.workers import Nursery
from grammar_guard.settings import BACKEND, Settings
from grammar_guard.step.batch import MaskBuilder
from grammar_guard.vocab import Vocabulary

Key = tuple[str, str]

_KINDS: dict[str, Kind] = {
    "json": "json_schema",
    "regex": "regex",
    "ebnf": "ebnf",
    "full_assistant_ebnf": "ebnf",
    "structural_tag": "structural_tag",
}


class GuardBackend(MaskOperations, BaseGrammarBackend):
    """Compiles nothing itself, so neither SGLang's compile threads nor its cache come into play.

    It gives each request a `PendingGrammar`, which `admission` replaces.
    """

    is_support_token_filter = True

    def __init__(self, state: Runtime) -> None:
        super().__init__()
        self.runtime = state

    def get_cached_or_future_value(self, key: Key, require_reasoning: bool) -> tuple[Any, bool]:
        return self._init_value_dispatch(key, require_reasoning), True

    def _init_value_dispatch(self, key: Key, require_reasoning: bool) -> PendingGrammar:
        return PendingGrammar(Constraint(_KINDS[key[0]], key[1]))

    def compile_framed_grammar(
        self, grammar: PendingGrammar, frame: Callable[[Any], Any]
    ) -> PendingGrammar:
        kind, text = grammar.constraint.kind, grammar.constraint.text
        content: dict[str, Any]
        if kind == "regex":
            content = {"type": "regex", "pattern": text}
        elif kind == "ebnf":
            content = {"type": "grammar", "grammar": text}
        else:
            try:
                content = {"type": "json_schema", "json_schema": _parse_schema(text)}
            except (ValueError, RecursionError):
                return grammar  # The sandbox refuses it, and says why.
        return PendingGrammar(Constraint("structural_tag", json.dumps(frame(content))))

    def reset(self) -> None:
        if not self.runtime.updates_weights:
            self.runtime.cache.clear()
            self.runtime.compiler.engines.clear()
            self.runtime.metrics.cache_bytes.set(0)
            self.runtime.drafter = None


class GuardReasoner(ReasonerGrammarBackend):
    """SGLang's `ReasonerGrammarBackend`, without its compile threads and cache."""

    def __init__(self, backend: GuardBackend, parser: Any, tokenizer: Any, is_strict: bool) -> None:
        super().__init__(backend, parser, tokenizer, is_strict)
        state = backend.runtime
        if tool_start := tool_start_of(parser.detector):
            state.tool_start_ids = tuple(tokenizer.encode(tool_start, add_special_tokens=False))
        # Searches the vocabulary now, and not in the first request's step.
        usual = self._make_grammar_object(PendingGrammar(Constraint("regex", "")), True)
        for hints in (Hints(), Hints(call_starts=())):
            if rules := thinking_rules(usual, state.tool_start_ids, state.vocab, hints):
                state.compiler.engines.store.markers_of(rules)

    def get_cached_or_future_value(self, key: Key, require_reasoning: bool) -> tuple[Any, bool]:
        return self._init_value_dispatch(key, require_reasoning), True


def register() -> None:
    register_grammar_backend(BACKEND, _create)


def start_runtime(nursery: Nursery, vocab: Vocabulary, style: JsonStyle) -> Runtime:
    """Makes the hooks of this process serve `vocab`."""
    settings = Settings.from_env()
    compiler = Compiler(
        nursery, vocab, settings, style, on_restart=lambda: state.metrics.worker_restarts.inc()
    )
    cache = GrammarCache(compiler.submit, settings)
    state: Runtime = Runtime(vocab, settings, compiler, cache, MaskBuilder(compiler.engines.store))
    runtime.active = state
    return state


def _create(
    server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Iterable[int] | None
) -> BaseGrammarBackend | None:
    serving = get_serving()
    nursery = Nursery()
    try:
        vocab = Vocabulary.from_tokenizer(tokenizer, vocab_size, eos_token_ids or ())
    except (ValueError, TypeError, AttributeError) as error:
        nursery.close()
        if serving.enable_strict_thinking:
            raise
        # As in stock SGLang, plain requests are still served.
        detail = f"the model's tokenizer cannot serve constraints: {error}"
        runtime.unavailable = GuardError(Cause.UNSUPPORTED, detail)
        return None
    style = JsonStyle(
        any_whitespace=not serving.constrained_json_disable_any_whitespace,
        max_whitespace=serving.constrained_json_max_whitespace_cnt,
    )
    backend = GuardBackend(start_runtime(nursery, vocab, style))
    if not serving.reasoning_parser:
        return backend
    # SGLang wraps only its built-in backends.
    parser = ReasoningParser(serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
    if not parser.detector.get_think_end_token_ids(tokenizer):
        return backend
    return GuardReasoner(backend, parser, tokenizer, serving.enable_strict_thinking)


def _parse_schema(text: str) -> Any:
    return {} if text == "$$ANY$$" else json.loads(text.removeprefix("\ufeff"))
