"""Loads a respelt grammar with the `lark` package, and puts its errors in the user's terms."""

from __future__ import annotations

import re
from typing import Any

from lark.exceptions import GrammarError, UnexpectedInput
from lark.load_grammar import ApplyTemplates, ValidateSymbols, load_grammar

from grammar_guard import limits
from grammar_guard.constraints.lark.spelling import Spelling, Symbol
from grammar_guard.constraints.places import Malformed, excerpt

_OUR_NAME = re.compile(r"\bn[0-9]+\b")


def items_of(tree: Any) -> list[Any]:
    """The items of a tree that has one option."""
    if tree is not None and tree.data == "expansions":
        return items_of(tree.children[0]) if len(tree.children) == 1 else []
    return [] if tree is None else tree.children


class Definitions:
    """The trees of a grammar's rules and terminals. A template has one for each way it is used."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        try:
            self._listed: list[Any] = load_grammar(spelling.source, "", [], False)[0].rule_defs
        except (GrammarError, UnexpectedInput) as error:
            raise self._malformed(error) from None
        self._templates = ValidateSymbols() * ApplyTemplates(self._listed)
        self._written: dict[str, Any] = {}
        self._trees: dict[str, Any] = {}

    def symbol(self, name: str) -> Symbol:
        return self._spelling.symbols[name.partition("{")[0]]

    def tree(self, name: str) -> Any:
        """None for a name that is only declared."""
        if name not in self._trees:
            self._written.update((each[0], each) for each in self._listed[len(self._written) :])
            _, parameters, tree, _ = self._written[name]
            symbol = self.symbol(name)
            if name.count("{") > limits.TEMPLATE_NESTING:
                raise Malformed(
                    f'template "{excerpt(symbol.name)}" grows without end', symbol.position
                )
            if parameters:
                raise Malformed(
                    f'template "{excerpt(symbol.name)}" needs arguments', symbol.position
                )
            try:
                self._trees[name] = tree and self._templates.transform(tree)
            except Exception:  # The package checks a template passed as an argument only by use.
                cause = f'"{excerpt(symbol.name)}" gives a template the wrong arguments'
                raise Malformed(cause, symbol.position) from None
        return self._trees[name]

    def _malformed(self, error: Exception) -> Malformed:
        spelling = self._spelling
        place = error if isinstance(error, UnexpectedInput) else error.__context__
        if isinstance(place, UnexpectedInput):
            position = spelling.origin(place.pos_in_stream or 0)
            found = re.split(r"\s", spelling.text[position : position + 40])[0]
            return Malformed(f"unexpected {excerpt(found, 20) or 'end of line'}", position)
        symbols = [spelling.symbols[name] for name in _OUR_NAME.findall(str(error))]
        cause = _OUR_NAME.sub(lambda name: excerpt(spelling.symbols[name[0]].name), str(error))
        cause = cause.partition(" (in ")[0].replace("Rule '", "'").replace("'", '"')
        return Malformed(cause[0].lower() + cause[1:], symbols[0].position if symbols else 0)
