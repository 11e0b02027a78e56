"""The main features of core and autograd, in tests that every operating system can run."""

import functools
import http.server
import importlib
import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from utilspace import autograd, core

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    folder = tmp_path / "naïve folder"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))


def state(step):
    return {"w": np.full((3, 4), step, np.float32), "step": step, "name": "é"}


def command(*arguments, status=0):
    line = [sys.executable, "-m", "utilspace.core", *arguments]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


@pytest.mark.parametrize("face", ["core", "core.backend", "autograd"])
def test_every_name_imports(face):
    module = importlib.import_module(f"utilspace.{face}")
    assert all(getattr(module, name) is not None for name in module.__all__)


@pytest.mark.parametrize("name", ["state.npz", "state.safetensors"])
@pytest.mark.parametrize("mmap", [False, True])
def test_a_tree_is_saved_replaced_and_loaded(name, mmap):
    core.save_tree(name, state(1))
    core.save_tree(name, state(2))
    core.assert_trees_close(core.load_tree(name, mmap=mmap), state(2), rtol=0, atol=0)
    assert os.listdir() == [name]


@pytest.mark.parametrize("background", [False, True])
def test_a_run_resumes(background):
    with core.Checkpoints("run", keep=2, background=background) as run:
        for step in (1, 2, 3, 3):
            run.save(step, state(step))
    with core.Checkpoints("run") as run:
        step, found = run.resume(state(0))
        assert (step, run.steps()) == (3, [2, 3])
    core.assert_trees_close(found, state(3), rtol=0, atol=0)


def test_a_signal_is_noted():
    with core.Preemption() as preemption:
        assert not preemption.requested()
        signal.raise_signal(signal.SIGTERM)
        assert preemption.requested()


def test_the_lock_excludes_other_processes():
    source = """
from pathlib import Path
from utilspace.core import LockFile
for _ in range(25):
    with LockFile("."):
        Path("count").write_text(str(int(Path("count").read_text()) + 1))
"""
    with core.atomic_write("count") as file:
        file.write("0")
    workers = [subprocess.Popen([sys.executable, "-c", source]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert core.load_json("count") == 75
    assert os.listdir() == ["count"]


def test_a_download_is_cached():
    with open("data.bin", "wb") as file:
        file.write(b"line\r\n\x1a" * 100)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data.bin"
        path = core.get_file(url)
        server.shutdown()
    assert core.get_file(url) == path
    with open(path, "rb") as file:
        assert file.read() == b"line\r\n\x1a" * 100


def test_the_commands_for_text():
    with open("reference.txt", "w", encoding="utf-8-sig", newline="\r\n") as file:
        file.write("die Straße ist nass\n")
    with open("output.txt", "w", encoding="utf-16") as file:
        file.write("die Straße ist nass\n")
    for metric, score in {"bleu": 100, "chrf": 100, "wer": 0}.items():
        output = command(metric, "reference.txt", "-i", "output.txt", "--json")
        assert f'"score": {score}' in output


def test_the_commands_for_checkpoints():
    core.save_tree("a.npz", state(1))
    core.save_tree("b.npz", state(2))
    command("convert", "a.npz", "a.safetensors")
    assert "float32" in command("inspect", "a.safetensors")
    command("diff", "a.npz", "a.safetensors")
    assert "step" in command("diff", "a.npz", "b.npz", status=1)


def test_the_doctor():
    facts = json.loads(command("doctor", "--json"))
    assert facts["packages"]["numpy"] == np.__version__
    assert facts["cpus"]["usable"] >= 1


def test_a_gradient_is_checked():
    x = np.array([0.5, 2.0])
    assert autograd.check_gradients(np.sin, x, vjp=lambda x, upstream: upstream * np.cos(x))
    assert not autograd.check_gradients(np.sin, x, vjp=lambda x, upstream: upstream)
