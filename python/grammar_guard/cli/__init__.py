"""The `grammar-guard` command."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    # SGLang warns on import of what this machine lacks, none of which matters here.
    warnings.simplefilter("ignore")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        if args.command == "check":
            from grammar_guard.cli import check

            return check.run(args)
        from grammar_guard.cli import doctor

        return doctor.run(args)
    except (OSError, ValueError) as error:
        print(f"grammar-guard: {error}", file=sys.stderr)
        return 2


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, zero or more, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="grammar-guard")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "Try constraints with the server's own code. Exits with 1 if any is refused, "
    about += "or if a text of its accept or reject list gets the wrong verdict."
    check = commands.add_parser("check", help=about, description=about)
    check.add_argument(
        "files", nargs="+", metavar="FILE", help=".json, .regex, .ebnf, .gbnf, .lark or .jsonl"
    )
    check.add_argument("--json", action="store_true", help="print one JSON line per constraint")
    check.add_argument(
        "--text",
        action="append",
        default=[],
        help="a text to try against each, as in a line's list of texts; may be repeated",
    )
    check.add_argument(
        "--sample",
        type=_count,
        default=0,
        metavar="N",
        help="print N random texts that each allows",
    )
    check.add_argument(
        "--constrained-json-disable-any-whitespace", action="store_true", help="as for the server"
    )
    check.add_argument(
        "--constrained-json-max-whitespace-cnt", type=int, metavar="N", help="as for the server"
    )

    about = "Show whether the guard would be active here. Exits with 1 if not."
    doctor = commands.add_parser("doctor", help=about, description=about)

    for command in (check, doctor):
        command.add_argument(
            "--model",
            required=command is check,
            help="a model's name or folder; no weights are read",
        )
        command.add_argument("--trust-remote-code", action="store_true", help="as for the server")
    return parser
