import os
import signal
import subprocess
import sys
import sysconfig
from importlib.metadata import version

import pytest

from utilspace.core._cli import inspect

COMMAND = [sys.executable, "-m", "utilspace.core"]
PIPES = {"stderr": subprocess.PIPE, "env": {**os.environ, "PYTHONUNBUFFERED": ""}}


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "übersetzt.txt"
    path.write_text("a b c d\n")
    return str(path)


def test_the_installed_script():
    script = os.path.join(sysconfig.get_path("scripts"), "utilspace")
    output = subprocess.check_output([script, "--version"], text=True)
    assert output == f"utilspace {version('utils-core')}\n"


@pytest.mark.parametrize("words", [[], ["bleu"], ["doctor"], ["inspect"], ["diff"], ["convert"]])
def test_help_has_examples(command, words):
    code, out, _ = command(*words, "--help")
    assert code == 0
    assert f"examples:\n  {' '.join(['utilspace', *words])}" in out


def test_help_loads_nothing_heavy(run_python):
    source = """
        import sys
        from utilspace.core._cli.main import main
        main(["--help"])
        print("numpy" in sys.modules)
    """
    assert run_python(source).endswith("False\n")


@pytest.mark.parametrize("argv", [[], ["blue"], ["bleu"], ["bleu", "a", "--lower"], ["diff", "a"]])
def test_wrong_usage(command, argv):
    code, out, err = command(*argv)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert "error:" in err and "--help" in err


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (FileNotFoundError(2, "No such file", "a b.txt"), "a b.txt: No such file"),
        (OSError(28, "No space left"), "No space left"),
        (ValueError("first\n  second"), "first second"),
        (ModuleNotFoundError("needs h5py"), "needs h5py"),
        (MemoryError(), "MemoryError"),
    ],
)
def test_errors_take_one_line(error, message, monkeypatch, command):
    def fail(args):
        raise error

    monkeypatch.setattr(inspect, "_run", fail)
    assert command("inspect", "a") == (1, "", f"utilspace: error: {message}\n")


def test_a_subcommand_chooses_its_error_code(command, tmp_path):
    assert command("diff", tmp_path / "a", tmp_path / "b").code == 2


def test_a_closed_pipe_is_quiet(text):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run([*COMMAND, "bleu", text, "-i", text], stdout=pipe, **PIPES)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_an_error(text):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "bleu", text, "-i", text], stdout=full, **PIPES)
    assert (done.returncode, done.stderr) == (1, b"utilspace: error: No space left on device\n")


def test_ctrl_c_is_quiet(text):
    # Run in the background, a process inherits SIGINT as ignored.
    source = """if True:
        import runpy, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        runpy.run_module("utilspace.core", run_name="__main__")
    """
    command = [sys.executable, "-c", source, "bleu", text]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **PIPES) as process:
        process.stdin.write(b"a" * 2_000_000)  # more than a pipe holds, so it has begun to read
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, errors) == (130, b"")


@pytest.mark.parametrize("encoding", ["ascii", "ascii:surrogateescape"])
def test_names_that_the_locale_cannot_spell(text, encoding):
    env = {**os.environ, "PYTHONIOENCODING": encoding}
    output = subprocess.check_output([*COMMAND, "bleu", text, "-i", text, text], env=env)
    assert b"bersetzt.txt  100.00" in output
