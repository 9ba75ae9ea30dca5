"""From a request's arrival to its place in the waiting queue."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from itertools import islice
from typing import Any, get_args

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint, Kind
from grammar_guard.errors import Cause, GuardError, as_guard_error
from grammar_guard.host import release, runtime
from grammar_guard.host.finish import refuse
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.host.reasoning import Answer, reasoning_matcher
from grammar_guard.host.runtime import Runtime
from grammar_guard.matcher.protocol import Matcher
from grammar_guard.request.beginning import Beginning
from grammar_guard.request.closers import ClosingMatcher, find_closers
from grammar_guard.request.closing import BudgetedMatcher
from grammar_guard.request.ending import EndRules
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.stops import StopScanner, compile_stop
from grammar_guard.sandbox.cache import Entry, Verdict, merge_verdicts
from grammar_guard.sandbox.compiler import Prepared

_TOKEN_BUDGET = "grammar_guard_token_budget"


def admit(original: Callable[..., bool], manager: Any, req: Any) -> bool:
    """Returns whether the request has to wait for its grammar."""
    state = runtime.active
    if state is not None:
        with _refusing_on_error(state, req):
            return _admit(state, original, manager, req)
    elif runtime.unavailable is not None and _kind_of(req):
        refuse(None, req, None, runtime.unavailable)
    else:
        return original(manager, req)
    return False


def note_token_budget(original: Callable[..., None], scheduler: Any, req: Any) -> None:
    """A prefill server lowers `max_new_tokens` to 1, but its token starts a longer reply."""
    asked = req.sampling_params.max_new_tokens
    original(scheduler, req)
    if scheduler.disaggregation_mode.value == "prefill":
        room = scheduler.max_req_len - len(req.origin_input_ids)
        bounds = (asked, room, max(scheduler.max_new_tokens_limit or 0, 0) or None)
        setattr(req, _TOKEN_BUDGET, max(min(n for n in bounds if n is not None), 0))


def refuse_under_diffusion(original: Callable[..., Any], scheduler: Any, req: Any) -> str | None:
    """Returns the message of a refusal, if there is one."""
    state, kind = runtime.active, _kind_of(req)
    if state is None or scheduler.dllm_config is None or kind is None:
        return original(scheduler, req)
    detail = "a diffusion language model does not sample token by token, so it cannot be masked"
    return state.report(req.rid, Constraint(kind, ""), GuardError(Cause.UNSUPPORTED, detail))


def take_ready(original: Callable[..., list[Any]], manager: Any) -> list[Any]:
    """The queued requests that are ready, refused or aborted; the same ones on every rank.

    This runs in each step with a queue of any length, so it does little for those still waiting.
    """
    state = runtime.active
    if state is None:
        return original(manager)
    queue = list(manager.grammar_queue)
    ready = [req for req in queue if req.grammar is None]  # An abort clears it.
    if ready:
        state.cache.keep_only({answer.constraint for answer in map(_answer_of, queue) if answer})
    settled = state.cache.settle(_agree(state, manager))
    if settled and state.reports:
        state.metrics.cache_bytes.set(state.cache.size_bytes)
        for entry in settled.values():
            if isinstance(done := entry.prepared, Prepared):
                state.metrics.compile_seconds.labels(done.engine).observe(done.seconds)
    entries = {(constraint.kind, constraint.text): entry for constraint, entry in settled.items()}
    for req in [req for req in queue if req.grammar_key in entries] if entries else ():
        if (answer := _answer_of(req)) is not None:
            ready.append(req)
            with _refusing_on_error(state, req):
                _bind(state, req, answer, entries[req.grammar_key])
    release.dequeue(manager, ready)
    return ready


@contextlib.contextmanager
def _refusing_on_error(state: Runtime, req: Any) -> Iterator[None]:
    """What raises here follows from the request, so every rank refuses it alike."""
    try:
        yield
    except Exception as error:
        answer = _answer_of(req)
        refuse(state, req, answer.constraint if answer else None, as_guard_error(error))


def _admit(state: Runtime, original: Callable[..., bool], manager: Any, req: Any) -> bool:
    params = req.sampling_params
    params.temperature = min(params.temperature, limits.MAX_TEMPERATURE)
    if (kind := _kind_of(req)) and not isinstance(getattr(params, kind), str):
        raise GuardError(Cause.INVALID_CONSTRAINT, f"{kind} must be a string")
    original(manager, req)  # Our backend never has it queue the request.
    for regex in params.stop_regex_strs or ():
        compile_stop(regex)
    if req.grammar is None:
        return False
    answer = _answer_of(req)
    if answer is None:
        _bind_thinking_only(state, req)
        return False
    entry = state.cache.look_up(answer.constraint)
    if state.reports:
        (state.metrics.cache_misses if entry is None else state.metrics.cache_hits).inc()
    if entry is None:
        req.grammar_key = answer.constraint.kind, answer.constraint.text
        release.enqueue(manager, req)
        return True
    _bind(state, req, answer, entry)
    return False


def _kind_of(req: Any) -> Kind | None:
    return next((k for k in get_args(Kind) if getattr(req.sampling_params, k) is not None), None)


def _agree(state: Runtime, manager: Any) -> dict[int, Verdict]:
    verdicts: dict[int, Verdict] = {}
    if manager.pp_rank == 0:
        scheduler = manager.scheduler
        busy = scheduler.last_batch or scheduler.waiting_queue or scheduler.running_batch.reqs
        if not busy and manager.pp_size == 1:
            # With nothing to run, the loop would only spin against the compile.
            first = list(islice(state.cache.pending.values(), state.settings.workers + 1))
            wait(first, limits.IDLE_WAIT_SECONDS, FIRST_COMPLETED)
        verdicts = state.ranks.combine(state.cache.local_verdicts(), merge_verdicts)
    # As in stock SGLang, the first pipeline stage decides for the others.
    return manager._pp_sync_ready_failed(verdicts, None)[0]


def _answer_of(req: Any) -> Answer | None:
    """None also once the request has been aborted."""
    grammar = req.grammar
    return grammar if isinstance(grammar, Answer) else getattr(grammar, "grammar", None)


def _bind_thinking_only(state: Runtime, req: Any) -> None:
    """For a plain request under strict thinking."""
    wrap = req.grammar
    beginning = Beginning.of(req.sampling_params.custom_params, req.origin_input_ids)

    def open_matcher() -> Matcher:
        matcher = reasoning_matcher(wrap, state.vocab, frozenset())
        beginning.resume(matcher, state.vocab)
        return matcher

    guard = GuardedMatcher(open_matcher, EndRules(state.vocab), state.settings)
    req.grammar = RequestGrammar(guard, None)


def _bind(state: Runtime, req: Any, answer: Answer, entry: Entry) -> None:
    constraint, prepared, wrap = answer.constraint, entry.prepared, req.grammar
    if entry.refusal is not None:
        refuse(state, req, constraint, entry.refusal)
        return
    params = req.sampling_params = copy.copy(req.sampling_params)  # A batch may share one.
    beginning = Beginning.of(params.custom_params, req.origin_input_ids)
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
        beginning.continue_json(matcher, state.vocab)
        if wrap is not answer:
            matcher = reasoning_matcher(wrap, state.vocab, ends.ids - ends.textual)
        beginning.resume(matcher, state.vocab)
        if closers:
            matcher = ClosingMatcher(matcher, state.vocab, closers)
        # With `n` above 1, SGLang first sends a copy of the request that generates nothing.
        budget = getattr(req, _TOKEN_BUDGET, params.max_new_tokens)
        if prepared.closes and budget and answer.matcher.automaton:
            matcher = BudgetedMatcher(matcher, answer.matcher.automaton, budget)
        return matcher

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
        beginning=beginning,
        check=prepared.check if isinstance(prepared, Prepared) else None,
        hides_end=bool(named or closers) and params.skip_special_tokens and params.no_stop_trim,
    )
    # The mask enforces `min_new_tokens` instead. SGLang's penalty would forbid the end-of-sequence
    # token even where the grammar allows nothing else.
    params.min_new_tokens = 0
    if named or closers:  # The text has to spell those tokens, with nothing put between.
        params.skip_special_tokens = params.spaces_between_special_tokens = False
    if state.reports and isinstance(prepared, Prepared):
        state.metrics.requests.labels(constraint.kind, prepared.engine).inc()
