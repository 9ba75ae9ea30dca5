"""Everything that differs between the supported releases of SGLang."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

# Detected by a module and not by the version, since vendor builds set their own versions.
# Nothing is imported, since `on_import.py` gets here while SGLang is being imported.
_FOLDER = Path(find_spec("sglang").origin).parent  # type: ignore[union-attr, arg-type]
_IS_1_0 = (_FOLDER / "srt/sampling/sampling_pipeline.py").exists()

TESTED = "1.0.1" if _IS_1_0 else "0.5.23"
"""The tested release that this one is taken for."""

_MANAGERS = "sglang.srt.managers"
SCHEDULER = f"{_MANAGERS}.scheduler.Scheduler"
SAMPLING_HOOKS = "grammar_guard.host.sampling_1_0" if _IS_1_0 else "grammar_guard.host.sampling_0_5"
REQ = f"{_MANAGERS}.req.Req" if _IS_1_0 else f"{_MANAGERS}.schedule_batch.Req"
FINISH_REASONS = f"{_MANAGERS}.req_types" if _IS_1_0 else f"{_MANAGERS}.schedule_batch"
HF_LOADERS = "sglang.srt.hf_transformers" if _IS_1_0 else "sglang.srt.utils.hf_transformers_utils"
VERIFIES_OUR_DRAFTS = _IS_1_0
"""Whether NGRAM's worker has the form that GRAMMAR's is derived from."""

PRIVATE_REQUEST_FIELDS = ("_inline_reasoning_open",) if _IS_1_0 else ()
PRIVATE_RESPONSES_FIELDS = ("_tool_adapter_cls",) if _IS_1_0 else ("_translates_tools",)

CAN_SET_ASIDE = _IS_1_0
"""Whether a request that moves to another list loses the tokens of its steps under way."""


def thinking_openers(reasoner: Any) -> tuple[int | None, int | None]:
    """The token that may start a reply's thinking, and the one that may start more of it."""
    if not _IS_1_0:
        return None, None
    return reasoner.think_start_id, reasoner.think_open_id if _is_ergo(reasoner) else None


def forbids_empty_thinking(reasoner: Any) -> bool:
    return _IS_1_0 and _is_ergo(reasoner)


def _is_ergo(reasoner: Any) -> bool:
    from sglang.srt.constrained.reasoner_grammar_backend import ErgoReasonerGrammarObject

    return isinstance(reasoner, ErgoReasonerGrammarObject)


def may_skip_thinking(detector: Any, tokenizer: Any) -> bool:
    from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector

    has_markers = _IS_1_0 and isinstance(detector, BaseReasoningFormatDetector)
    return has_markers and detector.get_optional_think_start_token_id(tokenizer) is not None


def route_cuts_thinking(request: Any) -> bool:
    """Whether the route takes an open block of thinking off the content itself."""
    return _IS_1_0 and bool(request._inline_reasoning_open)


def adapts_tools(serving: Any) -> bool:
    """Whether `/v1/responses` translates this model's tools itself, namespaces among them."""
    if not _IS_1_0:
        return bool(serving._translates_tools)
    return serving._tool_adapter_cls is not None or serving.native_tool_loading


def normalize_tool_schema(schema: Any) -> None:
    """In place, as SGLang does: it rewrites types such as `varchar`, and moves stray `$defs`."""
    from sglang.srt.function_call import utils

    utils.normalize_json_schema_types(schema)
    if _IS_1_0:
        utils.hoist_json_schema_defs(schema)


def batch_groups(manager: Any) -> list[Any]:
    """The groups of ranks whose product runs one batch. Some may be None."""
    return [manager.scheduler.dp_tp_group, manager.grammar_sync_cp_group if _IS_1_0 else None]


def checks_own_stops(req: Any) -> bool:
    """False for beam search and diffusion, whose output does not grow token by token."""
    return req.dllm_config is None and not (_IS_1_0 and req.beam_group is not None)


def enqueue(manager: Any, req: Any) -> None:
    """Puts a request in the grammar queue."""
    if _IS_1_0:
        from sglang.srt.managers.scheduler_components.request_list import move

        move([req], manager.grammar_queue)
    else:
        manager.grammar_queue.append(req)


def dequeue(manager: Any, reqs: list[Any]) -> None:
    """From 1.0 on, the scheduler itself moves the requests that it is handed."""
    if reqs and not _IS_1_0:
        gone = set(reqs)
        manager.grammar_queue = [req for req in manager.grammar_queue if req not in gone]
