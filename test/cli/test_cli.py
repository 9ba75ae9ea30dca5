import json
import re

import jsonschema
import pytest

from grammar_guard.cli import main
from grammar_guard.cli.files import read_items
from grammar_guard.cli.spelling import schema_warnings
from grammar_guard.constraints.forms import Constraint
from grammar_guard.constraints.options import marked
from grammar_guard_kernel import ops
from grammar_guard_kernel.cpu import CpuKernel
from support.client import cases
from support.models import tiny_llama3

SCHEMA = {"type": "object", "properties": {"a": {"items": {"type": "string"}}}, "required": ["a"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
LARK = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"'}
PLAIN = Constraint("json_schema", json.dumps(SCHEMA))
ARGUMENTS = Constraint("json_schema", json.dumps(marked(SCHEMA, tool=True)))


@pytest.mark.slow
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


@pytest.mark.full
def test_check_prints_a_table(tmp_path, capsys):
    (tmp_path / "set.json").write_text('{"type": "array", "uniqueItems": true, "minitems": 1}')
    texts = {
        "regex": r"a<\|eot_id\|>|<\|python_tag\|>",
        "texts": ["a<|eot_id|>", "<|python_tag|>", "a"],
    }
    (tmp_path / "more.jsonl").write_text(json.dumps(texts))
    files = [str(tmp_path / name) for name in ("set.json", "more.jsonl")]
    assert main(["check", "--model", str(tiny_llama3()), "--sample", "2", *files]) == 0
    table = capsys.readouterr().out
    assert "uniqueItems" in table and "2 ok, 1 masked" in table and "2 accepted, 0 refused" in table
    assert 'warning: "minitems" at the root' in table and 'did you mean "minItems"?' in table
    assert {*table.splitlines()[-2:]} <= {"a<|eot_id|>", "<|python_tag|>"}


@pytest.mark.full
def test_check_fails_on_a_wrong_verdict_and_samples_valid_texts(tmp_path, capsys):
    lines = [
        {"regex": "yes|no", "accept": ["yes", "maybe"], "reject": ["no", "never"]},
        {"json_schema": {"multipleOf": 7919, "type": "integer"}, "accept": ["1"], "reject": ["2"]},
        {"response_format": FORMAT, "accept": ['{"a": ["x"]}'], "rejects": ["{}"]},
        {"regex": "<a>.*</answer>"},
    ]
    path = tmp_path / "gate.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    assert main(["check", "--json", "--sample", "5", "--model", str(tiny_llama3()), str(path)]) == 1
    words, numbers, objects, tags = map(json.loads, capsys.readouterr().out.splitlines())
    assert words["error"] == "accept[1] is masked: maybe; reject[0] can be returned: no"
    assert numbers["error"] == "accept[0] fails the final check: 1"
    assert "multipleOf" in numbers["rejections"][0]["reason"]
    assert all(int(text) % 7919 == 0 for text in numbers["samples"])
    assert objects["ok"] and objects["warnings"] == [
        '"rejects" has no effect; did you mean "reject"?'
    ]
    assert [text[-9:] for text in tags["samples"]] == ["</answer>"] * 5
    assert len(set(objects["samples"])) > 2 and len(objects["samples"]) == 5
    for text in objects["samples"]:
        jsonschema.validate(json.loads(text), SCHEMA)


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@pytest.mark.parametrize(
    ("content", "found"),
    [
        (FORMAT, [PLAIN]),
        (FORMAT["json_schema"], [PLAIN]),
        ({"type": "json_schema", "name": "n", "schema": SCHEMA}, [PLAIN]),
        ({"type": "json_object"}, [Constraint("json_schema", '{"type": "object"}')]),
        (TOOL, [ARGUMENTS]),
        (TOOL["function"], [ARGUMENTS]),
        ([TOOL, {"type": "web_search"}, {"name": "g", "input_schema": SCHEMA}], [ARGUMENTS] * 2),
        ({"tools": [{"name": "f", "inputSchema": SCHEMA}]}, [ARGUMENTS]),
        ({"type": "custom", "format": LARK}, [Constraint("ebnf", 'start: "a"')]),
        ({"messages": [], "response_format": FORMAT, "tools": [TOOL]}, [PLAIN, ARGUMENTS]),
        ({"input": "", "text": {"format": {"type": "json_schema", "schema": SCHEMA}}}, [PLAIN]),
        ({"text": "", "sampling_params": {"json_schema": json.dumps(SCHEMA)}}, [PLAIN]),
        ({"custom_id": "1", "body": {"guided_choice": ["a."]}}, [Constraint("regex", r"(?:a\.)")]),
        ({"messages": [], "response_format": {"type": "text"}}, ["it holds no constraint"]),
        ({"type": "json_schema", "name": "n"}, ["the format has no schema"]),
    ],
)
def test_wrappers_are_opened(tmp_path, suffix, content, found):
    path = tmp_path / f"a{suffix}"
    path.write_text(json.dumps(content))
    assert [item.constraint for item in read_items(str(path))] == found


@pytest.mark.parametrize("name", ["schema", "tools", "messages", "parameters", "regex"])
def test_a_schema_is_not_taken_for_a_wrapper(tmp_path, name):
    text = json.dumps({"name": "n", name: SCHEMA, "properties": {name: SCHEMA}})
    (tmp_path / "a.json").write_text(text)
    assert [item.constraint.text for item in read_items(str(tmp_path / "a.json"))] == [text]


def test_misspelt_keywords_are_named():
    wrong = {"min_length": "minLength", "tpye": "type", "require": "required", "ref": "$ref"}
    wrong |= {"propertys": "properties", "max": "maximum", "x-grammar-gaurd": "x-grammar-guard"}
    right = {"title": "", "x-type": 1, "default": {"minlength": 1}, "properties": {"tpye": {}}}
    schema = {"anyOf": [right, {"items": dict.fromkeys(wrong, 1)}]}
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema}}
    for kind, value in (("json_schema", schema), ("structural_tag", tag)):
        warnings = list(schema_warnings(Constraint(kind, json.dumps(value))))
        assert dict(warning.split('"')[1::2] for warning in warnings) == wrong
        assert all("/anyOf/1/items " in warning for warning in warnings)
    assert "any JSON" in next(schema_warnings(Constraint("json_schema", '{"age": "integer"}')))


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"type": "string", "format": "datetime"}, 'did you mean "date-time"?'),
        ({"format": "Date_Time"}, 'did you mean "date-time"?'),
        ({"format": "url"}, 'did you mean "uri"?'),
        ({"type": "array", "maxLength": 3}, 'did you mean "maxItems"?'),
        ({"type": ["integer", "null"], "pattern": "a"}, "the value is no string"),
        ({"type": "string", "then": {}}, 'without "if"'),
        ({"type": "string", "required": True}, "list the key"),
        ({"properties": {"名前です": {}}, "required": ["名前すで"]}, 'did you mean "名前です"?'),
        ({"type": "integer", "format": "timestamp", "minimum": 0}, None),
        ({"type": "string", "format": "password", "additionalProperties": False}, None),
        ({"properties": {"line1": {}}, "required": ["line1", "line2"]}, None),
    ],
)
def test_near_misses_are_named(schema, said):
    warnings = list(schema_warnings(Constraint("json_schema", json.dumps({"items": schema}))))
    assert [said in each and " at /items " in each for each in warnings] == [True] * bool(said)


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
    ("name", "content", "said"),
    [
        ("a.regex", "a|b \n", "whitespace"),
        ("a.gbnf", 'root ::= "e\u0301"', "NFC"),
        ("a.jsonl", '{"json_schema": {"const": "e\u0301"}}', "NFC"),
    ],
)
def test_what_cannot_be_seen_in_a_file_is_warned_of(tmp_path, name, content, said):
    (tmp_path / name).write_text(content, "utf-8")
    (item,) = read_items(str(tmp_path / name))
    assert [said in warning for warning in item.warnings] == [True]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.txt", b"a", "must end in"),
        ("a.regex", b"", "empty"),
        ("a.regex", b"a\n\xe9", "line 2 is not valid utf-8"),
        ("a.jsonl", b"{", "column 2; a record must end on its own line"),
        ("a.jsonl", b"[" * 100_000, "too deeply"),
        ("a.jsonl", b'{"regex": "a", "ebnf": "b"}', "exactly one"),
        ("a.jsonl", b'{"regex": 1}', "must be a string"),
        ("a.jsonl", b'{"regex": "a", "texts": "a"}', "list of strings"),
        ("a.jsonl", b'{"regex": "a", "reject": [1]}', "reject must be a list of strings"),
        ("a.jsonl", b'{"functions": [{}, {}], "accept": ["{}"]}', "needs one constraint"),
    ],
    ids=range(10),
)
def test_a_bad_file_says_why(tmp_path, name, content, problem):
    (tmp_path / name).write_bytes(content)
    (item,) = read_items(str(tmp_path / name))
    assert problem in item.constraint


