"""Decides whether, where and why a request ends.

Every rank must decide alike. So a request ends only on its tokens, on the faults that the ranks
shared in a step, or after an all-reduce of the matchers' errors. Whether that all-reduce runs
depends on the tokens alone.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from sglang.srt.runtime_context import get_serving

from grammar_guard.constraints.forms import Constraint
from grammar_guard.errors import Cause, GuardError
from grammar_guard.hooks import hook
from grammar_guard.host import release, runtime, waiting
from grammar_guard.host.detokenizer import FROM_END, KEEP
from grammar_guard.host.grammar import RequestGrammar
from grammar_guard.host.runtime import Runtime
from grammar_guard.host.sampling import FAULTS
from grammar_guard.request.report import EVIDENCE, Evidence
from grammar_guard.request.stops import Stop, StopScanner
from grammar_guard.step.faults import Fault, cause_of, code_of

finish_reasons: Any = importlib.import_module(release.FINISH_REASONS)

PLAIN_STOPS = "grammar_guard_stops"
"""The attribute of a plain request that holds the scanner of its stop regexes."""

_DETAILS = {
    Cause.DEAD_END: "the constraint and the sampling settings leave no token to go on with",
    Cause.BAD_LOGITS: "the logits held NaN or infinity, or nothing finite",
    Cause.BAD_TOKEN_ID: "an id outside the vocabulary was sampled",
}


class _StopAt(finish_reasons.FINISH_MATCHED_STR):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.matched)
        self._extra = {} if stop.from_end is None else {FROM_END: stop.from_end}
        self._extra |= {KEEP: True} if stop.is_kept else {}

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | self._extra


class _KeptToken(finish_reasons.FINISH_MATCHED_TOKEN):
    """An end token that the constraint spells, and that the detokenizer must not trim."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {KEEP: True}


class _Narrowed(finish_reasons.FINISH_LENGTH):
    """`close_in_budget` changed a mask, so the reason is `length`. The stop is still trimmed."""

    def __init__(self, stop: Any, length: int) -> None:
        super().__init__(length)
        self._stop = stop

    def to_json(self) -> dict[str, Any]:
        return self._stop.to_json() | super().to_json()


def abort_reason(
    state: Runtime | None, rid: str, constraint: Constraint | None, error: GuardError
) -> Any:
    status = error.cause.status
    kind = "BadRequestError" if status < 500 else "InternalServerError"
    message = error.message() if state is None else state.report(rid, constraint, error)
    return finish_reasons.FINISH_ABORT(message, status, kind)


def refuse(
    state: Runtime | None, req: Any, constraint: Constraint | None, error: GuardError
) -> None:
    """Ends a request before it has run."""
    reason = abort_reason(state, req.rid, constraint, error)
    # SGLang logs this message, and the detail may quote the constraint.
    req.set_finish_with_abort(f"Refused constraint {constraint.digest if constraint else ''}")
    req.to_finish = reason
    req.finished_len = 0  # It still passes through a prefill, whose token is dropped.


@hook(f"{release.REQ}.reset_for_retract")
def reset_for_retract(original: Callable[..., None], req: Any) -> None:
    """Starts the grammar again where SGLang drops the output, as it does for `input_embeds`."""
    original(req)
    grammar = req.grammar
    if req.output_ids or not isinstance(grammar, RequestGrammar) or not grammar.guard.tokens:
        return
    grammar.restart()
    if req.send_token_offset and grammar.constraint is not None:
        # The client would get the start of one reply and the end of another.
        error = GuardError(Cause.BUSY, "the request was retracted, and its reply cannot go on")
        req.to_finish = req.to_finish or abort_reason(
            runtime.active, req.rid, grammar.constraint, error
        )


@hook(f"{release.SCHEDULER}.process_batch_result")
def process_batch_result(
    original: Callable[..., Any], scheduler: Any, batch: Any, result: Any
) -> Any:
    """A step's faults have to reach the requests that it commits."""
    state, step = runtime.active, getattr(result, FAULTS, None)
    if state is None or step is None:
        return original(scheduler, batch, result)
    faults, skipped_rows = step.read()
    state.measured = dict(zip(batch.reqs, step.read_measured(), strict=False))
    if not faults and not skipped_rows:
        return original(scheduler, batch, result)
    # A fault is ignored if its row yields no token, as in a middle prefill chunk or on retraction.
    state.faults = {batch.reqs[i]: fault for i, fault in faults.items() if i < len(batch.reqs)}
    if state.reports:
        state.metrics.rows_repaired.inc(len(state.faults))
    if scheduler.disaggregation_mode.value == "prefill":  # It has no finish check.
        for req, fault in state.faults.items():
            req.to_finish = req.to_finish or _fault_reason(state, req, fault.cause)
    try:
        if skipped := [batch.reqs[i] for i in skipped_rows]:
            return waiting.set_aside(state, skipped, lambda: original(scheduler, batch, result))
        return original(scheduler, batch, result)
    finally:
        state.faults = {}


