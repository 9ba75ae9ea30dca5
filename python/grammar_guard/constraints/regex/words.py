"""Finds the parts of a regex that only look for some words, which `Scanned` can then exclude.

Their automata are small, but written as nodes they are far too large.
"""

from __future__ import annotations

from grammar_guard import limits
from grammar_guard.constraints import walk
from grammar_guard.constraints.automata.lookaround import Looks
from grammar_guard.constraints.build import ANY_TEXT, complement, ranges_of, repeat, seq, subtract
from grammar_guard.constraints.ir import Alt, Chars, Node, Ref, Repeat, Scanned, Seq
from grammar_guard.constraints.regex.translate import few_strings

_LINE_BREAKS = ranges_of("\n\r\u2028\u2029")


def words_in(node: Node, any_run: bool = False) -> frozenset[str] | None:
    """The words, if the node matches just the texts that hold one of them.

    With `any_run`, `.*` counts as any text and may be left out at the end, so it may match fewer.
    """
    if isinstance(node, Alt):
        parts = [words_in(option, any_run) for option in node.options]
        return None if None in parts else frozenset().union(*filter(None, parts))
    items = list(node.items if isinstance(node, Seq) else (node,))
    is_padding = _is_run if any_run else lambda item: item == ANY_TEXT
    if not is_padding(items[0]) or not (any_run or items[-1] == ANY_TEXT):
        return None
    for end in (0, -1):
        while items and is_padding(items[end]):
            del items[end]
    return _words(seq(*items))


def without_words(node: Node, looks: Looks) -> tuple[Node, Node] | None:
    """Splits `(?!.*(a|b))rest` or `((?!a|b).)*` into the rest, and text without the words."""
    match node:
        case Seq((Ref(rule), *rest)) if looks[rule].negated and not looks[rule].behind:
            words, left = words_in(looks[rule].body, any_run=True), seq(*rest)
        case Repeat(Seq((Ref(rule), Chars() as any_)), low, high):
            is_test = looks[rule].negated and not looks[rule].behind
            words, left = _words(looks[rule].body) if is_test else None, repeat(any_, low, high)
        case _:
            return None
    return (left, Scanned(words)) if words else None


def _words(node: Node) -> frozenset[str] | None:
    found = None if walk.refs(node) else few_strings(node, limits.PATTERN_WORDS)
    return frozenset(found) if found and "" not in found else None


def _is_run(node: Node) -> bool:
    """`.*`, with or without line breaks."""
    match node:
        case Repeat(Chars(ranges), 0, None):
            return not subtract(complement(ranges), _LINE_BREAKS)
    return False
