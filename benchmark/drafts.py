"""Measures drafts through real servers. Each figure is the median of runs that alternate.

`passes`: tokens for each forward pass under GRAMMAR, the prefill included. A tiny model is made to
write each document once, one at a time: MaskBench's, the same with their values in the prompt, and
its function-calling ones as calls in Qwen's format.

`head`: the same for MaskBench under a scripted EAGLE head, with and without the grammar's help.

`speed`: tokens per second of the default model, really generating, beside no speculation. Compiling
and prefill count.
"""

import argparse
import contextlib
import itertools
import json
import random
import signal
import statistics
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import requests
from transformers import AutoTokenizer

from calls import MODEL as CALLER
from replay import Replay, bare_prompt, extraction_prompt, first_documents, flush
from support import vocabularies
from support.client import generate
from support.configurations import DEFAULT_MODEL, ONLY_LLAMA, speculation
from support.models import tiny_eagle_draft, tiny_llama3
from support.replies import CHAT
from support.server import Server

GRAMMAR = ["--speculative-algorithm", "GRAMMAR"]
SHORT_SCHEMA = 1200
"""Characters. A longer one in the prompt would make `speed` a measure of prefill."""
SIZES = (1, 8, 64)
SLICE_SECONDS = 1
SHOWN = "Give an example of this JSON schema: {}"
UNSHOWN = "Give an example in JSON."
"""For the full batch, where prefill would otherwise hide what decoding costs."""
TOPICS = ("rivers", "bread", "chess", "the moon", "trains", "bees", "glass", "winter")
FORMS = ("a story", "an essay", "a letter", "a speech", "a report", "a poem", "a guide", "a review")


def per_pass(metas):
    tokens = sum(meta["completion_tokens"] for meta in metas)
    return tokens / sum(1 + meta.get("spec_verify_ct", 0) for meta in metas)


def replayed(replay, server, prompt=bare_prompt):
    """The `meta_info` of the documents that came out whole."""
    run = replay.run(server, replay.documents, 1, prompt=prompt)
    return [reply.meta for reply in run.replies.values()]


def show_passes(name, runs, documents):
    figure = statistics.median(map(per_pass, runs))
    print(f"{name:32}{figure:6.2f} tokens a pass; {len(runs[0])} of {documents} whole", flush=True)
    return figure


def passes(args):
    replay = Replay(first_documents(args.maskbench, args.documents))
    runs = {"first reply": [], "extraction": []}
    with Server(tiny_llama3(), GRAMMAR, ONLY_LLAMA | replay.env) as server:
        for _ in range(args.runs):
            for name, prompt in zip(runs, (bare_prompt, extraction_prompt), strict=True):
                runs[name].append(replayed(replay, server, prompt))
    results = {name: show_passes(name, runs[name], len(replay.documents)) for name in runs}
    return results | tool_calls(args)


def functions(folder):
    """(name, parameters, arguments), of MaskBench's files from Glaive's function-calling set."""
    if folder is None:
        return [("save", json.loads(s), json.loads(text)) for s, text in first_documents(None, 60)]
    found = []
    for path in sorted(folder.glob("Glaive*.json")):
        case = json.loads(path.read_bytes())
        name = Path(case["description"]).stem.rpartition("_")[0]
        valid = [test["data"] for test in case.get("tests", ()) if test["valid"]]
        found += [(name, case["schema"], arguments) for arguments in valid[:1]]
    return found


def tool_calls(args):
    """With the tokenizer and the chat template of a model that has tokens for the markers."""
    chosen = functions(args.maskbench)[: args.documents]
    calls = (json.dumps({"name": n, "arguments": a}, ensure_ascii=False) for n, _, a in chosen)
    texts = [("", f"<tool_call>\n{call}\n</tool_call>") for call in calls]
    replay = Replay(texts, AutoTokenizer.from_pretrained(CALLER))

    def ask(function, document):
        name, parameters, arguments = function
        body = {
            "messages": [{"role": "user", "content": extraction_prompt(json.dumps(arguments))}],
            "tools": [{"type": "function", "function": {"name": name, "parameters": parameters}}],
            "rid": document.new_rid(),
            "max_tokens": len(document.tokens),
        }
        body["tools"][0]["function"]["strict"] = True
        body |= {"temperature": 0, "return_meta_info": True}
        reply = requests.post(server.url + CHAT, json=body, timeout=600)
        choice = reply.json()["choices"][0] if reply.ok else {}
        made = choice.get("message", {}).get("tool_calls") or ()
        is_whole = [json.loads(call["function"]["arguments"]) for call in made] == [arguments]
        return choice["meta_info"] if is_whole else None

    flags, runs = [*GRAMMAR, "--tokenizer-path", CALLER, "--tool-call-parser", "qwen"], []
    with Server(tiny_llama3(), flags, ONLY_LLAMA | replay.env) as server:
        for _ in range(args.runs):
            flush(server)
            runs.append(list(filter(None, map(ask, chosen, replay.documents))))
    return {"tool calls": show_passes("tool calls", runs, len(chosen))}


