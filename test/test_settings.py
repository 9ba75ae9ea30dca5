from dataclasses import fields
from pathlib import Path

import pytest

from grammar_guard.host.preload import read_files
from grammar_guard.settings import Settings, guard_enabled


def test_each_kind_of_value_is_read():
    env = {"GRAMMAR_GUARD_WORKERS": "3", "GRAMMAR_GUARD_STEP_SECONDS": "0.5", "OTHER": "x"}
    env["GRAMMAR_GUARD_MASK_ONLY"] = "On"
    assert Settings.from_env({"GRAMMAR_GUARD_KEY_ORDER": "Loose"}).key_order == "loose"
    assert Settings.from_env(env) == Settings(workers=3, step_seconds=0.5, mask_only=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("WORKER", "1"),
        ("WORKERS", "-1"),
        ("WORKERS", "1.5"),
        ("STEP_SECONDS", "nan"),
        ("TOOL_KEY_ORDER", "sorted"),
    ],
)
def test_a_mistake_is_named(name, text):
    with pytest.raises(ValueError, match=f"GRAMMAR_GUARD_{name} "):
        Settings.from_env({f"GRAMMAR_GUARD_{name}": text})


def test_preloaded_files_are_read_or_named(tmp_path):
    (tmp_path / "a.regex").write_bytes(b"\xef\xbb\xbfa+\r\n")
    (tmp_path / "b.jsonl").write_text('{"regex": "b"}\n{"ebnf": "root ::= [c]"}\n')
    names = f"{tmp_path}/a.regex, {tmp_path}/b.jsonl:"
    found = read_files(Settings.from_env({"GRAMMAR_GUARD_PRELOAD": names}))
    assert [constraint.text for _, constraint in found] == ["a+", "b", "root ::= [c]"]
    with pytest.raises(ValueError, match=r"GRAMMAR_GUARD_PRELOAD: gone\.json: No such file"):
        read_files(Settings(preload="gone.json"))


def test_the_switch():
    assert guard_enabled({}) and not guard_enabled({"GRAMMAR_GUARD": "OFF"})
    with pytest.raises(ValueError, match="on or off"):
        guard_enabled({"GRAMMAR_GUARD": "of"})


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert [f.name for f in fields(Settings) if f"_{f.name.upper()}`" not in page] == []
