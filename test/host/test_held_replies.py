from unittest.mock import Mock

import pytest

from grammar_guard.host.finish import finish_reasons

CHECKED = r"(\w)(?!\1)\w"


@pytest.mark.parametrize(("text", "outcome"), [("ab", "stop"), ("aa", "abort")])
def test_only_the_checked_reply_waits_for_its_check(host, text, outcome):
    checked, other = host.admit(regex=CHECKED), host.admit(regex="..")
    for req in (checked, other):
        assert host.commit(req, [*host.ids(text), host.end])["type"] == "stop"
    assert host.stream(checked, other) == [other.rid]
    assert [reason["type"] for reason in host.wait_for_checks()] == ["stop", outcome]


def test_text_that_a_stop_may_trim_is_not_sent_yet(host):
    req = host.admit(regex="[a-z]+", stop="xy")
    sent = [bool(host.commit(req, host.ids(letter)) or host.stream(req)) for letter in "axb"]
    assert sent == [True, False, True]


def test_nothing_is_sent_after_a_rejected_token(host):
    req = host.admit(regex="a+")
    assert host.commit(req, host.ids("ab")) is None and host.stream(req) == []


@pytest.mark.parametrize(("length", "counted"), [(0, 0), (1, 1)], ids=["handoff", "reply"])
def test_a_reply_is_counted_once_and_a_handoff_never(host, length, counted, monkeypatch):
    monkeypatch.setattr(host.state.metrics, "replies", replies := Mock())
    req = host.admit(regex="a+")
    req.finished_reason = finish_reasons.FINISH_LENGTH(length)
    assert host.stream(req) == host.stream(req) == [req.rid]
    assert replies.labels.call_count == counted
