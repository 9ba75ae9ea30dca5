import dataclasses

import pytest

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.matcher import Engines
from grammar_guard.request.ending import EndRules
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.settings import Settings
from support.vocabularies import toy


class Toy:
    """A dozen tokens, and guards over them."""

    pieces = ("a", "b", "c", "ab", "bc", "(", ")", "()", ",", "<", ">", "e")

    def __init__(self, **settings):
        self.vocab = toy(self.pieces, control=["<c>"], end="<e>")
        self.end = self.vocab.size - 1
        self.settings = dataclasses.replace(Settings(), **settings)
        self.engines = Engines(self.vocab, self.settings)

    def ids(self, *pieces):
        return [self.vocab.pieces.index(piece.encode()) for piece in pieces]

    def compile(self, text):
        constraint = Constraint("ebnf" if "::=" in text else "regex", text)
        return self.engines.compile(self.engines.plan(read(constraint, JsonStyle(), self.settings)))

    def guard(self, text, stop_ids=(), **rules):
        ends = EndRules(self.vocab, {self.end, *stop_ids}, **rules)
        return GuardedMatcher(self.compile(text).matcher, ends, self.settings)

    def names(self, row):
        ids = [token for token in range(self.vocab.size) if int(row[0]) >> token & 1]
        return {self.vocab.pieces[token].decode() for token in ids}


@pytest.fixture(scope="module", params=[256, 0], ids=["reuse", "direct"])
def world(request):
    return Toy(mask_cache_mb=request.param)
