"""The parts of `scripts/bench isolation` that measure whole batches of costly requests."""

import random
import statistics
import threading
import time
import uuid
from collections import Counter

import numpy as np
import requests

from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from grammar_guard_kernel.matcher import Pool
from support.client import abort, metric, stream_events
from support.loads import LOADS, cheap
from support.models import tiny_llama3
from support.schemas import reading_of
from support.server import Server
from support.vocabularies import vocabulary

BATCH = 64


def beside_a_neighbour(server, load):
    """The neighbour's longest gap, the load's seconds, and how its requests ended."""
    requests.post(f"{server.url}/flush_cache?timeout=60", timeout=90).raise_for_status()
    rid, stamps, warm = uuid.uuid4().hex, [], threading.Event()
    plain = {"temperature": 0, "max_new_tokens": 8000, "ignore_eos": True}
    is_over = threading.Event()

    def listen():
        while not is_over.is_set():  # A long load outlasts one reply.
            stamps.append([])
            with server.generate(text="Once", sampling_params=plain, stream=True, rid=rid) as reply:
                for _ in stream_events(reply):
                    stamps[-1].append(time.perf_counter())
                    warm.set()

    (listener := threading.Thread(target=listen)).start()
    warm.wait(60)
    started, params = time.perf_counter(), [load(index) for index in range(BATCH)]
    response = server.generate(text=["Write:"] * BATCH, sampling_params=params, timeout=900)
    seconds = time.perf_counter() - started
    is_over.set()
    while listener.is_alive():
        abort(server, rid)
        listener.join(1)
    gaps = np.concatenate([np.diff(times) for times in stamps])
    if not response.ok:
        return gaps.max(), seconds, response.text[:200]
    endings = Counter(reply["meta_info"]["finish_reason"]["type"] for reply in response.json())
    return gaps.max(), seconds, ", ".join(f"{count} {kind}" for kind, count in endings.items())


def loads(repeats, names=None):
    """By load: the median of its neighbour's longest gaps, over that beside cheap requests."""
    flags = ["--max-running-requests", BATCH + 1, "--max-total-tokens", 65_536, "--enable-metrics"]
    results = {}
    with Server(tiny_llama3(), [*flags, "--incremental-streaming-output"]) as server:
        beside_a_neighbour(server, cheap)  # Warms the server.
        for name in names or LOADS:
            waits = metric(server, "grammar_guard_waits_total")
            runs = [
                (beside_a_neighbour(server, cheap)[0], *beside_a_neighbour(server, LOADS[name]))
                for _ in range(repeats)
            ]
            usual, gap, seconds = (statistics.median(run[i] for run in runs) for i in range(3))
            waits = (metric(server, "grammar_guard_waits_total") - waits) / repeats
            results[name] = {"gap": gap, "usual": usual, "seconds": seconds, "waits": waits}
            print(
                f"  {name:22}{1000 * gap:6.0f} ms {1000 * usual:6.0f} ms {gap / usual:5.1f}x"
                f"{seconds:7.1f} s{waits:7.0f} waits  {runs[-1][3]}",
                flush=True,
            )
    return results


def long_strings(tokens=10_000):
    """In process: the store's peak, and the time of the first and the last thousand steps."""
    vocab, settings, rng = vocabulary("llama3"), Settings.from_env(), random.Random(0)
    engines = Engines(vocab, settings)
    engines.warm()
    store, numbers = engines.store, np.zeros(BATCH, np.int32)
    pool = Pool(store, np.zeros((512, vocab.words), np.int32))
    schemas = [{"type": "string", "maxLength": 100_000 + 14_000 * i} for i in range(BATCH)]
    matchers = [engines.compile(engines.plan(reading_of(each))).matcher() for each in schemas]
    assert all(matcher.accept(*vocab.spell(b'"')) for matcher in matchers)
    words = [token for token, piece in enumerate(vocab.pieces) if piece.lstrip(b" ").isalpha()]
    handles, times, peak = [matcher.handle for matcher in matchers], [], 0
    for _ in range(tokens):
        pairs = [each for handle in handles for each in (handle, rng.choice(words))]
        started = time.perf_counter()
        pool.mask_batch(handles, (), numbers)
        store.queue += pairs
        store.flush()
        times.append(time.perf_counter() - started)
        peak = max(peak, store.size_bytes)
    assert all(matcher.length == tokens + 1 for matcher in matchers)
    first, last = (1e6 * statistics.mean(part) for part in (times[:1000], times[-1000:]))
    print(f"  the store peaks at {peak / 2**20:.1f} MB of {settings.mask_cache_mb}")
    print(f"  a step takes {first:.0f} µs in the first thousand, and {last:.0f} µs in the last")
    return {"peak_mb": peak / 2**20, "first_us": first, "last_us": last}
