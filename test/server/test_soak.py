"""A short run of what `scripts/bench soak` sends."""

import pytest

from support.configurations import DEFAULT_TIER, TOPOLOGIES
from support.soak import leaks_nothing, soak
from support.traffic import is_routable, traffic


@pytest.mark.server(*DEFAULT_TIER)
def test_a_few_hundred_mixed_requests(server):
    report = soak(server.url, traffic(300), 32, server)
    assert report.problems == []
    assert report.outcomes["constrained stop"] > 100 and report.workers_killed == 1
    assert report.outcomes["tools stop"] > 5
    assert leaks_nothing(server)


@pytest.mark.server(*TOPOLOGIES)
def test_a_hundred_on_each_topology(server):
    report = soak(server.url, filter(is_routable, traffic(120)), 16, server)
    assert report.problems == [] and report.outcomes["constrained stop"] > 20
    assert leaks_nothing(server)
