import numpy as np
import pytest

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.matcher import Engines
from grammar_guard.request.opening import Beginning
from grammar_guard.request.stops import StopScanner
from grammar_guard.settings import Settings
from support.masks import guard_of
from support.vocabularies import toy

VOCAB = toy([chr(code) for code in (9, 10, 13, *range(32, 127))])
SCHEMA = '{"type": "object", "additionalProperties": {"type": ["string", "array", "integer"]}}'
STYLES = [JsonStyle(), JsonStyle(any_whitespace=False), JsonStyle(max_whitespace=1)]


@pytest.fixture(scope="module", params=STYLES, ids=["any", "fixed", "short"])
def compiled(request):
    engines = Engines(VOCAB, Settings())
    reading = read(Constraint("json_schema", SCHEMA), request.param, Settings())
    return engines.compile(engines.plan(reading))


def goes_on(compiled, beginning, rest):
    guard = guard_of(compiled.matcher, VOCAB, Settings(), beginning=Beginning(json=beginning))
    while not guard.is_ready:
        guard.prepare(compiled.store)
    matcher = guard.matcher
    return all(map(matcher.accept, VOCAB.spell(rest.encode()))) and matcher.is_complete()


@pytest.mark.parametrize(
    ("beginning", "rest"),
    [
        ("{", "}"),
        ('\n{\r\n\t\t"a"  :\n[ 1 ,\n\n 2', "]}"),
        ('{"a":1,"b":"x  , \\" :  y', '"}'),
        ('{"a": "x"\n  ', "}"),
        ('{"a": "\\', 'n"}'),
        ('{"a": 1}', ""),
    ],
)
def test_json_goes_on_whatever_its_whitespace(compiled, beginning, rest):
    assert goes_on(compiled, beginning, rest)


@pytest.mark.parametrize("beginning", ["[1", '{"a": 1 2', '{"a": tr', "{{", '{"é'])
def test_what_does_not_fit_leaves_the_matcher_at_its_start(compiled, beginning):
    assert goes_on(compiled, beginning, "{}")


def test_whitespace_after_a_number_ends_it(compiled):
    assert not goes_on(compiled, '{"a": 1 ', "2}")


def test_a_restart_goes_back_to_the_beginning_and_forgets_the_stops(world):
    stops = StopScanner(world.vocab, ["bc"], [], regex_window=1, keep_stop=False)
    grammar = RequestGrammar(world.guard("ab?"), Constraint("regex", "ab?"), stops=stops)
    for token in world.ids("a", "b"):
        grammar.accept_token(token)
    stops.scan(grammar.guard.tokens, 2)
    grammar.restart()
    grammar.guard.fill(mask := np.zeros((1, 1), np.int32), 0)
    assert world.names(mask[0]) == {"a", "ab"} and not stops.is_undecided()
