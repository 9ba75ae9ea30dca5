"""A seeded fuzz target for each reader: any input gives a grammar or a typed refusal.

Inputs are mutations of test/cases. The tests try a few hundred. For a long run:

    PYTHONPATH=test python -m support.fuzzing READER SECONDS
"""

import json
import pickle
import random
import signal
import sys
import time
import traceback
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.constraints.ir import Grammar
from grammar_guard.constraints.styles.table import STYLES
from grammar_guard.errors import Cause, GuardError
from grammar_guard.settings import Settings
from support.sentences import sentence

READERS = {
    "regex": "regex",
    "gbnf": "ebnf",
    "lark": "ebnf",
    "schema": "json_schema",
    "tag": "structural_tag",
}
_CASES = Path(__file__).parents[1] / "cases"
_SETTINGS = Settings()

_COMMON = [*"()[]{}|*+?\\\"'.,-^$#<>:=!~/ \n\r\0é😀\ud800", "{2}", "{0,3}", "{99999}", "9" * 30]
_WORDS = {
    "regex": r"""(?=a) (?!\w) (?<=a|bc) (?<!\\) \b \B \1 (a|b) (?P<n>.) \k<n> (?i) (?x) (?s:.) *? ++
        (?>a*) (?(1)a|b) \p{L} \P{Lu} [^\W\d] [\s\S] \x{10FFFF} \N{DASH} \Z (?#c)""",
    "gbnf": r"""root ::= "" [^] [] \x \u00e9 (= <a> !<[1-3]> Token(1) ExcludeToken( Regex("a+")
        Substring("a","b") TagDispatch(("<a>",root),excludes=("a",)) TokenTagDispatch((1,root))
        json_string=true flags="i" [lazy] [max_chars=2] [max_tokens=2] true""",
    "lark": r"""start A x %ignore %import common.WS %declare %extend %override %json{} %lark{start:
        %regex{"substring_chars":"ab"} %llguidance -> .. ~2 "a"i /.*?/s /(?!a)/ /\b/ /(.)\1/ // <a>
        <[^1]> [lazy] [suffix="a"] [stop=A] [max_chars=2] [max_tokens=2] {x} {A} .2 & TEXT""",
}
_TEXT_SEEDS = {
    "gbnf": [
        'root ::= TagDispatch(("<a>", a), ("<a<", b), excludes=("a<",)) Token(1)\n'
        'a[lazy] ::= b+ "."\nb[max_chars=4] ::= Regex("\\\\w+", flags="i") | Substring("a", "b")'
    ],
    "lark": [
        'start: (f | g)* TEXT\nf: h %json {"uniqueItems": true} "</f>"\nh[lazy]: TEXT "<f>"\n'
        'g: TEXT <g> %lark {\nstart: t{"a"}\nt{x}: x+\n%ignore " "\n}\nTEXT: /(.|\\n)*/\n'
    ],
}
_VALUES = [None, True, False, 0, -1, 2, 1.5, 1e308, 10**30, "", "a", "<", "#", "\ud800", [], {}]
_VALUES += [*STYLES, "string", "array", "object", "date", "^a+$", ["a", "a"], {"$ref": "#"}]
_KEYS = """type enum const not anyOf oneOf allOf if then items prefixItems contains uniqueItems
    required properties patternProperties additionalProperties unevaluatedProperties propertyNames
    minLength maxLength minItems maxProperties minimum multipleOf pattern format $ref $id $defs
    style excludes any_order max_chars max_tokens at_least_one loop x-grammar""".split()  # noqa: SIM905


@cache
def _seeds(reader):
    if reader == "tag":
        return _tag_seeds()
    lines = (path.read_text("utf-8").split("\n") for path in sorted(_CASES.glob("*.jsonl")))
    cases = [json.loads(line) for each in lines for line in each if line]
    found = [case[READERS[reader]] for case in cases if READERS[reader] in case]
    if reader in ("gbnf", "lark"):
        found = [each for each in found if ("::=" in each) == (reader == "gbnf")]
    if reader == "lark":
        found += [path.read_text("utf-8") for path in sorted(_CASES.glob("lark/*"))]
    return [each for each in found if len(str(each)) < 2000] + 3 * _TEXT_SEEDS.get(reader, [])


