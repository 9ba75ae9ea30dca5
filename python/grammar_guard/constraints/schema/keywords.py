"""The shapes that a schema's own keywords allow, before `allOf` and the like are applied."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from grammar_guard.constraints.schema.formats import is_known_format
from grammar_guard.constraints.schema.model import LANGUAGE, NO_VALUE, Schema, Term, term_of
from grammar_guard.constraints.schema.shapes import (
    EVERYTHING,
    Array,
    Bound,
    Contains,
    Numeric,
    Object,
    Others,
    Placed,
    Shape,
    String,
    Union,
    Word,
)
from grammar_guard.constraints.schema.source import place

(_NUMBER,), (_STRING,), (_ARRAY,), (_OBJECT,) = (
    EVERYTHING[kind] for kind in ("number", "string", "array", "object")
)
_SUGGESTS = {
    "object": {"properties", "additionalProperties", "unevaluatedProperties"},
    "array": {"items", "prefixItems", "unevaluatedItems"},
}
KEYWORDS_BY_KIND = {
    "null": set(),
    "boolean": set(),
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "string": {"minLength", "maxLength", "pattern", "format", LANGUAGE},
    "array": _SUGGESTS["array"] | {"minItems", "maxItems", "uniqueItems", "contains"},
    "object": _SUGGESTS["object"]
    | {"patternProperties", "propertyNames", "required", "minProperties", "maxProperties"},
}


def own_shapes(schema: Schema) -> Union:
    keywords = schema.keywords
    types = keywords.get("type")
    suggested = [kind for kind, names in _SUGGESTS.items() if not names.isdisjoint(keywords)]
    union: Union = {}
    for kind, (top,) in EVERYTHING.items():
        if types and kind not in types and (kind != "number" or "integer" not in types):
            continue
        flags = {"typed": bool(types), "unlikely": bool(suggested) and kind not in suggested}
        is_stated = any(flags.values()) or schema.states_options
        if not is_stated and KEYWORDS_BY_KIND[kind].isdisjoint(keywords):
            union[kind] = EVERYTHING[kind]
            continue
        shape = _READERS[kind](schema, flags) if kind in _READERS else top.but(**flags)
        if (possible := shape.unless_empty()) is not None:
            union[kind] = [possible]
    return union


def value_shapes(values: list[Any], pointer: str) -> Union:
    """Arrays and objects are taken apart, so that they merge with other rules as any shape does."""
    union: Union = {}
    scalars: dict[str, dict[Any, None]] = {}

    def exactly(value: Any) -> Term:
        return (Schema(pointer, {"const": value}, flat=True),)

    for value in values:
        if isinstance(value, list):
            prefix = tuple(map(exactly, value))
            array = Array(typed=True, low=len(value), high=len(value), prefix=prefix)
            union.setdefault("array", []).append(array)
        elif isinstance(value, dict):
            shape = Object(
                typed=True,
                properties={name: exactly(held) for name, held in value.items()},
                others=(Others(NO_VALUE, spared_names=frozenset(value)),),
                required=tuple(value),
                listed=tuple(value),
            )
            union.setdefault("object", []).append(shape)
        else:
            scalars.setdefault(_SCALAR_KINDS.get(type(value), "number"), {})[value] = None
    for kind, held in scalars.items():
        scalar = {"number": Numeric, "string": String}.get(kind, Word)
        union[kind] = [scalar(typed=True, values=tuple(held))]
    return union


def _number(schema: Schema, flags: dict[str, Any]) -> Shape:
    keywords = schema.keywords
    lows, highs = (
        [Bound(keywords[name], name != plain) for name in (plain, strict) if name in keywords]
        for plain, strict in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"))
    )
    step = keywords.get("multipleOf")
    return _NUMBER.but(
        low=max(lows, default=None),
        high=min(reversed(highs), key=lambda bound: bound.value, default=None),
        integer="type" in keywords and "number" not in keywords["type"],
        step=Fraction(step) if step else None,
        step_places=(place("multipleOf", schema.pointer),) if step else (),
        **flags,
    )


def _string(schema: Schema, flags: dict[str, Any]) -> Shape:
    keywords = schema.keywords
    pattern, name = keywords.get("pattern"), keywords.get("format", "")
    return _STRING.but(
        low=keywords.get("minLength", 0),
        high=keywords.get("maxLength"),
        patterns=(Placed(pattern, schema.pointer, demanded=True),) if pattern else (),
        formats=(Placed(name, schema.pointer, demanded=True),) if is_known_format(name) else (),
        languages=(Placed(keywords[LANGUAGE], schema.pointer),) if LANGUAGE in keywords else (),
        quote=schema.options.quote,
        excludes=schema.options.excludes,
        **flags,
    )


def _array(schema: Schema, flags: dict[str, Any]) -> Shape:
    keywords = schema.keywords
    prefix = tuple(map(term_of, keywords.get("prefixItems", ())))
    contains: tuple[Contains, ...] = ()
    if "contains" in keywords:
        low, high = keywords.get("minContains", 1), keywords.get("maxContains")
        where = place("contains", schema.pointer)
        if low or high is not None:
            contains = (Contains(term_of(keywords["contains"]), low, high, where),)
    return _ARRAY.but(
        options=schema.options,
        low=keywords.get("minItems", 0),
        high=keywords.get("maxItems"),
        prefix=prefix,
        rest=term_of(keywords["items"]) if "items" in keywords else (),
        contains=contains,
        unique=place("uniqueItems", schema.pointer) if "uniqueItems" in keywords else "",
        listed=len(prefix),
        lists_items=bool(prefix),
        speaks_of_others="items" in keywords,
        evaluated=(keywords["contains"],) if "contains" in keywords else (),
        **flags,
    )


def _object(schema: Schema, flags: dict[str, Any]) -> Shape:
    keywords = schema.keywords
    properties = {name: term_of(held) for name, held in keywords.get("properties", {}).items()}
    others = [
        Others(term_of(held), Placed(pattern, schema.pointer))
        for pattern, held in keywords.get("patternProperties", {}).items()
    ]
    patterns = tuple(each.pattern for each in others if each.pattern)
    additional = keywords.get("additionalProperties")
    if additional is not None:
        others.append(Others(term_of(additional), None, frozenset(properties), patterns))
    required = tuple(keywords.get("required", ()))
    return _OBJECT.but(
        low=keywords.get("minProperties", 0),
        high=keywords.get("maxProperties"),
        options=schema.options,
        properties=properties,
        others=tuple(each for each in others if each.term),
        required=required,
        names=term_of(keywords["propertyNames"]) if "propertyNames" in keywords else (),
        listed=tuple(properties),
        mentioned=required,
        listed_patterns=patterns,
        lists_keys="properties" in keywords or bool(patterns),
        speaks_of_others=additional is not None,
        evaluated=tuple(properties),
        all_evaluated=additional is not None,
        **flags,
    )


_READERS = {"number": _number, "string": _string, "array": _array, "object": _object}
_SCALAR_KINDS = {type(None): "null", bool: "boolean", str: "string"}
