"""The cases of grammars.jsonl: Lark, tag styles and the final check."""

import json
from pathlib import Path

import pytest

from support.schemas import Served, reading_of

LINES = (Path(__file__).parents[1] / "cases/grammars.jsonl").read_text("utf-8").splitlines()


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["id"])
def test_case(case):
    kind = next(kind for kind in ("ebnf", "structural_tag", "json_schema") if kind in case)
    served = Served(reading_of(case[kind], kind))
    assert {served.verdict(text) for text in case["accept"]} == {"ok"}
    assert {served.verdict(text) for text in case["reject"]} == {"masked"}
