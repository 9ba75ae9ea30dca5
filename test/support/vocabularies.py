"""Real tokenizers from their makers' packages, and toy vocabularies."""

from __future__ import annotations

import base64
import functools
import importlib.util
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

NAMES = ("llama3", "smollm2", "gpt2", "mistral-tekken", "mistral-spm")

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grammar-guard"
_HUB = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}

_LLAMA3_SPECIALS = [
    "<|begin_of_text|>",
    "<|end_of_text|>",
    "<|reserved_special_token_0|>",
    "<|reserved_special_token_1|>",
    "<|finetune_right_pad_id|>",
    "<|reserved_special_token_2|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|python_tag|>",
    *(f"<|reserved_special_token_{n}|>" for n in range(3, 248)),
]

_LLAMA3_TEMPLATE = """\
{%- macro turn(role, text) -%}
{{ '<|start_header_id|>' + role + '<|end_header_id|>\\n\\n' + text + '<|eot_id|>' }}
{%- endmacro -%}
{{ bos_token }}
{%- if tools %}{{ turn('system', 'Tools: ' + (tools | tojson)) }}{% endif -%}
{%- for message in messages -%}
{{ turn(message.role, (message.content or '')
        + (message.tool_calls | tojson if message.tool_calls else '')) }}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}
{%- endif -%}
"""


def tokenizer_dir(name: str) -> Path:
    """A Hugging Face tokenizer folder for one of `NAMES`, built on first use."""
    folder = _CACHE / "tokenizers" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            built = Path(scratch) / name
            _build(name, Path(scratch)).save_pretrained(built)
            try:
                built.rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise another process was quicker.
                    raise
    return folder


@functools.cache
def load(name: str):
    """The Hugging Face tokenizer."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tokenizer_dir(name))


@functools.cache
def vocabulary(name: str, padding: int = 0):
    """The `Vocabulary` of a model that has `padding` more ids than its tokenizer."""
    from grammar_guard.vocab import Vocabulary

    tokenizer = load(name)
    return Vocabulary.from_tokenizer(tokenizer, len(tokenizer) + padding, ())


def toy(pieces: Sequence[str | bytes], control: Iterable[str] = (), end: str = "<eos>"):
    """A `Vocabulary` of `pieces`, then the `control` tokens, then the `end` token."""
    from grammar_guard.vocab import Vocabulary

    spelled = [p.encode() if isinstance(p, str) else p for p in (*pieces, *control, end)]
    return Vocabulary(spelled, end_ids={len(spelled) - 1}, control=range(len(pieces), len(spelled)))


def _build(name: str, scratch: Path):
    from transformers import AutoTokenizer

    if name in _HUB:
        return AutoTokenizer.from_pretrained(_HUB[name])
    builders = {"llama3": _llama3, "mistral-tekken": _tekken, "mistral-spm": _sentencepiece}
    return builders[name](scratch)


def _llama3(scratch: Path):
    from llama_models.llama3.tokenizer import Tokenizer

    lines = _package_file("llama_models", "llama3/tokenizer.model").read_bytes().splitlines()
    ranked = [base64.b64decode(line.split()[0]) for line in lines]
    tokenizer = _byte_level([*ranked, *_LLAMA3_SPECIALS], Tokenizer.pat_str, "<|begin_of_text|>")
    tokenizer.eos_token = "<|eot_id|>"
    tokenizer.chat_template = _LLAMA3_TEMPLATE
    return tokenizer


def _tekken(scratch: Path):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    path = _package_file("mistral_common", "data/tekken_240911.json")
    tekken = Tekkenizer.from_file(path)
    specials = [tekken.id_to_piece(n) for n in range(tekken.num_special_tokens)]
    ranked = [tekken.id_to_byte_piece(n) for n in range(len(specials), tekken.n_words)]
    pattern = json.loads(path.read_bytes())["config"]["pattern"]
    tokenizer = _byte_level([*specials, *ranked], pattern, "<s>")
    tokenizer.eos_token = "</s>"
    return tokenizer


def _sentencepiece(scratch: Path):
    from transformers import LlamaTokenizer

    model = _package_file("mistral_common", "data/mistral_instruct_tokenizer_240323.model.v3")
    shutil.copy(model, scratch / "tokenizer.model")
    return LlamaTokenizer.from_pretrained(scratch, add_bos_token=True, legacy=False)


def _byte_level(tokens: Sequence[bytes | str], pattern: str, bos: str):
    """A tiktoken-style BPE. `tokens` is in id order; a `str` is a special token."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    letters = bytes_to_unicode()
    specials = [token for token in tokens if isinstance(token, str)]
    ranks = {
        token.decode("latin-1").translate(letters): n
        for n, token in enumerate(tokens)
        if isinstance(token, bytes)
    }
    merges = [
        (token[:cut], token[cut:])
        for token in ranks
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    ]
    ids = ranks | {token: n for n, token in enumerate(tokens) if isinstance(token, str)}
    backend = Tokenizer(models.BPE(ids, merges, ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(specials)
    backend.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, ids[bos])]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=bos, clean_up_tokenization_spaces=False
    )


def _package_file(package: str, path: str) -> Path:
    return Path(importlib.util.find_spec(package).submodule_search_locations[0]) / path
