"""Every hook into SGLang, with the behaviour that it corrects."""

from __future__ import annotations

from collections.abc import Callable

from grammar_guard.hooks import Hook

SCHEDULER = "sglang.srt.managers.scheduler"
HTTP_SERVER = "sglang.srt.entrypoints.http_server"
_CONTROLLER = "sglang.srt.managers.data_parallel_controller"


def _scheduler() -> list[Hook]:
    from grammar_guard.host import (
        admission,
        agreement,
        finish,
        release,
        replies,
        sampling,
        sessions,
        startup,
        weight_updates,
    )

    manager = "sglang.srt.constrained.grammar_manager.GrammarManager"
    scheduler = f"{SCHEDULER}.Scheduler"
    pipeline = "sglang.srt.managers.scheduler_pp_mixin.SchedulerPPMixin"
    streamer = "sglang.srt.managers.scheduler_components.output_streamer.SchedulerOutputStreamer"
    updater = (
        "sglang.srt.managers.scheduler_components.weight_updater.SchedulerWeightUpdaterManager"
    )
    return [
        Hook(
            f"{manager}.__init__",
            startup.start,
            "A backend is not told of the other ranks, nor made under `skip_tokenizer_init`.",
        ),
        Hook(
            f"{scheduler}.get_init_info",
            startup.get_init_info,
            "`/server_info` does not show whether the guard is active.",
        ),
        Hook(
            "sglang.srt.distributed.parallel_state.init_distributed_environment",
            agreement.announce,
            "A rank cannot tell whether another has the guard.",
        ),
        Hook(
            f"{scheduler}.init_req_max_new_tokens",
            admission.note_token_budget,
            "A prefill server forgets the client's `max_new_tokens`.",
        ),
        Hook(
            f"{scheduler}.validate_dllm_request",
            admission.refuse_under_diffusion,
            "A diffusion language model ignores a constraint.",
        ),
        Hook(
            f"{manager}.process_req_with_grammar",
            admission.admit,
            "A grammar knows nothing of its request's stop ids or `min_new_tokens`.",
        ),
        Hook(
            f"{manager}.get_ready_grammar_requests",
            admission.take_ready,
            "Each step waits 5 ms for a pending compile, which cannot be cancelled.",
        ),
        *release.mask_hooks(),
        Hook(
            "sglang.srt.layers.sampler.Sampler.__call__",
            sampling.screen_sampler,
            "One row with a NaN or no finite logit makes the sampler raise for the whole batch.",
        ),
        Hook(
            "sglang.srt.model_executor.model_runner.ModelRunner.sample",
            sampling.conclude_decode,
            "Under overlap a bad id reaches the embedding before the scheduler has seen it.",
        ),
        Hook(
            f"{scheduler}.run_batch",
            sampling.run_batch,
            "A step's result has no place for the faults of its rows.",
        ),
        Hook(
            f"{pipeline}._pp_prepare_tensor_dict",
            sampling.send_faults,
            "Only tokens travel from the last pipeline stage to the others.",
        ),
        Hook(
            f"{pipeline}._pp_prep_batch_result",
            sampling.receive_faults,
            "The other stages do not read the faults that the last one sends.",
        ),
        Hook(
            f"{scheduler}.process_batch_result",
            finish.process_batch_result,
            "A step's faults have to reach the requests that it commits.",
        ),
        Hook(
            f"{release.REQ}.update_finish_state",
            finish.update_finish_state,
            "Stops are taken without asking the grammar, and a bad id is reported as a stop.",
        ),
        Hook(
            f"{release.REQ}.reset_for_retract",
            finish.reset_for_retract,
            "Retraction drops an `input_embeds` request's output, but not its grammar's state.",
        ),
        Hook(
            "sglang.srt.session.session_controller.Session.create_req",
            sessions.create_req,
            "A streaming session keeps a turn that failed its final check.",
        ),
        Hook(
            f"{scheduler}.is_fully_idle",
            weight_updates.is_fully_idle,
            "In a pause, a request in the grammar queue makes a flush fail.",
        ),
        *(
            Hook(
                f"{updater}.{name}",
                weight_updates.keep_grammars,
                "A weight update empties the cache of compiled grammars.",
            )
            for name in ("flush_cache_after_weight_update", "release_memory_occupation")
        ),
        Hook(
            f"{streamer}.stream_output",
            replies.stream_output,
            "`stop` is sent with no final check, and text is sent that a stop would trim.",
        ),
        Hook(
            f"{scheduler}.process_input_requests",
            replies.send_checked,
            "Replies whose final check is done are sent on each turn of the loop.",
        ),
        Hook(
            f"{scheduler}.maybe_sleep_on_idle",
            replies.stay_awake,
            "An idle scheduler would sleep for a second on a reply that awaits its check.",
        ),
    ]


