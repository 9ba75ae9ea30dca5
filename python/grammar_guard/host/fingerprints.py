"""Finds the functions of SGLang that differ from those that the guard was tested with.

A function can keep its name and its parameters, and change its meaning. So `tested/` holds a hash
of each one that we hook, replace or override. `scripts/fingerprints` writes those files.
"""

from __future__ import annotations

import ast
import contextlib
import hashlib
import inspect
import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

from grammar_guard.host import release
from grammar_guard.settings import Settings

RECORD = Path(__file__).parent / "tested" / f"{release.TESTED}.json"
"""Hashes by `module:name`."""


def fingerprint(function: Any) -> str:
    """Of its code, whatever its comments, docstrings and layout, and whichever Python reads it."""
    source = inspect.getsource(getattr(function, "fget", function))
    tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    return hashlib.sha256(repr(_shape(tree)).encode()).hexdigest()[:12]


def changed() -> list[str]:
    """Among the modules that this process has imported."""
    recorded: dict[str, str] = json.loads(RECORD.read_bytes())
    return [
        name.replace(":", ".")
        for name, tested in recorded.items()
        if name.partition(":")[0] in sys.modules and _fingerprint_of(name) != tested
    ]


def describe(names: list[str]) -> str:
    return (
        f"these functions differ from those of SGLang {release.TESTED}, which the guard was tested "
        f"with, so its promises may not hold: {', '.join(names)}"
    )


def refuse_if_required(names: list[str]) -> None:
    if names and Settings.from_env().require_tested_sglang:
        raise RuntimeError(f"GRAMMAR_GUARD_REQUIRE_TESTED_SGLANG is on, and {describe(names)}")


def _fingerprint_of(name: str) -> str | None:
    with contextlib.suppress(AttributeError, OSError, SyntaxError, TypeError):
        return fingerprint(pkgutil.resolve_name(name))
    return None


def _shape(node: Any) -> Any:
    if isinstance(node, list):
        return [_shape(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return node
    # Newer Pythons have more fields, which are empty in code that older ones can read.
    fields = ((name, _shape(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
