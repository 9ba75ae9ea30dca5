"""The programs of docs/recipes.md, as a reader pastes them, against `scripts/serve`."""

import ast
import json
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from transformers import AutoTokenizer

from support.client import all_at_once
from support.configurations import DEFAULT_MODEL, ROOT

PAGE = (ROOT / "docs/recipes.md").read_text()
PROGRAMS = dict(re.findall(r"^## (.*?)\n.*?^```python\n(.*?)^```", PAGE, re.M | re.S))
PRINTED = {
    "Extraction": r"(?s)(\{.*\})\s*\n(\{'/[^\n]*)\n",
    "Classification": r"mood='(positive|negative)'\n",
    "An agent with tools": r"((Oslo|Lima)\n){1,2}wear='(coat|shirt)'\n",
    **dict.fromkeys(["pydantic-ai", "instructor", "LangChain"], r"(name=.+\n){2}"),
}
"""By heading. The constraints make these hold whatever the model prefers."""
ON_RESPONSES = {
    "pydantic-ai": ("OpenAIChatModel", "OpenAIResponsesModel"),
    "instructor": ("Mode.JSON_SCHEMA", "Mode.RESPONSES_TOOLS"),
    "LangChain": ('api_key="none"', 'api_key="none", use_responses_api=True'),
}
"""The changes that the page gives. Each runs after its program, to share the imports."""


def run_confined(python, program, port):
    """With an empty environment, so that each library has its defaults, and no proxy."""
    command = [python, "-I", "-X", "utf8", ROOT / "test/support/confined.py", str(port)]
    return subprocess.run(
        command, input=program, capture_output=True, encoding="utf-8", env={}, timeout=600
    )


@pytest.fixture
def clients_python():
    venv, uv = ROOT / ".venv-recipes", ROOT / "scripts/uv"
    pins = ROOT / "scripts/requirements/clients/recipes.txt"
    if not (venv / "bin/python").exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    subprocess.run([uv, "pip", "sync", "--quiet", "--python", venv, pins], check=True)
    return venv / "bin/python"


def test_every_program_of_the_page_is_run():
    assert PROGRAMS.keys() == PRINTED.keys()
    assert PAGE.count("```") == 2 * len(PROGRAMS)


def test_a_confined_program_reaches_only_its_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        program = f"import socket; socket.socket().connect(('127.0.0.1', {port}))"
        assert run_confined(sys.executable, program, port).returncode == 0
        stopped = run_confined(sys.executable, program, 0)
    assert stopped.returncode == 1 and "socket.connect to" in stopped.stderr


@pytest.mark.server("default")
def test_the_recipes(server, clients_python):
    def run(title):
        program = PROGRAMS[title]
        if title in ON_RESPONSES:
            assert ON_RESPONSES[title][0] in program
            program += program.replace(*ON_RESPONSES[title]).replace("default", DEFAULT_MODEL)
        program = program.replace("http://127.0.0.1:30000", server.url)
        return run_confined(clients_python, program, urlsplit(server.url).port)

    printed = {}
    for title, done in zip(PROGRAMS, all_at_once(run, PROGRAMS), strict=True):
        assert done.returncode == 0, f"{title}: {done.stderr}"
        printed[title] = re.fullmatch(PRINTED[title], done.stdout)
        assert printed[title], f"{title}: {done.stdout}"

    order, report = printed["Extraction"].groups()
    question = re.search(r'^prompt = "(.*)"', PROGRAMS["Extraction"], re.M)[1]
    prompt = AutoTokenizer.from_pretrained(DEFAULT_MODEL).apply_chat_template(
        [{"role": "user", "content": question}], tokenize=False, add_generation_prompt=True
    )
    assert all(value and value in prompt for value in json.loads(order).values()), order
    report = ast.literal_eval(report)
    assert report.keys() == {"/buyer", "/item"}
    assert all(0 <= field["probability"] <= 1 for field in report.values()), report
