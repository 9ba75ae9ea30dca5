"""What the rest of the guard asks of an engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from grammar_guard_kernel import matcher as kernel

EngineName = Literal["automaton", "xgrammar", "llguidance"]

Bitmask = NDArray[np.int32]
"""`[rows, words]`, contiguous. Bit `t % 32` of word `t // 32` is set where token `t` is allowed."""


@dataclass(frozen=True)
class Plan:
    """A grammar in one engine's own language. A sandbox worker makes it for the scheduler."""

    engine: EngineName
    source: str = ""
    table: bytes = b""
    """The automaton's table. The other engines get `source`."""
    spelled_tokens: frozenset[int] = frozenset()
    """The control tokens that the grammar names by their spelling."""
    token_terminals: frozenset[int] = frozenset()
    """The control and end ids that it names by id. Its masks allow no other control tokens."""
    takes_any_bytes: bool = False
    """Whether it could write invalid UTF-8, as open text that is matched by the token can."""
    has_cycle: bool = False
    """Whether two or more rules of its EBNF call each other."""
    closes: bool = False
    """Whether its replies have to close within their budget of tokens."""

    @property
    def estimated_bytes(self) -> int:
        """For xgrammar and llguidance. Measuring their memory would differ between ranks."""
        return (1 << 20) + 100 * len(self.source)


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

    def native(self) -> kernel.Matcher | None:
        """The automaton's matcher, if all further tokens may go straight to it.

        The caller takes them back from it before it uses this matcher again.
        """
        return None

    @property
    def answer(self) -> list[int] | None:
        """The tokens that the constraint governs, if those are not all that were accepted."""
        return None

    @property
    def end_of_thinking(self) -> Sequence[int]:
        """The tokens that would end the thinking from here. None are needed outside it."""
        return ()

    def tokens_into_answer(self) -> Sequence[int]:
        """The tokens that would end the thinking and also begin the answer."""
        return ()

    @property
    def automaton(self) -> kernel.Matcher | None:
        """The automaton under this matcher, even where `native` gives None."""
        return None


class Compiled(Protocol):
    """A compiled plan, shared by its requests."""

    @property
    def size_bytes(self) -> int:
        """About the memory that it holds; the same in every process."""

    def matcher(self) -> Matcher:
        """A new matcher at the start."""
