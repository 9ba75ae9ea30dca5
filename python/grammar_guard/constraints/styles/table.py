"""How each model family writes a tool's arguments. A new family is one more entry of `STYLES`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

Pair = tuple[str, str]
"""What stands before and after something. A tab stands for optional whitespace."""

IDENTIFIER = "[a-zA-Z_][a-zA-Z0-9_]*"
PLAIN_KEY = r'[^\x00-\x20"&,/:<>\[\\\]{}]+'
"""A key that no style has to escape."""


@dataclass(frozen=True)
class Style:
    """A string stands as it is, with no escapes. Numbers, booleans and null are as in JSON."""

    member: Pair
    """Around an object's value. It may hold `{key}`, and `{type}` before the value."""
    item: Pair | None = None
    """Around an array's value. With None, arrays and all objects but the outermost are JSON."""
    types: Mapping[str, str] = field(default_factory=dict)
    """What `{type}` is for each kind of value."""
    object: Pair = ("\t", "\t")
    array: Pair = ("\t", "\t")
    separator: str = "\t"
    quote: str = ""
    """Before and after a string."""
    stop: str = ""
    """What no string may hold, if that is neither the quote nor the end of a member."""
    padded: bool = True
    """Whitespace may stand around a value that is written as JSON."""
    framed: bool = False
    """One line break on either side of a string is no part of it."""
    keys: str = IDENTIFIER
    """The undeclared keys, where the schema has no rule for them."""
    escapes: Mapping[str, str] = field(default_factory=dict)
    """In keys."""
    call_end: str = ""
    """Set for a tool's arguments that the guard itself reads back, to the marker that follows them.

    Python's `True`, `False` and `None` are then values too, and `holds_end` may be true.
    """

    def in_call(self, call_end: str, framed: bool | None = None) -> Style:
        keys = PLAIN_KEY if self.keys == IDENTIFIER else self.keys
        framed = self.framed if framed is None else framed
        return replace(self, call_end=call_end, framed=framed, keys=keys)

    @property
    def holds_end(self) -> bool:
        """Whether `string_end` closes a string only before `member_start` or `call_end`.

        A mask then learns late that the model has closed a value, and cannot take that marker
        back. So where the schema forbids it, it may stand as a stray, which the reader skips:
        `call_end` before a required member, or `member_start` before `call_end`.
        """
        return bool(self.call_end) and self.item is None

    @property
    def member_start(self) -> str:
        return self.member[0].partition("{key}")[0]

    @property
    def closer(self) -> str:
        """A regex for the marker that ends a string, with the markup that has to follow it."""
        end, next_ = re.escape(self.string_end), map(re.escape, (self.member_start, self.call_end))
        return rf"{end}[ \t\n\r]*(?:{'|'.join(next_)})" if self.holds_end else end

    @property
    def string_end(self) -> str:
        return self.stop or self.quote or self.member[1]

    @property
    def has_brackets(self) -> bool:
        return bool(self.object[0].strip())

    def escaped(self, key: str) -> str:
        return "".join(self.escapes.get(character, character) for character in key)


KINDS = ("null", "boolean", "number", "array", "object", "string")
"""Where a text could be several kinds of value, it is read as the first that the schema allows."""


def _deepseek(tag: str) -> Style:
    return Style(
        member=(f'<{tag} name="{{key}}" string="{{type}}">', f"</{tag}>"),
        types=dict.fromkeys(KINDS, "false") | {"string": "true"},
    )


_MINIMAX = "]<]minimax[>["

STYLES: dict[str, Style | None] = {
    "json": None,
    "qwen_xml": Style(member=("<parameter={key}>", "</parameter>"), framed=True),
    "minimax_xml": Style(member=('<parameter name="{key}">', "</parameter>"), framed=True),
    "glm_xml": Style(member=("<arg_key>{key}</arg_key>\t<arg_value>", "</arg_value>")),
    "deepseek_xml": _deepseek("｜DSML｜parameter"),
    "deepseek_v4_1_xml": _deepseek("｜DSML｜ parameter"),
    "kimi_k3_xml": Style(
        member=('<|open|>argument key="{key}" type="{type}"<|sep|>', "<|close|>argument<|sep|>"),
        types={kind: kind for kind in KINDS},
        escapes={"&": "&amp;", '"': "&quot;"},
    ),
    "cohere_xml": Style(
        member=('<cofl:value name="{key}" type="{type}">', "</cofl:value>"),
        item=('<cofl:value type="{type}">', "</cofl:value>"),
        types=dict.fromkeys(KINDS, "json") | {"string": "raw", "object": "dict", "array": "list"},
        keys=r'[^\x00-\x1f"\\]+',
        escapes={"&": "&amp;", '"': "&quot;", "<": "&lt;", ">": "&gt;"},
    ),
    "minimax_m3_xml": Style(
        member=(_MINIMAX + "<{key}>", _MINIMAX + "</{key}>"),
        item=(_MINIMAX + "<item>", _MINIMAX + "</item>"),
        stop=_MINIMAX,
        padded=False,
    ),
    "gemma": Style(
        member=("{key}\t:\t", ""),
        item=("", ""),
        object=("{\t", "\t}"),
        array=("[\t", "\t]"),
        separator="\t,\t",
        quote='<|"|>',
        padded=False,
    ),
}
