from types import SimpleNamespace

import pytest

from grammar_guard import hooks
from grammar_guard.cpu import flags, seams


def test_every_hook_fits_the_installed_host():
    listed = [*seams.STARTUP, *seams.SCHEDULER]
    if not flags.is_old_host():
        listed += [seams.ARGMAX, *seams.SPECULATION]
    for hook in listed:
        assert hooks.resolve(hook)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (250, 32_768)),
        ({"max_total_tokens": 10**6}, (1000, None)),
        ({"mem_fraction_static": 0.5}, (1000, None)),
    ],
)
def test_the_pool_is_modest_unless_the_user_sizes_it(monkeypatch, given, expected):
    raw = {"max_total_tokens": None, "mem_fraction_static": None} | given
    monkeypatch.setattr(
        "sglang.srt.runtime_context.get_server_args", lambda: SimpleNamespace(_raw_input=raw)
    )

    def host(_configurator, budget, cap_tokens=None):
        return budget, cap_tokens

    assert seams._size_pool(host, None, 1000) == expected
