"""From a request's arrival to its place in the waiting queue."""

from __future__ import annotations

import copy
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait
from importlib.metadata import version
from typing import Any

from sglang.srt.runtime_context import get_observability

import grammar_guard_kernel as kernel
from grammar_guard.errors import GuardError
from grammar_guard.host import release, runtime
from grammar_guard.host.finish import refuse
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.host.ranks import Ranks
from grammar_guard.host.reasoning import Answer, ReasoningMatcher
from grammar_guard.host.runtime import Runtime, logger
from grammar_guard.matcher.protocol import Matcher
from grammar_guard.metrics import Metrics
from grammar_guard.request.closers import ClosingMatcher, find_closers
from grammar_guard.request.ending import EndRules
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.stops import StopScanner
from grammar_guard.sandbox.cache import Entry, Verdict, merge_verdicts
from grammar_guard.sandbox.compiler import Prepared

_IDLE_WAIT_SECONDS = 0.002
_HOTTEST = 1e30


def start(original: Callable[..., None], manager: Any, scheduler: Any) -> None:
    original(manager, scheduler)
    state = runtime.active
    groups = (scheduler.dp_tp_group, getattr(manager, "grammar_sync_cp_group", None))
    ranks = Ranks(groups, manager.pp_size)
    reports = ranks.leads and manager.pp_rank == 0
    if state is None:
        if reports:
            logger.warning("Grammar Guard is not active: the grammar backend is not xgrammar")
        return
    state.ranks, state.reports = ranks, reports
    state.metrics = Metrics(enabled=ranks.leads and get_observability().enable_metrics)
    state.has_detokenizer = getattr(scheduler, "rust_server", None) is None
    kernel.warm(scheduler.device, state.vocab.size)
    if reports:
        logger.info(
            "Grammar Guard %s is active as backend xgrammar, with kernel %s",
            version("sglang-grammar-guard"),
            kernel.kernel_name(scheduler.device),
        )


def admit(original: Callable[..., bool], manager: Any, req: Any) -> bool:
    """Returns whether the request has to wait for its grammar."""
    queued = original(manager, req)
    state = runtime.active
    if state is None:
        return queued
    # Above float32's range a temperature is infinite, and a masked logit divided by it is NaN.
    req.sampling_params.temperature = min(req.sampling_params.temperature, _HOTTEST)
    if req.grammar is None:
        return queued
    answer = _answer_of(req)
    if answer is None:
        wrap = req.grammar
        guard = GuardedMatcher(
            lambda: ReasoningMatcher(wrap, state.vocab, frozenset()),
            EndRules(state.vocab),
            state.settings,
        )
        req.grammar = RequestGrammar(guard, None)
        return False
    entry = state.cache.look_up(answer.constraint)
    if state.reports:
        (state.metrics.cache_misses if entry is None else state.metrics.cache_hits).inc()
    if entry is None:
        release.enqueue(manager, req)
        return True
    _bind(state, req, answer, entry)
    return False


def take_ready(original: Callable[..., list[Any]], manager: Any) -> list[Any]:
    """The queued requests that are ready, refused or aborted; the same ones on every rank."""
    state = runtime.active
    if state is None:
        return original(manager)
    queue = [(req, _answer_of(req)) for req in manager.grammar_queue]
    state.cache.keep_only({answer.constraint for _, answer in queue if answer is not None})
    settled = state.cache.settle(_agree(state, manager))
    if settled and state.reports:
        state.metrics.cache_bytes.set(state.cache.size_bytes)
        for entry in settled.values():
            if isinstance(done := entry.prepared, Prepared):
                state.metrics.compile_seconds.labels(done.engine).observe(done.seconds)
    ready = []
    for req, answer in queue:
        if answer is None:
            ready.append(req)
        elif answer.constraint in settled:
            _bind(state, req, answer, settled[answer.constraint])
            ready.append(req)
    release.dequeue(manager, ready)
    return ready


def _agree(state: Runtime, manager: Any) -> dict[int, Verdict]:
    verdicts: dict[int, Verdict] = {}
    if manager.pp_rank == 0:
        scheduler = manager.scheduler
        busy = scheduler.last_batch or scheduler.waiting_queue or scheduler.running_batch.reqs
        if not busy and manager.pp_size == 1:
            # With nothing to run, the loop would only spin against the compile.
            wait(state.cache.pending.values(), _IDLE_WAIT_SECONDS, FIRST_COMPLETED)
        verdicts = state.ranks.combine(state.cache.local_verdicts(), merge_verdicts)
    # As in stock SGLang, the first pipeline stage decides for the others.
    return manager._pp_sync_ready_failed(verdicts, None)[0]


def _answer_of(req: Any) -> Answer | None:
    """None also once the request has been aborted."""
    grammar = None if req.finished() else req.grammar
    return grammar if isinstance(grammar, Answer) else getattr(grammar, "grammar", None)


def _bind(state: Runtime, req: Any, answer: Answer, entry: Entry) -> None:
    constraint, prepared, wrap = answer.constraint, entry.prepared, req.grammar
    if entry.refusal is not None:
        refuse(state, req, constraint, entry.refusal)
        return
    params = req.sampling_params = copy.copy(req.sampling_params)  # A batch may share one.
    named = prepared.named_tokens if isinstance(prepared, Prepared) else frozenset()
    closers = find_closers(state.vocab, constraint.text)
    ends = EndRules(
        state.vocab,
        {*state.vocab.end_ids, *(req.eos_token_ids or ()), *(params.stop_token_ids or ())},
        named_tokens=named,
        closers=closers,
        min_tokens=params.min_new_tokens,
        ignore_eos=params.ignore_eos,
        keep_stop=params.no_stop_trim,
    )

    def open_matcher() -> Matcher:
        if not isinstance(prepared, Prepared):
            raise GuardError(*prepared.args)  # type: ignore[union-attr]
        matcher = answer.bind(prepared.compiled).matcher
        if wrap is not answer:
            matcher = ReasoningMatcher(wrap, state.vocab, ends.ids - ends.textual)
        return ClosingMatcher(matcher, state.vocab, closers) if closers else matcher

    stops = None
    if params.stop_strs or params.stop_regex_strs:
        stops = StopScanner(
            state.vocab,
            params.stop_strs,
            params.stop_regex_strs,
            regex_window=params.stop_regex_max_len + 1,
            keep_stop=params.no_stop_trim,
        )
    req.grammar = RequestGrammar(
        GuardedMatcher(open_matcher, ends, state.settings),
        constraint,
        stops=stops,
        check=prepared.check if isinstance(prepared, Prepared) else None,
        hides_end=bool(named or closers) and params.skip_special_tokens and params.no_stop_trim,
    )
    # The mask holds the end back now. SGLang's penalty would do so even when nothing else is left.
    params.min_new_tokens = 0
    if named or closers:  # The text has to spell those tokens, with nothing put between.
        params.skip_special_tokens = params.spaces_between_special_tokens = False
    if state.reports and isinstance(prepared, Prepared):
        state.metrics.requests.labels(constraint.kind, prepared.engine).inc()
