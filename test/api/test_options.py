"""The report, quotes and forbidden phrases, wherever a request or the server asks for them."""

import asyncio
import json
import random

import numpy as np
import pytest
from sglang.srt.managers.io_struct import GenerateReqInput
from sglang.srt.runtime_context import get_context

from grammar_guard.api import report
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.matcher import Engines
from grammar_guard.request.report import EVIDENCE, Evidence
from grammar_guard.sandbox.jobs import Trial, WorkerContext
from grammar_guard.settings import Settings
from support.schemas import BYTES, reading_of

KEYWORD = "x-grammar-guard"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def loose_tool(**options):
    words = {"type": "array", "items": {"type": "string", KEYWORD: options}}
    parameters = {"type": "object", "properties": {"q": words}}
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


CALLS = {
    "qwen": '<tool_call>\n{"name": "f", "arguments": {"q": ["%s"]}}\n</tool_call>',
    "qwen3_coder": '<tool_call>\n<function=f>\n<parameter=q>\n["%s"]\n</parameter>\n'
    "</function>\n</tool_call>",
}


@both_ways
@pytest.mark.parametrize("parser", CALLS)
@pytest.mark.parametrize("option", [{"quote": True}, {"excludes": ["red"]}], ids=str)
def test_an_option_for_strings_holds_in_a_tool_that_is_not_strict(route, option, parser, stream):
    def ask(text):
        body, writes = {"tools": [loose_tool(**option)]}, CALLS[parser] % text
        return route(parser).ask(body, random.Random(0), writes, stream=stream, prompt="a green é")

    assert ask("green é").decoded_calls == [["f", {"q": ["green é"]}]]
    assert ask("a red").decoded_calls[0][1]["q"][0] != "a red"


@both_ways
def test_a_quote_that_no_mask_would_hold_is_an_error(route, stream):
    def error(parser, writes):
        body = {"tools": [loose_tool(quote=True)]}
        return route(parser).ask(body, random.Random(0), writes, stream=stream).error

    assert "[unsupported in tools] quote" in error("pythonic", '[f(q=["x"])]')
    bare = (CALLS["qwen3_coder"] % "x").removeprefix("<tool_call>\n")
    assert "[final_check in tools]" in error("qwen3_coder", bare)


def test_a_tool_that_is_not_strict_may_ask_for_the_report(route):
    chat = route("qwen")
    for asks in (False, True):
        chat.ask({"tools": [loose_tool(report=asks)]}, random.Random(0), "Hi")
        assert reading_of(chat.params["structural_tag"], "structural_tag").report == asks


def test_a_setting_turns_the_report_on_unless_a_schema_says_no(monkeypatch):
    monkeypatch.setenv("GRAMMAR_GUARD_REPORT", "on")
    settings = Settings.from_env()
    context = WorkerContext(BYTES, settings, Engines(BYTES, settings))
    declines = json.dumps({KEYWORD: {"report": False}})
    given = [("regex", "a"), ("json_schema", "{}"), ("json_schema", declines)]
    trials = [Trial(Constraint(*each), JsonStyle())(context) for each in given]
    assert [each.reports for each in trials] == [True, True, False]


def preferring(**params):
    return get_context().override_server_args(preferred_sampling_params=params)


def test_the_report_on_a_constraint_that_the_server_prefers(route):
    measured = np.array([[0, 0.5, 0]], np.float32)
    evidence = Evidence("regex", False, b"a", np.array([1], np.int32), measured)

    async def generate(manager, request):
        yield {"meta_info": {"finish_reason": {"type": "stop", EVIDENCE: evidence.packed()}}}

    async def first():
        return await anext(report.generate_request(generate, None, GenerateReqInput("Hi")))

    with preferring(regex="a"):
        meta = asyncio.run(first())["meta_info"]
    assert meta["finish_reason"] == {"type": "stop"}
    assert meta["grammar_guard"]["fields"][""]["allowed"] == 0.5


def test_options_join_what_the_server_prefers(route):
    request = GenerateReqInput("Hi", sampling_params={"bad_words": ["x"]})
    options = {KEYWORD: {"quote": True, "report": True}}
    with preferring(json_schema={"type": "string"}, custom_params=options):
        request.normalize_batch_and_arguments()
    params = request.sampling_params
    assert params["custom_params"][KEYWORD] == {"report": True}
    assert reading_of(params["json_schema"]).stated[0].quote


@pytest.mark.parametrize("writes", ["7", CALLS["qwen"] % "x"])
def test_tools_join_a_schema_that_the_server_prefers(route, writes):
    chat = route("qwen")
    with preferring(json_schema='{"const": 7}'):
        received = chat.ask({"tools": [loose_tool()]}, random.Random(0), writes)
    assert chat.params["json_schema"] is None
    assert (received.content, len(received.calls)) == (("7", 0) if writes == "7" else ("", 1))
