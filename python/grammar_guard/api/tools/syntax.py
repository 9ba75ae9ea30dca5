"""How each model family writes its tool calls. The grammar and the reader both follow this table.

Markers are templates. `NAME` stands for the tool's name, `INDEX` for a number, `KEY` for
`arguments` or `parameters`, `~` for the syntax's optional whitespace, and `^` for that after the
marker that opens a call.
"""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import regex

NAME = "NAME"
NAME_ENDS = r'\n"<>{\[\\'
"""As in a regex's class, the characters that may follow a tool's name, and so cannot be in one."""
_ANY_NAME = rf"(?P<name>[^{NAME_ENDS}]+?)(?=\s*[{NAME_ENDS}]|:[0-9])"
_PLACEHOLDER = re.compile(r"(NAME|LETTER|INDEX|KEY|~|\^)")
_INDENTATION = "[ \t\n]{0,12}"


@dataclass(frozen=True)
class Syntax:
    """A *call* is `begin`, the arguments in `style`, and `end`.

    A *block* is `opening`, calls with `separator` between them, and `closing`. Without an opening,
    each call is a block.
    """

    opener: str
    """The marker with which a block starts, if there is one. Alone, it may be a mention."""
    head: str | None
    """What commits the model to a call if it follows the opener in free text. None: nothing does.

    `LETTER` stands for the first of any name.
    """
    begin: str
    end: str
    style: str = "json"
    opening: str = ""
    separator: str = ""
    closing: str = ""
    gap: str = "[ \n]?"
    """The regex that `~` stands for."""
    before_answer: str = ""
    """What the model writes before an answer, where that starts as a call does."""
    leads: tuple[str, ...] = ("", " ", "\n", "\n\n")
    """The texts that `^` stands for."""
    framed: bool | None = None
    """Whether a line break beside a value is markup, where the family differs from its style."""

    @property
    def call_end(self) -> str:
        """The first marker after the arguments."""
        return re.findall("[^~\n]+", self.end)[0]

    def triggers(self, names: Collection[str]) -> list[str]:
        """Each way to write the opener and the head."""
        if self.head is None:
            return []
        letters = sorted({*string.ascii_letters, *(name[0] for name in names)})
        ways = {"^": self.leads, NAME: names, "LETTER": letters}
        parts = (ways.get(part, [part]) for part in _PLACEHOLDER.split(self.head))
        return [self.opener + "".join(each) for each in itertools.product(*parts)]

    def parts(self, template: str) -> list[tuple[str, str]]:
        """A template as pairs of a kind (`text`, `regex` or `name`) and a value."""
        kinds = {
            NAME: ("name", ""),
            "INDEX": ("regex", "[0-9]{1,6}"),
            "KEY": ("regex", "(?:arguments|parameters)"),
            "~": ("regex", self.gap),
            "^": ("regex", f"(?:{'|'.join(self.leads)})"),
        }
        return [kinds.get(part, ("text", part)) for part in _PLACEHOLDER.split(template) if part]

    def pattern(self, template: str, before: str = "") -> regex.Pattern[str]:
        """What finds the template, with any name, after the regex `before`."""
        return _pattern(self, template, before)


@functools.cache
def _pattern(syntax: Syntax, template: str, before: str) -> regex.Pattern[str]:
    parts = [
        {"text": regex.escape(value), "regex": value, "name": _ANY_NAME}[kind]
        for kind, value in syntax.parts(template)
    ]
    return regex.compile(before + "".join(parts))


_JSON_CALL = '{"name":~"NAME",~"arguments":~'
_ARRAY = Syntax(
    "",
    None,
    '{~"name"~:~"NAME"~,~"parameters"~:~',
    "~}",
    opening="[~",
    separator="~,~",
    closing="~]",
    gap=_INDENTATION,
)
"""What SGLang makes a model write when a call is forced and it has no grammar for the family."""


def _array_after(marker: str) -> tuple[Syntax, ...]:
    """The array, which may follow the marker that the model writes when it wants to call."""
    return _ARRAY, replace(_ARRAY, opener=marker, opening=f"{marker}~[~")


