"""What an operator relies on: preloading, `/server_info` and the metrics."""

import dataclasses
import json
import re

import pytest
import requests

from grammar_guard.settings import Settings
from support.client import assert_valid, generate, metric
from support.configurations import PRELOADED

pytestmark = pytest.mark.server("overlap", "0.5.23")


def test_a_preloaded_schema_never_waits(server):
    assert requests.post(f"{server.url}/flush_cache?timeout=30", timeout=60).ok
    misses = metric(server, "grammar_guard_cache_misses_total")
    params = {"json_schema": json.dumps(json.loads(PRELOADED.read_text()))}
    assert_valid(generate(server, params), params)
    assert metric(server, "grammar_guard_cache_misses_total") == misses


def test_server_info_shows_the_guard(server):
    info = requests.get(f"{server.url}/server_info", timeout=60).json()["grammar_guard"]
    assert info["active"] and re.match(r"\d+\.\d+", info["version"])
    assert info["settings"].keys() == dataclasses.asdict(Settings()).keys()
    assert info["settings"]["preload"] == str(PRELOADED)


def test_replies_are_counted_once_by_finish_reason(server):
    def counts():
        reasons = ("stop", "length", "abort")
        return [metric(server, "grammar_guard_replies_total", finish_reason=r) for r in reasons]

    before = counts()
    server.generate(text="Hi", sampling_params={"regex": "yes|no", "n": 2})
    generate(server, {"regex": r"(\w)x(?!\1)-"}, stream=True)
    generate(server, {"regex": "( [a-z]+){50}", "max_new_tokens": 2}, stream=True)
    generate(server, {"regex": r"(\w)x(?!\1)\w", "logit_bias": {64: 100}, "temperature": 0})
    generate(server, {"max_new_tokens": 2})
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [3, 1, 1]
