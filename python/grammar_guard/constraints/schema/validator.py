"""The one way in which jsonschema-rs is set up: offline, and with no regex of its own to read."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from grammar_guard.constraints.schema.formats import VERSIONED_UUIDS


def _full_match(pattern: str) -> Callable[[str], bool]:
    return lambda value: re.fullmatch(pattern, value) is not None


_MORE_FORMATS: dict[str, Any] = {name: _full_match(each) for name, each in VERSIONED_UUIDS.items()}


def new_validator(
    schema: dict[str, Any], matches: Callable[[str, str], bool] | None = None
) -> jsonschema_rs.Draft202012Validator:
    """`matches(value of the keyword, string)` decides each `pattern`."""

    class Pattern:
        def __init__(self, parent_schema: Any, value: str, schema_path: Any) -> None:
            self._name = value

        def validate(self, instance: Any) -> None:
            if isinstance(instance, str) and not (matches and matches(self._name, instance)):
                raise ValueError("pattern")

    return jsonschema_rs.Draft202012Validator(
        schema,
        formats=_MORE_FORMATS,
        keywords={"pattern": Pattern},
        validate_formats=True,
        offline=True,
    )
