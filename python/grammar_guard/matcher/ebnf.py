"""Writes a grammar as xgrammar's EBNF.

For each position in a rule, xgrammar sorts the vocabulary when it compiles. A token that runs past
the rule's end is left over, and is parsed again for every mask. So no rule here ends in the midst
of open text: there, a choice or a loop is written with what follows it, as a chain of tail calls.
Every other part gets a rule that stands alone, whose masks xgrammar reuses in later grammars.
"""

from __future__ import annotations

from functools import lru_cache

from grammar_guard import limits
from grammar_guard.constraints.ir import Grammar, Token
from grammar_guard.matcher.ebnf_text import character_class, literal
from grammar_guard.matcher.graph import (
    ALT,
    CAPPED,
    CHARS,
    LEXEME,
    LOWER_CASE,
    NON_ASCII,
    REF,
    REPEAT,
    SEQ,
    TEXT,
    TOKEN,
    Graph,
    Part,
    has_words,
    is_wide,
    summarize,
)
from grammar_guard.matcher.plain import plain_grammar
from grammar_guard.matcher.plan import Plan
from grammar_guard.matcher.tokens import Spellings

_SPACE = summarize(" ")
_AFTER_VALUE = summarize(" \t\n\r,:]}")
_AFTER_SPACE = _AFTER_VALUE | summarize('{["-0123456789tfn')
_JSON_AHEAD = " (=json)"
_JSON_RULE = 'json ::= [ \\t\\n\\r,:\\]}{\\["0-9\\-] | "true" | "false" | "null"\n'


def plan_ebnf(grammar: Grammar, spellings: Spellings) -> Plan | None:
    """None if EBNF cannot express it."""
    if (plain := plain_grammar(grammar)) is None:
        return None
    graph = Graph(plain)
    graph.find_followers()
    return _Writer(graph, spellings).write(graph.root)


class _Writer:
    """A `tail` is the EBNF of what follows a part in its rule, and `ahead` the rule's lookahead."""

    def __init__(self, graph: Graph, spellings: Spellings) -> None:
        self._spellings = spellings
        self._called = _choose_calls(graph)
        self._names: dict[object, str] = {}
        self._pending: list[tuple[str, Part, str, str]] = []
        self._lines: list[str] = []
        self._has_cycle = not graph.root.regular

    def write(self, root: Part) -> Plan:
        self._add("root", [self._sequence(root, "", _lookahead(root))], "")
        while self._pending:
            name, part, tail, ahead = self._pending.pop()
            if part.kind is CAPPED:
                self._add_capped(name, part)
                continue
            options = self._options(name, part, tail, ahead)
            if ahead == _JSON_AHEAD and part in self._called:
                # In a rule that is no tail call, xgrammar may take the lookahead as exact and
                # skip the parse. That is harmless with one character, but this one is longer.
                options, ahead = [self._named(tuple(options), ahead)], ""
            self._add(name, options, ahead)
        source = "".join(self._lines)
        source += _JSON_RULE if _JSON_AHEAD in source else ""
        return Plan("xgrammar", source, has_cycle=self._has_cycle)

    def _add(self, name: str, options: list[str], ahead: str) -> None:
        body = " | ".join([option or '""' for option in options]) or name
        self._lines.append(f"{name} ::= {body}{ahead}\n")

    def _add_capped(self, name: str, part: Part) -> None:
        named = zip(("max_tokens", "max_chars"), part.value, strict=True)
        attributes = ", ".join(f"{key}={count}" for key, count in named if count is not None)
        self._add(f"{name}[{attributes}]", [self._sequence(part.parts[0], "", "")], "")

    def _rule(self, part: Part, tail: str, ahead: str) -> str:
        key = part, tail, ahead
        if key not in self._names:
            self._names[key] = f"r{len(self._names)}"
            self._pending.append((self._names[key], *key))
        return self._names[key]

    def _named(self, options: tuple[str, ...], ahead: str) -> str:
        key = options, ahead
        if key not in self._names:
            self._names[key] = f"r{len(self._names)}"
            self._add(self._names[key], list(options), ahead)
        return self._names[key]

    def _short(self, tail: str, ahead: str) -> str:
        """A tail that is cheap to write many times."""
        return tail if len(tail) <= 8 and " " not in tail else self._named((tail,), ahead)

    def _options(self, name: str, part: Part, tail: str, ahead: str) -> list[str]:
        if part.kind is REF:
            return self._choices(part.parts[0], tail, ahead)
        if part.kind is ALT:
            tail = self._short(tail, ahead)
            return [self._sequence(option, tail, ahead) for option in part.parts]
        if part.kind is REPEAT and part.value == (0, 1):
            tail = self._short(tail, ahead)
            return [tail, *self._choices(part.parts[0], tail, ahead)]
        if part.kind is REPEAT and part.value == (0, None):
            rounds = self._choices(part.parts[0], name, ahead)
            self._has_cycle |= not all(option.endswith(f" {name}") for option in rounds)
            return [tail, *rounds]
        return [self._sequence(part, tail, ahead, opened=True)]

    def _choices(self, part: Part, tail: str, ahead: str) -> list[str]:
        """Lists a choice's options in the caller's rule. xgrammar takes a short cut through
        `rule ::= class rule | ...`, but does not see it across a second rule."""
        options = part.parts if part.kind is ALT and part not in self._called else (part,)
        return [
            character_class(option.value) + " " + tail
            if option.kind is CHARS
            else self._sequence(option, tail, ahead)
            for option in options
        ]

    def _sequence(self, top: Part, tail: str, ahead: str, opened: bool = False) -> str:
        """`opened` writes out the top part even if others call it."""
        backwards = [tail] if tail else []
        stack = [top]
        while stack:
            part = stack.pop()
            kind = part.kind
            if part in self._called and not (opened and part is top):
                backwards.append(self._rule(part, "", _lookahead(part)))
            elif kind is TEXT:
                if part.value:
                    backwards.append(literal(part.value))
            elif kind is CHARS:
                backwards.append(character_class(part.value))
            elif kind is TOKEN:
                backwards.append(self._token(part.value))
            elif kind is SEQ or kind is LEXEME:
                stack += part.parts
            else:
                tail = " ".join(reversed(backwards))
                write = self._repeat if kind is REPEAT else self._rule
                backwards = [write(part, tail, ahead)]
        return " ".join(reversed(backwards))

    def _token(self, token: Token) -> str:
        ids = self._spellings.ids_of(token)
        if token.negated:
            return f"ExcludeToken({', '.join(map(str, sorted(ids | self._spellings.end_ids)))})"
        return f"Token({', '.join(map(str, sorted(ids)))})"

    def _repeat(self, part: Part, tail: str, ahead: str) -> str:
        (item,), (low, high) = part.parts, part.value
        if max(low, high or 0) > limits.EBNF_UNROLLED:
            # xgrammar unrolls this many copies itself, twice over, and counts the rest.
            name = self._named((self._sequence(item, "", ""),), "")
            return f"{name}{{{low},{'' if high is None else high}}} {tail}"
        if high is None and item.kind is CHARS:
            tail = f"{character_class(item.value)}* {tail}"
        elif high is None:
            tail = self._rule(Part(REPEAT, part.parts, (0, None)), tail, ahead)
        elif high > low:
            end = tail = self._short(tail, ahead)
            for _ in range(high - low):
                key = item, tail, end, ahead
                if key not in self._names:
                    options = (end, *self._choices(item, tail, ahead))
                    self._names[key] = self._named(options, ahead)
                tail = self._names[key]
        for _ in range(low):
            tail = self._sequence(item, tail, ahead)
        return tail


