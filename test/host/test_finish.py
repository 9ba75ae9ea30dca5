import pytest

from grammar_guard.errors import Cause
from grammar_guard.host import finish
from grammar_guard.step.faults import Fault


def write(host, req, text, at_once):
    """As under speculation, or one token for each step."""
    tokens = [*host.ids(text), host.end]
    for step in [tokens] if at_once else ([token] for token in tokens):
        if reason := host.commit(req, step):
            return reason
    return None


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    ("params", "writes", "kept", "matched"),
    [
        ({"regex": "12( [a-z]+)?", "stop": " "}, "12 ab", "12 ", " "),
        ({"regex": "a;b(;c+)?", "stop": ";"}, "a;b;c", "a;b;", ";"),
        ({"regex": "a;b;(c;)*", "stop": ";"}, "a;b;c;", "a;b;", ";"),
        ({"regex": "a;b;c*", "stop": ";", "no_stop_trim": True}, "a;b;c", "a;b;", ";"),
        ({"regex": "x END y( END z)?", "stop": " END"}, "x END y END z", "x END y END", " END"),
        (
            {"regex": "x END y( END z)?", "stop_regex": " END"},
            "x END y END z",
            "x END y END",
            " END",
        ),
        ({"regex": r"(one\n)+", "stop": "\n"}, "one\none\n", "one\n", "\n"),
        ({"regex": "1a2b*", "stop_regex": r"\d"}, "1a2b", "1a2", r"\d"),
        ({"regex": r"\d\.\d+", "stop_token_ids": [ord(".")]}, "1.5.5", "1.5.", ord(".")),
    ],
)
def test_a_stop_counts_only_where_the_reply_is_complete(
    host, params, writes, kept, matched, at_once
):
    req = host.admit(**params)
    reason = write(host, req, writes, at_once)
    assert (reason["type"], reason["matched"], host.text(req)) == ("stop", matched, kept)


def test_tokens_past_the_limit_do_not_complete_a_reply(host):
    req = host.admit(regex="aaaa", max_new_tokens=3)
    assert write(host, req, "aaaa", at_once=True)["type"] == "length" and host.text(req) == "aaa"


@pytest.mark.parametrize("params", [{"regex": "a+"}, {}], ids=["constrained", "plain"])
@pytest.mark.parametrize("bad", [-1, 10**6])
def test_a_bad_id_ends_the_reply_before_it(host, params, bad):
    req = host.admit(**params)
    reason = host.commit(req, [ord("a"), bad, ord("a")])
    assert (reason["status_code"], host.text(req)) == (500, "a")
    assert "bad_token_id" in reason["message"] and req.skip_radix_cache_insert


@pytest.mark.parametrize(("offset", "outcome"), [(0, "abort"), (1, "abort"), (2, "stop")])
def test_a_fault_counts_only_up_to_the_end(host, offset, outcome, monkeypatch):
    req = host.admit(regex="a")
    monkeypatch.setattr(host.state, "faults", {req: Fault(offset, Cause.BAD_LOGITS)})
    assert host.commit(req, [ord("a"), host.end, 0])["type"] == outcome


def test_an_end_token_in_an_incomplete_reply_is_no_stop(host):
    reason = write(host, host.admit(regex="ab"), "a", at_once=True)
    assert reason["status_code"] == 500 and "rejected_token" in reason["message"]


def test_a_refusal_is_concluded_before_any_token(host):
    """As disaggregation does, on both sides."""
    req = host.admit(regex="(")
    finish.update_finish_state(type(req).update_finish_state, req)
    assert "[invalid_constraint in regex]" in req.finished_reason.message


def test_an_abort_is_concluded_before_any_token(host):
    req = host.admit(regex="a")
    req.set_finish_with_abort("Aborted")
    finish.update_finish_state(type(req).update_finish_state, req)
    assert req.finished_reason.message == "Aborted"


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    ("params", "kept", "matched"),
    [
        ({"stop_regex": r".*\d"}, "ab1", r".*\d"),
        ({"stop_regex": "b1"}, "ab1", "b1"),
        ({"stop_regex": r"\d", "max_new_tokens": 3}, "ab1", r"\d"),
        ({"stop_regex": r"\d", "stop": "1"}, "ab1", "1"),
        ({"stop_regex": r"\d", "stop_token_ids": [ord("b")]}, "ab", ord("b")),
        ({"stop_regex": r"\d\d"}, "ab1c2<eos>", 258),
    ],
)
def test_a_plain_requests_stop_regex_keeps_sglangs_order(host, params, kept, matched, at_once):
    req = host.admit(**params)
    assert req.sampling_params.stop_regex_strs == []
    reason = write(host, req, "ab1c2", at_once)
    assert (reason["matched"], host.text(req)) == (matched, kept)