def _json_between(tag: str, end: str) -> Syntax:
    return Syntax(f"<{tag}>", "^{", f"<{tag}>^{_JSON_CALL}", f"{end}</{tag}>")


def _function_between(tag: str) -> Syntax:
    begin, end = f"<{tag}>^<function=NAME>~", f"~</function>~</{tag}>"
    return Syntax(f"<{tag}>", "^<function=", begin, end, "qwen_xml")


def _name_between(tag: str, after_name: str) -> Syntax:
    return Syntax(f"<{tag}>", "LETTER", f"<{tag}>NAME{after_name}", f"~</{tag}>", "glm_xml")


def _invokes(tag: str, invoke: str, style: str, **others: Any) -> Syntax:
    begin, end = f'<{invoke} name="NAME">~', f"~</{invoke}>\n"
    opener, closing = f"<{tag}>", f"</{tag}>"
    return Syntax(opener, f"^<{invoke}", begin, end, style, f"{opener}^", closing=closing, **others)


def _deepseek(begin: str, end: str, separator: str) -> Syntax:
    opener, closing = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
    head, end = "<｜tool▁call▁begin｜>", f"{end}<｜tool▁call▁end｜>"
    return Syntax(opener, f"^{head}", head + begin, end, "json", f"{opener}^", separator, closing)


def _json_list(opener: str, closing: str, begin: str) -> Syntax:
    return Syntax(opener, "^[", begin, "}", "json", f"{opener}^[", ",~", f"]{closing}")


_QWEN = _json_between("tool_call", "}~")
_LLAMA = Syntax("", '{"name": "NAME"', '{"name": "NAME", "KEY":~', "}")
_LLAMA_TAGGED = Syntax(
    "<|python_tag|>", "", '{"name":~"NAME",~"KEY":~', "}", opening="<|python_tag|>", separator=";~"
)
_MISTRAL = (
    _json_list("[TOOL_CALLS]", "", _JSON_CALL),
    Syntax("[TOOL_CALLS]", "LETTER", "[TOOL_CALLS]NAME[ARGS]", ""),
)
_INTERN = "<|action_start|> <|plugin|>"
_COHERE = replace(
    _json_list(
        "<|START_ACTION|>",
        "<|END_ACTION|>",
        '{"tool_call_id": "INDEX", "tool_name": "NAME", "parameters":~',
    ),
    opening="<|START_ACTION|>^[~",
    closing="~]<|END_ACTION|>",
    gap=_INDENTATION,
)
_KIMI = Syntax(
    "<|tool_calls_section_begin|>",
    "^<|tool_call_begin|>",
    "<|tool_call_begin|>functions.NAME:INDEX<|tool_call_argument_begin|>",
    "<|tool_call_end|>",
    opening="<|tool_calls_section_begin|>^",
    closing="<|tool_calls_section_end|>",
)
_QWEN_XML = _function_between("tool_call")
_GLM = _name_between("tool_call", "~")
_GLM_LINES = _name_between("tool_call", "\n")
_HUNYUAN = replace(
    _name_between("tool_call", "<tool_sep>~"),
    opener="<tool_calls>",
    head="^<tool_call>",
    opening="<tool_calls>^",
    separator="~",
    closing="~</tool_calls>",
)
_M3 = "]<]minimax[>["
_MINIMAX_M3 = Syntax(
    f"{_M3}<tool_call>",
    f"^{_M3}<invoke",
    f'{_M3}<invoke name="NAME">',
    f"{_M3}</invoke>\n",
    "minimax_m3_xml",
    opening=f"{_M3}<tool_call>^",
    closing=f"{_M3}</tool_call>",
)
_HARMONY = tuple(
    Syntax("", None, start + begin, "<|call|>", before_answer=f"{start}<|channel|>final<|message|>")
    for start in ("<|start|>assistant", "")
    for begin in (
        "<|channel|>commentary to=functions.NAME~<|constrain|>json<|message|>",
        " to=functions.NAME<|channel|>commentary <|constrain|>json<|message|>",
    )
)
_KIMI_K3 = tuple(
    Syntax(
        "",
        None,
        '<|open|>call tool="NAME" index="INDEX"<|sep|>',
        "<|close|>call<|sep|>",
        "kimi_k3_xml",
        opening=f"{empty_answer}<|open|>tools<|sep|>",
        closing="<|close|>tools<|sep|>",
        before_answer="<|open|>response<|sep|>",
    )
    for empty_answer in (
        "",
        "<|close|>response<|sep|>",
        "<|open|>response<|sep|><|close|>response<|sep|>",
    )
)

