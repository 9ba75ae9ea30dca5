"""The one way in which jsonschema-rs is set up: offline, and with no regex of its own to read."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import jsonschema_rs

from grammar_guard.constraints.schema.formats import VERSIONED_UUIDS


def _full_match(pattern: str) -> Callable[[str], bool]:
    return lambda value: re.fullmatch(pattern, value) is not None


_MORE_FORMATS: dict[str, Any] = {name: _full_match(each) for name, each in VERSIONED_UUIDS.items()}


Test = Callable[[str, Any], bool]
"""Takes a keyword's value and an instance."""


def new_validator(
    schema: dict[str, Any], tests: Mapping[str, Test] | None = None
) -> jsonschema_rs.Draft202012Validator:
    """`tests` decide their keywords. `pattern` has to be one, if the schema uses it."""
    return jsonschema_rs.Draft202012Validator(
        schema,
        formats=_MORE_FORMATS,
        keywords={name: _keyword(test) for name, test in (tests or {}).items()},
        validate_formats=True,
        offline=True,
    )


def _keyword(test: Test) -> Any:
    class Keyword:
        def __init__(self, parent_schema: Any, value: str, schema_path: Any) -> None:
            self._value = value

        def validate(self, instance: Any) -> None:
            if not test(self._value, instance):
                raise ValueError("keyword")

    return Keyword
