import pickle
import subprocess
import sys

import pytest

from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.errors import GuardError
from grammar_guard.matcher import Engines
from grammar_guard.sandbox.jobs import Check, Trial, WorkerContext
from grammar_guard.settings import Settings
from grammar_guard.vocab import Vocabulary
from support.vocabularies import NAMES, load, toy, vocabulary

TEXT = " Zoë's  café\n\t数据 😀 \0 12345"


@pytest.mark.parametrize("name", NAMES)
def test_pieces_are_what_the_tokenizer_decodes_after_a_prompt(name):
    tokenizer, vocab = load(name), vocabulary(name, 40)
    prompt = tokenizer.encode("Say:")
    spelled = vocab.spell(TEXT.encode())
    assert all(map(vocab.is_text, spelled))
    assert tokenizer.decode(prompt + spelled) == tokenizer.decode(prompt) + TEXT


@pytest.mark.parametrize("name", NAMES)
def test_no_text_token_is_dropped_from_a_reply(name):
    tokenizer, vocab = load(name), vocabulary(name, 40)
    ids = [token for token in tokenizer.added_tokens_decoder if vocab.is_text(token)]
    assert tokenizer.decode(ids, skip_special_tokens=True) == tokenizer.decode(ids)
    assert vocab.padding == set(range(len(tokenizer), len(tokenizer) + 40))
    assert vocab.end_ids == {tokenizer.eos_token_id}
    assert sum(vocab.summary().values()) == vocab.size


def test_llama3():
    vocab = vocabulary("llama3", 40)
    assert vocab.control == set(range(128000, 128256))
    assert 128255 in vocab.reserved and 128007 not in vocab.reserved
    assert vocab.pieces[128007] == b"<|end_header_id|>"
    assert vocab.words == 4010


def test_a_model_may_have_fewer_ids_than_its_tokenizer():
    vocab = Vocabulary.from_tokenizer(load("gpt2"), 50000, [13, 60000])
    assert (vocab.size, vocab.end_ids, vocab.control) == (50000, {13}, set())
    assert not any(map(vocab.is_text, (13, -1, 50000)))


def test_placeholders_are_control_even_if_not_flagged():
    placeholders = ["<unused12>", "<SPECIAL_20>", "[control_8]", "<｜place▁holder▁no▁3｜>"]
    vocab = toy([*placeholders, "<h1>", "<tool_call>", "[1]", "reserved"])
    assert vocab.reserved == {0, 1, 2, 3}
    assert [token for token in range(vocab.size) if vocab.is_text(token)] == [4, 5, 6, 7]


def test_sglangs_own_tokenizers():
    import xgrammar

    class Special:
        all_special_ids = (1,)
        additional_stop_token_ids = frozenset({3})

        def init_xgrammar(self):
            pieces = [b"a", b"<sep>", b"<eos>", b"<eom>", b"<|xg_special_token_0|>"]
            return xgrammar.TokenizerInfo(pieces, stop_token_ids=[2]), None

    vocab = Vocabulary.from_tokenizer(Special(), 6, ())
    assert (vocab.control, vocab.end_ids, vocab.padding) == ({1}, {2, 3}, {4, 5})


def test_a_tool_call_in_ergos_control_tokens_passes_its_final_check(tmp_path):
    import sentencepiece
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.ergo_detector import ErgoDetector
    from sglang.srt.tokenizer.ergo_tokenizer import ErgoTokenizer

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a call of a tool"]),
        model_prefix=tmp_path / "ergo",
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=True,
        pad_id=3,
        control_symbols=[f"<ctrl{number}>" for number in (0, 1, 2, 3, 4, 100)],
        minloglevel=2,
    )
    tokenizer = ErgoTokenizer(str(tmp_path / "ergo.model"))
    vocab, marks = (
        Vocabulary.from_tokenizer(tokenizer, len(tokenizer), ()),
        tokenizer.control_protocol,
    )
    schema = {"properties": {"p": {"type": "string", "format": "regex"}}, "type": "object"}
    tool = Tool(function={"name": "f", "parameters": schema, "strict": True})
    tag = ErgoDetector(tokenizer).get_structural_tag([tool], "required").model_dump_json()
    context = WorkerContext(vocab, Settings(), Engines(vocab, Settings()))
    check = Trial(Constraint("structural_tag", tag), JsonStyle())(context).check

    def final_check(pattern):
        call = b'{"name":"f","arguments":{"p":"%s"}}' % pattern
        reply = vocab.pieces[marks.function_open_id] + call + vocab.pieces[marks.function_close_id]
        Check(check, reply)(context)

    final_check(b"a")
    with pytest.raises(GuardError, match="format"):
        final_check(b"(")


def test_a_folder_with_a_config_and_no_tokenizer_has_no_vocabulary(tmp_path):
    from grammar_guard.host.model import load_tokenizer

    (tmp_path / "config.json").write_text('{"model_type": "qwen2"}')
    with pytest.raises((ValueError, RuntimeError), match="tokenizer"):
        load_tokenizer(str(tmp_path))


def test_spelling_backs_up_and_uses_no_control_token():
    vocab = toy(["ab", "a", "bc"], control=["abc"])
    assert vocab.spell(b"abc") == [1, 2]
    assert vocab.spell(b"") == []
    with pytest.raises(ValueError, match="offset 2"):
        vocab.spell(b"abd")


def test_it_unpickles_without_torch():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).size, 'torch' in sys.modules)"
    data = pickle.dumps(toy(["a"]))
    assert subprocess.check_output([sys.executable, "-c", code], input=data).split() == [
        b"2",
        b"False",
    ]
