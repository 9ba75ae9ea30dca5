"""xgrammar behind the matcher protocol."""

from __future__ import annotations

import re
from importlib.metadata import version

import numpy as np
import tvm_ffi
import xgrammar

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.protocol import Bitmask, Matcher, Plan
from grammar_guard.matcher.tokens import acceptable, engine_pieces
from grammar_guard.vocab import Vocabulary

_NOISE = re.compile(r"\[[\d:]+\] |\S+\.(cc|h):\d+: |(Check|Internal check) failed: .*? is false: ")
_RELEASE = tuple(map(int, re.findall(r"\d+", version("xgrammar"))[:3]))
_HAS_CACHE_BUG = _RELEASE < (0, 2, 9)


class XGrammar:
    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab = vocab
        pieces = engine_pieces(vocab)
        pieces += _separators(pieces)
        self._words = (len(pieces) + 31) // 32
        self._info = xgrammar.TokenizerInfo(pieces, stop_token_ids=[])
        self._cached = xgrammar.GrammarCompiler(
            self._info, max_threads=1, cache_limit_bytes=limits.XGRAMMAR_CACHE_BYTES
        )
        self._uncached = xgrammar.GrammarCompiler(self._info, max_threads=1, cache_enabled=False)

    def compile(self, plan: Plan) -> _Compiled:
        compiler = self._uncached if _HAS_CACHE_BUG and _confuses_cache(plan) else self._cached
        try:
            grammar = compiler.compile_grammar(plan.source)
        except RuntimeError as error:
            raise _refusal(error) from None
        return _Compiled(grammar, plan, self._vocab, self._words)


def _refusal(error: Exception) -> GuardError:
    """The first line of xgrammar's message: later ones quote the grammar."""
    line = _NOISE.sub("", str(error)).strip().partition("\n")[0]
    return GuardError(Cause.INVALID_CONSTRAINT, line if len(line) <= 200 else line[:200] + "...")


def _confuses_cache(plan: Plan) -> bool:
    """Older releases take rules for equal that differ only in tokens or caps, or beyond a cycle."""
    return plan.has_cycle or "Token(" in plan.source or "[max_" in plan.source


def _separators(pieces: list[bytes]) -> list[bytes]:
    """Dummy tokens that work round a bug in xgrammar's skipping of tokens with a rejected prefix.

    On rejecting a token, it skips those that follow in sorted order for as long as they *contain*
    that one. So Llama 3 loses `luluk` with `luk`, unless `lul` stands between them.
    """
    added: set[bytes] = set()
    while True:
        known = len(added)
        stack: list[bytes] = []
        for piece in sorted([*filter(None, pieces), *added]):
            while stack and not piece.startswith(stack[-1]):
                if (other := stack.pop()) in piece:
                    fork = next(n for n, byte in enumerate(other) if piece[n] != byte)
                    added.add(piece[: fork + 1])
            stack.append(piece)
        if len(added) == known:
            return sorted(added)


class _Compiled:
    def __init__(
        self, grammar: xgrammar.CompiledGrammar, plan: Plan, vocab: Vocabulary, words: int
    ) -> None:
        self.size_bytes = plan.estimated_bytes
        self.grammar = grammar
        self.acceptable = acceptable(vocab, plan.token_terminals)
        self.words = vocab.words
        self.own_words = words

    def matcher(self) -> _Matcher:
        return _Matcher(self)


class _Matcher(Matcher):
    __slots__ = ("_acceptable", "_handle", "_row", "_tensor")

    def __init__(self, compiled: _Compiled) -> None:
        self._handle = xgrammar.GrammarMatcher(compiled.grammar)._handle
        self._acceptable = compiled.acceptable
        # xgrammar's row also has the separators. Wrapping it once saves more than the copy costs.
        own = np.empty(compiled.own_words, np.int32)
        self._tensor = tvm_ffi.from_dlpack(own)
        self._row = own[: compiled.words]

    def fill(self, mask: Bitmask, row: int) -> bool:
        self._handle.fill_next_token_bitmask(self._tensor, 0, False)
        mask[row] = self._row
        return self._handle.is_completed()

    def accept(self, token: int) -> bool:
        return self._acceptable(token) and self._handle.accept_token(token, False)

    def rollback(self, count: int) -> None:
        self._handle.rollback(count)

    def is_complete(self) -> bool:
        return self._handle.is_completed()
