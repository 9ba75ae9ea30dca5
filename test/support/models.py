"""Tiny random models with Llama 3's vocabulary, built once into the user's cache folder."""

from __future__ import annotations

import hashlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from support.vocabularies import tokenizer_dir

VOCAB_SIZE = 128_256
EOS_IDS = (128_001, 128_008, 128_009)
THINK_END = (524, 27963, 29)
"""`</think>`, which greedy decoding writes after the prompt "Hmm"."""

_HMM = 81_122
_HIDDEN = 32
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": VOCAB_SIZE,
    "hidden_size": _HIDDEN,
    "intermediate_size": 2 * _HIDDEN,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "hidden_act": "silu",
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500_000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 128_000,
    "eos_token_id": EOS_IDS,
    "dtype": "float32",
    "transformers_version": "5.0.0",  # Without it, the tokenizer is taken for a faulty Mistral one.
}

SHAPES = {
    "tiny": (128, 256, 2, 2, 1),
    "1b": (2048, 8192, 16, 32, 8),
    "8b": (4096, 14336, 32, 32, 8),
}
"""The values of `_SIZES`. Those of `tiny_llama3` are too small for a GPU's attention kernels."""
_SIZES = (
    *("hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads"),
)

Weights = dict[str, np.ndarray]


def tiny_llama3() -> Path:
    """Two layers, in float32. Logits have a deviation of about 1, so `logit_bias` steers it."""
    return _cached("tiny-llama3", _CONFIG, _target)


