"""Masks for one request's tree of draft tokens, where the native batch call cannot serve it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grammar_guard.matcher.protocol import Bitmask, Matcher
from grammar_guard.request.bits import is_allowed
from grammar_guard.request.ending import EndRules


class DraftTree(NamedTuple):
    """Node 0 stands for the last committed token. A link of -1 leads nowhere; a chain is a tree."""

    tokens: NDArray[np.int64]
    first_child: NDArray[np.int64]
    next_sibling: NDArray[np.int64]


def walk_tree(
    matcher: Matcher, ends: EndRules, length: int, tree: DraftTree, mask: Bitmask
) -> list[int]:
    """Gives each node the mask that plain decoding would give after the path to it.

    Returns the nodes that got one. Those past the end of the reply, or behind a token that their
    parent's row forbids, get none: nothing that is sampled there is used.
    """
    tokens, first_child, next_sibling = (links.tolist() for links in tree)
    reached = []

    def fill(node: int, depth: int) -> None:
        reached.append(node)
        if matcher.fill(mask, node):
            ends.offer(mask[node], length + depth)

    fill(0, 0)
    path, node = [0], first_child[0]
    # Links that are out of range or form a loop are not followed.
    unseen = set(range(1, len(tokens)))
    while True:
        if node not in unseen:
            parent = path.pop()
            if not path:
                return reached
            matcher.rollback(1)
            node = next_sibling[parent]
            continue
        unseen.remove(node)
        taken = ended = False
        if is_allowed(mask[path[-1]], tokens[node]):
            taken, ended = ends.step(matcher, tokens[node], length + len(path) - 1)
        if taken and not ended:
            fill(node, len(path))
            path.append(node)
            node = first_child[node]
            continue
        if taken:
            matcher.rollback(1)
        node = next_sibling[node]
