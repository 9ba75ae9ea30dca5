"""Keeps vocabularies on disk, as plain data. Any of its files may be deleted at any time.

An entry is a zip file, whose checksums show damage. Its name is a hash of all that it was made
from: the model's files, the libraries that read them, and our own code.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
import zipfile
from importlib.metadata import version
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import grammar_guard
from grammar_guard import limits
from grammar_guard.vocab import Vocabulary

_LIBRARIES = ("sglang", "transformers", "tokenizers", "xgrammar")
_SOURCES = ("vocab.py", "host/model.py", "cli/model.py", "cli/vocab_cache.py")
_HUB_FILES = ("tokenizer_config.json", "config.json", "tekken.json")


class Entry(NamedTuple):
    vocab: Vocabulary
    tokenizer: str
    """In the JSON of the `tokenizers` library. It is empty for a tokenizer of another kind."""


def key_of(model: str, trust_remote_code: bool) -> str | None:
    """None for a model whose content cannot be told without loading it."""
    try:
        path, package = Path(model), Path(grammar_guard.__file__).parent
        facts = [
            trust_remote_code,
            [version(name) for name in _LIBRARIES],
            [_fingerprint(package / name) for name in _SOURCES],
            _files(path) if path.exists() else _commit(model),
        ]
    except Exception:  # If it matters, loading the model will say what is wrong.
        return None
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def read(key: str) -> Entry | None:
    try:
        with zipfile.ZipFile(path := _folder() / f"{key}.zip") as archive:
            ids, pieces = json.loads(archive.read("ids.json")), archive.read("pieces")
            tokenizer = archive.read("tokenizer.json").decode()
        spans = pairwise(accumulate(ids["lengths"], initial=0))
        vocab = Vocabulary([pieces[start:end] for start, end in spans], ids["end"], ids["control"])
    except Exception:  # It is missing, or damaged in one of many ways.
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return Entry(vocab, tokenizer) if ids.get("key") == key else None


def write(key: str, entry: Entry) -> None:
    vocab = entry.vocab
    ids = {
        "key": key,
        "end": sorted(map(int, vocab.end_ids)),
        "control": sorted(map(int, vocab.control)),
        "lengths": [*map(len, vocab.pieces)],
    }
    with contextlib.suppress(OSError, RuntimeError):  # The latter where there is no home folder.
        (folder := _folder()).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            with zipfile.ZipFile(draft := Path(scratch, "entry"), "w") as archive:
                archive.writestr("ids.json", json.dumps(ids))
                archive.writestr("pieces", b"".join(vocab.pieces))
                archive.writestr("tokenizer.json", entry.tokenizer)
            draft.replace(folder / f"{key}.zip")
        for old in sorted(folder.glob("*.zip"), key=os.path.getmtime)[: -limits.KEPT_VOCABULARIES]:
            old.unlink()


def _folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "grammar-guard", "vocabularies")


def _files(path: Path) -> dict[str, str]:
    """A GGUF file's tokenizer may be in the files beside it."""
    folder, chosen = (path, "") if path.is_dir() else (path.parent, path.name)
    files = sorted(each for each in folder.iterdir() if each.is_file())
    return {"": chosen} | {each.name: _fingerprint(each) for each in files}


def _fingerprint(file: Path) -> str:
    if file.suffix == ".safetensors":  # No vocabulary comes from one.
        return ""
    if (status := file.stat()).st_size > limits.HASHED_FILE_BYTES:
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _commit(model: str) -> str:
    """Asks the hub, as a server would. Offline, it is the commit that was last downloaded."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for name in _HUB_FILES:
        with contextlib.suppress(EntryNotFoundError):
            return Path(hf_hub_download(model, name)).parent.name
    raise FileNotFoundError(model)
