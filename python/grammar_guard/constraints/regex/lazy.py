"""Makes a lazy repeat stop at the first place where the rest of the regex matches.

That is what a lexer's regex means: `".*?"` ends at the second quote. `X*?R` becomes `(?:(?!R)X)*R`.
"""

from __future__ import annotations

import re
from re import _constants as op  # type: ignore[attr-defined]
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_SCOPED = re.IGNORECASE | re.MULTILINE | re.DOTALL


def stop_early(tree: Any) -> Any:
    """Takes and gives Python's parse tree. It is the same object if no repeat is lazy."""
    rewriter = _Rewriter(tree.state)
    new = rewriter.sequence(tree, tree.state.flags, [])
    return new if rewriter.has_lazy else tree


class _Rewriter:
    def __init__(self, state: Any) -> None:
        self.has_lazy = False
        self._state = state

    def sequence(self, items: Any, flags: int, after: list[Any]) -> Any:
        """`after` is the rest of the regex: runs of items, each with its start and its flags."""
        new = []
        for index, (code, argument) in enumerate(items):
            rest = [(items, index + 1, flags), *after]
            if code is op.BRANCH:
                argument = (None, [self.sequence(option, flags, rest) for option in argument[1]])
            elif code is op.SUBPATTERN:
                number, on, off, body = argument
                kept = flags & ~(re.ASCII | re.UNICODE) if on & (re.ASCII | re.UNICODE) else flags
                argument = (number, on, off, self.sequence(body, (kept | on) & ~off, rest))
            elif code in (op.MAX_REPEAT, op.MIN_REPEAT):
                low, high, body = argument
                again = [(op.MAX_REPEAT, (0, op.MAXREPEAT, body))] if high > 1 else []
                argument = (low, high, self.sequence(body, flags, [(again, 0, flags), *rest]))
                if code is op.MIN_REPEAT:
                    new += self._lazy(*argument, rest)
                    continue
            new.append((code, argument))
        return self._tree(new)

    def _lazy(self, low: int, high: int, body: Any, rest: list[Any]) -> list[Any]:
        self.has_lazy = True
        groups = [
            (op.SUBPATTERN, (None, flags, _SCOPED & ~flags, self._tree(items[start:])))
            for items, start, flags in rest
        ]
        round_ = self._tree([(op.ASSERT_NOT, (1, self._tree(groups))), *body])
        more = high if high == op.MAXREPEAT else high - low
        return [(op.MAX_REPEAT, (low, low, body)), (op.MAX_REPEAT, (0, more, round_))]

    def _tree(self, items: Any) -> Any:
        return _parser.SubPattern(self._state, list(items))
