"""One schema object, validated, with its references resolved and its keywords in draft 2020-12."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from grammar_guard.constraints.options import UNSTATED, Options

Number = int | Decimal


@dataclass(eq=False)
class Schema:
    """`keywords` has draft 2020-12's names and meanings, and `Schema`s for subschemas.

    Annotations are gone, and a `$ref` or `$dynamicRef` holds its target.
    The schema `false` is an empty `enum`.
    """

    pointer: str
    keywords: dict[str, Any]
    flat: bool = False
    """It has no subschema for a member or an item, not even by way of `allOf` and the like."""
    origin: str = ""
    """For a negation that the guard made up, the user's rule that called for it."""
    options: Options = UNSTATED
    """Its own options, which override those of the schemas on the way to it."""
    states_options: bool = False
    source: Any = None
    """The JSON that it was read from. It is None for a schema that the guard made up."""

    def in_place(self) -> Iterator[Schema]:
        """The subschemas that apply to the same value."""
        for name, value in self.keywords.items():
            if name in IN_PLACE:
                if isinstance(value, Schema):
                    yield value
                else:
                    yield from value.values() if isinstance(value, dict) else value


Term = tuple[Schema, ...]
"""A *term*: schemas that a value must all satisfy, as in `allOf`. An empty one allows any value."""

NO_VALUE: Term = (Schema("", {"enum": []}, flat=True),)

LANGUAGE = "x-grammar"
"""`{"syntax": "regex" or "lark", "definition": ...}`: what the whole of a string must follow.

In `Schema.keywords` it is the syntax, a colon and the definition.
"""

IN_PLACE = frozenset(
    {"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"dependentSchemas"}
)
NESTED = frozenset(
    {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"}
    | {"propertyNames", "prefixItems", "items", "unevaluatedItems", "contains"}
)
COUNTS = frozenset(
    f"{end}{what}"
    for end in ("min", "max")
    for what in ("Length", "Items", "Contains", "Properties")
)
NUMBERS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
DEPENDENCIES = frozenset({"dependencies", "dependentRequired", "dependentSchemas"})
KEYWORDS = frozenset(
    {"type", "enum", "const", "required", "pattern", "format", "uniqueItems", "$recursiveRef"}
).union({LANGUAGE}, IN_PLACE, NESTED, COUNTS, NUMBERS, DEPENDENCIES)
"""Those that constrain a value by themselves, in any draft."""

BY_NAME = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
"""Keywords whose value maps names to schemas."""
HOLDS_SCHEMAS = IN_PLACE | NESTED | BY_NAME | {"additionalItems"}


def joined(*terms: Term) -> Term:
    present = [term for term in terms if term]
    if len(present) == 1:
        return present[0]
    return tuple(dict.fromkeys(schema for term in present for schema in term))


def term_of(schema: Schema) -> Term:
    """Follows a `$ref` with no siblings, so that all uses of a definition share its rules."""
    while len(schema.keywords) == 1 and "$ref" in schema.keywords and not schema.states_options:
        schema = schema.keywords["$ref"]
    if schema.keywords.get("enum") == []:
        return NO_VALUE
    return (schema,) if schema.keywords or schema.states_options else ()


def is_number(value: object) -> bool:
    return isinstance(value, int | Decimal) and not isinstance(value, bool)
