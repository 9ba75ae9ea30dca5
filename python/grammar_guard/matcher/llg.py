"""llguidance as an `Engine` of the native matcher."""

from __future__ import annotations

import re
from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from grammar_guard.errors import Cause, GuardError
from grammar_guard.matcher.plan import Plan
from grammar_guard.matcher.tokens import engine_pieces
from grammar_guard.vocab import Vocabulary

# These bound a single call. `MatchBudget` bounds a request's time over many calls.
_LIMITS = LLParserLimits(
    max_items_in_row=100_000,
    initial_lexer_fuel=50_000_000,
    step_lexer_fuel=4_000_000,
    step_max_items=4_000_000,
    max_lexer_states=50_000,
    max_grammar_size=4_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
# Where a lexeme takes all that one of these matches, its tokens are allowed without a look at each.
# They are llguidance's own but for the line separators, which `.` rejects in a schema's pattern,
# and with two more for text that leaves out some punctuation or capitals.
_IN_STRING = r'[^"\\\x00-\x1F\x7F\x{85}\x{2028}\x{2029}]'
_SLICES = [
    r"[\x20\x0A\x0D\x09]+",
    r"[a-z ]{1,10}",
    r"[a-zA-Z0-9 \x{A0}-\x{2027}\x{202A}-\x{10FFFF}]{1,10}",
    _IN_STRING + "{1,10}",
    _IN_STRING + "{1,30}",
    _IN_STRING + "+",
]
_OVER_LIMIT = re.compile(r"fuel|too (many|big|large|complex)|limit|u16::MAX", re.IGNORECASE)
_NO_TOKEN = "NoExtensionBias"


class LLGuidance:
    def __init__(self, vocab: Vocabulary) -> None:
        self._words = vocab.words + 1
        # It needs an end token, so it gets one of its own, past the words of the caller's mask.
        pieces = [*engine_pieces(vocab), b"\xff<end>"]
        described = SimpleNamespace(
            is_tokenizer_wrapper=True,
            tokens=pieces,
            eos_token_id=len(pieces) - 1,
            bos_token_id=None,
            special_token_ids=[],
        )
        self._tokenizer = LLTokenizer(described, slices=_SLICES)  # type: ignore[arg-type]

    def compile(self, plan: Plan) -> _Compiled:
        return _Compiled(self._tokenizer, plan.source, self._words)


class _Compiled:
    """Holds a parser at the start. Its copies share its lexer, whose states are built on demand."""

    def __init__(self, tokenizer: LLTokenizer, source: str, words: int) -> None:
        self._tokenizer, self._source, self._words = tokenizer, source, words
        self.start = self._build()

    def __call__(self) -> _Engine:
        return _Engine(self, self._words)

    def renew(self) -> None:
        """Starts a new lexer: one that has passed a limit fails for all who share it."""
        self.start = self._build()

    def _build(self) -> LLMatcher:
        parser = LLMatcher(self._tokenizer, self._source, log_level=0, limits=_LIMITS)
        if not parser.is_error():
            return parser
        if _OVER_LIMIT.search(message := parser.get_error().partition("\n")[0]):
            raise GuardError(Cause.LIMIT, "the grammar is too large for llguidance")
        raise GuardError(Cause.INVALID_CONSTRAINT, message[:200])


class _Engine:
    """llguidance remembers its last mask by the parser's depth, and keeps it through a rollback,
    after which that depth may mean something else. So a rollback past the last mask goes on from a
    copy of `_clean`, a parser that only ever takes tokens."""

    _parser: LLMatcher
    _clean_at: int
    """How many of the tokens `_clean` has taken."""
    _masked_at: int
    """How many `_parser` had taken when it made its last mask."""

    def __init__(self, compiled: _Compiled, words: int) -> None:
        self._compiled = compiled
        self.row = np.empty(words, np.int32)
        self._tokens: list[int] = []
        self._restart()

    def accept(self, token: int) -> bool:
        if not self._parser.try_consume_tokens([token]):
            if self._is_rejected(token):
                return False
            self._recover()
            if not self._parser.try_consume_tokens([token]):
                if self._parser.is_error():
                    raise self._overrun()
                return False
        self._tokens.append(token)
        return True

    def rollback(self, count: int) -> None:
        kept = len(self._tokens) - count
        del self._tokens[kept:]
        if self._clean_at > kept:
            self._clean.rollback(self._clean_at - kept)
            self._clean_at = kept
        if kept < self._masked_at:
            self._copy_clean()
        else:
            self._parser.rollback(count)
        if self._parser.is_error():  # Such as Lark with `stop=`, which cannot be rolled back.
            self._restart()
            if self._parser.is_error():
                self._recover()

    def is_complete(self) -> bool:
        return self._parser.is_accepting()

    def fill(self) -> None:
        for renewed in (False, True):
            self._parser.unsafe_compute_mask_ptr(self.row.ctypes.data, self.row.nbytes)
            self._masked_at = len(self._tokens)
            if not self._parser.is_error():
                return
            if _NO_TOKEN in self._parser.get_error():
                # The vocabulary lacks the bytes that must come next. That is an empty mask.
                self.row[:] = 0
                self._copy_clean()
                return
            if not renewed:
                self._recover()
        raise self._overrun()

    def _is_rejected(self, token: int) -> bool:
        """Whether a refusal was the grammar's. A lexer past a limit refuses all, in silence."""
        if self._tokens:
            return (
                not self._parser.is_error() and self._start.validate_tokens(self._tokens[:1]) == 1
            )
        self.fill()
        return not self.row.view(np.uint32)[token >> 5] >> (token & 31) & 1

    def _restart(self) -> None:
        self._start = self._compiled.start
        self._clean = self._start.deep_copy()
        self._clean_at = 0
        self._copy_clean()

    def _copy_clean(self) -> None:
        if self._clean_at < len(self._tokens):
            self._clean.consume_tokens(self._tokens[self._clean_at :])
            self._clean_at = len(self._tokens)
        self._parser = self._clean.deep_copy()
        self._masked_at = 0

    def _recover(self) -> None:
        """Retries with a new lexer, since other requests may have exhausted the shared one."""
        if self._start is self._compiled.start:
            self._compiled.renew()
        self._restart()
        if self._parser.is_error():
            raise self._overrun()

    def _overrun(self) -> GuardError:
        return GuardError(
            Cause.MATCH_BUDGET,
            f"the grammar is too ambiguous to match after {len(self._tokens)} tokens",
        )
