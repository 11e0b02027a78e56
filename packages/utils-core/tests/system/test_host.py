import platform
import struct

import pytest

from utilspace import core
from utilspace.core._system import host


@pytest.fixture
def lsb_release(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_LSB_RELEASE", tmp_path / "lsb-release")
    return tmp_path / "lsb-release"


def test_word_size():
    assert core.is_64bit_platform() is (struct.calcsize("P") == 8)


def test_cpu_model(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(platform, "processor", lambda: "arm")
    assert core.get_cpu_model_name() == "arm"
    (tmp_path / "cpuinfo").write_text("model\t: 85\nmodel name\t: One: 3GHz \nmodel name\t: Two\n")
    assert core.get_cpu_model_name() == "One: 3GHz"


def test_lsb_release(lsb_release):
    with pytest.raises(FileNotFoundError):
        core.get_lsb_release()
    lsb_release.write_text('# a=b\nDISTRIB_ID=Ubuntu\n\nnoise\nDISTRIB_RELEASE=22.04\nX="a = b"')
    assert core.get_lsb_release() == {
        "DISTRIB_ID": "Ubuntu",
        "DISTRIB_RELEASE": "22.04",
        "X": "a = b",
    }
    assert core.get_ubuntu_major_version() == 22
    lsb_release.write_text("DISTRIB_ID=LinuxMint\nDISTRIB_RELEASE=21")
    assert core.get_ubuntu_major_version() is None


@pytest.mark.parametrize(
    ("release", "version"),
    [
        ({"ID": "ubuntu", "VERSION_ID": "24.04"}, 24),
        ({"ID": "ubuntu"}, None),
        ({"ID": "debian", "VERSION_ID": "12"}, None),
        (None, None),
    ],
)
def test_os_release_stands_in(lsb_release, monkeypatch, release, version):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release or lsb_release.stat())
    assert core.get_ubuntu_major_version() == version
