"""Which of our modules hook SGLang in which process, and which private names of SGLang we use."""

from __future__ import annotations

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable
from typing import Any

from grammar_guard.hooks import Hook, HookError, declared_in
from grammar_guard.host import launch, release

SCHEDULER = "sglang.srt.managers.scheduler"
HTTP_SERVER = "sglang.srt.entrypoints.http_server"
_FRONTEND = "sglang.lang.backend.runtime_endpoint"


def _ours(package: str, names: str) -> list[str]:
    return [f"grammar_guard.{package}.{name}" for name in names.split()]


TOOLS = _ours(
    "api", "body routes responses parsers tools.request tools.schemas tools.constraint tools.check"
)

BY_PROCESS: dict[str, list[str]] = {
    SCHEDULER: [
        *_ours("host", "manager startup agreement admission sampling finish replies"),
        *_ours("host", "sessions weight_updates"),
        release.SAMPLING_HOOKS,
        *_ours("host", "draft_hooks draft_head" if release.VERIFIES_OUR_DRAFTS else ""),
    ],
    "sglang.srt.managers.detokenizer_manager": _ours("host", "detokenizer"),
    "sglang.srt.entrypoints.engine": [
        *_ours("host", "launch"),
        # `peer` has to see an abort before `errors` raises it, so it comes later.
        *_ours("api", "ollama sampling_params errors peer note_board outgoing"),
        *TOOLS,
        *_ours("api", "report"),  # Last, since it needs the calls that the others read.
    ],
}
"""By the module of SGLang whose presence shows that a process needs them."""

ON_IMPORT: dict[str, Callable[[], list[Hook]]] = {
    _FRONTEND: lambda: [
        *declared_in("grammar_guard.api.frontend"),
        Hook(f"{_FRONTEND}.Runtime.__init__", launch.load_plugins_first),
    ],
    HTTP_SERVER: lambda: [Hook(f"{HTTP_SERVER}.init_multi_tokenizer", launch.load_plugins_first)],
}
"""Those that are needed before SGLang has loaded any plugin. `on_import.py` applies them."""

_REQUEST_FIELDS = (
    "_response_parser_grammar_start",
    "_response_parser_json_response_format",
    "_response_parser_prefix",
    "_response_parser_tool_grammar",
    *release.PRIVATE_REQUEST_FIELDS,
)
PRIVATE_NAMES: dict[str, tuple[str, ...]] = {
    "constrained.base_grammar_backend:BaseGrammarBackend": ("_init_value_dispatch",),
    "constrained.grammar_manager:GrammarManager": (
        "_enable_strict_thinking",
        "_pp_sync_ready_failed",
    ),
    "constrained.reasoner_grammar_backend:ReasonerGrammarBackend": (
        "_init_value_dispatch",
        "_make_grammar_object",
    ),
    "entrypoints.anthropic.serving:AnthropicServing": ("_error_response",),
    "entrypoints.openai.protocol:ChatCompletionRequest": _REQUEST_FIELDS,
    "entrypoints.openai.protocol:ResponsesRequest": (*_REQUEST_FIELDS, "_tool_state"),
    "entrypoints.openai.serving_chat:OpenAIServingChat": (
        "_answer_started",
        "_convert_to_internal_request",
        "_effective_tools",
        "_encoding_output",
        "_process_tool_calls",
        "_reasoning_detector",
        "_settle_response_template_stop",
    ),
    "entrypoints.openai.serving_responses:OpenAIServingResponses": release.PRIVATE_RESPONSES_FIELDS,
    "managers.data_parallel_controller:DataParallelController": ("_scheduler_init_infos",),
    "parser.reasoning_parser:BaseReasoningFormatDetector": (
        "_force_nonempty_content",
        "_in_reasoning",
    ),
    "plugins:": ("_get_excluded_dists",),
    "session.session_controller:Session": ("_inflight",),
}
"""What we read, set or override without a hook, by its owner below `sglang.srt`."""
if release.VERIFIES_OUR_DRAFTS:
    PRIVATE_NAMES["speculative.ngram_worker:"] = ("USE_FULL_MASK",)
    PRIVATE_NAMES["speculative.ngram_worker:NGRAMWorker"] = (
        "_prepare_draft_tokens",
        "_prepare_for_speculative_decoding",
        "_prev_decode_rids",
        "_target_worker",
        "_update_ngram_corpus",
    )


def check_private_names() -> None:
    """Raises `HookError` for those that are gone from a module that this process has imported."""
    missing = [
        f"sglang.srt.{owner.replace(':', '.').rstrip('.')}.{name}"
        for owner, names in PRIVATE_NAMES.items()
        if f"sglang.srt.{owner.partition(':')[0]}" in sys.modules
        for name in names
        if not _has(pkgutil.resolve_name(f"sglang.srt.{owner}"), name)
    ]
    if missing:
        raise HookError(f"SGLang no longer has {', '.join(missing)}")


def _has(owner: Any, name: str) -> bool:
    """An instance's attribute shows only in the source of its class."""
    if hasattr(owner, name):
        return True
    homes = {each.__module__ for each in getattr(owner, "__mro__", ())}
    sources = (inspect.getsource(sys.modules[home]) for home in homes if home.startswith("sglang"))
    return any(re.search(rf"\bself\.{name}(: .*)? = ", source) for source in sources)
