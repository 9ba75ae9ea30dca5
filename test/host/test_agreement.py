from dataclasses import replace

import pytest

from grammar_guard.host.agreement import REPORTS, RankReport, first_difference, reports_in

USUAL = RankReport({"GRAMMAR_GUARD_MAX_DEPTH": 128}, {"regex 1": "a.regex"}, None)


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (replace(USUAL, preloaded={"regex 1": "elsewhere.regex"}, kernel_problem="x"), None),
        (
            replace(USUAL, values={"GRAMMAR_GUARD_MAX_DEPTH": 9}),
            "GRAMMAR_GUARD_MAX_DEPTH is 128 on rank 0 and 9 on rank 1",
        ),
        (replace(USUAL, preloaded={}), "a.regex on rank 0 is not on rank 1"),
        (replace(USUAL, preloaded={"regex 2": "a.regex"}), "a.regex on rank 1 is not on rank 0"),
        (None, "rank 1 came up without the guard"),
    ],
)
def test_a_difference_is_named(other, said):
    found = first_difference(reports_in([{REPORTS: [("rank 0", USUAL), ("rank 1", other)]}]))
    assert found is None if said is None else said in found


def test_a_handshake_without_a_report_is_an_unguarded_scheduler():
    handshakes = [{REPORTS: [("rank 0", USUAL)]}, {"status": "ready"}]
    assert "scheduler 1 came up without the guard" in first_difference(reports_in(handshakes))
