"""Finds the parts of a schema that no value can use, though the schema as a whole has values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from grammar_guard import limits
from grammar_guard.constraints.schema.conflict import Conflict, brief, find_conflict
from grammar_guard.constraints.schema.model import NO_VALUE, Schema, Term
from grammar_guard.constraints.schema.probe import Allowance, Probe
from grammar_guard.constraints.schema.shapes import Array, Object, Scalar
from grammar_guard.constraints.schema.source import child, shown
from grammar_guard.constraints.schema.weakening import CONJUNCTIVE, reached, subschemas

_CLOSING = ("additionalProperties", "unevaluatedProperties")
_HOLDING = {
    "object": {"patternProperties", *_CLOSING},
    "array": {"items", "prefixItems", "unevaluatedItems"},
}


class _Part(NamedTuple):
    """It is dead if no value matches both `term` and `given`."""

    name: str
    term: Term
    given: Term = ()
    signs: tuple[Term, ...] = ()
    """If there are any, a quicker test: it can be dead only if all of these are."""

    @property
    def tests(self) -> tuple[Term, ...]:
        return self.signs or (self.term + self.given,)


def dead_parts(root: Schema, allowance: Allowance) -> Iterator[str]:
    """A warning for each, the outermost first. Raises `Spent` if it cannot look at all of them."""
    probe = Probe(allowance)
    terms: list[Term] = [(schema,) for schema in reached((root,))]
    seen = set(terms)
    parts: list[tuple[Term, _Part]] = []
    for term in terms:
        for part in (*_properties(term, probe, allowance), *_merged_items(term, probe)):
            parts.append((term, part))
            # Where several schemas apply to a member, they may conflict further down.
            if len(part.tests) == 1 and _is_merged(inner := part.tests[0]) and inner not in seen:
                seen.add(inner)
                terms.append(inner)
        if len(term) == 1:
            (schema,) = term
            own = (*_held(schema), *_branches(schema), *_types(schema), *_values(schema, probe))
            parts += [(term, part) for part in own]
        probe.charge()
    dead = probe.dead(each for holder, part in parts for each in (holder, *part.tests))
    named: set[str] = set()
    for holder, part in parts:
        if holder not in dead and dead.issuperset(part.tests) and part.name not in named:
            conflict = find_conflict(part.term, allowance, part.given)
            allowance.spend(0)
            if conflict and not _is_meant(conflict):
                named.add(part.name)
                yield f"no value can match {part.name}: {conflict}"


def _properties(term: Term, probe: Probe, allowance: Allowance) -> Iterator[_Part]:
    shapes = [shape for shape in probe.solver.shapes(term) if isinstance(shape, Object)]
    for schema in reached(term, CONJUNCTIVE) if shapes else ():
        for key, held in schema.keywords.get("properties", {}).items():
            allowance.spend(len(shapes))
            if held.source is not False:
                name = f"the optional property at {shown(held.pointer)}"
                members = tuple(probe.solver.member(shape, key) for shape in shapes)
                yield _Part(name, term, _given(type=["object"], required=[key]), members)


def _merged_items(term: Term, probe: Probe) -> Iterator[_Part]:
    match [shape for shape in probe.solver.shapes(term) if isinstance(shape, Array)]:
        case [shape]:
            for item in filter(_is_merged, (*shape.prefix, shape.rest)):
                yield _Part(f"the items at {shown(item[-1].pointer)}", item)


def _held(schema: Schema) -> Iterator[_Part]:
    for kind, keywords in _HOLDING.items():
        for held in subschemas(schema, keywords):
            if held.source is not False:
                what = "items" if kind == "array" else "properties"
                yield _Part(f"the {what} at {shown(held.pointer)}", (held,))


def _branches(schema: Schema) -> Iterator[_Part]:
    for keyword in ("anyOf", "oneOf"):
        branches = schema.keywords.get(keyword, ())
        # With the `oneOf` itself, a branch is also dead if the others overlap all of it.
        is_kept = keyword == "oneOf" and len(branches) ** 2 <= limits.SHAPE_PAIRS
        others = schema if is_kept or not branches else _without(schema, keyword)
        for branch in branches:
            if branch.pointer != schema.pointer:  # Those of `nullable` are not the user's.
                yield _Part(f"the branch at {shown(branch.pointer)}", (others, branch))


def _types(schema: Schema) -> Iterator[_Part]:
    """A schema with no `type` that speaks of properties is meant for objects, and so on."""
    keywords, pointer = schema.keywords, shown(schema.pointer)
    implied = [kind for kind, names in _HOLDING.items() if not names.isdisjoint(keywords)]
    if "type" not in keywords:
        kinds = ["object"] if "properties" in keywords else implied
    else:
        kinds = keywords["type"] if len(keywords["type"]) > 1 and len(keywords) > 1 else []
    for kind in kinds:
        yield _Part(f'the schema at {pointer} as type "{kind}"', (schema,), _given(type=[kind]))


def _values(schema: Schema, probe: Probe) -> Iterator[_Part]:
    values = schema.keywords.get("enum", ())
    if len(values) < 2 or len(schema.keywords) < 2:
        return
    scalars = (shape for shape in probe.solver.shapes((schema,)) if isinstance(shape, Scalar))
    left = {value for shape in scalars for value in shape.values or ()}
    others = _without(schema, "enum")
    for index, value in enumerate(values):
        if isinstance(value, list | dict) or value not in left:
            pointer = shown(child(child(schema.pointer, "enum"), index))
            yield _Part(f"{brief(value)} at {pointer}", (others,), _given(const=value))


def _given(**keywords: Any) -> Term:
    return (Schema("", keywords, flat=True),)


def _without(schema: Schema, keyword: str) -> Schema:
    """What is unevaluated depends on the keyword, so that goes too."""
    gone = (keyword, "unevaluatedProperties", "unevaluatedItems")
    return replace(schema, keywords={k: v for k, v in schema.keywords.items() if k not in gone})


def _is_merged(term: Term) -> bool:
    return len(term) > 1 and NO_VALUE[0] not in term and all(s.source is not None for s in term)


def _is_meant(conflict: Conflict) -> bool:
    """A `not` or a `false` is how people forbid a part, unless it just closes an object."""
    return all(
        keyword in ("not", "$ref", "$dynamicRef")
        or (schema.source is False and not schema.pointer.endswith(_CLOSING))
        for schema, keyword, _ in conflict.rules
    )
