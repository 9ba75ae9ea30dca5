"""A grammar on its way from a sandbox worker to the scheduler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Protocol

from grammar_guard_kernel.matcher import Matcher

EngineName = Literal["automaton", "xgrammar", "llguidance"]


@dataclass(frozen=True)
class Plan:
    """A grammar in one engine's own language."""

    engine: EngineName
    source: str = ""
    table: bytes = b""
    """The automaton's table. The other engines get `source`."""
    spelled_tokens: frozenset[int] = frozenset()
    """The control and end ids that the grammar names by their spelling."""
    token_terminals: frozenset[int] = frozenset()
    """Those that it names by id. Its masks allow no other control tokens."""
    has_cycle: bool = False
    """Whether two or more rules of its EBNF call each other."""
    closes: bool = False
    """Whether its replies have to close within their budget of tokens."""
    quotes: bool = False
    """Whether its table has to be loaded again for each request, with that one's prompt."""


class Compiled(Protocol):
    """A compiled plan, shared by its requests."""

    @property
    def size_bytes(self) -> int:
        """About the memory that it holds; the same in every process."""

    def rehearse(self) -> None:
        """Builds its likeliest masks, if its engine can. Any thread may call it."""

    def matcher(self) -> Matcher:
        """A new matcher at the start."""
