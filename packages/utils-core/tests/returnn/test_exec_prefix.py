import os

import pytest

from utilspace.core import auto_prefix_os_exec_prefix_ubuntu, overwrite_os_exec
from utilspace.core._returnn import exec_prefix


@pytest.fixture
def restore_os(monkeypatch):
    for name in ("execv", "execve", "_execvpe"):
        monkeypatch.setattr(os, name, getattr(os, name))


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        ("os.execl(prog, 'alias', 'x')", "-w {}/prog x"),
        ("os.execv(b'prog', [b'prog'])", "-w ./prog"),
        ("execvp('prog', ['prog', 'x'])", "-w {}/prog x"),
        ("os.execve(path=prog, argv=[prog], env={'V': 'given'})", "-w {}/prog given"),
        ("os.execlpe('prog', 'prog', {'V': 'given', 'PATH': '/none:.'})", "-w ./prog given"),
        ("os.execvp('wrap', ['wrap', '-w', 'other'])", "-w other"),
    ],
)
def test_every_exec_is_prefixed(scripts, run_python, tmp_path, monkeypatch, call, shown):
    monkeypatch.delenv("V", raising=False)
    scripts(prog="echo direct", wrap='echo "$@" $V')
    source = f"""
        import os, subprocess, sys
        from os import execvp
        from utilspace.core import overwrite_os_exec
        sys.stderr, prog = sys.stdout, os.path.abspath("prog")
        overwrite_os_exec(["replaced"])
        overwrite_os_exec(["wrap", "-w"])
        subprocess.run(["prog"])
        {call}
    """
    shown = shown.format(tmp_path)
    assert run_python(source).splitlines() == [
        "direct",
        f"$ wrap {shown.removesuffix(' given')}",
        shown,
    ]


def test_bad_commands(restore_os):
    with pytest.raises(TypeError, match="list of arguments"):
        overwrite_os_exec("wrap")
    overwrite_os_exec(["/no/such/wrapper"])
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        os.execvp("no-such-program", ["no-such-program"])


def test_only_an_old_ubuntu_gets_the_prefix(restore_os, scripts, monkeypatch, capsys):
    scripts(loader="")
    execv = os.execv
    for version in (None, 16):
        monkeypatch.setattr(exec_prefix, "get_ubuntu_major_version", lambda v=version: v)
        auto_prefix_os_exec_prefix_ubuntu(["./loader"])
    assert capsys.readouterr().out == ""
    with pytest.raises(FileNotFoundError, match="absent"):
        auto_prefix_os_exec_prefix_ubuntu(["./absent"], ubuntu_min_version=18)
    assert os.execv is execv
    auto_prefix_os_exec_prefix_ubuntu(["./loader"], ubuntu_min_version=18)
    assert os.execv is not execv
    assert "Ubuntu 16" in capsys.readouterr().out


def test_the_note_hides_credentials(scripts, run_python):
    scripts(wrap='echo "$@"')
    source = """
        import os, sys
        from utilspace.core import overwrite_os_exec
        sys.stderr = sys.stdout
        overwrite_os_exec(["wrap"])
        os.execv("/prog", ["prog", "--token=abc"])
    """
    assert run_python(source) == "$ wrap /prog '--token=****'\n/prog --token=abc\n"
