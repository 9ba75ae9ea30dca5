import pytest
import torch

from grammar_guard import limits
from grammar_guard.cpu import attention

HEADS, KV_HEADS, SIZE, ROW = 4, 2, 8, 320
PREFIXES = [0, 5, 130, 1, 300, 140]
TREE = torch.tensor([[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 1, 1]]).bool()
BRANCHES = torch.tensor([[1, 1, 0, 0], [0, 0, 1, 1]]).bool()


def naive(query, keys, values):
    keys, values = (t.repeat_interleave(HEADS // KV_HEADS, dim=1) for t in (keys, values))
    weights = (torch.einsum("hd,lhd->hl", query, keys) * 0.3).softmax(-1)
    return torch.einsum("hl,lhd->hd", weights, values)


@pytest.mark.parametrize("window", [None, 1, 100])
@pytest.mark.parametrize("group_slots", [300, 1 << 15])
@pytest.mark.parametrize(
    ("counts", "mask", "own_slots"),
    [
        pytest.param([1] * 6, None, False, id="decode"),
        pytest.param([9, 1, 1, 9, 17, 1], None, False, id="mixed prefill"),
        pytest.param([4] * 6, TREE, False, id="verify"),
        pytest.param([2] * 6, BRANCHES, True, id="draft"),
    ],
)
def test_matches_one_query_at_a_time(monkeypatch, counts, mask, own_slots, window, group_slots):
    monkeypatch.setattr(limits, "CPU_ATTENTION_SLOTS", group_slots)
    torch.manual_seed(0)
    table, requests = torch.randperm(8 * ROW).view(8, ROW).int(), torch.randperm(8)[:6]
    query = torch.randn(sum(counts), HEADS, SIZE)
    # Slots that no request owns hold NaN, so reading one shows even under a mask.
    keys, values = torch.full((2, 8 * ROW, KV_HEADS, SIZE), torch.nan)
    expected = []
    for row, prefix, count in zip(table[requests], PREFIXES, counts, strict=True):
        visible = torch.ones(count, count).tril().bool() if mask is None else mask
        tail = row[-4:] if own_slots else row[prefix : prefix + count]
        owned = torch.cat([row[:prefix], tail])
        keys[owned], values[owned] = torch.randn(2, len(owned), KV_HEADS, SIZE)
        for allowed in visible:
            path = torch.cat([row[:prefix], tail[allowed]])
            path = path if window is None else path[-window - 1 :]
            expected.append(naive(query[len(expected)], keys[path], values[path]))

    masks = None if mask is None else mask.expand(6, -1, -1)
    tails = table[requests, -4:] if own_slots else None
    groups = attention.plan(table, requests, PREFIXES, counts, masks, tails)
    output = torch.full_like(query, torch.nan)
    attention.attend(groups, query, output, keys, values, 0.3, window)
    torch.testing.assert_close(output, torch.stack(expected))
