"""Refuses prompts that SGLang would pass to the model unchecked, where they end the scheduler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def validate(
    original: Callable[..., None],
    manager: Any,
    request: Any,
    input_ids: Sequence[int] | None,
    **options: Any,
) -> None:
    """Wraps the tokenizer manager's check, whose `ValueError` becomes HTTP 400."""
    original(manager, request, input_ids, **options)
    if getattr(request, "input_embeds", None) is not None:
        # SGLang prefills such a request together with token prompts, whose rows it then omits.
        raise ValueError("The portable CPU platform cannot serve input_embeds.")
    config = manager.model_config
    # Multimodal prompts mark their media with ids past the vocabulary.
    if input_ids and not config.is_multimodal:
        for token in (min(input_ids), max(input_ids)):
            if not 0 <= token < config.vocab_size:
                raise ValueError(f"input_ids must be in [0, {config.vocab_size}), got {token}.")
