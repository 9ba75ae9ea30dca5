"""Opening a matcher, and reading its mask."""

import numpy as np

from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.opening import ReplyRules, end_rules


def allowed(matcher, vocab):
    """The ids in the matcher's mask, and whether it is complete."""
    mask = np.full((1, vocab.words), -1, np.int32)
    complete = matcher.fill(mask, 0)
    bits = np.unpackbits(mask.view(np.uint8), bitorder="little")
    return set(np.flatnonzero(bits).tolist()), complete


def guard_of(new_matcher, vocab, settings, ends=None, **rules):
    """A request's matcher. It ends at the vocabulary's end ids unless `ends` says otherwise."""
    rules = ReplyRules(end_rules(vocab) if ends is None else ends, **rules)
    return GuardedMatcher(new_matcher, rules, vocab, settings)
