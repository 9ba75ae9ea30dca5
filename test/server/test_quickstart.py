"""`scripts/serve` with its default model: SGLang's own test kits, the examples and the README."""

import json
import re
import subprocess
import sys
import unittest

import pytest
from sglang.test.kits.ebnf_constrained_kit import EBNFConstrainedMixin
from sglang.test.kits.json_constrained_kit import JSONConstrainedMixin
from sglang.test.kits.regex_constrained_kit import RegexConstrainedMixin

from support.client import all_at_once
from support.configurations import ROOT

pytestmark = pytest.mark.server("default")


def test_sglangs_own_kits(server):
    class Kits(
        RegexConstrainedMixin, EBNFConstrainedMixin, JSONConstrainedMixin, unittest.TestCase
    ):
        base_url, model = server.url, "default"

    def run(case):
        case.run(result := unittest.TestResult())
        return [trace for _, trace in result.errors + result.failures]

    # Side by side, since a batch costs this model little more than one request does.
    cases = list(unittest.defaultTestLoader.loadTestsFromTestCase(Kits))
    assert len(cases) >= 20
    assert [trace for traces in all_at_once(run, cases) for trace in traces] == []


def test_the_examples(server):
    printed = {
        "close_in_budget": r"length Story\(text=.*, title=.*\)\n",
        "regex_and_ebnf": r"\d{4}-\d\d-\d\d\n(good|bad), [1-5] stars\n",
        "frontend_dsl": r"(mammal|bird|fish|reptile) -?\d+\n",
    }

    def run(name):
        script = ROOT / f"docs/examples/{name}.py"
        return subprocess.check_output([sys.executable, script, server.url], text=True)

    for pattern, output in zip(printed.values(), all_at_once(run, printed), strict=True):
        assert re.fullmatch(pattern, output), output


def test_the_readmes_first_request(server):
    command = re.search(r"^curl .*?'$", (ROOT / "README.md").read_text(), re.M | re.S)[0]
    command = command.replace("http://127.0.0.1:30000", server.url)
    reply = json.loads(subprocess.check_output(["bash", "-c", command]))
    assert reply["meta_info"]["finish_reason"]["type"] == "stop"
    assert server.log().count("is active as backend xgrammar") == 1
