"""Asks a steered model on any chat route, and judges what the client received.

A case is a line of `cases/replies.jsonl`. `faults/guard_steering.py` makes the model follow it.
"""

import contextlib
import json
import re
from dataclasses import dataclass, field

import jsonschema
import requests

from support.client import stream_events

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
OLLAMA = "/api/chat"
_TOKENS = 150


@dataclass
class Received:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    """Each a name, and the arguments as JSON text."""
    finish: str | None = None
    """`stop` for any normal finish, `length`, or None after an error."""
    error: str = ""
    status: int = 200
    report: dict | None = None
    items: list = field(default_factory=list)
    """On `/v1/responses`, the calls as they were sent."""

    @property
    def decoded_calls(self):
        return [[name, json.loads(arguments)] for name, arguments in self.calls]


def script(writes):
    """The user message that makes the model write this text, or these separately tokenized ones."""
    return f"⟦{json.dumps([writes] if isinstance(writes, str) else writes)}⟧"


@contextlib.contextmanager
def parsers(server, tools, reasoning=None):
    """Changes the server's tool parser. By default only `qwen3_coder` keeps a reasoning parser."""
    reasoning = tools == "qwen3_coder" if reasoning is None else reasoning

    def use(**params):
        for part in server.parts:
            requests.post(f"{part.url}/use_parsers", params=params).raise_for_status()

    use(tools=tools, reasoning=reasoning)
    try:
        yield
    finally:
        use()


def check_case(server, case, stream):
    with parsers(server, case["server"]):
        received = ask_case(server, case, stream)
    assert any(meets(received, wanted) for wanted in case["expect"]), received


def ask_case(server, case, stream):
    return ask(server, case["writes"], case["body"], case.get("path", CHAT), stream)


def ask(server, writes, body, path=CHAT, stream=False):
    hidden = script(writes).replace(" ", "\\u0020")  # So that the script cannot be quoted.
    content = hidden if '"quote": true' in json.dumps(body) else script(writes)
    messages = [{"role": "user", "content": content}, *body.get("messages", ())]
    if path == RESPONSES:
        model = requests.get(f"{server.url}/v1/models", timeout=60).json()["data"][0]["id"]
        usual = {"model": model, "temperature": 0, "max_output_tokens": _TOKENS}
        body = usual | {"input": messages} | body
    elif path == OLLAMA:
        options = {"temperature": 0, "num_predict": _TOKENS}
        body = {"model": "default", "options": options} | body | {"messages": messages}
    else:
        usual = {"model": "default", "temperature": 0, "max_tokens": _TOKENS}
        body = usual | body | {"messages": messages}
    response = requests.post(server.url + path, json=body | {"stream": stream}, timeout=300)
    if not response.ok:
        return Received(error=response.text, status=response.status_code)
    if path == OLLAMA:
        return read_events(path, map(json.loads, response.iter_lines()))
    return read_events(path, stream_events(response) if stream else [response.json()])


def read_events(path, events):
    """What a client makes of a stream's events, or of a whole reply as its only event."""
    received = Received()
    read = {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages, OLLAMA: _ollama}[path]
    for event in events:
        if error := event.get("error") or event.get("response", {}).get("error"):
            received.error, received.finish = json.dumps(error), None
            break
        read(received, event)
        for holder in (event, event.get("response") or {}, *event.get("choices", ())):
            received.report = holder.get("grammar_guard", received.report)
    return received


def meets(received, wanted):
    """Whether the reply is one entry of a case's `expect`."""
    if wanted.get("error"):
        return bool(received.error)
    if received.finish != ("length" if wanted.get("length") else "stop"):
        return False
    try:
        if "calls" in wanted:  # As text, since `True == 1`.
            return _canonical(received.decoded_calls) == _canonical(wanted["calls"])
        if "one_call_of" in wanted:
            ((name, arguments),) = received.decoded_calls
            schema = wanted["one_call_of"].get(name, False)
            return jsonschema.Draft202012Validator(schema).is_valid(arguments)
        if received.calls:
            return False
        if "regex" in wanted:
            return re.fullmatch(wanted["regex"], received.content) is not None
        value = json.loads(received.content)
    except ValueError:
        return False
    if "json" in wanted:
        return _canonical(value) == _canonical(wanted["json"])
    return jsonschema.Draft202012Validator(wanted["schema"]).is_valid(value)


def _canonical(value):
    return json.dumps(value, sort_keys=True)


def _chat(received, event):
    for choice in event["choices"]:
        message = choice.get("message") or choice["delta"]
        received.content += message.get("content") or ""
        received.reasoning += message.get("reasoning_content") or ""
        for call in message.get("tool_calls") or ():
            if name := call["function"].get("name"):
                received.calls.append([name, ""])
            received.calls[call["index"]][1] += call["function"].get("arguments") or ""
        if reason := choice["finish_reason"]:
            normal = "tool_calls" if received.calls else "stop"
            received.finish = {"stop": "stop despite calls", normal: "stop"}.get(reason, reason)


def _responses(received, event):
    if event.get("type") == "response.output_item.done":
        items = [event["item"]]
    else:
        items = event.get("output", ())
    for item in items:
        texts = "".join(part["text"] for part in item.get("content") or ())
        if item["type"] == "message":
            received.content += texts
        elif item["type"] == "reasoning":
            received.reasoning += texts
        else:
            received.items.append(item)
            is_custom = item["type"] == "custom_tool_call"
            arguments = json.dumps(item["input"]) if is_custom else item["arguments"]
            received.calls.append([item["name"], arguments])
    status = event.get("response", event).get("status")
    received.finish = {"completed": "stop", "incomplete": "length"}.get(status)


def _messages(received, event):
    whole = event["type"] == "message"
    blocks = event["content"] if whole else [event.get("content_block") or event.get("delta", {})]
    for block in blocks:
        received.content += block.get("text", "")
        received.reasoning += block.get("thinking", "")
        if block.get("type") == "tool_use":
            received.calls.append([block["name"], json.dumps(block["input"]) if whole else ""])
        elif "partial_json" in block:
            received.calls[-1][1] += block["partial_json"]
    if reason := (event if whole else event.get("delta", {})).get("stop_reason"):
        received.finish = "length" if reason == "max_tokens" else "stop"


def _ollama(received, event):
    received.content += event["message"]["content"]
    received.finish = event.get("done_reason")