def _data_parallel() -> list[Hook]:
    from grammar_guard.host import startup

    return [
        Hook(
            f"{_CONTROLLER}.DataParallelController.get_init_info",
            startup.pass_on_init_info,
            "Only the keys that it knows travel from the schedulers to `/server_info`.",
        )
    ]


def _detokenizer() -> list[Hook]:
    from grammar_guard.host import detokenizer

    return [
        Hook(
            "sglang.srt.managers.detokenizer_manager.DetokenizerManager.trim_matched_stop",
            detokenizer.trim_matched_stop,
            "A reply is cut at a stop string's first occurrence, even one that was passed over.",
        )
    ]


def _openai() -> list[Hook]:
    from grammar_guard.api import routes

    return [
        Hook(
            "sglang.srt.entrypoints.openai.serving_base.OpenAIServingBase.handle_request",
            routes.handle_request,
            "Other servers' constraint fields are ignored, and a flat schema is edited.",
        )
    ]


def _http() -> list[Hook]:
    from grammar_guard.api import errors, ollama, routes

    entrypoints = "sglang.srt.entrypoints"
    return [
        Hook(
            f"{entrypoints}.http_server.ORJSONRoute.handle",
            errors.handle,
            "An error has no field for its cause, and does not say whether to try again.",
        ),
        Hook(
            f"{entrypoints}.openai.serving_responses.OpenAIServingResponses.create_responses",
            routes.create_responses,
            "Every constraint field but `text.format` is ignored.",
        ),
        Hook(
            f"{entrypoints}.anthropic.serving.AnthropicServing.handle_messages",
            routes.handle_messages,
            "`output_format` is ignored.",
        ),
        *(
            Hook(
                f"{entrypoints}.ollama.serving.OllamaServing.{name}",
                ollama.handle,
                "`format` is ignored, and every ending is reported as `stop`.",
            )
            for name in ("handle_chat", "handle_generate")
        ),
    ]


def tools() -> list[Hook]:
    from grammar_guard.api import parsers, turn
    from grammar_guard.api.tools import check, constraint, request, schemas

    srt = "sglang.srt"
    chat = f"{srt}.entrypoints.openai.serving_chat.OpenAIServingChat"
    responses = f"{srt}.entrypoints.openai.serving_responses.OpenAIServingResponses"
    return [
        Hook(
            f"{srt}.entrypoints.http_server.ORJSONRequest.json",
            request.read_body,
            "`allowed_tools` fails validation, and a long integer in a tool is rounded.",
        ),
        Hook(
            f"{srt}.entrypoints.openai.protocol.ResponsesResponse.from_request",
            request.echo_tools,
            "A reply cannot repeat a tool's long integer.",
        ),
        Hook(
            f"{chat}.__init__",
            turn.start_serving,
            "Without a tool parser, a forced call is returned as content.",
        ),
        Hook(
            f"{chat}._generate_chat_stream",
            turn.stream_chat,
            "With any tool parser, a plain stream has extra chunks for logprobs.",
        ),
        Hook(
            f"{chat}._validate_request",
            schemas.validate_request,
            "A tool's schema is refused for what works in `response_format`.",
        ),
        *(
            Hook(target, turn.list_tools, "A tool parser is told of the tools, not of the request.")
            for target in (f"{chat}._effective_tools", f"{responses}._response_tools_to_chat_tools")
        ),
        Hook(
            f"{responses}._make_request_with_harmony",
            request.refuse_strict_under_harmony,
            "`strict` is ignored for gpt-oss.",
        ),
        *(
            Hook(
                f"{srt}.entrypoints.openai.protocol.{name}.to_sampling_params",
                constraint.to_sampling_params,
                "The tool grammar ignores the choice, and `response_format` replaces it.",
            )
            for name in ("ChatCompletionRequest", "ResponsesRequest")
        ),
        Hook(
            f"{srt}.function_call.function_call_parser.FunctionCallParser.__init__",
            parsers.make_tool_parser,
            "A parser changes values, and finds calls inside strings.",
        ),
        Hook(
            f"{srt}.parser.reasoning_parser.ReasoningParser.__init__",
            parsers.make_reasoning_parser,
            "A parser cuts a constrained answer at a marker inside it.",
        ),
        Hook(
            f"{srt}.managers.tokenizer_manager.TokenizerManager.generate_request",
            check.generate_request,
            "Nothing checks what the parsers make of a reply.",
        ),
    ]


