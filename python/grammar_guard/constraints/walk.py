"""Traversals of nodes. They visit a shared node once, and do not recurse."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import is_
from typing import TypeVar

from grammar_guard.constraints import build
from grammar_guard.constraints.ir import (
    Alt,
    Both,
    Capped,
    Chars,
    Members,
    Node,
    Ref,
    Repeat,
    Scanned,
    Seq,
    Text,
    Token,
    Unique,
)

T = TypeVar("T")

# Named once: a union written in `isinstance` is built again at every call.
_LEAVES = (Text, Chars, Token, Ref, Scanned)
_LISTS = (Seq, Both)


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, _LEAVES):
        return ()
    if isinstance(node, _LISTS):
        return node.items
    if isinstance(node, Members):
        return (*node.items, node.separator)
    if isinstance(node, Unique):
        return node.value, node.rest
    return node.options if isinstance(node, Alt) else (node.item,)


def postorder(*roots: Node) -> Iterator[Node]:
    """Each distinct object under the roots, after its children. It does not follow a `Ref`."""
    seen: set[int] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for child in stack[-1][1]:
            if id(child) in seen:
                continue
            seen.add(id(child))
            if below := children(child):
                stack.append((child, iter(below)))
                break
            yield child
        else:
            if (parent := stack.pop()[0]) is not None:
                yield parent


def fold(root: Node, combine: Callable[[Node, list[T]], T]) -> T:
    """The root's value, where a node's is `combine(node, its children's values)`."""
    values: dict[int, T] = {}
    for node in postorder(root):
        below = children(node)
        values[id(node)] = combine(node, [values[id(child)] for child in below] if below else [])
    return values[id(root)]


def rebuild(node: Node, parts: Sequence[Node]) -> Node:
    """The node with other children, simplified; the same object if they are the same."""
    if not parts or (
        all(map(is_, parts, children(node))) and not any(map(build.is_nothing, parts))
    ):
        return node
    if isinstance(node, Seq):
        return build.seq(*parts)
    if isinstance(node, Alt):
        return build.alt(*parts)
    if isinstance(node, Repeat):
        return build.repeat(parts[0], node.low, node.high)
    if isinstance(node, Members):
        items = zip(parts, node.roles, strict=False)
        return build.members(items, parts[-1], node.low, node.high, node.taken)
    if isinstance(node, Unique):
        return build.unique(*parts)
    if isinstance(node, Capped):
        return parts[0] if build.is_nothing(parts[0]) else replace(node, item=parts[0])
    return build.both(*parts)


def transform(root: Node, change: Callable[[Node], Node]) -> Node:
    """Applies `change` to every node, from the leaves up."""
    return fold(root, lambda node, parts: change(rebuild(node, parts)))


def refs(root: Node) -> list[int]:
    return [node.rule for node in postorder(root) if isinstance(node, Ref)]


def rule_order(links: Sequence[Sequence[int]]) -> list[int]:
    """What 0 reaches, each after those that it links to, except where that closes a cycle."""
    order = []
    seen = {0}
    stack = [(0, iter(links[0]))]
    while stack:
        for link in stack[-1][1]:
            if link not in seen:
                seen.add(link)
                stack.append((link, iter(links[link])))
                break
        else:
            order.append(stack.pop()[0])
    return order


def size(root: Node) -> int:
    """Nodes when written out in full, with a shared part counted at each use."""
    return fold(root, lambda _, sizes: 1 + sum(sizes))


def depth(root: Node) -> int:
    return fold(root, lambda _, depths: 1 + max(depths, default=0))


def length_bounds(root: Node) -> tuple[int, int | None]:
    """Bounds on a match's characters; they are reached if the node is a plain regex."""
    return fold(root, _length_bounds)


def _length_bounds(node: Node, parts: list[tuple[int, int | None]]) -> tuple[int, int | None]:
    if isinstance(node, Text):
        return len(node.value), len(node.value)
    if isinstance(node, Chars):
        return 1, 1
    if isinstance(node, (Ref, Token, Members)):
        return 0, None
    if isinstance(node, Scanned):
        return node.low, node.high
    lows = [low for low, _ in parts]
    highs = [high for _, high in parts if high is not None]
    bounded = len(highs) == len(parts)
    if isinstance(node, Alt):
        return min(lows, default=0), max(highs, default=0) if bounded else None
    if isinstance(node, Both):
        return max(lows), min(highs, default=None)
    if isinstance(node, Repeat):
        most = highs[0] * node.high if bounded and node.high is not None else None
        return lows[0] * node.low, most
    return sum(lows), sum(highs) if bounded else None
