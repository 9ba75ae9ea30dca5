import dataclasses

import pytest

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.matcher import Engines
from grammar_guard.request.opening import end_rules
from grammar_guard.settings import Settings
from support.masks import guard_of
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
        ends = end_rules(self.vocab, stop_ids, **rules)
        return guard_of(self.compile(text).matcher, self.vocab, self.settings, ends)

    def names(self, row):
        ids = [token for token in range(self.vocab.size) if int(row[0]) >> token & 1]
        return {self.vocab.pieces[token].decode() for token in ids}


@pytest.fixture(scope="module", params=[256, 0], ids=["reuse", "direct"])
def world(request):
    return Toy(mask_cache_mb=request.param)
