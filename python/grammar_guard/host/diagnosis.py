"""Whether the guard would be active in a server started from this environment."""

from __future__ import annotations

import contextlib
import importlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from grammar_guard import cpu, hooks, plugin
from grammar_guard.host import fingerprints, seams


def findings() -> Iterator[tuple[str, str | None]]:
    """Each thing that has to hold, and what is wrong with it, if anything."""
    from sglang.srt import plugins

    found = plugins.load_plugins_by_group("sglang.srt.plugins", plugins._get_excluded_dists())
    loaded = any(function is plugin.register for function, _ in found.values())
    why_not = "not installed, or left out by SGLANG_PLUGINS or SGLANG_PLATFORM"
    yield "SGLang loads the plugin", None if loaded else why_not

    listed = [hook for list_hooks in seams.ON_IMPORT.values() for hook in list_hooks()]
    for module in (each for modules in seams.BY_PROCESS.values() for each in modules):
        if problem := _problem(partial(importlib.import_module, module)):
            yield f"hooks in {module}", problem
        else:
            listed += hooks.declared_in(module)
    for hook in listed:
        yield (
            "hook " + ".".join(hook.target.split(".")[-2:]),
            _problem(partial(hooks.resolve, hook)),
        )

    if cpu.platform_class() is not None:
        from grammar_guard.cpu.seams import fill_missing_kernels

        _problem(fill_missing_kernels)  # Without them, NGRAM's worker cannot be imported.
    for module in {name.partition(":")[0] for name in json.loads(fingerprints.RECORD.read_bytes())}:
        with contextlib.suppress(Exception):  # A server that needs it fails in the same way.
            importlib.import_module(module)
    yield "private names", _problem(seams.check_private_names)


def _problem(action: Callable[[], Any]) -> str | None:
    try:
        action()
    except Exception as error:
        return str(error)
    return None
