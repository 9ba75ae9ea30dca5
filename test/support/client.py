"""Requests to a real server, and an independent judge of the replies."""

import contextlib
import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import jsonschema
import requests

FAULT_ENV = {"PYTHONPATH": str(Path(__file__).with_name("faults"))}
"""For a server or a sandbox that is to obey `fault_id` and the marks in `faults/`."""


def cases(name):
    lines = (Path(__file__).parent.parent / "cases" / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def fault_id(kind, after=0, rank="all"):
    return f"fault/{kind}/{after}/{rank}/{uuid.uuid4().hex}"


@dataclass
class Reply:
    status: int
    """Of the response or, for a stream, of its in-band error."""
    text: str = ""
    ids: list = field(default_factory=list)
    finish: str | None = None
    error: str = ""
    meta: dict = field(default_factory=dict)
    events: int = 1


def generate(server, params, text="Answer:", **body):
    response = server.generate(text=text, sampling_params=params, **body)
    if not response.ok:
        return Reply(response.status_code, error=response.text)
    events = list(stream_events(response)) if body.get("stream") else [response.json()]
    last = events[-1]
    if "error" in last:
        return Reply(last["error"]["code"], error=last["error"]["message"], events=len(events))
    reason = last["meta_info"]["finish_reason"]
    return Reply(
        reason.get("status_code") or 200,
        last.get("text", ""),
        last["output_ids"],
        reason["type"],
        reason.get("message", ""),
        last["meta_info"],
        len(events),
    )


def stream_events(response):
    for line in response.iter_lines():
        if line.startswith(b"data: {"):
            yield json.loads(line[6:])


def all_at_once(call, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def abort(server, rid):
    requests.post(f"{server.url}/abort_request", json={"rid": rid}, timeout=60)


@contextlib.contextmanager
def neighbour(server, **params):
    """Keeps a request running in the batch during the block, and checks that it came to no harm."""
    rid = uuid.uuid4().hex
    params = {"max_new_tokens": 600, "ignore_eos": True, "top_p": 0.9} | params
    with server.generate(text="Once", sampling_params=params, stream=True, rid=rid) as response:
        events = stream_events(response)
        first = next(events)
        with ThreadPoolExecutor(1) as pool:
            rest = pool.submit(lambda: [first, *events][-1])
            try:
                yield
            finally:
                abort(server.parts[-1], rid)
            reason = rest.result()["meta_info"]["finish_reason"]
    assert reason["type"] in ("abort", "length") and not reason.get("status_code"), reason


def satisfies(text, params, matches=None):
    """For EBNF and tags, `matches` is a regex of the same language."""
    if "json_schema" in params:
        validator = jsonschema.Draft202012Validator(json.loads(params["json_schema"]))
        try:
            return validator.is_valid(json.loads(text))
        except ValueError:
            return False
    return re.fullmatch(matches or params["regex"], text) is not None


def assert_valid(reply, params, matches=None):
    assert (reply.status, reply.finish) == (200, "stop"), reply
    assert satisfies(reply.text, params, matches), reply


def metric(server, name, **labels):
    """The sum of the series with these labels."""
    from prometheus_client.parser import text_string_to_metric_families

    pages = [requests.get(f"{part.url}/metrics", timeout=60).text for part in server.parts]
    return sum(
        sample.value
        for page in pages
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
