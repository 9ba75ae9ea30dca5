"""`check` starts quickly once it has seen a vocabulary, and says the same as the first time."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from grammar_guard import limits
from grammar_guard.cli import main, vocab_cache
from grammar_guard.cli.model import Model
from grammar_guard.cli.vocab_cache import Entry
from support.vocabularies import load, tokenizer_dir, toy

ENTRY = Entry(toy([b"a", b"", b"\xff\0"], control=["<c>"]), '{"é": 1}')
PERSON = {"type": "object", "properties": {"name": {"type": "string"}, "no": {"enum": []}}}
LINES = [
    {"regex": "yes|no|日本", "texts": ["maybe", "yesterday", "ye", "日月", "\ud800", "no"]},
    {"json_schema": PERSON, "texts": ['{"nmae": 1}', '{"name": 1}', '{"name": "\n"}']},
    {"ebnf": 'root ::= "a" [0-9a-f]+', "texts": ["a0g", "a0<|endoftext|>"]},
    {"structural_tag": {"format": {"type": "token", "token": "<|im_start|>"}}, "texts": ["a"]},
    {"ebnf": "start: A\nA: /[a-z ]{2}/ & ~/ .*/", "texts": ["axa"]},
]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "grammar-guard" / "vocabularies"


@pytest.mark.full
def test_a_second_run_says_the_same_with_none_of_the_slow_imports(tmp_path, cache, capsys):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, LINES)))
    model = str(tokenizer_dir("smollm2"))
    arguments = ["check", "--json", "--sample", "2", "--model", model, str(tmp_path / "a.jsonl")]
    assert main(arguments) == 0
    first = capsys.readouterr().out
    code = "import sys, grammar_guard.cli; sys.exit(grammar_guard.cli.main())"
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}  # The sandbox's imports are listed too.
    again = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=env,
        capture_output=True,
        text=True,
        check=True,
    )
    imported = [line.split()[-1] for line in again.stderr.splitlines()]
    assert imported.count("grammar_guard.matcher") == 2
    assert not [n for n in imported if n.startswith(("torch.", "transformers", "sglang", "xgram"))]
    timeless = {"compile_ms": 0, "slowest_mask_ms": 0}
    outcomes = [json.loads(line) | timeless for line in first.splitlines()]
    assert outcomes == [json.loads(line) | timeless for line in again.stdout.splitlines()]

    words, person, digits, token, lark = (
        [(each["offset"], ", ".join(each["allowed"])) for each in outcome["rejections"]]
        for outcome in outcomes
    )
    start = (0, "'no', 'yes', '日本'")
    assert words == [start, (3, "the end"), (2, "'s'"), (1, "'本'"), start]
    anything = "' ' to '\\x7f', characters beyond ASCII"
    assert person == [(3, "'ame\"'"), (9, "'\"', whitespace"), (10, anything)]
    assert digits == [(2, "'0' to '9', 'a' to 'f', the end")] * 2
    assert token == [(0, "the token <|im_start|>")]
    assert lark == [(2, "the end")] and outcomes[-1]["engine"] == "llguidance"
    assert "/properties/no/enum" in outcomes[1]["warnings"][0]


@pytest.mark.full
def test_a_changed_model_is_loaded_again(tmp_path, cache, capsys):
    def seen():
        model = Model(str(folder))
        return model, "Loading" not in capsys.readouterr().err

    folder = shutil.copytree(tokenizer_dir("mistral-spm"), tmp_path / "model")
    (first, was_kept), (second, is_kept) = seen(), seen()
    assert is_kept and not was_kept and vars(first.vocab) == vars(second.vocab)
    text = " Zoë's [INST]  数据"
    assert second.encode(text) == load("mistral-spm").encode(text, add_special_tokens=False)
    (folder / "generation_config.json").write_text('{"eos_token_id": 7}')
    third, is_kept = seen()
    assert not is_kept and third.vocab.end_ids == first.vocab.end_ids | {7}


def test_the_key_follows_the_content(tmp_path):
    (folder := tmp_path / "a").mkdir()
    (file := folder / "tokenizer.json").write_text("one")
    key, status = vocab_cache.key_of(str(folder), False), file.stat()
    assert key == vocab_cache.key_of(str(shutil.copytree(folder, tmp_path / "b")), False)
    assert key != vocab_cache.key_of(str(folder), True)
    file.write_text("two")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert vocab_cache.key_of(str(folder), False) not in (key, None)


def test_a_damaged_entry_is_never_served(cache):
    def is_right(entry):
        return vars(entry.vocab) == vars(ENTRY.vocab) and entry.tokenizer == ENTRY.tokenizer

    vocab_cache.write("k", ENTRY)
    (file,) = cache.iterdir()
    assert is_right(vocab_cache.read("k"))
    shutil.copy(file, cache / "other.zip")
    assert vocab_cache.read("other") is None
    whole = file.read_bytes()
    for at, byte in enumerate(whole):
        for damaged in (whole[:at], whole[:at] + bytes([byte ^ 1]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            assert (entry := vocab_cache.read("k")) is None or is_right(entry)


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.parent.mkdir(parents=True)
    cache.write_text("not a folder")
    vocab_cache.write("k", ENTRY)
    assert vocab_cache.read("k") is None


def test_only_the_entries_in_use_are_kept(cache):
    for number in range(limits.KEPT_VOCABULARIES):
        vocab_cache.write(str(number), ENTRY)
        os.utime(cache / f"{number}.zip", (number, number))
    vocab_cache.read("0")
    vocab_cache.write("new", ENTRY)
    assert vocab_cache.read("0") and vocab_cache.read("new") and not vocab_cache.read("1")
