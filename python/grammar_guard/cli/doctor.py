"""`grammar-guard doctor`."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version

from grammar_guard.settings import Settings, guard_enabled

_PACKAGES = ("sglang-grammar-guard", "sglang", "xgrammar", "llguidance", "jsonschema-rs", "torch")
_USUAL_VOCAB_SIZE = 128_256


def run(args: argparse.Namespace) -> int:
    _show("python", platform.python_version())
    for package in _PACKAGES:
        try:
            _show(package, version(package))
        except PackageNotFoundError:
            _show(package, "not installed")
    print()
    active = True
    for name, problem in _findings():
        _show(name, "ok" if problem is None else f"FAILED: {problem}")
        active &= problem is None
    active &= _show_changed_functions()
    if active:
        print()
        _show_devices()
    if active and args.model:
        from grammar_guard.host.model import load_vocabulary

        print()
        _, vocab = load_vocabulary(args.model, args.trust_remote_code)
        _show("token ids", vocab.size)
        for kind, count in vocab.summary().items():
            _show(f"  {kind}", count)
        for token in sorted(vocab.end_ids):
            _show(f"end id {token}", repr(vocab.pieces[token].decode(errors="replace")))
    print("\nThe guard would be active." if active else "\nThe guard would NOT be active.")
    return 0 if active else 1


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


def _show_changed_functions() -> bool:
    """Returns whether a server would start in spite of them."""
    try:
        from grammar_guard.host import fingerprints, release

        changed = fingerprints.changed()
        _show(f"functions as in SGLang {release.TESTED}", "WARNING: not all" if changed else "ok")
        for name in changed:
            _show("  changed", name)
        fingerprints.refuse_if_required(changed)
    except Exception as error:
        _show("tested SGLang", f"FAILED: {error}")
        return False
    return True


def _show_devices() -> None:
    import torch

    from grammar_guard import cpu
    from grammar_guard_kernel import kernel_name, self_check

    device = torch.accelerator.current_accelerator(True) or "cpu"
    problem = self_check(device, _USUAL_VOCAB_SIZE)
    _show("kernel", kernel_name(device))
    fallback = f"WARNING: the torch reference would serve: {problem}"
    _show("kernel self-check", "ok" if problem is None else fallback)
    _show("portable CPU platform", "on" if cpu.platform_class() else "off")


def _show(name: str, value: object) -> None:
    print(f"{name:<56}  {value}")
