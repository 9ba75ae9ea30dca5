"""Which instances of which schemas can be returned: the guard, stock xgrammar, stock llguidance.

DIR is a JSON Schema Test Suite folder, a MaskBench folder, or a folder that holds both. Each
instance is tokenized and walked through real masks to the end token; the guard then runs its final
check. Every engine works in a child process, and a schema on which it crashes or overruns counts
as refused. `guard-loose` is the guard with undeclared keys on.
"""

import argparse
import json
import multiprocessing
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

import numpy as np

from grammar_guard.constraints import read
from grammar_guard.constraints.forms import Constraint, JsonStyle
from grammar_guard.errors import GuardError
from grammar_guard.matcher import Engines
from grammar_guard.settings import Settings
from support import vocabularies


@dataclass
class Case:
    name: str
    schema: str
    instances: list[tuple[str, bool]]


def read_corpora(folder):
    corpora = {}
    for path in sorted(folder.rglob("*.json")):
        content = json.loads(path.read_text(encoding="utf-8"))
        is_suite = isinstance(content, list)
        for index, group in enumerate(content if is_suite else [content]):
            if not isinstance(group, dict) or "schema" not in group:
                continue
            tests = [(_text(test["data"]), test["valid"]) for test in group.get("tests", ())]
            name = f"{path.stem}[{index}]" if is_suite else path.stem
            case = Case(name, json.dumps(group["schema"]), tests)
            corpora.setdefault("Test Suite" if is_suite else "MaskBench", []).append(case)
    return corpora


def _text(value):
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


class Engine:
    """`compile` raises for a schema that is refused; it gives a function that judges a text."""

    def __init__(self, vocab, encode):
        self.vocab, self.encode = vocab, encode
        self.end = min(vocab.end_ids)
        self.mask = np.zeros((1, vocab.words), np.int32)

    def walks(self, tokens, fill, accept):
        for token in tokens:
            fill()
            if not self.mask[0, token // 32] >> (token % 32) & 1 or not accept(token):
                return False
        return True


class Guard(Engine):
    settings = Settings()

    def __init__(self, vocab, encode):
        super().__init__(vocab, encode)
        self.engines = Engines(vocab, self.settings)
        self.engines.warm()

    def compile(self, schema):
        try:
            reading = read(Constraint("json_schema", schema), JsonStyle(), self.settings)
        except GuardError as error:
            raise ValueError(f"{error.cause.value}: {error.detail}") from None
        compiled = self.engines.compile(self.engines.plan(reading))

        def judge(text):
            matcher = compiled.matcher()
            walked = self.walks(
                self.encode(text), lambda: matcher.fill(self.mask, 0), matcher.accept
            )
            if not (walked and matcher.is_complete()):
                return "masked"
            try:
                if reading.check is not None:
                    reading.check(text)
            except GuardError:
                return "failed"
            return "ok"

        return judge


class LooseGuard(Guard):
    settings = Settings(undeclared_keys=True)


class StockXGrammar(Engine):
    def __init__(self, vocab, encode):
        import xgrammar

        super().__init__(vocab, encode)
        self.xgrammar = xgrammar
        info = xgrammar.TokenizerInfo(vocab.pieces, stop_token_ids=[self.end])
        self.compiler = xgrammar.GrammarCompiler(info, max_threads=1)
        try:
            from sglang.srt.constrained.json_schema_validation import (
                validate_xgrammar_json_schema as screen,
            )
        except ImportError:  # Older releases hand any schema to the engine.
            screen = None
        self.screen = screen

    def compile(self, schema):
        if self.screen is not None:
            self.screen(json.loads(schema))
        compiled = self.compiler.compile_json_schema(schema)

        def judge(text):
            matcher = self.xgrammar.GrammarMatcher(compiled)
            tokens = [*self.encode(text), self.end]
            walked = self.walks(
                tokens, lambda: matcher.fill_next_token_bitmask(self.mask), matcher.accept_token
            )
            return "ok" if walked else "masked"

        return judge


class StockLLGuidance(Engine):
    def __init__(self, vocab, encode):
        import llguidance
        import llguidance.numpy

        super().__init__(vocab, encode)
        self.llguidance = llguidance

        class Described(SimpleNamespace):
            def __call__(self, data):
                return encode(data.decode() if isinstance(data, bytes) else data)

        special = sorted(vocab.control | vocab.end_ids)
        described = Described(
            tokens=vocab.pieces, eos_token_id=self.end, bos_token_id=None, special_token_ids=special
        )
        self.tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(described))

    def compile(self, schema):
        matchers, fill = self.llguidance.LLMatcher, self.llguidance.numpy.fill_next_token_bitmask
        grammar = matchers.grammar_from_json_schema(schema, defaults={"whitespace_flexible": True})
        start = matchers(self.tokenizer, grammar, log_level=0)
        if start.is_error():
            raise ValueError(start.get_error())

        def judge(text):
            matcher = start.deep_copy()
            walked = self.walks(
                self.encode(text), lambda: fill(matcher, self.mask), matcher.consume_token
            )
            return "ok" if walked and matcher.is_accepting() else "masked"

        return judge


