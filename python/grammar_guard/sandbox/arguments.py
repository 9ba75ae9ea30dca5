"""The jobs that the HTTP process has a worker do for tool calls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.tags import read_value
from grammar_guard.errors import Cause, GuardError
from grammar_guard.sandbox.jobs import WorkerContext


@dataclass(frozen=True)
class Decode:
    """Gives the JSON text of a valid value. `format` is a tag's, with a schema and a style."""

    format: dict[str, Any]
    text: str
    is_loose: bool = False
    """Whether a value that breaks the schema will do, where the text has no valid reading."""
    is_partial: bool = False
    """Whether more members may follow, so that the schema only gives the types."""

    def __call__(self, context: WorkerContext) -> str:
        flags = self.is_loose or self.is_partial, self.is_partial
        for value, end in read_value(self.format, self.text, 0, context.settings, *flags):
            if end == len(self.text):
                return value
        raise GuardError(Cause.FINAL_CHECK, f"it is not one {self.format['style']} value")


@dataclass(frozen=True)
class ReadSchema:
    """Refuses what `response_format` would."""

    schema: str

    def __call__(self, context: WorkerContext) -> None:
        read(Constraint("json_schema", self.schema), JsonStyle(), context.settings)
