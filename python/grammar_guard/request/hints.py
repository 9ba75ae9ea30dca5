"""What the HTTP layer tells the scheduler of a request, in its `custom_params`.

A client could set these too. They bear on nothing but its own request.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from grammar_guard import limits

_IS_OPTIONAL = "grammar_guard_optional"
_CALL_STARTS = "grammar_guard_call_starts"
_MAY_END_IN_THINKING = "grammar_guard_may_end_in_thinking"


@dataclass(frozen=True)
class Hints:
    is_optional: bool = False
    """The client asked for no constraint, so it is served without one that would be refused."""
    call_starts: tuple[str, ...] | None = None
    """The texts with which a call may end the thinking. None: the reasoning parser's marker."""
    may_end_in_thinking: bool = False
    """Such a reply's thinking is delivered as its answer."""

    @classmethod
    def of(cls, custom_params: Any) -> Hints:
        params = custom_params if isinstance(custom_params, Mapping) else {}
        starts = params.get(_CALL_STARTS)
        return cls(
            params.get(_IS_OPTIONAL) is True,
            tuple(map(str, starts[: limits.CALL_STARTS])) if isinstance(starts, list) else None,
            params.get(_MAY_END_IN_THINKING) is True,
        )

    def as_params(self) -> dict[str, Any]:
        flags = {_IS_OPTIONAL: self.is_optional, _MAY_END_IN_THINKING: self.may_end_in_thinking}
        starts = {} if self.call_starts is None else {_CALL_STARTS: list(self.call_starts)}
        return {name: True for name, is_set in flags.items() if is_set} | starts
