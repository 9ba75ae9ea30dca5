"""What `check` needs of a model: its vocabulary, and a way to tokenize a text."""

from __future__ import annotations

import contextlib
import sys
from functools import cached_property
from typing import Any

import tokenizers

from grammar_guard.cli import vocab_cache
from grammar_guard.cli.vocab_cache import Entry


class Model:
    """SGLang loads a model's tokenizer only the first time, since that takes many seconds."""

    def __init__(self, name: str, trust_remote_code: bool = False) -> None:
        self._source = name, trust_remote_code
        key = vocab_cache.key_of(*self._source)
        entry = vocab_cache.read(key) if key else None
        if entry is None:
            entry = self._loaded[1]
            if key and key == vocab_cache.key_of(*self._source):  # No file has changed meanwhile.
                vocab_cache.write(key, entry)
        self.vocab, self._definition = entry

    def encode(self, text: str) -> list[int]:
        if self._definition:
            return self._backend.encode(text, add_special_tokens=False).ids
        return self._loaded[0].encode(text, add_special_tokens=False)

    @cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self._definition)
        backend.no_padding()
        backend.no_truncation()
        return backend

    @cached_property
    def _loaded(self) -> tuple[Any, Entry]:
        """SGLang's tokenizer, and what can be kept of it."""
        print(f"Loading the vocabulary of {self._source[0]}", file=sys.stderr)
        with contextlib.redirect_stdout(sys.stderr):
            from grammar_guard.host.model import load_vocabulary

            tokenizer, vocab = load_vocabulary(*self._source)
        backend = getattr(tokenizer, "backend_tokenizer", None)
        definition = backend.to_str() if isinstance(backend, tokenizers.Tokenizer) else ""
        return tokenizer, Entry(vocab, definition)
