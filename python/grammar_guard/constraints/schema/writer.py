"""Writes schemas as rules of one grammar: a rule for each `Term`, shared by all its uses."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from grammar_guard import limits
from grammar_guard.constraints.build import alt, is_nothing, seq, text
from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.constraints.ir import Grammar, Node, Ref
from grammar_guard.constraints.options import UNSTATED, Options
from grammar_guard.constraints.prune import productive_rules
from grammar_guard.constraints.schema.arrays import array_node
from grammar_guard.constraints.schema.escapes import QUOTE, encoded
from grammar_guard.constraints.schema.layout import Layout
from grammar_guard.constraints.schema.model import Schema, Term, term_of
from grammar_guard.constraints.schema.multiples import multiples_node
from grammar_guard.constraints.schema.numbers import number_node
from grammar_guard.constraints.schema.objects import Syntax, object_node
from grammar_guard.constraints.schema.patterns import Patterns
from grammar_guard.constraints.schema.reuse import cached_for_node
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.constraints.schema.shapes import Container, Numeric, Object, Shape, String, Word
from grammar_guard.constraints.schema.solver import Solver
from grammar_guard.constraints.schema.source import shown
from grammar_guard.constraints.schema.strings import Strings
from grammar_guard.errors import over_limit
from grammar_guard.settings import KeyOrder, Settings

WORDS = {None: "null", True: "true", False: "false"}


class _Scope(NamedTuple):
    """What is written under one set of options."""

    options: Options
    layout: Layout
    values: dict[Hashable, Node]


class Writer:
    def __init__(
        self,
        style: JsonStyle,
        settings: Settings,
        any_order: bool = False,
        options: Options = UNSTATED,
    ) -> None:
        """`any_order` is a tag's flag, and `options` are those of the schema's root."""
        self.deferred: dict[str, None] = {}
        self.rules = Rules()
        self.rules.reserve()
        is_free = style.any_whitespace and options.any_whitespace is not False
        self.patterns = Patterns(settings, replace(style, any_whitespace=is_free))
        self.solver = Solver(self.patterns, settings)
        self.strings = Strings(self.patterns, self.deferred)
        self.syntax = Syntax(self)
        self.allows_python = False
        """Whether `True`, `False` and `None` are values too."""
        self._style, self._settings, self._any_order = style, settings, any_order
        self._digits = min(max(settings.max_number_digits, 1), limits.OPEN_NUMBER_DIGITS)
        self._scopes: dict[Options, _Scope] = {}
        self._scope = self._scope_of(options)
        self._scalars: dict[Shape, Node] = {}
        self._pending: deque[tuple[Ref, list[Shape], str, _Scope]] = deque()
        self._pointer = ""

    @property
    def layout(self) -> Layout:
        return self._scope.layout

    @property
    def key_order(self) -> KeyOrder:
        options, settings = self._scope.options, self._settings
        default = settings.tool_key_order if options.tool else settings.key_order
        return options.key_order or ("any" if self._any_order else default)

    def _scope_of(self, options: Options) -> _Scope:
        if options not in self._scopes:
            layout = Layout(self._style, self._settings, options, self.rules)
            self._scopes[options] = _Scope(options, layout, {})
        return self._scopes[options]

    def defer(self, *places: str) -> None:
        self.deferred.update(dict.fromkeys(places))

    def pointer_of(self, term: Term) -> str:
        return next((schema.pointer for schema in term if schema.pointer), self._pointer)

    def value(self, term: Term) -> Node:
        shapes, values = self.solver.shapes(term), self._scope.values
        if (key := id(shapes)) not in values:
            pointer = self.pointer_of(term)
            if any(isinstance(shape, Container) for shape in shapes):
                values[key] = self._later(shapes, pointer)
            else:
                values[key] = self.rules.shared(self.syntax.content(shapes, pointer))
        return values[key]

    def containers(self, term: Term) -> Node:
        """The term's arrays and objects."""
        if term not in (values := self._scope.values):
            shapes: list[Shape] = [s for s in self.solver.shapes(term) if isinstance(s, Container)]
            values[term] = self._later(shapes, self.pointer_of(term))
        return values[term]

    def _later(self, shapes: list[Shape], pointer: str) -> Ref:
        """Arrays and objects are written later, so that no nesting of schemas recurses here."""
        rule = self.rules.reserve()
        self._pending.append((rule, shapes, pointer, self._scope))
        return rule

    def grammar(self, root: Schema, start: Node | None = None) -> Grammar:
        """`start` replaces the root's own rule."""
        term, self._pointer = term_of(root), root.pointer
        self.rules.bodies[0] = self.value(term) if start is None else start
        self.write_pending()
        grammar = Grammar(tuple(self.rules.bodies))
        if 0 not in productive_rules(grammar):
            from grammar_guard.constraints.schema import conflict  # It uses a `Writer` itself.

            raise conflict.unsatisfiable(root, self._settings)
        return grammar

    def write_pending(self) -> None:
        while self._pending:
            rule, shapes, self._pointer, self._scope = self._pending.popleft()
            self.rules.bodies[rule.rule] = self.syntax.content(shapes, self._pointer)

    def in_scope(self, shapes: list[Any]) -> list[Any]:
        """Strings take `quote` and `excludes` from the array or object that they are in."""
        options = self._scope.options
        if not (options.quote or options.excludes):
            return shapes
        return [each.under(options) if isinstance(each, String) else each for each in shapes]

    def union(self, shapes: list[Any], pointer: str) -> Node:
        options = []
        for shape in _merged_values(self.in_scope(shapes)):
            self.solver.work.spend(1 + len(getattr(shape, "properties", ())))
            if getattr(shape, "low", 0) and not isinstance(shape, Numeric):
                self._check_count(shape.low, pointer)
            write = self._container if isinstance(shape, Container) else self.scalar
            node = write(shape, pointer)
            if shape.loose and not is_nothing(node):
                self.defer(*shape.loose)
            options.append(node)
        return alt(*options)

    def _container(self, shape: Any, pointer: str) -> Node:
        outer = self._scope
        if shape.options is not UNSTATED and shape.options is not outer.options:
            self._scope = self._scope_of(shape.options)
        if isinstance(shape, Object):
            node = object_node(shape, pointer, self.syntax)
        else:
            node = array_node(shape, pointer, self)
        self._scope = outer
        return node

    def _check_count(self, count: int, pointer: str) -> None:
        most = min(self._settings.max_grammar_nodes, limits.LONGEST_COUNT)
        if count > most:
            what = f"the schema at {shown(pointer)} asks for too long a value"
            raise over_limit(what, "max_grammar_nodes", most)

    def scalar(self, shape: Shape, pointer: str) -> Node:
        key = shape.but(typed=False, unlikely=False, loose=(), narrow=False)
        if (node := self._scalars.get(key)) is None:
            node = self._scalars[key] = self.rules.add(self._new_scalar(key, pointer))
        return node

    def _new_scalar(self, shape: Any, pointer: str) -> Node:
        if isinstance(shape, Word):
            python = map(str, shape.values or ()) if self.allows_python else ()
            return alt(*map(text, (*(WORDS[value] for value in shape.values or ()), *python)))
        if isinstance(shape, String):
            if grammar := self.strings.grammar(shape, pointer):
                inside = self.rules.include(Grammar(tuple(map(encoded, grammar.rules))))
                return seq(QUOTE, inside, QUOTE)
            content = self.strings.content(shape, pointer)
            return seq(QUOTE, content, QUOTE) if shape.values else _quoted(content)
        node = None
        if shape.values is None and shape.whole_step == 1 and shape.integer and not shape.not_steps:
            shape = shape.but(step=None)
        if shape.values is None and (shape.step or shape.not_steps):
            node = multiples_node(shape, self._digits, self.rules)
            if node is None:
                self.defer(*shape.step_places)
                is_whole = shape.step is not None and shape.step.denominator == 1
                shape = shape.but(integer=shape.integer or is_whole)
        return node or number_node(shape, self._digits)


@cached_for_node
def _quoted(content: Node) -> Node:
    return seq(QUOTE, content, QUOTE)


def _merged_values(shapes: list[Any]) -> list[Any]:
    """An `anyOf` of constants becomes one `enum`."""
    if len(shapes) < 2:
        return shapes
    strings = [
        s for s in shapes if isinstance(s, String) and s.values and not (s.loose or s.excludes)
    ]
    if len(strings) < 2:
        return shapes
    values, merged = (
        dict.fromkeys(v for s in strings for v in s.values or ()),
        set(map(id, strings)),
    )
    return [String(values=tuple(values)), *(s for s in shapes if id(s) not in merged)]
