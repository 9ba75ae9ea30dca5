"""Writes a contract as a structural tag."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from grammar_guard.api.tools.contract import Contract, Format
from grammar_guard.api.tools.syntax import NAME, Syntax
from grammar_guard.constraints.options import marked_tag

# Models leave a blank line after their thinking, and a line break after a call.
_LINE_BREAKS = {"type": "regex", "pattern": "\n{0,2}"}


def reply_format(contract: Contract) -> Format | None:
    """None where there is no call to write: no tool is allowed, or no syntax has a trigger."""
    if not contract.parameters:
        return None
    if contract.allows_prose:
        return _prose_with_calls(contract)
    blocks = _one_of(
        [_block(contract, syntax, _calls(contract, syntax)) for syntax in contract.syntaxes]
    )
    reply = _sequence(blocks, _LINE_BREAKS)
    if not contract.single:
        reply = {"type": "plus", "content": reply}
    if contract.answer is not None:
        markers = dict.fromkeys(["", *(syntax.before_answer for syntax in contract.syntaxes)])
        before = _one_of([{"type": "const_string", "value": marker} for marker in markers])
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


def _one_of(formats: list[Format]) -> Format:
    return formats[0] if len(formats) == 1 else {"type": "or", "elements": formats}


def _prose_with_calls(contract: Contract) -> Format | None:
    following: dict[str, list[Format]] = defaultdict(list)
    for syntax in contract.syntaxes:
        if (trigger := syntax.trigger) is None:
            continue
        if syntax.opening:
            following[trigger].append(_block(contract, syntax, _calls(contract, syntax), trigger))
            continue
        for name in contract.parameters:
            following[trigger.replace(NAME, name)].append(_call(contract, syntax, name, trigger))
    rules = [[trigger, _one_of(formats)] for trigger, formats in following.items()]
    return {"type": "dispatch", "rules": rules, "loop": not contract.single} if rules else None


def _block(contract: Contract, syntax: Syntax, call: Format, written: str = "") -> Format:
    """`written` is the start of the opening that comes before this format."""
    if not syntax.opening:
        return call
    calls = [call]
    if syntax.separator and not contract.single:
        calls += [{"type": "star", "content": _sequence(*_marker(syntax, syntax.separator), call)}]
    elif not contract.single:
        calls = [{"type": "plus", "content": call}]
    opening = _marker(syntax, syntax.opening.removeprefix(written))
    return _sequence(*opening, *calls, *_marker(syntax, syntax.closing))


def _calls(contract: Contract, syntax: Syntax) -> Format:
    return _one_of([_call(contract, syntax, name) for name in contract.parameters])


def _call(contract: Contract, syntax: Syntax, name: str, written: str = "") -> Format:
    arguments = {"type": "json_schema", "style": syntax.style, "json_schema": contract.schema(name)}
    begin = _marker(syntax, syntax.begin.removeprefix(written), name)
    return _sequence(*begin, arguments, *_marker(syntax, syntax.end))


def _marker(syntax: Syntax, template: str, name: str = "") -> list[Format]:
    return [
        {"type": "regex", "pattern": value}
        if kind == "regex"
        else {"type": "const_string", "value": name if kind == "name" else value}
        for kind, value in syntax.parts(template)
    ]


def _sequence(*elements: Format) -> Format:
    return {"type": "sequence", "elements": list(elements)}
