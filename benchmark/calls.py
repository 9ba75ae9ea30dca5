"""The share of a real model's tool calls that match BFCL's answers, with the guard and without.

The items are the Berkeley Function Calling Leaderboard's (Patil et al., 2025; Apache 2.0). To get
them, unpack the wheel of `pip download --no-deps bfcl-eval`. FOLDER is its `bfcl_eval/data`.
"""

import argparse
import itertools
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from support.replies import CHAT, Received, read_events
from support.server import Server

MODEL = "ibm-granite/granite-4.0-350m"
FLAGS = ["--dtype", "float32", "--tool-call-parser", "qwen", "--max-total-tokens", 60_000]
CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "live_simple")
KEY_ORDERS = ("declared", "loose", "any")
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def items(folder, count):
    """The same number from each category, each with its `ground_truth`."""
    for category in CATEGORIES:
        questions, answers = (
            [json.loads(line) for line in (each / f"BFCL_v4_{category}.json").open("rb")]
            for each in (folder, folder / "possible_answer")
        )
        joined = [item | answer for item, answer in zip(questions, answers, strict=True)]
        yield from random.Random(0).sample(joined, count // len(CATEGORIES))


def as_json_schema(part):
    """BFCL names its types as Python does."""
    if not isinstance(part, dict):
        return part
    return {
        key: JSON_TYPES.get(value, value)
        if key == "type" and isinstance(value, str)
        else as_json_schema(value)
        for key, value in part.items()
    }


def ask(server, item, key_order):
    """With a key order the tools are strict."""
    functions = [as_json_schema(each) for each in item["function"]]
    functions = [each | {"strict": key_order is not None} for each in functions]
    body = {"model": MODEL, "messages": item["question"][0], "temperature": 0, "max_tokens": 300}
    body["tools"] = [{"type": "function", "function": each} for each in functions]
    body |= {"x-grammar-guard": {"key_order": key_order}} if key_order else {}
    response = requests.post(server.url + CHAT, json=body, timeout=3600)
    return read_events(CHAT, [response.json()]) if response.ok else Received(error=response.text)


def is_right(received, truth):
    """The calls may come in any order."""
    try:
        calls = [{name: arguments} for name, arguments in received.decoded_calls]
    except ValueError:
        return False
    wanted = [{name: [arguments] for name, arguments in each.items()} for each in truth]
    orders = itertools.permutations(calls) if len(calls) == len(truth) else ()
    return any(matches(list(order), wanted) for order in orders)


def matches(value, wanted):
    """In `wanted`, each key has a list of right values, in which "" lets the key be left out."""
    if isinstance(wanted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= wanted.keys()
            and all(
                any(matches(value.get(key, ""), each) for each in options)
                for key, options in wanted.items()
            )
        )
    if isinstance(wanted, list):
        is_as_long = isinstance(value, list) and len(value) == len(wanted)
        return is_as_long and all(map(matches, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return plain(value) == plain(wanted)
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def plain(text):
    """As in BFCL, case, spaces and some punctuation do not count."""
    return re.sub(r"[-,./_*^ ]", "", text.lower().replace("'", '"'))


def replies(chosen, mode, key_orders):
    """For each item, one reply by key order."""
    with Server(MODEL, FLAGS, {"GRAMMAR_GUARD": mode}) as server, ThreadPoolExecutor(24) as pool:
        return list(pool.map(lambda item: [ask(server, item, each) for each in key_orders], chosen))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--items", type=int, default=120)
    args = parser.parse_args()
    chosen = list(items(args.folder, args.items))
    (stock,) = zip(*replies(chosen, "off", [None]), strict=True)
    guarded = zip(*replies(chosen, "on", [None, *KEY_ORDERS]), strict=True)
    names = ["stock", "guard", *(f"strict, {each}" for each in KEY_ORDERS)]
    for name, column in zip(names, [stock, *guarded], strict=True):
        right = 0
        for item, ours, theirs in zip(chosen, column, stock, strict=True):
            right += (is_ours_right := is_right(ours, item["ground_truth"]))
            if not is_ours_right and is_right(theirs, item["ground_truth"]):
                print(f"  {name} loses {item['id']}: {ours}\n    stock has {theirs.calls}")
        print(f"{name:18}{right:4} of {len(chosen)}{right / len(chosen):8.1%}", flush=True)


if __name__ == "__main__":
    main()
