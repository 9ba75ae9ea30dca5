"""Applies the frontend DSL's hooks when a program imports it.

SGLang loads no plugins in a client, so `grammar_guard.pth` imports this module as Python starts.
It must therefore stay quick: it imports nothing that Python has not loaded by then.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

FRONTEND = "sglang.lang.backend.runtime_endpoint"


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != FRONTEND:
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        spec = find_spec(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            from grammar_guard import plugin

            plugin.register_frontend()

        spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())
