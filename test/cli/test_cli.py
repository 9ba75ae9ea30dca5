import json

import pytest

from grammar_guard.cli import main
from grammar_guard.cli.files import read_items
from grammar_guard.constraints.forms import Constraint
from support.client import cases
from support.models import tiny_llama3


def test_check_gives_every_constraint_case_its_due(tmp_path, capsys):
    shared = cases("constraints")
    groups = ("accept", "accept_any", "reject")
    lines = [case | {"texts": [t for g in groups for t in case.get(g, ())]} for case in shared]
    path = tmp_path / "cases.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    assert main(["check", "--json", "--model", str(tiny_llama3()), str(path)]) == 1
    outcomes = map(json.loads, capsys.readouterr().out.splitlines())
    for case, line, outcome in zip(shared, lines, outcomes, strict=True):
        assert outcome["ok"] is (outcome["error"] is None) is ("refuse" not in case), case["id"]
        passed = {t for t, r in zip(line["texts"], outcome["texts"], strict=True) if r == "ok"}
        assert passed >= set(case.get("accept", ())), case["id"]
        assert passed.isdisjoint(case.get("reject", ())), case["id"]
        assert "accept_any" not in case or passed & set(case["accept_any"]), case["id"]


def test_check_prints_a_table(tmp_path, capsys):
    (tmp_path / "set.json").write_text('{"type": "array", "uniqueItems": true}')
    texts = {
        "regex": r"a<\|eot_id\|>|<\|python_tag\|>",
        "texts": ["a<|eot_id|>", "<|python_tag|>", "a"],
    }
    (tmp_path / "more.jsonl").write_text(json.dumps(texts))
    files = [str(tmp_path / name) for name in ("set.json", "more.jsonl")]
    assert main(["check", "--model", str(tiny_llama3()), *files]) == 0
    table = capsys.readouterr().out
    assert "uniqueItems" in table and "2 ok, 1 masked" in table and "2 accepted, 0 refused" in table


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_are_read_as_editors_save_them(tmp_path, encoding, newline):
    def read(name, text):
        (tmp_path / name).write_text(text, encoding, newline=newline)
        return [item.constraint for item in read_items(str(tmp_path / name))]

    assert read("a.REGEX", "é \n \n") == [Constraint("regex", "é ")]
    assert read("a.gbnf", 'root ::= "é"\n') == [Constraint("ebnf", 'root ::= "é"\n')]
    assert read("a.json", '{"type": "structural_tag"}')[0].kind == "structural_tag"
    lines = '{"json_schema": true}\n\n{"json_schema": "true"}\n'
    assert read("a.jsonl", lines) == [Constraint("json_schema", "true")] * 2


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.txt", b"a", "must end in"),
        ("a.regex", b"", "empty"),
        ("a.regex", b"a\n\xe9", "line 2 is not valid utf-8"),
        ("a.jsonl", b"{", "column 2"),
        ("a.jsonl", b"[" * 100_000, "too deeply"),
        ("a.jsonl", b'{"regex": "a", "ebnf": "b"}', "exactly one"),
        ("a.jsonl", b'{"regex": 1}', "must be a string"),
        ("a.jsonl", b'{"regex": "a", "texts": "a"}', "list of strings"),
    ],
    ids=range(8),
)
def test_a_bad_file_says_why(tmp_path, name, content, problem):
    (tmp_path / name).write_bytes(content)
    (item,) = read_items(str(tmp_path / name))
    assert problem in item.constraint


def test_doctor(capsys):
    assert main(["doctor", "--model", str(tiny_llama3())]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "hook Req.update_finish_state ok" in report and "kernel " in report
    assert "token ids 128256 text 128000 end 3" in report


@pytest.mark.parametrize("env", [("GRAMMAR_GUARD", "off"), ("SGLANG_PLUGINS", "another")])
def test_doctor_sees_a_guard_that_would_not_load(env, monkeypatch, capsys):
    monkeypatch.setenv(*env)
    assert main(["doctor"]) == 1
    assert env[0] in capsys.readouterr().out
