"""What the rest of the guard asks of an engine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

EngineName = Literal["xgrammar", "llguidance"]
Dialect = Literal["ebnf", "lark", "structural_tag"]

Bitmask = NDArray[np.int32]
"""`[rows, words]`, contiguous. Bit `t % 32` of word `t // 32` is set where token `t` is allowed."""


@dataclass(frozen=True)
class Plan:
    """A grammar in one engine's own language. A sandbox worker makes it for the scheduler."""

    engine: EngineName
    dialect: Dialect
    source: str
    named_tokens: frozenset[int] = frozenset()
    """The control tokens that the grammar names on purpose. Its masks allow no others."""
    spelled_tokens: frozenset[int] = frozenset()
    """Those among them that it names by their spelling."""
    native: bool = False
    """Whether the source uses more of the engine's language than the normal form is written in."""
    has_cycle: bool = False
    """Whether two or more rules of its EBNF call each other."""
    token_terminals: frozenset[int] = frozenset()
    """The control and end ids that a native source holds as tokens rather than as text."""
    states: bytes | None = None
    """The grammar as a table for `MaskMemo`, where its masks can be reused."""
    size_bytes: int = 0
    """An estimate of the compiled grammar's memory. Measuring it would differ between ranks."""


class Matcher(Protocol):
    """A position in a grammar. It knows nothing of ending: the ids that end a request differ from
    one request to the next, so `request/` adds them. A matcher is therefore never finished.

    Any method may raise. A `GuardError` says why; anything else is an internal fault.
    """

    def fill(self, mask: Bitmask, row: int) -> bool:
        """Overwrites the row with the tokens that may come next. Returns `is_complete()`."""

    def accept(self, token: int) -> bool:
        """Takes a token of the vocabulary if `fill` allows it. If not, nothing changes."""

    def rollback(self, count: int) -> None:
        """Takes back the last `count` tokens, however many."""

    def is_complete(self) -> bool:
        """Whether the text so far is a whole sentence."""


class Compiled(Protocol):
    """A compiled plan, shared by its requests."""

    @property
    def size_bytes(self) -> int:
        """About the memory that it holds; the same in every process."""

    def matcher(self) -> Matcher:
        """A new matcher at the start."""
