"""How often a real model is right with and without the guard, and whether the report tells.

FOLDER holds `banking77.jsonl` (Casanueva et al., 2020; CC BY 4.0), with a `text` and a `label` on
each line, and `xquad.jsonl` (Artetxe et al., 2020; CC BY-SA 4.0), with a `context` and `questions`.
"""

import argparse
import functools
import json
import re
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import requests
from transformers import AutoTokenizer

from support.server import Server

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FLAGS = ["--dtype", "float32", "--max-total-tokens", 30_000]
FORM = 'Reply with JSON in the form {"answer": "..."}.'
EXAMPLES = [
    ("The mill closed after a flood in 1911 and is now a museum.", "Why did it close?", "a flood"),
    ("Its walls were built of grey limestone.", "What are the walls made of?", "grey limestone"),
]


class Item(NamedTuple):
    messages: list[dict]
    string: dict
    """The schema of its answer."""
    truth: str

    @property
    def prompt(self):
        return tokenizer().apply_chat_template(
            self.messages, tokenize=False, add_generation_prompt=True
        )


class Answer(NamedTuple):
    text: str
    field: dict | None
    """Its entry in the report."""


@functools.cache
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]


def lines(path):
    return [json.loads(line) for line in path.open("rb")]


def intents(folder, count):
    rows = lines(folder / "banking77.jsonl")
    labels = sorted({row["label"] for row in rows})
    task = f"The intents of a bank's customers are: {', '.join(labels)}.\n\n{FORM}"
    for row in rows[:count]:
        prompt = f"{task} Give the intent of this message:\n{row['text']}"
        yield Item(turns(prompt), {"enum": labels}, row["label"])


def questions(folder, count):
    """Two examples come first. Without them the model answers in sentences of its own."""

    def asking(passage, question):
        task = f"Answer with a few words copied from the passage. {FORM}"
        return f"Passage: {passage}\n\n{task}\nQuestion: {question}"

    shown = [
        text
        for passage, question, answer in EXAMPLES
        for text in (asking(passage, question), json.dumps({"answer": answer}))
    ]
    rows = ((row, each) for row in lines(folder / "xquad.jsonl") for each in row["questions"])
    for row, each in list(rows)[:count]:
        messages = turns(*shown, asking(row["context"], each["question"]))
        yield Item(messages, {"type": "string", "maxLength": 200}, each["answer"])


def ask(server, item, options):
    """Without options there is no constraint, and a reply that is not the JSON is the answer."""
    body = {"messages": item.messages, "temperature": 0}
    if options is not None:
        schema = {"properties": {"answer": item.string}, "required": ["answer"], "type": "object"}
        form = {"name": "answer", "schema": schema | {"x-grammar-guard": options}}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    url = f"{server.url}/v1/chat/completions"
    response = requests.post(url, json=body | {"model": MODEL, "max_tokens": 64}, timeout=3600)
    response.raise_for_status()
    (choice,) = response.json()["choices"]
    text = choice["message"]["content"]
    if found := re.search(r'"answer"\s*:\s*"((?:[^"\\]|\\[^u]|\\u\w{4})*)', text):
        text = json.loads(f'"{found[1]}"', strict=False)
    return Answer(text, choice.get("grammar_guard", {}).get("fields", {}).get("/answer"))


def words(text):
    """As SQuAD compares answers: without case, punctuation or articles."""
    return [word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the")]


def f1(text, truth):
    shared = sum((Counter(words(text)) & Counter(words(truth))).values())
    return shared and 2 * shared / (len(words(text)) + len(words(truth)))


def auroc(scores, rights):
    """The chance that a right answer scores above a wrong one."""
    high, low = ([s for s, r in zip(scores, rights, strict=True) if r is b] for b in (True, False))
    pairs = [(a > b) + (a == b) / 2 for a in high for b in low]
    return statistics.mean(pairs) if pairs else float("nan")


def show(name, items, answers):
    pairs = list(zip(items, answers, strict=True))
    rights = [words(answer.text) == words(item.truth) for item, answer in pairs]
    figures = [
        statistics.mean(rights),
        statistics.mean(f1(answer.text, item.truth) for item, answer in pairs),
        statistics.mean(bool(answer.text) and answer.text in item.prompt for item, answer in pairs),
    ]
    for score in ("probability", "allowed") if any(each.field for each in answers) else ():
        figures.append(auroc([each.field[score] if each.field else 0 for each in answers], rights))
    print(f"{name:26}", *(f"{figure:12.3f}" for figure in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--items", type=int, default=200)
    sets = {"Banking77": intents, "XQuAD": questions}
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    args = parser.parse_args()
    sets = {name: sets[name] for name in args.sets}
    runs = {
        "off": {"unconstrained": None, "stock": {}},
        "on": {"guard": {"report": True}, "quote": {"report": True, "quote": True}},
    }
    columns = ("accuracy", "F1", "in prompt", "AUROC prob.", "AUROC allow.")
    print(f"{'':26}", *(f"{column:>12}" for column in columns))
    for mode, ways in runs.items():
        with (
            Server(MODEL, FLAGS, {"GRAMMAR_GUARD": mode}) as server,
            ThreadPoolExecutor(32) as pool,
        ):
            for name, read in sets.items():
                items = list(read(args.folder, args.items))
                for way, options in ways.items():
                    if way != "quote" or read is questions:
                        asks = [pool.submit(ask, server, item, options) for item in items]
                        show(f"{name}, {way}", items, [each.result() for each in asks])


if __name__ == "__main__":
    main()
