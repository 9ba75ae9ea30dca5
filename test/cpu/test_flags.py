import json
import os
from types import SimpleNamespace

import pytest

from grammar_guard.cpu import flags, prompts

SMALL = {"hidden_size": 576, "num_hidden_layers": 30, "vocab_size": 49152, "dtype": "bfloat16"}
LARGE = SMALL | {"hidden_size": 4096}


@pytest.fixture
def supplied(tmp_path, monkeypatch):
    """The host's own argument record, after the platform has seen it."""
    from sglang.srt.server_args import ServerArgs

    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": "ACTIVE"})

    def supply(config=SMALL, **given):
        (tmp_path / "config.json").write_text(json.dumps(config))
        args = ServerArgs(model_path=str(tmp_path), **given)
        flags.supply(args)
        return args

    return supply


def test_a_bare_command_gets_what_it_needs(supplied):
    args = supplied()
    assert (args.device, args.attention_backend) == ("cpu", "torch_native")
    assert args.sleep_on_idle and not args.disable_overlap_schedule
    assert os.environ["GLOO_SOCKET_IFNAME"] == "lo"


def test_the_users_choices_win(supplied):
    given = {"max_running_requests": 3, "chunked_prefill_size": -1, "dtype": "bfloat16"}
    args = supplied(nnodes=2, **given)
    assert {name: getattr(args, name) for name in given} == given
    assert os.environ["OMP_WAIT_POLICY"] == "ACTIVE"
    assert "GLOO_SOCKET_IFNAME" not in os.environ


@pytest.mark.parametrize(
    ("config", "dtype"),
    [
        (SMALL, "float32"),
        (LARGE, "auto"),
        (LARGE | {"dtype": "float32"}, "float32"),
        (SMALL | {"num_local_experts": 64}, "auto"),
        ({}, "auto"),
    ],
)
def test_small_models_run_in_float32(supplied, config, dtype):
    assert supplied(config).dtype == dtype


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"device": "cuda"}, "--device cuda"),
        ({"attention_backend": "triton"}, "--attention-backend triton"),
        ({"quantization": "fp8"}, "--quantization fp8"),
        ({"speculative_algorithm": "DFLASH"}, "--speculative-algorithm DFLASH"),
        ({"speculative_accept_threshold_acc": 0.0}, "--speculative-accept-threshold-acc 0.0"),
        ({"enable_torch_compile": True}, "--enable-torch-compile."),
        ({"config": SMALL | {"quantization_config": {"bits": 4}}}, "quantized checkpoint"),
    ],
)
def test_refuses_by_name(supplied, given, named):
    with pytest.raises(ValueError, match=named):
        supplied(**given)


def test_speculates_only_on_a_new_host(supplied, monkeypatch):
    monkeypatch.setattr(flags, "is_old_host", lambda: False)
    assert supplied(speculative_algorithm="eagle").device == "cpu"
    monkeypatch.setattr(flags, "is_old_host", lambda: True)
    with pytest.raises(ValueError, match="--speculative-algorithm NGRAM"):
        supplied(speculative_algorithm="NGRAM")


def test_every_refused_flag_is_one_of_the_hosts(supplied):
    if flags.is_old_host():
        pytest.skip("some of the flags came with SGLang 1.0")
    args = supplied()
    assert [name for name in flags._SERVED if not hasattr(args, name)] == []


def validate(input_ids, input_embeds=None):
    config = SimpleNamespace(vocab_size=10, is_multimodal=False)
    manager, request = (
        SimpleNamespace(model_config=config),
        SimpleNamespace(input_embeds=input_embeds),
    )
    prompts.validate(lambda *_: None, manager, request, input_ids)


@pytest.mark.parametrize("token", [-1, 10])
def test_a_prompt_with_an_unknown_id_is_refused(token):
    validate([0, 9])
    with pytest.raises(ValueError, match=f"got {token}"):
        validate([0, token, 9])


def test_a_prompt_of_embeddings_is_refused():
    with pytest.raises(ValueError, match="input_embeds"):
        validate(None, [[0.0, 0.0]])
