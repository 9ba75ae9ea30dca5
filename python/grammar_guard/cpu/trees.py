"""Stand-ins for SGLang's kernels that build and verify draft trees.

Node 0 of a tree is the last accepted token, and a parent comes before its children. Signatures are
SGLang's, so results are written into the arguments.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from grammar_guard.cpu import sampling


def build(
    parent_list: Tensor,
    selected: Tensor,
    seq_lens: Tensor,
    tree_mask: Tensor,
    positions: Tensor,
    retrieve_index: Tensor,
    next_token: Tensor,
    next_sibling: Tensor,
    topk: int,
    _steps: int,
    width: int,
    _mask_mode: int,
) -> None:
    """EAGLE's tree, from the candidates that it `selected`. The mask spans the prefix too."""
    ancestry = np.tile(np.eye(width, dtype=bool), (len(seq_lens), 1, 1))
    ancestry[:, :, 0] = True
    trees = []
    for paths, chosen, origins in zip(
        ancestry, selected.tolist(), parent_list.tolist(), strict=True
    ):
        nodes = {candidate: node for node, candidate in enumerate(chosen, start=1)}
        # Candidates come in runs of `topk` siblings, the root's first. Tied scores can select a
        # child without its parent; that node is left out of the links.
        parents = [-1] + [nodes.get(origins[c // topk], -1) if c >= topk else 0 for c in chosen]
        for node, parent in enumerate(parents):
            paths[node] |= paths[max(parent, 0)]
        trees.append(parents)

    start, mask = 0, tree_mask.numpy()
    for paths, prefix in zip(ancestry, seq_lens.tolist(), strict=True):
        end = start + width * (prefix + width)
        mask[start:end].reshape(width, -1)[:, prefix:] = paths
        start = end
    _describe(trees, ancestry, seq_lens, positions, retrieve_index, next_token, next_sibling)


def reconstruct(
    tree_mask: Tensor,
    seq_lens: Tensor,
    positions: Tensor,
    retrieve_index: Tensor,
    next_token: Tensor,
    next_sibling: Tensor,
    batch_size: int,
    width: int,
) -> None:
    """NGRAM's tree, from a [batch, node, ancestor] mask."""
    ancestry = tree_mask.view(batch_size, width, width).numpy()
    trees = np.where(np.tril(ancestry, -1), np.arange(width), -1).max(-1).tolist()
    _describe(trees, ancestry, seq_lens, positions, retrieve_index, next_token, next_sibling)


def _describe(
    trees: list[list[int]],
    ancestry: np.ndarray,
    seq_lens: Tensor,
    positions: Tensor,
    retrieve_index: Tensor,
    next_token: Tensor,
    next_sibling: Tensor,
) -> None:
    depths = torch.from_numpy(np.tril(ancestry, -1).sum(-1))
    positions.copy_((seq_lens[:, None] + depths).flatten())
    retrieve_index.copy_(torch.arange(depths.numel()).view_as(depths))
    links = zip(next_token.fill_(-1).numpy(), next_sibling.fill_(-1).numpy(), strict=True)
    for parents, (first_child, sibling) in zip(trees, links, strict=True):
        for node in reversed(range(len(parents))):
            if (parent := parents[node]) >= 0:
                sibling[node], first_child[parent] = first_child[parent], node


def verify_greedy(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrieve_index: Tensor,
    retrieve_next_token: Tensor,
    retrieve_next_sibling: Tensor,
    target_predict: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    results = predicts, accept_index, accept_token_num
    tree = candidates, retrieve_index, retrieve_next_token, retrieve_next_sibling
    best = target_predict.tolist()
    _walk(lambda request, node: best[request][node], tree, *results)
    return results


def verify_sampled(
    *,
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrive_index: Tensor,
    retrive_next_token: Tensor,
    retrive_next_sibling: Tensor,
    uniform_samples: Tensor,
    target_probs: Tensor,
    **_: object,
) -> None:
    """Draws every token from the target, so drafts change only how many come in one step."""
    tree = candidates, retrive_index, retrive_next_token, retrive_next_sibling
    probs = target_probs.numpy()
    rngs = [np.random.default_rng(coins) for coins in uniform_samples.numpy().view(np.uint32)]

    def choose(request: int, node: int) -> int:
        return sampling.draw(probs[request, node], rngs[request])

    _walk(choose, tree, predicts, accept_index, accept_token_num)


def _walk(
    choose: Callable[[int, int], int],
    tree: tuple[Tensor, Tensor, Tensor, Tensor],
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
) -> None:
    """Follows each tree for as long as the target's choice at a node is one of its children."""
    predicted, paths, counts = predicts.numpy(), accept_index.numpy(), accept_token_num.numpy()
    requests = zip(*(part.tolist() for part in tree), strict=True)
    for request, (tokens, rows, first_child, sibling) in enumerate(requests):
        node = 0
        for depth in range(paths.shape[1]):
            token = predicted[rows[node]] = choose(request, node)
            paths[request, depth], counts[request] = rows[node], depth
            node = first_child[node]
            while node >= 0 and tokens[node] != token:
                node = sibling[node]
            if node < 0:
                break


def bonus_tokens(
    accepted: Tensor, accept_lens: Tensor, out: Tensor, width: int, _size: int
) -> None:
    """The last accepted token of each request."""
    out.copy_(accepted.view(-1, width)[torch.arange(len(accept_lens)), accept_lens - 1])
