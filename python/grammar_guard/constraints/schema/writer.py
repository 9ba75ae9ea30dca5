"""Writes schemas as rules of one grammar: a rule for each term, shared by all its uses."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any

from grammar_guard import limits
from grammar_guard.constraints.build import NOTHING, alt, is_nothing, lexeme, seq, text
from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.ir import Grammar, Node, Ref
from grammar_guard.constraints.options import UNSTATED, Options
from grammar_guard.constraints.prune import productive_rules
from grammar_guard.constraints.schema.arrays import array_node
from grammar_guard.constraints.schema.escapes import QUOTE
from grammar_guard.constraints.schema.layout import Layout
from grammar_guard.constraints.schema.model import NO_VALUE, Schema, Term, term_of
from grammar_guard.constraints.schema.multiples import multiples_node
from grammar_guard.constraints.schema.numbers import number_node
from grammar_guard.constraints.schema.objects import Syntax, object_node
from grammar_guard.constraints.schema.patterns import Patterns
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.schema.shapes import Array, Numeric, Object, Shape, String, Word
from grammar_guard.constraints.schema.solver import Solver
from grammar_guard.constraints.schema.source import shown
from grammar_guard.constraints.schema.strings import Strings
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.settings import Settings

_MOST_DIGITS = 200
"""With a two-digit exponent, a longer numeral could parse as infinity."""
WORDS = {None: "null", True: "true", False: "false"}


class Writer:
    def __init__(
        self,
        style: JsonStyle,
        settings: Settings,
        any_order: bool = False,
        options: Options = UNSTATED,
    ) -> None:
        self.options = options
        self.any_order = any_order
        self.deferred: dict[str, None] = {}
        self.rules = Rules()
        self.rules.reserve()
        self.layout = Layout(style, settings, self.rules)
        self.patterns = Patterns(settings)
        self.solver = Solver(self.patterns, settings)
        self.strings = Strings(self.patterns, self.deferred)
        self.syntax = Syntax(self)
        self._settings = settings
        self._digits = min(max(settings.max_number_digits, 1), _MOST_DIGITS)
        self._values: dict[Term, Node] = {}
        self._scalars: dict[Shape, Node] = {}
        self._pending: deque[tuple[Ref, list[Shape], str]] = deque()
        self._pointer = ""
        self._numbers: list[int] = []
        self._counts_digits = False
        self._may_recurse = False
        self._begun: set[int] = set()

    def defer(self, *places: str) -> None:
        self.deferred.update(dict.fromkeys(places))

    def value(self, term: Term) -> Node:
        """Arrays and objects are written later, so that no nesting of schemas recurses here."""
        if term not in self._values:
            shapes = self.solver.shapes(term)
            pointer = next((schema.pointer for schema in term if schema.pointer), self._pointer)
            if any(isinstance(shape, Array | Object) for shape in shapes):
                self._values[term] = rule = self.rules.reserve()
                self._pending.append((rule, shapes, pointer))
            else:
                self._values[term] = self.rules.shared(self.syntax.content(shapes, pointer))
        elif term and isinstance(node := self._values[term], Ref) and node.rule in self._begun:
            self._may_recurse = True
        return self._values[term]

    def grammar(self, root: Schema, start: Node | None = None, runs_on: bool = False) -> Grammar:
        """`start` replaces the root's own rule. `runs_on`: other text may follow the value."""
        term, self._pointer = term_of(root), root.pointer
        self.rules.bodies[0] = self.value(term) if start is None else start
        while self._pending:
            rule, shapes, self._pointer = self._pending.popleft()
            self._begun.add(rule.rule)
            self.rules.bodies[rule.rule] = self.syntax.content(shapes, self._pointer)
        bodies = self.rules.bodies
        # A numeral read whole could swallow what follows it, or a rival read digit by digit.
        is_bare = runs_on and any(isinstance(s, Numeric) for s in self.solver.shapes(term))
        if not (self._counts_digits or is_bare):
            for index in self._numbers:
                bodies[index] = lexeme(bodies[index])
        grammar = Grammar(tuple(bodies))
        # Without recursion, or a rule that came to nothing, every rule has a match.
        may_be_dead = self._may_recurse or any(map(is_nothing, bodies))
        if may_be_dead and 0 not in productive_rules(grammar):
            raise self._unsatisfiable(grammar, term, root.pointer)
        return grammar

    def _unsatisfiable(self, grammar: Grammar, term: Term, pointer: str) -> GuardError:
        """Names the innermost schema that a value needs and nothing matches."""
        live, seen = productive_rules(grammar), {term}

        def is_dead(each: Term) -> bool:
            node = self._values.get(each)
            if isinstance(node, Ref):
                return node.rule not in live
            return is_nothing(node) if node else not self.solver.shapes(each)

        while inner := next((t for t in self.solver.needs(term) if is_dead(t)), None):
            if inner in seen or NO_VALUE[0] in inner:
                break
            seen.add(term := inner)
            pointer = term[0].pointer
        return GuardError(Cause.UNSATISFIABLE, f"no value can match the schema at {shown(pointer)}")

    def union(self, shapes: list[Any], pointer: str) -> Node:
        options = []
        for shape in _merged_values(shapes):
            self.solver.work.spend(1 + len(getattr(shape, "properties", ())))
            if getattr(shape, "low", 0) and not isinstance(shape, Numeric):
                self._check_count(shape.low, pointer)
            if isinstance(shape, Object):
                node = object_node(shape, pointer, self.syntax)
            elif isinstance(shape, Array):
                node = array_node(shape, pointer, self)
            else:
                node = self.scalar(shape, pointer)
            if not is_nothing(node):
                self.defer(*shape.loose)
            options.append(node)
        return alt(*options)

    def _check_count(self, count: int, pointer: str) -> None:
        most = min(self._settings.max_grammar_nodes, limits.LONGEST_COUNT)
        if count > most:
            what = f"the schema at {shown(pointer)} asks for too long a value"
            raise over_limit(what, "max_grammar_nodes", most)

    def scalar(self, shape: Shape, pointer: str) -> Node:
        key = replace(shape, typed=False, unlikely=False, loose=(), narrow=False)
        if key not in self._scalars:
            self._scalars[key] = self._new_scalar(key, pointer)
        return self._scalars[key]

    def _new_scalar(self, shape: Any, pointer: str) -> Node:
        if isinstance(shape, Word):
            return self.rules.add(lexeme(alt(*(text(WORDS[v]) for v in shape.values or ()))))
        if isinstance(shape, String):
            return self.rules.add(lexeme(seq(QUOTE, self.strings.content(shape, pointer), QUOTE)))
        node = None
        if shape.values is None and shape.whole_step == 1 and shape.integer and not shape.not_steps:
            shape = replace(shape, step=None)
        if shape.values is None and (shape.step or shape.not_steps):
            before = len(self.rules.bodies)
            node = multiples_node(shape, self._digits, self.rules)
            self._counts_digits |= len(self.rules.bodies) > before
            if node is None:
                self.defer(*shape.step_places)
                is_whole = shape.step is not None and shape.step.denominator == 1
                shape = replace(shape, integer=shape.integer or is_whole)
        node = node or number_node(shape, self._digits)
        if is_nothing(node):
            return NOTHING
        rule = self.rules.reserve()
        self.rules.bodies[rule.rule] = node
        self._numbers.append(rule.rule)
        return rule


def _merged_values(shapes: list[Any]) -> list[Any]:
    """An `anyOf` of constants becomes one `enum`."""
    if len(shapes) < 2:
        return shapes
    strings = [s for s in shapes if isinstance(s, String) and s.values and not s.loose]
    if len(strings) < 2:
        return shapes
    values, merged = (
        dict.fromkeys(v for s in strings for v in s.values or ()),
        set(map(id, strings)),
    )
    return [String(values=tuple(values)), *(s for s in shapes if id(s) not in merged)]
