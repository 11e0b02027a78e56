"""Cut streams (S1), short reads and writes (S2) and false lengths (S3)."""

import io
import os
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from utilspace import core
from utilspace.core import read_pickled_object, serialize_object, write_pickled_object
from utilspace.core._python.pickling import streams

BIG = bytes(range(256)) * 20_000  # more than any pipe or socket holds, and than one read asks for


def test_frames_follow_one_another_and_are_flushed():
    raw = io.BytesIO()
    writer = io.BufferedWriter(raw)
    write_pickled_object(writer, None)
    with pytest.raises(TypeError):
        write_pickled_object(writer, [BIG, threading.Lock()])
    write_pickled_object(writer, ["two"])
    stream = io.BytesIO(raw.getvalue())
    assert [read_pickled_object(stream), read_pickled_object(stream)] == [None, ["two"]]
    with pytest.raises(EOFError):
        read_pickled_object(stream)


def test_a_pipe_cut_at_any_byte():
    data = serialize_object({"epoch": 3, "losses": [0.5, 0.25]})
    for cut in range(len(data)):
        source, sink = os.pipe()
        os.write(sink, data[:cut])
        os.close(sink)
        with open(source, "rb") as pipe, pytest.raises(EOFError, match="ended after"):
            read_pickled_object(pipe)


def test_a_writer_killed_within_a_frame():
    source = "import sys; from utilspace.core import write_pickled_object as write\n"
    source += "write(sys.stdout.buffer, 'whole'); write(sys.stdout.buffer, bytes(10**7))"
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as writer:
        assert read_pickled_object(writer.stdout) == "whole"
        assert writer.stdout.peek(1)  # the second frame has begun, and cannot fit into the pipe
        writer.kill()
        with pytest.raises(EOFError):
            read_pickled_object(writer.stdout)


@pytest.mark.parametrize("timeout", [60, 0], ids=["short", "non-blocking"])
def test_raw_sockets(timeout):
    near, far = socket.socketpair()
    near.settimeout(timeout)  # with either, a write takes only what fits
    far.settimeout(timeout)

    def send():
        with near, near.makefile("wb", buffering=0) as stream:
            write_pickled_object(stream, BIG)
            write_pickled_object(stream, "next")

    with ThreadPoolExecutor(1) as pool, far, far.makefile("rb", buffering=0) as stream:
        sent = pool.submit(send)
        assert read_pickled_object(stream) == BIG
        assert read_pickled_object(stream) == "next"
        sent.result()


def test_a_non_blocking_reader_waits_within_a_frame():
    data = serialize_object("late")
    near, far = socket.socketpair()
    far.setblocking(False)
    pieces = iter([data[:2], data[2:6], data[6:]])

    def read(size):
        piece = raw.read(size)
        if piece is None:
            near.sendall(next(pieces))
        return piece

    with near, far, far.makefile("rb", buffering=0) as raw:
        assert read_pickled_object(SimpleNamespace(read=read, fileno=raw.fileno)) == "late"


def test_nothing_is_read_past_the_frame():
    source, sink = os.pipe()
    os.write(sink, serialize_object("frame") + b"rest")
    os.close(sink)
    with open(source, "rb", buffering=0) as pipe:
        assert read_pickled_object(pipe) == "frame"
        assert [core.read_bytes_to_new_buffer(pipe, n).read() for n in (0, 3)] == [b"", b"res"]
        assert pipe.read() == b"t"


def test_writers_that_do_not_count_or_do_not_advance():
    pieces = []
    write_pickled_object(SimpleNamespace(write=pieces.append, flush=lambda: None), 1)
    assert pieces == [serialize_object(1)]
    with pytest.raises(OSError, match="no more data"):
        write_pickled_object(SimpleNamespace(write=lambda data: 0), 1)


@pytest.mark.parametrize("length", [0, -1, -(2**31)])
def test_a_length_below_one(length):
    with pytest.raises(ValueError, match=f"found {length}"):
        core.deserialize_object(struct.pack("<i", length) + b"N.")


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_a_false_length_reserves_no_memory(run_python, tmp_path):
    (tmp_path / "frame").write_bytes(struct.pack("<i", 2**31 - 1) + b"abc")
    source = """
        import resource, sys
        from utilspace.core import read_pickled_object
        with open("/proc/self/statm") as statm:
            limit = int(statm.read().split()[0]) * resource.getpagesize() + 16 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        with open(sys.argv[1], "rb") as file:
            try:
                read_pickled_object(file)
            except EOFError as error:
                print(error)
    """
    assert "after 3 of 2,147,483,647 bytes" in run_python(source, tmp_path / "frame")


def test_sizes_out_of_range(monkeypatch):
    with pytest.raises(ValueError, match="0 or more"):
        core.read_bytes_to_new_buffer(io.BytesIO(b"abc"), -1)
    monkeypatch.setattr(streams, "_MAX_LENGTH", 100)
    stream = io.BytesIO()
    with pytest.raises(ValueError, match="at most 100"):
        write_pickled_object(stream, bytes(100))
    assert stream.getvalue() == b""
