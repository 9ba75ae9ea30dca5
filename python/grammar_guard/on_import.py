"""Hooks two of SGLang's modules as they are imported, in processes that load no plugins.

`grammar_guard.pth` imports this module as Python starts, so it must stay quick. That is also why
it repeats the keys of `seams.ON_IMPORT` rather than importing them.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_WAITING = {"sglang.lang.backend.runtime_endpoint", "sglang.srt.entrypoints.http_server"}


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _WAITING:
            return None
        from importlib.util import find_spec

        _WAITING.remove(name)  # So that the other finders answer now.
        spec = find_spec(name)
        _WAITING.add(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            from grammar_guard import plugin

            plugin.after_import(name)

        spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())
