import contextlib
import os
import struct

import pytest

JOB_VARIABLES = ("SLURM_", "SGE_", "JOB_ID", "NSLOTS", "NHOSTS", "OMP_", "OLMO_", "CUDA_VISIBLE")


@pytest.fixture
def fake_program(tmp_path, monkeypatch):
    """Put a shell script of the given name first on PATH, and return its path."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def create(name, body):
        path = folder / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return str(path)

    return create


@pytest.fixture
def set_job(monkeypatch):
    """Leave whatever job the tests run in, and return a function that sets variables."""
    for name in list(os.environ):
        if name.startswith(JOB_VARIABLES):
            monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.fixture
def open_terminal():
    """Open a pseudo-terminal; return its file and a function that closes it and gives its text."""
    fcntl, termios = pytest.importorskip("fcntl"), pytest.importorskip("termios")
    with contextlib.ExitStack() as stack:

        def create(columns, lines=24):
            master, slave = os.openpty()
            fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
            screen = stack.enter_context(open(master, "rb", buffering=0))
            file = stack.enter_context(open(slave, "w", encoding="utf-8"))

            def shown():
                file.close()
                data = b""
                with contextlib.suppress(OSError):
                    while chunk := screen.read(4096):
                        data += chunk
                return data.decode()

            return file, shown

        yield create


@pytest.fixture
def read_stored():
    """Read each array of a file as the file holds it, by key."""
    from utilspace.core._checkpoints.opening import open_reader

    def read(path):
        with open_reader(path) as reader:
            return {key: reader.read(key) for key in reader.specs}

    return read


def pytest_generate_tests(metafunc):
    if "root" in metafunc.fixturenames:
        azure = ["az"] if metafunc.config.getoption("--azurite-port") else []
        metafunc.parametrize("root", ["folder", "s3", *azure], indirect=True)


@pytest.fixture
def root(request, tmp_path):
    """An empty folder in each kind of store."""
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue(request.param)
