"""JSON text read without losing digits, and the pointers that name places in it."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any, NoReturn

from grammar_guard import limits
from grammar_guard.errors import Cause, GuardError, over_limit
from grammar_guard.settings import Settings

_SLIPS = {
    "`": "remove the Markdown fence",
    "/#": "JSON has no comments",
    "'“”‘’": "JSON's strings are in plain double quotes (\")",
}


def load(text: str, what: str, settings: Settings) -> Any:
    """Numbers with a point or an exponent become `Decimal`s."""
    try:
        return json.loads(
            text.removeprefix("\ufeff"), parse_float=Decimal, parse_constant=Decimal, strict=False
        )
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        detail = f"the {what} is not JSON: {cause} at line {error.lineno}, column {error.colno}"
        raise GuardError(Cause.INVALID_CONSTRAINT, detail + syntax_hint(error)) from None
    except (ValueError, ArithmeticError):
        detail = f"the {what} holds a number that is too long to read"
        raise GuardError(Cause.INVALID_CONSTRAINT, detail) from None
    except RecursionError:
        raise too_deep(what, settings) from None


def syntax_hint(error: json.JSONDecodeError) -> str:
    """Names a common slip, as the end of a message. It is empty for any other."""
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1]
    if found in ("]", "}") and before.endswith(","):
        return "; JSON has no comma after the last item"
    return next((f"; {hint}" for starts, hint in _SLIPS.items() if found and found in starts), "")


def too_deep(what: str, settings: Settings) -> GuardError:
    return over_limit(f"the {what} is nested too deeply", "max_depth", settings.max_depth)


def child(pointer: str, step: str | int) -> str:
    return f"{pointer}/{str(step).replace('~', '~0').replace('/', '~1')}"


def shown(pointer: str) -> str:
    """A pointer fit for a message: short and printable, whatever names the user chose."""
    steps = (
        s if len(s) <= limits.SHOWN_POINTER_STEP else s[: limits.SHOWN_POINTER_STEP] + "..."
        for s in pointer.split("/")
    )
    text = "/".join(steps)
    if len(text) > limits.SHOWN_POINTER:
        text = f"{text[: limits.SHOWN_POINTER // 2]}...{text[-limits.SHOWN_POINTER // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) or "the root"


def place(keyword: str, pointer: str) -> str:
    """Names a rule, as in `uniqueItems at /properties/a`."""
    return f"{keyword} at {shown(pointer)}"


def refuse(keyword: str, pointer: str, problem: str) -> NoReturn:
    raise GuardError(Cause.INVALID_CONSTRAINT, f"{place(keyword, pointer)} {problem}")
