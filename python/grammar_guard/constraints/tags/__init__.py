"""Reads a structural tag. Its schemas, regexes and grammars are read as they are on their own."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from grammar_guard.constraints import walk
from grammar_guard.constraints.forms import JsonStyle, NativeTag, Reading
from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.schema.source import place
from grammar_guard.constraints.schema.strings import first_of_both, has_both
from grammar_guard.constraints.styles.embedded import Embedded
from grammar_guard.constraints.styles.read import ValueReader
from grammar_guard.constraints.tags.check import TagCheck, with_vocabulary
from grammar_guard.constraints.tags.equivalent import equivalent, is_textual
from grammar_guard.constraints.tags.formats import Format, read_format
from grammar_guard.constraints.tags.pieces import PIECES, Piece, read_piece
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings

__all__ = ["read_tag", "read_value", "with_vocabulary"]


def read_tag(text: str, style: JsonStyle, settings: Settings) -> Reading:
    format = read_format(text, settings)
    textual = is_textual(format)
    pieces = _read_pieces(format, style, settings, textual)
    grammars = {each: p.form for each, p in pieces.items() if isinstance(p.form, Grammar)}
    whole = equivalent(format, grammars) if textual else None
    if whole is None:
        pieces = {each: _for_xgrammar(each, piece) for each, piece in pieces.items()}
    deferred = (*dict.fromkeys(rule for piece in pieces.values() for rule in piece.deferred),)
    check = TagCheck(text, settings, (*dict.fromkeys(_token_ids(format)),)) if deferred else None
    return Reading(NativeTag(_native(format, pieces), whole), check, deferred)


def read_value(
    format: dict[str, Any], reply: str, at: int, settings: Settings
) -> Iterator[tuple[str, int]]:
    """The values of a `json_schema` format that start at `at`: each as JSON text, with its end.

    The likeliest comes first. If there are readings and none is valid, it raises the `GuardError`
    that names the broken rule.
    """
    faults, is_valid = [], False
    for value, end in _reader(json.dumps({"format": format}), settings).find(reply, at):
        if isinstance(value, GuardError):
            faults.append(value)
        else:
            is_valid = True
            yield value, end
    if faults and not is_valid:
        raise faults[0]


@lru_cache(maxsize=64)
def _reader(tag: str, settings: Settings) -> ValueReader:
    format = read_format(tag, settings)
    style = format.fields.get("style", "json")
    embedded = Embedded(format.fields["json_schema"], format.schema_pointer, style)
    return ValueReader(embedded, settings, {})


def _read_pieces(
    format: Format, style: JsonStyle, settings: Settings, textual: bool
) -> dict[Format, Piece]:
    """Tags repeat a tool's schema for each way of calling it; it is read once."""
    pieces, rules = {}, 0
    known: dict[str, Piece] = {}
    for each in format.walk():
        if each.type in PIECES:
            if (key := repr(each.fields)) not in known:
                known[key] = read_piece(each, style, settings, textual)
            pieces[each] = piece = known[key]
            rules += len(piece.form.rules) if isinstance(piece.form, Grammar) else 1
            if rules > settings.max_grammar_nodes:
                raise too_large(settings)
    return pieces


def _for_xgrammar(format: Format, piece: Piece) -> Piece:
    """It has no intersection, so a schema's strings keep one rule and defer the others."""
    form = piece.form
    if format.type != "json_schema" or not isinstance(form, Grammar):
        return piece
    if not any(map(has_both, form.rules)):
        return piece
    loosened = Grammar(tuple(walk.transform(rule, first_of_both) for rule in form.rules))
    return Piece(loosened, (*piece.deferred, place("combined string rules", format.schema_pointer)))


def _native(value: Any, pieces: dict[Format, Piece]) -> Any:
    if isinstance(value, list):
        return [_native(each, pieces) for each in value]
    if not isinstance(value, Format):
        return value
    if value in pieces:
        form = pieces[value].form
        return {"type": "grammar", "grammar": form} if isinstance(form, Grammar) else form
    return {"type": value.type, **{name: _native(v, pieces) for name, v in value.fields.items()}}


def _token_ids(format: Format) -> Iterator[int]:
    for each in format.walk():
        fields = each.fields
        named = [fields.get("token"), *fields.get("exclude_tokens", ())]
        named += [trigger for trigger, _ in fields.get("rules", ())]
        yield from (token for token in named if isinstance(token, int))
