"""The strings, character classes and tokens of GBNF."""

from __future__ import annotations

import re

from grammar_guard.constraints.build import SURROGATE, chars, complement, union
from grammar_guard.constraints.ir import Node, Text, Token
from grammar_guard.constraints.places import Malformed, excerpt

_NAMED = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))
_ESCAPE = r"\\(?:x\h\h?|u[dD][89abAB]\h{2}\\u[dD][c-fC-F]\h{2}|u\h{4}|U\h{8}|.)"
_IN_STRING = re.compile(_ESCAPE.replace(r"\h", "[0-9a-fA-F]"), re.DOTALL)
# `\x` takes two digits in llama.cpp and any number in xgrammar. In a class, four or more are
# surely one character, as in `[\x4e00-\x9fa5]`.
_IN_CLASS = re.compile(rf"\\x(?:10|[0-9a-fA-F])?[0-9a-fA-F]{{4}}|{_IN_STRING.pattern}|.", re.DOTALL)
_IDS = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")


def read_string(source: str, start: int) -> Node:
    """`source` has its quotes, and stands at `start` in the grammar."""

    def unescape(escape: re.Match[str]) -> str:
        character = _character(escape, start)
        if SURROGATE.match(character):
            raise Malformed("a lone surrogate", start + escape.start())
        return character

    return Text(_IN_STRING.sub(unescape, source)[1:-1])


def read_class(source: str, start: int) -> Node:
    negated = source[1] == "^"
    items = list(_IN_CLASS.finditer(source, 1 + negated, len(source) - 1))
    ranges = []
    index = 0
    while index < len(items):
        width = 3 if index + 2 < len(items) and items[index + 1][0] == "-" else 1
        low, high = (ord(_character(items[n], start)) for n in (index, index + width - 1))
        if high < low:
            raise Malformed("a range that runs backwards", start + items[index].start())
        ranges.append((low, high))
        index += width
    return chars(complement(union(ranges)) if negated else ranges)


def read_token(source: str, start: int) -> Token:
    """`<name>` or `<[7,10-12]>`. Any other token is `!<...>` in GBNF, and `<[^...]>` in Lark."""
    negated, source = source.startswith(("!", "<[^")), source.removeprefix("!")
    if not (source.startswith("<[") and source.endswith("]>")):
        return Token(names=(source,), negated=negated)
    if source[2:-2] == "*":
        return Token(negated=not negated)
    ranges = []
    for each in source[2:-2].removeprefix("^").split(","):
        found = _IDS.fullmatch(each)
        if found is None or int(found[2] or found[1]) < int(found[1]):
            raise Malformed("token ids are written as in <[7,10-12]>", start)
        ranges.append((int(found[1]), int(found[2] or found[1])))
    return Token(ranges=tuple(ranges), negated=negated)


def _character(found: re.Match[str], start: int) -> str:
    source = found[0]
    if len(source) == 1:
        return source
    if len(source) == 2:
        if source[1].isalnum() and source[1] not in _NAMED:
            raise Malformed(f"bad escape {excerpt(source)}", start + found.start())
        return _NAMED.get(source[1], source[1])
    if source.count("\\") == 2:
        return bytes.fromhex(source.replace("\\u", "")).decode("utf-16-be")
    if (code := int(source[2:], 16)) > 0x10FFFF:
        raise Malformed("a code point beyond Unicode", start + found.start())
    return chr(code)
