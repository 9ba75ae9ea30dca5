"""Wraps SGLang's functions, and fails loudly where one has moved.

SGLang's own hook registry logs a hook that cannot be applied and serves without it.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


class HookError(RuntimeError):
    pass


@dataclass(frozen=True)
class Hook:
    target: str
    """The dotted path of a function or method."""
    wrapper: Callable[..., Any]
    """Called as `wrapper(original, *args, **kwargs)`."""
    why: str
    """The behaviour of SGLang that it corrects."""


def apply(hooks: Iterable[Hook]) -> None:
    """Applies all of the hooks or, raising `HookError`, none."""
    resolved = [(hook, *resolve(hook)) for hook in hooks]
    for hook, owner, name in resolved:
        _wrap(hook, owner, name)


def resolve(hook: Hook) -> tuple[Any, str]:
    """The module or class that holds the target, and the target's name there."""
    path, _, name = hook.target.rpartition(".")
    try:
        owner = pkgutil.resolve_name(path)
        original = getattr(owner, name)
    except Exception as error:
        raise HookError(f"cannot hook {hook.target}: {error}") from error
    if not callable(original):
        raise HookError(f"cannot hook {hook.target}: it is not a function")
    _check_parameters(hook, _unbound(owner, name))
    return owner, name


def _unbound(owner: Any, name: str) -> Callable[..., Any]:
    held = inspect.getattr_static(owner, name, None) or getattr(owner, name)
    return held.__func__ if isinstance(held, staticmethod | classmethod) else held


def _check_parameters(hook: Hook, original: Callable[..., Any]) -> None:
    """Refuses a target that can no longer be called in the way that its wrapper is written."""
    try:
        theirs = inspect.signature(original).parameters.values()
    except (TypeError, ValueError):
        return
    required = [p for p in theirs if p.default is p.empty]
    positional = [p for p in required if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = {p.name: None for p in required if p.kind is p.KEYWORD_ONLY}
    try:
        inspect.signature(hook.wrapper).bind_partial(original, *positional, **keywords)
    except TypeError as error:
        raise HookError(f"cannot hook {hook.target}: its parameters changed ({error})") from error


def _wrap(hook: Hook, owner: Any, name: str) -> None:
    original, wrapper = _unbound(owner, name), hook.wrapper

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if isinstance(owner, type):
        held = inspect.getattr_static(owner, name)
        decorated = isinstance(held, staticmethod | classmethod)
        setattr(owner, name, type(held)(hooked) if decorated else hooked)
        return
    setattr(owner, name, hooked)
    # Modules that have already run `from owner import name` hold the original.
    package = owner.__name__.partition(".")[0] + "."
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(package):
            for alias, value in list(getattr(module, "__dict__", {}).items()):
                if value is original:
                    setattr(module, alias, hooked)
