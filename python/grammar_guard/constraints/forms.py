"""A constraint as the user wrote it, and as the guard has read it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal, Protocol

from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.options import UNSTATED, Options

Kind = Literal["json_schema", "regex", "ebnf", "structural_tag"]


@dataclass(frozen=True)
class Constraint:
    kind: Kind
    text: str
    options: Options = UNSTATED
    """Those of the whole request."""

    @property
    def digest(self) -> str:
        """A short hash, which logs show in place of the constraint's text."""
        return hashlib.sha256(self.text.encode("utf-8", "surrogatepass")).hexdigest()[:12]


@dataclass(frozen=True)
class JsonStyle:
    """The server's whitespace flags."""

    any_whitespace: bool = True
    """False: only `", "` and `": "`, as with `--constrained-json-disable-any-whitespace`."""
    max_whitespace: int | None = None
    """The longest run of whitespace. None leaves it to `Settings.max_whitespace`."""


@dataclass(frozen=True)
class LlguidanceGrammar:
    """Lark with a part of llguidance's dialect that has no normal form. llguidance reads it."""

    text: str


class FinalCheck(Protocol):
    """The rules that no mask enforces. It can be pickled, and runs in a sandbox worker."""

    def __call__(self, reply: str) -> None:
        """Raises `GuardError` with `Cause.FINAL_CHECK`, naming the rule that the reply breaks."""


@dataclass(frozen=True)
class Reading:
    form: Grammar | LlguidanceGrammar
    check: FinalCheck | None = None
    """None where the form alone enforces every rule."""
    deferred: tuple[str, ...] = ()
    """The rules left to `check`, each with its place, such as `uniqueItems at /properties/a`."""
    stated: tuple[Options, ...] = ()
    """The options that its schemas state."""
    close_in_budget: bool = False
    report: bool = False
    """`read` derives these two from `stated` and the server's settings."""
    needs_xgrammar: bool = False
    """Whether its grammar caps the characters of a recursive rule, and is fitted to xgrammar."""
    allows_controls: bool = False
    """Whether every control token that is not a placeholder may stand for its text."""
    literals: tuple[str, ...] = ()
    """Texts, such as triggers, that the constraint spells and its grammar may hold in pieces.

    A control token that is spelt in one of these, or in a `Text`, is allowed.
    """
