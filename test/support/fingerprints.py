"""Lists the functions of SGLang that the guard relies on. Run, it records their fingerprints."""

import importlib
import inspect
import json
import pkgutil

import grammar_guard
from grammar_guard import hooks
from grammar_guard.cpu import flags
from grammar_guard.cpu import seams as cpu_seams
from grammar_guard.host import fingerprints, release, seams

# The guard does their work in their place, or depends on how they do it.
REPLACED = {
    "sglang.srt.constrained.reasoner_grammar_backend": r"ReasonerGrammarObject",
    "sglang.srt.layers.sampler.Sampler": r"forward",
    release.REQ: r"_finish",
}


def every_hook():
    listed = hooks.declared_in(*(each for names in seams.BY_PROCESS.values() for each in names))
    listed += [hook for list_hooks in seams.ON_IMPORT.values() for hook in list_hooks()]
    listed += [*cpu_seams.STARTUP, *cpu_seams.SCHEDULER]
    if not flags.is_old_host():
        cpu_seams.fill_missing_kernels()
        listed += [cpu_seams.ARGMAX, *cpu_seams.DP_ATTENTION, *cpu_seams.SPECULATION]
    return listed


def overridden():
    """The methods of SGLang's classes that ours override."""
    for found in pkgutil.walk_packages(grammar_guard.__path__, "grammar_guard."):
        is_other_release = "sampling_" in found.name and ".host." in found.name
        if is_other_release or (".host.draft_" in found.name and not release.VERIFIES_OUR_DRAFTS):
            continue
        if found.name.split(".")[1] not in ("api", "cpu", "host"):
            continue
        for _, ours in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            classes = ours.__mro__ if ours.__module__ == found.name else ()
            base = next((each for each in classes if each.__module__.startswith("sglang")), None)
            if base is not None:
                names = (name for each in classes[: classes.index(base)] for name in vars(each))
                yield from ((base, name) for name in names if hasattr(base, name))


def replaced():
    for path, part in REPLACED.items():
        owner = pkgutil.resolve_name(path)
        for name, value in vars(owner).items():
            if part in name and inspect.isclass(value):
                yield from ((value, method) for method in vars(value))
            elif part in name:
                yield owner, name


def current():
    places = [*map(hooks.resolve, every_hook()), *overridden(), *replaced()]
    for path, names in seams.PRIVATE_NAMES.items():
        places += [(pkgutil.resolve_name(f"sglang.srt.{path}"), name) for name in names]
    found = {}
    for owner, name in places:
        value = getattr(owner, name, None)
        code = inspect.unwrap(value.fget if isinstance(value, property) else value)
        if inspect.isroutine(code) and "/sglang/" in getattr(
            getattr(code, "__code__", None), "co_filename", ""
        ):
            is_module = inspect.ismodule(owner)
            path = (
                f"{owner.__name__}:" if is_module else f"{owner.__module__}:{owner.__qualname__}."
            )
            found[path + name] = fingerprints.fingerprint(value)
    return dict(sorted(found.items()))


if __name__ == "__main__":
    fingerprints.RECORD.parent.mkdir(exist_ok=True)
    fingerprints.RECORD.write_text(json.dumps(current(), indent=1) + "\n")
