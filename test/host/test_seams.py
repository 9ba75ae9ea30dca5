"""What shows that SGLang is not the release that the guard was tested with."""

import ast
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.managers.req import Req

import grammar_guard
from grammar_guard.api.tools.syntax import SYNTAXES
from grammar_guard.api.turn import family_of
from grammar_guard.hooks import HookError
from grammar_guard.host import fingerprints, seams
from support.configurations import ROOT, python_of

PACKAGE = Path(grammar_guard.__file__).parent
PRINT_CURRENT = "import json, support.fingerprints as f; print(json.dumps(f.current()))"


@pytest.mark.full
@pytest.mark.parametrize("release", ["1.0.1", "0.5.23"])
def test_the_recorded_fingerprints_are_current(release):
    """`scripts/fingerprints` rewrites them."""
    command = [sys.executable if release == "1.0.1" else python_of(release), "-c", PRINT_CURRENT]
    done = subprocess.run(command, cwd=ROOT / "test", capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    recorded = json.loads((PACKAGE / f"host/tested/{release}.json").read_bytes())
    assert json.loads(done.stdout.splitlines()[-1]) == recorded


def test_a_fingerprint_is_of_the_code_alone(tmp_path, monkeypatch):
    sources = [
        "def f(x):\n    return x + 0",
        'def f( x ):\n    """Doc."""\n    return (x\n + 0)  # Note.',
        "def f(x):\n    return x + 1",
        "def f(x, y=None):\n    return x + 0",
    ]
    monkeypatch.syspath_prepend(tmp_path)
    for index, source in enumerate(sources):
        (tmp_path / f"printed_{index}.py").write_text(source)
    prints = [fingerprints.fingerprint(importlib.import_module(f"printed_{i}").f) for i in range(4)]
    assert prints[0] == prints[1] and len(set(prints)) == 3


def test_a_changed_or_missing_function_is_named(monkeypatch):
    assert fingerprints.changed() == []
    monkeypatch.setattr(Req, "update_finish_state", Req.finished)
    monkeypatch.delattr(Req, "_check_token_based_finish")
    names = [name.rpartition(".")[2] for name in fingerprints.changed()]
    assert names == ["_check_token_based_finish", "update_finish_state"]
    fingerprints.refuse_if_required(names)
    monkeypatch.setenv("GRAMMAR_GUARD_REQUIRE_TESTED_SGLANG", "on")
    with pytest.raises(RuntimeError, match="update_finish_state"):
        fingerprints.refuse_if_required(names)


def test_a_missing_private_name_stops_the_start(monkeypatch):
    seams.check_private_names()
    monkeypatch.delattr(OpenAIServingChat, "_answer_started")
    monkeypatch.setitem(seams.PRIVATE_NAMES, "managers.req:Req", ("rid", "_no_such"))
    with pytest.raises(HookError, match=r"Chat\._answer_started, \S+Req\._no_such$"):
        seams.check_private_names()


def test_every_private_name_that_we_read_is_checked():
    listed = {name for names in seams.PRIVATE_NAMES.values() for name in names}
    read = {
        node.attr
        for folder in ("api", "host")
        for path in (PACKAGE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
    }
    private = {name for name in read if name.startswith("_") and not name.endswith("__")}
    assert private - listed == {"_abort", "_translates_tools"}  # Its hook checks one; one is 0.5's.


def test_a_family_is_known_whatever_its_class_is_called(monkeypatch):
    detector = type("Renamed", (), {})
    for name in ("qwen3_coder", "step5"):
        monkeypatch.setitem(FunctionCallParser.ToolCallParserEnum, name, detector)
    assert SYNTAXES[family_of(detector)][0].style == "qwen_xml"
