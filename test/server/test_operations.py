"""What an operator relies on: preloading, `/server_info` and the metrics."""

import dataclasses
import json
import re
import uuid

import pytest
import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from grammar_guard.settings import Settings
from support.client import assert_valid, generate, metric
from support.configurations import PRELOADED, ROOT

pytestmark = pytest.mark.server("overlap", "0.5.23")


def test_a_preloaded_schema_never_waits(server):
    assert requests.post(f"{server.url}/flush_cache?timeout=30", timeout=60).ok
    misses = metric(server, "grammar_guard_cache_misses_total")
    params = {"json_schema": json.dumps(json.loads(PRELOADED.read_text()))}
    assert_valid(generate(server, params), params)
    assert metric(server, "grammar_guard_cache_misses_total") == misses


@pytest.mark.server("eagle-tp2")
def test_a_kernel_that_fails_its_check_on_one_rank_is_reported(server):
    info = requests.get(f"{server.url}/server_info", timeout=60).json()["grammar_guard"]
    assert info["kernel_problem"].startswith("rank 1: mask_and_screen differs from the reference")
    assert server.log().count("failed its self-check") == 1


@pytest.mark.server("overlap", "dp2", "dp-attention", "pp2", "0.5.23")
def test_server_info_shows_the_guard(server):
    info = requests.get(f"{server.url}/server_info", timeout=60).json()["grammar_guard"]
    assert info["active"] and re.match(r"\d+\.\d+", info["version"])
    assert info["kernel"] != "torch" and info["kernel_problem"] is None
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


def test_the_dashboard_and_the_alerts_use_only_series_and_labels_that_exist(server):
    folder = ROOT / "docs/monitoring"
    panels = json.loads((folder / "dashboard.json").read_text())["panels"]
    groups = yaml.safe_load((folder / "alerts.yml").read_text())["groups"]
    users = [target for panel in panels for target in panel["targets"]]
    users += [rule for group in groups for rule in group["rules"]]
    generate(server, {"regex": f"a|{uuid.uuid4().hex}"})  # A labelled series needs a first value.
    page = requests.get(f"{server.url}/metrics", timeout=60).text
    labels = {
        s.name: set(s.labels) for f in text_string_to_metric_families(page) for s in f.samples
    }
    for query in (user["expr"] for user in users):
        names = re.findall(r"grammar_guard_\w+", query)
        assert names and set(names) <= labels.keys(), query
        assert set(re.findall(r"(?:by \(|\{)(\w+)", query)) <= labels[names[0]], query


@pytest.mark.server("overlap", "eagle", "grammar-tp2", "dp2", "0.5.23")
def test_a_function_that_differs_from_the_tested_release_is_named(server, request):
    is_changed = request.node.callspec.params["server"] == "eagle"
    name = "sglang.srt.managers.req.Req._check_token_based_finish"
    info = requests.get(f"{server.url}/server_info", timeout=60).json()["grammar_guard"]
    assert info["changed_functions"] == [name] * is_changed
    assert (name in server.log()) == is_changed
