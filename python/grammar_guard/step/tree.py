"""Masks for one request's tree of draft tokens."""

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
    matcher: Matcher, ends: EndRules, length: int, tree: DraftTree, mask: Bitmask, first_row: int
) -> None:
    """Gives each node the mask that plain decoding would give after the path to it.

    A node that lies past the end of the reply, or behind a token that its parent's row forbids,
    allows everything: nothing sampled there is used, and a full row is safe to sample from.
    """
    # A matcher that reuses masks walks a tree in one native call. It knows only the usual end.
    fill_tree = getattr(matcher, "fill_tree", None)
    if fill_tree is not None and ends.is_usual(length):
        reached = fill_tree(*tree, mask, first_row, ends.offered)
    else:
        reached = _fill_tree(matcher, ends, length, tree, mask, first_row)
    if 0 in reached:
        mask[first_row : first_row + len(reached)][np.frombuffer(reached, np.uint8) == 0] = -1


def _fill_tree(
    matcher: Matcher, ends: EndRules, length: int, tree: DraftTree, mask: Bitmask, first_row: int
) -> bytearray:
    """Returns a byte for each node, which is 0 where its row was left alone."""
    tokens, first_child, next_sibling = (links.tolist() for links in tree)
    reached = bytearray(len(tokens))

    def fill(node: int, depth: int) -> None:
        reached[node] = 1
        if matcher.fill(mask, first_row + node):
            ends.offer(mask[first_row + node], length + depth)

    fill(0, 0)
    path, node = [0], first_child[0]
    unseen = set(
        range(1, len(tokens))
    )  # Links that are out of range or form a loop are not followed.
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
        if is_allowed(mask[first_row + path[-1]], tokens[node]):
            taken, ended = ends.step(matcher, tokens[node], length + len(path) - 1)
        if taken and not ended:
            fill(node, len(path))
            path.append(node)
            node = first_child[node]
            continue
        if taken:
            matcher.rollback(1)
        node = next_sibling[node]
