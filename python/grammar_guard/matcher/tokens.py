"""What the engines are told about tokens, and which control tokens a text names."""

from __future__ import annotations

from collections.abc import Iterable

from grammar_guard.constraints.ir import Grammar, Token
from grammar_guard.constraints.spelled import Words
from grammar_guard.errors import Cause, GuardError
from grammar_guard.vocab import Vocabulary


def engine_pieces(vocab: Vocabulary) -> list[bytes]:
    """The vocabulary as xgrammar and llguidance see it, padded to a multiple of 32 tokens.

    No UTF-8 holds 0xFF, so a control or end token that starts with it matches no text, but can
    still be asked for by id.
    """
    pieces = [b"" if b"\xff" in piece else piece for piece in vocab.pieces]
    for token in vocab.control | vocab.end_ids:
        pieces[token] = b"\xff" + (pieces[token] or b"<%d>" % token)
    return pieces + [b""] * (32 * vocab.words - vocab.size)


class Spellings:
    """Finds the tokens that a constraint names."""

    def __init__(self, vocab: Vocabulary) -> None:
        self.end_ids = vocab.end_ids
        self._vocab = vocab
        self._ids = {vocab.pieces[token]: token for token in vocab.control | vocab.end_ids}
        self._ids.pop(b"", None)
        self._words = Words(piece.decode(errors="surrogateescape") for piece in self._ids)

    def named_in(self, texts: Iterable[str], grammar: Grammar | None = None) -> frozenset[int]:
        """The control and end ids that one of the texts or their grammar spells."""
        found = self._words.spelled_in(texts, grammar)
        return frozenset(self._ids[word.encode(errors="surrogateescape")] for word in found)

    def id_of(self, name: int | str) -> int:
        """A token that is given by its id or by its whole spelling."""
        if isinstance(name, str):
            piece = name.encode("utf-8", "replace")
            if piece in self._ids:
                return self._ids[piece]
            if piece and piece in self._vocab.pieces:
                return self._vocab.pieces.index(piece)
            raise GuardError(Cause.INVALID_CONSTRAINT, f"the model has no token {name[:40]!r}")
        if not 0 <= name < self._vocab.size:
            raise GuardError(Cause.INVALID_CONSTRAINT, f"the model has no token id {name}")
        return name

    def ids_of(self, terminal: Token) -> set[int]:
        """Those that the terminal lists, whether or not it is negated."""
        ids = set(map(self.id_of, terminal.names))
        for low, high in terminal.ranges:
            ids.update(range(self.id_of(low), self.id_of(high) + 1))
        return ids

    def controls(self, ids: Iterable[int]) -> set[int]:
        return set(ids) - self._vocab.end_ids

    def not_text(self, ids: Iterable[int]) -> set[int]:
        """The control and end ids among these."""
        vocab = self._vocab
        return {token for token in ids if token in vocab.control or token in vocab.end_ids}

    def not_text_between(self, low: int, high: int) -> set[int]:
        return {t for t in self._vocab.control | self._vocab.end_ids if low <= t <= high}
