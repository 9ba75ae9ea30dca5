"""What a costly constraint costs its neighbours, what a new schema costs, and whether memory ends.

`costly`, `loads` and `memory` run real servers on the tiny model. `first-mask` needs a MaskBench
folder.
"""

import argparse
import contextlib
import functools
import json
import statistics
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests

from documents import maskbench, schemas
from grammar_guard.settings import Settings
from loads import loads, long_strings
from support.client import cases, generate, metric, stream_events
from support.configurations import ROOT
from support.loads import LOADS
from support.models import VOCAB_SIZE, tiny_llama3
from support.server import Server

CHEAP = {"regex": "( [a-z]+){40}"}
PATIENCE_SECONDS = 25


def beside_a_neighbour(server, params):
    """The request's status and seconds, and its neighbour's mean seconds per token meanwhile."""
    for _ in range(50):  # So that the constraint is new. SGLang flushes only when idle.
        if requests.post(f"{server.url}/flush_cache", timeout=60).ok:
            break
        time.sleep(0.1)
    rid, stamps, warm = uuid.uuid4().hex, [], threading.Event()

    def listen():
        plain = {"temperature": 0, "max_new_tokens": 8000, "ignore_eos": True}
        with (
            contextlib.suppress(requests.RequestException),
            server.generate(text="Once", sampling_params=plain, stream=True, rid=rid) as response,
        ):
            for event in stream_events(response):
                stamps.append((time.perf_counter(), event["meta_info"]["completion_tokens"]))
                if len(stamps) > 5:
                    warm.set()
        warm.set()

    threading.Thread(target=listen, daemon=True).start()
    warm.wait(60)
    started, count = time.perf_counter(), stamps[-1][1]
    params = {"temperature": 0, "max_new_tokens": 16, "ignore_eos": True} | params
    try:
        status = generate(server, params, timeout=PATIENCE_SECONDS).status
    except requests.Timeout:
        status = "no answer"
    except requests.RequestException:
        status = "server died"
    seconds, tokens = time.perf_counter() - started, stamps[-1][1] - count
    with contextlib.suppress(requests.RequestException):
        requests.post(f"{server.url}/abort_request", json={"abort_all": True}, timeout=10)
    return status, seconds, seconds / max(tokens, 1)


def costly_cases():
    yield from cases("costly")
    for case in cases("dear-masks"):
        schema = {"json_schema": json.dumps(case["json_schema"])} if "json_schema" in case else {}
        params = schema or {"regex": case["regex"]}
        yield {"id": case["id"], "expect": "served", "sampling_params": params}


def costly(mode, repeats):
    """By case: its status, its seconds, and both times over those of the cheap grammar."""
    results, waiting = {}, list(costly_cases())
    while waiting:
        with Server(tiny_llama3(), env={"GRAMMAR_GUARD": mode}) as server:
            cheap = [beside_a_neighbour(server, CHEAP)[1:] for _ in range(10)][1:]
            cheap_seconds, cheap_pace = np.median(cheap, axis=0)
            status = 200
            # A compile that stock SGLang cannot stop would weigh on the next case.
            while waiting and isinstance(status, int):
                case, runs = waiting.pop(0), []
                while len(runs) < repeats and sum(run[1] for run in runs) < 3:
                    runs.append(beside_a_neighbour(server, case["sampling_params"]))
                    if not isinstance(status := runs[-1][0], int):
                        break
                seconds, pace = (statistics.median(run[i] for run in runs) for i in (1, 2))
                result = results[case["id"]] = {
                    "status": status,
                    "seconds": seconds,
                    "own": seconds / cheap_seconds,
                    "neighbour": pace / cheap_pace,
                }
                print(
                    f"  {case['id']:30}{case['expect']:8}{status!s:>12}{seconds:8.2f} s"
                    f"{result['own']:8.1f}x{result['neighbour']:9.1f}x",
                    flush=True,
                )
    return results


@functools.cache
def in_process_guard():
    from backends import Guard

    return Guard()


