"""Lets a worker keep what it has worked out for a format or a pattern, for the next schema."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

from grammar_guard import limits
from grammar_guard.constraints.ir import Node
from grammar_guard.constraints.survey import findings

T = TypeVar("T")


class _Identity:
    """Hashing or comparing the node itself would walk all of it."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __hash__(self) -> int:
        return id(self.node)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.node is other.node


def cached_for_node(function: Callable[[Node], T]) -> Callable[[Node], T]:
    kept = lru_cache(maxsize=limits.KEPT_NODES)(lambda key: function(key.node))

    @wraps(function)
    def cached(node: Node) -> T:
        is_small = findings(node)[0] <= limits.KEPT_NODE_SIZE
        return kept(_Identity(node)) if is_small else function(node)

    return cached
