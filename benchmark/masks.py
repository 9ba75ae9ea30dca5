"""The time to build one step's masks, through the functions that SGLang's scheduler calls.

All three backends take the same steps in turn. Every request is somewhere else in a document of
its own, and moves on after each step. Each line starts with no stored mask, and counts every step.
"""

import argparse
import itertools
import json
import os
import random
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from backends import VOCAB_SIZE, Guard, Stock
from documents import maskbench, own_documents
from support import vocabularies

#  0 ─┬─ 1 ─┬─ 4 ─── 6 ─── 7     Nodes 1, 4, 6 and 7 hold the document's next tokens.
#     ├─ 2  └─ 5                 The others hold tokens from elsewhere in it.
#     └─ 3
FIRST_CHILD = [1, 4, -1, -1, 6, -1, 7, -1]
NEXT_SIBLING = [-1, 2, 3, -1, 5, -1, -1, -1]
TRUE_PATH = (1, 4, 6, 7)


class Request:
    def __init__(self, makers, tokens, start):
        self.grammars, self.tokens, self.at = [make() for make in makers], tokens, start
        for grammar in self.grammars:
            for token in tokens[:start]:
                grammar.accept_token(token)

    def drafts(self, rng):
        drafts = rng.choices(self.tokens, k=len(FIRST_CHILD))
        for node, token in zip(TRUE_PATH, self.tokens[self.at :], strict=False):
            drafts[node] = token
        return drafts


class Workload:
    def __init__(self, backends, folder):
        self._backends, self._tokenizer = backends, vocabularies.load("llama3")
        self._makers = {}
        self._fixed = None
        if folder is not None:
            pairs = [(schema, text) for schema, texts in maskbench(folder) for text in texts]
            self._fixed = [pair for pair in pairs if self._all_accept(*pair)]
            random.Random(0).shuffle(self._fixed)
            print(f"{len(self._fixed)} of {len(pairs)} documents suit all three backends")

    def requests(self, rng, staggered):
        """Ends when a folder's documents do, since none may be replayed."""
        for makers in self._makers.values():
            makers[0] = None  # The guard's, and with it every mask stored for that schema.
        for index, (schema, text) in enumerate(self._fixed or own_documents()):
            tokens = self._encode(text)
            start = rng.randrange(len(tokens)) if index < staggered else 0
            yield Request(self._compile(schema), tokens, start)

    def _compile(self, schema):
        if schema not in self._makers:
            self._makers[schema] = [backend.compile(schema) for backend in self._backends]
        elif self._makers[schema][0] is None:
            self._makers[schema][0] = self._backends[0].compile(schema)
        return self._makers[schema]

    def _encode(self, text):
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _all_accept(self, schema, text):
        if None in (makers := self._compile(schema)):
            return False
        try:
            tokens = self._encode(text)
            ours, _, llguidance = Request(makers, tokens, len(tokens)).grammars
        except ValueError:
            return False
        return ours.guard.error is None and not llguidance.ll_matcher.is_error()


def measure(backends, workload, batch, trees, steps):
    """Seconds, as [backend, step, (mask, accept)]."""
    from sglang.srt.sampling.host_verify_tree import HostVerifyTree

    rng = random.Random(0)
    supply = workload.requests(rng, staggered=batch)
    running, seconds = list(itertools.islice(supply, batch)), []
    links = [torch.tensor([row] * batch) for row in (FIRST_CHILD, NEXT_SIBLING)]
    while len(running) == batch and len(seconds) < steps:
        if trees:
            drafts = torch.tensor([request.drafts(rng) for request in running])
            tree = HostVerifyTree.from_host(*links, drafts)
        runs = [r.tokens[r.at : r.at + (rng.randint(1, 4) if trees else 1)] for r in running]
        times = [None] * len(backends)
        for index in rng.sample(range(len(backends)), len(backends)):
            grammars = [request.grammars[index] for request in running]
            started = time.perf_counter()
            if trees:
                backends[index].verify_mask(
                    grammars=grammars, tree=tree, vocab_size=VOCAB_SIZE, device="cpu"
                )
            else:
                backends[index].decode_mask(grammars, vocab_size=VOCAB_SIZE, device="cpu")
            masked = time.perf_counter()
            for grammar, run in zip(grammars, runs, strict=True):
                for token in run:
                    grammar.accept_token(token)
            times[index] = (masked - started, time.perf_counter() - masked)
        seconds.append(times)
        for request, run in zip(running, runs, strict=True):
            request.at += len(run)
            assert request.grammars[0].guard.error is None, request.grammars[0].guard.error
        running = [request for request in running if request.at < len(request.tokens)]
        running += itertools.islice(supply, batch - len(running))
    return np.array(seconds).reshape(-1, len(backends), 2).transpose(1, 0, 2)