def first_mask(folder):
    from backends import Stock

    seconds = {in_process_guard(): [], Stock("xgrammar"): []}
    for schema, _ in maskbench(folder):
        for backend, taken in seconds.items():
            started = time.perf_counter()
            if make := backend.compile(schema):
                backend.decode_mask([make()], vocab_size=VOCAB_SIZE, device="cpu")
                taken.append(1000 * (time.perf_counter() - started))
    results = {}
    for backend, taken in seconds.items():
        median, p99 = np.percentile(taken, [50, 99])
        results[backend.name] = {"median_ms": median, "p99_ms": p99}
        print(f"  {backend.name:16}{len(taken):4} served, median {median:.1f} ms, p99 {p99:.0f} ms")
    return results


def growth():
    """Milliseconds to the first mask and kilobytes cached, for one usual schema, 10 and 100."""
    from grammar_guard.constraints.forms import Constraint

    guard, results = in_process_guard(), []
    for scale in (1, 10, 100):
        samples = []
        for seed in range(7):
            parts = {f"part{i}": part for i, part in enumerate(schemas(scale, seed + 100 * scale))}
            schema = json.dumps({"type": "object", "properties": parts, "required": list(parts)})
            started = time.perf_counter()
            guard.decode_mask([guard.compile(schema)()], vocab_size=VOCAB_SIZE, device="cpu")
            taken = 1000 * (time.perf_counter() - started)
            prepared = guard.runtime.compiler.submit(Constraint("json_schema", schema)).result()
            samples.append((len(schema), taken, prepared.size_bytes / 1024))
        length, taken, size = np.median(samples, axis=0)
        results.append((scale, length, taken, size))
        print(f"  {scale:4}x{length:8.0f} bytes{taken:8.1f} ms{size:8.0f} KB", flush=True)
    return results


def memory(count):
    def megabytes(name, kind):
        family = server.descendants()
        chosen = [process for process in family if name in " ".join(process.cmdline())]
        return sum(getattr(process.memory_full_info(), kind) for process in chosen) / 2**20

    def send(schema):
        reply = generate(server, {"json_schema": json.dumps(schema), "max_new_tokens": 2})
        assert reply.status == 200, reply

    print(f"  The cache's limit is {Settings.from_env().cache_mb} MB.")
    print("  schemas  scheduler  workers    cache (MB)")
    different, step, results = schemas(count, seed=2), count // 10, []
    with Server(tiny_llama3(), ["--enable-metrics"]) as server, ThreadPoolExecutor(16) as pool:
        for done in range(0, count + 1, step):
            list(pool.map(send, different[max(done - step, 0) : done]))
            sizes = megabytes("sglang::scheduler", "rss"), megabytes("guard::worker", "uss")
            cache = metric(server, "grammar_guard_cache_bytes") / 2**20
            results.append((done, *sizes, cache))
            print(f"  {done:7}{sizes[0]:11.0f}{sizes[1]:9.0f}{cache:9.0f}", flush=True)
    return results


def main():
    parts = ["costly", "costly-stock", "loads", "long-strings", "first-mask", "growth", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "maskbench", nargs="?", type=Path, default=ROOT / "../shared/data/maskbench"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--repeats", type=int, default=5, help="of each quick case; the median counts"
    )
    parser.add_argument("--loads", nargs="+", choices=LOADS, help="for `loads`; default: all")
    parser.add_argument("--schemas", type=int, default=5000, help="for `memory`")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args = parser.parse_args()

    results = {}
    for part, mode in (("costly", "on"), ("costly-stock", "off")):
        if part in args.only:
            print(
                f"GRAMMAR_GUARD={mode}: a 16-token reply, and its plain neighbour's time per token,"
            )
            print("as multiples of those with a cheap grammar")
            results[part] = costly(mode, args.repeats)
    if "loads" in args.only:
        print("A plain neighbour's longest gap beside 64 such requests, and beside 64 cheap ones")
        results["loads"] = loads(min(args.repeats, 3), args.loads)
    if "long-strings" in args.only:
        print("64 counted strings of 10,000 tokens each, in process")
        results["long-strings"] = long_strings()
    if "first-mask" in args.only:
        print("From a new schema to its first mask")
        if args.maskbench.is_dir():
            results["first-mask"] = first_mask(args.maskbench)
        else:
            print("  Skipped: no MaskBench folder was given.")
    if "growth" in args.only:
        print("A schema that holds several usual ones: time to its first mask, and its cached size")
        results["growth"] = growth()
    if "memory" in args.only:
        print("Memory while distinct schemas arrive")
        results["memory"] = memory(args.schemas)
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
