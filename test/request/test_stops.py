import random
import re

import pytest

from grammar_guard.request.stops import StopScanner, trim
from grammar_guard.settings import Settings
from support.vocabularies import toy

PIECES = ["a", "b", ";", "a;", ";;", ";a;", "é".encode()[:1], "é".encode()[1:]]
VOCAB = toy(PIECES)


def scanner(strings=(), regexes=(), keep_stop=False):
    return StopScanner(VOCAB, strings, regexes, regex_window=4, keep_stop=keep_stop)


def text_of(tokens):
    return b"".join(VOCAB.pieces[token] for token in tokens)


@pytest.mark.parametrize("seed", range(40))
def test_every_occurrence_is_found_once_and_can_be_trimmed_at(seed):
    rng = random.Random(seed)
    string, keep = rng.choice([";", ";;", "a;a", "é;"]), rng.random() < 0.5
    tokens = [t for _ in range(12) for t in rng.choice([[0], [1], [2], [3], [4], [5], [6, 7]])]
    stops, length, watching = [], 0, scanner([string], keep_stop=keep)
    while length < len(tokens):
        length += rng.randint(1, 3)
        stops += watching.scan(tokens, length)

    kept = [stop for stop in stops if stop.is_kept]
    stops = [stop for stop in stops if not stop.is_kept]
    text = text_of(tokens).decode()
    places = [place for place in range(len(text)) if text.startswith(string, place)]
    wanted = [text[: place + len(string) * keep] for place in places]
    assert [(text_of(tokens[: s.whole_tokens]) + s.part).decode() for s in stops] == wanted
    assert [stop.from_end is None for stop in stops] == [i == 0 for i in range(len(stops))]
    for stop, left in list(zip(stops, wanted, strict=True))[1:]:
        assert trim(text_of(tokens[: stop.length]).decode(), string, stop.from_end, keep) == left
    trimmed = [trim(text_of(tokens[: s.length]).decode(), string, s.from_end, True) for s in kept]
    assert trimmed == ([] if keep else [left + string for left in wanted])


@pytest.mark.parametrize("seed", range(20))
def test_undecided_means_that_the_text_ends_in_the_start_of_a_string(seed):
    rng = random.Random(seed)
    string = "".join(rng.choices("aab", k=rng.randint(1, 6)))
    tokens, watching = rng.choices([0, 0, 1], k=60), scanner([string], keep_stop=True)
    for length in range(1, len(tokens)):
        text, stops = text_of(tokens[:length]).decode(), watching.scan(tokens, length)
        assert bool(stops) == text.endswith(string)
        assert watching.is_undecided() == any(
            text.endswith(string[:n]) for n in range(1, len(string))
        )


def test_a_long_stop_string_costs_only_what_the_text_has_matched():
    watching = scanner(["a" * 1_000_000])
    assert watching.scan([0] * 50, 50) == [] and watching.is_undecided()
    assert [len(search._borders) for search in watching._searches.values()] == [51]


def test_a_regex_stops_once_at_each_match_and_trims_nothing():
    stops = scanner(regexes=["a[;b]"]).scan([0, 1, 1, 3, 1], 5)
    assert [(stop.length, stop.whole_tokens, stop.part) for stop in stops] == [
        (2, 2, b""),
        (4, 4, b""),
    ]


def test_the_start_of_a_stop_string_is_undecided():
    watching = scanner(["é;"])
    undecided = []
    for length in range(1, 5):
        watching.scan([0, 6, 7, 1], length)
        undecided.append(watching.is_undecided())
    assert undecided == [False, True, True, False]


@pytest.mark.parametrize(
    "regex",
    [
        *(".*b;", "a{2,3}b", "(?i)A[;B]+a", "(ab|;)*;;", r"\bab\b", "^a", "b$", r"b\Z", "é.a"),
        *("(?m)^b;?$", "(?s)a.b", r"[^a]\s\w", r"\Ba;", "a*", "(?a:\\w)(?i:B){2}?", "(a|)+;b"),
    ],
)
def test_a_regular_regex_first_stops_where_python_first_finds_it(regex):
    vocab, rng = toy([*PIECES, "\n", "b\n", "\na"]), random.Random(0)
    for _ in range(60):
        choices = [*([token] for token in (0, 1, 2, 3, 4, 5, 8, 9, 10)), [6, 7]]
        tokens = [token for _ in range(12) for token in rng.choice(choices)]
        watching = StopScanner(vocab, (), [regex], regex_window=99, keep_stop=False)
        texts = (b"".join(vocab.pieces[t] for t in tokens[:n]) for n in range(1, len(tokens) + 1))
        found = [
            n
            for n, text in enumerate(texts, 1)
            if (whole := text.decode(errors="ignore")) and re.search(regex, whole)
        ]
        stops = watching.scan(tokens, len(tokens))
        assert [stop.length for stop in stops[:1]] == found[:1], tokens
        assert not watching._searched


def test_a_regular_regex_keeps_no_more_than_its_own_states():
    watching = scanner(regexes=[".*b;", "(a|aa)+;"])
    assert watching.scan([0] * 20_000, 20_000) == []
    assert all(len(automaton._moves) < 20 for automaton in watching._automata.values())


@pytest.mark.parametrize(("regex", "is_costly"), [(r"(a|aa)+\1;", True), ("a(?=;)", False)])
def test_any_other_regex_is_under_the_requests_budget(regex, is_costly):
    watching = StopScanner(
        VOCAB, (), [regex], regex_window=999, keep_stop=False, settings=Settings()
    )
    stops = watching.scan([0] * 80 + [1, 3], 82)
    assert watching.is_timed and watching.is_over_budget is is_costly
    assert [stop.length for stop in stops] == ([] if is_costly else [82])
