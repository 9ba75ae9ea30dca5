"""Valid requests of which a batch once stalled its neighbours. `LOADS[name](i)` is the i-th."""

import functools
import json

from support.client import cases

_CASES = {case["id"]: case["json_schema"] for case in cases("steps")}
_DASHES, _OPEN = 3597, 7  # Llama 3's ids for 64 dashes, and for `(`.
KEYS = [
    f"{first}_{second}"
    for first in "abcdefghij"
    for second in ("name", "size", "kind", "date", "note", "rank", "code", "city", "path", "unit")
]
ANY_ORDER = {
    "type": "object",
    "properties": {key: {"type": "string"} for key in KEYS},
    "required": KEYS,
    "x-grammar-guard": {"close_in_budget": True, "key_order": "any"},
}
EXPRESSION = 'root ::= e\ne ::= e "+" e | e "*" e | "(" e ")" | [0-9]'
# Its parses multiply along a random text of `a` and `b`.
AMBIGUOUS = 'root ::= "a" root "b" root "a" | [ab] root "a" root "b" | "b" root "b" | ""'


def _schema(schema, tokens, **params):
    return {"json_schema": json.dumps(schema), "max_new_tokens": tokens} | params


@functools.cache
def _long_beginning():
    return {"grammar_guard_beginning": json.dumps(["some words"] * 28_600)[:-1]}


def cheap(_):
    return {"regex": "( [a-z]+)+", "max_new_tokens": 200, "ignore_eos": True}


LOADS = {
    "counted-strings": lambda i: _schema(
        {"type": "string", "maxLength": 40_000 + 15_000 * i}, 500, logit_bias={_DASHES: 11}
    ),
    "own-patterns": lambda i: _schema(
        {"type": "string", "maxLength": 8000, "pattern": f'^[^"{i}]*$'}, 200
    ),
    "ambiguous-sums": lambda _: {
        "ebnf": EXPRESSION,
        "max_new_tokens": 500,
        "ignore_eos": True,
        "logit_bias": {_OPEN: -5},
    },
    "closing-numbers": lambda _: _schema(_CASES["close-number-set"], 80),
    "closing-integers": lambda i: _schema(
        _CASES["close-integer-set-8"] | {"minItems": 5 + i % 20}, 200
    ),
    "closing-strings": lambda _: _schema(_CASES["close-string-set-30"], 200),
    "closing-100-keys": lambda _: _schema(ANY_ORDER, 600),
    "closing-long-branch": lambda _: _schema(_CASES["close-optional-long-branch"], 100),
    "anyof-200": lambda _: _schema(_CASES["anyof-200-counted-strings"], 100),
    "own-lookaheads": lambda i: {
        "regex": f"(?=.*fox{i})(?=.*dog)(?=.*cat).{{20,200}}",
        "max_new_tokens": 20,
    },
    "long-beginning": lambda _: _schema(
        {"type": "array", "items": {"type": "string"}}, 20, custom_params=_long_beginning()
    ),
    "stop-regex": lambda i: {
        **({"regex": ".*"} if i % 2 else {}),
        "stop_regex": ".*END",
        "max_new_tokens": 260,
        "ignore_eos": True,
        "logit_bias": {_DASHES: 100},
    },
}
