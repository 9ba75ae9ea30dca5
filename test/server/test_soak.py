"""A short run of what `scripts/bench soak` sends."""

import pytest

from support.soak import leaks_nothing, soak
from support.traffic import traffic


@pytest.mark.server("overlap", "eagle", "grammar-tp2")
def test_a_few_hundred_mixed_requests(server):
    report = soak(server.url, traffic(300), 32, server)
    assert report.problems == []
    assert report.outcomes["constrained stop"] > 100 and report.workers_killed == 1
    assert report.outcomes["tools stop"] > 5
    assert leaks_nothing(server)
