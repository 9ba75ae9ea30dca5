"""Multiplies out `$ref`, `allOf`, `anyOf`, `oneOf`, `not` and conditions into a union of shapes.

A negation is only recorded here, in `Shape.excluded`. It is far cheaper to carry out once the
whole shape is known, when most of what it excludes cannot occur anyway.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import reduce
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.schema.keywords import own_shapes, value_shapes
from grammar_guard.constraints.schema.model import IN_PLACE, NO_VALUE, Schema, Term, joined, term_of
from grammar_guard.constraints.schema.shapes import (
    EVERYTHING,
    Array,
    Object,
    Others,
    Scalar,
    Shape,
    String,
    Union,
    merged,
)
from grammar_guard.constraints.schema.source import place
from grammar_guard.settings import Settings

_COMBINING = IN_PLACE.union(
    ("enum", "const", "dependentRequired", "unevaluatedProperties", "unevaluatedItems")
)


class Work:
    """Counts steps. Past `limits.EXACT_STEPS`, rules are left to the final check. Past
    `max_grammar_nodes`, the schema is refused.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.spent = 0

    def meet(self, left: Any, right: Any) -> Any:
        wide = len(left.properties) + len(right.properties) if isinstance(left, Object) else 0
        self.spend(5 + (wide + len(left.excluded) + len(right.excluded)) // 8)
        return left.meet(right)

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self._settings.max_grammar_nodes:
            raise too_large(self._settings)

    @property
    def is_exhausted(self) -> bool:
        return self.spent > limits.EXACT_STEPS


class Expansion:
    def __init__(self, work: Work, is_vacuous: Callable[[Shape], bool]) -> None:
        """`is_vacuous` may open flat schemas only: any other may be the one being expanded."""
        self._work = work
        self._is_vacuous = is_vacuous
        self._unions: dict[Schema, Union] = {}

    def of_term(self, term: Term) -> Union:
        union = EVERYTHING
        for schema in term:
            union = self._product(union, self._of(schema), "allOf", schema)
        return union

    def _of(self, root: Schema) -> Union:
        if root not in self._unions and IN_PLACE.isdisjoint(root.keywords):
            self._unions[root] = self._expand(root)
        pending = [root]
        while pending:
            schema = pending.pop()
            if schema in self._unions:
                continue
            if missing := [each for each in schema.in_place() if each not in self._unions]:
                pending += [schema, *missing]
            else:
                self._unions[schema] = self._expand(schema)
        return self._unions[root]

    def _expand(self, schema: Schema) -> Union:
        keywords = schema.keywords
        union = own_shapes(schema)
        if _COMBINING.isdisjoint(keywords):
            return union
        names = list(keywords)
        split = names.index("properties") if "properties" in keywords else 0
        # Keys are declared in the document's order, but the schema's own rules prune best.
        for name in reversed(names[:split]):
            for part in reversed(list(self._parts(schema, name, union))):
                union = self._product(part, union, name, schema)
        for name in names[split:]:
            for part in self._parts(schema, name, union):
                union = self._product(union, part, name, schema)
        if "unevaluatedProperties" in keywords and "object" in union:
            term = term_of(keywords["unevaluatedProperties"])
            union = union | {"object": _close_each(union["object"], term, _close_members)}
        if "unevaluatedItems" in keywords and "array" in union:
            term = term_of(keywords["unevaluatedItems"])
            union = union | {"array": _close_each(union["array"], term, _close_items)}
        return union

    def _parts(self, schema: Schema, name: str, so_far: Union) -> Iterator[Union]:
        """The unions that one keyword requires."""
        value, unions = schema.keywords[name], self._unions
        if name in ("$ref", "$dynamicRef"):
            yield unions[value]
        elif name in ("enum", "const"):
            yield value_shapes(value if name == "enum" else [value], schema.pointer)
        elif name == "allOf":
            yield from (unions[each] for each in value)
        elif name == "anyOf":
            yield _any_of(unions[each] for each in value)
        elif name == "oneOf":
            yield self._one_of([unions[each] for each in value], so_far, schema)
        elif name == "not":
            yield _not(unions[value], schema.origin or place(name, schema.pointer))
        elif name == "if":
            yield self._conditional(schema)
        elif name == "dependentRequired":
            for key, needed in value.items():
                present = Object(required=merged((key,), tuple(needed)))
                yield _depending(key, tuple(needed), [present])
        elif name == "dependentSchemas":
            for key, dependent in value.items():
                shapes = map(Object(required=(key,)).meet, unions[dependent].get("object", ()))
                yield _depending(key, (), [_under_condition(s) for s in shapes if s])

    def _conditional(self, schema: Schema) -> Union:
        test = self._unions[schema.keywords["if"]]
        then, otherwise = (
            _each(self._unions[schema.keywords[name]], _under_condition)
            if name in schema.keywords
            else EVERYTHING
            for name in ("then", "else")
        )
        failed = _not(test, place("if", schema.pointer))
        if tested := tuple(key for shape in test.get("object", ()) for key in shape.keys):
            shapes = [shape.but(mentioned=tested) for shape in failed.get("object", ())]
            failed = failed | {"object": shapes}
        passed = self._product(_each(test, _as_test), then, "if", schema)
        return _any_of([passed, self._product(failed, otherwise, "if", schema)])

    def _one_of(self, branches: list[Union], so_far: Union, schema: Schema) -> Union:
        where = place("oneOf", schema.pointer)
        union: Union = {}
        for kind in so_far:
            owned = [(i, shape) for i, each in enumerate(branches) for shape in each.get(kind, ())]
            marks = self._marks([shape for _, shape in owned], so_far[kind])
            holders: dict[Hashable, list[int]] = defaultdict(list)
            for index, values in enumerate(marks):
                for mark in values or (_UNMARKED,):
                    holders[mark].append(index)
            pairs = len(holders[_UNMARKED]) * len(owned) + sum(
                len(each) * (len(each) - 1) for each in holders.values()
            )
            for (branch, shape), values in zip(owned, marks, strict=True):
                if pairs > 8 * limits.SHAPE_PAIRS:
                    shape = shape.but(loose=merged(shape.loose, (where,)))
                else:
                    alike = {i for mark in (*values, _UNMARKED) for i in holders[mark]}
                    rivals = [owned[i] for i in sorted(alike)] if values else owned
                    if excluded := tuple((s, where) for owner, s in rivals if owner != branch):
                        shape = shape.but(excluded=shape.excluded + excluded)
                union.setdefault(kind, []).append(shape)
        return union

    def _marks(self, shapes: list[Shape], context: list[Shape]) -> list[tuple[Hashable, ...]]:
        """Values that tell shapes apart: two with marks, but none in common, are disjoint."""
        objects = [shape for shape in shapes if isinstance(shape, Object)]
        if len(objects) < 2:
            return [(s.values or ()) if isinstance(s, Scalar) else () for s in shapes]
        always = reduce(set.intersection, (set(getattr(s, "required", ())) for s in context))
        tags = []
        for shape in objects:
            required = always.union(shape.required)
            terms = ((key, term) for key, term in shape.properties.items() if key in required)
            tags.append({key: values for key, term in terms if (values := self._values(term))})
        variety = Counter(key for key, _ in dict.fromkeys(p for t in tags for p in t.items()))
        best = max(variety, key=variety.__getitem__, default="")
        return [each.get(best, ()) for each in tags]

    def _values(self, term: Term) -> tuple[Hashable, ...]:
        union = self.of_term(tuple(schema for schema in term if schema.flat))
        shapes = [(kind, shape) for kind in union for shape in union[kind]]
        if not all(isinstance(shape, Scalar) and shape.values for _, shape in shapes):
            return ()
        return tuple((kind, value) for kind, shape in shapes for value in shape.values)

    def _product(self, left: Union, right: Union, keyword: str, schema: Schema) -> Union:
        if left is EVERYTHING or right is EVERYTHING:
            return right if left is EVERYTHING else left
        union = {}
        for kind, ours in left.items():
            theirs = right.get(kind, [])
            if ours is EVERYTHING[kind] or theirs is EVERYTHING[kind]:
                shapes = theirs if ours is EVERYTHING[kind] else ours
            else:
                shapes = self._meet_all(ours, theirs, keyword, schema)
            if shapes:
                union[kind] = shapes
        return union

    def _meet_all(self, left: list[Any], right: list[Any], keyword: str, at: Schema) -> list[Any]:
        multiplies = len(left) > 1 and len(right) > 1
        if not multiplies or (
            len(left) * len(right) <= limits.SHAPE_PAIRS and not self._work.is_exhausted
        ):
            shapes = [met for a in left for b in right if (met := self._work.meet(a, b))]
            if multiplies:
                shapes = [shape for shape in shapes if not self._is_vacuous(shape)]
            if len(shapes) <= max(limits.MOST_SHAPES, len(left), len(right)):
                return shapes
        where = place(keyword, at.pointer)
        if len(left) < len(right):
            return self._meet_all([_hull(left, where)], right, keyword, at)
        return self._meet_all(left, [_hull(right, where)], keyword, at)


_UNMARKED = object()


def _any_of(unions: Iterable[Union]) -> Union:
    shapes: dict[str, dict[int, Shape]] = {}
    for union in unions:
        for kind in union:
            shapes.setdefault(kind, {}).update((id(shape), shape) for shape in union[kind])
    return {
        kind: EVERYTHING[kind] if [*held] == [id(EVERYTHING[kind][0])] else [*held.values()]
        for kind, held in shapes.items()
        if held
    }


def _not(union: Union, where: str) -> Union:
    result = dict(EVERYTHING)
    for kind, shapes in union.items():
        (top,) = EVERYTHING[kind]
        if any(shape.bare() == top for shape in shapes):
            del result[kind]
        else:
            result[kind] = [top.but(excluded=tuple((shape, where) for shape in shapes))]
    return result


def _depending(key: str, needed: tuple[str, ...], present: list[Object]) -> Union:
    shapes = [*present, Object(properties={key: NO_VALUE})]
    declared = [s.but(mentioned=merged((key, *needed), s.mentioned)) for s in shapes]
    return EVERYTHING | {"object": declared}


def _each(union: Union, change: Callable[[Any], Shape]) -> Union:
    return {kind: [change(shape) for shape in shapes] for kind, shapes in union.items()}


def _under_condition(shape: Any) -> Any:
    """A condition declares keys, but leaves their order to the schema around it."""
    if not isinstance(shape, Object):
        return shape
    return shape.but(listed=(), mentioned=merged(shape.listed, shape.mentioned))


def _as_test(shape: Shape) -> Shape:
    """An `if` tests some keys or items, and does not forbid others by listing them."""
    if isinstance(shape, String):
        return shape.bare()
    shape = _under_condition(shape).but(typed=False, unlikely=False)
    if isinstance(shape, Object):
        return shape.but(lists_keys=False, speaks_of_others=False)
    return shape.but(lists_items=False) if isinstance(shape, Array) else shape


def _close_each(shapes: list[Any], term: Term, close: Callable[[Any, Term], Any]) -> list[Any]:
    # A value that has two of the shapes gets what both evaluate, which no one shape allows.
    return [close(s, term).but(narrow=s.narrow or len(shapes) > 1) for s in shapes]


def _close_members(shape: Object, term: Term) -> Object:
    others = shape.others
    if term and not shape.all_evaluated:
        others += (Others(term, None, frozenset(shape.evaluated), shape.listed_patterns),)
    return shape.but(others=others, speaks_of_others=True, all_evaluated=True)


def _close_items(shape: Array, term: Term) -> Array:
    if shape.speaks_of_others:
        return shape
    if term and shape.evaluated:
        options = [*term, *shape.evaluated]
        term = (Schema(term[0].pointer, {"anyOf": options}, all(s.flat for s in options)),)
    prefix = (
        item if i < shape.listed else joined(item, term) for i, item in enumerate(shape.prefix)
    )
    return shape.but(prefix=(*prefix,), rest=joined(shape.rest, term), speaks_of_others=True)


def _hull(shapes: list[Any], where: str) -> Shape:
    """One shape that has all the values of several, and declares all that they do."""
    first = shapes[0]
    flags: dict[str, Any] = {
        "typed": any(shape.typed for shape in shapes),
        "unlikely": all(shape.unlikely for shape in shapes),
        "loose": (where,),
    }
    if isinstance(first, Scalar):
        finite = all(shape.values for shape in shapes)
        values = reduce(merged, (shape.values for shape in shapes)) if finite else None
        hull = type(first)(values=values, **flags)
        return reduce(String.under, shapes, hull) if isinstance(hull, String) else hull
    flags["options"] = first.options
    if isinstance(first, Array):
        return Array(speaks_of_others=True, **flags)
    for name in ("listed", "mentioned", "listed_patterns", "evaluated"):
        flags[name] = (*dict.fromkeys(each for shape in shapes for each in getattr(shape, name)),)
    for name in ("lists_keys", "speaks_of_others", "all_evaluated"):
        flags[name] = any(getattr(shape, name) for shape in shapes)
    shared = {
        key: term
        for key, term in first.properties.items()
        if all(shape.properties.get(key) == term for shape in shapes)
    }
    required = reduce(set.intersection, (set(shape.required) for shape in shapes))
    return Object(
        properties=shared, required=tuple(k for k in first.required if k in required), **flags
    )