def _tokenizer_manager() -> list[Hook]:
    from grammar_guard.api import errors, note_board, peer, sampling_params

    manager = "sglang.srt.managers.tokenizer_manager.TokenizerManager"
    return [
        Hook(
            "sglang.srt.managers.io_struct.GenerateReqInput.normalize_batch_and_arguments",
            sampling_params.normalize,
            "A constraint that is not a string reaches the scheduler.",
        ),
        Hook(
            f"{manager}._handle_abort_finish_reason",
            errors.note_abort,
            "Only an error's message and status are passed on.",
        ),
        Hook(
            f"{manager}._handle_abort_finish_reason",  # Second, so that it runs first.
            peer.share_failure,
            "Under disaggregation, one side's error never reaches the other.",
        ),
        Hook(
            f"{manager}._wait_one_response",
            peer.watch_room,
            "Under disaggregation, a request waits five minutes for a side that has refused it.",
        ),
        Hook(
            "sglang.srt.disaggregation.common.conn.CommonKVBootstrapServer._setup_routes",
            note_board.add_route,
            "The two sides have no place to say that they have given up.",
        ),
        Hook(
            f"{manager}._collect_batch_responses",
            errors.collect_batch,
            "A batch's error does not say which item failed.",
        ),
    ]


def _frontend() -> list[Hook]:
    from grammar_guard.api import frontend
    from grammar_guard.host import launch

    endpoint = "sglang.lang.backend.runtime_endpoint"
    return [
        Hook(
            f"{endpoint}.RuntimeEndpoint.generate_stream",
            frontend.generate_stream,
            "A streamed `gen` that failed is taken for a result.",
        ),
        Hook(
            f"{endpoint}.Runtime.__init__",
            launch.load_plugins_first,
            "The server's flags are resolved before any plugin is loaded.",
        ),
    ]


def _http_worker() -> list[Hook]:
    from grammar_guard.host import launch

    return [
        Hook(
            "sglang.srt.entrypoints.http_server.init_multi_tokenizer",
            launch.load_plugins_first,
            "On 0.5.23, the HTTP workers of `--tokenizer-worker-num` load no plugins.",
        )
    ]


def _engine() -> list[Hook]:
    from grammar_guard.host import launch

    return [
        Hook(
            "sglang.srt.entrypoints.engine.Engine._launch_subprocesses",
            launch.refuse_unguarded,
            "Ray's scheduler actors load no plugins, and MLX's worker samples by itself.",
        ),
        Hook(
            "sglang.srt.entrypoints.engine._wait_for_scheduler_ready",
            launch.check_schedulers,
            "Schedulers that lack the guard, or whose settings differ, report that they are ready.",
        ),
    ]


BY_PROCESS: dict[str, Callable[[], list[Hook]]] = {
    SCHEDULER: _scheduler,
    _CONTROLLER: _data_parallel,
    "sglang.srt.managers.detokenizer_manager": _detokenizer,
    "sglang.srt.entrypoints.openai.serving_base": _openai,
    HTTP_SERVER: lambda: [*_http(), *tools()],
    "sglang.srt.managers.tokenizer_manager": _tokenizer_manager,
    "sglang.srt.entrypoints.engine": _engine,
}
"""By the module whose presence shows that a process needs them."""

ON_IMPORT: dict[str, Callable[[], list[Hook]]] = {
    "sglang.lang.backend.runtime_endpoint": _frontend,
    HTTP_SERVER: _http_worker,
}
"""Those that are needed before SGLang has loaded any plugin. `on_import.py` applies them."""
