"""How each model family writes its tool calls. The grammar and the reader both follow this table.

Markers are templates. `NAME` stands for the tool's name, `INDEX` for a number, `KEY` for
`arguments` or `parameters`, and `~` for the syntax's optional whitespace.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

NAME = "NAME"
NAME_ENDS = r'\n"<>{\[\\'
"""As in a regex's class, the characters that may follow a tool's name, and so cannot be in one."""
_PLACEHOLDER = re.compile("(NAME|INDEX|KEY|~)")
_INDENTATION = "[ \t\n]{0,12}"


@dataclass(frozen=True)
class Syntax:
    """A *call* is `begin`, the arguments in `style`, and `end`.

    A *block* is `opening`, calls with `separator` between them, and `closing`. Without an opening,
    each call is a block.
    """

    trigger: str | None
    """The start of a block that, in free text, commits the model to a call. None: never there."""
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

    def parts(self, template: str) -> list[tuple[str, str]]:
        """A template as pairs of a kind (`text`, `regex` or `name`) and a value."""
        kinds = {
            NAME: ("name", ""),
            "INDEX": ("regex", "[0-9]{1,6}"),
            "KEY": ("regex", "(?:arguments|parameters)"),
            "~": ("regex", self.gap),
        }
        return [kinds.get(part, ("text", part)) for part in _PLACEHOLDER.split(template) if part]


_JSON_CALL = '{"name":~"NAME",~"arguments":~'
_ARRAY = Syntax(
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
    return _ARRAY, replace(_ARRAY, opening=f"{marker}~[~")


def _between(tag: str, begin: str, end: str, style: str = "json") -> Syntax:
    return Syntax(f"<{tag}>", f"<{tag}>{begin}", f"{end}</{tag}>", style)


def _invokes(tag: str, invoke: str, style: str) -> Syntax:
    begin, end = f'<{invoke} name="NAME">~', f"~</{invoke}>\n"
    return Syntax(f"<{tag}>", begin, end, style, f"<{tag}>\n", closing=f"</{tag}>")


def _deepseek(begin: str, end: str, separator: str) -> Syntax:
    opening, closing = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
    begin, end = f"<｜tool▁call▁begin｜>{begin}", f"{end}<｜tool▁call▁end｜>"
    return Syntax(opening, begin, end, "json", opening, separator, closing)


def _json_list(opening: str, closing: str, begin: str) -> Syntax:
    return Syntax(opening, begin, "}", "json", f"{opening}[", ",~", f"]{closing}")


_QWEN = _between("tool_call", f"\n{_JSON_CALL}", "}\n")
_HERMES = _between("tool_call", f"~{_JSON_CALL}", "}~")
_LLAMA = Syntax('{"name": "NAME"', '{"name": "NAME", "KEY":~', "}")
_LLAMA_TAGGED = Syntax(
    "<|python_tag|>", '{"name":~"NAME",~"KEY":~', "}", opening="<|python_tag|>", separator=";~"
)
_MISTRAL = replace(_json_list("[TOOL_CALLS]", "", _JSON_CALL), opening="[TOOL_CALLS]~[")
_INTERN = "<|action_start|> <|plugin|>"
_COHERE = replace(
    _json_list(
        "<|START_ACTION|>",
        "<|END_ACTION|>",
        '{"tool_call_id": "INDEX", "tool_name": "NAME", "parameters":~',
    ),
    opening="<|START_ACTION|>[~",
    closing="~]<|END_ACTION|>",
    gap=_INDENTATION,
)
_KIMI = Syntax(
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>functions.NAME:INDEX<|tool_call_argument_begin|>",
    "<|tool_call_end|>",
    opening="<|tool_calls_section_begin|>",
    closing="<|tool_calls_section_end|>",
)
_QWEN_XML = replace(
    _between("tool_call", "\n<function=NAME>~", "~</function>\n", "qwen_xml"),
    trigger="<tool_call>\n<function=",
)
_GLM = _between("tool_call", "NAME~", "~", "glm_xml")
_GLM_LINES = _between("tool_call", "NAME\n", "~", "glm_xml")
_HUNYUAN = replace(
    _between("tool_call", "NAME<tool_sep>~", "~", "glm_xml"),
    trigger="<tool_calls>",
    opening="<tool_calls>~",
    separator="~",
    closing="~</tool_calls>",
)
_M3 = "]<]minimax[>["
_MINIMAX_M3 = Syntax(
    f"{_M3}<tool_call>",
    f'{_M3}<invoke name="NAME">',
    f"{_M3}</invoke>\n",
    "minimax_m3_xml",
    opening=f"{_M3}<tool_call>\n",
    closing=f"{_M3}</tool_call>",
)
_HARMONY = tuple(
    Syntax(None, start + begin, "<|call|>", before_answer=f"{start}<|channel|>final<|message|>")
    for start in ("<|start|>assistant", "")
    for begin in (
        "<|channel|>commentary to=functions.NAME~<|constrain|>json<|message|>",
        " to=functions.NAME<|channel|>commentary <|constrain|>json<|message|>",
    )
)
_KIMI_K3 = tuple(
    Syntax(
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
    "deepseekv4": (_invokes("｜DSML｜tool_calls", "｜DSML｜invoke", "deepseek_xml"),),
    "deepseekv41": (_invokes("｜DSML｜ calls", "｜DSML｜ invoke", "deepseek_v4_1_xml"),),
    "dots": (_invokes("dots_function_call", "invoke", "minimax_xml"), _ARRAY),
    "ernie55": (_invokes("ernie:tool_call", "invoke", "minimax_xml"),),
    "gemma4": (
        Syntax("<|tool_call>", "<|tool_call>call:NAME", "<tool_call|>", "gemma"),
        _ARRAY,
    ),
    "gigachat3": (_ARRAY,),
    "gigachat35": _array_after("<｜GCML｜tool_calls>"),
    "gigachat4": _array_after("<｜GCML｜tool_calls>"),
    "glm": (_GLM_LINES, _ARRAY),
    "glm47": (_GLM,),
    "gpt-oss": _HARMONY,
    "granite_toolcall_parser": (_QWEN_XML,),
    "hermes": (_HERMES,),
    "hunyuan": (_HUNYUAN, _ARRAY),
    "interns1": (Syntax(_INTERN, _INTERN + '\n{"name": "NAME", "KEY":~', "}<|action_end|>"),),
    "iquest_q1": (_between("iquest_tool_call", "NAME~", "~", "glm_xml"), _ARRAY),
    "k2_horizon": _array_after("<ifm|tool_calls>"),
    "kimi_k2": (_KIMI,),
    "kimi_k3": _KIMI_K3,
    "lfm2": _array_after("<|tool_call_start|>"),
    "ling3": (_GLM, _ARRAY),
    "llama3": (_LLAMA_TAGGED, _LLAMA),
    "mimo": (
        _between("tool_call", "~<function=NAME>~", "~</function>~", "qwen_xml"),
        _ARRAY,
    ),
    "minicpm5": (_ARRAY,),
    "minimax-m2": (_invokes("minimax:tool_call", "invoke", "minimax_xml"), _ARRAY),
    "minimax-m3": (_MINIMAX_M3, _ARRAY),
    "mistral": (_MISTRAL, Syntax("[TOOL_CALLS]", "[TOOL_CALLS]NAME[ARGS]", "")),
    "grammar_guard": (_ARRAY,),
    "poolside_v1": (_GLM_LINES, _ARRAY),
    "pythonic": (_ARRAY,),
    "qwen": (_QWEN,),
    "qwen3_coder": (_QWEN_XML,),
    "qwen4": (_QWEN_XML,),
    "spark25": (_GLM,),
    "step3": _array_after("<｜tool_calls_begin｜>"),
    "trinity": (_QWEN,),
    "xing4_0": (_HERMES,),
    "zyphra_xml": (
        _between("zyphra_tool_call", "~<function=NAME>~", "~</function>~", "qwen_xml"),
        _ARRAY,
    ),
}
"""By a name of SGLang's tool parser. For any other, SGLang writes the grammar and reads calls."""

FRAME_PROSE = {"gpt-oss", "kimi_k3"}
"""These families put free text between markers too. Where it is allowed, SGLang writes their
grammar and reads their calls.
"""
