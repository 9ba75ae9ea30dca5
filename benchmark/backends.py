"""The guard and its peers in one process, on Llama 3's vocabulary."""

import functools
import json
import logging
import warnings
from types import SimpleNamespace

import numpy as np

warnings.simplefilter("ignore")

from grammar_guard.sandbox.workers import Nursery  # noqa: E402
from support import vocabularies  # noqa: E402
from support.models import EOS_IDS, VOCAB_SIZE  # noqa: E402


class Backend:
    """`compile(schema)` gives a function that makes a request's grammar, or None for a refusal."""

    def forget(self):
        """Drops all that it has learnt from matching. Returns whether to compile again."""
        return True

    def activate(self):
        pass

    def accept(self, grammars, runs):
        for grammar, run in zip(grammars, runs, strict=True):
            for token in run:
                grammar.accept_token(token)


class Stock(Backend):
    def __init__(self, name):
        from sglang.srt.constrained.llguidance_backend import GuidanceBackend
        from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
        from sglang.srt.sampling import grammar_mask

        logging.getLogger("sglang").setLevel(logging.CRITICAL)
        tokenizer = vocabularies.load("llama3")
        self.name = f"stock {name}"
        if name == "xgrammar":
            self._backend = XGrammarGrammarBackend(tokenizer, VOCAB_SIZE, list(EOS_IDS))
        else:
            self._backend = GuidanceBackend(tokenizer, n_vocab=VOCAB_SIZE, eos_token_ids=EOS_IDS)
        # As they are under the guard's hooks, if those are in.
        self.decode_mask, self.verify_mask = (
            getattr(function, "__wrapped__", function)
            for function in (
                grammar_mask.build_grammar_mask,
                grammar_mask.build_verify_grammar_mask,
            )
        )

    def compile(self, schema):
        grammar = self._backend._init_value_dispatch(("json", schema), False)
        return None if hasattr(grammar, "error_message") else grammar.copy

    def forget(self):
        return "llguidance" in self.name  # xgrammar's compiled grammars never change.

    def takes(self, grammar, tokens):
        try:
            self.accept([grammar], [tokens])
        except ValueError:
            return False
        return not (hasattr(grammar, "ll_matcher") and grammar.ll_matcher.is_error())


class Guard(Backend):
    """With the default settings, the sandbox, and the hooks that a scheduler has.

    `options` go into each schema's `x-grammar-guard`. With a `thought`, each request thinks first,
    and has written that much.
    """

    BUDGET = 8192  # For `close_in_budget`: more tokens than any document has.

    def __init__(self, name="guard", options=None, thought=None):
        nursery = Nursery()
        from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject
        from sglang.srt.plugins import load_plugins
        from sglang.srt.sampling import grammar_mask

        from grammar_guard.constraints.forms import JsonStyle
        from grammar_guard.host.backend import start_runtime
        from grammar_guard.host.grammar import PendingGrammar
        from grammar_guard.host.thinking import thinking_rules
        from grammar_guard.vocab import Vocabulary

        load_plugins()
        vocab = Vocabulary.from_tokenizer(vocabularies.load("llama3"), VOCAB_SIZE, EOS_IDS)
        self.name, self._options, self._thinking, self._thought = name, options, None, []
        if thought is not None:
            encode = functools.partial(vocabularies.load("llama3").encode, add_special_tokens=False)
            reasoner = ReasonerGrammarObject(PendingGrammar(None), encode("</think>"))
            reasoner.maybe_init_reasoning(True)
            self._thinking = thinking_rules(reasoner, tuple(encode("<tool_call>")), vocab)
            self._thought = encode(thought)
        self.runtime = start_runtime(nursery, vocab, JsonStyle())
        self.runtime.masks.reserve("cpu")
        self.decode_mask = grammar_mask.build_grammar_mask
        self.verify_mask = grammar_mask.build_verify_grammar_mask

    def compile(self, schema):

        from grammar_guard.constraints.forms import Constraint
        from grammar_guard.host.grammar import RequestGrammar
        from grammar_guard.request.guard import GuardedMatcher
        from grammar_guard.request.opening import ReplyRules, end_rules

        if self._options:
            schema = json.dumps(json.loads(schema) | {"x-grammar-guard": self._options})
        state, constraint = self.runtime, Constraint("json_schema", schema)
        future = state.compiler.submit(constraint)
        if future.exception():
            return None

        prepared = future.result()
        budget = self.BUDGET if prepared.closes else None
        rules = ReplyRules(end_rules(state.vocab), self._thinking, budget=budget)

        def new_grammar():
            guard = GuardedMatcher(prepared.compiled.matcher, rules, state.vocab, state.settings)
            grammar = RequestGrammar(guard, constraint)
            self.accept([grammar], [self._thought])
            return grammar

        return new_grammar

    def forget(self):
        self.runtime.compiler.engines.clear()
        self.runtime.masks.reserve("cpu")
        return True

    def activate(self):
        from grammar_guard.host import runtime

        runtime.active = self.runtime

    def accept(self, grammars, runs):
        super().accept(grammars, runs)
        self.runtime.masks.accept_queued()

    def takes(self, grammar, tokens):
        self.accept([grammar], [tokens])
        return grammar.guard.error is None


class GLRMask(Backend):
    """With its fast-mask strategy, called as directly as Python allows. It has no draft trees."""

    name = "glrmask"

    def __init__(self):
        import glrmask

        vocab = vocabularies.vocabulary("llama3")
        pieces = {token: vocab.pieces[token] for token in range(vocab.size) if vocab.is_text(token)}
        self._glrmask, self._vocab = glrmask, glrmask.Vocab.from_id_to_bytes(pieces)
        self._rows = list(np.ones((1024, vocab.words), np.int32))

    def compile(self, schema):
        strategy = self._glrmask.MaskStrategy.FAST_MASKS
        try:
            grammar = self._glrmask.Grammar.from_json_schema(schema)
            compiled = grammar.compile(self._vocab, mask_strategy=strategy)
        except ValueError:
            return None

        def new_grammar():
            state = compiled.start()
            return SimpleNamespace(fill=state.fill_mask, accept_token=state.commit_token)

        return new_grammar

    def forget(self):
        return False  # `takes` computes no mask, and it is measured once.

    def decode_mask(self, grammars, **_):
        for grammar, row in zip(grammars, self._rows, strict=False):
            grammar.fill(row)

    def takes(self, grammar, tokens):
        return all(map(grammar.accept_token, tokens))
