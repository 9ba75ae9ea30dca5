"""Writes a contract as a structural tag."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from grammar_guard.api.tools.contract import Contract, Format
from grammar_guard.api.tools.syntax import NAME, Syntax
from grammar_guard.constraints.options import marked_tag
from grammar_guard.constraints.tags.formats import CONTROLS

# Models leave a blank line after their thinking, and a line break after a call.
_LINE_BREAKS = {"type": "regex", "pattern": "\n{0,2}"}


def reply_format(contract: Contract) -> Format | None:
    """None where there is no call to write: no tool is allowed, or no syntax has a trigger."""
    if not contract.parameters:
        return None
    if contract.allows_prose:
        return _prose_with_calls(contract)
    blocks = _one_of([_block(contract, syntax) for syntax in contract.syntaxes])
    reply = _sequence(blocks, _LINE_BREAKS)
    if not contract.single:
        reply = {"type": "plus", "content": reply}
    if contract.answer is not None:
        markers = dict.fromkeys(["", *(syntax.before_answer for syntax in contract.syntaxes)])
        before = _one_of([_text(marker) for marker in markers])
        reply = _one_of([reply, _sequence(before, contract.answer)])
    return _sequence(_LINE_BREAKS, reply) if contract.may_start_blank else reply


def stock_format(contract: Contract, kind: str, constraint: Any) -> Format:
    """The same from SGLang's own constraint on the calls."""
    if kind == "json_schema":
        calls = {"type": "json_schema", "json_schema": constraint}
    elif "format" in (tag := constraint.model_dump(by_alias=True)):
        calls = marked_tag(tag["format"], tool=True)
    else:
        tags = [
            {"begin": each["begin"], "content": {"json_schema": each["schema"]}, "end": each["end"]}
            for each in marked_tag(tag["structures"], tool=True)
        ]
        calls = {"type": "triggered_tags", "triggers": tag["triggers"], "tags": tags}
    if calls["type"] in ("triggered_tags", "tags_with_separator") and not contract.allows_prose:
        calls |= {"at_least_one": True, "stop_after_first": contract.single}
    return calls if contract.answer is None else _one_of([calls, contract.answer])


def free_text(excluded: list[str], allows_controls: bool) -> Format:
    return {"type": "any_text", "excludes": excluded, CONTROLS: allows_controls}


def _one_of(formats: list[Format]) -> Format:
    return formats[0] if len(formats) == 1 else {"type": "or", "elements": formats}


def _prose_with_calls(contract: Contract) -> Format | None:
    masked = [syntax for syntax in contract.syntaxes if syntax.head is not None]
    if not masked:
        return None
    block = _one_of([_block(contract, syntax) for syntax in masked])
    prose = free_text(contract.triggers(), allows_controls=contract.is_implied)
    if contract.single:
        return _sequence(prose, {"type": "optional", "content": block})
    return _sequence(prose, {"type": "star", "content": _sequence(block, prose)})


def _block(contract: Contract, syntax: Syntax) -> Format:
    call = _call(contract, syntax)
    if not syntax.opening:
        return call
    calls = [call]
    if syntax.separator and not contract.single:
        calls += [{"type": "star", "content": _sequence(*_marker(syntax, syntax.separator), call)}]
    elif not contract.single:
        calls = [{"type": "plus", "content": call}]
    return _sequence(*_marker(syntax, syntax.opening), *calls, *_marker(syntax, syntax.closing))


def _call(contract: Contract, syntax: Syntax) -> Format:
    """Tools with the same schema share it, as most do that are not strict."""
    names: dict[str, list[Format]] = defaultdict(list)
    for name in contract.parameters:
        names[json.dumps(contract.schema(name, syntax))].append(_text(name))
    before, after = (_marker(syntax, part) for part in syntax.begin.split(NAME))
    arguments = {"type": "json_schema", "style": syntax.style}
    calls = [
        _sequence(_one_of(each), *after, arguments | {"json_schema": json.loads(schema)})
        for schema, each in names.items()
    ]
    return _sequence(*before, _one_of(calls), *_marker(syntax, syntax.end))


def _marker(syntax: Syntax, template: str) -> list[Format]:
    return [
        {"type": "regex", "pattern": value} if kind == "regex" else _text(value)
        for kind, value in syntax.parts(template)
    ]


def _text(value: str) -> Format:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Format) -> Format:
    return {"type": "sequence", "elements": list(elements)}
