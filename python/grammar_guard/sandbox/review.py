"""The job that a worker does for the warnings of `grammar-guard check`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from grammar_guard import limits
from grammar_guard.constraints import room_to_recurse
from grammar_guard.constraints.forms import Constraint, Kind
from grammar_guard.constraints.schema import ANY_JSON
from grammar_guard.constraints.schema.dead_parts import dead_parts
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.probe import Allowance, Spent
from grammar_guard.constraints.schema.source import child, load
from grammar_guard.errors import GuardError
from grammar_guard.settings import Settings

if TYPE_CHECKING:
    from grammar_guard.sandbox.jobs import WorkerContext

UNFINISHED = "there may be more to warn of: it takes too long to look at all of it"


@dataclass(frozen=True)
class Review:
    constraint: Constraint

    def __call__(self, context: WorkerContext) -> list[str]:
        return review(self.constraint, context.settings)


def review(constraint: Constraint, settings: Settings) -> list[str]:
    """Names the parts of a schema, or of a tag's schemas, that nothing can match."""
    if constraint.kind not in ("json_schema", "structural_tag") or constraint.text == ANY_JSON:
        return []
    allowance = Allowance(limits.REVIEW_STEPS, settings)
    warnings: list[str] = []
    try:
        with room_to_recurse(settings):
            root = load(constraint.text, "schema", settings)
            for pointer, schema in schemas_in(root, constraint.kind):
                for warning in dead_parts(Document(schema, pointer, settings).root, allowance):
                    warnings.append(warning)
    except Spent:
        warnings.append(UNFINISHED)
    except GuardError as error:  # In a part that its grammar does not need.
        warnings.append(error.detail)
    return warnings


def schemas_in(root: Any, kind: Kind) -> Iterator[tuple[str, Any]]:
    """The outermost schemas in a constraint's JSON, each with its pointer."""
    if kind == "json_schema":
        yield "", root
        return
    pending = [("", root)]
    for pointer, value in pending:
        if isinstance(value, list):
            pending += [(child(pointer, index), each) for index, each in enumerate(value)]
        for name, held in value.items() if isinstance(value, dict) else ():
            if name in ("json_schema", "schema"):
                yield child(pointer, name), held
            else:
                pending.append((child(pointer, name), held))
