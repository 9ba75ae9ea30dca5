"""Which token ids may end one request, and when."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from grammar_guard.matcher.protocol import Matcher
from grammar_guard.request.bits import Row, TokenBits
from grammar_guard.vocab import Vocabulary

_NEVER = 2**31


class EndRules:
    """The ids that end a request. They do so only where its constraint is complete.

    `min_tokens` and `ignore_eos` are ignored once the grammar allows no other token.
    """

    def __init__(
        self,
        vocab: Vocabulary,
        ids: Iterable[int] = (),
        *,
        named_tokens: frozenset[int] = frozenset(),
        closers: frozenset[int] = frozenset(),
        min_tokens: int = 0,
        ignore_eos: bool = False,
        keep_stop: bool = False,
    ) -> None:
        self.ids = frozenset(token for token in ids if 0 <= token < vocab.size)
        self.textual = frozenset(
            token for token in self.ids if vocab.is_text(token) or token in named_tokens
        )
        """Those that the grammar may also want as text."""
        self.kept = self.textual if keep_stop else frozenset()
        """Those that stay in the reply (`no_stop_trim`), which must be complete with them."""
        self.offered = sorted(self.ids - self.kept)
        self._closers = closers
        self._size = vocab.size
        self._earliest = _NEVER if ignore_eos else min(min_tokens, _NEVER)

    def may_end(self, length: int) -> bool:
        """Whether a reply of this many tokens may end although it could go on."""
        return length >= self._earliest

    def wait(self, length: int) -> int:
        """The tokens that have to follow these before a reply that could go on may end."""
        return max(self._earliest - length, 0)

    def offer(self, row: Row, length: int) -> None:
        """Allows the end ids in the mask of a complete reply, if it may end here."""
        if length >= self._earliest or not row.any():
            self._offered_bits.allow(row)

    @cached_property
    def _offered_bits(self) -> TokenBits:
        return TokenBits(self.offered)

    def step(self, matcher: Matcher, token: int, length: int) -> tuple[bool, bool]:
        """Moves on by a token. Returns whether the matcher took it, and whether it ends the reply.

        With neither, the token is illegal here and nothing has changed.
        """
        if token not in self.ids:
            return 0 <= token < self._size and matcher.accept(token), False
        if token in self.kept:
            taken = matcher.accept(token)
            return taken, taken and self.may_end(length) and matcher.is_complete()
        complete = matcher.is_complete()
        if token in self._closers and not complete:
            taken = matcher.accept(token)
            return taken, taken
        if token in self.textual and not (complete and self.may_end(length)):
            taken = matcher.accept(token)
            return taken, complete and not taken
        return False, complete
