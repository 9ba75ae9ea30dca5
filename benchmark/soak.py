"""Seeded, mixed requests against real servers, with every reply judged independently.

Exits with 1 on a server's death, a hang, an invalid `stop`, a failed plain request, a leaked KV
slot or memory that keeps growing.
"""

import argparse
import contextlib
import itertools
import json
import sys
import time

from support.configurations import (
    ROUTABLE,
    TOPOLOGIES,
    eagle_tree,
    tiny_server,
    without_draft_model,
)
from support.deployments import ROUTERS, Router
from support.models import tiny_llama3
from support.server import Server
from support.soak import leaks_nothing, soak
from support.traffic import TO_THE_POINT, is_routable, traffic

# With caches this small, memory has to level off early in the run.
SMALL_CACHES = {"GRAMMAR_GUARD_CACHE_MB": "32", "GRAMMAR_GUARD_MASK_CACHE_MB": "32"}
# SGLang's own setting makes it admit as if replies were short, so that the pool runs out.
CRAMPED = ["--schedule-conservativeness", 0.1, "--log-level", "warning"]
TOOLS = ["--tool-call-parser", "llama3"]
MIXED = ["--max-total-tokens", 500, "--chunked-prefill-size", 256, "--enable-mixed-chunk"]
GROWTH = 1.03  # Allowed from the third quarter of a run to the last.


def show(name, report, seconds):
    print(f"{name}: {report.answered} requests in {seconds:.0f} s, {len(report.problems)} problems")
    print("  " + ", ".join(f"{kind}: {count}" for kind, count in sorted(report.outcomes.items())))
    for problem, body in report.problems[:5]:
        print(f"  {problem}\n    {str(body)[:400]}")


def progress(report):
    if report.answered % 1000 == 0:
        print(f"  {report.answered} answered, {len(report.problems)} problems", file=sys.stderr)


def guarded(name, server, calls, concurrency, router=None):
    with server, Router(router, server) if router else contextlib.nullcontext(server) as front:
        started = time.monotonic()
        report = soak(front.url, calls, concurrency, server, progress)
        if not report.died and not leaks_nothing(server):
            report.problems.append(("KV slots leaked", None))
    quarter, sizes = len(report.megabytes) // 4, []
    if quarter > 1:
        # The lowest, since a sample taken in mid-step includes that step's logits.
        sizes = [min(report.megabytes[i * quarter :][:quarter]) for i in range(4)]
        if sizes[3] > sizes[2] * GROWTH:
            report.problems.append(("memory keeps growing", None))
    show(name, report, time.monotonic() - started)
    print(f"  {report.retracted} retracted, {report.workers_killed} sandbox workers killed")
    print("  scheduler's lowest MB, by quarter:", *(f"{size:.0f}" for size in sizes), flush=True)
    if report.problems:
        print("  log:", *(part.log_path for part in server.parts))
    return not report.problems


def on_topology(name, router, calls, count, concurrency):
    flags, is_pair = [*CRAMPED, *ROUTABLE, "--max-total-tokens", 2400], name.startswith("pd")
    if is_pair or router:
        router, calls = router or ROUTERS[0], filter(is_routable, calls)
        # A router drops `logit_bias`, without which the random model seldom ends a reply.
        flags += ["--preferred-sampling-params", json.dumps({"logit_bias": TO_THE_POINT})]
    server = tiny_server(name, flags, SMALL_CACHES, router=router)
    title = f"{name} behind {router}" if router else name
    return guarded(
        title, server, itertools.islice(calls, count), concurrency, None if is_pair else router
    )


def stock(calls, concurrency):
    with Server(tiny_llama3(), [*CRAMPED, *TOOLS, *MIXED], {"GRAMMAR_GUARD": "off"}) as server:
        started = time.monotonic()
        report = soak(server.url, calls, concurrency)
    show(
        "stock, until it " + ("died" if report.died else "ended"),
        report,
        time.monotonic() - started,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, help="default: 30,000, or 200 with --url")
    parser.add_argument("--concurrency", type=int, help="default: 32, or 4 with --url")
    parser.add_argument("--eagle-share", type=float, default=0.1)
    parser.add_argument("--grammar-share", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-stock", action="store_true", help="skip the run with the guard off")
    parser.add_argument(
        "--topology",
        choices=("overlap", *TOPOLOGIES),
        help="run only this, by default with 2,000 requests; pd is a prefill/decode pair",
    )
    parser.add_argument(
        "--router", choices=ROUTERS, help="in front of it, as a pair always has; or what --url is"
    )
    parser.add_argument(
        "--url",
        help="a server of your own that runs the guard: sends no costly constraint, kills nothing",
    )
    args = parser.parse_args()
    if args.url:
        calls, started = traffic(args.requests or 200, args.seed, gentle=True), time.monotonic()
        calls = filter(is_routable, calls) if args.router else calls
        report = soak(args.url.rstrip("/"), calls, args.concurrency or 4)
        show(args.url, report, time.monotonic() - started)
        return bool(report.problems)

    if args.topology or args.router:
        count, name = args.requests or 2000, args.topology or "overlap"
        calls = traffic(2 * count, args.seed)  # Enough, less what a router cannot pass on.
        return not on_topology(name, args.router, calls, count, args.concurrency or 32)

    count, concurrency = args.requests or 30_000, args.concurrency or 32
    pool = ["--max-total-tokens", 1200]
    parts = {
        "overlap": (1 - args.eagle_share - args.grammar_share, MIXED),
        "EAGLE tree, overlap": (args.eagle_share, [*eagle_tree(), *pool]),
        "GRAMMAR, overlap": (args.grammar_share, [*without_draft_model("GRAMMAR", 8), *pool]),
    }
    calls, sound = traffic(count, args.seed), True
    for name, (share, flags) in parts.items():
        if (size := round(count * share)) > 0:
            server = Server(tiny_llama3(), [*CRAMPED, *TOOLS, *flags], SMALL_CACHES)
            sound &= guarded(name, server, itertools.islice(calls, size), concurrency)
    if not args.no_stock:
        stock(traffic(count, args.seed), concurrency)
    return not sound


if __name__ == "__main__":
    sys.exit(main())
