"""Makes a server write given documents, whatever its weights."""

import json
import random
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import requests

from documents import maskbench, own_documents
from support import vocabularies
from support.client import Reply, generate
from support.server import Server

_PLUGIN = Path(vocabularies.__file__).with_name("replaying")
_TOKENS = range(20, 401)
_INTRODUCTIONS = ["We noted", "The record gives", "It also says", "Then there is", "See"]


@dataclass(frozen=True)
class Document:
    schema: str
    text: str
    tokens: list[int]
    """With the end token."""
    start: int
    """Among the tokens of all the documents."""

    def new_rid(self) -> str:
        return f"replay/{self.start}/{self.start + len(self.tokens) - 1}/{uuid.uuid4().hex}"


@dataclass(frozen=True)
class Run:
    replies: dict[int, Reply]
    """Of the documents that came out whole, by their `start`."""
    tokens_per_second: float


def first_documents(folder: Path | None, count: int) -> list[tuple[str, str]]:
    """(schema, text): one valid instance for each of `count` MaskBench files, or our own."""
    if folder is None:
        return list(islice(own_documents(kinds=count), count))
    pairs = [(schema, texts[0]) for schema, texts in maskbench(folder) if texts]
    random.Random(0).shuffle(pairs)
    return list(islice(((s, text) for s, text in pairs if len(encode(text)) in _TOKENS), count))


def encode(text: str) -> list[int]:
    return vocabularies.load("llama3").encode(text, add_special_tokens=False)


def bare_prompt(text: str) -> str:
    return "Write one JSON document.\n"


def extraction_prompt(text: str) -> str:
    """Prose that holds the document's strings and numbers in a random order, and no key."""
    rng, values = random.Random(text), list(_values(json.loads(text)))
    rng.shuffle(values)
    prose = " ".join(f"{rng.choice(_INTRODUCTIONS)} {value}." for value in values)
    return f"{prose}\nPut this in JSON.\n"


def flush(server: Server) -> None:
    """The server forgets its prompts, its grammars, and what their replies chose."""
    requests.post(f"{server.url}/flush_cache?timeout=60", timeout=90).raise_for_status()


class Replay:
    """Start the server with `env`. Each document then counts as a first reply, once per flush."""

    def __init__(self, pairs: Iterable[tuple[str, str]], tokenizer: Any = None) -> None:
        """The tokenizer is Llama 3's by default."""
        tokenizer = tokenizer or vocabularies.load("llama3")
        self.documents: list[Document] = []
        tokens: list[int] = []
        for schema, text in pairs:
            own = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
            self.documents.append(Document(schema, text, own, len(tokens)))
            tokens += own
        self._file = tempfile.NamedTemporaryFile(suffix=".npy")  # noqa: SIM115
        np.save(self._file.name, np.array(tokens, np.int64))
        self.env = {"PYTHONPATH": str(_PLUGIN), "REPLAY_TOKENS": self._file.name}

    def run(
        self,
        server: Server,
        documents: list[Document],
        at_once: int,
        constrained: bool = True,
        prompt: Any = bare_prompt,
    ) -> Run:
        """Flushes the server's caches, and then asks for each document once."""

        def ask(document: Document) -> Reply:
            ids = encode(prompt(document.text))
            params = {"temperature": 0, "max_new_tokens": len(document.tokens)}
            params |= {"json_schema": document.schema} if constrained else {}
            return generate(server, params, None, input_ids=ids, rid=document.new_rid())

        flush(server)
        started = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            replies = list(pool.map(ask, documents))
        rate = sum(len(reply.ids) for reply in replies) / (time.perf_counter() - started)
        pairs = zip(documents, replies, strict=True)
        return Run({d.start: reply for d, reply in pairs if reply.ids == d.tokens}, rate)


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