def copy_floor(rows):
    source, target = (np.ones((rows, (VOCAB_SIZE + 31) // 32), np.int32) for _ in range(2))
    started = time.perf_counter()
    for _ in range(50):
        np.copyto(target, source)
    return (time.perf_counter() - started) / 50


def pin(cpus):
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, cpus)
    torch.set_num_threads(len(cpus))


def draw(lines, path):
    from matplotlib.figure import Figure

    figure = Figure((9, 3.4), layout="constrained")
    for axes, step in zip(figure.subplots(1, 2, sharey=True), ("decode", "tree"), strict=True):
        chosen = [
            line for line in lines if (line["step"], line["cpus"]) == (step, lines[0]["cpus"])
        ]
        batches = [line["batch"] for line in chosen]
        for name in chosen[0]["mean_ms"]:
            axes.loglog(batches, [line["mean_ms"][name] for line in chosen], "o-", label=name)
        axes.set_xticks(batches, map(str, batches))
        axes.minorticks_off()
        axes.set(
            xlabel="requests", title="Decode masks" if step == "decode" else "Trees of 8 nodes"
        )
    figure.axes[0].set_ylabel("mean ms per step")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maskbench", nargs="?", type=Path, help="take the inputs from this folder")
    parser.add_argument("--maskbench", dest="folder", type=Path, help="the same")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 64, 512])
    parser.add_argument("--tokens", type=int, default=30_000, help="positions masked for each line")
    parser.add_argument("--chart", type=Path, help="draw the means into this image")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args = parser.parse_args()

    backends = guard, *_ = Guard(), Stock("xgrammar"), Stock("llguidance")
    names = [backend.name for backend in backends]
    workload = Workload(backends, args.maskbench or args.folder)
    memo, every_cpu, lines = guard.runtime.compiler.engines.memo, os.sched_getaffinity(0), []
    print("Milliseconds per step, as mean/p99. The speed-up is over the faster stock mean.")
    print(
        f"{'step':7}{'batch':>6}{'cpus':>5}{'steps':>7}", *(f"{name:>17}" for name in names), end=""
    )
    print("   floor  speed-up  +accept  reused  walked  stored")
    for cpus, step, batch in itertools.product(
        (every_cpu, {min(every_cpu)}), ("decode", "tree"), args.batches
    ):
        pin(cpus)
        width = len(FIRST_CHILD) if step == "tree" else 1
        steps = max(args.tokens * 2 // (batch * (5 if width > 1 else 2)), 20)
        before = np.array([memo.hits, memo.walks, memo.misses])
        seconds = 1000 * measure(backends, workload, batch, width > 1, steps)
        if not seconds.size:
            continue
        mean, p99 = seconds[..., 0].mean(1), np.percentile(seconds[..., 0], 99, axis=1)
        whole = seconds.sum(2).mean(1)
        sources = np.array([memo.hits, memo.walks, memo.misses]) - before
        reused, walked, _ = sources / max(sources.sum(), 1)
        line = {
            "step": step,
            "batch": batch,
            "cpus": len(cpus),
            "mean_ms": dict(zip(names, mean.tolist(), strict=True)),
            "p99_ms": dict(zip(names, p99.tolist(), strict=True)),
            "floor_ms": 1000 * copy_floor(batch * width),
            "speedup": min(mean[1:]) / mean[0],
            "speedup_with_accept": min(whole[1:]) / whole[0],
            "reused": reused,
            "walked": walked,
            "stored_mb": memo.size_bytes / 2**20,
        }
        lines.append(line)
        print(
            f"{step:7}{batch:6}{len(cpus):5}{seconds.shape[1]:7}",
            *(f"{f'{m:.3f}/{p:.3f}':>17}" for m, p in zip(mean, p99, strict=True)),
            f"{line['floor_ms']:7.3f}{line['speedup']:9.2f}x{line['speedup_with_accept']:8.2f}x"
            f"{reused:8.0%}{walked:8.0%}{line['stored_mb']:5.0f} MB",
            flush=True,
        )
    if args.chart:
        draw(lines, args.chart)
    if args.json:
        at_64 = {
            f"{line['step']}_speedup": line["speedup"]
            for line in lines
            if (line["batch"], line["cpus"]) == (64, len(every_cpu))
        }
        print(json.dumps(at_64 | {"lines": lines}))


if __name__ == "__main__":
    main()
