"""Writes the tables from which the matcher's fuzzer starts: `seeds.py FOLDER`."""

import sys
from pathlib import Path

from grammar_guard.constraints.ir import Grammar, Repeat, Seq, Token
from grammar_guard.matcher.table import plan_table
from grammar_guard.matcher.tokens import Spellings
from support.schemas import reading_of
from support.vocabularies import toy

VOCAB = toy([bytes([byte]) for byte in range(256)], control=["<c>"], end="<e>")
OBJECT = {
    "type": "object",
    "properties": {"a": {"enum": ["x", "xy", "z"]}, "ab": {"type": "boolean"}, "c": {"$ref": "#"}},
    "required": ["ab"],
}
CONSTRAINTS = [
    ("regex", r"[a-c]{2,9}(é|[你-好]+)?<c>"),
    ("regex", r"(?=.*a)(?=.*b)[ab ]{3,8}"),
    ("regex", r"([a-z]+ ?){3}"),
    ("regex", r'"([^"\\]|\\["n])*"'),
    ("ebnf", 'root ::= root "+" b | b\nb ::= "a"? root "x" | [0-9] | ""'),
    ("ebnf", 'root ::= [^<] root | "<" [a-z ]* | root root'),
    ("ebnf", 'root ::= all "0"\nall[max_tokens=6] ::= (word ",")*\nword[max_tokens=2] ::= [ab]+'),
    ("regex", r"x[a-c ]{40,90}"),
    ("regex", r"(?=.*ab)[a-c]{0,200}"),
    ("ebnf", 'root ::= root "+" root | root "x" root | "(" root ")" | [0-9]'),
    ("json_schema", {"anyOf": [{"type": "string", "maxLength": n} for n in (50, 60)]}),
    (
        "json_schema",
        {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 3},
    ),
    ("json_schema", OBJECT | {"required": ["a", "ab"], "x-grammar-guard": {"key_order": "any"}}),
    ("json_schema", OBJECT),
    ("json_schema", OBJECT | {"minProperties": 2, "x-grammar-guard": {"key_order": "any"}}),
    ("json_schema", OBJECT | {"additionalProperties": {"type": "null"}}),
    ("json_schema", {"type": "array", "items": {"enum": [1, 1.5, "a"]}, "uniqueItems": True}),
    ("json_schema", {"type": "array", "items": {"type": "string"}, "uniqueItems": True}),
    ("json_schema", {"items": {"minLength": 2, "x-grammar-guard": {"quote": True}}}),
    ("json_schema", {"items": {"maxLength": 5, "x-grammar-guard": {"excludes": ["ab", "é"]}}}),
    ("json_schema", {"pattern": "^[a-c]+$", "x-grammar-guard": {"excludes": ["ab", "cc"]}}),
    ("ebnf", 'start: S "x"\nS: %regex {"substring_chunks": ["a", "ab", "é", "b"]}'),
]
TOKENS = Seq((Token(("<c>",)), Repeat(Token(("a",), negated=True), 0, 3), Token(("<e>",))))

if __name__ == "__main__":
    grammars = [reading_of(constraint, kind).form for kind, constraint in CONSTRAINTS]
    for index, grammar in enumerate([*grammars, Grammar((TOKENS,))]):
        Path(sys.argv[1], f"seed-{index}").write_bytes(plan_table(grammar, Spellings(VOCAB)).table)
