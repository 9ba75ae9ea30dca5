"""A model's tokenizer and vocabulary, loaded as the server loads them, without its weights."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

from transformers import GenerationConfig

from grammar_guard.host import release
from grammar_guard.vocab import Vocabulary

loaders: Any = importlib.import_module(release.HF_LOADERS)


def load_tokenizer(path: str, **options: Any) -> Any:
    tokenizer = loaders.get_tokenizer(path, **options)
    # Given a config and no tokenizer files, transformers may make one with no vocabulary.
    if len(tokenizer) <= len(getattr(tokenizer, "all_special_ids", ())) + 1:
        raise ValueError(f"{path} has no tokenizer files")
    return tokenizer


def load_vocabulary(model: str, trust_remote_code: bool = False) -> tuple[Any, Vocabulary]:
    """A folder with only a tokenizer will do."""
    tokenizer = load_tokenizer(model, trust_remote_code=trust_remote_code)
    size, configs = len(tokenizer), []
    with contextlib.suppress(OSError, ValueError):
        configs.append(loaders.get_config(model, trust_remote_code=trust_remote_code))
        size = loaders.get_hf_text_config(configs[0]).vocab_size
    with contextlib.suppress(OSError):
        configs.append(GenerationConfig.from_pretrained(model))
    end_ids: set[int] = set()
    for config in configs:
        ids = getattr(config, "eos_token_id", None)
        end_ids.update([ids] if isinstance(ids, int) else ids or ())
    return tokenizer, Vocabulary.from_tokenizer(tokenizer, size, end_ids)
