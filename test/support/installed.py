"""For `scripts/test-wheel`: serves constrained requests from an installed wheel.

Arguments go to the server.
"""

import json
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from support.server import Server

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "is_capital": {"type": "boolean"}},
    "required": ["city", "is_capital"],
    "additionalProperties": False,
}


def answer(server, **constraint):
    params = {"temperature": 0.7, "max_new_tokens": 64, **constraint}
    reply = server.generate(text="The capital of France: ", sampling_params=params).json()
    assert reply["meta_info"]["finish_reason"]["type"] == "stop", reply
    print(f"{next(iter(constraint))}: {reply['text']}")
    return reply["text"]


def main():
    assert not any(map(shutil.which, ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc")))
    for package in ("grammar_guard", "grammar_guard_kernel"):
        assert Path(find_spec(package).origin).is_relative_to(sys.prefix)

    with Server("HuggingFaceTB/SmolLM2-135M-Instruct", sys.argv[1:]) as server:
        assert "is active as backend xgrammar, with kernel cpu-" in server.log(), server.log()
        refusal = server.generate(text="Hi", sampling_params={"regex": "("})
        assert refusal.status_code == 400 and "invalid_constraint" in refusal.text, refusal.text
        assert re.fullmatch(r"\d{4}-\d\d", answer(server, regex=r"\d{4}-\d\d"))
        value = json.loads(answer(server, json_schema=json.dumps(SCHEMA)))
        assert value.keys() == {"city", "is_capital"} and value["city"] in ("Paris", "Rome")


if __name__ == "__main__":
    main()
