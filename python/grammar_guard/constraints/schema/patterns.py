"""A schema's patterns and formats: as nodes for the mask, and as tests of one string."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from grammar_guard.constraints import walk
from grammar_guard.constraints.build import ANY_CHAR, both, repeat, seq
from grammar_guard.constraints.ir import Alt, Chars, Node, Repeat, Seq, Text
from grammar_guard.constraints.regex import pattern_node
from grammar_guard.constraints.schema.formats import FORMATS
from grammar_guard.constraints.schema.shapes import Placed, String
from grammar_guard.constraints.schema.source import place
from grammar_guard.constraints.schema.validator import new_validator
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_MATCHES_ALL = {"", ".*", "^", "$"}


class Patterns:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._nodes: dict[str, tuple[Node, bool]] = {}
        self._tests: dict[tuple[str, str], Callable[[str], bool]] = {}

    def node(self, pattern: Placed) -> tuple[Node, bool]:
        """The decoded strings that match, and whether that is exact rather than a superset."""
        if pattern.text not in self._nodes:
            try:
                self._nodes[pattern.text] = pattern_node(pattern.text, self._settings)
            except GuardError as error:
                detail = f"{place('pattern', pattern.pointer)}: {error.detail}"
                raise GuardError(error.cause, detail) from None
        return self._nodes[pattern.text]

    def matches(self, pattern: Placed, value: str) -> bool:
        if pattern.text in _MATCHES_ALL:
            return True
        if ("pattern", pattern.text) not in self._tests:
            self.portable(pattern)
        return self._tests["pattern", pattern.text](value)

    def passing(self, shape: String, values: Iterable[str]) -> Iterator[str]:
        """The values that the shape's patterns and formats allow."""
        for name in shape.formats:
            if ("format", name.text) not in self._tests:
                self._tests["format", name.text] = _test({"format": name.text})
        for value in values:
            if (
                all(self.matches(pattern, value) for pattern in shape.patterns)
                and not any(self.matches(pattern, value) for pattern in shape.not_patterns)
                and all(self._tests["format", name.text](value) for name in shape.formats)
            ):
                yield value

    def portable(self, pattern: Placed) -> str:
        """The pattern in a spelling that the validator reads. Schemas hold Python's, too."""
        text = pattern.text
        try:
            test = _test({"pattern": text})
        except ValueError:
            node, exact = self.node(pattern)
            try:
                text = f"^{walk.fold(node, _spelling)}$"
                test = _test({"pattern": text})
            except ValueError:
                exact = False
            if not exact:
                detail = f"{place('pattern', pattern.pointer)} is too intricate to be checked"
                raise GuardError(Cause.UNSUPPORTED, detail) from None
        self._tests["pattern", pattern.text] = test
        return text


@cache
def format_node(name: str) -> Node:
    pieces = []
    for pattern, most in FORMATS[name]:
        node, _ = pattern_node(f"^({pattern})$", Settings())
        pieces.append(node if most is None else both(node, repeat(ANY_CHAR, 1, most)))
    return seq(*pieces)


def _test(schema: dict[str, Any]) -> Callable[[str], bool]:
    validator = new_validator(schema)

    def is_valid(value: str) -> bool:
        try:
            return bool(validator.is_valid(value))
        except ValueError:  # A lone surrogate, which no reply can hold.
            return False

    return is_valid


def _spelling(node: Node, parts: list[str]) -> str:
    if isinstance(node, Text):
        return "".join(rf"\x{{{ord(each):x}}}" for each in node.value)
    if isinstance(node, Chars):
        return "[" + "".join(rf"\x{{{a:x}}}-\x{{{b:x}}}" for a, b in node.ranges) + "]"
    if isinstance(node, Seq):
        return "".join(parts)
    if isinstance(node, Alt):
        return f"(?:{'|'.join(parts)})" if parts else r"[^\s\S]"
    if isinstance(node, Repeat):
        return f"(?:{parts[0]}){{{node.low},{'' if node.high is None else node.high}}}"
    raise ValueError("an intersection has no spelling")
