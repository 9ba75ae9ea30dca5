"""The calls that SGLang's prefill/decode disaggregation makes on `req.grammar`."""

from grammar_guard.constraints.forms import Constraint
from grammar_guard.host.grammar import RequestGrammar

REGEX = "a(b|c)?|,"


def new_grammar(world):
    return RequestGrammar(world.guard(REGEX), Constraint("regex", REGEX))


def allowed(world, grammar):
    mask = grammar.allocate_vocab_mask(world.vocab.size, 1, "cpu")
    grammar.fill_vocab_mask(mask, 0)
    return world.names(mask[0])


def test_current_token_tells_decode_whether_the_prefills_token_was_given(world):
    grammar, (a,) = new_grammar(world), world.ids("a")
    assert grammar.current_token is None
    grammar.accept_token(a)
    assert grammar.current_token == a
    assert allowed(world, grammar) == {"b", "c", "<e>"}


def test_a_requeued_prefill_starts_again(world):
    grammar = new_grammar(world)
    at_the_start = allowed(world, grammar)
    for token in (*world.ids(","), world.end):
        grammar.accept_token(token)
    assert grammar.is_terminated()
    grammar.rollback(2)
    assert grammar.current_token is None and not grammar.is_terminated()
    assert allowed(world, grammar) == at_the_start == {"a", "ab", ","}


def test_a_token_that_the_finish_check_has_fed_is_not_taken_twice(world):
    grammar, (a,) = new_grammar(world), world.ids("a")
    grammar.guard.accept(a)
    grammar.accept_token(a)
    assert grammar.guard.tokens == [a] and grammar.guard.error is None


def test_an_illegal_token_from_the_prefill_server_raises_nothing(world):
    grammar = new_grammar(world)
    grammar.accept_token(*world.ids("c"))
    world.engines.store.flush()
    assert grammar.guard.error.cause.value == "rejected_token"
    assert len(allowed(world, grammar)) == world.vocab.size
