"""Puts a structural tag or a Lark grammar together from its schemas, regexes and free text.

The same calls build two things: here the grammar for the masks, and in `parsing.py` the parser for
the final check.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

from grammar_guard.constraints import free_text
from grammar_guard.constraints.build import ANY_CHAR, all_of, capped, repeat
from grammar_guard.constraints.capped import for_xgrammar
from grammar_guard.constraints.dead_rules import Origin, require_a_match
from grammar_guard.constraints.forms import JsonStyle, Reading
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Grammar, Node, Ref, Token
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.options import Options
from grammar_guard.constraints.schema.check import Checker
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.layout import longest_whitespace
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.styles.embedded import Embedded
from grammar_guard.constraints.styles.write import write
from grammar_guard.settings import Settings


class Assembly(ABC):
    def __init__(self, settings: Settings, longest_whitespace: int) -> None:
        self.settings = settings
        self.longest_whitespace = longest_whitespace
        self.origins: dict[int, Origin] = {}
        """The name and position of each rule that the user wrote."""
        self.needs_xgrammar = self.allows_controls = False
        self.rules = Rules()
        self.rules.reserve()
        self.literals: dict[str, None] = {}
        """For `Reading.literals`."""

    def capped(self, item: Node, tokens: int | None, characters: int | None = None) -> Node:
        node = capped(item, tokens, characters)
        self.needs_xgrammar |= node is not item and characters is not None
        return node

    @abstractmethod
    def schema(self, embedded: Embedded) -> Node: ...

    @abstractmethod
    def part(self, reading: Reading, place: str) -> Node:
        """A regex or a GBNF grammar, which stands at `place`."""

    @abstractmethod
    def free(self, markers: Markers, most: int | None = None) -> Node:
        """Any text without the markers, of at most so many characters."""

    @abstractmethod
    def until(self, trigger: str, markers: Markers) -> Node:
        """Free text, then the trigger, which is the first of the markers to end."""

    @abstractmethod
    def token(self, token: Token) -> Node: ...

    @abstractmethod
    def free_tokens(self, excluded: Token, most: int | None = None) -> Node:
        """At most so many tokens, with none of the excluded."""

    @abstractmethod
    def spellings(self, token: Token) -> Markers:
        """Its texts, as far as they are known."""


class MaskAssembly(Assembly):
    def __init__(self, json_style: JsonStyle, settings: Settings) -> None:
        super().__init__(settings, longest_whitespace(json_style, settings))
        self._json_style = json_style
        self.deferred: dict[str, None] = {}
        self._stated: dict[Options, None] = {}
        self._documents: list[tuple[Document, frozenset[str]]] = []
        self._free: dict[Markers, Node] = {}
        self._schemas: dict[str, Node] = {}

    def reading(self, root: Node) -> Reading:
        """The finished grammar. `parsing.assembled` adds the final check, if one is needed."""
        self.rules.bodies[0] = root
        grammar = Grammar(tuple(self.rules.bodies))
        if self.origins:
            require_a_match(grammar, self.origins)
        if self.needs_xgrammar:
            grammar, dropped = for_xgrammar(grammar, self.settings)
            self.deferred.update(dict.fromkeys(dropped))
        if self.deferred:
            for document, overruled in self._documents:
                Checker(document, self.settings, overruled)  # Refuses what could not be checked.
        return Reading(
            grammar,
            deferred=tuple(self.deferred),
            stated=tuple(self._stated),
            needs_xgrammar=self.needs_xgrammar,
            allows_controls=self.allows_controls,
            literals=tuple(self.literals),
        )

    def schema(self, embedded: Embedded) -> Node:
        # Tags repeat a tool's schema for each way of calling it; it is read once.
        if (key := repr(replace(embedded, pointer=""))) not in self._schemas:
            document, writer = embedded.open(self._json_style, self.settings)
            self._schemas[key] = self._include(write(embedded, document, writer))
            self.deferred.update(writer.deferred)
            self._stated.update(dict.fromkeys(document.stated) | writer.patterns.stated)
            self._documents.append((document, frozenset(writer.patterns.overruled)))
        return self._schemas[key]

    def part(self, reading: Reading, place: str) -> Node:
        assert isinstance(reading.form, Grammar)
        self.deferred.update((f"{rule} at {place}", None) for rule in reading.deferred)
        self.needs_xgrammar |= reading.needs_xgrammar
        self.literals.update(dict.fromkeys(reading.literals))
        return self._include(reading.form)

    def free(self, markers: Markers, most: int | None = None) -> Node:
        if most is not None:
            return all_of(repeat(ANY_CHAR, 0, most), free_text.without(markers))
        if markers not in self._free:
            self._free[markers] = free_text.any_text(markers, self.rules)
        return self._free[markers]

    def until(self, trigger: str, markers: Markers) -> Node:
        self.literals[trigger] = None
        return free_text.until(trigger, markers, self.rules, self.free)

    def token(self, token: Token) -> Node:
        return token

    def free_tokens(self, excluded: Token, most: int | None = None) -> Node:
        return repeat(replace(excluded, negated=True), 0, most)

    def spellings(self, token: Token) -> Markers:
        return token.names

    def _include(self, grammar: Grammar) -> Ref:
        if len(self.rules.bodies) + len(grammar.rules) > self.settings.max_grammar_nodes:
            raise too_large(self.settings)
        return self.rules.include(grammar)
