"""Takes a term apart into its rules, and puts it together again from some of them.

A *rule* is a keyword that can reject a value, or one name of a `required`. Leaving rules out
never makes a term stricter. So what is under `not` and `if` is not taken apart, and neither is a
`oneOf` for as long as its own rule, that no two branches match, is kept.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from grammar_guard.constraints.options import KEYWORD
from grammar_guard.constraints.schema.model import IN_PLACE, NESTED, Schema, Term
from grammar_guard.constraints.schema.probe import Allowance

_REFERENCES = {"$ref", "$dynamicRef"}
CONJUNCTIVE = {*_REFERENCES, "allOf"}
"""Their subschemas always apply, and to the same value."""
_WHOLE = {"not", "if"}
_OPENED = (IN_PLACE | NESTED) - _WHOLE
_ONLY_HOLD = _OPENED - _REFERENCES - {"oneOf", "contains"}
"""These reject nothing by themselves."""
_BY_KEY = {"required", "dependentRequired"}
_ANY = Schema("", {}, flat=True)


class Rule(NamedTuple):
    schema: Schema
    keyword: str
    key: str | None = None


def subschemas(schema: Schema, keywords: Collection[str] = _OPENED) -> Iterator[Schema]:
    """By default, those that a value is held to, as opposed to tested against."""
    for name, value in schema.keywords.items():
        if name in keywords and isinstance(value, Schema):
            yield value
        elif name in keywords:
            yield from value.values() if isinstance(value, dict) else value


def reached(term: Iterable[Schema], keywords: Collection[str] = _OPENED) -> Iterator[Schema]:
    """The term's schemas and all of their `subschemas`, the nearest first."""
    pending = [*dict.fromkeys(term)]
    seen = set(pending)
    for schema in pending:
        yield schema
        for each in subschemas(schema, keywords):
            if each not in seen:
                seen.add(each)
                pending.append(each)


class Weakening:
    def __init__(self, term: Term, allowance: Allowance) -> None:
        self._term, self._allowance = term, allowance
        self._holders: dict[Schema, list[Schema]] = defaultdict(list)
        self._evaluates = False
        """Whether an `unevaluated...` is there, which a keyword's absence can make stricter."""
        self.rules: list[Rule] = []
        for schema in reached(term):
            allowance.spend(1)
            self.rules += _rules_of(schema)
            self._evaluates |= any(name.startswith("unevaluated") for name in schema.keywords)
            for each in subschemas(schema):
                self._holders[each].append(schema)

    def keeping(self, rules: Iterable[Rule]) -> Term:
        kept: dict[Schema, dict[str, list[str | None]]] = defaultdict(dict)
        for schema, keyword, key in rules:
            kept[schema].setdefault(keyword, []).append(key)
        phrases = {each.options.excludes for each in kept if KEYWORD in kept[each]}
        copies: dict[Schema, Schema] = {}
        # What is evaluated depends on schemas that have no rule, too.
        pending = [*kept, *self._term, *(self._holders if self._evaluates else ())]
        for schema in pending:
            if schema not in copies:
                self._allowance.spend(2 + len(schema.keywords.get("properties", ())) // 16)
                options = schema.options
                if options.excludes:
                    held = (each for each in phrases if each <= options.excludes)
                    options = replace(options, excludes=frozenset().union(*held))
                copies[schema] = Schema(
                    schema.pointer, {}, schema.flat, schema.origin, options, schema.states_options
                )
                pending += self._holders.get(schema, ())
        counts_keys = self._evaluates or any("minProperties" in each for each in kept.values())
        for schema, copy in copies.items():
            copy.keywords = self._keywords(schema.keywords, kept.get(schema, {}), copies)
            if not counts_keys:
                _drop_free_keys(copy.keywords)
        return tuple(copies[schema] for schema in self._term)

    def _keywords(
        self, given: dict[str, Any], kept: dict[str, list[Any]], copies: dict[Schema, Schema]
    ) -> dict[str, Any]:
        def copied(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: copies.get(each, _ANY) for key, each in value.items()}
            return [*map(copied, value)] if isinstance(value, list) else copies.get(value, _ANY)

        out: dict[str, Any] = {}
        for name, value in given.items():
            if name == "required":
                out[name] = kept.get(name, [])
            elif name == "dependentRequired":
                out[name] = {key: value[key] for key in kept.get(name, ())}
            elif name in _ONLY_HOLD or (name in _REFERENCES and (name in kept or self._evaluates)):
                out[name] = copied(value)
            elif name in kept or (name == "minContains" and not value):
                out[name] = value
        if "if" in given and "if" not in kept:
            out.pop("then", None)
            out.pop("else", None)
            out |= {"if": given["if"]} if self._evaluates else {}
        if "oneOf" in given and "oneOf" not in kept:
            branches = copied(given["oneOf"])
            either = Schema("", {"anyOf": branches}, all(each.flat for each in branches))
            out["allOf"] = [*out.get("allOf", ()), either]
        if "contains" in given:
            out["contains"] = (
                given["contains"] if "maxContains" in kept else copied(given["contains"])
            )
            out |= {} if "contains" in kept else {"minContains": 0}
        return out


def _drop_free_keys(keywords: dict[str, Any]) -> None:
    """Most of a wide object's keys have no rule left, and each would cost time."""
    if "properties" in keywords and keywords.setdefault("additionalProperties", _ANY) is _ANY:
        properties = keywords["properties"].items()
        keywords["properties"] = {key: each for key, each in properties if each is not _ANY}


def _rules_of(schema: Schema) -> Iterator[Rule]:
    for name, value in schema.keywords.items():
        if name in _BY_KEY:
            yield from (Rule(schema, name, key) for key in value)
        elif name not in _ONLY_HOLD:
            yield Rule(schema, name)
    if schema.states_options and schema.options.excludes:
        yield Rule(schema, KEYWORD)
