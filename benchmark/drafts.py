"""Measures `--speculative-algorithm GRAMMAR` through real servers.

`passes`: tokens for each forward pass, the prefill included, beside stock's NGRAM. A tiny model is
made to write each document once. NGRAM gets no constraint, which its drafts would not use.

`speed`: tokens per second of the default model, really generating, beside the guard without
speculation: one request at a time, and a full batch.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from replay import Replay, bare_prompt, extraction_prompt, first_documents
from support import vocabularies
from support.client import generate
from support.configurations import DEFAULT_MODEL, ONLY_LLAMA, without_draft_model
from support.models import tiny_llama3
from support.server import Server

PROMPTS = {"first reply": bare_prompt, "extraction": extraction_prompt}
SHORT_SCHEMA = 1200
"""Characters. A longer one in the prompt would make `speed` a measure of prefill."""
FULL_BATCH = 64
SHOWN = "Give an example of this JSON schema: {}"
UNSHOWN = "Give an example in JSON."
"""For the full batch, where prefill would otherwise hide what decoding costs."""


def passes(pairs):
    replay, runs = Replay(pairs), {}
    for algorithm, guard in (("GRAMMAR", "on"), ("NGRAM", "off")):
        env = ONLY_LLAMA | replay.env | {"GRAMMAR_GUARD": guard}
        with Server(tiny_llama3(), without_draft_model(algorithm, 8), env) as server:
            for work, prompt in PROMPTS.items():
                run = replay.run(server, replay.documents, 4, guard == "on", prompt)
                runs[work, algorithm] = run.replies
    print(f"{'tokens for each pass':22}{'documents':>10}{'GRAMMAR':>9}{'NGRAM':>9}{'ratio':>9}")
    results = {}
    for work in PROMPTS:
        whole = runs[work, "GRAMMAR"].keys() & runs[work, "NGRAM"].keys()
        ours, stock = (
            tokens_per_pass([runs[work, algorithm][key] for key in whole])
            for algorithm in ("GRAMMAR", "NGRAM")
        )
        share = f"{len(whole)}/{len(pairs)}"
        print(f"{work:22}{share:>10}{ours:9.2f}{stock:9.2f}{ours / stock:9.2f}", flush=True)
        results[work] = {"grammar": ours, "ngram": stock, "documents": len(whole)}
    return results


def tokens_per_pass(replies):
    forward = sum(1 + reply.meta.get("spec_verify_ct", 0) for reply in replies)
    return sum(len(reply.ids) for reply in replies) / forward


def speed(pairs, alone):
    schemas = [schema for schema, _ in pairs if len(schema) <= SHORT_SCHEMA]
    loads = {"one at a time": (schemas[:alone], 1, 128, SHOWN)}
    loads["a full batch"] = (
        (schemas * FULL_BATCH)[alone : alone + FULL_BATCH],
        FULL_BATCH,
        48,
        UNSHOWN,
    )
    runs = {}
    for name, flags in (("GRAMMAR", ["--speculative-algorithm", "GRAMMAR"]), ("none", [])):
        with Server(DEFAULT_MODEL, flags, ONLY_LLAMA) as server:
            write(server, ['{"type": "object"}'], 1, 8, SHOWN)
            runs |= {(load, name): write(server, *work) for load, work in loads.items()}
    print(f"{'tokens per second':22}{'same text':>10}{'GRAMMAR':>9}{'none':>9}{'ratio':>9}")
    results = {}
    for load in loads:
        (ours, replies), (plain, wanted) = runs[load, "GRAMMAR"], runs[load, "none"]
        same = sum(a.ids == b.ids for a, b in zip(replies, wanted, strict=True))
        share, per_pass = f"{same}/{len(replies)}", tokens_per_pass([r for r in replies if r.ids])
        row = f"{load:22}{share:>10}{ours:9.1f}{plain:9.1f}{ours / plain:9.2f}"
        print(f"{row}   ({per_pass:.2f} tokens for each pass)")
        results[load] = {"grammar": ours, "none": plain, "tokens_per_pass": per_pass}
    return results


def write(server, schemas, at_once, most_tokens, prompt):
    """Tokens per second, with compiling and prefill, and the replies."""
    tokenizer = vocabularies.load("smollm2")

    def ask(schema):
        messages = [{"role": "user", "content": prompt.format(schema)}]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        params = {"temperature": 0, "max_new_tokens": most_tokens, "json_schema": schema}
        return generate(server, params, text)

    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        replies = list(pool.map(ask, schemas))
    return sum(len(reply.ids) for reply in replies) / (time.perf_counter() - started), replies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maskbench", type=Path, help="its folder; default: our own documents")
    parser.add_argument("--only", choices=("passes", "speed"))
    parser.add_argument("--documents", type=int, default=120, help="for `passes`")
    parser.add_argument("--requests", type=int, default=16, help="one at a time, for `speed`")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args = parser.parse_args()
    results = {}
    if args.only != "speed":
        results |= passes(first_documents(args.maskbench, args.documents))
    if args.only != "passes":
        results |= speed(first_documents(args.maskbench, 400), args.requests)
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
