"""From a request's arrival to its place in the waiting queue."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, get_args

from sglang.srt.constrained.reasoner_grammar_backend import (
    ReasonerGrammarBackend,
    ReasonerGrammarObject,
)

from grammar_guard import limits
from grammar_guard.constraints.forms import Constraint, Kind
from grammar_guard.constraints.options import stated_options
from grammar_guard.errors import Cause, GuardError, as_guard_error
from grammar_guard.hooks import hook
from grammar_guard.host import release, runtime, waiting
from grammar_guard.host.finish import PLAIN_STOPS, refuse
from grammar_guard.host.grammar import PendingGrammar, RequestGrammar
from grammar_guard.host.runtime import Runtime
from grammar_guard.host.thinking import thinking_rules
from grammar_guard.request.guard import GuardedMatcher
from grammar_guard.request.hints import Hints
from grammar_guard.request.opening import BAD_WORDS, Beginning, ReplyRules, end_rules
from grammar_guard.request.stop_regex import compile_stop
from grammar_guard.request.stops import StopScanner
from grammar_guard.sandbox.cache import Entry, Verdict, merge_verdicts
from grammar_guard.sandbox.compiler import Prepared
from grammar_guard_kernel.matcher import BadWords, Matcher
from grammar_guard_kernel.rules import EndRules

_TOKEN_BUDGET = "grammar_guard_token_budget"


def admit(manager: Any, req: Any, stock: Callable[[], bool]) -> bool:
    """Returns whether the request has to wait for its grammar. `stock` is SGLang's own way."""
    state = runtime.active
    if state is not None:
        with _refusing_on_error(state, req):
            _admit(state, req, stock)
        if waits := _pending_of(req) is not None or _has_to_wait(req):
            release.enqueue(manager, req)
        return waits
    if runtime.unavailable is not None and _kind_of(req) and not _drop_if_optional(req):
        refuse(None, req, None, runtime.unavailable)
        return False
    return stock()


@hook(f"{release.SCHEDULER}.init_req_max_new_tokens")
def note_token_budget(original: Callable[..., None], scheduler: Any, req: Any) -> None:
    """A prefill server lowers `max_new_tokens` to 1, but its token starts a longer reply."""
    asked = req.sampling_params.max_new_tokens
    original(scheduler, req)
    if scheduler.disaggregation_mode.value == "prefill":
        room = scheduler.max_req_len - len(req.origin_input_ids)
        bounds = (asked, room, max(scheduler.max_new_tokens_limit or 0, 0) or None)
        setattr(req, _TOKEN_BUDGET, max(min(n for n in bounds if n is not None), 0))


@hook(f"{release.SCHEDULER}.validate_dllm_request")
def refuse_under_diffusion(original: Callable[..., Any], scheduler: Any, req: Any) -> str | None:
    """A diffusion language model ignores a constraint. Returns the message of a refusal."""
    state, kind = runtime.active, _kind_of(req)
    if state is None or scheduler.dllm_config is None or kind is None:
        return original(scheduler, req)
    detail = "a diffusion language model does not sample token by token, so it cannot be masked"
    return state.report(req.rid, Constraint(kind, ""), GuardError(Cause.UNSUPPORTED, detail))


def take_ready(state: Runtime, manager: Any) -> list[Any]:
    """The queued requests that are ready, refused or aborted; the same ones on every rank.

    This runs in each step with a queue of any length, so it does little for those still waiting.
    """
    queue = list(manager.grammar_queue)
    ready = [req for req in queue if req.grammar is None]  # An abort clears it.
    if ready:
        state.cache.keep_only(
            {pending.constraint for pending in map(_pending_of, queue) if pending}
        )
    due = waiting.due(state, queue)
    verdicts, prepared = _agree(state, manager, waiting.prepare(state, due))
    for index in sorted(prepared):
        waiting.finish_preparing(state, due[index])
        ready.append(due[index])
    bound = _bind_settled(state, queue, state.cache.settle(verdicts))
    ready += [req for req in bound if not _has_to_wait(req)]
    if (new := [req for req in bound if _has_to_wait(req)]) and manager.pp_size == 1:
        prepared = state.ranks.combine(waiting.prepare(state, new), _in_all)
        ready += [new[index] for index in sorted(prepared)]
    release.dequeue(manager, ready)
    return ready


