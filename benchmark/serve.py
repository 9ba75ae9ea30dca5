"""Tokens per second through real servers on the tiny model, with the guard and without.

The two servers are up together and take the same rounds in turn.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from documents import schemas
from support.client import all_at_once, generate
from support.configurations import eagle_tree
from support.models import tiny_llama3
from support.server import Server

SCHEMAS = [json.dumps(schema) for schema in schemas(24)]
SHARES = {"plain": 0, "mixed": 2, "constrained": 4}  # Constrained requests in every four.


def tokens_per_second(server, share, round_, concurrency):
    def one(index):
        params = {"temperature": 0, "max_new_tokens": 48}
        if index % 4 < share:
            params["json_schema"] = SCHEMAS[index % len(SCHEMAS)]
        else:
            params["ignore_eos"] = True
        reply = generate(server, params, f"Request {index} of round {round_}:")
        assert reply.status == 200, reply
        return len(reply.ids)

    started = time.perf_counter()
    return sum(all_at_once(one, range(concurrency))) / (time.perf_counter() - started)


def compare(flags, rounds, concurrency):
    servers = [Server(tiny_llama3(), flags, {"GRAMMAR_GUARD": mode}) for mode in ("on", "off")]
    with ThreadPoolExecutor() as pool:
        boots = [pool.submit(server.__enter__) for server in servers]
    try:
        for boot in boots:
            boot.result()
        for load, share in SHARES.items():
            rates = {server: [] for server in servers}
            for round_ in range(rounds + 1):  # The first compiles the schemas, and does not count.
                for server in servers[:: 1 if round_ % 2 else -1]:
                    rates[server].append(tokens_per_second(server, share, round_, concurrency))
            guard, stock = (rates[server][1:] for server in servers)
            ratios = sorted(ours / theirs for ours, theirs in zip(guard, stock, strict=True))
            yield load, statistics.median(guard), statistics.median(stock), ratios
    finally:
        for server in servers:
            server.__exit__()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    args = parser.parse_args()
    print("speculation  load            guard    stock   median ratio (lowest to highest)")
    results = {}
    for name, flags in (("none", []), ("EAGLE", eagle_tree())):
        for load, guard, stock, ratios in compare(flags, args.rounds, args.concurrency):
            results[f"{name}/{load}"] = ratio = statistics.median(ratios)
            spread = f"({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"{name:13}{load:12}{guard:9.0f}{stock:9.0f}{ratio:9.2f} {spread}", flush=True)
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
