"""Whether the guard would be active in a server started from this environment."""

from __future__ import annotations

from collections.abc import Iterator

from grammar_guard import hooks, plugin
from grammar_guard.host import seams


def findings() -> Iterator[tuple[str, str | None]]:
    """Each thing that has to hold, and what is wrong with it, if anything."""
    from sglang.srt import plugins

    found = plugins.load_plugins_by_group("sglang.srt.plugins", plugins._get_excluded_dists())
    loaded = any(function is plugin.register for function, _ in found.values())
    why_not = "not installed, or left out by SGLANG_PLUGINS or SGLANG_PLATFORM"
    yield "SGLang loads the plugin", None if loaded else why_not

    for module, list_hooks in (*seams.BY_PROCESS.items(), *seams.ON_IMPORT.items()):
        try:
            listed = list_hooks()
        except Exception as error:
            yield f"hooks for {module}", str(error)
            continue
        for hook in listed:
            name = "hook " + ".".join(hook.target.split(".")[-2:])
            try:
                hooks.resolve(hook)
            except hooks.HookError as error:
                yield name, str(error)
            else:
                yield name, None
