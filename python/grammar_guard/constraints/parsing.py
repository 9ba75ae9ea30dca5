"""The final check of a reply against a structural tag or a Lark grammar.

The reply is parsed again, since markers alone cannot find its parts: an end marker may occur in a
string, and tags may share a begin. It passes if some parse has every part valid.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

from grammar_guard import limits
from grammar_guard.constraints import walk
from grammar_guard.constraints.assembly import Assembly, MaskAssembly
from grammar_guard.constraints.build import ANY_CHAR, MAX_COUNT, repeat
from grammar_guard.constraints.forms import FinalCheck, JsonStyle, Reading
from grammar_guard.constraints.free_text import Markers
from grammar_guard.constraints.ir import Grammar, Node, Ref, Token
from grammar_guard.constraints.recognizer import Recognizer, Scanner
from grammar_guard.constraints.schema.matching import first_end
from grammar_guard.constraints.styles.embedded import Embedded
from grammar_guard.constraints.styles.read import SPACE, ValueReader
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

Assemble = Callable[[str, Assembly], Node]
"""Reads a constraint's text into an assembly. It is a module's function, so it can be pickled."""


class Value(NamedTuple):
    """A schema's value in a reply."""

    pointer: str
    """Of the schema."""
    start: int
    end: int
    json: str


def assembled(assemble: Assemble, text: str, style: JsonStyle, settings: Settings) -> Reading:
    """The constraint's grammar, and its check if it needs one."""
    assembly = MaskAssembly(style, settings)
    reading = assembly.reading(assemble(text, assembly))
    if not reading.deferred:
        return reading
    tokens = (node for node in walk.postorder(*assembly.rules.bodies) if isinstance(node, Token))
    ids = dict.fromkeys(token_id for token in tokens for token_id in _few_ids(token))
    return replace(reading, check=ParseCheck(assemble, text, settings, tuple(ids)))


@dataclass(frozen=True)
class ParseCheck:
    assemble: Assemble
    text: str
    settings: Settings
    token_ids: tuple[int, ...] = ()
    """The tokens that the constraint names by id."""
    spellings: tuple[str, ...] = ()
    """Their texts, once `with_vocabulary` has given them."""

    def __call__(self, reply: str) -> None:
        self.values(reply)

    def values(self, reply: str) -> tuple[Value, ...]:
        return _parser(self).parse(reply)


def with_vocabulary(check: FinalCheck | None, pieces: Sequence[bytes]) -> FinalCheck | None:
    """Tells a check the text of the tokens that it names by id. It needs it to find them."""
    if not isinstance(check, ParseCheck):
        return check
    ids = tuple(token for token in check.token_ids if token < len(pieces))
    spellings = tuple(pieces[token].decode(errors="replace") for token in ids)
    return replace(check, token_ids=ids, spellings=spellings)


@lru_cache(maxsize=16)
def _parser(check: ParseCheck) -> Parser:
    spellings = dict(zip(check.token_ids, check.spellings, strict=False))
    return Parser(partial(check.assemble, check.text), check.settings, spellings)


def _few_ids(token: Token) -> list[int]:
    few = (range(low, high + 1) for low, high in token.ranges if high - low < limits.SPELT_TOKENS)
    return [token_id for ids in few for token_id in ids]


class Parser(Assembly):
    """Its rules mix nodes with scanners. One thread at a time may parse."""

    def __init__(
        self, assemble: Callable[[Assembly], Node], settings: Settings, spellings: dict[int, str]
    ) -> None:
        super().__init__(settings, MAX_COUNT + 1)  # The masks have bounded whitespace.
        self._spellings = spellings
        self._scanners: dict[int, Scanner] = {}
        self._faults: list[tuple[tuple[int, int], GuardError]] = []
        self._root = assemble(self)

    def parse(self, reply: str) -> tuple[Value, ...]:
        self._faults.clear()
        for end, values in self._parses(self._root, reply, 0):
            if end == len(reply):
                return values
        if self._faults:
            # The parse that got furthest is the one that the model was following.
            raise max(self._faults, key=lambda fault: fault[0])[1]
        raise GuardError(Cause.FINAL_CHECK, "the reply does not follow its grammar")

    def schema(self, embedded: Embedded) -> Node:
        # Most of a tag's tools are not called in any one reply, so each is read when it is met.
        reader = cache(lambda: ValueReader(embedded, self.settings))
        order, style = len(self._scanners), embedded.style

        def scan(reply: str, at: int) -> Iterator[tuple[int, Value]]:
            for json, end in reader().find(reply, at):
                if isinstance(json, GuardError):
                    self._faults.append(((at, -order), json))
                    continue
                is_open = style is not None and not style.has_brackets and json[0] in "[{"
                space = SPACE.match(reply, end) if is_open else None
                for last in range(end, (space.end() if space else end) + 1):
                    yield last, Value(embedded.pointer, at, end, json)

        return self._scanner(scan)

    def part(self, reading: Reading, place: str) -> Node:
        assert isinstance(reading.form, Grammar)
        root, check, bodies = self.rules.include(reading.form), reading.check, self.rules.bodies
        for index in range(root.rule, len(bodies)):
            bodies[index] = walk.transform(bodies[index], self._without_tokens)
        if check is None:
            return root
        order = len(self._scanners)

        def ends(reply: str, at: int) -> Iterator[int]:
            for end, _ in self._parses(root, reply, at):
                try:
                    check(reply[at:end])
                except GuardError as error:
                    fault = GuardError(error.cause, f"{error.detail} at {place}")
                    self._faults.append(((at, -order), fault))
                else:
                    yield end

        return self._plain_scanner(ends)

    def free(self, markers: Markers, most: int | None = None) -> Node:
        def ends(reply: str, at: int) -> Iterable[int]:
            stop = first_end(markers, reply, at)
            return reversed(range(at, stop if most is None else min(stop, at + most + 1)))

        return self._plain_scanner(ends)

    def until(self, trigger: str, markers: Markers) -> Node:
        def ends(reply: str, at: int) -> list[int]:
            end = first_end(markers, reply, at)
            return [end] if end <= len(reply) and reply.endswith(trigger, at, end) else []

        return self._plain_scanner(ends)

    def token(self, token: Token) -> Node:
        spellings = self.spellings(token)
        count = len(token.names) + sum(high - low + 1 for low, high in token.ranges)
        if token.negated or len(spellings) < count:
            return repeat(ANY_CHAR, 0, limits.LONGEST_TOKEN)

        def ends(reply: str, at: int) -> list[int]:
            # An end token closes a reply without being part of it.
            found = [at + len(each) for each in spellings if reply.startswith(each, at)]
            return [at] if at == len(reply) else found

        return self._plain_scanner(ends)

    def free_tokens(self, excluded: Token, most: int | None = None) -> Node:
        return self.free(self.spellings(excluded))

    def spellings(self, token: Token) -> Markers:
        return (*token.names, *filter(None, map(self._spellings.get, _few_ids(token))))

    def _without_tokens(self, node: Node) -> Node:
        return self.token(node) if isinstance(node, Token) else node

    def _parses(self, node: Node, reply: str, at: int) -> Iterator[tuple[int, tuple[Value, ...]]]:
        return Recognizer(self.rules.bodies, self._scanners).parses(node, reply, at)

    def _scanner(self, scan: Scanner) -> Ref:
        rule = self.rules.reserve()
        self._scanners[rule.rule] = scan
        return rule

    def _plain_scanner(self, ends: Callable[[str, int], Iterable[int]]) -> Ref:
        return self._scanner(lambda reply, at: ((end, None) for end in ends(reply, at)))
