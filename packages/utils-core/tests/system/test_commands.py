import os
import select
import shlex
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from utilspace.core import sys_cmd_out_lines, sys_exec_out, sys_exec_ret_code, which
from utilspace.core._system.commands import query, try_query


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        (r"printf ' a \n\ngr\303\274\303\237\n'", ["a", "", "grüß"]),
        (r"printf 'a\r\nb'", ["a", "b"]),
        (r"printf 'a\rb\fc\n\n'", ["a\rb\fc", ""]),
        ("echo $LC_ALL$LANGUAGE", ["C.UTF-8"]),
        ("cat", []),
    ],
)
def test_lines(command, lines, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "de")
    assert sys_cmd_out_lines(command) == lines


def test_a_failure_keeps_the_output_so_far(capfd):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        sys_cmd_out_lines(r"printf 'so far\303'; echo why >&2; exit 3")
    assert (caught.value.returncode, caught.value.output) == (3, "so far\ufffd")
    assert capfd.readouterr().err == "why\n"


def test_arguments_reach_the_program_as_they_are():
    assert sys_exec_out("echo", " $HOME; *", Path("a b")) == " $HOME; * a b\n"
    assert sys_exec_out("echo $V", shell=True, env={"V": "x"}) == "x\n"
    assert sys_exec_out("pwd", cwd="/", text=True) == "/\n"


def test_input(tmp_path):
    assert sys_exec_out("cat") == ""
    assert (
        sys_exec_out("cat", input="ü".encode()) == sys_exec_out("cat", input="ü", text=True) == "ü"
    )
    assert sys_exec_out("cat", input="ü", text=True, encoding="latin-1") == "ü"
    (tmp_path / "in").write_text("fed")
    with open(tmp_path / "in") as file:
        assert sys_exec_out("cat", stdin=file) == "fed"


def test_what_cannot_be_run(tmp_path):
    with pytest.raises(FileNotFoundError):
        sys_exec_out(tmp_path / "absent")
    with pytest.raises(FileNotFoundError):
        sys_exec_out("true", cwd=tmp_path / "absent")
    with pytest.raises(TypeError, match="expected a program"):
        sys_exec_out()


def test_exit_codes():
    assert [sys_exec_ret_code(program) for program in ("true", "false")] == [0, 1]
    assert sys_exec_ret_code("exit 5", shell=True, valid=(0, 5)) == 5
    assert sys_exec_ret_code("exit 9", shell=True, valid=None) == 9
    with pytest.raises(subprocess.CalledProcessError, match="status 2"):
        sys_exec_ret_code("exit 2", shell=True)


def test_a_query_is_silent(capfd):
    assert try_query(["sh", "-c", "echo out; echo noise >&2"], timeout=60) == "out\n"
    assert try_query(["sh", "-c", "echo noise >&2; exit 1"], timeout=60) is None
    assert try_query(["/no/such/program"], timeout=60) is None
    assert capfd.readouterr() == ("", "")


def test_a_query_that_hangs_is_killed_with_its_children(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    communicate = subprocess.Popen.communicate

    def once_the_child_runs(process, timeout):
        select.select([reader], [], [], 60)
        return communicate(process, timeout=timeout)

    monkeypatch.setattr(subprocess.Popen, "communicate", once_the_child_runs)
    with pytest.raises(subprocess.TimeoutExpired):
        query(["sh", "-c", '(echo up; exec sleep 600) > "$0" & wait', pipe], timeout=0.05)
    assert os.read(reader, 9) == b"up\n"
    assert select.select([reader], [], [], 60)[0]
    assert os.read(reader, 9) == b""  # no writer is left
    os.close(reader)


def test_which(fake_program, tmp_path, monkeypatch):
    program = fake_program("tool", "")
    monkeypatch.chdir(tmp_path)
    Path("bin/plain").touch()
    os.mkdir("bin/folder")
    os.mkfifo("bin/sh", 0o755)
    assert which("tool") == which(Path(program)) == program
    assert which("bin/tool") == "bin/tool"
    assert [which(name) for name in ("plain", "folder", "bin/plain", "bin/sh", "")] == [None] * 5
    assert os.path.isfile(which("sh"))
    monkeypatch.delenv("PATH")
    assert which("tool") is None
    assert os.path.dirname(which("sh")) in os.defpath.split(os.pathsep)


def test_only_a_shell_command_shares_our_input(run_python):
    source = """
        from utilspace import core
        print([core.sys_exec_out("cat")], core.sys_cmd_out_lines("cat"))
    """
    assert run_python(source, input="fed") == "[''] ['fed']\n"


@pytest.mark.parametrize(("code", "timeout"), [("exit(3)", None), ("while 1: pass", 0.05)])
def test_errors_hide_credentials(code, timeout):
    arguments = [sys.executable, "-c", code, "--token", "s3cr3t", "https://s3cr3t@host"]
    for command, shell in (arguments, False), (["exec " + shlex.join(arguments)], True):
        with pytest.raises(subprocess.SubprocessError, match="--token") as caught:
            sys_exec_out(*command, shell=shell, timeout=timeout)
        assert "s3cr3t" not in f"{traceback.format_exception(caught.value)} {caught.value!r}"
