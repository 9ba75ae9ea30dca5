"""What belongs to one request and not to its grammar. `csrc/matcher/` defines each field."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum


@dataclass(frozen=True)
class EndRules:
    ids: frozenset[int] = frozenset()
    textual: frozenset[int] = frozenset()
    spelled: frozenset[int] = frozenset()
    keeps_textual: bool = False
    min_tokens: int = 0


class Start(IntEnum):
    """What a reply starts with."""

    ANSWER = 0
    THINKING = 1
    EITHER = 2


@dataclass(frozen=True)
class ThinkingRules:
    end_ids: tuple[int, ...]
    tool_start_ids: tuple[int, ...] = ()
    banned: frozenset[int] = frozenset()
    start: Start = Start.THINKING
    opener: int = -1
    reopener: int = -1
    max_tokens: int = -1
    excluded: Collection[int] = ()
    forbids_empty_block: bool = False
    is_in_grammar: bool = False
    openings: Sequence[bytes] = ()
    call_starts: Sequence[bytes] = ()
    may_end: bool = False
