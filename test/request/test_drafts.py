"""The drafter of `--speculative-algorithm GRAMMAR`, with no server."""

import functools
import json
import random

import numpy as np
import pytest

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard.step.drafts import Drafts, Running, Trees
from support import vocabularies
from support.masks import guard_of


def record(required=True, **properties):
    schema = {"type": "object", "properties": properties}
    return json.dumps(schema | {"required": list(properties) * required})


STRING = {"type": "string"}
PERSON = record(name=STRING, age={"type": "integer"})


@functools.cache
def engines_of(name):
    vocab = vocabularies.vocabulary(name)
    return vocab, Engines(vocab, Settings())


class World:
    """A new drafter, which has seen no reply."""

    def __init__(self, name="smollm2", chains=False):
        self.vocab, self.engines = engines_of(name)
        self.encode = functools.partial(vocabularies.load(name).encode, add_special_tokens=False)
        self.drafts, self.chains = Drafts(self.engines.store), chains

    def request(self, constraint, output="", prompt="Go.\n", kind="json_schema", **settings):
        guard, settings = None, Settings(**settings)
        if constraint is not None:
            plan = self.engines.plan(read(Constraint(kind, constraint), JsonStyle(), settings))
            guard = guard_of(self.engines.compile(plan).matcher, self.vocab, settings)
        request = Running(object(), self.encode(prompt), [], [], guard)
        self.write(request, self.encode(output))
        return request

    def write(self, request, tokens):
        for token in tokens:
            request.output.append(token)
            if request.guard is not None:
                request.guard.accept(token)

    def paths(self, request, width=8):
        """The tokens that lead to each draft."""
        trees, paths = Trees.of_roots([request], width), [[]]
        self.chances = self.drafts.grow(trees, [request], self.chains)[0, 1:]
        for node in np.flatnonzero(trees.parents[0] >= 0):
            paths.append([*paths[trees.parents[0, node]], int(trees.tokens[0, node])])
        return paths[1:]

    def corrected(self, request, tokens, first_child=None, next_sibling=None):
        """A head's drafts, by default a chain, and which of them were reviewed."""
        first_child = first_child or [*range(1, len(tokens) + 1), -1]
        blank = [0] * len(first_child)
        parts = [[0, *tokens], first_child, next_sibling or [-1] * len(blank), blank]
        trees = np.array(parts)[:, None].copy()
        self.drafts.correct([request], trees)
        return trees[0, 0, 1:].tolist(), trees[3, 0, 1:].tolist()

    def texts(self, request, width=8):
        spell = self.vocab.pieces.__getitem__
        return [b"".join(map(spell, path)).decode() for path in self.paths(request, width)]

    def passes(self, request, text):
        """The forward passes in which a model would write the text and its end token."""
        tokens, count = self.encode(text), 1
        self.write(request, tokens[:1])
        while len(request.output) <= len(tokens):
            rest = tokens[len(request.output) :]
            right = max((len(p) for p in self.paths(request) if p == rest[: len(p)]), default=0)
            self.write(request, [*rest, *self.vocab.end_ids][: right + 1])
            count += 1
        return count


@pytest.mark.parametrize("name", ["llama3", "smollm2"])
@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":")}], ids=str)
def test_forced_text_is_spelt_as_the_tokenizer_spells_it(name, style):
    value = {"shipping_address": {"zipCode": 1234567, "e-mail": ["ann@x.org", "Zürich 2"]}, "": []}
    world, text = World(name), json.dumps(value, ensure_ascii=False, **style)
    request = world.request("root ::= " + json.dumps(text, ensure_ascii=False), kind="ebnf")
    tokens = world.encode(text)
    world.write(request, tokens[:1])
    assert max(world.paths(request, 64), key=len) == tokens[1:]


@pytest.mark.parametrize(
    ("kind", "constraint"),
    [
        ("json_schema", PERSON),
        ("json_schema", record(False, a={"enum": ["x", "xy", 1]}, ab={"format": "date"} | STRING)),
        ("json_schema", '{"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": true}'),
        ("json_schema", "{}"),
        ("regex", r"(ab|\d{1,3}é){2,9}[ \n]x?"),
        ("ebnf", 'root ::= "(" root ")" | root ", " root | "leaf"'),
    ],
)
@pytest.mark.parametrize("chains", [False, True])
def test_every_draft_is_legal_and_the_matcher_stays(kind, constraint, chains):
    world, rng, drafted = World(chains=chains), random.Random(0), 0
    mask = np.zeros((1, world.vocab.words), np.int32)
    for _ in range(6):
        request = world.request(constraint, prompt='{"name": "ab 12é", "a": [1, (x)]}\n', kind=kind)
        matcher = request.guard.matcher
        for _ in range(25):
            paths = world.paths(request)
            assert matcher.length == len(request.output)
            assert len(set(map(tuple, paths))) == len(paths) <= 7
            assert not chains or [len(path) for path in paths] == list(range(1, len(paths) + 1))
            for path in paths:
                assert all(map(matcher.accept, path))
                matcher.rollback(len(path))
            drafted += len(paths)
            matcher.fill(mask, 0)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
            if not len(allowed):
                break
            follows = paths and rng.random() < 0.7
            world.write(request, rng.choice(paths) if follows else [int(rng.choice(allowed))])
    assert drafted > 30


