"""Validates a structural tag, and gives its format with nothing left implicit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from grammar_guard.constraints.build import MAX_COUNT, SURROGATE
from grammar_guard.constraints.schema.source import child, load, shown
from grammar_guard.constraints.styles.table import STYLES
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.settings import Settings

CONTROLS = "x-grammar-guard-controls"
"""The HTTP layer's own field, for `Reading.allows_controls`."""

# Each type's fields and their kinds; "?" marks one that may be left out.
_LOOP = {"at_least_one": "flag?", "stop_after_first": "flag?"}
_FIELDS: dict[str, dict[str, str]] = {
    "const_string": {"value": "text"},
    "json_schema": {
        "json_schema": "schema",
        "style": "style?",
        "any_order": "flag?",
        "max_whitespace_cnt": "count?",
        "excludes": "markers?",
    },
    "tag": {"begin": "begin", "content": "format", "end": "end"},
    "sequence": {"elements": "formats"},
    "or": {"elements": "formats"},
    "triggered_tags": {"triggers": "markers", "tags": "tags", "excludes": "markers?", **_LOOP},
    "tags_with_separator": {"tags": "tags", "separator": "text", **_LOOP},
    "any_text": {
        "excludes": "markers?",
        "max_tokens": "count?",
        "max_chars": "count?",
        CONTROLS: "flag?",
    },
    "regex": {"pattern": "text"},
    "grammar": {"grammar": "text", "syntax": "syntax?"},
    "optional": {"content": "format"},
    "plus": {"content": "format"},
    "star": {"content": "format"},
    "repeat": {"min": "count", "max": "limit", "content": "format"},
    "dispatch": {"rules": "rules", "loop": "flag?", "excludes": "markers?"},
    "token": {"token": "token"},
    "exclude_token": {"exclude_tokens": "tokens?"},
    "any_tokens": {"exclude_tokens": "tokens?", "max_tokens": "count?"},
    "token_triggered_tags": {
        "trigger_tokens": "tokens",
        "tags": "tags",
        "exclude_tokens": "tokens?",
        **_LOOP,
    },
    "token_dispatch": {"rules": "token_rules", "loop": "flag?", "exclude_tokens": "tokens?"},
}


@dataclass(eq=False)
class Format:
    """`fields` are as in xgrammar's language, with `Format`s for formats. Defaults are left out."""

    type: str
    pointer: str
    fields: dict[str, Any]
    schema_pointer: str = ""


def read_format(text: str, settings: Settings) -> Format:
    tag = load(text, "structural tag", settings)
    if not isinstance(tag, dict):
        _refuse("", "must be an object")
    reader = _Reader(settings)
    if tag.get("structures") is not None:
        return reader.legacy(tag)
    if tag.get("format") is None:
        _refuse("", "needs a format, or structures and triggers")
    if tag.get("type", "structural_tag") != "structural_tag":
        _refuse("/type", "must be structural_tag")
    return reader.format(tag["format"], "/format")


