import os
import sys

import pytest


@pytest.fixture(autouse=True)
def without_returnn(monkeypatch):
    """Hide a RETURNN that other tests in this process have imported."""
    for name in list(sys.modules):
        if name.partition(".")[0] == "returnn":
            monkeypatch.delitem(sys.modules, name)


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    """Work in an empty directory that leads PATH; return a function that puts scripts there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def write(**bodies):
        for name, body in bodies.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)

    return write