def _bind_settled(state: Runtime, queue: list[Any], settled: dict[Constraint, Entry]) -> list[Any]:
    """Returns the requests that were waiting for these constraints."""
    if not settled:
        return []
    if state.reports:
        state.metrics.cache_bytes.set(state.cache.size_bytes)
        for entry in settled.values():
            if isinstance(done := entry.prepared, Prepared):
                state.metrics.compile_seconds.labels(done.engine).observe(done.seconds)
    texts = {(constraint.kind, constraint.text) for constraint in settled}  # Quicker to hash.
    near = ((req, _pending_of(req)) for req in queue if req.grammar_key in texts)
    bound = {req: pending for req, pending in near if pending and pending.constraint in settled}
    for req, pending in bound.items():
        with _refusing_on_error(state, req):
            _bind(state, req, pending, settled[pending.constraint])
            if isinstance(req.grammar, RequestGrammar) and req.grammar.guard.rules.may_wait:
                req.grammar.guard.is_ready = False  # Its first mask may be costly.
    return list(bound)


def _has_to_wait(req: Any) -> bool:
    return isinstance(req.grammar, RequestGrammar) and not req.grammar.guard.is_ready


def _in_all(by_rank: list[set[int]]) -> set[int]:
    return set.intersection(*by_rank)


@contextlib.contextmanager
def _refusing_on_error(state: Runtime, req: Any) -> Iterator[None]:
    """What raises here follows from the request, so every rank refuses it alike."""
    try:
        yield
    except Exception as error:
        pending = _pending_of(req)
        if _drop_if_optional(req):
            with _refusing_on_error(state, req):
                _bind_plain(state, req)
        else:
            refuse(state, req, pending.constraint if pending else None, as_guard_error(error))


def _drop_if_optional(req: Any) -> bool:
    """Makes it a plain request if only the HTTP layer asked for its constraint."""
    params = req.sampling_params
    if params.structural_tag is None or not Hints.of(params.custom_params).is_optional:
        return False
    req.sampling_params = copy.copy(params)
    req.sampling_params.structural_tag = None
    if isinstance(req.grammar, ReasonerGrammarObject) and req.grammar.enable_token_filter:
        req.grammar.grammar = None
    else:
        req.grammar = None
    return True


def _admit(state: Runtime, req: Any, stock: Callable[[], bool]) -> None:
    params = req.sampling_params
    params.temperature = min(params.temperature, limits.MAX_TEMPERATURE)
    if (kind := _kind_of(req)) and not isinstance(getattr(params, kind), str):
        raise GuardError(Cause.INVALID_CONSTRAINT, f"{kind} must be a string")
    stock()  # Our backend never has it queue the request.
    for regex in params.stop_regex_strs or ():
        compile_stop(regex)
    pending = _pending_of(req)
    if pending is None:
        _bind_plain(state, req)
        return
    options = stated_options(params.custom_params, "custom_params")
    pending.constraint = replace(pending.constraint, options=options)
    entry = state.cache.look_up(pending.constraint)
    if state.reports:
        (state.metrics.cache_misses if entry is None else state.metrics.cache_hits).inc()
    if entry is None:
        req.grammar_key = pending.constraint.kind, pending.constraint.text
    else:
        _bind(state, req, pending, entry)


def _kind_of(req: Any) -> Kind | None:
    return next((k for k in get_args(Kind) if getattr(req.sampling_params, k) is not None), None)


def _agree(state: Runtime, manager: Any, prepared: set[int]) -> tuple[dict[int, Verdict], set[int]]:
    """The verdicts on pending constraints, and the requests that every rank has prepared."""
    agreed: tuple[dict[int, Verdict], set[int]] = {}, set()
    if manager.pp_rank == 0:
        scheduler = manager.scheduler
        busy = scheduler.last_batch or scheduler.waiting_queue or scheduler.running_batch.reqs
        if not busy and manager.pp_size == 1:
            # With nothing to run, the loop would only spin against the compile.
            first = list(islice(state.cache.pending.values(), state.settings.workers + 1))
            wait(first, limits.IDLE_WAIT_SECONDS, FIRST_COMPLETED)
        agreed = state.ranks.combine(
            (state.cache.local_verdicts(), prepared),
            lambda all_: (merge_verdicts([v for v, _ in all_]), _in_all([p for _, p in all_])),
        )
    # As in stock SGLang, the first pipeline stage decides for the others.
    return manager._pp_sync_ready_failed(*agreed)


def _pending_of(req: Any) -> PendingGrammar | None:
    """None also once the request has been aborted."""
    grammar = req.grammar.grammar if isinstance(req.grammar, ReasonerGrammarObject) else req.grammar
    return grammar if isinstance(grammar, PendingGrammar) else None


def _stop_scanner(state: Runtime, params: Any, strings: Sequence[str]) -> StopScanner | None:
    if not (strings or params.stop_regex_strs):
        return None
    return StopScanner(
        state.vocab,
        strings,
        params.stop_regex_strs,
        regex_window=params.stop_regex_max_len + 1,
        keep_stop=params.no_stop_trim,
        # Pipeline stages could not agree on which of them ran out of time.
        settings=state.settings if state.is_one_stage else None,
    )


