import os

import pytest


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
