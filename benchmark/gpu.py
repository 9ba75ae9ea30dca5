"""All that only a GPU can show, in one command. Without one it runs on the CPU, with a tiny model.

`kernels`: the kernel tests and benchmark.
`faults`: the soak, with injected faults among its requests, under each scheduler and speculation.
`speed`: tokens per second for plain, stock and guarded requests, and under GRAMMAR.

Models have dummy weights and Llama 3's vocabulary. For `speed` a plugin makes them write given
documents, so every server writes the same text. Exits with 1 if a test or the soak fails.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import requests
import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "test"))

from replay import Replay, first_documents  # noqa: E402
from soak import TOOLS, show  # noqa: E402
from support.client import FAULT_ENV, fault_id  # noqa: E402
from support.configurations import ONLY_LLAMA, speculation, without_draft_model  # noqa: E402
from support.models import SHAPES, without_weights  # noqa: E402
from support.server import Server  # noqa: E402
from support.soak import leaks_nothing, soak  # noqa: E402
from support.traffic import Call, traffic  # noqa: E402

PARTS = ("kernels", "faults", "speed")
DUMMY = ["--load-format", "dummy", "--log-level", "warning"]
MODES = {
    "overlap": list,
    "EAGLE": lambda: speculation("EAGLE", without_weights("tiny", eagle=True), 3, 3, 6),
    "NGRAM": lambda: without_draft_model("NGRAM", 6),
    "GRAMMAR": lambda: without_draft_model("GRAMMAR", 8),
}
CAUSES = {
    **dict.fromkeys(("nan", "partial-nan", "inf"), "bad_logits"),
    **dict.fromkeys(("negative-id", "huge-id"), "bad_token_id"),
    **dict.fromkeys(("fill", "accept"), "internal"),
    "illegal-id": "rejected_token",
    "empty": "dead_end",
}


@dataclass(frozen=True)
class FaultyCall(Call):
    cause: str = ""

    def judge(self, status, finish, text, error):
        return None if self.cause in error else f"an injected fault gave {status} {error[:200]}"


def with_faults(calls):
    rng = random.Random(0)
    for number, call in enumerate(calls):
        yield call
        if number % 8 == 0:
            kind, after = rng.choice(list(CAUSES)), rng.choice([0, 3])
            params = {"regex": "( [a-z]+){60}", "max_new_tokens": 40}
            body = {"text": "Answer:", "sampling_params": params, "rid": fault_id(kind, after)}
            yield FaultyCall("faulty", body, cause=CAUSES[kind])


def kernels():
    tests = [ROOT / "test/kernel" / name for name in ("test_ops.py", "test_triton.py")]
    commands = [["-m", "pytest", "-q", "--confcutdir", tests[0].parent, *tests]]
    commands.append([ROOT / "benchmark/kernel.py"])
    return not sum(subprocess.call([sys.executable, *command]) != 0 for command in commands)


def faults(modes, count, flags):
    sound = True
    for mode in modes:
        own = [*DUMMY, *TOOLS, *MODES[mode](), "--max-total-tokens", 4000, *flags]
        with Server(without_weights("tiny"), own, ONLY_LLAMA | FAULT_ENV) as server:
            started = time.monotonic()
            report = soak(server.url, with_faults(traffic(count)), 32, server)
            if not report.died and not leaks_nothing(server):
                report.problems.append(("KV slots leaked", None))
        show(mode, report, time.monotonic() - started)
        if report.problems:
            print(f"  log: {server.log_path}")
            sound = False
    return sound


def speed(shape, folder, batches, flags):
    """Every schema is new to its server, so compiling counts."""
    replay = Replay(first_documents(folder, max(24, 8 * max(batches))))
    documents, rates = replay.documents, {}

    def measure(name, server, constrained=True):
        replay.run(server, documents[-max(batches) :], max(batches), constrained)  # Warms up.
        for at_once in batches:
            run = replay.run(server, documents[: max(12, 8 * at_once)], at_once, constrained)
            rates[f"{name}/{at_once}"] = rate = run.tokens_per_second
            ratio, whole = rate / rates[f"plain/{at_once}"], len(run.replies)
            print(f"{name:10}{at_once:8}{rate:10.0f}{ratio:10.2f}{whole:8}", flush=True)

    def serve(*own, guard="on"):
        env = ONLY_LLAMA | replay.env | {"GRAMMAR_GUARD": guard}
        own = [*DUMMY, "--max-running-requests", max(batches), *own, *flags]
        return Server(without_weights(shape), own, env)

    print(f"{'requests':10}{'at once':>8}{'tokens/s':>10}{'of plain':>10}{'whole':>8}")
    with serve() as server:
        # A document that a mask turns aside would no longer be the same text.
        whole = replay.run(server, documents, max(batches)).replies
        documents = [document for document in documents if document.start in whole]
        measure("plain", server, constrained=False)
        measure("guarded", server)
    with serve(*without_draft_model("GRAMMAR", 8)) as server:
        measure("GRAMMAR", server)
    with serve(guard="off") as server:
        try:
            measure("stock", server)
        except requests.RequestException:
            print(f"stock stopped answering; log: {server.log_path}")
    return rates


def main():
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the servers.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--requests", type=int, default=3000 if has_gpu else 200, help="each soak")
    parser.add_argument("--shape", choices=SHAPES, default="8b" if has_gpu else "tiny")
    parser.add_argument("--at-once", type=int, nargs="+", default=[1, 32] if has_gpu else [1, 4])
    parser.add_argument("--maskbench", type=Path, help="its folder; default: our own documents")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args, flags = parser.parse_known_args()
    results = {"device": torch.cuda.get_device_name() if has_gpu else "CPU (no GPU was found)"}
    print(results["device"], flush=True)
    if "kernels" in args.only:
        results["kernels"] = kernels()
    if "faults" in args.only:
        results["faults"] = faults(args.modes, args.requests, flags)
    if "speed" in args.only:
        results["tokens_per_second"] = speed(args.shape, args.maskbench, args.at_once, flags)
    if args.json:
        print(json.dumps(results))
    return False in results.values()


if __name__ == "__main__":
    sys.exit(main())