@hook(f"{release.REQ}.update_finish_state")
def update_finish_state(original: Callable[..., None], req: Any, new_accepted_len: int = 1) -> None:
    """Stops are taken without asking the grammar, and a bad id is reported as a stop."""
    state, ids = runtime.active, req.output_ids
    # Disaggregation also calls this to conclude a refusal or an abort before the first token.
    if state is None or req.finished() or not ids:
        return original(req, new_accepted_len)
    start = len(ids) - new_accepted_len
    fault = state.faults.get(req)
    if fault is not None and fault.offset >= new_accepted_len:
        fault = None
    for index in range(len(ids) - 1, start - 1, -1):
        if ids[index] < 0 or ids[index] >= (req.vocab_size or state.vocab.size):
            ids[index] = 0
            req.return_logprob = False  # Its entry would carry the id on.
            if fault is None or index - start < fault.offset:
                fault = Fault(index - start, Cause.BAD_TOKEN_ID)
    valid_len = len(ids) if fault is None else start + fault.offset

    grammar = req.grammar
    if req.to_finish or not isinstance(grammar, RequestGrammar) or grammar.constraint is None:
        _finish_plain(state, original, req, start, valid_len)
    else:
        _finish_constrained(state, req, grammar, start, valid_len)
    if fault is not None and not req.finished():
        _fail(state, req, fault.cause, valid_len)
    return None


def _finish_plain(
    state: Runtime, original: Callable[..., None], req: Any, start: int, valid_len: int
) -> None:
    """SGLang's own rules, on the tokens before the fault. Only its stop regexes are ours."""
    ids, stop = req.output_ids, None
    scanner = None if req.to_finish else getattr(req, PLAIN_STOPS, None)
    if scanner is not None:
        stops = _scan(state, req, scanner, min(valid_len, req.sampling_params.max_new_tokens))
        if stops is None:
            return
        if stops:
            stop, valid_len = stops[0], stops[0].length
    if valid_len == len(ids) or req.to_finish:
        original(req, len(ids) - start)
    elif valid_len > start:
        later_ids = ids[valid_len:]
        del ids[valid_len:]
        original(req, valid_len - start)
        ids.extend(later_ids)
    if stop is None:
        return
    # As in SGLang, a regex yields only to what came before it, or to a stop string.
    is_string = isinstance(req.finished_reason, finish_reasons.FINISH_MATCHED_STR)
    if not req.finished() or not (is_string or (req.finished_len or valid_len) < valid_len):
        req.finished_reason = finish_reasons.FINISHED_MATCHED_REGEX(stop.matched)
        req.finished_len = valid_len


def _scan(state: Runtime, req: Any, scanner: StopScanner, length: int) -> list[Stop] | None:
    """None if a stop regex has passed the request's budget on some rank, which ends the request."""
    stops = scanner.scan(req.output_ids, length)
    if not (scanner.is_timed and state.ranks.highest(scanner.is_over_budget)):
        return stops
    constraint = req.grammar.constraint if isinstance(req.grammar, RequestGrammar) else None
    req.finished_reason = abort_reason(state, req.rid, constraint, scanner.budget_error())
    req.finished_len = length
    return None


