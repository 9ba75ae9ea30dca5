"""The *contract*: the tool calls and answers that a request with tools allows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from grammar_guard.api.tools.syntax import Syntax
from grammar_guard.constraints.options import KEYWORD, marked, options_in
from grammar_guard.constraints.styles.table import PLAIN_KEY

Format = dict[str, Any]
"""A part of a structural tag."""

_NO_ARGUMENTS = {"type": "object", "additionalProperties": False, KEYWORD: {"max_whitespace": 0}}


def is_strict(function: Any) -> bool:
    """A tool with `quote` or `excludes` is, since only its whole schema says where they hold."""
    return bool(function.strict or options_in(function.parameters) & {"quote", "excludes"})


@dataclass(frozen=True)
class Contract:
    parameters: dict[str, Any]
    """By name, the schema of each tool that may be called, as the client sent it."""
    strict: frozenset[str]
    """The tools whose arguments have to satisfy their schemas."""
    forced: bool
    """The reply has to be calls."""
    single: bool
    """It may hold one call at most."""
    answer: Format | None
    """What a reply without calls has to be. None: any text."""
    syntaxes: tuple[Syntax, ...]
    """How calls are written. Empty where SGLang writes their grammar and reads them."""
    is_implied: bool = False
    """The request is plain `auto`. It asked for none of this, and so never fails by it."""
    is_read_back: bool = True
    """Whether the grammar and the reader are both ours, and so can agree on more spellings."""

    @property
    def allows_prose(self) -> bool:
        """Whether free text may stand around the calls, or in their place."""
        return not self.forced and self.answer is None

    @property
    def may_start_blank(self) -> bool:
        """Whether line breaks at the start of the reply cannot be part of an answer."""
        return self.answer is None or self.answer["type"] == "json_schema"

    def triggers(self) -> list[str]:
        """The texts that, in free text or thinking, commit the model to a call."""
        return [text for syntax in self.syntaxes for text in syntax.triggers(self.parameters)]

    def schema(self, name: str, syntax: Syntax | None = None) -> Any:
        """What the tool's arguments have to satisfy, as JSON or as the syntax writes them."""
        if name in self.strict:
            return self._written(self._declared(name), syntax)
        # Any key will do, but outside JSON one with odd characters has to be declared.
        keys = self._properties(name) if syntax and syntax.style != "json" else []
        odd: Format = {key: {} for key in keys if not re.fullmatch(PLAIN_KEY, key)}
        for_reply = sorted(options_in(self.parameters[name]) & {"report", "close_in_budget"})
        options = {KEYWORD: dict.fromkeys(for_reply, True)} if for_reply else {}
        return self._written(self._open({"properties": odd} | options), syntax)

    def readings(self, name: str, syntax: Syntax) -> list[Any]:
        """The schemas that tell `7` from `"7"` in XML. A second serves if the first is refused."""
        if name in self.strict:
            return [self.schema(name, syntax)]
        return [self._written(self._open(self._declared(name)), syntax), self.schema(name, syntax)]

    def _written(self, schema: Any, syntax: Syntax | None) -> Any:
        if syntax is None or syntax.style == "json" or not self.is_read_back:
            return schema
        framing = {} if syntax.framed is None else {"framed": syntax.framed}
        return marked(schema, call_end=syntax.call_end, **framing)

    def _declared(self, name: str) -> Any:
        schema = self.parameters[name] or _NO_ARGUMENTS
        return marked(
            {"type": "object"} | schema if isinstance(schema, dict) else schema, tool=True
        )

    def _open(self, schema: Any) -> Any:
        anything = {"type": "object", "required": [], "additionalProperties": True}
        schema = (schema if isinstance(schema, dict) else {}) | anything
        return marked(schema, tool=True, undeclared_keys=True)

    def _properties(self, name: str) -> list[str]:
        schema = self.parameters[name]
        properties = schema.get("properties") if isinstance(schema, dict) else None
        return list(properties) if isinstance(properties, dict) else []
