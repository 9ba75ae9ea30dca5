"""A boot takes over a minute, so the tests that need a server are sorted by the one they need."""

import pytest

from support.configurations import FLAGS
from support.fleet import Fleet


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "server(*names): needs these real servers, or starts its own"
    )


def pytest_generate_tests(metafunc):
    if "server" in metafunc.fixturenames:
        names = metafunc.definition.get_closest_marker("server").args
        metafunc.parametrize("server", names, indirect=True)


def server_name(item):
    return item.callspec.params.get("server") if hasattr(item, "callspec") else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def order(item):
        if item.get_closest_marker("server") is None:
            return -1
        return list(FLAGS).index(name) if (name := server_name(item)) else len(FLAGS)

    items.sort(key=order)


@pytest.fixture(scope="session", autouse=True)
def servers(request):
    fleet = Fleet(dict.fromkeys(filter(None, map(server_name, request.session.items))))
    yield fleet
    fleet.close()


@pytest.fixture
def server(request, servers):
    return servers[request.param]