def _tag_seeds():
    rng, token = random.Random(0), {"type": "token", "token": "<"}
    text = {"type": "string", "x-grammar": {"syntax": "regex", "definition": "a.*"}}
    schemas = [*_seeds("schema"), {"properties": {"input": text}}, text]
    contents = [{"json_schema": each, "style": rng.choice([*STYLES])} for each in schemas]
    contents += [{"grammar": rng.choice(_seeds(name))} for name in 5 * ("lark", "gbnf")]
    contents += [{"pattern": "(a+)\\1"}, {"type": "any_text"}, {"type": "any_tokens"}]
    seeds = []
    for content in contents:
        tag = {"begin": "<f>", "content": content, "end": "</f>"}
        formats = [
            {"type": "triggered_tags", "triggers": ["<f"], "tags": [tag], "excludes": ["f<"]},
            {"type": "tags_with_separator", "tags": [tag], "separator": ","},
            {"type": "dispatch", "rules": [["aa", content]]},
            {"type": "token_dispatch", "rules": [[1, tag | {"end": token}]]},
            {"type": "repeat", "min": 1, "max": 2, "content": {"type": "or", "elements": [tag]}},
        ]
        seeds.append({"format": rng.choice(formats)})
    return seeds


def _mutated_text(text, reader, rng):
    start = rng.randrange(len(text) + 1)
    end = start + rng.choice([0, 0, 0, 1, 1, 3, 10])
    other = str(rng.choice(_seeds(reader)))
    at = rng.randrange(len(other) + 1)
    word = rng.choice(_WORDS.get(reader, "null").split())
    inserted = [rng.choice(_COMMON), word, f" {word} ", "", other[at : at + rng.randrange(40)]]
    inserted.append(text[start:end] * rng.choice([2, 2, 200]))
    return text[:start] + rng.choice(inserted) + text[end:]


def _mutated_value(value, reader, rng):
    if isinstance(value, dict) and value and rng.random() < 0.75:
        key = rng.choice([*value])
        return value | {key: _mutated_value(value[key], reader, rng)}
    if isinstance(value, list) and value and rng.random() < 0.75:
        index = rng.randrange(len(value))
        return [*value[:index], _mutated_value(value[index], reader, rng), *value[index + 1 :]]
    if isinstance(value, str) and rng.random() < 0.5:
        return _mutated_text(value, "regex", rng)
    other = rng.choice(_seeds("schema"))
    new = rng.choice([rng.choice(_VALUES), rng.choice(_VALUES), other, [other, value]])
    if not isinstance(value, dict):
        return new
    return value | (other if isinstance(other, dict) and new is other else {rng.choice(_KEYS): new})


def fuzz_input(reader, seed):
    rng = random.Random(seed)
    value = rng.choice(_seeds(reader))
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        value = (_mutated_text if reader in _WORDS else _mutated_value)(value, reader, rng)
    if reader in _WORDS:
        return value
    return (
        json.dumps(value) if rng.random() < 0.9 else _mutated_text(json.dumps(value), reader, rng)
    )


@contextmanager
def _time_limit():
    """The sandbox ends a check that runs on, as Python's `re` may where it backtracks."""

    def expire(*_):
        raise GuardError(Cause.FINAL_CHECK, "the check ran out of time")

    before = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SETTINGS.check_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def fuzz(reader, seed):
    """Whether the input gave a grammar. Its final check must also pass or fail by name."""
    reading = None
    try:
        reading = read(
            Constraint(READERS[reader], fuzz_input(reader, seed)), JsonStyle(), _SETTINGS
        )
        if reading.check and isinstance(reading.form, Grammar):
            reply = sentence(reading.form, random.Random(seed))
            with _time_limit():
                pickle.loads(pickle.dumps(reading.check))(reply or "")
    except GuardError as error:
        assert error.cause.status == 400 and (error.cause is Cause.FINAL_CHECK) == bool(reading)
        assert error.detail.isprintable() and len(error.detail) < 1000, error.detail
    return reading is not None


def _run(reader, seconds):
    seed = grammars = faults = slowest = 0
    while time.process_time() < seconds:
        started = time.process_time()
        try:
            grammars += fuzz(reader, seed)
        except Exception:
            faults += 1
            print(f"seed {seed}: {fuzz_input(reader, seed)[:500]!r}\n{traceback.format_exc(-2)}")
        slowest = max(slowest, spent := time.process_time() - started)
        if spent > _SETTINGS.compile_seconds:
            faults += 1
            print(f"seed {seed} took {spent:.1f} s: {fuzz_input(reader, seed)[:500]!r}")
        seed += 1
    print(f"{reader}: {seed} inputs, {grammars} grammars, {faults} faults, slowest {slowest:.1f} s")
    return faults


if __name__ == "__main__":
    sys.exit(_run(sys.argv[1], float(sys.argv[2])) > 0)
