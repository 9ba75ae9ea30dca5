import pytest

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.ir import Text
from grammar_guard.constraints.spelled import Words
from grammar_guard.constraints.walk import postorder
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support.masks import allowed
from support.vocabularies import toy

WORDS = Words(["<|en|>", "<|es|>", "<|fr|>", "<|pad|>", "[INST]"])


def reading_of(text):
    return read(Constraint("ebnf" if "::=" in text else "regex", text), JsonStyle(), Settings())


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        (r"a<<\|en\|>\[INST\]b", "<|en|> [INST]"),
        (r"<\|(en|fr|de)\|>", "<|en|> <|fr|>"),
        (r"<\|e(n|s)\|>", "<|en|> <|es|>"),
        (r"(<\|en|<\|fr)x?\|>", "<|en|> <|fr|>"),
        ('root ::= open code "|>" root?\nopen ::= "<|"\ncode ::= "en" | "pad"', "<|en|> <|pad|>"),
        (r"<\|[a-z]+\|>", ""),
        (r"<\|..\|>", ""),
        (r"<\|en|fr\|>", ""),
    ],
)
def test_words_are_found_across_alternatives_but_not_in_what_only_allows_them(text, spelled):
    grammar = reading_of(text).form
    literals = [node.value for node in postorder(*grammar.rules) if isinstance(node, Text)]
    assert WORDS.spelled_in(literals, grammar) == set(spelled.split())


def test_whispers_language_detection_can_sample_its_special_tokens():
    from sglang.srt.entrypoints.openai.transcription_adapters import whisper

    wanted = ["<|fr|>", "<|transcribe|>", "<|notimestamps|>"]
    vocab = toy([chr(code) for code in range(32, 127)], control=[*wanted, "<|translate|>"])
    engines = Engines(vocab, Settings())
    matcher = engines.compile(engines.plan(reading_of(whisper.WHISPER_AUTODETECT_REGEX))).matcher()
    for token in (vocab.pieces.index(name.encode()) for name in wanted):
        assert allowed(matcher, vocab)[0] & vocab.control == {token}
        assert matcher.accept(token)
    assert matcher.is_complete()
