"""The final check of a reply against a schema."""

from __future__ import annotations

import json
import uuid
from collections.abc import Container, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

import jsonschema_rs

from grammar_guard import limits
from grammar_guard.constraints.build import SURROGATE
from grammar_guard.constraints.schema.document import Document
from grammar_guard.constraints.schema.model import IN_PLACE, LANGUAGE, NESTED, Schema
from grammar_guard.constraints.schema.patterns import Patterns, holds_phrase
from grammar_guard.constraints.schema.shapes import Placed
from grammar_guard.constraints.schema.source import child, load, shown
from grammar_guard.constraints.schema.validator import new_validator
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings


class _Repeats(dict[str, Any]):
    """An object in which a key came twice."""


def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    return value if len(value) == len(pairs) else _Repeats(value)


def _not_json(name: str) -> None:
    raise ValueError(name)


def _fraction(numeral: str) -> Decimal | int:
    # The validator tells 1.0 from 1 when it looks for equal items.
    value = Decimal(numeral)
    is_whole = abs(value.adjusted()) < 400 and value == value.to_integral_value()
    return int(value) if is_whole else value


DECODER = json.JSONDecoder(
    object_pairs_hook=as_object, parse_float=_fraction, parse_constant=_not_json
)


@dataclass(frozen=True)
class SchemaCheck:
    """Holds only text, so it is cheap to pickle. Each worker builds the validator for itself."""

    text: str
    settings: Settings
    overruled: frozenset[str] = frozenset()

    def __call__(self, reply: str) -> None:
        try:
            value = DECODER.decode(reply)
        except (ValueError, ArithmeticError):
            raise GuardError(Cause.FINAL_CHECK, "the reply is not JSON") from None
        except RecursionError:
            raise GuardError(Cause.FINAL_CHECK, _TOO_DEEP) from None
        _checker(self).check(value)


_UNGUESSABLE = uuid.uuid4().hex
_TOO_DEEP = "the reply is nested too deeply to be checked"


@lru_cache(maxsize=16)
def _checker(check: SchemaCheck) -> Checker:
    document = Document(load(check.text, "schema", check.settings), "", check.settings)
    return Checker(document, check.settings, check.overruled)


