"""The final check of a reply against a structural tag.

The reply is parsed again, since markers alone cannot find its pieces: an end marker may occur in a
string, and tags may share a begin. It passes if some parse has every piece valid.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from grammar_guard.constraints.build import ANY_CHAR, repeat
from grammar_guard.constraints.forms import FinalCheck
from grammar_guard.constraints.ir import Grammar, Node, Ref
from grammar_guard.constraints.schema.source import shown
from grammar_guard.constraints.tags.arguments import Finding, JsonValue, ParameterList
from grammar_guard.constraints.tags.formats import Format, read_format
from grammar_guard.constraints.tags.free_text import first_end
from grammar_guard.constraints.tags.parameters import DIALECTS
from grammar_guard.constraints.tags.pieces import read_document, read_language
from grammar_guard.constraints.tags.recognizer import Recognizer, Scanner
from grammar_guard.constraints.tags.structure import Markers, Structure
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings

_LONGEST_TOKEN = 128

Finder = Callable[[str, int], Iterator[Finding]]


@dataclass(frozen=True)
class TagCheck:
    text: str
    settings: Settings
    token_ids: tuple[int, ...] = ()
    """The tokens that the tag names by id."""
    spellings: tuple[str, ...] = ()
    """Their texts, once `with_vocabulary` has given them."""

    def __call__(self, reply: str) -> None:
        _parser(self).check(reply)


def with_vocabulary(check: FinalCheck | None, pieces: Sequence[bytes]) -> FinalCheck | None:
    """Tells a tag's check the text of the tokens that it names by id. It needs it to find them."""
    if not isinstance(check, TagCheck):
        return check
    ids = tuple(token for token in check.token_ids if token < len(pieces))
    spellings = tuple(pieces[token].decode(errors="replace") for token in ids)
    return TagCheck(check.text, check.settings, ids, spellings)


@lru_cache(maxsize=16)
def _parser(check: TagCheck) -> _Parser:
    return _Parser(check)


class _Parser(Structure):
    def __init__(self, check: TagCheck) -> None:
        super().__init__()
        self._settings = check.settings
        self._spellings = dict(zip(check.token_ids, check.spellings, strict=False))
        self._scanners: dict[int, Scanner] = {}
        self._faults: list[tuple[tuple[int, int], GuardError]] = []
        self._root = self.node(read_format(check.text, check.settings))

    def check(self, reply: str) -> None:
        self._faults.clear()
        recognizer = Recognizer(self.rules.bodies, self._scanners)
        if len(reply) in recognizer.ends(self._root, reply, 0):
            return
        if self._faults:
            # The parse that got furthest is the one that the model was following.
            raise max(self._faults, key=lambda fault: fault[0])[1]
        raise GuardError(Cause.FINAL_CHECK, "the reply does not follow the structural tag")

    def _scanner(self, scan: Scanner) -> Node:
        rule = self.rules.reserve()
        self._scanners[rule.rule] = scan
        return rule

    def free(self, markers: Markers) -> Node:
        return self._scanner(lambda reply, at: reversed(range(at, first_end(markers, reply, at))))

    def until(self, trigger: str, markers: Markers) -> Node:
        def scan(reply: str, at: int) -> list[int]:
            end = first_end(markers, reply, at)
            return [end] if end <= len(reply) and reply.endswith(trigger, at, end) else []

        return self._scanner(scan)

    def token(self, token: int | str | None) -> str | Node:
        spelling = self._spellings.get(token) if isinstance(token, int) else token
        return spelling or repeat(ANY_CHAR, 0, _LONGEST_TOKEN)

    def piece(self, format: Format) -> Node:
        # Most of a tag's tools are not called in any one reply, so each is read when it is met.
        finder, order = cache(lambda: self._finder(format)), len(self._scanners)

        def scan(reply: str, at: int) -> Iterator[int]:
            for end, fault in finder()(reply, at):
                if fault is None:
                    yield end
                else:
                    self._faults.append(((at, -order), fault))

        return self._scanner(scan)

    def _finder(self, format: Format) -> Finder:
        if format.type == "json_schema":
            name, document = (
                format.fields.get("style", "json"),
                read_document(format, self._settings),
            )
            if name == "json":
                return JsonValue(document, self._settings).find
            if name in DIALECTS:
                parameters = ParameterList(document, self._settings, DIALECTS[name])
                return parameters.find if parameters.objects else _anything
            return _anything
        reading = read_language(format, self._settings)
        if not isinstance(reading.form, Grammar):
            return _anything
        recognizer = Recognizer(reading.form.rules, {})

        def find(reply: str, at: int) -> Iterator[Finding]:
            for end in recognizer.ends(Ref(0), reply, at):
                try:
                    if reading.check is not None:
                        reading.check(reply[at:end])
                    yield end, None
                except GuardError as error:
                    yield end, GuardError(error.cause, f"{error.detail} at {shown(format.pointer)}")

        return find


def _anything(reply: str, at: int) -> Iterator[Finding]:
    """For a piece that only xgrammar can read, and has vouched for."""
    return ((end, None) for end in range(at, len(reply) + 1))
