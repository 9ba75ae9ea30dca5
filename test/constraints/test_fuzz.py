import pytest

from support.fuzzing import READERS, fuzz


@pytest.mark.parametrize("reader", READERS)
def test_any_input_gives_a_grammar_or_a_typed_refusal(reader):
    assert 20 < sum(fuzz(reader, seed) for seed in range(300)) < 280
