"""Reads a schema document of any draft from 4 to 2020-12 into `Schema`s, or refuses it."""

from __future__ import annotations

from collections import deque
from decimal import Decimal
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.options import (
    KEYWORD,
    MARK,
    UNSTATED,
    Options,
    check_spelling,
    stated_options,
)
from grammar_guard.constraints.places import excerpt
from grammar_guard.constraints.schema.likeness import closest
from grammar_guard.constraints.schema.model import (
    COUNTS,
    DEPENDENCIES,
    IN_PLACE,
    KEYWORDS,
    LANGUAGE,
    NESTED,
    NUMBERS,
    Schema,
    is_number,
)
from grammar_guard.constraints.schema.references import Location, References, Resource
from grammar_guard.constraints.schema.source import child, place, refuse, shown
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.settings import Settings

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")

_OTHER_TYPES = {"int": "integer", "float": "number", "double": "number", "str": "string"}
_OTHER_TYPES |= {"bool": "boolean", "list": "array", "dict": "object", "none": "null"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAPS = {"properties", "patternProperties"}
_REFERENCES = {"$ref": "$ref", "$dynamicRef": "$dynamicRef", "$recursiveRef": "$dynamicRef"}

Scope = tuple[tuple[str, Location], ...]
"""The outermost dynamic anchor of each name on the way to a schema."""


class Document:
    """Only what the root reaches is read, so a fault in an unused definition is harmless."""

    def __init__(self, value: Any, pointer: str, settings: Settings) -> None:
        self._settings = settings
        self._references = References(value, pointer)
        self._seen: dict[tuple[str, Scope, int], Schema] = {}
        self._pending: deque[tuple[Schema, Location, Scope, int, int]] = deque()
        self._scope: Scope = ()
        self._depth = self._links = 0
        self._options = UNSTATED
        self._stated: dict[Options, Options] = {}
        self.schemas: list[Schema] = []
        self.root = self._schema(value, pointer, self._references.root, 0, 0)
        while self._pending:
            schema, location, self._scope, self._depth, self._links = self._pending.popleft()
            self._options = schema.options
            self._read(schema.keywords, location)
            if location.value.get("nullable") is True:
                self._allow_null(schema)
        self._check_chains()
        self.stated = tuple(self._stated)
        """The options of each schema that states some."""

    def _schema(
        self, value: Any, pointer: str, resource: Resource, depth: int, links: int
    ) -> Schema:
        resource = self._references.owner(value, resource)
        scope = self._scope
        for name, anchor in resource.dynamic_anchors.items():
            if name in self._references.dynamic_names and name not in dict(scope):
                scope += ((name, anchor),)
        options = self._options
        if states := isinstance(value, dict) and (KEYWORD in value or MARK in value):
            options = stated_options(value, shown(pointer)).over(options)
            options = self._stated.setdefault(options, options)
        if (known := self._seen.get(key := (pointer, scope, id(options)))) is not None:
            return known
        if not isinstance(value, dict | bool):
            refuse("the schema", pointer, "must be an object, true or false")
        self._check_depth(depth, pointer)
        if links > self._settings.max_ref_depth:
            raise self._long_chain(pointer)
        if len(self.schemas) > self._settings.max_grammar_nodes:
            limit = self._settings.max_grammar_nodes
            raise over_limit("the schema has too many subschemas", "max_grammar_nodes", limit)
        keywords: dict[str, Any] = {"enum": []} if value is False else {}
        schema = Schema(pointer, keywords, options=options, states_options=states, source=value)
        self._seen[key] = schema
        self.schemas.append(schema)
        if isinstance(value, dict):
            if not KEYWORDS.issuperset(value):
                check_spelling(value, shown(pointer))
            self._pending.append((schema, Location(value, pointer, resource), scope, depth, links))
        return schema

    def _sub(self, value: Any, at: Location, *steps: str | int) -> Schema:
        pointer = at.pointer
        for step in steps:
            pointer = child(pointer, step)
        return self._schema(value, pointer, at.resource, self._depth + 1, self._links)

    def _read(self, out: dict[str, Any], at: Location) -> None:
        source = at.value
        if self._references.ref_stands_alone and isinstance(source.get("$ref"), str):
            source = {"$ref": source["$ref"]}
        for name, value in source.items():
            # Serializers write null for a field that is not set.
            if name not in KEYWORDS or (value is None and name != "const"):
                continue
            if name == "type" and value in TYPES:
                out[name] = [value]
            elif name in _REFERENCES:
                out[_REFERENCES[name]] = self._target(name, value, at)
            elif name in DEPENDENCIES:
                self._read_dependencies(out, name, value, at)
            elif name in IN_PLACE or name in NESTED:
                self._read_subschemas(out, name, value, at)
            elif name in COUNTS:
                out[name] = _count(name, value, at.pointer)
            elif name in NUMBERS:
                _read_number(out, name, source, at.pointer)
            else:
                self._read_other(out, name, value, at.pointer)
        if "if" not in out:
            out.pop("then", None)
            out.pop("else", None)

    def _allow_null(self, schema: Schema) -> None:
        """OpenAPI's `nullable`. As there, an `enum` beside it has to list null itself."""
        keywords, pointer = schema.keywords, schema.pointer
        if not {"$ref", "allOf", "anyOf", "oneOf"}.isdisjoint(keywords):
            others = Schema(pointer, dict(keywords), options=schema.options, source=schema.source)
            null = Schema(pointer, {"type": ["null"]})
            self.schemas += others, null
            schema.keywords = {"anyOf": [others, null]}
        elif "type" in keywords:
            keywords["type"] = [*dict.fromkeys([*keywords["type"], "null"])]

    def _target(self, name: str, reference: Any, at: Location) -> Schema:
        if not isinstance(reference, str):
            refuse(name, at.pointer, "must be a string")
        target = self._references.resolve(name, reference, at)
        anchor = reference.partition("#")[2]
        dynamic = target.resource.dynamic_anchors.get(anchor)
        if name != "$ref" and dynamic is not None and dynamic.value is target.value:
            target = dict(self._scope).get(anchor, target)
        if not isinstance(target.value, dict | bool):
            refuse(name, at.pointer, "points to something that is not a schema")
        return self._schema(target.value, target.pointer, target.resource, 0, self._links + 1)

    def _read_subschemas(self, out: dict[str, Any], name: str, value: Any, at: Location) -> None:
        if name in _MAPS:
            if not isinstance(value, dict) and value != []:  # PHP writes an empty map as [].
                refuse(name, at.pointer, "must be an object")
            out[name] = {key: self._sub(value[key], at, name, key) for key in value}
        elif name == "items" and isinstance(value, list):
            if "prefixItems" in at.value:
                refuse(name, at.pointer, "must be one schema where there is prefixItems")
            if value:
                out["prefixItems"] = [self._sub(v, at, name, i) for i, v in enumerate(value)]
            if (rest := at.value.get("additionalItems")) is not None:
                out["items"] = self._sub(rest, at, "additionalItems")
        elif name in _LISTS:
            if not isinstance(value, list):
                refuse(name, at.pointer, "must be an array of schemas")
            if not value and name in ("anyOf", "oneOf"):
                refuse(name, at.pointer, "must not be empty")
            if value:
                out[name] = [self._sub(v, at, name, i) for i, v in enumerate(value)]
        else:
            out[name] = self._sub(value, at, name)

    def _read_dependencies(self, out: dict[str, Any], name: str, value: Any, at: Location) -> None:
        if not isinstance(value, dict):
            refuse(name, at.pointer, "must be an object")
        for key, needed in value.items():
            if isinstance(needed, list | str):
                names = out.setdefault("dependentRequired", {}).setdefault(key, [])
                names += _names(name, [needed] if isinstance(needed, str) else needed, at.pointer)
                names[:] = dict.fromkeys(names)
                continue
            schemas = out.setdefault("dependentSchemas", {})
            schema = self._sub(needed, at, name, key)
            if key in schemas:
                schema = Schema(at.pointer, {"allOf": [schemas[key], schema]})
                self.schemas.append(schema)
            schemas[key] = schema

    def _read_other(self, out: dict[str, Any], name: str, value: Any, pointer: str) -> None:
        if name == "type":
            types = [str(each).lower() for each in (value if isinstance(value, list) else [value])]
            for each in (each for each in types if each not in TYPES):
                likely = _OTHER_TYPES.get(each) or closest(each, TYPES)
                hint = f'; did you mean "{likely}"?' if likely else ""
                problem = f'must be among {", ".join(TYPES)}, not "{excerpt(each)}"{hint}'
                refuse(name, pointer, problem)
            if types:
                out[name] = [*dict.fromkeys(types)]
        elif name in ("enum", "const"):
            values = [value] if name == "const" else value
            if not isinstance(values, list):
                refuse(name, pointer, "must be an array")
            self._check_values(name, values, pointer, self._depth)
            out[name] = value
        elif name == LANGUAGE:
            match value:
                case {"syntax": "regex" | "lark" as syntax, "definition": str(definition)}:
                    out[name] = f"{syntax}:{definition}"
                case _:
                    refuse(name, pointer, "needs a syntax, regex or lark, and a definition")
        elif name == "required":
            if not isinstance(value, bool):  # Draft 3's flag, which later drafts do not read.
                out[name] = _names(name, value, pointer)
        elif name == "uniqueItems":
            if not isinstance(value, bool):
                refuse(name, pointer, "must be true or false")
            if value:
                out[name] = value
        elif isinstance(value, str):
            out[name] = value
        elif name == "pattern":
            refuse(name, pointer, "must be a string")

    def _check_values(self, name: str, values: Any, pointer: str, depth: int) -> None:
        self._check_depth(depth, pointer)
        for value in values:
            if isinstance(value, dict | list):
                held = value.values() if isinstance(value, dict) else value
                self._check_values(name, held, pointer, depth + 1)
            elif isinstance(value, Decimal):
                _check_size(name, value, pointer)

    def _check_depth(self, depth: int, pointer: str) -> None:
        if depth > self._settings.max_depth:
            what = f"the schema is nested too deeply at {shown(pointer)}"
            raise over_limit(what, "max_depth", self._settings.max_depth)

    def _long_chain(self, pointer: str) -> GuardError:
        what = f"the chain of $refs through {shown(pointer)} is too long"
        return over_limit(what, "max_ref_depth", self._settings.max_ref_depth)

    def _check_chains(self) -> None:
        """Refuses a schema that applies itself to the same value, and finds the flat ones."""
        heights = {schema: 0 for schema in self.schemas if IN_PLACE.isdisjoint(schema.keywords)}
        for schema in heights:
            schema.flat = NESTED.isdisjoint(schema.keywords)
        for start in self.schemas:
            if start in heights:
                continue
            path = {start: start.in_place()}
            while path:
                schema, rest = next(reversed(path.items()))
                following = next((each for each in rest if each not in heights), None)
                if following in path:
                    refuse("the schema", schema.pointer, "refers to itself without an end")
                if following is not None:
                    path[following] = following.in_place()
                    continue
                del path[schema]
                below = list(schema.in_place())
                heights[schema] = 1 + max(map(heights.__getitem__, below), default=-1)
                if heights[schema] > self._settings.max_ref_depth:
                    raise self._long_chain(schema.pointer)
                schema.flat = NESTED.isdisjoint(schema.keywords) and all(s.flat for s in below)


def _names(keyword: str, value: Any, pointer: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        refuse(keyword, pointer, "must list strings")
    return [*dict.fromkeys(value)]


def _count(keyword: str, value: Any, pointer: str) -> int:
    if isinstance(value, Decimal):
        _check_size(keyword, value, pointer)
    if not is_number(value) or value < 0 or value != int(value):
        refuse(keyword, pointer, "must be a whole number, zero or more")
    return int(value)


def _read_number(out: dict[str, Any], name: str, source: dict[str, Any], pointer: str) -> None:
    value = source[name]
    if isinstance(value, bool) and name.startswith("exclusive"):
        return  # Draft 4's flag, read with its bound.
    if not is_number(value):
        refuse(name, pointer, "must be a number")
    if Decimal(value).is_infinite() and name.lower().endswith(
        "minimum" if value < 0 else "maximum"
    ):
        return  # Python writes an open end as Infinity.
    _check_size(name, Decimal(value), pointer)
    if name == "multipleOf" and value <= 0:
        refuse(name, pointer, "must be more than zero")
    flag = "exclusive" + name.capitalize()
    out[flag if name != "multipleOf" and source.get(flag) is True else name] = value


def _check_size(keyword: str, value: Decimal, pointer: str) -> None:
    if not value.is_finite():
        refuse(keyword, pointer, "must hold finite numbers")
    if max(abs(value.adjusted()), len(value.as_tuple().digits)) > limits.NUMBER_DIGITS:
        detail = f"{place(keyword, pointer)} has a number of over {limits.NUMBER_DIGITS} digits"
        raise GuardError(Cause.UNSUPPORTED, detail)
