"""From a format to a node of an `Assembly`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from grammar_guard.constraints import free_text
from grammar_guard.constraints.assembly import Assembly
from grammar_guard.constraints.build import EMPTY, alt, optional, repeat, seq, text
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Node, Token
from grammar_guard.constraints.schema.layout import series
from grammar_guard.constraints.tags.formats import CONTROLS, Format, read_format
from grammar_guard.constraints.tags.pieces import embedded_schema, language

_REPEATS = {"optional": (0, 1), "star": (0, None), "plus": (1, None)}

Name = int | str
"""A token's id or its text."""


class _Ends(NamedTuple):
    """The `end`s of the nearest enclosing tag. As in xgrammar, free text cannot hold them."""

    texts: Markers = ()
    tokens: tuple[Name, ...] = ()


def assemble_tag(source: str, assembly: Assembly) -> Node:
    return _Structure(assembly).node(read_format(source, assembly.settings), _Ends())


class _Structure:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._rules = assembly.rules

    def node(self, format: Format, ends: _Ends) -> Node:
        kind, fields, assembly = format.type, format.fields, self._assembly
        match kind:
            case "const_string":
                return text(fields["value"])
            case "sequence":
                return seq(*[self.node(element, ends) for element in fields["elements"]])
            case "or":
                return self._rules.add(alt(*[self.node(each, ends) for each in fields["elements"]]))
            case "tag":
                return seq(self._marker(fields["begin"]), self._rest_of_tag(format))
            case "optional" | "star" | "plus":
                return repeat(self.node(fields["content"], ends), *_REPEATS[kind])
            case "repeat":
                most = None if fields["max"] < 0 else fields["max"]
                return repeat(self.node(fields["content"], ends), fields["min"], most)
            case "tags_with_separator":
                tag = self._rules.add(alt(*[self.node(each, ends) for each in fields["tags"]]))
                most = 1 if fields.get("stop_after_first") else None
                tags = series(tag, text(fields["separator"]), 1, most)
                return tags if fields.get("at_least_one") else optional(tags)
            case "any_text":
                assembly.allows_controls |= fields.get(CONTROLS, False)
                markers, most = self._excluded(fields, ends), fields.get("max_chars")
                return assembly.capped(assembly.free(markers, most), fields.get("max_tokens"))
            case "token":
                return assembly.token(_token([fields["token"]]))
            case "exclude_token":
                return assembly.token(_token(_excluded_tokens(fields, ends), negated=True))
            case "any_tokens":
                excluded = _token(_excluded_tokens(fields, ends))
                return assembly.free_tokens(excluded, fields.get("max_tokens"))
            case "triggered_tags" | "token_triggered_tags":
                return self._triggered(format, ends)
            case "dispatch" | "token_dispatch":
                following = {name: self.node(content, ends) for name, content in fields["rules"]}
                return self._dispatch(format, following, _Ends(), fields.get("loop", True))
            case "json_schema":
                return assembly.schema(embedded_schema(format, self._excluded({}, ends)))
        field = "pattern" if kind == "regex" else "grammar"
        return language(field, fields[field], assembly, f"{format.pointer}/{field}")

    def _marker(self, marker: str | Format) -> Node:
        return text(marker) if isinstance(marker, str) else self.node(marker, _Ends())

    def _rest_of_tag(self, tag: Format) -> Node:
        end = tag.fields["end"]
        every = end if isinstance(end, list) else [end]
        if isinstance(end, Format):
            ends = _Ends(tokens=(end.fields["token"],))
        else:
            ends = _Ends(texts=tuple(filter(None, every)))
        return seq(self.node(tag.fields["content"], ends), alt(*map(self._marker, every)))

    def _excluded(self, fields: dict[str, Any], ends: _Ends) -> Markers:
        spellings = self._assembly.spellings(_token(ends.tokens))
        return (*fields.get("excludes", ()), *ends.texts, *spellings)

    def _triggered(self, format: Format, ends: _Ends) -> Node:
        fields = format.fields
        groups: dict[Name, list[Node]] = defaultdict(list)
        for tag in fields["tags"]:
            begin, rest = tag.fields["begin"], self._rest_of_tag(tag)
            if isinstance(begin, Format):
                groups[begin.fields["token"]].append(rest)
            else:
                self._assembly.literals[begin] = None
                trigger = next(each for each in fields["triggers"] if begin.startswith(each))
                groups[trigger].append(seq(text(begin.removeprefix(trigger)), rest))
        following = {trigger: self._rules.add(alt(*tags)) for trigger, tags in groups.items()}
        loops = not fields.get("stop_after_first")
        if not fields.get("at_least_one"):
            return self._dispatch(format, following, ends, loops)
        first = alt(*(seq(self._trigger(format, t), rest) for t, rest in following.items()))
        return seq(first, self._dispatch(format, following, ends, loops) if loops else EMPTY)

    def _trigger(self, format: Format, name: Any) -> Node:
        return self._assembly.token(_token([name])) if "token" in format.type else text(name)

    def _dispatch(
        self, format: Format, following: dict[Any, Node], ends: _Ends, loops: bool
    ) -> Node:
        fields, assembly = format.fields, self._assembly
        if "token" not in format.type:
            excluded = self._excluded(fields, ends)
            return free_text.dispatch(following, excluded, loops, assembly.free, assembly.until)
        named = [*following, *fields.get("trigger_tokens", ()), *_excluded_tokens(fields, ends)]
        call = alt(*(seq(self._trigger(format, name), rest) for name, rest in following.items()))
        free = assembly.free_tokens(_token(named))
        return seq(free, repeat(seq(call, free)) if loops else optional(call))


def _excluded_tokens(fields: dict[str, Any], ends: _Ends) -> list[Name]:
    return [*fields.get("exclude_tokens", ()), *ends.tokens]


def _token(names: Iterable[Name], negated: bool = False) -> Token:
    every = dict.fromkeys(names)
    texts = tuple(name for name in every if isinstance(name, str))
    ids = sorted(name for name in every if isinstance(name, int))
    return Token(texts, tuple((each, each) for each in ids), negated)
