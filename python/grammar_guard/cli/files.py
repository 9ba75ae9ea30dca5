"""Reads the files given to `grammar-guard check`."""

from __future__ import annotations

import codecs
import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from grammar_guard.cli.spelling import likely_name
from grammar_guard.cli.wrappers import Found, constraint_of, is_tag, unwrapped
from grammar_guard.constraints.forms import Constraint, Kind
from grammar_guard.constraints.places import excerpt
from grammar_guard.constraints.schema.source import syntax_hint

_KINDS: dict[str, Kind] = {
    ".json": "json_schema",
    ".regex": "regex",
    ".ebnf": "ebnf",
    ".gbnf": "ebnf",
    ".lark": "ebnf",
}
_TEXTS = ("texts", "accept", "reject")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Item:
    source: str
    constraint: Constraint | str
    """A string says why there is none."""
    texts: tuple[str, ...] = ()
    accept: tuple[str, ...] = ()
    reject: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def read_items(name: str) -> Iterator[Item]:
    path = Path(name)
    suffix = path.suffix.lower()
    try:
        if suffix not in (*_KINDS, ".jsonl"):
            raise ValueError(f"the file's name must end in {', '.join(_KINDS)} or .jsonl")
        text = _decode(path.read_bytes())
        if not text.strip("\n"):
            raise ValueError("the file is empty")
    except (OSError, ValueError) as error:
        yield Item(name, getattr(error, "strerror", None) or str(error))
        return
    if suffix == ".jsonl":
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield from _warned(
                    _read_line(f"{name}:{number}", line.removeprefix("\ufeff")), line
                )
    elif suffix == ".regex":  # An editor adds the last line breaks; a pattern would write `\n`.
        end = text.find("\n", len(text.rstrip()))
        regex = text if end < 0 else text[:end]
        is_padded = regex != regex.strip()
        warnings = ("the whitespace at the regex's start or end is part of it",) * is_padded
        yield from _warned([Item(name, Constraint("regex", regex), warnings=warnings)], text)
    elif suffix == ".json":
        yield from _warned(_read_json(name, text), text)
    else:
        yield from _warned([Item(name, Constraint(_KINDS[suffix], text))], text)


def _warned(items: list[Item], text: str) -> list[Item]:
    """A letter with a separate accent looks like the one character that a model would write."""
    if unicodedata.is_normalized("NFC", text):
        return items
    warning = "some characters are not in Unicode's form NFC, and are matched as they are"
    return [replace(item, warnings=(*item.warnings, warning)) for item in items]


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid {error.encoding}; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_json(source: str, text: str) -> list[Item]:
    try:
        value = json.loads(text)
        found = None if is_tag(value) else unwrapped(value)
    except (ValueError, RecursionError):
        value = found = None  # The schema reader says what is wrong, and where.
    kind: Kind = "structural_tag" if is_tag(value) else "json_schema"
    return _items(source, found or [("", Constraint(kind, text))])


def _read_line(source: str, line: str) -> list[Item]:
    try:
        record = json.loads(line)
        fields: dict[str, Any] = record if isinstance(record, dict) else {}
        kinds = [kind for kind in get_args(Kind) if fields.get(kind) is not None]
        found: list[Found] | None = None if kinds else unwrapped(record)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(line.rstrip())
        hint = "; a record must end on its own line" if is_cut else syntax_hint(error)
        return [Item(source, f"the line is not JSON: {error.msg} at column {error.colno}{hint}")]
    except (ValueError, RecursionError):
        return [Item(source, "the line is nested too deeply, or holds too long a number")]
    if len(kinds) == 1:
        value = fields[kinds[0]]
        found = unwrapped(value) if kinds[0] == "json_schema" else None
        found = found or [("", constraint_of(kinds[0], value, kinds[0]))]
    if not found:
        wanted = f"exactly one of {', '.join(get_args(Kind))}, or be a request or a tool"
        return [Item(source, f"the line must have {wanted}")]
    texts: dict[str, Any] = {}
    for name in _TEXTS:
        given = [] if fields.get(name) is None else fields[name]
        if not isinstance(given, list) or not all(isinstance(text, str) for text in given):
            return [Item(source, f"{name} must be a list of strings")]
        if given and len(found) > 1:
            return [Item(source, f"{name} needs one constraint, and the line has {len(found)}")]
        texts[name] = tuple(given)
    warnings = tuple(
        f'"{excerpt(name)}" has no effect; did you mean "{likely}"?'
        for name in fields
        if name != "text" and (likely := likely_name(name, _TEXTS))
    )
    return [replace(item, warnings=warnings, **texts) for item in _items(source, found)]


def _items(source: str, found: list[Found]) -> list[Item]:
    if len(found) == 1:
        return [Item(source, found[0][1])]
    return [Item(f"{source}:{name}", constraint) for name, constraint in found]