class _Reader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._depth = 0

    def legacy(self, tag: dict[str, Any]) -> Format:
        def structure(value: Any, pointer: str) -> Format:
            if not isinstance(value, dict):
                _refuse(pointer, "must be an object")
            schema, here = value.get("schema"), child(pointer, "schema")
            content = Format("json_schema", here, {"json_schema": self.schema(schema, here)}, here)
            begin, end = (self.text(value.get(n), child(pointer, n)) for n in ("begin", "end"))
            return Format("tag", pointer, {"begin": begin, "content": content, "end": end})

        fields = {
            "triggers": self.markers(tag.get("triggers"), "/triggers"),
            "tags": _each(tag["structures"], "/structures", structure, least=1),
            "at_least_one": self.flag(tag.get("at_least_one") or False, "/at_least_one"),
        }
        return _consistent(Format("triggered_tags", "", fields))

    def format(self, value: Any, pointer: str, kind: Any = None) -> Format:
        if not isinstance(value, dict):
            _refuse(pointer, "must be an object")
        if self._depth > self._settings.max_depth:
            what = f"the structural tag is nested too deeply at {shown(pointer)}"
            raise over_limit(what, "max_depth", self._settings.max_depth)
        kind = value.get("type") or kind or _inferred_type(value)
        if kind == "qwen_xml_parameter":
            kind, value = "json_schema", {**value, "style": "qwen_xml"}
        if not isinstance(kind, str) or kind not in _FIELDS:
            _refuse(child(pointer, "type"), "is not a known type of format")
        self._depth += 1
        fields = {}
        for name, spec in _FIELDS[kind].items():
            if value.get(name) is not None or not spec.endswith("?"):
                read = getattr(self, spec.removesuffix("?"))
                fields[name] = read(value.get(name), child(pointer, name))
        self._depth -= 1
        return _consistent(Format(kind, pointer, fields, child(pointer, "json_schema")))

    def formats(self, value: Any, pointer: str) -> list[Format]:
        return _each(value, pointer, self.format, least=1)

    def tags(self, value: Any, pointer: str) -> list[Format]:
        tags = _each(value, pointer, lambda each, at: self.format(each, at, "tag"), least=1)
        for tag in tags:
            if tag.type != "tag":
                _refuse(tag.pointer, "must be a tag")
        return tags

    def begin(self, value: Any, pointer: str) -> str | Format:
        if not isinstance(value, dict):
            return self.text(value, pointer)
        token = self.format(value, pointer, "token")
        return token if token.type == "token" else _refuse(pointer, "must be a string or a token")

    def end(self, value: Any, pointer: str) -> Any:
        if isinstance(value, list):
            return _each(value, pointer, self.text, least=1)
        return self.begin(value, pointer)

    def rules(self, value: Any, pointer: str, first: Any = None) -> list[Any]:
        def rule(pair: Any, at: str) -> list[Any]:
            if not isinstance(pair, list) or len(pair) != 2:
                _refuse(at, "must be a pair: a trigger and a format")
            return [
                (first or self.marker)(pair[0], child(at, 0)),
                self.format(pair[1], child(at, 1)),
            ]

        return _each(value, pointer, rule, least=1)

    def token_rules(self, value: Any, pointer: str) -> list[Any]:
        return self.rules(value, pointer, self.token)

    def schema(self, value: Any, pointer: str) -> Any:
        return {} if value is None else value

    def text(self, value: Any, pointer: str) -> str:
        if not isinstance(value, str):
            _refuse(pointer, "must be a string")
        return _refuse(pointer, "holds a lone surrogate") if SURROGATE.search(value) else value

    def marker(self, value: Any, pointer: str) -> str:
        return self.text(value, pointer) or _refuse(pointer, "must not be empty")

    def markers(self, value: Any, pointer: str) -> list[str]:
        return _each(value, pointer, self.marker)

    def token(self, value: Any, pointer: str) -> int | str:
        return self.marker(value, pointer) if isinstance(value, str) else self.count(value, pointer)

    def tokens(self, value: Any, pointer: str) -> list[int | str]:
        return _each(value, pointer, self.token)

    def flag(self, value: Any, pointer: str) -> bool:
        return value if isinstance(value, bool) else _refuse(pointer, "must be true or false")

    def count(self, value: Any, pointer: str) -> int:
        if type(value) is not int or not 0 <= value <= MAX_COUNT:
            _refuse(pointer, f"must be a whole number from 0 to {MAX_COUNT}")
        return value

    def limit(self, value: Any, pointer: str) -> int:
        return -1 if value == -1 else self.count(value, pointer)

    def style(self, value: Any, pointer: str) -> str:
        return _among(value, pointer, tuple(STYLES))

    def syntax(self, value: Any, pointer: str) -> str:
        return _among(value, pointer, ("ebnf", "lark"))


def _inferred_type(value: dict[str, Any]) -> str | None:
    """As in xgrammar, a format with no `type` is the first whose fields it has."""
    for kind, fields in _FIELDS.items():
        needed = [name for name, spec in fields.items() if not spec.endswith("?")]
        if needed and all(name in value for name in needed):
            return kind
    return None


def _consistent(format: Format) -> Format:
    fields, pointer = format.fields, format.pointer
    if format.type == "repeat" and 0 <= fields["max"] < fields["min"]:
        _refuse(child(pointer, "max"), "must be -1, or at least min")
    if format.type == "tag" and fields["content"].type in ("any_text", "triggered_tags"):
        ends = fields["end"] if isinstance(fields["end"], list) else [fields["end"]]
        if not any(ends):
            _refuse(child(pointer, "end"), "must not be empty after free text")
    if format.type == "triggered_tags":
        triggers, used = [*dict.fromkeys(fields["triggers"])], set()
        for tag in fields["tags"]:
            begin = tag.fields["begin"]
            found = [t for t in triggers if isinstance(begin, str) and begin.startswith(t)]
            if len(found) != 1:
                _refuse(child(tag.pointer, "begin"), "must start with exactly one of the triggers")
            used.update(found)
        # After a trigger that no tag follows, nothing could be written: so it must not occur.
        fields["triggers"] = [trigger for trigger in triggers if trigger in used]
        if unused := [trigger for trigger in triggers if trigger not in used]:
            fields["excludes"] = [*fields.get("excludes", ()), *unused]
    if format.type == "token_triggered_tags":
        for tag in fields["tags"]:
            if not isinstance(tag.fields["begin"], Format):
                _refuse(child(tag.pointer, "begin"), "must be a token")
    return format


def _each(value: Any, pointer: str, read: Callable[[Any, str], Any], least: int = 0) -> list[Any]:
    if not isinstance(value, list) or len(value) < least:
        _refuse(pointer, "must be an array" + (" that is not empty" if least else ""))
    return [read(each, child(pointer, index)) for index, each in enumerate(value)]


def _among(value: Any, pointer: str, choices: tuple[str, ...]) -> str:
    return value if value in choices else _refuse(pointer, f"must be one of {', '.join(choices)}")


def _refuse(pointer: str, problem: str) -> NoReturn:
    raise GuardError(Cause.INVALID_CONSTRAINT, f"the structural tag at {shown(pointer)} {problem}")