def _bind_plain(state: Runtime, req: Any) -> None:
    """Takes over its stop regexes, its bad words, and under strict thinking, its thinking."""
    params, reasoner = req.sampling_params, req.grammar
    if params.stop_regex_strs and release.checks_own_stops(req):
        setattr(req, PLAIN_STOPS, _stop_scanner(state, params, ()))
        params = req.sampling_params = copy.copy(params)  # A batch may share one.
        params.stop_regex_strs, params.stop_regex_max_len = [], 0
    req.grammar = None
    bad_words = _bad_words(state, req, decodes=False)
    if bad_words and not reasoner and req.require_reasoning:
        backend = state.scheduler.grammar_manager.grammar_backend
        if isinstance(backend, ReasonerGrammarBackend):
            reasoner = backend._make_grammar_object(None, True)
    thinking = reasoner and thinking_rules(reasoner, state.tool_start_ids, state.vocab)
    if thinking or bad_words:
        beginning = Beginning.of(params.custom_params, req.origin_input_ids, state.settings)
        rules = ReplyRules(EndRules(), thinking, Beginning(beginning.resumed), bad_words=bad_words)
        new_matcher = state.compiler.engines.store.free_matcher
        guard = GuardedMatcher(new_matcher, rules, state.vocab, state.settings)
        req.grammar = RequestGrammar(guard, None)


def _bind(state: Runtime, req: Any, pending: PendingGrammar, entry: Entry) -> None:
    constraint, prepared = pending.constraint, entry.prepared
    if entry.refusal is not None:
        raise GuardError(*entry.refusal.args)  # A copy, since it stays in the cache.
    if not isinstance(prepared, Prepared):  # Only this pipeline stage failed to compile it.
        prepared = Prepared(_Failed(prepared), "automaton")  # type: ignore[arg-type]
    params = req.sampling_params = copy.copy(req.sampling_params)  # A batch may share one.
    rules = _reply_rules(state, req, prepared, None if req.grammar is pending else req.grammar)
    spells_tokens = bool(prepared.named_tokens or prepared.spelled_ends)
    req.grammar = RequestGrammar(
        GuardedMatcher(prepared.compiled.matcher, rules, state.vocab, state.settings),
        constraint,
        stops=_stop_scanner(state, params, params.stop_strs),
        check=None if Hints.of(params.custom_params).is_optional else prepared.check,
        hides_end=spells_tokens and params.skip_special_tokens and params.no_stop_trim,
    )
    # The mask enforces `min_new_tokens` instead. SGLang's penalty would forbid the end-of-sequence
    # token even where the grammar allows nothing else.
    params.min_new_tokens = 0
    if spells_tokens:  # The text has to hold those tokens, with nothing put between.
        params.skip_special_tokens = params.spaces_between_special_tokens = False
    if state.reports:
        state.metrics.requests.labels(constraint.kind, prepared.engine).inc()


def _reply_rules(state: Runtime, req: Any, prepared: Prepared, reasoner: Any) -> ReplyRules:
    params = req.sampling_params
    hints = Hints.of(params.custom_params)
    thinking = reasoner and thinking_rules(reasoner, state.tool_start_ids, state.vocab, hints)
    ends = end_rules(
        state.vocab,
        (*(req.eos_token_ids or ()), *(params.stop_token_ids or ())),
        named=prepared.named_tokens.union(thinking.end_ids if thinking else ()),
        spelled=prepared.spelled_ends,
        min_tokens=params.min_new_tokens,
        ignore_eos=params.ignore_eos,
        keep_stop=params.no_stop_trim,
    )
    # With `n` above 1, SGLang first sends a copy of the request that generates nothing.
    budget = getattr(req, _TOKEN_BUDGET, params.max_new_tokens) or None
    beginning = Beginning.of(params.custom_params, req.origin_input_ids, state.settings)
    quoting = None
    if prepared.quoting is not None:
        prompt = req.origin_input_ids[: len(req.origin_input_ids) - len(beginning.resumed)]
        quoting = state.compiler.with_prompt(prepared.quoting, prompt)
    state.masks.has_reports |= prepared.reports
    return ReplyRules(
        ends,
        thinking,
        beginning,
        budget if prepared.closes else None,
        waiting.may_wait(state, req),
        quoting,
        _bad_words(state, req, decodes=True),
        prepared.reports,
    )


def _bad_words(state: Runtime, req: Any, decodes: bool) -> Future[BadWords] | None:
    phrases = (req.sampling_params.custom_params or {}).get(BAD_WORDS)
    if not (phrases and isinstance(phrases, list)):
        return None
    return state.compiler.bad_words(tuple(map(str, phrases)), decodes)


@dataclass(frozen=True)
class _Failed:
    """Its requests fail at their first mask, where the other stages hear of it."""

    error: Any
    size_bytes = 0

    def matcher(self) -> Matcher:
        raise GuardError(*self.error.args)
