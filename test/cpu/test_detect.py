from importlib import metadata

import pytest
import torch

from grammar_guard.cpu import detect


@pytest.fixture(autouse=True)
def no_torch_devices(monkeypatch):
    for module in (torch.cuda, torch.xpu, torch.mps):
        monkeypatch.setattr(module, "is_available", lambda: False)


def add_card(root, kind, vendor):
    card = root / "sys/bus/pci/devices/0000:01:00.0"
    card.mkdir(parents=True)
    (card / "class").write_text(kind + "\n")
    (card / "vendor").write_text(vendor + "\n")


def add_distribution(monkeypatch, folder, name, entry_points=""):
    info = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(folder)


def test_is_on_for_a_bare_machine_even_with_the_guard_off(tmp_path):
    assert detect.wanted({}, tmp_path)
    assert detect.wanted({"GRAMMAR_GUARD": "off"}, tmp_path)


def test_its_name_is_its_entry_point():
    assert detect.NAME in metadata.entry_points(group="sglang.srt.platforms").names


@pytest.mark.parametrize("device", ["cuda", "xpu", "mps"])
def test_is_off_where_torch_has_a_device(tmp_path, monkeypatch, device):
    monkeypatch.setattr(getattr(torch, device), "is_available", lambda: True)
    assert not detect.wanted({}, tmp_path)


@pytest.mark.parametrize("name", ["nvidia0", "nvidiactl", "kfd", "dxg", "accel", "davinci0"])
def test_is_off_where_a_device_is_hidden_and_says_how_to_opt_in(tmp_path, caplog, name):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev" / name).touch()
    assert not detect.wanted({"CUDA_VISIBLE_DEVICES": ""}, tmp_path)
    assert name in caplog.text and f"SGLANG_PLATFORM={detect.NAME}" in caplog.text
    assert detect.wanted({"SGLANG_PLATFORM": detect.NAME}, tmp_path)


@pytest.mark.parametrize(
    ("kind", "vendor", "wanted"),
    [
        pytest.param("0x030200", "0x10de", False, id="datacentre GPU"),
        pytest.param("0x030000", "0x10de", False, id="desktop GPU"),
        pytest.param("0x120000", "0x1002", False, id="AMD Instinct"),
        pytest.param("0x030000", "0x1a03", True, id="server console"),
        pytest.param("0x060400", "0x10de", True, id="PCI bridge"),
    ],
)
def test_sees_a_card_that_has_no_driver(tmp_path, kind, vendor, wanted):
    add_card(tmp_path, kind, vendor)
    assert detect.wanted({}, tmp_path) is wanted


@pytest.mark.parametrize("env", [{"SGLANG_PLATFORM": "other"}, {"SGLANG_USE_CPU_ENGINE": "1"}])
def test_gives_way_to_the_operators_choice(tmp_path, env):
    assert not detect.wanted(env, tmp_path)


def test_gives_way_to_a_cpu_build(tmp_path, monkeypatch):
    add_distribution(monkeypatch, tmp_path, "sglang-cpu")
    assert not detect.wanted({}, tmp_path)


def test_gives_way_to_another_platform_plugin(tmp_path, monkeypatch):
    add_distribution(monkeypatch, tmp_path, "vendor", "[sglang.srt.platforms]\nvendor = vendor:on")
    assert not detect.wanted({}, tmp_path)
