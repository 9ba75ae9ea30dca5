"""The structure of a format as grammar rules, around leaves that the caller supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

from grammar_guard.constraints.build import EMPTY, alt, optional, repeat, seq, text
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.schema.layout import series
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.tags.formats import Format

Markers = tuple[str, ...]
_REPEATS = {"optional": (0, 1), "star": (0, None), "plus": (1, None)}


class Structure(ABC):
    """As in xgrammar, free text inside a tag cannot hold the nearest enclosing tag's end."""

    def __init__(self) -> None:
        self.rules = Rules()

    @abstractmethod
    def piece(self, format: Format) -> Node:
        """A schema, a regex or a grammar."""

    @abstractmethod
    def free(self, markers: Markers) -> Node:
        """Any text without these."""

    @abstractmethod
    def until(self, trigger: str, markers: Markers) -> Node:
        """Free text, then the trigger."""

    @abstractmethod
    def token(self, token: int | str | None) -> str | Node:
        """A token's text if it is known, or else a node for it. None is any token."""

    def node(self, format: Format, ends: Markers = ()) -> Node:
        kind, fields = format.type, format.fields
        if kind == "const_string":
            return text(fields["value"])
        if kind in ("sequence", "or"):
            elements = (self.node(element, ends) for element in fields["elements"])
            return seq(*elements) if kind == "sequence" else self.rules.add(alt(*elements))
        if kind == "tag":
            return seq(self._marker(fields["begin"]), self._rest_of_tag(format))
        if kind in _REPEATS:
            return repeat(self.node(fields["content"], ends), *_REPEATS[kind])
        if kind == "repeat":
            most = None if fields["max"] < 0 else fields["max"]
            return repeat(self.node(fields["content"], ends), fields["min"], most)
        if kind == "tags_with_separator":
            tag = self.rules.add(alt(*map(self.node, fields["tags"])))
            tags = series(
                tag, text(fields["separator"]), 1, 1 if fields.get("stop_after_first") else None
            )
            return tags if fields.get("at_least_one") else optional(tags)
        if kind in ("any_text", "any_tokens"):
            return self.free((*self._excluded(fields), *ends))
        if kind in ("token", "exclude_token"):
            return self._literal(self.token(fields.get("token")))
        if kind in ("triggered_tags", "token_triggered_tags"):
            return self._triggered(fields, ends)
        if kind in ("dispatch", "token_dispatch"):
            return self._dispatch(format, ends)
        return self.piece(format)

    def _literal(self, marker: str | Node) -> Node:
        return text(marker) if isinstance(marker, str) else marker

    def _spelling(self, marker: str | Format) -> str | Node:
        return marker if isinstance(marker, str) else self.token(marker.fields["token"])

    def _marker(self, marker: str | Format) -> Node:
        return self._literal(self._spelling(marker))

    def _rest_of_tag(self, tag: Format) -> Node:
        end = tag.fields["end"]
        spellings = [*map(self._spelling, end if isinstance(end, list) else [end])]
        ends = tuple(each for each in spellings if isinstance(each, str) and each)
        content = self.node(tag.fields["content"], ends)
        return seq(content, alt(*map(self._literal, spellings)))

    def _excluded(self, fields: dict[str, Any]) -> Markers:
        tokens = (self.token(each) for each in fields.get("exclude_tokens", ()))
        return (*fields.get("excludes", ()), *(each for each in tokens if isinstance(each, str)))

    def _triggered(self, fields: dict[str, Any], ends: Markers) -> Node:
        groups: dict[str | Node, list[Node]] = defaultdict(list)
        for tag in fields["tags"]:
            begin, rest = self._spelling(tag.fields["begin"]), self._rest_of_tag(tag)
            if "triggers" in fields and isinstance(begin, str):
                trigger = next(each for each in fields["triggers"] if begin.startswith(each))
                groups[trigger].append(seq(text(begin.removeprefix(trigger)), rest))
            else:
                groups[begin].append(rest)
        following = {trigger: self._named(alt(*tags)) for trigger, tags in groups.items()}
        first = alt(*(seq(self._literal(trigger), rest) for trigger, rest in following.items()))
        loops = not fields.get("stop_after_first")
        if fields.get("at_least_one") and not loops:
            return first
        later = self._scan(following, (*self._excluded(fields), *ends), loops)
        return seq(first if fields.get("at_least_one") else EMPTY, later)

    def _dispatch(self, format: Format, ends: Markers) -> Node:
        fields, by_token = format.fields, format.type == "token_dispatch"
        following = {
            self.token(trigger) if by_token else trigger: self._named(self.node(content, ends))
            for trigger, content in fields["rules"]
        }
        return self._scan(following, self._excluded(fields), fields.get("loop", True))

    def _scan(self, following: dict[str | Node, Node], excluded: Markers, loops: bool) -> Node:
        markers = (*(each for each in following if isinstance(each, str)), *excluded)
        free = self.free(markers)
        call = alt(
            *(
                seq(self.until(each, markers) if isinstance(each, str) else seq(free, each), rest)
                for each, rest in following.items()
                if each not in excluded
            )
        )
        return seq(repeat(call), free) if loops else alt(call, free)

    def _named(self, body: Node) -> Node:
        """Always a rule, so that the body's text is not run together with a trigger's."""
        rule = self.rules.reserve()
        self.rules.bodies[rule.rule] = body
        return rule