def test_a_draft_crosses_from_a_string_into_the_next_key():
    world = World()
    assert '", "age": ' in world.texts(world.request(PERSON, '{"name": "Ann'))


@pytest.mark.parametrize(
    ("start", "wanted"),
    [
        ('{"name":"Ann', '","age":'),
        ('{\n    "name": "Ann', '",\n    "age": '),
        ('{\n\t"name": "Ann", "age": 31', "}"),
        ('{\n  "name": "Ann",\n  "age": 31', "\n}"),
    ],
)
def test_whitespace_is_the_replys_own(start, wanted):
    world = World()
    assert wanted in world.texts(world.request(PERSON, start))


@pytest.mark.parametrize("order", ["declared", "loose", "any"])
def test_the_likeliest_key_is_the_next_declared(order):
    world, schema = World(), record(False, zeta=STRING, mu=STRING, omega=STRING, alpha=STRING)
    request = world.request(schema, '{"mu": "x", "', key_order=order)
    assert world.texts(request, 2) == ["omega"]


def test_a_value_is_copied_from_prose_and_then_closed():
    world = World()
    prompt = "We met Wolfgang Amadeus Kowalczyk. He was late."
    request = world.request(PERSON, '{"name": "Wolf', prompt)
    assert 'gang Amadeus Kowalczyk", "age":' in world.texts(request, 24)


def test_a_plain_request_is_drafted_from_its_own_text():
    world = World()
    request = world.request(None, "Again: the quick brown", "the quick brown fox jumps over it")
    assert " fox jumps over it" in world.texts(request)


def test_a_grammars_choices_and_whitespace_are_remembered():
    world = World()
    colours = {"enum": ["red", "green", "blue", "cyan", "black", "white"]}
    schema = record(False, first=colours, second=colours, third=colours, fourth=colours)
    text = json.dumps({"second": "white", "fourth": "cyan"}, indent=3)
    counts = [world.passes(world.request(schema), text) for _ in range(30)]
    assert counts[-1] <= 4 < counts[0] - 2


def test_no_text_crosses_requests():
    world, schema = World(), json.dumps({"type": "object", "additionalProperties": STRING})
    starts = ['{"', '{"pass', '{"password": "', '{"password": "correct']

    def drafts():
        return [world.texts(world.request(schema, start), 32) for start in starts]

    world.passes(world.request(schema), '{"other": "text"}')  # It shows the whitespace.
    before = drafts()
    for _ in range(3):
        world.passes(world.request(schema), '{"password": "correct horse battery"}')
    assert drafts() == before


def test_pending_tokens_are_read_once():
    world = World()
    whole = world.request(None, "one two three four, and one two")
    last = whole.output[-2:]
    late = Running(object(), whole.prompt, whole.output[:-2], last, None)
    wanted = world.paths(whole)
    assert world.paths(late) == wanted != []
    assert world.paths(late._replace(output=whole.output, pending=[])) == wanted


def test_a_failure_costs_one_request_its_drafts(caplog):
    world = World()
    batch = [world.request(PERSON, '{"'), world.request(PERSON, '{"')]
    batch[0].guard.handle = 10**9
    for _ in range(2):
        trees = Trees.of_roots(batch, 4)
        world.drafts.grow(trees, batch, False)
        assert trees.parents.tolist() == [[-1, -1, -1, -1], [-1, 0, 1, 2]]
    assert caplog.text.count("1 requests go on without drafts") == 1


def test_unused_nodes_become_a_chain_with_no_siblings():
    trees = Trees(np.array([[[5, 6, 7, 0, 0, 0]], [[-1, 0, 0, -1, -1, -1]]]))
    padded = trees.padded(5)
    assert padded.parents.tolist() == [[-1, 0, 0, 2, 3]]
    above = ["".join(map(str, np.flatnonzero(row))) for row in padded.ancestry()[0]]
    assert above == ["0", "01", "02", "023", "0234"]
    assert trees.padded(2).are_chains() and not padded.are_chains()


def tag(**parts):
    return json.dumps({"type": "structural_tag", "format": parts})


CALL = {
    "type": "tag",
    "begin": "<|python_tag|>",
    "content": {"type": "json_schema", "json_schema": json.loads(record(n={"const": 1}))},
    "end": "<|end_header_id|>",
}


