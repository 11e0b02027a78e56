import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from utilspace.core import get_patch_atfork_lib, maybe_restart_returnn_with_atfork_patch
from utilspace.core._returnn import atfork

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)

COUNTER = """
#include <pthread.h>
static int forks;
static void count(void) { forks++; }
int watch(void) { return pthread_atfork(count, 0, 0); }
int seen(void) { return forks; }
"""

JOB = """
    import ctypes, os, sys
    from utilspace.core import maybe_restart_returnn_with_atfork_patch
    if sys.argv[2] == "patch":
        maybe_restart_returnn_with_atfork_patch()
    counter = ctypes.CDLL(sys.argv[1])
    counter.watch()
    if not os.fork():
        os._exit(0)
    os.wait()
    print(counter.seen(), os.environ["LD_PRELOAD"].startswith(sys.argv[1]), flush=True)
    os.system("echo child")
"""


@pytest.fixture(autouse=True)
def own_cache(scripts, monkeypatch):
    monkeypatch.setenv("RETURNN_CACHE_DIR", "cache")
    for name in ("CC", "__RETURNN_ATFORK_PATCHED", "__RETURNN_TRY_ATFORK_PATCHED"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("action", "cache", "forks"), [("none", "c", 1), ("patch", "c", 0), ("patch", "my cache", 0)]
)
def test_handlers_no_longer_run(run_python, tmp_path, action, cache, forks):
    counter = tmp_path / "counter.so"
    command = ["cc", "-shared", "-fPIC", "-pthread", "-o", counter, "-x", "c", "-"]
    subprocess.run(command, input=COUNTER, text=True, check=True)
    env = {**os.environ, "LD_PRELOAD": str(counter), "RETURNN_CACHE_DIR": cache}
    note = ["Fork handlers are switched off."] * (action == "patch")
    assert run_python(JOB, counter, action, env=env).splitlines() == [
        *note,
        f"{forks} True",
        "child",
    ]


def test_one_vain_attempt_is_enough(monkeypatch, capsys):
    monkeypatch.setenv("__RETURNN_TRY_ATFORK_PATCHED", "1")
    maybe_restart_returnn_with_atfork_patch()
    assert "not loaded" in capsys.readouterr().out


def test_the_variable_of_macos(monkeypatch):
    seen = {}
    monkeypatch.setattr(atfork, "get_patch_atfork_lib", lambda: "/a b.dylib")
    monkeypatch.setattr(atfork, "exec_same_command", seen.update)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        maybe_restart_returnn_with_atfork_patch()
    assert seen["DYLD_INSERT_LIBRARIES"] == "/a b.dylib"


def test_the_library_is_built_once_in_a_private_place(tmp_path, monkeypatch):
    library = Path(get_patch_atfork_lib())
    assert library.parent.parent == tmp_path / "cache"
    assert library.parent.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("CC", "false")
    assert get_patch_atfork_lib() == str(library)
    library.parent.chmod(0o777)
    with pytest.raises(PermissionError, match="RETURNN_CACHE_DIR"):
        get_patch_atfork_lib()
    library.parent.chmod(0o700)
    library.parent.symlink_to(library.parent.rename(tmp_path / "elsewhere"))
    with pytest.raises(PermissionError):
        get_patch_atfork_lib()


def test_a_directory_of_another_user_is_refused(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(PermissionError, match="other users"):
        get_patch_atfork_lib()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CC", "badcc -O2", "refused -O2"),
        ("CC", "nocc", "nocc"),
        ("PATH", "/none", "cc, clang, gcc"),
    ],
)
def test_without_a_working_compiler(scripts, monkeypatch, variable, value, message):
    scripts(badcc='echo refused "$1" >&2; exit 1')
    monkeypatch.setenv(variable, value)
    with pytest.raises(RuntimeError, match=message):
        get_patch_atfork_lib()
    assert not list(Path("cache").glob("*/*"))