def head(args):
    replay = Replay(first_documents(args.maskbench, args.documents))
    flags = speculation("EAGLE", tiny_eagle_draft(), args.head_steps, 1, args.head_steps + 1)
    env = ONLY_LLAMA | replay.env | {"REPLAY_HEAD": "0.7"}
    settings = {"head alone": "off", "head, corrected": "on"}
    with contextlib.ExitStack() as stack:
        envs = (env | {"GRAMMAR_GUARD_CORRECT_DRAFTS": each} for each in settings.values())
        servers = [stack.enter_context(Server(tiny_llama3(), flags, each)) for each in envs]
        rounds = [[replayed(replay, server) for server in servers] for _ in range(args.runs)]
    by_server = zip(settings, zip(*rounds, strict=True), strict=True)
    results = {name: show_passes(name, runs, len(replay.documents)) for name, runs in by_server}
    print(f"{'ratio':32}{results['head, corrected'] / results['head alone']:6.2f}", flush=True)
    return results


def loads(args):
    """By name: the requests as (prompt, schema), how many at once, and their most tokens."""
    schemas = [s for s, _ in first_documents(args.maskbench, 400) if len(s) <= SHORT_SCHEMA] * 64
    shown = [(SHOWN.format(schema), schema) for schema in schemas]
    prose = [(f"Write {form} about {topic}.", None) for form in FORMS for topic in TOPICS]
    random.Random(0).shuffle(prose)
    return {
        "JSON, 1 at once": (shown[: args.requests], 1, 128),
        "JSON, 8 at once": (shown[: max(args.requests, 16)], 8, 128),
        "JSON, 64 at once": ([(UNSHOWN, schema) for schema in schemas[:64]], 64, 48),
        "prose, 1 at once": (prose[:3], 1, 96),
        "prose, 8 at once": (prose[:8], 8, 96),
        "prose, 64 at once": (prose, 64, 48),
    }


def speed(args):
    results = {}
    with (
        Server(DEFAULT_MODEL, GRAMMAR, ONLY_LLAMA) as ours,
        Server(DEFAULT_MODEL, [], ONLY_LLAMA) as plain,
    ):
        for server in (ours, plain):
            write(server, [(UNSHOWN, '{"type": "object"}')], 1, 8)
        print(f"{'tokens per second':20}GRAMMAR   none  ratio  lowest highest  a pass  same text")
        turns = itertools.cycle([(ours, plain), (plain, ours)])
        for name, load in loads(args).items():
            if load[1] not in args.at_once:
                continue
            runs = [in_turns(turns, *load) for _ in range(args.runs)]
            rates = [statistics.median(run[each].rate for run in runs) for each in (ours, plain)]
            ratios = sorted(run[ours].rate / run[plain].rate for run in runs)
            replies, wanted = runs[-1][ours].replies, runs[-1][plain].replies
            same = sum(a.ids == b.ids for a, b in zip(replies, wanted, strict=True))
            tokens = per_pass([reply.meta for reply in replies if reply.ids])
            results[name] = ratio = statistics.median(ratios)
            row = f"{name:20}{rates[0]:7.1f}{rates[1]:7.1f}{ratio:7.2f}{ratios[0]:8.2f}"
            print(f"{row}{ratios[-1]:8.2f}{tokens:8.2f}{same:8}/{len(replies)}", flush=True)
    return results


@dataclass
class Run:
    replies: list = field(default_factory=list)
    seconds: float = 0

    @property
    def rate(self):
        return sum(len(reply.ids) for reply in self.replies) / self.seconds


def in_turns(turns, jobs, at_once, most_tokens):
    """Each server's `Run`. A shared machine's speed drifts within seconds, so turns are short."""
    servers = next(turns)
    runs = {server: Run() for server in servers}
    for server in servers:
        flush(server)
    if at_once > 1:
        in_slices(runs, lambda server: write(server, jobs, at_once, most_tokens))
        return runs
    for job in jobs:
        for server in next(turns):
            started = time.perf_counter()
            runs[server].replies += write(server, [job], 1, most_tokens)
            runs[server].seconds += time.perf_counter() - started
    return runs


def in_slices(runs, work):
    """One server works for a slice of time while all the other's processes are stopped.

    GRAMMAR sees each stop as a slow step, which makes the costs harder for it to learn.
    """
    futures, waiting = {}, deque(runs)
    with ThreadPoolExecutor(len(runs)) as pool, contextlib.ExitStack() as cleanup:
        for server in runs:  # After an interrupt, the pool would wait for a stopped server.
            cleanup.callback(send, server, signal.SIGCONT)
        while waiting:
            server, started = waiting.popleft(), time.perf_counter()
            send(server, signal.SIGCONT)
            if server not in futures:
                futures[server] = pool.submit(work, server)
            if wait([futures[server]], timeout=SLICE_SECONDS).not_done:
                send(server, signal.SIGSTOP)
                waiting.append(server)
            runs[server].seconds += time.perf_counter() - started
    for server, future in futures.items():
        runs[server].replies = future.result()


def send(server, number):
    for process in (psutil.Process(server.pid), *server.descendants()):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def write(server, jobs, at_once, most_tokens):
    tokenizer = vocabularies.load("smollm2")

    def ask(job):
        messages = [{"role": "user", "content": job[0]}]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        params = {"temperature": 0, "max_new_tokens": most_tokens, "json_schema": job[1]}
        return generate(server, params, text)

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(ask, jobs))


def main():
    parts = {"passes": passes, "head": head, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maskbench", type=Path, help="its folder; default: our own documents")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--documents", type=int, default=60, help="for `passes` and `head`")
    parser.add_argument("--requests", type=int, default=16, help="one at a time, for `speed`")
    parser.add_argument("--at-once", type=int, nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--head-steps", type=int, default=3, help="drafts in the head's chain")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args = parser.parse_args()
    results = {name: figure for part in args.only for name, figure in parts[part](args).items()}
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
