"""The bound on a step: a costly request is skipped, and later gets the same mask."""

import time

import numpy as np
import pytest
import torch

from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard.step.batch import MaskBuilder
from support.masks import guard_of
from support.schemas import reading_of
from support.vocabularies import vocabulary

CPU, STEP_WORK, ROW_WORK = torch.device("cpu"), 20_000, 2_000


def guards_of(regexes, **settings):
    vocab, settings = vocabulary("smollm2"), Settings(**settings)
    engines = Engines(vocab, settings)
    guards = [
        guard_of(
            engines.compile(engines.plan(reading_of(regex, "regex"))).matcher,
            vocab,
            settings,
            may_wait=True,
        )
        for regex in regexes
    ]
    return guards, MaskBuilder(engines.store), engines.store


def rows_of(mask):
    return [None if number < 0 else mask.pool[number].tolist() for number in mask.numbers]


def test_a_step_spends_a_bounded_amount_and_the_cheap_requests_go_on():
    regexes = [*(f"(?=.*fox{n})(?=.*dog).{{9,99}}" for n in range(6)), "yes|no"]
    (guards, builder, store), (unbounded, other, _) = guards_of(regexes), guards_of(regexes)
    wanted = rows_of(other.decode(unbounded, CPU))
    builder.step_work = STEP_WORK
    mask = builder.decode(guards, CPU)
    assert mask.skipped == list(range(6)) and not mask.failed and rows_of(mask)[6] == wanted[6]
    assert store.work_done < 1.5 * (STEP_WORK + ROW_WORK * len(guards))
    for guard in guards[:6]:
        guard.accept(0)  # What the step sampled with no mask.
        guard.take_back(0)
        slices = []
        while not guard.is_ready:
            slices.append(guard.prepare(store, STEP_WORK))
        assert max(slices) < 4 * STEP_WORK
    assert rows_of(builder.decode(guards, CPU)) == wanted


@pytest.mark.parametrize("engine", ["automaton", "xgrammar"])
def test_a_rank_that_did_not_skip_drops_the_same_tokens(engine):
    (guard,), builder, store = guards_of(["ab+"], engine=engine)
    a, b = (vocabulary("smollm2").spell(letter)[0] for letter in (b"a", b"b"))
    guard.accept(a)
    wanted = rows_of(builder.decode([guard], CPU))
    for dropped in ([b, b], [a, b], [b, a], [b, *guard.rules.ends.ids]):
        for token in dropped:
            guard.accept(token)
            builder.decode([guard], CPU)
        guard.take_back(1)
        guard.prepare(store, STEP_WORK)
        assert (guard.tokens, guard.error, guard.end, guard.is_ready) == ([a], None, None, True)
        assert rows_of(builder.decode([guard], CPU)) == wanted


def test_another_engines_masks_are_bounded_by_their_time():
    guards, builder, store = guards_of(["a+"] * 2, engine="xgrammar")
    vocab = vocabulary("smollm2")

    class Slow:
        row = np.full(vocab.words, -1, np.int32)

        def fill(self):
            until = time.thread_time() + 0.02
            while time.thread_time() < until:
                pass

        def accept(self, token):
            return True

        def rollback(self, count):
            pass

        def is_complete(self):
            return False

    guards.insert(
        1, guard_of(lambda: store.engine_matcher(Slow()), vocab, Settings(), may_wait=True)
    )
    builder.step_work = STEP_WORK
    assert not builder.decode(guards, CPU).skipped
    for guard in guards:
        guard.accept(*vocab.spell(b"a"))
    mask = builder.decode(guards, CPU)
    assert mask.skipped == [1] and np.all(mask.numbers[[0, 2]].numpy() >= 0)
