"""`grammar-guard doctor`."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Iterable, Iterator
from importlib.metadata import PackageNotFoundError, version

from grammar_guard.settings import Settings, guard_enabled

_PACKAGES = ("sglang-grammar-guard", "sglang", "xgrammar", "llguidance", "jsonschema-rs", "torch")
_USUAL_VOCAB_SIZE = 128_256

_Row = tuple[str, object]


def run(args: argparse.Namespace) -> int:
    _show(_versions())
    rows: list[_Row] = [
        (name, "ok" if problem is None else f"FAILED: {problem}") for name, problem in _findings()
    ]
    rows += _changed_functions()
    _show(rows)
    active = not any(str(value).startswith("FAILED") for _, value in rows)
    if active:
        _show(_devices())
    if active and args.model:
        _show(_vocabulary(args))
    print("The guard would be active." if active else "The guard would NOT be active.")
    return 0 if active else 1


def _versions() -> Iterator[_Row]:
    yield "python", platform.python_version()
    for package in _PACKAGES:
        try:
            yield package, version(package)
        except PackageNotFoundError:
            yield package, "not installed"


def _findings() -> Iterator[tuple[str, str | None]]:
    try:
        Settings.from_env()
        yield "settings", None if guard_enabled() else "GRAMMAR_GUARD is off"
    except ValueError as error:
        yield "settings", str(error)
    try:
        from grammar_guard.host.diagnosis import findings

        yield from findings()
    except Exception as error:
        yield "SGLang", f"{type(error).__name__}: {error}"


def _changed_functions() -> Iterator[_Row]:
    """It fails if a server would not start because of them."""
    try:
        from grammar_guard.host import fingerprints, release

        changed = fingerprints.changed()
        yield f"functions as in SGLang {release.TESTED}", "WARNING: not all" if changed else "ok"
        yield from (("  changed", name) for name in changed)
        fingerprints.refuse_if_required(changed)
    except Exception as error:
        yield "tested SGLang", f"FAILED: {error}"


def _devices() -> Iterator[_Row]:
    import torch

    from grammar_guard import cpu
    from grammar_guard_kernel import kernel_name, self_check

    device = torch.accelerator.current_accelerator(True) or "cpu"
    problem = self_check(device, _USUAL_VOCAB_SIZE)
    yield "kernel", kernel_name(device)
    fallback = f"WARNING: the torch reference would serve: {problem}"
    yield "kernel self-check", "ok" if problem is None else fallback
    yield "portable CPU platform", "on" if cpu.platform_class() else "off"


def _vocabulary(args: argparse.Namespace) -> Iterator[_Row]:
    from grammar_guard.host.model import load_vocabulary

    _, vocab = load_vocabulary(args.model, args.trust_remote_code)
    yield "token ids", vocab.size
    yield from ((f"  {kind}", count) for kind, count in vocab.summary().items())
    for token in sorted(vocab.end_ids):
        yield f"end id {token}", repr(vocab.pieces[token].decode(errors="replace"))


def _show(rows: Iterable[_Row]) -> None:
    """One section, whose second column starts after its longest name."""
    rows = list(rows)
    width = max(len(name) for name, _ in rows) + 2
    for name, value in rows:
        print(name.ljust(width) + str(value).replace("\n", "\n" + " " * width))
    print(flush=True)
