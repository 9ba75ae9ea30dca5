"""The time of one step's masks and tokens, through the functions that SGLang's scheduler calls.

The backends take the same steps in turn. Each request replays one valid instance of a MaskBench
schema from its start, and each schema comes once, so it is new to every backend. The guard starts
each line as it is after a server's start, and has `key_order: loose`.
"""

import argparse
import gc
import itertools
import json
import random
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from backends import VOCAB_SIZE, GLRMask, Guard, Stock
from documents import maskbench, own_documents
from support import vocabularies
from support.configurations import ROOT

#  0 ─┬─ 1 ─┬─ 4 ─── 6 ─── 7     Nodes 1, 4, 6 and 7 hold the document's next tokens.
#     ├─ 2  └─ 5                 The others hold tokens from elsewhere in it.
#     └─ 3
FIRST_CHILD = [1, 4, -1, -1, 6, -1, 7, -1]
NEXT_SIBLING = [-1, 2, 3, -1, 5, -1, -1, -1]
TRUE_PATH = (1, 4, 6, 7)
LOOSE = {"key_order": "loose"}
OPTIONS = LOOSE | {"undeclared_keys": True, "close_in_budget": True}


class Request:
    def __init__(self, grammars, tokens):
        self.grammars, self.tokens, self.at = grammars, tokens, 0

    def drafts(self, rng):
        drafts = rng.choices(self.tokens, k=len(FIRST_CHILD))
        for node, token in zip(TRUE_PATH, self.tokens[self.at :], strict=False):
            drafts[node] = token
        return drafts


class Workload:
    def __init__(self, documents):
        """`documents` are pairs of a schema and some of its instances."""
        encode = vocabularies.load("llama3").encode
        self._documents = [
            (schema, [encode(text, add_special_tokens=False) for text in texts])
            for schema, texts in documents
        ]
        random.Random(0).shuffle(self._documents)
        self._makers = {}

    def shared_by(self, backends):
        """For each schema that they all serve, its first instance that they all take."""
        shared = []
        for schema, instances in self._documents:
            for tokens in instances:
                if all(self._takes(backend, schema, tokens) for backend in backends):
                    shared.append((schema, tokens))
                    break
        names = ", ".join(backend.name for backend in backends)
        print(f"{len(shared)} of {len(self._documents)} schemas suit {names}", flush=True)
        return shared

    def requests(self, backends, documents):
        for backend in backends:
            if backend.forget():
                self._makers = {k: make for k, make in self._makers.items() if k[0] is not backend}
        makers = [[self._maker(backend, schema) for backend in backends] for schema, _ in documents]
        for makes, (_, tokens) in zip(makers, documents, strict=True):
            yield Request([make() for make in makes], tokens)

    def _maker(self, backend, schema):
        if (backend, schema) not in self._makers:
            self._makers[backend, schema] = backend.compile(schema)
        return self._makers[backend, schema]

    def _takes(self, backend, schema, tokens):
        make = self._maker(backend, schema)
        return make is not None and backend.takes(make(), tokens)


def measure(backends, supply, batch, trees, clock):
    """Milliseconds, as [backend, step, (mask, accept)]. It ends when a batch cannot be filled."""
    from sglang.srt.sampling.host_verify_tree import HostVerifyTree

    rng = random.Random(0)
    running, seconds = list(itertools.islice(supply, batch)), []
    links = [torch.tensor([row] * batch) for row in (FIRST_CHILD, NEXT_SIBLING)]
    gc.collect()
    gc.freeze()  # As SGLang does after its start, so that no step pays for the imports' objects.
    while len(running) == batch:
        if trees:
            drafts = torch.tensor([request.drafts(rng) for request in running])
            tree = HostVerifyTree.from_host(*links, drafts)
        runs = [r.tokens[r.at : r.at + (rng.randint(1, 4) if trees else 1)] for r in running]
        times = [None] * len(backends)
        for index in rng.sample(range(len(backends)), len(backends)):
            backend, grammars = backends[index], [request.grammars[index] for request in running]
            backend.activate()
            started = clock()
            if trees:
                backend.verify_mask(
                    grammars=grammars, tree=tree, vocab_size=VOCAB_SIZE, device="cpu"
                )
            else:
                backend.decode_mask(grammars, vocab_size=VOCAB_SIZE, device="cpu")
            masked = clock()
            backend.accept(grammars, runs)
            times[index] = (masked - started, clock() - masked)
            if isinstance(backend, Guard):
                assert not (errors := [g.guard.error for g in grammars if g.guard.error]), errors
        seconds.append(times)
        for request, run in zip(running, runs, strict=True):
            request.at += len(run)
        running = [request for request in running if request.at < len(request.tokens)]
        running += itertools.islice(supply, batch - len(running))
    gc.unfreeze()
    return 1000 * np.array(seconds).reshape(-1, len(backends), 2).transpose(1, 0, 2)