def _finish_constrained(
    state: Runtime, req: Any, grammar: RequestGrammar, start: int, valid_len: int
) -> None:
    guard, ids, most = grammar.guard, req.output_ids, req.sampling_params.max_new_tokens
    if grammar.measured is not None and (rows := state.measured.pop(req, None)) is not None:
        grammar.measured.put(start, rows[: len(ids) - start])
    length = min(valid_len, most)
    for token in ids[len(guard.tokens) : length]:
        guard.accept(token)

    stops = _scan(state, req, grammar.stops, length) if grammar.stops else []
    if stops is None:
        return
    may_end = (
        bool(stops) or length == most or not guard.rules.ends.ids.isdisjoint(ids[start:length])
    )
    if not may_end:
        return  # A failure comes back as a fault of the next step, on which the ranks agree.
    state.masks.accept_queued()

    ended = guard.end is not None and guard.end < length
    reason, answer, masks = None, None, length
    for stop in stops:
        if ended and stop.length > guard.end:  # type: ignore[operator]
            break
        if (answer := _answer_at(state, grammar, stop)) is not None:
            reason, length, masks = _StopAt(stop), stop.length, stop.length
            break
    if reason is None and ended:
        assert guard.end is not None
        is_text, masks = guard.end_is_text, guard.end + 1
        reason = _end_reason(
            state, ids[guard.end], is_text and not req.sampling_params.no_stop_trim
        )
        length = guard.end + (is_text or not grammar.hides_end)
        if grammar.check is not None:
            answer = guard.answer(guard.end + is_text)
    elif reason is None and length == most:
        reason = finish_reasons.FINISH_LENGTH(most)
        if guard.rules.budget and grammar.check is not None:
            answer = guard.answer(length)
    is_closed = bool(guard.rules.budget and reason is not None and guard.was_narrowed(masks))
    if is_closed:
        reason = _Narrowed(reason, most)

    # An error after the last token counts only if it kept this rank from checking a stop.
    has_local_error = guard.error is not None and (guard.error_at < length or bool(stops) or ended)
    cause = cause_of(state.ranks.highest(code_of(guard.error.cause if has_local_error else None)))  # type: ignore[union-attr]
    if cause is not None:
        fault = state.faults.get(req)
        _fail(state, req, cause if fault is None else fault.cause, start)
    elif reason is not None:
        req.finished_reason, req.finished_len = reason, length
        if answer is not None and grammar.check is not None:
            grammar.unchecked = answer
        if state.reports and is_closed:
            state.metrics.closed_replies.inc()
        if state.reports and state.has_detokenizer and grammar.measured is not None:
            _add_evidence(state, reason, grammar, masks, is_closed)


def _add_evidence(
    state: Runtime, reason: Any, grammar: RequestGrammar, count: int, is_closed: bool
) -> None:
    """For the report on the first `count` tokens, which the HTTP layer writes."""
    guard, pieces = grammar.guard, state.vocab.pieces
    assert grammar.constraint is not None and grammar.measured is not None
    sizes = np.array([len(pieces[token]) for token in guard.tokens[:count]], np.int32)
    if guard.end == count - 1 and not guard.end_is_text:
        sizes[-1] = 0
    answer, measured = guard.answer_so_far(count), grammar.measured.first(count)
    evidence = Evidence(grammar.constraint.kind, is_closed, answer, sizes, measured)
    reason.to_json = (reason.to_json() | {EVIDENCE: evidence.packed()}).copy


def _end_reason(state: Runtime, token: int, is_kept: bool) -> Any:
    if is_kept and not state.has_detokenizer:  # SGLang trims an id, but not a list of them.
        return finish_reasons.FINISH_MATCHED_TOKEN([token])
    if is_kept and not get_serving().skip_tokenizer_init:
        return _KeptToken(token)
    return finish_reasons.FINISH_MATCHED_TOKEN(token)


def _answer_at(state: Runtime, grammar: RequestGrammar, stop: Stop) -> bytes | None:
    if stop.from_end is not None and not state.has_detokenizer:
        return None
    try:
        part = state.vocab.spell(stop.part)
    except ValueError:
        return None
    return grammar.guard.answer(stop.whole_tokens, part)


def _fail(state: Runtime, req: Any, cause: Cause, length: int) -> None:
    if cause is Cause.REJECTED_TOKEN and req.grammar.guard.error is not None:
        length = min(length, req.grammar.guard.error_at)  # Ranks agree on it a step later.
    req.finished_reason, req.finished_len = _fault_reason(state, req, cause), length
    # Its KV cache may hold the NaN, and ranks may have kept different lengths of it.
    req.skip_radix_cache_insert = True


def _fault_reason(state: Runtime, req: Any, cause: Cause) -> Any:
    grammar = req.grammar if isinstance(req.grammar, RequestGrammar) else None
    constraint, error = (grammar.constraint, grammar.guard.error) if grammar else (None, None)
    if cause is Cause.DEAD_END and constraint is None:
        cause = Cause.BAD_LOGITS
    if error is None or error.cause is not cause:
        error = GuardError(cause, _DETAILS.get(cause, "matching failed on another rank"))
    return abort_reason(state, req.rid, constraint, error)
