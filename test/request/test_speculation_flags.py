"""What `--speculative-algorithm GRAMMAR` supplies and refuses, on SGLang's real flags."""

import json
from types import SimpleNamespace

import pytest
from sglang.srt import utils
from sglang.srt.arg_groups import memory_hook, model_override_base
from sglang.srt.arg_groups.overrides import declare_resolution, record_foreign_defaults
from sglang.srt.model_executor.cuda_graph_config import Backend
from sglang.srt.server_args import ServerArgs

from grammar_guard import cpu
from grammar_guard.host import draft_hooks, draft_shape, release
from grammar_guard.host.speculation import GrammarAlgorithm

pytestmark = pytest.mark.slow

MODELS = {
    "llama": {"architectures": ["LlamaForCausalLM"], "model_type": "llama"},
    "windowed": {"architectures": ["MistralForCausalLM"], "model_type": "mistral"},
    "mla": {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"},
    "linear": {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"},
}


@pytest.fixture
def proposed(tmp_path, monkeypatch):
    def resolve(model="llama", default="flashinfer", **flags):
        monkeypatch.setattr(model_override_base, "get_default_attn_backend", lambda *_: default)
        monkeypatch.setattr(cpu, "platform_class", lambda: None)
        (tmp_path / "config.json").write_text(json.dumps(MODELS[model]))
        flags = {"device": "cuda", "speculative_algorithm": "grammar"} | flags
        server_args = ServerArgs(model_path=str(tmp_path), **flags)
        draft_shape.propose(server_args)
        return server_args

    return resolve


def final(server_args):
    draft_shape.confirm(server_args)
    handle = GrammarAlgorithm("GRAMMAR", None).handle_server_args
    record_foreign_defaults(server_args, "a test", handle)
    return model_override_base.resolving_view(server_args)


@pytest.mark.parametrize(
    ("flags", "has_trees"),
    [
        ({}, True),
        ({"default": "fa3"}, False),
        ({"default": "trtllm_mha"}, False),
        ({"speculative_eagle_topk": 1}, False),
        ({"model": "mla"}, False),
        ({"model": "mla", "attention_backend": "flashinfer"}, False),
        ({"page_size": 64, "attention_backend": "flashinfer"}, True),
        ({"page_size": 64, "attention_backend": "triton"}, False),
        ({"attention_backend": "triton"}, False),
        ({"attention_backend": "flashinfer", "decode_attention_backend": "trtllm_mha"}, False),
        ({"attention_backend": "torch_native"}, False),
        ({"attention_backend": "one_of_a_plugin"}, False),
        ({"attention_backend": "fa3", "speculative_eagle_topk": 4}, True),
    ],
)
def test_the_shape_is_set_before_sglang_picks_a_backend(proposed, flags, has_trees):
    args = model_override_base.resolving_view(proposed(**flags))
    shape = args.speculative_eagle_topk, args.speculative_num_steps
    assert shape == ((16, 1) if has_trees else (1, 15))
    assert args.max_running_requests is None


@pytest.mark.parametrize(
    ("model", "backend", "topk"),
    [
        ("llama", "flashinfer", 16),
        ("llama", "triton", 16),
        ("llama", "dsa", 1),
        ("mla", "flashinfer", 1),
        ("windowed", "triton", 1),
    ],
)
def test_trees_that_were_asked_for_need_a_fit_backend(proposed, caplog, model, backend, topk):
    server_args = proposed(model, speculative_eagle_topk=4)
    declare_resolution(server_args, "a test", attention_backend=backend)
    assert final(server_args).speculative_eagle_topk == topk
    assert (f"attention backend {backend} is not known" in caplog.text) is (topk == 1)


def test_linear_attention_gets_chains_of_one_width(proposed):
    server_args = proposed("linear", attention_backend="triton", speculative_eagle_topk=4)
    args, model = final(server_args), model_override_base.model_config_of(server_args)
    assert (args.speculative_eagle_topk, args.max_running_requests) == (1, 48)
    assert draft_shape.widths_of(
        args.speculative_num_draft_tokens, "cuda", ["triton"], model
    ).all == (4,)


def test_memory_is_left_for_the_graphs_of_each_width(proposed):
    def reserved(**flags):
        server_args = proposed(**flags)
        decode = SimpleNamespace(backend=Backend.FULL, max_bs=256, bs=[1, 32, 64, 128, 256])
        graphs = SimpleNamespace(decode=decode, prefill=SimpleNamespace(backend=Backend.DISABLED))
        declare_resolution(server_args, "a test", cuda_graph_config=graphs, attn_dp_size=1)
        return draft_hooks.reserve_for_each_width(memory_hook.reserve_for_graph_mb, server_args)

    narrow = reserved(speculative_num_draft_tokens=2)
    assert reserved(speculative_algorithm=None) == 512 < narrow - 512
    assert reserved() > narrow + 2 * (128 + 64 + 32)
    assert reserved(disaggregation_mode="decode") == reserved() - 1.5 * (256 * 16 - 2048)


def test_a_very_long_context_narrows_the_steps_that_graphs_hold():
    def rows(backend, context_len):
        model = SimpleNamespace(context_len=context_len)
        return draft_shape.widths_of(16, "cuda", [backend], model).most_rows

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draft_shape, "has_linear_attention", lambda _: False)
        assert [rows("flashinfer", 1 << bits) for bits in (17, 20, 24)] == [512, 128, 32]
        assert rows("fa3", 1 << 20) == 512


def test_chains_keep_the_fastest_backend_with_large_pages(proposed):
    args = model_override_base.resolving_view(proposed(page_size=64, default="fa3"))
    stock = model_override_base.is_no_spec_infer_or_topk_one
    assert draft_hooks.keep_the_backend_for_chains(stock, args) and not stock(args)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"grammar_backend": "llguidance"}, "--grammar-backend llguidance"),
        ({"device": "npu"}, "--device npu"),
        ({"device": "xpu"}, "xpu, where .* every request greedy"),
        ({"speculative_draft_model_path": "x"}, "needs no draft model"),
        ({"speculative_use_rejection_sampling": True}, "rejection-sampling"),
        ({"speculative_num_draft_tokens": 1}, "outside 2 to 64"),
        ({"attn_dp_size": 2}, "DP attention"),
    ],
)
def test_refusals_name_the_flag(proposed, flags, message):
    with pytest.raises(ValueError, match=f"GRAMMAR cannot run .*{message}"):
        final(proposed(**flags))


@pytest.mark.parametrize(("where", "name"), [("is_hip", "ROCm"), ("is_cpu", "own CPU engine")])
def test_it_is_refused_where_verification_cannot_sample(proposed, monkeypatch, where, name):
    server_args = proposed()
    monkeypatch.setattr(utils, where, lambda: True)
    with pytest.raises(ValueError, match=f"{name}, where .* every request greedy"):
        final(server_args)


def test_an_old_release_is_refused(proposed, monkeypatch):
    monkeypatch.setattr(release, "VERIFIES_OUR_DRAFTS", False)
    with pytest.raises(ValueError, match=r"older than 1\.0"):
        final(proposed())
