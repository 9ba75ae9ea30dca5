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
    [Hook("host.gone", add_one, ""), Hook("host.Thing.static", lambda original: 0, "")],
    ids=["name", "parameters"],
)
def test_one_moved_seam_stops_them_all(host, moved):
    with pytest.raises(HookError, match=moved.target):
        apply([Hook("host.double", add_one, ""), moved])
    assert host[0].double(2) == 4


@pytest.mark.parametrize("switch", ["on", "off", "misspelt"])
def test_an_import_time_hook_obeys_the_switch_and_never_raises(host, switch, monkeypatch, caplog):
    monkeypatch.setenv("GRAMMAR_GUARD", switch)
    monkeypatch.setitem(seams.ON_IMPORT, "fits", lambda: [Hook("host.double", add_one, "")])
    monkeypatch.setitem(seams.ON_IMPORT, "moved", lambda: [Hook("host.gone", add_one, "")])
    plugin.after_import("fits")
    plugin.after_import("moved")
    assert host[0].double(2) == (5 if switch == "on" else 4)
    assert ("host.gone" in caplog.text) is (switch == "on")