def _choose_calls(graph: Graph) -> set[Part]:
    """The parts that get a rule of their own."""
    called = set()
    open_ended = set()  # Those that may end with a wide class.
    with_tail: set[Part] = set()
    sizes: dict[Part, int] = {}
    for part in graph.order:
        kind = part.kind
        if kind is REF or kind is CAPPED:
            called.add(part)
            continue
        size = 1 + (len(part.value) // 16 if kind is TEXT else 0)
        for below in part.parts:
            size += (
                1 if below in called or below.kind is REF else sizes.get(below, limits.EBNF_INLINED)
            )
        for below in reversed(part.parts):
            if below in open_ended:
                open_ended.add(part)
            if kind is SEQ and not below.nullable:
                break
        if is_wide(part):
            open_ended.add(part)
        # Words begin with a space or a letter, and would run from this part into the next.
        leads_on = has_words(part.after) and (part.last & _SPACE or part.first & LOWER_CASE)
        most = limits.EBNF_INLINED if leads_on or part in open_ended else 4
        copies = max(part.value[0] + 1, part.value[1] or 0) if kind is REPEAT else 1
        if copies > 1 and size > most:
            called.add(part.parts[0])
            size = 2
        sizes[part] = size = size * min(copies, limits.EBNF_UNROLLED)
        needs_tail = kind is ALT or kind is REPEAT or not with_tail.isdisjoint(part.parts)
        if (part.uses > 1 and size > most) or (needs_tail and most < limits.EBNF_INLINED):
            called.add(part)
        elif needs_tail:
            with_tail.add(part)
    return called


def _lookahead(part: Part) -> str:
    """Lets xgrammar reject at once most tokens that run past the end of the part.

    It reuses a rule's masks only with the same lookahead, so JSON's are kept to two.
    """
    if not part.regular or (part.marked and part.kind is not LEXEME):
        return ""
    if part.last & _SPACE and not part.after & ~_AFTER_SPACE:
        return _JSON_AHEAD
    if part.after & NON_ASCII or not (part.last & _SPACE or has_words(part.inside)):
        return ""
    return _one_of(part.after if part.after & ~_AFTER_VALUE else _AFTER_VALUE)


@lru_cache(maxsize=64)
def _one_of(characters: int) -> str:
    ranges = tuple((point, point) for point in range(128) if characters >> point & 1)
    return f" (={character_class(ranges)})"