def run_line(workload, backends, documents, step, batch, clock):
    """The first backend is compared with the fastest of the others."""
    supply = workload.requests(backends, documents)
    taken = measure(backends, supply, batch, step == "tree", clock)
    if not taken.size:
        return None
    names, whole = [backend.name for backend in backends], taken.sum(2)
    mean, p99, masks = whole.mean(1), np.percentile(whole, 99, axis=1), taken[..., 0].mean(1)
    line = {
        "step": step,
        "batch": batch,
        "steps": whole.shape[1],
        "mean_ms": dict(zip(names, mean.tolist(), strict=True)),
        "p99_ms": dict(zip(names, p99.tolist(), strict=True)),
        "speedup": min(masks[1:]) / masks[0],
        "speedup_with_accept": min(mean[1:]) / mean[0],
        "stored_mb": backends[0].runtime.compiler.engines.store.size_bytes / 2**20,
    }
    print(
        f"  {step:7}{batch:4} x {line['steps']:<6}",
        *(f"{n} {m:.3f}/{p:.3f}  " for n, m, p in zip(names, mean, p99, strict=True)),
        f"ratio {line['speedup_with_accept']:.2f}, masks alone {line['speedup']:.2f},",
        f"{line['stored_mb']:.0f} MB",
        flush=True,
    )
    return line


def draw(lines, path):
    from matplotlib.figure import Figure

    figure = Figure((9, 3.4), layout="constrained")
    for axes, step in zip(figure.subplots(1, 2, sharey=True), ("decode", "tree"), strict=True):
        chosen = [line for line in lines if line["step"] == step]
        batches = [line["batch"] for line in chosen]
        for name in chosen[0]["mean_ms"]:
            axes.loglog(batches, [line["mean_ms"][name] for line in chosen], "o-", label=name)
        axes.set_xticks(batches, map(str, batches))
        axes.minorticks_off()
        axes.set(xlabel="requests", title="Decode" if step == "decode" else "Trees of 8 nodes")
    figure.axes[0].set_ylabel("mean ms per step, with accepting")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def read_documents(folder):
    if folder.is_dir():
        return list(maskbench(folder))
    print(f"There is no MaskBench folder at {folder}, so the inputs are this project's own.")
    return [(schema, [text]) for schema, text in itertools.islice(own_documents(400), 400)]


def main():
    parts = ["stock", "glrmask", "thinking", "options"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "maskbench", nargs="?", type=Path, default=ROOT / "../shared/data/maskbench"
    )
    parser.add_argument("--maskbench", dest="folder", type=Path, help="the same")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--tokens", type=int, help="leave out the documents past this many tokens")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    parser.add_argument("--chart", type=Path, help="draw the means into this image")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args = parser.parse_args()

    clock = time.process_time if args.cpu_time else time.perf_counter
    workload, guard = Workload(read_documents(args.folder or args.maskbench)), Guard(options=LOOSE)
    results, lines = {}, []

    def compare(peers, steps, batches):
        documents = workload.shared_by([guard, *peers])
        totals = itertools.accumulate(len(tokens) for _, tokens in documents)
        documents = documents[: sum(1 for total in totals if total <= (args.tokens or total))]
        made = (
            run_line(workload, [guard, *peers], documents, step, batch, clock)
            for step, batch in itertools.product(steps, batches)
        )
        return [line for line in made if line]

    print("Milliseconds for a step's masks and tokens, as mean/p99.")
    print("The ratio is the fastest other mean over the guard's.")
    if "stock" in args.only:
        lines = compare([Stock("xgrammar"), Stock("llguidance")], ["decode", "tree"], args.batches)
        for line in (line for line in lines if line["batch"] == 64):
            for figure in ("speedup", "speedup_with_accept"):
                results[f"{line['step']}_{figure}"] = line[figure]
    if "glrmask" in args.only and not find_spec("glrmask"):
        print("GLRMask is left out, since it is not installed.")
    elif "glrmask" in args.only:
        for line in compare([GLRMask()], ["decode"], [64]):
            results |= {"glrmask_ratio": line["speedup_with_accept"], "glrmask": line}
    if "thinking" in args.only:
        # The one writes each document as its thinking, and the other as its answer.
        thinkers = [Guard("thinking", LOOSE, ""), Guard("after thinking", LOOSE, "Hm.</think>")]
        for line in compare(thinkers, ["decode"], [64]):
            plain, *others = line["mean_ms"].values()
            print(f"  a token of a request that thinks costs {max(others) / plain:.2f}x at most")
            results |= {"thinking_ratio": max(others) / plain, "thinking": line}
    if "options" in args.only:
        for line in compare([Guard("options on", OPTIONS)], ["decode"], [64]):
            results |= {"options_ratio": line["speedup_with_accept"], "options": line}
    if args.chart:
        draw(lines, args.chart)
    if args.json:
        print(json.dumps(results | {"lines": lines}))


if __name__ == "__main__":
    main()
