"""Turns what SGLang says of a request's thinking into rules for its matcher.

SGLang sets up a `ReasonerGrammarObject` for each request. Only its settings are read: the native
matcher applies them, in `csrc/matcher/thinking.h`. `api/thinking.py` splits the text likewise.
"""

from __future__ import annotations

import functools
from typing import Any

from grammar_guard.host import release
from grammar_guard.request.hints import Hints
from grammar_guard.vocab import Vocabulary
from grammar_guard_kernel.rules import Start, ThinkingRules

_NO_HINTS = Hints()


def thinking_rules(
    reasoner: Any, tool_start_ids: tuple[int, ...], vocab: Vocabulary, hints: Hints = _NO_HINTS
) -> ThinkingRules | None:
    """None for a request that cannot think."""
    opener, reopener = release.thinking_openers(reasoner)
    start = Start.THINKING if reasoner.tokens_in_think >= 0 else Start.EITHER
    start = Start.ANSWER if reasoner.tokens_after_end >= 0 else start
    if start is Start.ANSWER and reopener is None:
        return None
    is_strict, is_constrained = reasoner.enable_token_filter, reasoner.grammar is not None
    markers = (*reasoner.think_end_ids, *tool_start_ids)
    return ThinkingRules(
        tuple(reasoner.think_end_ids),
        tool_start_ids if hints.call_starts is None else (),
        banned=_banned_in_thinking(vocab, markers) if is_constrained else frozenset(),
        start=start,
        opener=-1 if opener is None else opener,
        reopener=-1 if reopener is None else reopener,
        max_tokens=max(min(reasoner.max_think_tokens, 2**31), -1) if is_strict else -1,
        excluded=(reasoner.think_excluded_token_ids or ()) if is_strict else (),
        forbids_empty_block=is_strict and release.forbids_empty_thinking(reasoner),
        is_in_grammar=is_constrained and reasoner.reasoning_in_grammar,
        openings=[opening.encode() for opening in reasoner.think_starts],
        call_starts=[start.encode(errors="replace") for start in hints.call_starts or ()],
        may_end=hints.may_end_in_thinking,
    )


@functools.lru_cache(maxsize=16)
def _banned_in_thinking(vocab: Vocabulary, markers: tuple[int, ...]) -> frozenset[int]:
    """Thinking is free text that may use control tokens."""
    return (vocab.padding | vocab.reserved | vocab.end_ids).difference(markers)
