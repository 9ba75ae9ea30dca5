"""The choice of a step's width, on made-up clocks."""

import random

import numpy as np
import pytest

from grammar_guard.step.widths import RESTING, Chooser, Costs, Step, Widths

WIDTHS = Widths.up_to(16, 512, has_graphs=False)
FORCED, PROSE = 0.75, 0.08
"""The chance that a draft is right, if the one before it is."""

MACHINES = {
    "bound by memory": lambda requests, width: 1 + requests * width / 400,
    "bound by compute": lambda requests, width: 1 + requests * width / 10,
    "with a knee": lambda requests, width: max(1, requests * width / 128),
}


def run(chooser, cost, requests, rightness, steps, clock=0.0, drafting=0.0):
    """Tokens a second, over the best fixed width's; the steps that drafted; and the clock."""
    rng, started, tokens, rest, drafted = random.Random(0), clock, 0, 0, 0
    widths = WIDTHS.for_batch(requests)
    gains = rightness ** np.arange(widths[-1])
    chances = np.tile([0, *gains[1:]], (requests, 1))
    for _ in range(steps):
        width, rest = (RESTING, rest - 1) if rest else chooser.choose(chances)
        chooser.costs.begin(Step(clock, requests, width))
        seconds = cost(requests, width or 1) + drafting * (width != RESTING)
        clock += seconds * rng.lognormvariate(0, 0.08) * rng.choice([1] * 30 + [3])
        tokens, drafted = tokens + gains[: width or 1].sum(), drafted + (width != RESTING)
    rates = [gains[:width].sum() / (cost(requests, width) + drafting) for width in widths]
    best = max(*rates, 1 / cost(requests, 1))
    return tokens / (clock - started) / best * 33 / 31, drafted, clock


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("requests", [1, 8, 64, 200])
@pytest.mark.parametrize("rightness", [FORCED, PROSE])
def test_it_comes_close_to_the_best_width(machine, requests, rightness):
    assert run(Chooser(WIDTHS), MACHINES[machine], requests, rightness, 600)[0] > 0.9


def test_it_follows_a_change_of_the_costs_and_of_the_traffic():
    chooser, clock = Chooser(WIDTHS), 0.0
    for machine, rightness in [("bound by compute", PROSE), ("bound by memory", FORCED)] * 2:
        *_, clock = run(chooser, MACHINES[machine], 32, rightness, 1500, clock)
        share, _, clock = run(chooser, MACHINES[machine], 32, rightness, 300, clock)
        assert share > 0.9


def test_few_steps_draft_where_that_does_not_pay():
    assert run(Chooser(WIDTHS), MACHINES["bound by compute"], 64, PROSE, 600)[1] < 100


def test_the_cost_of_drafting_and_waiting_counts():
    share, drafted, _ = run(
        Chooser(WIDTHS), MACHINES["bound by memory"], 8, 0.15, 900, drafting=0.6
    )
    assert share > 0.85 and drafted < 250


def test_a_resting_step_is_not_blamed_for_the_one_before():
    costs = Costs()
    for started, width in [(0, 2), (3, 1), (5, RESTING), (5.1, RESTING)]:
        costs.begin(Step(started, 4, width))
    costs.interrupt()
    for started, width in [(50, 2), (53, 2)]:
        costs.begin(Step(started, 4, width))
    assert costs.relative(4, (RESTING, 1, 2)).tolist() == [1, 1, 1.5]


def test_the_cap_on_rows_narrows_the_trees_and_the_graphs():
    widths, sizes = Widths.up_to(8, 256, has_graphs=True), [1, 2, 8, 24, 40, 64, 160, 512]
    assert [widths.for_batch(n)[-1] for n in (1, 32, 33, 65, 129, 512)] == [8, 8, 4, 2, 1, 1]
    assert [widths.batch_sizes(width, sizes)[-1] for width in widths.all] == [512, 160, 64, 40]
    assert Widths((4,), 16).for_batch(100) == (4,)
