"""Any unbroken run of some chunks, as rules that xgrammar can run. `Scanned` is far smaller."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from grammar_guard.constraints.build import EMPTY, alt, optional, seq, text
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.limits import too_large
from grammar_guard.constraints.schema.rules import Rules
from grammar_guard.settings import Settings

_NODES_PER_CHUNK = 16


def substrings(chunks: Sequence[str], rules: Rules, settings: Settings) -> Node:
    """The list is halved again and again, which keeps the grammar linear and its chains short."""
    if _NODES_PER_CHUNK * len(chunks) > settings.max_grammar_nodes:
        raise too_large(settings)

    @cache
    def runs(start: int, stop: int, from_start: bool, to_stop: bool) -> Node:
        """Of at least one chunk. The flags tie a run to either end."""
        if stop - start == 1 or (from_start and to_stop):
            return text("".join(chunks[start:stop]))
        middle = (start + stop) // 2
        options = [seq(runs(start, middle, from_start, True), runs(middle, stop, True, to_stop))]
        if not to_stop:
            options.append(runs(start, middle, from_start, False))
        if not from_start:
            options.append(runs(middle, stop, False, to_stop))
        return rules.add(alt(*options))

    return optional(runs(0, len(chunks), False, False)) if chunks else EMPTY
