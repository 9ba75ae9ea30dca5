"""A boot takes over a minute, so the tests that need a server are sorted by the one they need."""

import os
from pathlib import Path

import pytest

from support.configurations import FLAGS, named_server


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "server(*names): needs these real servers, or starts its own"
    )


def pytest_generate_tests(metafunc):
    if "server" in metafunc.fixturenames:
        names = metafunc.definition.get_closest_marker("server").args
        metafunc.parametrize("server", names, indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def order(item):
        if item.get_closest_marker("server") is None:
            return -1
        name = getattr(item, "callspec", None) and item.callspec.params.get("server")
        return list(FLAGS).index(name) if name else len(FLAGS)

    items.sort(key=order)


@pytest.fixture(scope="session")
def servers():
    """By name, those that have been started. The first stays up, as the others' reference."""

    class Running(dict):
        def __missing__(self, name):
            self.stop_all_but("overlap")
            server = named_server(name)
            server.name = name
            if folder := os.environ.get("SERVER_LOGS"):
                server.log_path = Path(folder) / f"{name}.log"
            self[name] = None  # One that fails to start is not tried again.
            self[name] = server.__enter__()
            return server

        def stop_all_but(self, *kept):
            for name in self.keys() - kept:
                if (server := self.pop(name)) is not None:
                    server.__exit__()

    running = Running()
    yield running
    running.stop_all_but()


@pytest.fixture
def server(request, servers):
    assert servers[request.param] is not None, "the server did not start"
    return servers[request.param]
