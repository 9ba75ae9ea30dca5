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
    "Apertus2509Detector": (_json_list("<|tools_prefix|>", "<|tools_suffix|>", '{"NAME":~'),),
    "CohereCommand4Detector": (_COHERE, _ARRAY),
    "DeepSeekV3Detector": (_deepseek("function<｜tool▁sep｜>NAME\n```json\n", "\n```", "~"),),
    "DeepSeekV31Detector": (_deepseek("NAME<｜tool▁sep｜>", "", ""),),
    "DeepSeekV32Detector": (_invokes("｜DSML｜function_calls", "｜DSML｜invoke", "deepseek_xml"),),
    "DeepSeekV4Detector": (_invokes("｜DSML｜tool_calls", "｜DSML｜invoke", "deepseek_xml"),),
    "DeepSeekV41Detector": (_invokes("｜DSML｜ calls", "｜DSML｜ invoke", "deepseek_v4_1_xml"),),
    "DotsToolDetector": (_invokes("dots_function_call", "invoke", "minimax_xml"), _ARRAY),
    "Ernie5_5Detector": (_invokes("ernie:tool_call", "invoke", "minimax_xml"),),
    "Gemma4Detector": (
        Syntax("<|tool_call>", "<|tool_call>call:NAME", "<tool_call|>", "gemma"),
        _ARRAY,
    ),
    "GigaChat3Detector": (_ARRAY,),
    "GigaChat35Detector": _array_after("<｜GCML｜tool_calls>"),
    "GigaChat4Detector": _array_after("<｜GCML｜tool_calls>"),
    "Glm4MoeDetector": (_GLM_LINES, _ARRAY),
    "Glm47MoeDetector": (_GLM,),
    "GptOssDetector": _HARMONY,
    "GraniteToolCallDetector": (_QWEN_XML,),
    "HermesDetector": (_HERMES,),
    "HunyuanDetector": (_HUNYUAN, _ARRAY),
    "InternlmDetector": (
        Syntax(_INTERN, _INTERN + '\n{"name": "NAME", "KEY":~', "}<|action_end|>"),
    ),
    "IQuestQ1Detector": (_between("iquest_tool_call", "NAME~", "~", "glm_xml"), _ARRAY),
    "K2V3Detector": _array_after("<ifm|tool_calls>"),
    "KimiK2Detector": (_KIMI,),
    "KimiK3Detector": _KIMI_K3,
    "Lfm2Detector": _array_after("<|tool_call_start|>"),
    "Ling3Detector": (_GLM, _ARRAY),
    "Llama32Detector": (_LLAMA_TAGGED, _LLAMA),
    "MiMoDetector": (
        _between("tool_call", "~<function=NAME>~", "~</function>~", "qwen_xml"),
        _ARRAY,
    ),
    "MiniCPM5Detector": (_ARRAY,),
    "MinimaxM2Detector": (_invokes("minimax:tool_call", "invoke", "minimax_xml"), _ARRAY),
    "MinimaxM3Detector": (_MINIMAX_M3, _ARRAY),
    "MistralDetector": (_MISTRAL, Syntax("[TOOL_CALLS]", "[TOOL_CALLS]NAME[ARGS]", "")),
    "NoToolParser": (_ARRAY,),
    "PoolsideV1Detector": (_GLM_LINES, _ARRAY),
    "PythonicDetector": (_ARRAY,),
    "Qwen25Detector": (_QWEN,),
    "Qwen3CoderDetector": (_QWEN_XML,),
    "Qwen4Detector": (_QWEN_XML,),
    "Spark25Detector": (_GLM,),
    "Step3Detector": _array_after("<｜tool_calls_begin｜>"),
    "TrinityDetector": (_QWEN,),
    "Xing4_0Detector": (_HERMES,),
    "ZyphraXmlDetector": (
        _between("zyphra_tool_call", "~<function=NAME>~", "~</function>~", "qwen_xml"),
        _ARRAY,
    ),
}
"""By the class of SGLang's detector. For any other, SGLang writes the grammar and reads calls."""

FRAME_PROSE = {"GptOssDetector", "KimiK3Detector"}
"""These families put free text between markers too. Where it is allowed, SGLang writes their
grammar and reads their calls.
"""
