"""`grammar-guard check`."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import time
from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from grammar_guard.cli.files import read_items
from grammar_guard.cli.model import Model
from grammar_guard.constraints.forms import JsonStyle
from grammar_guard.sandbox.without_torch import import_ffi_without_torch
from grammar_guard.sandbox.workers import Nursery
from grammar_guard.settings import Settings

if TYPE_CHECKING:
    from grammar_guard.cli.dry_run import Outcome

_PROGRESS_SECONDS = 2


def run(args: argparse.Namespace) -> int:
    settings = Settings.from_env()
    items = [item for name in args.files for item in read_items(name)]
    items = [replace(item, texts=(*item.texts, *args.text)) for item in items]
    style = JsonStyle(
        not args.constrained_json_disable_any_whitespace, args.constrained_json_max_whitespace_cnt
    )
    with contextlib.ExitStack() as stack:
        # First, so that its slow imports run beside ours.
        nursery = stack.enter_context(contextlib.closing(Nursery(is_lazy=True)))
        model = Model(args.model, args.trust_remote_code)
        import_ffi_without_torch()
        from grammar_guard.cli.dry_run import DryRun
        from grammar_guard.sandbox.compiler import Compiler

        compiler = stack.enter_context(
            contextlib.closing(Compiler(nursery, model.vocab, settings, style))
        )
        dry_run = DryRun(compiler, model, settings, style)
        outcomes, shown = [], time.monotonic()
        for item in items:
            outcomes.append(dry_run.run(item, args.sample))
            if args.json:
                print(json.dumps(asdict(outcomes[-1])), flush=True)
            if time.monotonic() - shown > _PROGRESS_SECONDS:
                shown = time.monotonic()
                print(f"Checked {len(outcomes)} of {len(items)}", file=sys.stderr)
    if not args.json:
        _print_table(outcomes)
        _print_findings(outcomes)
    return 0 if all(outcome.ok for outcome in outcomes) else 1


def _print_table(outcomes: list[Outcome]) -> None:
    rows = [("CONSTRAINT", "ENGINE", "COMPILE", "SLOWEST MASK", "TEXTS", "LEFT TO THE FINAL CHECK")]
    for outcome in outcomes:
        if outcome.engine:
            counts = Counter(outcome.texts + outcome.accept + outcome.reject)
            rows.append(
                (
                    outcome.source,
                    str(outcome.engine),
                    f"{outcome.compile_ms:.1f} ms",
                    f"{outcome.slowest_mask_ms:.2f} ms",
                    ", ".join(f"{count} {result}" for result, count in counts.items()) or "-",
                    "; ".join(outcome.final_check) or "-",
                )
            )
        else:
            rows.append((outcome.source, "refused", "-", "-", "-", "-"))
    widths = [max(len(row[column]) for row in rows) for column in range(5)] + [0]
    for row in rows:
        _print("  ".join(map(str.ljust, row, widths)))


def _print_findings(outcomes: list[Outcome]) -> None:
    refused = sum(not outcome.engine for outcome in outcomes)
    wrong = sum(not outcome.ok for outcome in outcomes) - refused
    counts = f"{len(outcomes) - refused} accepted, {refused} refused"
    print(f"\n{counts}, {wrong} with a wrong verdict" if wrong else f"\n{counts}")
    for outcome in outcomes:
        if outcome.error:
            _print(f"{outcome.source}: {outcome.error}")
        for each in outcome.rejections:
            what = "fails" if each.offset is None else f"is masked at offset {each.offset}"
            _print(f"{outcome.source}: {each.text} {what}: {each.reason}")
        for warning in outcome.warnings:
            _print(f"{outcome.source}: warning: {warning}")
    for outcome in outcomes:
        if outcome.samples:
            print()
            for line in (f"Samples of {outcome.source}:", *outcome.samples):
                _print(line)


def _print(line: str) -> None:
    """Escapes control characters, since a JSON pointer holds the user's keys."""
    line = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding))
