"""A whole format as one grammar, which llguidance can run."""

from __future__ import annotations

from collections.abc import Mapping

from grammar_guard.constraints import walk
from grammar_guard.constraints.automata import TooLarge
from grammar_guard.constraints.ir import Grammar, Lexeme, Node, Ref
from grammar_guard.constraints.schema.strings import has_both
from grammar_guard.constraints.tags import free_text
from grammar_guard.constraints.tags.formats import Format
from grammar_guard.constraints.tags.structure import Markers, Structure


class _Inexpressible(Exception):
    """The format speaks of tokens, or holds a piece that only xgrammar reads."""


def equivalent(format: Format, pieces: Mapping[Format, Grammar]) -> Grammar | None:
    writer = _Writer(pieces)
    root = writer.rules.reserve()
    try:
        writer.rules.bodies[root.rule] = writer.node(format)
    except (_Inexpressible, TooLarge):
        return None
    return Grammar(tuple(writer.rules.bodies))


def is_textual(format: Format) -> bool:
    """Whether nothing in it names or counts tokens."""
    return not any(
        "token" in each.type or "max_tokens" in each.fields or "max_chars" in each.fields
        for each in format.walk()
    )


class _Writer(Structure):
    def __init__(self, pieces: Mapping[Format, Grammar]) -> None:
        super().__init__()
        self._pieces = pieces
        self._roots: dict[int, Node] = {}

    def piece(self, format: Format) -> Node:
        if format not in self._pieces:
            raise _Inexpressible
        grammar = self._pieces[format]
        if id(grammar) not in self._roots:
            self._roots[id(grammar)] = self._included(grammar, format.type == "json_schema")
        return self._roots[id(grammar)]

    def _included(self, grammar: Grammar, keeps_lexemes: bool) -> Node:
        offset = len(self.rules.bodies)

        def moved(node: Node, parts: list[Node]) -> Node:
            if isinstance(node, Ref):
                return Ref(node.rule + offset)
            # A regex's promise was made for a text that ends with it.
            if isinstance(node, Lexeme) and not keeps_lexemes and not has_both(node):
                return parts[0]
            return walk.rebuild(node, parts)

        self.rules.bodies += walk.fold_all(grammar.rules, moved)
        return Ref(offset)

    def free(self, markers: Markers) -> Node:
        return free_text.without(markers)

    def until(self, trigger: str, markers: Markers) -> Node:
        return free_text.until(trigger, markers)

    def token(self, token: int | str | None) -> str | Node:
        raise _Inexpressible
