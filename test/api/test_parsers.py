"""The contract holds for every tool parser and reasoning parser that SGLang registers."""

import json
import random
import re
import subprocess

import jsonschema
import pytest
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser

from grammar_guard.api.tools.syntax import SYNTAXES
from grammar_guard.api.turn import family_of
from support.configurations import ROOT, python_of

DETECTORS = dict(FunctionCallParser.ToolCallParserEnum)
NEEDS_ITS_MODEL = {"ergo", "response_template"}
"""They cannot be made without their model's own tokenizer."""
NO_GRAMMAR = {"muse"}
TOOL_PARSERS = sorted(DETECTORS.keys() - NEEDS_ITS_MODEL)
REASONING_PARSERS = sorted(
    ReasoningParser.DetectorMap.keys() - NEEDS_ITS_MODEL - {"inkling", "muse"}
)
"""Those two name their own model's token ids."""
PAIRED = {"beam", "gpt-oss", "kimi_k3"}
"""A tool parser that goes with the reasoning parser of the same name."""

MARKERS = ["a <think> b </think>", "<tool_call>", "</function>\n</tool_call>", "null", "7", 'é"}']


def object_of(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


SCHEMAS = {
    "get": object_of(city={"enum": ["Oslo"]}),
    "get_all": object_of(
        note={"enum": MARKERS},
        n={"anyOf": [{"type": "integer", "minimum": -5, "maximum": 5}, {"const": "all"}]},
        inner={"$ref": "#/$defs/flag"},
    )
    | {"$defs": {"flag": object_of(on={"type": "boolean"})}},
    "ping": None,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "strict": True, "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
ANSWER = object_of(tip={"enum": MARKERS})
FORMAT = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": ANSWER}}
}
NAMED = {"tool_choice": {"type": "function", "function": {"name": "get_all"}}}
ONLY_PING = {"custom_params": {"grammar_guard_allowed_tools": [{"name": "ping"}]}}
REQUESTS = [  # Each with the tools that may be called, and the least and most calls.
    ({"tool_choice": "required"}, SCHEMAS, 1, 99),
    (NAMED, {"get_all"}, 1, 1),
    ({"tool_choice": "required", "parallel_tool_calls": False} | ONLY_PING, {"ping"}, 1, 1),
    (FORMAT, SCHEMAS, 0, 99),
]


def assert_meets(received, names, least, most):
    assert received.finish == "stop", received
    assert least <= len(received.calls) <= most, received
    for name, arguments in received.decoded_calls:
        assert name in names, received
        jsonschema.validate(arguments, SCHEMAS[name] or {"const": {}})
    if not received.calls:
        jsonschema.validate(json.loads(received.content), ANSWER)


def start(route, thinks=True):
    """The options that make the model think first, if the route has a reasoning parser."""
    detector = route._serving._reasoning_detector
    if detector is None or not thinks:
        return {}
    opening = detector.think_start_token + getattr(detector, "think_start_self_label", "")
    return {"thinks": True, "writes": f"{opening}hm{detector.think_end_token}"}


def ask_both_ways(route, body, seed, **options):
    """The same walk, read whole and as a stream."""
    whole, streamed = (
        route.ask(json.loads(json.dumps(body)), random.Random(seed), stream=stream, **options)
        for stream in (False, True)
    )
    assert whole.finish == "stop", (whole, route.text)
    assert (streamed.finish, streamed.decoded_calls) == (whole.finish, whole.decoded_calls), (
        route.text
    )
    assert streamed.content.strip() == whole.content.strip(), route.text
    return whole


@pytest.mark.parametrize("parser", [None, *sorted({*TOOL_PARSERS} - NO_GRAMMAR)])
def test_a_random_walk_meets_the_contract(route, parser):
    # Beam's own grammar beside a format lets a call go unclosed, and the last check refuses that.
    for number, (body, *contract) in enumerate(REQUESTS[: -1 if parser == "beam" else None]):
        chat = route(parser, parser if parser in PAIRED else None)
        received = ask_both_ways(chat, {"tools": TOOLS} | body, f"{parser} {number}", **start(chat))
        assert_meets(received, *contract)


@pytest.mark.parametrize("parser", sorted(NO_GRAMMAR))
def test_a_parser_with_no_grammar_refuses_strict_tools_by_name(route, parser):
    received = route(parser).ask({"tools": TOOLS, "tool_choice": "required"}, random.Random(0))
    assert received.status == 400 and "[unsupported" in received.error and parser in received.error


ARGUMENTS = {
    "json": '{"city": "Oslo"}',
    "qwen_xml": "<parameter=city>\nOslo\n</parameter>",
    "minimax_xml": '<parameter name="city">Oslo</parameter>',
    "glm_xml": "<arg_key>city</arg_key><arg_value>Oslo</arg_value>",
    "deepseek_xml": '<｜DSML｜parameter name="city" string="true">Oslo</｜DSML｜parameter>',
    "deepseek_v4_1_xml": '<｜DSML｜ parameter name="city" string="true">Oslo</｜DSML｜ parameter>',
    "gemma": '{city:<|"|>Oslo<|"|>}',
    "minimax_m3_xml": "]<]minimax[>[<city>Oslo]<]minimax[>[</city>",
}
NATIVE = [
    (parser, syntax)
    for parser in TOOL_PARSERS
    for syntax in SYNTAXES.get(family_of(DETECTORS[parser]), ())
    if syntax.head is not None
]


def block(syntax):
    text = syntax.opening + syntax.begin + ARGUMENTS[syntax.style] + syntax.end + syntax.closing
    gap = " " if syntax.style == "json" else "\n"
    words = {"NAME": "get", "INDEX": "0", "KEY": "parameters", "~": gap}
    words["^"] = "\n" if syntax.opener.endswith("call>") or "DSML" in syntax.opener else ""
    text = text.replace("}~</tool_call>", "}\n</tool_call>").replace("CALLS]^", "CALLS] ")
    return re.sub("|".join(map(re.escape, words)), lambda word: words[word[0]], text)


@pytest.mark.parametrize(("parser", "syntax"), NATIVE, ids=[parser for parser, _ in NATIVE])
def test_our_syntax_is_the_one_that_sglang_parses(route, parser, syntax):
    stock = FunctionCallParser([Tool(**tool) for tool in TOOLS], parser)
    _, (call,) = stock.parse_non_stream(block(syntax))
    assert (call.name, json.loads(call.parameters)["city"].strip()) == ("get", "Oslo")

    received = ask_both_ways(route(parser), {"tools": TOOLS}, 0, writes=f"So: {block(syntax)}")
    assert received.decoded_calls == [["get", {"city": "Oslo"}]] and received.content == "So:"
    wrong = block(syntax).replace("Oslo", "Rome")
    assert_meets(ask_both_ways(route(parser), {"tools": TOOLS}, 0, writes=wrong), SCHEMAS, 1, 99)


@pytest.mark.parametrize("parser", REASONING_PARSERS)
@pytest.mark.parametrize("thinks", [False, True], ids=["direct", "thinking"])
def test_the_answer_is_what_follows_the_thinking(route, parser, thinks):
    chat = route(parser if parser in PAIRED else "qwen", parser)
    thinks = thinks or parser in ("beam", "k2_horizon")  # They always do.
    for seed, body in enumerate([FORMAT, FORMAT, {"tools": TOOLS} | NAMED]):
        received = ask_both_ways(chat, body, seed, **start(chat, thinks))
        assert_meets(received, SCHEMAS, *[int("tools" in body)] * 2)
        assert received.reasoning == ("hm" if thinks else "")


_LIST_PARSERS = (
    "from sglang.srt.function_call.function_call_parser import FunctionCallParser as Tools;"
    "from sglang.srt.parser.reasoning_parser import ReasoningParser as Reasoning;"
    "print(*Tools.ToolCallParserEnum); print(*Reasoning.DetectorMap)"
)


def documented(flag, release):
    """The names in the table of this flag's parsers, less those that only the other release has."""
    page = (ROOT / "docs/tools.md").read_text()
    rows = page.partition(f"| `{flag}` |")[2].partition("\n\n")[0].splitlines()[2:]
    names = re.findall(r"`([^`]+)`([¹²]?)", "".join(row.split("|")[1] for row in rows))
    return {name for name, mark in names if mark in ("", {"1.0.1": "¹", "0.5.23": "²"}[release])}


def test_the_docs_list_the_parsers_of_this_release():
    assert documented("--tool-call-parser", "1.0.1") == DETECTORS.keys()
    assert documented("--reasoning-parser", "1.0.1") == ReasoningParser.DetectorMap.keys()


@pytest.mark.full
def test_the_docs_list_the_parsers_of_the_older_release():
    listed = subprocess.check_output([python_of("0.5.23"), "-c", _LIST_PARSERS], text=True)
    tools, reasoning = (set(line.split()) for line in listed.splitlines()[-2:])
    assert documented("--tool-call-parser", "0.5.23") == tools
    assert documented("--reasoning-parser", "0.5.23") == reasoning
