import sys
import types

import pytest

from grammar_guard import plugin
from grammar_guard.hooks import Hook, HookError, apply
from grammar_guard.host import seams


@pytest.fixture
def host(monkeypatch):
    source = """if True:
        def double(x): return 2 * x
        def scaled(x, factor=1, *, offset=0): return x * factor + offset
        class Thing:
            @staticmethod
            def static(x): return x
            @classmethod
            def named(cls): return len(cls.__name__)
    """
    module, user = types.ModuleType("host"), types.ModuleType("host.user")
    exec(source, vars(module))
    user.twice = module.double
    monkeypatch.setitem(sys.modules, "host", module)
    monkeypatch.setitem(sys.modules, "host.user", user)
    return module, user


def add_one(original, *args):
    return original(*args) + 1


def test_functions_methods_and_earlier_imports_are_wrapped(host):
    module, user = host
    apply(Hook(f"host.{name}", add_one, "") for name in ("double", "Thing.static", "Thing.named"))
    assert (module.double(2), user.twice(2)) == (5, 5)
    assert (module.Thing().static(1), module.Thing.named()) == (2, 6)


@pytest.mark.parametrize(
    "moved",
    [
        Hook("host.gone", add_one),
        Hook("host.Thing.static", lambda original, x, y: 0),
        Hook("host.scaled", lambda original, factor, x: 0),
        Hook("host.scaled", lambda original, x, *, shift: 0),
        Hook("host.Thing", dict),
    ],
    ids=["name", "fewer parameters", "order", "keyword", "class"],
)
def test_one_moved_seam_stops_them_all(host, moved):
    with pytest.raises(HookError, match=moved.target):
        apply([Hook("host.double", add_one, ""), moved])
    assert host[0].double(2) == 4


@pytest.mark.parametrize(
    "wrapper",
    [
        lambda original, value: -original(value),
        lambda original, *args: -original(*args),
        lambda original, value, **kwargs: -original(value, **kwargs),
    ],
)
def test_arguments_that_a_wrapper_does_not_know_are_passed_on(host, wrapper):
    apply([Hook("host.scaled", wrapper)])
    scaled = host[0].scaled
    assert [scaled(2), scaled(2, 3), scaled(2, factor=3, offset=1), scaled(x=2)] == [-2, -6, -7, -2]


def test_a_subclass_takes_a_classs_place_while_its_overrides_fit(host):
    class Ours(host[0].Thing):
        def static(self, x):
            return -x

    class Stale(host[0].Thing):
        def renamed(self):
            return 0

    with pytest.raises(HookError, match="no method renamed"):
        apply([Hook("host.Thing", Stale)])
    apply([Hook("host.Thing", Ours)])
    assert host[0].Thing().static(1) == -1


@pytest.mark.parametrize("switch", ["on", "off", "misspelt"])
def test_an_import_time_hook_obeys_the_switch_and_never_raises(host, switch, monkeypatch, caplog):
    monkeypatch.setenv("GRAMMAR_GUARD", switch)
    monkeypatch.setitem(seams.ON_IMPORT, "fits", lambda: [Hook("host.double", add_one, "")])
    monkeypatch.setitem(seams.ON_IMPORT, "moved", lambda: [Hook("host.gone", add_one, "")])
    plugin.after_import("fits")
    plugin.after_import("moved")
    assert host[0].double(2) == (5 if switch == "on" else 4)
    assert ("host.gone" in caplog.text) is (switch == "on")
