"""What `--speculative-algorithm GRAMMAR` supplies and refuses at start-up."""

from types import SimpleNamespace

import pytest
from sglang.srt.server_args import ServerArgs

from grammar_guard.host import release
from grammar_guard.host.speculation import GrammarAlgorithm


def resolved(**flags):
    args = SimpleNamespace(**dict.fromkeys(ServerArgs.__struct_fields__))
    vars(args).update({"device": "cuda", "attn_dp_size": 1} | flags)
    GrammarAlgorithm("GRAMMAR", None).handle_server_args(args)
    return args


@pytest.mark.parametrize(
    ("flags", "branches"),
    [
        ({}, 8),
        ({"page_size": 64, "attention_backend": "flashinfer"}, 8),
        ({"page_size": 64, "attention_backend": "trtllm_mha"}, 1),
        ({"speculative_eagle_topk": 1}, 1),
    ],
)
def test_it_drafts_chains_where_trees_cannot_be_verified(flags, branches):
    args = resolved(**flags)
    assert (args.speculative_num_draft_tokens, args.speculative_eagle_topk) == (8, branches)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"grammar_backend": "llguidance"}, "--grammar-backend llguidance"),
        ({"device": "npu"}, "--device npu"),
        ({"speculative_draft_model_path": "x"}, "needs no draft model"),
        ({"speculative_num_draft_tokens": 1}, "outside 2 to 64"),
        ({"attn_dp_size": 2}, "DP attention"),
    ],
)
def test_refusals_name_the_flag(flags, message):
    with pytest.raises(ValueError, match=f"GRAMMAR cannot run .*{message}"):
        resolved(**flags)


def test_an_old_release_is_refused(monkeypatch):
    monkeypatch.setattr(release, "VERIFIES_OUR_DRAFTS", False)
    with pytest.raises(ValueError, match=r"older than 1\.0"):
        resolved()
