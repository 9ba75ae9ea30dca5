"""The ways in which a request can fail, and the HTTP status of each."""

from __future__ import annotations

import logging
import traceback
from enum import Enum
from http import HTTPStatus

logger = logging.getLogger("grammar_guard")


class Cause(Enum):
    """Why a request failed. The value is the label in messages, logs and metrics."""

    INVALID_CONSTRAINT = "invalid_constraint"
    UNSATISFIABLE = "unsatisfiable"
    UNSUPPORTED = "unsupported"
    LIMIT = "limit"
    BUSY = "busy"
    DEAD_END = "dead_end"
    MATCH_BUDGET = "match_budget"
    FINAL_CHECK = "final_check"
    REJECTED_TOKEN = "rejected_token"
    BAD_LOGITS = "bad_logits"
    BAD_TOKEN_ID = "bad_token_id"
    INTERNAL = "internal"

    @property
    def status(self) -> HTTPStatus:
        if self is Cause.BUSY:
            return HTTPStatus.TOO_MANY_REQUESTS
        if self in _SERVER_FAULTS:
            return HTTPStatus.INTERNAL_SERVER_ERROR
        return HTTPStatus.BAD_REQUEST

    def is_worth_retrying(self, same_tokens: bool) -> bool:
        """`same_tokens` says that the request would sample the same reply again."""
        return not same_tokens if self is Cause.FINAL_CHECK else self.status != 400


_SERVER_FAULTS = {Cause.REJECTED_TOKEN, Cause.BAD_LOGITS, Cause.BAD_TOKEN_ID, Cause.INTERNAL}


class GuardError(Exception):
    """One request's failure.

    `detail` goes to the client. It names the cause and its place (a JSON pointer, or a line and
    column), and holds neither a C++ path nor a copy of the constraint.
    """

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail

    def __str__(self) -> str:
        return self.detail

    def message(self, kind: str | None = None) -> str:
        """What the client reads. `kind` is that of the constraint, or the field that holds it."""
        return f"[{self.cause.value}{f' in {kind}' if kind else ''}] {self.detail}"


def over_limit(what: str, setting: str, value: float) -> GuardError:
    """The refusal for passing a limit. `setting` is a field of `Settings`."""
    return GuardError(Cause.LIMIT, f"{what} (limit: GRAMMAR_GUARD_{setting.upper()}={value})")


def as_guard_error(error: BaseException) -> GuardError:
    """Any other exception is our fault, and is logged without its text, which may quote a user."""
    if isinstance(error, GuardError):
        return error
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("Grammar Guard: internal error. Traceback:\n%s%s", frames, type(error).__name__)
    return GuardError(Cause.INTERNAL, f"the grammar backend failed with {type(error).__name__}")
