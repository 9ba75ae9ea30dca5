"""Reads the files given to `grammar-guard check`."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from grammar_guard.constraints.forms import Constraint, Kind

_KINDS: dict[str, Kind] = {
    ".json": "json_schema",
    ".regex": "regex",
    ".ebnf": "ebnf",
    ".gbnf": "ebnf",
    ".lark": "ebnf",
}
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
                yield _read_line(f"{name}:{number}", line.removeprefix("\ufeff"))
    elif suffix == ".regex":  # An editor adds the last line breaks; a pattern would write `\n`.
        end = text.find("\n", len(text.rstrip()))
        yield Item(name, Constraint("regex", text if end < 0 else text[:end]))
    elif suffix == ".json" and _is_tag(text):
        yield Item(name, Constraint("structural_tag", text))
    else:
        yield Item(name, Constraint(_KINDS[suffix], text))


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid {error.encoding}; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _is_tag(text: str) -> bool:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False  # The schema reader says what is wrong, and where.
    return isinstance(value, dict) and (
        value.get("type") == "structural_tag" or {"structures", "triggers"} <= value.keys()
    )


def _read_line(source: str, line: str) -> Item:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        return Item(source, f"the line is not JSON: {error.msg} at column {error.colno}")
    except (ValueError, RecursionError):
        return Item(source, "the line is nested too deeply, or holds too long a number")
    fields: dict[str, Any] = record if isinstance(record, dict) else {}
    kinds = [kind for kind in get_args(Kind) if fields.get(kind) is not None]
    if len(kinds) != 1:
        return Item(source, f"the line must have exactly one of {', '.join(get_args(Kind))}")
    texts = fields.get("texts")
    texts = [] if texts is None else texts
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return Item(source, "texts must be a list of strings")
    value = fields[kinds[0]]
    if not isinstance(value, str):
        if kinds[0] in ("regex", "ebnf"):
            return Item(source, f"{kinds[0]} must be a string")
        value = json.dumps(value)
    return Item(source, Constraint(kinds[0], value), tuple(texts))