def tiny_qwen3() -> Path:
    """`tiny_llama3` as a Qwen3, since Llama ignores the attention group of DP attention."""
    config = _CONFIG | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
    return _cached("tiny-qwen3", config | {"head_dim": _HIDDEN // 4}, _with_qk_norms)


def tiny_retrained() -> Path:
    """`tiny_llama3` with the opposite logits."""
    return _cached("tiny-retrained", _CONFIG, _opposite)


def tiny_draft() -> Path:
    """A STANDALONE draft for `tiny_llama3`: its first layer alone."""
    return _cached("tiny-draft", _CONFIG | {"num_hidden_layers": 1}, _first_layer)


def tiny_eagle_draft() -> Path:
    """An EAGLE draft for `tiny_llama3`, which approximates its first layer."""
    config = _CONFIG | {"num_hidden_layers": 1, "architectures": ["LlamaForCausalLMEagle"]}
    return _cached("tiny-eagle-draft", config, _eagle)


def tiny_eagle3_draft() -> Path:
    """An EAGLE3 draft for `tiny_llama3`, which guesses from the last token alone."""
    config = _CONFIG | {
        "architectures": ["LlamaForCausalLMEagle3"],
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "draft_vocab_size": None,
        "norm_output": True,
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": [0]},
    }
    return _cached("tiny-eagle3-draft", config, _eagle3)


def tiny_mtp() -> Path:
    """`tiny_llama3` as a MiMo with the same logits, whose MTP layer approximates its first."""
    config = _CONFIG | {"architectures": ["MiMoForCausalLM"], "model_type": "qwen2"}
    return _cached("tiny-mtp", config | {"num_nextn_predict_layers": 1}, _with_mtp_layer)


def without_weights(shape: str, eagle: bool = False) -> Path:
    """A Llama of one of the `SHAPES`, or its EAGLE draft, for `--load-format dummy`."""
    config = _CONFIG | dict(zip(_SIZES, SHAPES[shape], strict=True)) | {"dtype": "bfloat16"}
    if eagle:
        config |= {"num_hidden_layers": 1, "architectures": ["LlamaForCausalLMEagle"]}
    return _cached(f"dummy-{shape}{'-eagle' * eagle}", config, dict)


def _target() -> Weights:
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int, gain: float) -> np.ndarray:
        return rng.standard_normal((rows, columns), np.float32) * (gain / columns**0.5)

    ones = np.ones(_HIDDEN, np.float32)
    weights = {
        "model.embed_tokens.weight": matrix(VOCAB_SIZE, _HIDDEN, _HIDDEN**0.5),
        "model.norm.weight": ones,
        "lm_head.weight": matrix(VOCAB_SIZE, _HIDDEN, 1),
    }
    for token, successor in itertools.pairwise((_HMM, *THINK_END)):
        embedding = weights["model.embed_tokens.weight"][token]
        weights["lm_head.weight"][successor] = 1.5 * embedding / np.linalg.norm(embedding)
    # Attention is sharp, so that a wrong mask or cache slot changes the output. The second layer
    # is weak, so that a draft made of the first is right about half of the time.
    for index, gain in enumerate((0.6, 0.15)):
        layer = {
            "input_layernorm": ones,
            "self_attn.q_proj": matrix(_HIDDEN, _HIDDEN, 1.5),
            "self_attn.k_proj": matrix(_HIDDEN // 2, _HIDDEN, 1.5),
            "self_attn.v_proj": matrix(_HIDDEN // 2, _HIDDEN, 1),
            "self_attn.o_proj": matrix(_HIDDEN, _HIDDEN, gain),
            "post_attention_layernorm": ones,
            "mlp.gate_proj": matrix(2 * _HIDDEN, _HIDDEN, 1),
            "mlp.up_proj": matrix(2 * _HIDDEN, _HIDDEN, 1),
            "mlp.down_proj": matrix(_HIDDEN, 2 * _HIDDEN, gain),
        }
        weights |= {f"model.layers.{index}.{name}.weight": w for name, w in layer.items()}
    return weights


def _with_qk_norms() -> Weights:
    names = (f"model.layers.{index}.self_attn.{of}_norm.weight" for index in (0, 1) for of in "qk")
    return _target() | {name: np.ones(_HIDDEN // 4, np.float32) for name in names}


def _opposite() -> Weights:
    weights = _target()
    return weights | {"lm_head.weight": -weights["lm_head.weight"]}


def _first_layer() -> Weights:
    return {name: w for name, w in _target().items() if ".layers.1." not in name}


def _eagle() -> Weights:
    # EAGLE's first layer has no input norm, which suits embeddings of about unit size. Its input
    # is the embedding, which `fc` passes on, beside the target's hidden state, which `fc` drops.
    weights = {
        name.removeprefix("model."): w
        for name, w in _target().items()
        if ".layers.0." in name and "input_layernorm" not in name
    }
    weights["fc.weight"] = np.eye(_HIDDEN, 2 * _HIDDEN, dtype=np.float32)
    weights["fc.bias"] = np.zeros(_HIDDEN, np.float32)
    return weights


def _eagle3() -> Weights:
    # Here the embedding reaches the output only through attention. So each token attends to
    # itself, with a gain that drowns the hidden state.
    weights = {name: w for name, w in _eagle().items() if "fc." not in name}
    embedding = np.eye(_HIDDEN, 2 * _HIDDEN, dtype=np.float32)
    for name, gain in (("q", 4), ("k", 4), ("v", 1)):
        weights[f"layers.0.self_attn.{name}_proj.weight"] = gain * embedding
    weights["layers.0.self_attn.o_proj.weight"] = 20 * np.eye(_HIDDEN, dtype=np.float32)
    weights["layers.0.mlp.down_proj.weight"] *= 20
    return weights


def _with_mtp_layer() -> Weights:
    weights = _target()
    for name in list(weights):
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
            weights[name.replace("weight", "bias")] = np.zeros(len(weights[name]), np.float32)
    layer = {name.split(".", 3)[3]: w for name, w in weights.items() if ".layers.0." in name}
    for of in ("token", "hidden", "final"):
        layer[f"{of}_layernorm.weight"] = np.ones(_HIDDEN, np.float32)
    # It drops the target's hidden state, which comes first, and passes the embedding on.
    layer["input_proj.weight"] = np.eye(_HIDDEN, 2 * _HIDDEN, _HIDDEN, np.float32)
    return weights | {f"model.mtp_layers.0.{name}": w for name, w in layer.items()}


def _cached(name: str, config: dict, weights: Callable[[], Weights]) -> Path:
    tokenizer = tokenizer_dir("llama3")
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    folder = tokenizer.parent.parent / "models" / f"{name}-{recipe}"
    if folder.exists():
        return folder
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        built = shutil.copytree(tokenizer, Path(scratch) / name)
        (built / "config.json").write_text(json.dumps(config, indent=2))
        ids = {key: config[key] for key in ("bos_token_id", "eos_token_id")}
        (built / "generation_config.json").write_text(json.dumps(ids))
        save_file(weights(), built / "model.safetensors", {"format": "pt"})
        try:
            built.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process was quicker.
                raise
    return folder
