"""The choice of a step's width, on made-up clocks."""

import itertools
import random

import numpy as np
import pytest

from grammar_guard.step.costs import Costs, Round
from grammar_guard.step.widths import Chooser, Widths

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
        if drafts := not rest:
            _, width, rest = chooser.choose(chances, clock)
        else:
            rest -= 1
        seconds = cost(requests, width) + drafting * drafts
        clock += seconds * rng.lognormvariate(0, 0.08) * rng.choice([1] * 30 + [3])
        tokens, drafted = tokens + gains[:width].sum(), drafted + drafts
    rates = [gains[:width].sum() / (cost(requests, width) + drafting) for width in widths]
    best = max(*rates, 1 / cost(requests, 1))
    return tokens / (clock - started) / best * 33 / 31, drafted, clock


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("requests", [1, 8, 64, 200])
@pytest.mark.parametrize("rightness", [FORCED, PROSE])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_it_comes_close_to_the_best_width(machine, requests, rightness, on_gpu):
    assert run(Chooser(WIDTHS, on_gpu), MACHINES[machine], requests, rightness, 600)[0] > 0.9


@pytest.mark.parametrize("requests", [128, 256])
def test_a_gpu_that_starts_at_a_full_batch_finds_a_modest_gain(requests):
    chooser = Chooser(WIDTHS, on_gpu=True)
    assert run(chooser, lambda count, width: 1 + count * width / 1500, requests, 0.4, 600)[0] > 0.95


def test_it_follows_a_change_of_the_costs_and_of_the_traffic():
    chooser, clock = Chooser(WIDTHS, on_gpu=False), 0.0
    for machine, rightness in [("bound by compute", PROSE), ("bound by memory", FORCED)] * 2:
        *_, clock = run(chooser, MACHINES[machine], 32, rightness, 1500, clock)
        share, _, clock = run(chooser, MACHINES[machine], 32, rightness, 300, clock)
        assert share > 0.9


def test_few_steps_draft_where_that_does_not_pay():
    assert run(Chooser(WIDTHS, on_gpu=False), MACHINES["bound by compute"], 64, PROSE, 600)[1] < 150


def test_the_cost_of_drafting_and_waiting_counts():
    share, drafted, _ = run(
        Chooser(WIDTHS, on_gpu=False), MACHINES["bound by memory"], 8, 0.15, 900, drafting=0.6
    )
    assert share > 0.85 and drafted < 250


@pytest.mark.parametrize("slow_step", range(6))
@pytest.mark.parametrize("slowdown", [2, 3, 50])
def test_one_slow_step_does_not_put_a_width_out_of_use(slow_step, slowdown):
    steps, machine = itertools.count(), MACHINES["with a knee"]

    def cost(requests, width):
        return machine(requests, width) * (slowdown if next(steps) == slow_step else 1)

    chooser = Chooser(WIDTHS, on_gpu=False)
    *_, clock = run(chooser, cost, 8, FORCED, 30)
    assert run(chooser, machine, 8, FORCED, 200, clock)[0] > 0.85


def test_a_new_batch_size_widens_step_by_step():
    chooser, chances = Chooser(WIDTHS, on_gpu=False), np.tile([0] + [1] * 15, (2, 1))
    assert [chooser.choose(chances, now).width for now in range(8)] == [2, 3, 4, 6, 8, 12, 16, 16]


def test_one_lucky_request_does_not_slow_the_others():
    chooser, clock, chosen = Chooser(WIDTHS, on_gpu=False), 0.0, []
    chances = np.zeros((8, 16))
    chances[0, 1:] = 1
    for _ in range(100):
        _, width, rest = chooser.choose(chances, clock)
        clock += (1 + rest) * (1 + width / 20)
        chosen.append(width)
    assert set(chosen[10:]) == {1}


@pytest.mark.parametrize("pause", [1, 1000])
def test_costs_are_told_from_the_machines_load_and_from_a_pause(pause):
    costs, rng, widths = Costs((1, 2, 4), on_gpu=False), random.Random(0), {1: 1.3, 2: 1.4, 4: 2.4}
    for turn in range(300):
        width, rest = rng.choice([(1, 4), (1, 0), (2, 0), (4, 0)])
        load = (2 + np.sin(turn / 30)) * (pause if turn in (1, 280) else 1)
        costs.record(Round(8, width, rest), load * (widths[width] + rest))
    assert costs.estimate(8, np.zeros(3)) == pytest.approx([*widths.values()], rel=0.05)


def test_what_one_batch_size_costs_is_a_guide_to_the_next():
    costs = Costs((1, 2), on_gpu=False)
    before = costs.estimate(64, np.zeros(2))
    for width in (1, 2) * 20:
        costs.record(Round(32, width, 0), 1)
    after = costs.estimate(64, np.zeros(2))
    assert after[1] / after[0] < 0.9 * before[1] / before[0]


def test_the_cap_on_rows_narrows_the_trees_and_the_graphs():
    widths, sizes = Widths.up_to(8, 256, has_graphs=True), [1, 2, 8, 24, 40, 64, 160, 512]
    assert [widths.for_batch(n)[-1] for n in (1, 32, 33, 65, 129, 512)] == [8, 8, 4, 2, 1, 1]
    assert [widths.batch_sizes(width, sizes)[-1] for width in widths.all] == [512, 160, 64, 40]
    assert Widths((4,), 16).for_batch(100) == (4,)