class Checker:
    """Validates against the schema as it was read, restated in draft 2020-12 as a flat list.

    So the validator sees no `$id`, no outside reference and no mistake that was tolerated. Nor
    does it read a regex: `Patterns` decides each `pattern`, and `patternProperties` becomes
    `properties` for those of a reply's keys that match.
    """

    def __init__(
        self, document: Document, settings: Settings, overruled: Container[str] = ()
    ) -> None:
        """Refuses a schema that cannot be checked. `overruled` is `Patterns.overruled`."""
        self._schemas = document.schemas
        self._indexes = {schema: str(index) for index, schema in enumerate(document.schemas)}
        self._patterns = Patterns(settings)
        self._overruled = overruled
        branching = IN_PLACE - {"$ref"}
        self._has_branches = any(not branching.isdisjoint(s.keywords) for s in self._schemas)
        self._definitions = {index: self._restated(s) for s, index in self._indexes.items()}
        self._patterned = [s for s in self._schemas if s.keywords.get("patternProperties")]
        self._validator = self._new_validator(self._definitions)

    def check(self, value: Any) -> None:
        """Takes what `DECODER` gives."""
        keys: set[str] = set()
        for pointer, each in _objects(value):
            if isinstance(each, _Repeats):
                detail = f"the reply has duplicate keys in the object at {shown(pointer)}"
                raise GuardError(Cause.FINAL_CHECK, detail)
            keys.update(each)
        validator = self._validator
        if self._patterned and keys:
            more = {self._indexes[s]: self._with_keys(s, sorted(keys)) for s in self._patterned}
            validator = self._new_validator(self._definitions | more)
        try:
            validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            raise GuardError(Cause.FINAL_CHECK, self._explained(error)) from None
        except UnicodeError:
            raise GuardError(Cause.FINAL_CHECK, "the reply holds a lone surrogate") from None
        except ValueError:
            raise GuardError(Cause.FINAL_CHECK, _TOO_DEEP) from None

    def _new_validator(self, definitions: dict[str, Any]) -> jsonschema_rs.Draft202012Validator:
        schemas = self._schemas
        tests = {"pattern": self._matches, LANGUAGE: self._follows, "excludes": self._is_clean}
        try:
            return new_validator({"$defs": definitions, "$ref": "#/$defs/0"}, tests)
        except ValueError:
            detail = f"the schema at {shown(schemas[0].pointer)} cannot be checked"
            raise GuardError(Cause.UNSUPPORTED, detail) from None

    # Each of these keywords has the index of its schema as its value.

    def _matches(self, index: str, value: Any) -> bool:
        schema = self._schemas[int(index)]
        pattern = Placed(schema.keywords["pattern"], schema.pointer)
        return not isinstance(value, str) or self._patterns.matches(pattern, value)

    def _follows(self, index: str, value: Any) -> bool:
        if not isinstance(value, str):
            return True
        schema = self._schemas[int(index)]
        source = Placed(schema.keywords[LANGUAGE], schema.pointer)
        # Parsing is slow, and would only repeat what the masks enforced.
        is_long = len(value) > limits.REPARSED_STRING and not self._has_branches
        is_masked = is_long and not self._patterns.language(source).deferred
        return is_masked or self._patterns.follows(source, value)

    def _is_clean(self, index: str, value: Any) -> bool:
        if isinstance(value, str):
            return not holds_phrase(value, self._schemas[int(index)].options.excludes)
        held = value.values() if isinstance(value, dict) else value
        return not isinstance(value, dict | list) or all(self._is_clean(index, v) for v in held)

    def _explained(self, error: jsonschema_rs.ValidationError) -> str:
        path = [str(step) for step in error.schema_path]
        where = ""
        for step in error.instance_path:
            where = child(where, step)
        schema = self._schemas[int(path[1])] if path[:1] == ["$defs"] else self._schemas[0]
        keyword = path[2] if len(path) > 2 else error.kind.name
        rule = shown(child(schema.pointer, keyword))
        return f"the reply breaks {keyword} at {shown(where)} (schema: {rule})"

    def _reference(self, schema: Schema) -> Any:
        if not (schema.keywords or schema.states_options) or schema.keywords.get("enum") == []:
            return not schema.keywords
        return {"$ref": f"#/$defs/{self._indexes[schema]}"}

    def _restated(self, schema: Schema) -> Any:
        if schema.keywords.get("enum") == []:
            return False
        out: dict[str, Any] = {}
        if schema.states_options and schema.options.excludes:
            out["excludes"] = self._indexes[schema]
        targets = []
        for name, value in schema.keywords.items():
            if name in ("$ref", "$dynamicRef"):
                targets.append(self._reference(value))
            elif name == "pattern":
                if "string" in schema.keywords.get("type", ("string",)):
                    self._patterns.node(Placed(value, schema.pointer))
                    out[name] = self._indexes[schema]
            elif name == LANGUAGE:
                self._patterns.language(Placed(value, schema.pointer))
                out[name] = self._indexes[schema]
            elif name == "patternProperties":
                for pattern in value:
                    self._patterns.node(Placed(pattern, schema.pointer))
            elif name == "format" and schema.pointer in self._overruled:
                continue
            elif name not in IN_PLACE and name not in NESTED:
                out[name] = _spellable(value)
            elif isinstance(value, Schema):
                out[name] = self._reference(value)
            elif isinstance(value, list):
                out[name] = [self._reference(each) for each in value]
            else:
                out[name] = {_spellable(key): self._reference(value[key]) for key in value}
        if targets:
            out["allOf"] = [*out.get("allOf", ()), *targets]
        return out

    def _with_keys(self, schema: Schema, keys: list[str]) -> Any:
        if (restated := self._definitions[self._indexes[schema]]) is False:
            return False
        properties = dict(restated.get("properties", ()))
        for pattern, held in schema.keywords["patternProperties"].items():
            for key in keys:
                if self._patterns.matches(Placed(pattern, schema.pointer), key):
                    rules = [properties.get(key, True), self._reference(held)]
                    properties[_spellable(key)] = {"allOf": rules}
        return restated | {"properties": properties}


def _spellable(value: Any) -> Any:
    """The validator rejects lone surrogates, so each becomes a text that no reply will hold."""
    if isinstance(value, str):
        if value.isascii():
            return value
        return SURROGATE.sub(lambda found: f"{_UNGUESSABLE}{ord(found[0])}", value)
    if isinstance(value, dict):
        return {_spellable(key): _spellable(each) for key, each in value.items()}
    return list(map(_spellable, value)) if isinstance(value, list) else value


def _objects(root: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object in a value, with its pointer."""
    pending = [(root, "")]
    while pending:
        value, pointer = pending.pop()
        if isinstance(value, dict):
            yield pointer, value
        if isinstance(value, dict | list):
            held = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(v, child(pointer, k)) for k, v in held if isinstance(v, dict | list)]