ENGINES = {
    "guard": Guard,
    "guard-loose": LooseGuard,
    "xgrammar": StockXGrammar,
    "llguidance": StockLLGuidance,
}


def serve(engine, pipe):
    while True:
        case = pipe.recv()
        try:
            judge = engine.compile(case.schema)
            pipe.send([judge(text) for text, _ in case.instances])
        except Exception as error:
            pipe.send(str(error).strip()[:200] or type(error).__name__)


def run(engine, cases, seconds):
    """For each case, its instances' verdicts, or why the schema was refused."""
    context, child = multiprocessing.get_context("fork"), None
    for case in cases:
        if child is None:
            pipe, theirs = context.Pipe()
            child = context.Process(target=serve, args=(engine, theirs), daemon=True)
            child.start()
            theirs.close()
        pipe.send(case)
        try:
            if pipe.poll(seconds):
                yield pipe.recv()
                continue
            outcome = "over the time limit"
        except EOFError:
            outcome = "crashed"
        child.kill()
        child.join()
        child = None
        yield outcome
    if child is not None:
        child.kill()
        child.join()


def tally(cases, outcomes):
    counts, faults = Counter(schemas=len(cases)), []
    for case, outcome in zip(cases, outcomes, strict=True):
        if isinstance(outcome, str):
            counts["refused"] += 1
            counts["refused_with_a_valid_instance"] += any(valid for _, valid in case.instances)
            faults.append({"case": case.name, "fault": "refused", "why": outcome})
            continue
        wrong = Counter()
        for index, ((_, valid), verdict) in enumerate(zip(case.instances, outcome, strict=True)):
            counts["valid" if valid else "invalid"] += 1
            counts["invalid_masked"] += not valid and verdict == "masked"
            if valid != (verdict == "ok"):
                fault = "valid_lost" if valid else "invalid_returned"
                wrong[fault] += 1
                faults.append(
                    {"case": case.name, "fault": fault, "instance": index, "why": verdict}
                )
        counts += wrong
        counts["schemas_that_lie"] += "invalid_returned" in wrong
        counts["all_right"] += not wrong
    return {name: counts[name] for name in COUNTS} | {"faults": faults}


# Each row's label, its count, and the count that it is a share of.
ROWS = [
    ("Schemas refused", "refused", "schemas"),
    ("  with a valid instance", "refused_with_a_valid_instance", "schemas"),
    ("Schemas with every instance right", "all_right", "schemas"),
    ("Schemas that return an invalid instance", "schemas_that_lie", "schemas"),
    ("Invalid instances returned", "invalid_returned", "invalid"),
    ("Invalid instances stopped by masks", "invalid_masked", "invalid"),
    ("Valid instances that cannot be returned", "valid_lost", "valid"),
]
COUNTS = ["schemas", "valid", "invalid", *(count for _, count, _ in ROWS)]


def print_table(corpus, results, verbose):
    title = f"{corpus} ({next(iter(results.values()))['schemas']} schemas)"
    print(f"\n{title:42}" + "".join(f"{name:>16}" for name in results))
    for label, count, whole in ROWS:
        cells = (f"{r[count]} ({r[count] / max(r[whole], 1):.1%})" for r in results.values())
        print(f"{label:42}" + "".join(f"{cell:>16}" for cell in cells))
    for name, result in results.items() if verbose else ():
        for fault in result["faults"]:
            print(name, *fault.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--vocabulary", choices=[*vocabularies.NAMES, "bytes"], default="llama3")
    parser.add_argument("--seconds", type=float, default=60, help="time limit for one schema")
    parser.add_argument("--verbose", action="store_true", help="list each refusal and mistake")
    options = parser.parse_args()
    corpora = read_corpora(options.folder)
    if not corpora:
        parser.error(f"{options.folder} holds no schemas with tests")
    if options.vocabulary == "bytes":
        vocab = vocabularies.toy([bytes([byte]) for byte in range(256)])

        def encode(text):
            return list(text.encode())
    else:
        vocab = vocabularies.vocabulary(options.vocabulary)
        tokenizer = vocabularies.load(options.vocabulary)

        def encode(text):
            tokens = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
            is_faithful = b"".join(vocab.pieces[token] for token in tokens) == text.encode()
            return tokens if is_faithful else vocab.spell(text.encode())

    results = {corpus: {} for corpus in corpora}
    for name in options.engines:
        engine = ENGINES[name](vocab, encode)
        for corpus, cases in corpora.items():
            print(f"{name}: {len(cases)} schemas of {corpus}", file=sys.stderr)
            results[corpus][name] = tally(cases, list(run(engine, cases, options.seconds)))
    if options.json:
        print(json.dumps(results))
    else:
        for corpus, by_engine in results.items():
            print_table(corpus, by_engine, options.verbose)
    guarded = [each[name] for each in results.values() for name in each if "guard" in name]
    return int(any(result["invalid_returned"] for result in guarded))


if __name__ == "__main__":
    sys.exit(main())
