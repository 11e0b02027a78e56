import importlib.util
import json
import os
import sys

import pytest

from utilspace.core._cli import diagnosis
from utilspace.core._cli.main import main
from utilspace.core._system.gpus import Gpu

MISSING = "raise ModuleNotFoundError('absent', name=__name__)"
TORCH = """
from types import SimpleNamespace as Space
print("noise without a line end", end="", flush=True)
__version__, version = "2.9.0", Space(cuda={cuda!r})
cuda = Space(is_available=lambda: {count}, device_count=lambda: {count})
cuda.get_device_name = lambda index: "T4"
"""
JAX = """
import os
from types import SimpleNamespace as Space
__version__ = "0.7.0"
kind = "preallocate=" + os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]
devices = lambda: [Space(platform="gpu", id=0, device_kind=kind)]
"""


def set_members(monkeypatch, versions):
    def member_versions(member):
        return {name: version for name, version in versions.items() if name.endswith(member)}

    monkeypatch.setattr(diagnosis, "member_versions", member_versions)


@pytest.fixture(autouse=True)
def quiet_machine(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "CUDA_")) or name.endswith(("RANK", "SIZE", "_THREADS")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(diagnosis, "installed_gpus", list)
    monkeypatch.setattr(diagnosis, "installed_version", {}.get)
    set_members(monkeypatch, {"utils-core": "1.2.3"})
    monkeypatch.setattr(diagnosis, "cpu_limits", lambda: {"machine": 8, "affinity": 8})


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Run the command beside frameworks of the given source; return its text, or its JSON."""
    monkeypatch.syspath_prepend(tmp_path)

    def run(*options, torch=MISSING, jax=MISSING):
        (tmp_path / "torch.py").write_text(torch)
        (tmp_path / "jax.py").write_text(jax)
        assert main(["doctor", *options]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in options else output

    return run


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(diagnosis, "installed_gpus", lambda: [Gpu(0, "T4", "GPU-a", [])])


def rows(text):
    return {" ".join(line.split()) for line in text.splitlines()}


def test_a_machine_with_core_alone(doctor, monkeypatch):
    monkeypatch.setattr(diagnosis, "memory_limits", dict)
    assert rows(doctor()) >= {
        "utils-core 1.2.3",
        "utils-jax not installed",
        "torch not installed",
        "CPUs 8 usable, limited by machine (machine 8, affinity 8)",
        "Memory unknown",
        "GPUs none",
        "No warnings.",
    }


def test_limits_and_variables(doctor, monkeypatch):
    monkeypatch.setattr(
        diagnosis, "cpu_limits", lambda: {"machine": 64, "affinity": 32, "cgroup": 2}
    )
    shown = {"RANK": "2", "WORLD_SIZE": "2", "SLURM_MEM_PER_NODE": "64"}
    for name, value in {**shown, "SLURM_JWT": "hush", "HF_TOKEN": "hush"}.items():
        monkeypatch.setenv(name, value)
    facts = doctor("--json")
    assert (facts["cpus"]["usable"], facts["cpus"]["limited_by"]) == (2, "cgroup")
    assert (facts["memory"]["usable"], facts["memory"]["limited_by"]) == (64 * 2**20, "slurm")
    assert facts["variables"] == shown
    threads, rank = facts["warnings"]
    assert "32 threads" in threads
    assert "WORLD_SIZE" in rank
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("MKL_NUM_THREADS", "3")
    text = doctor()
    assert "RANK 2" in rows(text)
    assert "Warning: MKL_NUM_THREADS asks for more" in text
    assert "OMP_NUM_THREADS" not in text
    assert "hush" not in text + str(facts)


def test_frameworks_on_a_gpu(doctor, gpu, tmp_path):
    (tmp_path / "jax_cuda12_plugin-1.dist-info").mkdir()
    (tmp_path / "jax_cuda12_plugin-1.dist-info/METADATA").write_text("Name: jax-cuda12-plugin")
    assert rows(doctor(torch=TORCH.format(cuda="12.8", count=1), jax=JAX)) >= {
        "torch 2.9.0; cuda 12.8 wheel; devices: cpu, cuda:0 (T4)",
        "jax 0.7.0; cuda 12 wheel; devices: gpu:0 (preallocate=false)",
        "GPUs T4",
        "No warnings.",
    }


@pytest.mark.parametrize(
    ("cuda", "visible", "warning"),
    [(None, "0", "CPU wheel"), ("13.0", "0", "driver supports cuda 13.0"), ("13.0", "", "hides")],
)
def test_a_gpu_that_goes_unused(doctor, gpu, monkeypatch, cuda, visible, warning):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    [found] = doctor("--json", torch=TORCH.format(cuda=cuda, count=0))["warnings"]
    assert warning in found


@pytest.mark.parametrize("name", ["utils-jax", "utilspace-jax"])
def test_a_backend_without_its_framework(doctor, monkeypatch, name):
    set_members(monkeypatch, {name: "1.0.0"})
    assert doctor("--json")["warnings"] == [f"{name} is installed, but jax is not."]


def test_the_names_of_an_index(doctor, monkeypatch):
    set_members(monkeypatch, {"utilspace-core": "1.2.3"})
    shown = rows(doctor())
    assert shown >= {"utilspace-core 1.2.3", "No warnings."}
    assert "utils-core not installed" not in shown
    set_members(monkeypatch, {"utilspace-core": "1.2.3", "utils-core": "1.0.0"})
    [warning] = doctor("--json")["warnings"]
    assert "both installed" in warning


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("raise OSError('no\\nlibcudnn')", "OSError: no libcudnn"),
        ("import absent_part", "ModuleNotFoundError: No module named 'absent_part'"),
        ("raise SystemExit(3)", "it ended the process with exit code 3"),
        ("raise SystemExit(0)", "it ended the process"),
        (
            "import os, resource, signal; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
            "os.kill(os.getpid(), signal.SIGSEGV)",
            "it crashed with SIGSEGV",
        ),
    ],
)
def test_a_broken_framework_is_reported(doctor, source, error):
    facts = doctor("--json", torch=source)
    assert facts["backends"]["torch"]["status"] == "broken"
    assert facts["backends"]["jax"]["status"] == "missing"
    assert facts["warnings"] == [f"torch is installed but does not work: {error}"]


def test_what_was_learnt_before_a_crash_is_kept(doctor):
    source = TORCH.format(cuda="12.8", count="__import__('os')._exit(4)")
    line = "torch 2.9.0; cuda 12.8 wheel; broken: it ended the process with exit code 4"
    assert line in rows(doctor(torch=source))


def test_a_framework_that_hangs(doctor):
    facts = doctor("--json", "--timeout", "0.3", jax="import time; time.sleep(600)")
    assert "no answer within 0.3 seconds" in facts["backends"]["jax"]["error"]


def test_an_interpreter_that_cannot_be_started(doctor, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert "Python could not be started" in doctor()


@pytest.mark.parametrize("seconds", ["0", "inf", "soon"])
def test_a_bad_timeout(capsys, seconds):
    assert main(["doctor", "--timeout", seconds]) == 2
    assert "expected seconds" in capsys.readouterr().err


def test_the_real_frameworks(capsys):
    assert main(["doctor", "--json", "--timeout", "140"]) == 0
    for name, backend in json.loads(capsys.readouterr().out)["backends"].items():
        installed = importlib.util.find_spec(name) is not None
        assert backend["status"] == ("ok" if installed else "missing")
        assert bool(backend["devices"]) is installed
