"""Chooses the tests of a tier, and sorts those that need a server by the one they need."""

import pytest

from support.configurations import DEFAULT_TIER, FLAGS
from support.fleet import Fleet

_TIERS = {
    "quick": ({"quick"}, "only the tests that start no server and are not marked slow"),
    "full": ({"quick", "default", "full"}, "also every other topology and release"),
    "rest": ({"full"}, "only what --full adds"),
}


def pytest_addoption(parser):
    for name, (tiers, meaning) in _TIERS.items():
        parser.addoption(f"--{name}", dest="tiers", action="store_const", const=tiers, help=meaning)


def pytest_configure(config):
    for marker in (
        "server(*names): needs these real servers, or with no name starts its own",
        "slow: starts no server, but takes too long for --quick",
        "full: starts no server, but is left to --full",
    ):
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc):
    if "server" in metafunc.fixturenames:
        names = metafunc.definition.get_closest_marker("server").args
        metafunc.parametrize("server", names, indirect=True)


def server_name(item):
    return item.callspec.params.get("server") if hasattr(item, "callspec") else None


def tier_of(item):
    if item.get_closest_marker("full"):
        return "full"
    if item.get_closest_marker("server") is None:
        return "default" if item.get_closest_marker("slow") else "quick"
    return "default" if server_name(item) in DEFAULT_TIER else "full"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    def order(item):
        if item.get_closest_marker("server") is None:
            return -1
        return list(FLAGS).index(name) if (name := server_name(item)) else len(FLAGS)

    tiers = config.option.tiers or {"quick", "default"}
    config.hook.pytest_deselected(items=[item for item in items if tier_of(item) not in tiers])
    items[:] = sorted((item for item in items if tier_of(item) in tiers), key=order)


@pytest.fixture(scope="session", autouse=True)
def servers(request):
    fleet = Fleet(dict.fromkeys(filter(None, map(server_name, request.session.items))))
    yield fleet
    fleet.close()


@pytest.fixture
def server(request, servers):
    return servers[request.param]
