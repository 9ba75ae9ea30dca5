"""What a Lark grammar's rules are made of: strings, regexes, tokens, schemas and substrings."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from lark.load_grammar import load_grammar

from grammar_guard.constraints.build import SURROGATE
from grammar_guard.constraints.gbnf.literals import read_token
from grammar_guard.constraints.ir import Token
from grammar_guard.constraints.places import Malformed

_ESCAPE = re.compile(
    r"\\(?:u[dD][89abAB]\h{2}\\u[dD][c-fC-F]\h{2}|x\h{2}|u\h{4}|U\h{8}|.)".replace(
        r"\h", "[0-9a-fA-F]"
    )
)
_NAMED = dict(zip('nrtfb"\\/', '\n\r\t\f\b"\\/', strict=True))
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_GLOBAL_FLAGS = re.compile(r"\^?\(\?([aimsux]+)\)")
_SPLITS = {"substring_chars": r"(?s).", "substring_words": r"\s+|\w+|[^\s\w]+"}


class Pattern(NamedTuple):
    regex: str
    """It can be joined to others: it is a group, or has no `|`, and it has no global flag."""
    text: str | None = None
    """Its only match, if it is a plain string."""
    body: str | None = None
    """What stood between the slashes of a regex."""


class Json(NamedTuple):
    schema: Any


class Substring(NamedTuple):
    chunks: list[str]


Leaf = Pattern | Token | Json | Substring


@cache
def common_library() -> dict[str, str]:
    """The regex of each terminal of Lark's `common`."""
    source = (files("lark") / "grammars" / "common.lark").read_text()
    terminals = load_grammar(source, "common", [], False)[0].compile([], "*")[0]
    return {str(each.name): f"(?:{each.pattern.to_regexp()})" for each in terminals}


def read_leaf(source: str, position: int, value: Any = None) -> Leaf:
    """`value` is the JSON after a directive."""
    if source == "%json":
        return Json(value)
    if source == "%regex":
        return _substring(value, position)
    if source[0] == "<":
        return read_token(source, position)
    return _regex(source, position) if source[0] == "/" else _strings(source, position)


def _strings(source: str, position: int) -> Pattern:
    first, *more = (_unescaped(each, position) for each in _QUOTED.findall(source))
    if more:
        if len(first) != 1 or len(more[0]) != 1 or more[0] < first:
            raise Malformed("a range goes from one character up to another", position)
        return Pattern(f"[{re.escape(first)}-{re.escape(more[0])}]")
    if source.endswith("i"):
        # Unicode would let the Kelvin sign stand for the k of a keyword.
        return Pattern(f"(?{'a' * first.isascii()}i:{re.escape(first)})")
    return Pattern(re.escape(first), first)


def _unescaped(source: str, position: int) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[0]
        if len(code) == 2 and code[1] not in "xuU":
            return _NAMED.get(code[1], code)  # Lark keeps the backslash of an unknown escape.
        if code.count("\\") == 2:
            return bytes.fromhex(code.replace("\\u", "")).decode("utf-16-be")
        if len(code) == 2 or int(code[2:], 16) > 0x10FFFF:
            raise Malformed("a bad escape in a string", position)
        return chr(int(code[2:], 16))

    if SURROGATE.search(value := _ESCAPE.sub(character, source)):
        raise Malformed("a lone surrogate", position)
    return value


def _regex(source: str, position: int) -> Pattern:
    body, _, flags = source[1:].rpartition("/")
    inner = body
    if found := _GLOBAL_FLAGS.match(body):
        flags, inner = flags + found[1], "^" * body.startswith("^") + body[found.end() :]
    if "l" in flags:
        raise Malformed("the flag l has no meaning for text", position)
    if "x" in flags:
        inner += "\n"  # It may end in a comment.
    elif "\n" in body or "\r" in body:
        raise Malformed(
            "a regex that is never closed; only one with the flag x spans lines", position
        )
    return Pattern(f"(?{''.join(dict.fromkeys(flags))}:{inner})", body=body)


def _substring(value: Any, position: int) -> Substring:
    match list(value.items()) if isinstance(value, dict) else None:
        case [("substring_chunks", list(chunks))] if all(isinstance(c, str) for c in chunks):
            return Substring(chunks)
        case [(kind, str(text))] if kind in _SPLITS:
            return Substring(re.findall(_SPLITS[kind], text))
    raise Malformed("%regex takes substring_chunks, substring_words or substring_chars", position)
