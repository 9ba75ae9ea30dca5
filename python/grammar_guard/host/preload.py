"""The constraints that `GRAMMAR_GUARD_PRELOAD` names. A `ValueError` here stops the server."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from grammar_guard.cli.files import read_items
from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import as_guard_error
from grammar_guard.settings import Settings

if TYPE_CHECKING:
    from grammar_guard.host.runtime import Runtime


def read_files(settings: Settings) -> list[tuple[str, Constraint]]:
    """Each constraint, after the file and the place that it came from."""
    names = filter(None, map(str.strip, re.split("[,:]", settings.preload)))
    constraints = []
    for item in (item for name in names for item in read_items(name)):
        if isinstance(item.constraint, str):
            raise ValueError(f"GRAMMAR_GUARD_PRELOAD: {item.source}: {item.constraint}")
        constraints.append((item.source, item.constraint))
    return constraints


def compile_and_keep(state: Runtime) -> dict[str, str]:
    """Returns the place that each constraint came from, by its kind and hash."""
    constraints = read_files(state.settings)
    futures = [state.compiler.submit(constraint) for _, constraint in constraints]
    for (source, constraint), future in zip(constraints, futures, strict=True):
        if (error := future.exception()) is not None:
            message = as_guard_error(error).message(constraint.kind)
            raise ValueError(f"GRAMMAR_GUARD_PRELOAD: {source}: {message}")
        state.cache.pin(constraint, future.result())
    return {f"{each.kind} {each.digest}": source for source, each in constraints}