def test_doctor(capsys):
    assert main(["doctor", "--model", str(tiny_llama3())]) == 0
    output = capsys.readouterr().out
    for section in output.split("\n\n")[:-1]:
        assert len({re.search(r"\S  +", line).end() for line in section.splitlines()}) == 1
    report = " ".join(output.split())
    assert "hook Req.update_finish_state ok" in report and "kernel self-check ok" in report
    assert "token ids 128256 text 128000 end 3" in report


@pytest.mark.parametrize("required", ["off", "on"])
def test_doctor_names_a_function_that_has_changed(required, monkeypatch, capsys):
    monkeypatch.setattr("sglang.srt.managers.req.Req._check_str_based_finish", main)
    monkeypatch.setenv("GRAMMAR_GUARD_REQUIRE_TESTED_SGLANG", required)
    assert main(["doctor"]) == (required == "on")
    report = " ".join(capsys.readouterr().out.split())
    assert "changed sglang.srt.managers.req.Req._check_str_based_finish" in report
    assert report.count(" changed ") == 1


@pytest.mark.parametrize("env", [("GRAMMAR_GUARD", "off"), ("SGLANG_PLUGINS", "another")])
def test_doctor_sees_a_guard_that_would_not_load(env, monkeypatch, capsys):
    monkeypatch.setenv(*env)
    assert main(["doctor"]) == 1
    assert env[0] in capsys.readouterr().out


def test_doctor_warns_of_a_kernel_that_fails_its_check(monkeypatch, capsys):
    monkeypatch.setattr(ops, "_failed", set())
    monkeypatch.setattr(CpuKernel, "screen", lambda *_: 1 / 0)
    assert main(["doctor"]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "kernel torch kernel self-check WARNING" in report and "ZeroDivisionError" in report
