"""Wraps SGLang's functions, and fails loudly where one has moved.

A hook is a function `wrapper(original, ...)`, marked with `@hook`. Its docstring says which
behaviour of SGLang it corrects. Arguments that it does not name go on to `original` unseen.

SGLang's own hook registry logs a hook that cannot be applied and serves without it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_TARGETS = "_grammar_guard_targets"
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class HookError(RuntimeError):
    pass


@dataclass(frozen=True)
class Hook:
    target: str
    """The dotted path of a function, a method or a class."""
    wrapper: Callable[..., Any]
    """For a class, the subclass that takes its name in that module. It holds only overrides."""
    why: str = ""
    """For a wrapper that has no docstring of its own."""


def hook(*targets: str) -> Callable[[F], F]:
    def mark(wrapper: F) -> F:
        setattr(wrapper, _TARGETS, targets)
        return wrapper

    return mark


def declared_in(*modules: str) -> list[Hook]:
    """Of two hooks on one target, the later runs first."""
    return [
        Hook(target, value)
        for name in modules
        for value in vars(importlib.import_module(name)).values()
        if getattr(value, "__module__", None) == name
        for target in getattr(value, _TARGETS, ())
    ]


def apply(hooks: Iterable[Hook]) -> None:
    """Applies all of the hooks or, raising `HookError`, none."""
    resolved = [(hook, *resolve(hook)) for hook in hooks]
    for hook, owner, name in resolved:
        if isinstance(hook.wrapper, type):
            setattr(owner, name, hook.wrapper)
        else:
            _wrap(hook, owner, name)


def resolve(hook: Hook) -> tuple[Any, str]:
    """The module or class that holds the target, and the target's name there."""
    path, _, name = hook.target.rpartition(".")
    try:
        owner = pkgutil.resolve_name(path)
        original = _unbound(owner, name)
        if isinstance(hook.wrapper, type):
            _check_overrides(hook.wrapper, original)
        else:
            _adapted(hook.wrapper, original)
    except Exception as error:
        raise HookError(f"cannot hook {hook.target}: {error}") from error
    return owner, name


def _unbound(owner: Any, name: str) -> Any:
    held = inspect.getattr_static(owner, name, None) or getattr(owner, name)
    return held.__func__ if isinstance(held, staticmethod | classmethod) else held


def _check_overrides(subclass: type, original: type) -> None:
    if not issubclass(subclass, original):
        raise TypeError(f"it is now {original.__module__}.{original.__qualname__}")
    for name, value in vars(subclass).items():
        if inspect.isfunction(value) and not hasattr(subclass.__base__, name):
            raise TypeError(f"it has no method {name}")


def _adapted(wrapper: Callable[..., Any], original: Any) -> Callable[..., Any]:
    """The wrapper, callable as `original` is. It raises `TypeError` if that cannot be done."""
    theirs = inspect.signature(original).parameters
    ours = dict(list(inspect.signature(wrapper).parameters.items())[1:])
    if any(each.kind in _VARIADIC for each in theirs.values()):
        return lambda *args, **kwargs: wrapper(original, *args, **kwargs)
    their_order, our_order = _positional(theirs), _positional(ours)
    our_names = dict(zip(their_order, our_order, strict=False))
    for name, each in ours.items():
        if name in their_order and name in our_order and our_names.get(name) != name:
            raise TypeError(f"its parameter {name} has moved")
        is_needed = each.default is each.empty and each.kind not in _VARIADIC
        if is_needed and name not in (our_names.values() if name in our_order else theirs):
            raise TypeError(f"it has no parameter {name}")
    kinds = {each.kind for each in ours.values()}
    most = len(their_order if Parameter.VAR_POSITIONAL in kinds else our_order)
    unknown = () if Parameter.VAR_KEYWORD in kinds else theirs.keys() - {*our_names, *ours}

    def hooked(*args: Any, **kwargs: Any) -> Any:
        if len(args) > most:
            kwargs.update(zip(their_order[most:], args[most:], strict=False))
        elif not kwargs:
            return wrapper(original, *args)
        unseen = {name: kwargs.pop(name) for name in unknown if name in kwargs}
        seen = {our_names.get(name, name): value for name, value in kwargs.items()}
        return wrapper(functools.partial(original, **unseen), *args[:most], **seen)

    return hooked


def _positional(parameters: Mapping[str, Parameter]) -> list[str]:
    return [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _wrap(hook: Hook, owner: Any, name: str) -> None:
    original = _unbound(owner, name)
    hooked = functools.wraps(original)(_adapted(hook.wrapper, original))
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