@pytest.mark.parametrize(
    ("kind", "constraint", "start", "rest"),
    [
        ("structural_tag", tag(**CALL), '<|python_tag|>{"n":', " 1}<|end_header_id|>"),
        ("regex", r"Calling:<\|python_tag\|>go", "Calling", ":<|python_tag|>go"),
        (
            "ebnf",
            'root ::= "a" Token(128010) "b" Token(128007)',
            "a",
            "<|python_tag|>b<|end_header_id|>",
        ),
        (
            "structural_tag",
            tag(type="triggered_tags", triggers=["<|python_tag|>"], tags=[CALL]),
            '<|python_tag|>{"n": 1}<|end_header_id|>',
            '<|python_tag|>{"n": 1}',
        ),
        (None, None, "<|python_tag|>one two<|end_header_id|>, one", " two<|end_header_id|>"),
    ],
)
def test_control_tokens_are_drafted(kind, constraint, start, rest):
    world = World("llama3")
    assert world.encode(rest) in world.paths(world.request(constraint, start, kind=kind), 32)


def test_an_added_token_is_drafted_whole():
    vocab = vocabularies.toy([*"</call>{}x", "</", "call", "</call>"])
    engines = Engines(vocab, Settings())
    plan = engines.plan(read(Constraint("regex", r"x\{\}</call>x"), JsonStyle(), Settings()))
    guard = guard_of(engines.compile(plan).matcher, vocab, Settings())
    guard.accept(first := vocab.spell(b"x")[0])
    trees = Trees.of_roots(batch := [Running(1, [first], [first], [], guard)], 5)
    Drafts(engines.store).grow(trees, batch, True)
    assert [vocab.pieces[token] for token in trees.tokens[0, 1:]] == [b"{", b"}", b"</call>", b"x"]


def test_chances_follow_how_often_such_drafts_were_right():
    world, prompt = World(), "the quick brown fox jumps.\n"

    def chance_of_fox(then):
        request = world.request(None, "the quick brown", prompt)
        assert world.texts(request)[0] == " fox"
        chance = world.chances[0]
        world.write(request, world.encode(then))
        world.paths(request)
        return chance

    misled = [chance_of_fox(" bear") for _ in range(30)]
    assert misled[-1] < misled[0] / 3
    assert [chance_of_fox(" fox jumps. And") for _ in range(100)][-1] > 0.6


def test_a_chain_that_goes_wrong_counts_as_one_mistake():
    world, text = World(), "alpha beta gamma delta epsilon zeta eta theta"
    for _ in range(10):
        request = world.request(text, "alpha", kind="regex")
        world.paths(request)
        sure = world.chances[0]
        world.write(request, [*world.encode(" beta gamma delta"), *world.encode(" ")])
        world.paths(request)
    assert sure > 0.7


def test_forced_drafts_are_sure_and_an_ended_reply_has_none():
    world = World()
    request = world.request("alpha beta gamma", "alpha", kind="regex")
    assert world.texts(request) == [" beta", " beta gamma"]
    assert world.chances.tolist() == pytest.approx([1, 1, 0, 0, 0, 0, 0])
    world.write(request, [*world.encode(" beta gamma"), *world.vocab.end_ids])
    world.paths(request)
    assert not world.chances.any()


def test_a_heads_illegal_draft_is_replaced_and_ours_go_on():
    world = World()
    request = world.request(PERSON, '{"name": "Ann", "')
    tokens, reviewed = world.corrected(request, world.encode("years of life"))
    assert (tokens, reviewed) == (world.encode('age": '), [1, 1, 1])


def test_a_heads_legal_draft_stays_where_the_grammar_is_not_sure():
    world = World()
    request, drafts = world.request(PERSON, '{"name": "'), world.encode("Ann Lee")
    assert world.corrected(request, drafts)[0] == drafts
    assert world.corrected(world.request(None, "one two one"), drafts) == (drafts, [0, 0])


def test_a_legal_but_unusual_spelling_of_forced_text_is_replaced():
    world = World()
    request = world.request("alpha beta gamma", "alpha", kind="regex")
    assert world.corrected(request, world.encode(" b"))[0] == world.encode(" beta")


def test_in_a_heads_tree_siblings_stay_distinct():
    world = World()
    request, (age, x, y) = (
        world.request(PERSON, '{"name": "Ann", "'),
        map(world.encode, ("age", "x", "y")),
    )
    links = [1, -1, 3, -1], [-1, 2, -1, -1]
    assert world.corrected(request, [*x, *age, *y], *links)[0] == x + age + world.encode('":')
    assert world.corrected(request, [*x, *y, *y], *links)[0] == age + y + y


def test_whether_a_draft_is_reviewed_does_not_depend_on_its_own_token():
    world, rng = World(), random.Random(0)
    tokens = world.encode('{"name": "Wolfgang K", "age": 31}')
    for length in range(1, len(tokens)):
        request = world.request(PERSON, prompt="Wolfgang Kowalczyk")
        world.write(request, tokens[: length - 1])
        tried = [tokens[length], *rng.sample(range(world.vocab.size), 5), -1, 10**9]
        assert len({world.corrected(request, [tokens[length - 1], t])[1][1] for t in tried}) == 1
