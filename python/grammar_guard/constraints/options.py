"""The options under the keyword `x-grammar-guard`, of one schema or of a whole request.

A schema's own are in its text, as are the defaults that the HTTP layer puts under `MARK`. A
request's are in `Constraint.options`. So both are part of the key of a compiled constraint.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, get_args

from grammar_guard.constraints.build import MAX_COUNT
from grammar_guard.constraints.places import excerpt
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import KeyOrder, Settings

KEYWORD = "x-grammar-guard"
MARK = "x-grammar-guard-request"
"""The HTTP layer's own keyword, for what a request says of a schema outside the schema."""


@dataclass(frozen=True, slots=True)
class Options:
    """What is stated for a schema and its subschemas. None leaves an option to the server."""

    key_order: KeyOrder | None = None
    undeclared_keys: bool | None = None
    max_whitespace: int | None = None
    mask_only: bool | None = None
    close_in_budget: bool | None = None
    report: bool | None = None
    quote: bool | None = None
    excludes: frozenset[str] = frozenset()

    # These can be set only under `MARK`.
    tool: bool | None = None
    """The schema is a tool's arguments."""
    any_whitespace: bool | None = None
    call_end: str | None = None
    """The marker after the arguments, in a call that the guard reads back. See `Style`."""
    framed: bool | None = None
    """In such a call, what replaces the style's `framed`."""

    def over(self, outer: Options) -> Options:
        """The excluded phrases of both hold."""
        ours = {each.name: getattr(self, each.name) for each in fields(self)}
        ours["excludes"] = all_phrases(self.excludes, outer.excludes)
        return replace(outer, **{name: value for name, value in ours.items() if value is not None})

    def as_defaults(self, settings: Settings) -> Settings:
        """For a whole request's options. `quote` and `excludes` are not settings."""
        names = ("key_order", "undeclared_keys", "max_whitespace", "close_in_budget", "report")
        stated = {name: value for name in names if (value := getattr(self, name)) is not None}
        stated |= {"tool_key_order": self.key_order} if self.key_order else {}
        return replace(settings, **stated)


def all_phrases(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    """Their union. It copies neither if it need not, since many strings may share one long list."""
    return first | second if first and second and first is not second else first or second


UNSTATED = Options()

_SWITCH = ("true or false", lambda value: isinstance(value, bool))
PHRASES = (
    "a list of strings that are not empty",
    lambda value: isinstance(value, list) and all(isinstance(v, str) and v for v in value),
)
_VALUES = {
    "key_order": (f"one of {', '.join(get_args(KeyOrder))}", get_args(KeyOrder).__contains__),
    "undeclared_keys": _SWITCH,
    "max_whitespace": (
        f"a whole number from 0 to {MAX_COUNT}",
        lambda value: type(value) is int and 0 <= value <= MAX_COUNT,
    ),
    "mask_only": _SWITCH,
    "close_in_budget": _SWITCH,
    "report": _SWITCH,
    "quote": _SWITCH,
    "excludes": PHRASES,
}
_MARK_VALUES = dict.fromkeys(("tool", "any_whitespace", "undeclared_keys", "framed"), _SWITCH)
_MARK_VALUES["call_end"] = (
    "a short text",
    lambda value: isinstance(value, str) and 0 < len(value) < 65,
)
_MARK_VALUES |= {name: _VALUES[name] for name in ("key_order", "quote", "excludes")}


def stated_options(schema: Any, place: str) -> Options:
    """The options in one schema object. `place` names it in the `GuardError` for a bad one."""
    if not isinstance(schema, dict):
        return UNSTATED
    return _parsed(schema, KEYWORD, _VALUES, place).over(_parsed(schema, MARK, _MARK_VALUES, place))


def options_in(schema: Any) -> set[str]:
    """The names of the options that are on at any depth of a schema, which may be invalid."""
    names: set[str] = set()
    pending = [schema]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if isinstance(stated := value.get(KEYWORD), dict):
                names.update(name for name in stated if stated[name])
    return names


def _parsed(schema: dict[str, Any], keyword: str, known: dict[str, Any], place: str) -> Options:
    def refusal(problem: str) -> GuardError:
        return GuardError(Cause.INVALID_CONSTRAINT, f"{keyword} at {place or 'the root'}{problem}")

    if (given := schema.get(keyword)) is None:
        return UNSTATED
    if not isinstance(given, dict):
        raise refusal(" must be an object")
    for name, value in given.items():
        if name not in known:
            raise refusal(f' has no option "{excerpt(name)}"; there are: {", ".join(known)}')
        wanted, is_valid = known[name]
        if value is not None and not is_valid(value):
            raise refusal(f": {name} must be {wanted}")
    values: dict[str, Any] = given | {"excludes": frozenset(given.get("excludes") or ())}
    return Options(**values)


def check_spelling(names: Iterable[Any], place: str) -> None:
    """An unknown keyword means nothing, so a misspelt one would lose its options in silence."""
    for name in names:
        is_near = isinstance(name, str) and name[:1] in "xX" and name != KEYWORD
        if is_near and name.lower().replace("-", "").replace("_", "") == "xgrammarguard":
            detail = f'"{excerpt(name)}" at {place} has to be spelt {KEYWORD}'
            raise GuardError(Cause.INVALID_CONSTRAINT, detail)


def marked(schema: Any, **defaults: Any) -> Any:
    """A copy of the schema with defaults for the options in `_MARK_VALUES`.

    What is not a schema is returned as it is, for the reader to refuse.
    """
    schema = {} if schema is True else schema
    if not isinstance(schema, dict):
        return schema
    earlier = schema.get(MARK)
    return schema | {MARK: (earlier if isinstance(earlier, dict) else {}) | defaults}


def marked_tag(tag: Any, **defaults: Any) -> Any:
    """A copy of a structural tag, of the present or the legacy form, with each schema `marked`."""
    if isinstance(tag, list):
        return [marked_tag(each, **defaults) for each in tag]
    if not isinstance(tag, dict):
        return tag
    return {
        name: (marked if name in ("json_schema", "schema") else marked_tag)(value, **defaults)
        for name, value in tag.items()
    }
