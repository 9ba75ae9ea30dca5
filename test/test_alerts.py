"""promtool runs docs/monitoring/alerts.test.yml. These tests see that it leaves nothing out."""

import re

import yaml

from grammar_guard.errors import Cause
from support.configurations import ROOT

FOLDER = ROOT / "docs/monitoring"
GROUPS = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
RULES = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"]}


def test_each_alert_is_tested_both_firing_and_quiet():
    tests = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    tested = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert tested == {(name, fires) for name in RULES for fires in (True, False)}


def test_the_alert_for_faults_names_the_causes_that_are_the_servers():
    pattern = re.search(r'cause=~"(.*?)"', RULES["GrammarGuardServerFaults"])[1]
    named = {cause for cause in Cause if re.fullmatch(pattern, cause.value)}
    assert named == {cause for cause in Cause if cause.status >= 500}