SYNTAXES: dict[str, tuple[Syntax, ...]] = {
    "apertus2509": (_json_list("<|tools_prefix|>", "<|tools_suffix|>", '{"NAME":~'),),
    "cohere_command4": (_COHERE, _ARRAY),
    "deepseekv3": (_deepseek("function<｜tool▁sep｜>NAME\n```json\n", "\n```", "~"),),
    "deepseekv31": (_deepseek("NAME<｜tool▁sep｜>", "", ""),),
    "deepseekv32": (_invokes("｜DSML｜function_calls", "｜DSML｜invoke", "deepseek_xml"),),
    # SGLang reads these two from token ids, and takes one spelling only.
    "deepseekv4": (
        _invokes("｜DSML｜tool_calls", "｜DSML｜invoke", "deepseek_xml", leads=("\n",)),
    ),
    "deepseekv41": (
        _invokes("｜DSML｜ calls", "｜DSML｜ invoke", "deepseek_v4_1_xml", leads=("\n",)),
    ),
    "dots": (_invokes("dots_function_call", "invoke", "minimax_xml"), _ARRAY),
    "ernie55": (_invokes("ernie:tool_call", "invoke", "minimax_xml", framed=False),),
    "gemma4": (
        Syntax("<|tool_call>", "^call:", "<|tool_call>^call:NAME", "<tool_call|>", "gemma"),
        _ARRAY,
    ),
    "gigachat3": (_ARRAY,),
    "gigachat35": _array_after("<｜GCML｜tool_calls>"),
    "gigachat4": _array_after("<｜GCML｜tool_calls>"),
    "glm": (_GLM_LINES, _ARRAY),
    "glm47": (_GLM,),
    "gpt-oss": _HARMONY,
    "granite_toolcall_parser": (_QWEN_XML,),
    "hermes": (_QWEN,),
    "hunyuan": (_HUNYUAN, _ARRAY),
    "interns1": (Syntax(_INTERN, "^{", _INTERN + '^{"name": "NAME", "KEY":~', "}<|action_end|>"),),
    "iquest_q1": (_name_between("iquest_tool_call", "~"), _ARRAY),
    "k2_horizon": _array_after("<ifm|tool_calls>"),
    "kimi_k2": (_KIMI,),
    "kimi_k3": _KIMI_K3,
    "lfm2": _array_after("<|tool_call_start|>"),
    "ling3": (_GLM, _ARRAY),
    "llama3": (_LLAMA_TAGGED, _LLAMA),
    "mimo": (_QWEN_XML, _ARRAY),
    "minicpm5": (_ARRAY,),
    "minimax-m2": (_invokes("minimax:tool_call", "invoke", "minimax_xml", framed=False), _ARRAY),
    "minimax-m3": (_MINIMAX_M3, _ARRAY),
    "mistral": _MISTRAL,
    "grammar_guard": (_ARRAY,),
    "poolside_v1": (_GLM_LINES, _ARRAY),
    "pythonic": (_ARRAY,),
    "qwen": (_QWEN,),
    "qwen3_coder": (_QWEN_XML,),
    "qwen4": (_QWEN_XML,),
    "spark25": (_GLM,),
    "step3": _array_after("<｜tool_calls_begin｜>"),
    "trinity": (_QWEN,),
    "xing4_0": (_QWEN,),
    "zyphra_xml": (_function_between("zyphra_tool_call"), _ARRAY),
}
"""By a name of SGLang's tool parser. For any other, SGLang writes the grammar and reads calls."""

FRAME_PROSE = {"gpt-oss", "kimi_k3"}
"""These families put free text between markers too. Where it is allowed, SGLang writes their
grammar and reads their calls.
"""
