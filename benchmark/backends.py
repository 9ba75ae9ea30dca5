"""The guard and SGLang's own two backends in one process, on Llama 3's vocabulary."""

import logging
import warnings

warnings.simplefilter("ignore")

from grammar_guard.sandbox.workers import Nursery  # noqa: E402
from support import vocabularies  # noqa: E402
from support.models import EOS_IDS, VOCAB_SIZE  # noqa: E402


class Stock:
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
        """A function that makes a request's grammar, or None if the schema is refused."""
        grammar = self._backend._init_value_dispatch(("json", schema), False)
        return None if hasattr(grammar, "error_message") else grammar.copy


class Guard:
    """With the default settings, the sandbox, and the hooks that a scheduler has."""

    name = "guard"

    def __init__(self):
        nursery = Nursery()
        from sglang.srt.plugins import load_plugins
        from sglang.srt.sampling import grammar_mask

        from grammar_guard.constraints.forms import JsonStyle
        from grammar_guard.host.backend import start_runtime
        from grammar_guard.vocab import Vocabulary

        load_plugins()
        vocab = Vocabulary.from_tokenizer(vocabularies.load("llama3"), VOCAB_SIZE, EOS_IDS)
        self.runtime = start_runtime(nursery, vocab, JsonStyle())
        self.decode_mask = grammar_mask.build_grammar_mask
        self.verify_mask = grammar_mask.build_verify_grammar_mask

    def compile(self, schema):
        from grammar_guard.constraints.forms import Constraint
        from grammar_guard.host.grammar import RequestGrammar
        from grammar_guard.request.ending import EndRules
        from grammar_guard.request.guard import GuardedMatcher

        state, constraint = self.runtime, Constraint("json_schema", schema)
        future = state.compiler.submit(constraint)
        if future.exception():
            return None

        def new_grammar():
            ends = EndRules(state.vocab, state.vocab.end_ids)
            guard = GuardedMatcher(future.result().compiled.matcher, ends, state.settings)
            return RequestGrammar(guard, constraint)

        return new_grammar
