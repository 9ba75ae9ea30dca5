"""Says why no value matches a term: leaves rules out for as long as it still has no value."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.options import KEYWORD, MARK
from grammar_guard.constraints.places import excerpt
from grammar_guard.constraints.schema.likeness import closest
from grammar_guard.constraints.schema.model import IN_PLACE, NO_VALUE, Schema, Term, is_number
from grammar_guard.constraints.schema.probe import Allowance, Probe, Spent
from grammar_guard.constraints.schema.source import child, shown
from grammar_guard.constraints.schema.weakening import CONJUNCTIVE, Rule, Weakening, reached
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_WRITTEN_AS = {
    "dependentRequired": ("dependencies",),
    "$dynamicRef": ("$recursiveRef",),
    KEYWORD: (MARK,),
}
"""Other names under which a document may have a rule."""
_SHOWN = {"type", "enum", "const", "pattern", "format"}
"""Their values are shown, as numbers are."""


@dataclass
class Conflict:
    pointer: str
    """Of the innermost schema that a value needs, and that nothing matches."""
    reason: Rule | None = None
    """The rule that needs a value there, if that is not the outermost schema."""
    rules: list[Rule] = field(default_factory=list)
    """No value keeps all of these. It is empty if the allowance ran out before any were found."""
    is_minimal: bool = False
    """Whether each of the rules has been shown to take part."""
    is_endless: bool = False
    keys: set[str] = field(default_factory=set)
    """The properties of the objects that one of the rules closes."""

    def __str__(self) -> str:
        """Its rules, each at its own pointer."""
        rules = self.rules
        if len(rules) > limits.SHOWN_CONFLICT:  # These say the least.
            rules = sorted(rules, key=lambda rule: rule.keyword == "$ref")
        names = [self._named(rule) for rule in rules[: limits.SHOWN_CONFLICT]]
        if len(self.rules) > len(names):
            names.append(f"{len(self.rules) - len(names)} more")
        listed = " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
        if not self.is_minimal:
            among = f", among {listed}" if names else ""
            return f"it takes too long to find the rules that conflict{among}"
        if self.is_endless:
            return f"{listed} nest values without an end"
        return f"{listed} conflict" if len(names) > 1 else f"{listed} rules it out"

    def _named(self, rule: Rule) -> str:
        schema, keyword, key = rule
        if schema.source is False:
            return f"false at {shown(schema.pointer)}"
        value = schema.keywords.get(keyword)
        if keyword == "required":
            likely = None if key in self.keys else closest(key or "", self.keys, 0.75)
            hint = f" (did you mean {brief(likely)}?)" if likely else ""
            return f"required {brief(key)} at {shown(pointer_of(rule))}{hint}"
        if keyword == "type" and value and len(value) == 1:
            (value,) = value
        name = f"{keyword} {brief(value)}" if keyword in _SHOWN or is_number(value) else keyword
        hint = " (no value matches just one branch)" if keyword == "oneOf" else ""
        return f"{'excludes' if keyword == KEYWORD else name} at {shown(pointer_of(rule))}{hint}"


def pointer_of(rule: Rule) -> str:
    schema, keyword, key = rule
    if not isinstance(source := schema.source, dict):  # The null that `nullable` adds.
        return child(schema.pointer, "nullable")
    name = next((n for n in (keyword, *_WRITTEN_AS.get(keyword, ())) if n in source), keyword)
    pointer, value = child(schema.pointer, name), source.get(name)
    if key is None:
        return child(pointer, "excludes") if keyword == KEYWORD else pointer
    return child(pointer, value.index(key) if isinstance(value, list) else key)


def unsatisfiable(root: Schema, settings: Settings) -> GuardError:
    """The refusal for a root that a `Writer` has found dead."""
    conflict = find_conflict((root,), Allowance(limits.CONFLICT_STEPS, settings))
    if conflict is None:  # It has values in plain JSON.
        why = "none can be written in this style, and without the text that the tag excludes"
        detail = f"no value can match the schema at {shown(root.pointer)}: {why}"
        return GuardError(Cause.UNSATISFIABLE, detail)
    needed = f", which {shown(pointer_of(conflict.reason))} needs" if conflict.reason else ""
    detail = f"no value can match the schema at {shown(conflict.pointer)}{needed}: {conflict}"
    return GuardError(Cause.UNSATISFIABLE, detail)


def find_conflict(term: Term, allowance: Allowance, given: Term = ()) -> Conflict | None:
    """None if the term has a value. That has to match `given` too, whose rules are not named."""
    conflict = Conflict(term[0].pointer)
    with suppress(Spent):
        forbidden: list[str | int] = []
        if not given:
            with suppress(GuardError):
                term, forbidden = _innermost(term, conflict, allowance)
        weakening = Weakening(term, allowance)

        def is_dead(rules: list[Rule]) -> bool:
            try:
                if not (probe := Probe(allowance)).dead([weakening.keeping(rules) + given]):
                    return False
            except (GuardError, RecursionError):  # With fewer rules, it reaches a bad or huge part.
                return False
            conflict.rules, conflict.is_endless = rules, probe.is_endless()
            return True

        is_guessed = bool(forbidden) and is_dead(_about(forbidden[0], term, weakening.rules))
        if not (is_guessed or is_dead(weakening.rules)):
            return None
        # A `oneOf` hides the rules of its branches, so it is left out first.
        _shrink(conflict, [rule for rule in conflict.rules if rule.keyword == "oneOf"], is_dead)
        _shrink(conflict, conflict.rules, is_dead)
        conflict.is_minimal, conflict.keys = True, _closed_keys(conflict.rules, term)
    return conflict


def _shrink(
    conflict: Conflict, doubtful: list[Rule], is_dead: Callable[[list[Rule]], bool]
) -> None:
    """Leaves out halves of the doubtful rules, then quarters, and so on; the deepest first."""
    size = len(doubtful)
    while size:
        size = (min(size, len(doubtful)) + 1) // 2 or 1
        for start in reversed(range(0, len(doubtful), size)):
            chunk = set(doubtful[start : start + size])
            if is_dead([rule for rule in conflict.rules if rule not in chunk]):
                doubtful = doubtful[:start] + doubtful[start + size :]
        size *= size > 1


def _innermost(
    term: Term, conflict: Conflict, allowance: Allowance
) -> tuple[Term, list[str | int]]:
    """Follows the members and items that are needed and dead, and notes the way in `conflict`.

    Returns the last term, and the keys or indexes that it both needs and forbids.
    """
    probe, seen = Probe(allowance), {term}
    while needs := probe.solver.needs(term):
        if forbidden := [step for step, inner in needs.items() if NO_VALUE[0] in inner]:
            return term, forbidden
        dead = probe.dead(needs.values())
        step, inner = next(((s, t) for s, t in needs.items() if t in dead), (None, term))
        reason = _calling_for(step, reached(term, CONJUNCTIVE))
        if inner in seen or not reason or any(schema.source is None for schema in inner):
            break
        seen.add(term := inner)
        conflict.pointer, conflict.reason = term[0].pointer, reason
    return term, []


def _about(step: str | int, term: Term, rules: list[Rule]) -> list[Rule]:
    """The likely reasons why a key is needed and forbidden. A wide object has many other rules."""
    near = set(reached(term, CONJUNCTIVE))
    return [
        rule
        for rule in rules
        if rule.schema.source is False
        or (rule.schema in near and (rule.keyword != "required" or rule.key == step))
    ]


def _calling_for(step: str | int | None, schemas: Iterable[Schema]) -> Rule | None:
    for schema in schemas:
        if isinstance(step, str) and step in schema.keywords.get("required", ()):
            return Rule(schema, "required", step)
        if isinstance(step, int) and step < schema.keywords.get("minItems", 0):
            return Rule(schema, "minItems")
    return None


def _closed_keys(rules: list[Rule], term: Term) -> set[str]:
    closed = {rule.schema for rule in rules if rule.schema.source is False}
    keys: set[str] = set()
    for schema in reached(term) if closed else ():
        if schema.keywords.get("additionalProperties") in closed:
            keys.update(schema.keywords.get("properties", ()))
        elif schema.keywords.get("unevaluatedProperties") in closed:
            for each in reached((schema,), IN_PLACE - {"not"}):
                keys.update(each.keywords.get("properties", ()))
    return keys


def brief(value: Any) -> str:
    """A few characters of the user's JSON."""
    if isinstance(value, str):
        return f'"{excerpt(value)}"'
    if is_number(value):
        return excerpt(str(value))
    few = value[:20] if isinstance(value, list) else value
    return excerpt(json.dumps(few, default=float, ensure_ascii=False))
