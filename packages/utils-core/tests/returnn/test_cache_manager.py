import socket
from pathlib import Path

import pytest

from utilspace.core import cf
from utilspace.core._returnn import cache_manager


@pytest.fixture(autouse=True)
def cluster(scripts, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("DEBUG", "0")
    scripts(cf='echo "$1" >> calls; touch "$1.local"; echo "$PWD/$1.local"')


def test_each_file_is_copied_once(tmp_path, monkeypatch):
    assert cf("a b") == cf(Path("a b")) == str(tmp_path / "a b.local")
    assert Path("calls").read_text() == "a b\n"
    Path("sub").mkdir()
    monkeypatch.chdir("sub")
    assert cf("a b") == str(tmp_path / "sub/a b.local")


def test_off_a_cluster(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID")
    monkeypatch.setattr(socket, "gethostname", lambda: "pc")
    assert cf(Path("a")) == "a"


def test_while_debugging(monkeypatch, capsys):
    cache_manager._note_debugging.cache_clear()
    monkeypatch.setenv("DEBUG", "true")
    assert [cf("a"), cf("b")] == ["a", "b"]
    assert capsys.readouterr().out.count("DEBUG") == 1


@pytest.mark.parametrize("script", ["exit 1", "echo /no/such/file", "true", None])
def test_without_a_copy_the_file_itself_serves(scripts, monkeypatch, capsys, script):
    scripts(cf=script)
    if script is None:
        monkeypatch.setenv("PATH", "/no/such/folder")
    assert cf("a") == cf("a") == "a"
    assert len(capsys.readouterr().out.splitlines()) == 1
