"""Tells Lark from GBNF, and bounds its shape. xgrammar reads it."""

from __future__ import annotations

import re
from collections import defaultdict

from grammar_guard.constraints.limits import check_chain, too_deep
from grammar_guard.constraints.places import line_and_column
from grammar_guard.settings import Settings

_HEAD = r"[?!]?(?P<defined>[\w-]++)(?:\.-?\d++|\[[^\]\n]*+\]|\{[^}\n]*+\}|::_)*+[ \t]*+:(?![:=])"
_OPENING = re.compile(rf"(?:\s|(?:#|//)[^\n]*+)*+(?:%[a-z]|{_HEAD})")
_TOKEN = re.compile(
    rf"""^[ \t]*+{_HEAD}
    | (?P<name>[\w-]++) | (?P<open>[(\[{{]) | (?P<close>[)\]}}])
    | (?:\#|//)[^\n]*+ | "(?:[^"\\\n]|\\.)*+"? | /(?:[^/\\\n]|\\.)*+/?""",
    re.VERBOSE | re.MULTILINE,
)


def is_lark(text: str) -> bool:
    """With no `start` rule it is more likely GBNF with a slip, and gets that dialect's error."""
    return bool(_OPENING.match(text)) and any(
        token["defined"] == "start" for token in _TOKEN.finditer(text)
    )


def check_lark(text: str, settings: Settings) -> None:
    numbers: dict[str, int] = defaultdict(lambda: len(numbers), start=0)
    links = defaultdict(list)
    rule, depth = -1, 0
    for token in _TOKEN.finditer(text):
        if token["defined"]:
            rule = numbers[token["defined"]]
        elif token["name"]:
            links[rule].append(numbers[token["name"]])
        depth = max(0, depth + bool(token["open"]) - bool(token["close"]))
        if depth > settings.max_depth:
            raise too_deep(settings, f" at {line_and_column(text, token.start())}")
    check_chain([links[number] for number in range(len(numbers))], settings)
