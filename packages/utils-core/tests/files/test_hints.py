import ctypes
import errno
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from utilspace.core._files.hints import reserve_space, start_writeback


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reserves space")
def test_reserving_takes_the_blocks_that_fallocate_takes(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    theirs.touch()
    if subprocess.run(["fallocate", "--keep-size", "--length", "1M", theirs]).returncode:
        pytest.skip("this file system cannot reserve space")
    with open(ours, "xb") as file:
        reserve_space(file.fileno(), 1 << 20)
        assert ours.stat().st_blocks == pytest.approx(theirs.stat().st_blocks, abs=16)
        file.write(b"abc")
    assert ours.read_bytes() == b"abc"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reserves space")
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_reservation_that_fails_halfway_is_given_back(tmp_path, monkeypatch, code):
    def run_out(descriptor, mode, offset, size):
        os.posix_fallocate(descriptor, 0, size.value // 2)
        ctypes.set_errno(code)
        return -1

    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace(fallocate64=run_out))
    with open(tmp_path / "data", "xb") as file:
        reserve_space(file.fileno(), 1 << 20)
        assert os.fstat(file.fileno()).st_blocks <= 16


@pytest.mark.parametrize("hint", [reserve_space, start_writeback])
def test_a_refused_hint_is_no_error(hint):
    reading, writing = os.pipe()
    with open(reading, "rb") as source:
        with open(writing, "wb") as file:
            hint(file.fileno(), 4096)
            file.write(b"abc")
        assert source.read() == b"abc"
