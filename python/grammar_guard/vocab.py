"""Which token ids are text, control, end or padding, and the bytes of each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

# Slots that a maker left for later use. Not every tokenizer flags them as special.
_PLACEHOLDER = re.compile(
    rb"[<\[]\W{0,3}(reserved|unused|special|control|extra|dummy|pad|place\W{0,3}holder)"
    rb"[^<>\[\]\d]*\d+\W{0,3}[>\]]",
    re.IGNORECASE,
)
# SGLang's own tokenizers hand this to xgrammar in place of a token's real bytes.
_STAND_IN = b"<|xg_special_token_"


class Unspellable(ValueError):
    def __init__(self, offset: int) -> None:
        super().__init__(f"the vocabulary cannot spell the byte at offset {offset}")
        self.offset = offset


class Vocabulary:
    """A model's token ids. An id that is not text is in `control`, `end_ids` or `padding`.

    `pieces[id]` is what the token adds to a reply when special tokens are kept. SGLang decodes a
    reply together with the end of its prompt, so a SentencePiece token keeps its leading space
    even when it comes first.
    """

    def __init__(
        self, pieces: Sequence[bytes], end_ids: Iterable[int], control: Iterable[int] = ()
    ) -> None:
        self.pieces = list(pieces)
        self.size = len(self.pieces)
        self.words = (self.size + 31) // 32
        ids = range(self.size)
        self.end_ids = frozenset(token for token in end_ids if token in ids)
        self.padding = frozenset(token for token in ids if not self.pieces[token])
        self.reserved = frozenset(t for t in ids if _PLACEHOLDER.fullmatch(self.pieces[t]))
        self.control = frozenset(t for t in control if t in ids) - self.padding | self.reserved
        self._not_text = self.control | self.end_ids | self.padding

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, size: int, end_ids: Iterable[int]) -> Vocabulary:
        """`size` is the model's, and `end_ids` its config's; the tokenizer adds its own.

        Raises `ValueError` for a tokenizer whose bytes cannot be told.
        """
        pieces, stop_ids = _decode(tokenizer)
        ends = {*end_ids, *stop_ids, *(getattr(tokenizer, "additional_stop_token_ids", None) or ())}
        if (eos := getattr(tokenizer, "eos_token_id", None)) is not None:
            ends.add(eos)
        pieces = [b"" if piece.startswith(_STAND_IN) else piece for piece in pieces[:size]]
        pieces = [_spelling_of_numbered(token, piece) for token, piece in enumerate(pieces)]
        return cls(pieces + [b""] * (size - len(pieces)), ends, _special_ids(tokenizer))

    def is_text(self, token: int) -> bool:
        return 0 <= token < self.size and token not in self._not_text

    def spell(self, data: bytes, longest: int | None = None) -> list[int]:
        """Few text tokens whose bytes are `data`. Raises `Unspellable` if there are none.

        It is quicker with a low `longest`, the most bytes in one of them.
        """
        ids, longest = self._text_ids[0], longest or self._text_ids[1]
        # Longest match first, backing up where a vocabulary lacks some single bytes.
        ends = [0]
        dead: set[int] = set()
        while ends and (start := ends[-1]) < len(data):
            for end in range(min(len(data), start + longest), start, -1):
                if end not in dead and data[start:end] in ids:
                    ends.append(end)
                    break
            else:
                dead.add(ends.pop())
        if not ends:
            raise Unspellable(max(dead))
        return [ids[data[start:end]] for start, end in pairwise(ends)]

    def summary(self) -> dict[str, int]:
        """How many ids each class has. Every id is counted once."""
        return {
            "text": self.size - len(self._not_text),
            "end": len(self.end_ids),
            "control": len(self.control - self.reserved - self.end_ids),
            "reserved": len(self.reserved - self.end_ids),
            "padding": len(self.padding - self.end_ids),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_text_ids"}

    @cached_property
    def _text_ids(self) -> tuple[dict[bytes, int], int]:
        # SentencePiece lists its byte-fallback tokens first, so an equal ordinary token wins.
        ids = {piece: t for t, piece in enumerate(self.pieces) if t not in self._not_text}
        return ids, max(map(len, ids), default=0)


def _decode(tokenizer: Any) -> tuple[list[bytes], list[int]]:
    """Every token's bytes, and the ids at which one of SGLang's own tokenizers stops."""
    from xgrammar import TokenizerInfo  # Imports torch.

    if not hasattr(tokenizer, "init_xgrammar"):
        # Left to itself, xgrammar guesses stop tokens from their names; these are not used.
        return TokenizerInfo.from_huggingface(tokenizer, stop_token_ids=[0]).decoded_vocab, []
    info, stop_ids = tokenizer.init_xgrammar()
    if info is None:
        raise ValueError(f"{type(tokenizer).__name__} does not give the bytes of its tokens")
    return info.decoded_vocab, stop_ids or info.stop_token_ids


def _spelling_of_numbered(token: int, piece: bytes) -> bytes:
    """Ergo's tokenizer spells a control token as 0xFF and its id, but the final check reads UTF-8.

    Such a token gets its id between two of Unicode's noncharacters, which no text is meant to hold.
    """
    return f"\ufdd0{token}\ufdd1".encode() if piece == b"\xff%d" % token else piece


def _special_ids(tokenizer: Any) -> set[int]:
    ids = set(getattr(tokenizer, "all_special_ids", ()))
    try:
        added = getattr(tokenizer, "added_tokens_decoder", None)
    except NotImplementedError:
        added = None
    if isinstance(added, dict):
        # `all_special_ids` lists only those that have a role, such as `bos_token`.
        ids.update(token for token, entry in added.items() if entry.special)
    tiktoken = getattr(tokenizer, "tokenizer", None)
    ids.update(
        tiktoken.encode_single_token(name)  # type: ignore[union-attr]
        for name in getattr(tiktoken, "special_tokens_set", ())
    )
    return ids
