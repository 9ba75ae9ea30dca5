"""xgrammar as an `Engine` of the native matcher."""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import tvm_ffi
import xgrammar

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.plan import Plan
from grammar_guard.matcher.tokens import engine_pieces
from grammar_guard.vocab import Vocabulary

_NOISE = re.compile(r"\[[\d:]+\] |\S+\.(cc|h):\d+: |(Check|Internal check) failed: .*? is false: ")
_RELEASE = tuple(map(int, re.findall(r"\d+", version("xgrammar"))[:3]))
_HAS_CACHE_BUG = _RELEASE < (0, 2, 9)


class XGrammar:
    def __init__(self, vocab: Vocabulary) -> None:
        pieces = engine_pieces(vocab)
        pieces += _separators(pieces)
        self._words = (len(pieces) + 31) // 32
        self._info = xgrammar.TokenizerInfo(pieces, stop_token_ids=[])
        self._cached = xgrammar.GrammarCompiler(
            self._info, max_threads=1, cache_limit_bytes=limits.XGRAMMAR_CACHE_BYTES
        )
        self._uncached = xgrammar.GrammarCompiler(self._info, max_threads=1, cache_enabled=False)

    def compile(self, plan: Plan) -> Callable[[], _Engine]:
        compiler = self._uncached if _HAS_CACHE_BUG and _confuses_cache(plan) else self._cached
        try:
            grammar = compiler.compile_grammar(plan.source)
        except RuntimeError as error:
            raise _refusal(error) from None
        return lambda: _Engine(grammar, self._words)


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


class _Engine:
    def __init__(self, grammar: xgrammar.CompiledGrammar, words: int) -> None:
        self._handle = xgrammar.GrammarMatcher(grammar)._handle
        self.row = np.empty(words, np.int32)
        self._tensor = tvm_ffi.from_dlpack(self.row)

    def fill(self) -> None:
        self._handle.fill_next_token_bitmask(self._tensor, 0, False)

    def accept(self, token: int) -> bool:
        return self._handle.accept_token(token, False)

    def rollback(self, count: int) -> None:
        self._handle.rollback(count)

    def is_complete(self) -> bool:
        return self._handle.is_completed()
