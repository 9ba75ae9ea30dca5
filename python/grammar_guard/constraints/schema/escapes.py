"""From the characters that a JSON string holds to the ways of writing them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from os.path import commonprefix

from grammar_guard import limits
from grammar_guard.constraints import walk
from grammar_guard.constraints.build import (
    ALL,
    EMPTY,
    NOTHING,
    SURROGATE,
    Ranges,
    alt,
    both,
    chars,
    intersect,
    one_of,
    optional,
    ranges_of,
    repeat,
    seq,
    subtract,
    text,
)
from grammar_guard.constraints.ir import Both, Chars, Node, Scanned, Text
from grammar_guard.constraints.schema.digits import HEX, span
from grammar_guard.constraints.schema.reuse import cached_for_node

_SHORT = dict(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))
_CONTROLS: Ranges = ((0, 0x1F),)
_RAW = subtract(ALL, (*_CONTROLS, (0x22, 0x22), (0x5C, 0x5C)))
_BASIC: Ranges = ((0, 0xD7FF), (0xE000, 0xFFFF))
_BEYOND_ASCII = subtract(_BASIC, ((0, 0x7F),))
_ASTRAL = (0x10000, 0x10FFFF)
QUOTE = text('"')


def spelt(value: str) -> Node:
    """A constant's one spelling, without its quotes."""
    return text(_escaped(value))


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]


@cached_for_node
def encoded(decoded: Node) -> Node:
    if isinstance(decoded, Both):  # Its items may be known already.
        return both(*map(encoded, decoded.items))

    def encode(node: Node, parts: list[Node]) -> Node:
        if isinstance(node, Text):
            return spelt(node.value)
        if isinstance(node, Scanned):
            return _twice_encoded(node) if node.is_json else replace(node, is_json=True)
        return _character(node.ranges) if isinstance(node, Chars) else walk.rebuild(node, parts)

    return walk.fold(decoded, encode)


def _twice_encoded(node: Scanned) -> Scanned:
    """A JSON string inside another. A scanner decodes once, so the inner one gets no escapes."""
    if node.chunks:
        return replace(node, chunks=tuple(map(_escaped, node.chunks)))
    return replace(node, excluded=node.excluded.union('"\\', map(chr, range(0x20))))


@lru_cache(maxsize=1024)
def _character(ranges: Ranges) -> Node:
    return alt(chars(intersect(ranges, _RAW)), _escape(ranges))


def _escape(ranges: Ranges) -> Node:
    """Only an unrestricted character gets every escape. Surrogates come only in pairs."""
    letters = [letter for each, letter in _SHORT.items() if intersect(ranges, ranges_of(each))]
    wide = intersect(ranges, _BEYOND_ASCII)
    coded = intersect(ranges, _CONTROLS) + (wide if len(wide) <= limits.ESCAPED_RANGES else ())
    if ranges == ALL:
        letters, coded = [*letters, "/"], _BASIC
    codes = [span(f"{low:04x}", f"{high:04x}", HEX) for low, high in coded]
    if intersect(ranges, (_ASTRAL,)) == (_ASTRAL,):
        codes.append(seq(span("d800", "dbff", HEX), text("\\u"), span("dc00", "dfff", HEX)))
    return seq(text("\\"), alt(one_of("".join(letters)), seq(text("u"), alt(*codes))))


ANY_CHARACTER = _character(ALL)
ANY_CONTENT = repeat(ANY_CHARACTER)


def content_other_than(values: Iterable[str]) -> Node:
    """Any string but these, however they are spelt.

    A string leaves the values' trie by a character that no value has there, or stops short in it.
    """
    words = sorted({value for value in values if not SURROGATE.search(value)})
    if not words:
        return ANY_CONTENT
    leaves, stops, stays = _trie(words, 0)
    unused = subtract(ALL, ranges_of(set().union(*words)))
    return alt(seq(alt(leaves, seq(stays, _escape(unused))), ANY_CONTENT), stops)


def _trie(words: Sequence[str], start: int) -> tuple[Node, Node, Node]:
    """Past `start` characters: the ways to leave, to stop on no word, and to stay."""
    is_word = len(words[0]) == start
    leaves: list[Node] = []
    stops: list[Node] = [NOTHING if is_word else EMPTY]
    stays: list[Node] = [EMPTY]
    firsts = ""
    for first, run in groupby(words[is_word:], key=lambda word: word[start]):
        group = list(run)
        stem = commonprefix((group[0], group[-1]))[start:]  # noqa: RUF071
        firsts += first
        below, whole = _trie(group, start + len(stem)), spelt(stem[1:])
        early, short = _within(stem[1:])
        leaves.append(seq(spelt(first), alt(early, seq(whole, below[0]))))
        stops.append(seq(spelt(first), alt(short, seq(whole, below[1]))))
        stays.append(seq(spelt(first), alt(short, seq(whole, below[2]))))
    return alt(_raw_but(firsts), *leaves), alt(*stops), alt(*stays)


def _within(stem: str) -> tuple[Node, Node]:
    """The texts that first differ from `stem`, and its proper prefixes. Halving bounds depth."""
    if len(stem) > limits.NESTED_CHARACTERS:
        half = len(stem) // 2
        head, (left, right) = spelt(stem[:half]), map(_within, (stem[:half], stem[half:]))
        return alt(left[0], seq(head, right[0])), alt(left[1], seq(head, right[1]))
    leaves = prefixes = NOTHING
    for each in reversed(stem):
        letter = spelt(each)
        leaves, prefixes = alt(_raw_but(each), seq(letter, leaves)), optional(seq(letter, prefixes))
    return leaves, prefixes


@lru_cache(maxsize=1024)
def _raw_but(characters: str) -> Node:
    return chars(subtract(_RAW, ranges_of(characters)))
