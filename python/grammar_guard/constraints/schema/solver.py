"""Turns a term into the shapes worth generating, with every negation carried out or deferred."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.schema.expansion import Expansion, Work
from grammar_guard.constraints.schema.model import LANGUAGE, NO_VALUE, Schema, Term, joined
from grammar_guard.constraints.schema.patterns import Patterns
from grammar_guard.constraints.schema.shapes import (
    Array,
    Bound,
    Contains,
    Numeric,
    Object,
    Others,
    Scalar,
    Shape,
    String,
    merged,
)
from grammar_guard.constraints.schema.source import place
from grammar_guard.settings import Settings

Condition = tuple[Shape, list[Shape]] | None
"""The shape where a rule holds, and those where it fails. None: failing has no shape."""


class Solver:
    def __init__(self, patterns: Patterns, settings: Settings) -> None:
        self.work = Work(settings)
        self._patterns = patterns
        self._undeclared_keys = settings.undeclared_keys
        self._bare_types: dict[Hashable, list[Shape]] = {}
        self._expansion = Expansion(self.work, lambda s: self._is_vacuous(s, self._is_flatly_empty))
        self._solved: dict[Term, list[Shape]] = {}
        self._open: set[Term] = set()
        self._negations: dict[Term, Term] = {}

    def shapes(self, term: Term) -> list[Shape]:
        """The term's shapes, with `excluded` empty in each. No shape means no valid value."""
        if term not in self._solved:
            self._open.add(term)
            if len(term) == 1 and len(term[0].keywords) == 1 and "type" in term[0].keywords:
                # The commonest schema. Those that are equal share one list, and so one rule.
                if (key := (term[0].options, *term[0].keywords["type"])) not in self._bare_types:
                    self._bare_types[key] = self._solve(term)
                self._solved[term] = self._bare_types[key]
            else:
                self._solved[term] = self._solve(term)
            self._open.discard(term)
        return self._solved[term]

    def is_empty(self, term: Term) -> bool:
        """False if in doubt: it looks only `limits.PROBE_DEPTH` levels down."""
        if NO_VALUE[0] in term:
            return True
        unsure = term in self._open or len(self._open) > limits.PROBE_DEPTH
        return (term in self._solved or not unsure) and not self.shapes(term)

    def member(self, shape: Object, key: str) -> Term:
        """What the value of this key must be."""
        if shape.names and not self._may_name(shape.names, key):
            return NO_VALUE
        term = shape.properties.get(key, ())
        for rule in shape.others:
            if key not in rule.spared_names and self._applies(rule, key):
                term = joined(term, rule.term)
        return term

    def needs(self, term: Term) -> dict[str | int, Term]:
        """The members or items that a term cannot do without, if it has just one likely shape."""
        every = (shape for shapes in self._expansion.of_term(term).values() for shape in shapes)
        match [shape for shape in every if shape.typed or not shape.unlikely]:
            case [Object() as shape]:
                return {key: self.member(shape, key) for key in shape.required}
            case [Array() as shape]:
                return {i: shape.item(i) for i in range(min(shape.low, len(shape.prefix) + 1))}
        return {}

    def negation(self, term: Term, where: str) -> Term:
        if not term or NO_VALUE[0] in term:
            return () if term else NO_VALUE
        if term not in self._negations:
            flat, pointer = all(schema.flat for schema in term), term[0].pointer
            whole = Schema(pointer, {"allOf": list(term)}, flat)
            self._negations[term] = (Schema(pointer, {"not": whole}, flat, origin=where),)
        return self._negations[term]

    def _solve(self, term: Term) -> list[Shape]:
        self.work.spend(1 + len(term))
        every = [shape for shapes in self._expansion.of_term(term).values() for shape in shapes]
        likely = [shape for shape in every if shape.typed or not shape.unlikely]
        # What users expect comes first, but must never make a schema that has values empty.
        for candidates in (map(self._closed, likely), likely, every):
            shapes = [piece for shape in candidates for piece in self._apply_exclusions(shape)]
            if shapes:
                return shapes
        return []

    def _closed(self, shape: Shape) -> Shape:
        """A schema that lists keys or items, and says nothing of others, gets only those."""
        if isinstance(shape, Object) and shape.lists_keys:
            stated = shape.options.undeclared_keys
            is_open = self._undeclared_keys if stated is None else stated
            if not (is_open or shape.speaks_of_others or shape.names):
                declared = frozenset(shape.listed + shape.mentioned)
                closing = Others(NO_VALUE, None, declared, shape.listed_patterns)
                return shape.but(others=(*shape.others, closing))
        if (
            isinstance(shape, Array)
            and shape.lists_items
            and not (shape.speaks_of_others or shape.contains)
        ):
            most = max(shape.listed, shape.low)
            return shape.but(high=most if shape.high is None else min(shape.high, most))
        return shape

    def _apply_exclusions(self, whole: Shape) -> list[Shape]:
        done: list[Shape] = []
        pending = [start] if (start := self._tidy(whole)) else []
        while pending:
            shape = pending.pop()
            if not shape.excluded:
                done.append(shape)
            elif self.work.is_exhausted or len(done) + len(pending) > limits.MOST_SHAPES:
                places = (*dict.fromkeys(where for _, where in shape.excluded),)
                done.append(shape.but(excluded=(), loose=merged(shape.loose, places)))
            else:
                (other, where), rest = shape.excluded[0], shape.excluded[1:]
                pieces = self._subtract(shape.but(excluded=()), other, where)
                pending += [p.but(excluded=p.excluded + rest) for p in reversed(pieces)]
        return done

    def _subtract(self, shape: Shape, other: Shape, where: str) -> list[Shape]:
        loosened = shape.but(loose=merged(shape.loose, (where,)))
        if other.narrow:
            shape = loosened
        overlap = self._meet(shape, other.bare().but(excluded=()))
        if overlap is None:
            return [shape]
        if other.loose:
            return [loosened]
        pieces: list[Shape | None] = []
        rest: Shape | None = shape
        for condition in self._conditions(shape, other, overlap, where):
            if condition is None:
                return [loosened]
            holds, fails = condition
            if failing := [piece for each in fails if (piece := self._meet(rest, each))]:
                pieces += failing
                rest = self._meet(rest, holds)
                if rest is None:
                    break
        pieces += [self._meet(overlap, spared.bare()) for spared, _ in other.excluded]
        return [piece for piece in pieces if piece]

    def _meet(self, left: Any, right: Any) -> Shape | None:
        met = self.work.meet(left, right)
        return met and self._tidy(met)

    def _tidy(self, shape: Shape) -> Shape | None:
        if isinstance(shape, String) and shape.formats:
            shape = self._patterns.settled(shape)
        if isinstance(shape, String) and shape.values is not None:
            values = tuple(self._patterns.passing(shape, shape.values))
            return String(loose=shape.loose, excluded=shape.excluded, values=values).unless_empty()
        return None if self._is_vacuous(shape, self.is_empty) else shape

    def _is_vacuous(self, shape: Shape, is_empty: Callable[[Term], bool]) -> bool:
        if isinstance(shape, Array):
            needed = min(shape.low, len(shape.prefix) + 1)
            return any(is_empty(shape.item(index)) for index in range(needed)) or any(
                each.low
                and all(is_empty(joined(t, each.term)) for t in _items_from(shape, each.start))
                for each in shape.contains
            )
        if not isinstance(shape, Object):
            return False
        keys = self._only_keys(shape) if shape.low > len(shape.required) else None
        if keys is not None and sum(not is_empty(self.member(shape, k)) for k in keys) < shape.low:
            return True
        self.work.spend(len(shape.required) // 4)
        return any(is_empty(self.member(shape, key)) for key in shape.required)

    def _is_flatly_empty(self, term: Term) -> bool:
        return self.is_empty(tuple(schema for schema in term if schema.flat))

    def _applies(self, rule: Others, key: str) -> bool:
        matches = self._patterns.matches
        return (rule.pattern is None or matches(rule.pattern, key)) and not any(
            matches(pattern, key) for pattern in rule.spared_patterns
        )

    def key_shapes(self, names: Term) -> list[String]:
        """The strings that a `propertyNames` allows."""
        return [_as_key(s) for s in self.shapes((_A_STRING, *names)) if isinstance(s, String)]

    def _only_keys(self, shape: Object) -> tuple[str, ...] | None:
        """The keys that the shape can have, if they are few enough to name."""
        for rule in shape.others:
            if NO_VALUE[0] in rule.term and rule.pattern is None and not rule.spared_patterns:
                return tuple(key for key in shape.keys if key in rule.spared_names)
        # Only a flat schema is safe to open in the middle of an expansion.
        if not shape.names or not all(schema.flat for schema in shape.names):
            return None
        listed = [each.values for each in self.key_shapes(shape.names)]
        if None in listed:
            return None
        return (*dict.fromkeys(key for values in listed for key in values or ()),)

    def _may_name(self, names: Term, key: str) -> bool:
        if (_A_STRING, *names) in self._open:
            return True
        shapes = (shape.meet(String(values=(key,))) for shape in self.key_shapes(names))
        return any(shape and self._tidy(shape) for shape in shapes)

    def _conditions(self, shape: Any, other: Any, overlap: Any, where: str) -> Iterator[Condition]:
        """The rules of `other`, less some that `shape` is known to keep."""
        if isinstance(shape, Scalar) and shape.values is not None:
            inside = set(overlap.values)
            outside = tuple(value for value in shape.values if value not in inside)
            yield overlap, [shape.but(values=outside)]
        elif isinstance(shape, Numeric):
            yield from _number_conditions(other, where)
        else:
            kind = type(shape)
            if other.low > shape.low:
                yield kind(low=other.low), [kind(high=other.low - 1)]
            if other.high is not None:
                yield kind(high=other.high), [kind(low=other.high + 1)]
            if kind is String:
                yield from _string_conditions(shape, other.bare())
            elif kind is Array:
                yield from self._array_conditions(shape, other, where)
            else:
                yield from self._object_conditions(shape, other, where)

    def _array_conditions(self, shape: Array, other: Array, where: str) -> Iterator[Condition]:
        for index, term in enumerate(other.prefix):
            if not _implies(shape.item(index), term):
                before = ((),) * index
                wrong = Array(low=index + 1, prefix=(*before, self.negation(term, where)))
                yield Array(prefix=(*before, term)), [wrong]
        start = len(other.prefix)
        reaches = shape.high is None or shape.high > start
        if reaches and not all(_implies(t, other.rest) for t in _items_from(shape, start)):
            stray = Contains(self.negation(other.rest, where), 1, None, where, start)
            holds = Array(prefix=((),) * start, rest=other.rest)
            yield holds, [Array(low=start + 1, contains=(stray,))]
        for rule in other.contains:
            fails = [rule._replace(low=0, high=rule.low - 1)]
            if rule.high is not None:
                fails.append(rule._replace(low=rule.high + 1, high=None))
            yield Array(contains=(rule,)), [Array(contains=(each,)) for each in fails]
        if other.unique and not shape.unique and (shape.high is None or shape.high > 1):
            yield None

    def _object_conditions(self, shape: Object, other: Object, where: str) -> Iterator[Condition]:
        required = set(shape.required)
        for key in other.required:
            if key not in required:
                yield Object(required=(key,)), [Object(properties={key: NO_VALUE})]
        only = self._only_keys(shape)
        unmet = [rule for rule in other.others if rule not in shape.others]
        if (unmet and only is None) or not _implies(shape.names, other.names):
            yield None
        keys = merged(tuple(other.properties), only or ()) if unmet else other.properties
        for key in keys:
            term = self.member(other, key)
            if not _implies(self.member(shape, key), term):
                wrong = Object(required=(key,), properties={key: self.negation(term, where)})
                yield Object(properties={key: term}), [wrong]


_A_STRING = Schema("", {"type": ["string"]}, flat=True)


def _as_key(shape: String) -> String:
    """`quote` and `excludes` are for values, and no mask holds a key to a grammar."""
    loose = merged(shape.loose, tuple(place(LANGUAGE, each.pointer) for each in shape.languages))
    return shape.but(quote=None, excludes=frozenset(), languages=(), loose=loose)


def _items_from(shape: Array, start: int) -> tuple[Term, ...]:
    return (*shape.prefix[start:], shape.rest)


def _implies(term: Term, other: Term) -> bool:
    return NO_VALUE[0] in term or all(schema in term for schema in other)


def _number_conditions(other: Numeric, where: str) -> Iterator[Condition]:
    if other.values is not None:
        ends = [None, *(Bound(value, True) for value in sorted(other.values)), None]
        gaps: list[Shape] = [Numeric(low=ends[i], high=ends[i + 1]) for i in range(len(ends) - 1)]
        yield (Numeric(values=other.values), gaps) if len(gaps) <= limits.MOST_SHAPES else None
        return
    if low := other.low:
        yield Numeric(low=low), [Numeric(high=Bound(low.value, not low.exclusive))]
    if high := other.high:
        yield Numeric(high=high), [Numeric(low=Bound(high.value, not high.exclusive))]
    if step := other.whole_step:
        places = (where,)
        yield (
            Numeric(step=step, step_places=places),
            [Numeric(not_steps=(step,), step_places=places)],
        )


def _string_conditions(shape: String, other: String) -> Iterator[Condition]:
    if other.values is not None:
        yield String(values=other.values), [String(not_values=other.values)]
    for pattern in other.patterns:
        yield String(patterns=(pattern,)), [String(not_patterns=(pattern,))]
    if not {*other.formats, *other.languages} <= {*shape.formats, *shape.languages}:
        yield None
