"""How an error points into a constraint's text."""

from __future__ import annotations

from grammar_guard.errors import Cause, GuardError


class Malformed(Exception):
    """A fault in a grammar, raised where its text is not at hand."""

    def __init__(self, cause: str, position: int) -> None:
        self.cause = cause
        self.position = position

    def refusal(self, text: str) -> GuardError:
        place = line_and_column(text, self.position)
        detail = f"the grammar is malformed at {place}: {self.cause}"
        return GuardError(Cause.INVALID_CONSTRAINT, detail)


def line_and_column(text: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    return f"line {line}, column {column}"


def excerpt(text: str, length: int = 40) -> str:
    """A few of the user's characters, such as a name, made safe for a message or a log."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:length])
    return shown + "..." * (len(text) > length)
