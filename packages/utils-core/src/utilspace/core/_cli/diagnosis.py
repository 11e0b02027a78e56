"""The facts and warnings that `utilspace doctor` shows."""

import json
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Literal, TypedDict

from .._python.extras import EXTRAS, installed_version, member_versions
from .._system.commands import query
from .._system.environment import count_in_env
from .._system.gpus import installed_gpus, visible_names
from .._system.host import get_cpu_model_name
from .._system.resources import cpu_limits, memory_limits
from .._text.secrets import hide_secrets
from . import backend_probe

_MEMBERS = ("core", "torch", "jax", "autograd")
_DEPENDENCIES = ("numpy", "jaxlib", *EXTRAS, "ml_dtypes")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Variables are listed by name, not by prefix: reports get published, and SLURM_JWT is a secret.
_SHOWN_VARIABLES = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    *("SLURM_JOB_ID", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID"),
    *("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE"),
    *("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"),
)


class Backend(TypedDict):
    """What importing a framework showed."""

    status: Literal["ok", "missing", "broken"]
    version: str | None
    flavour: str | None
    devices: list[str] | None
    error: str | None


class Resource(TypedDict):
    """The limits on CPUs or memory by their source, and the tightest of them."""

    usable: int | None
    limited_by: str | None
    limits: dict[str, int]


class Cpus(Resource):
    """The processor and the limits on its use."""

    model: str | None


class Facts(TypedDict):
    """The whole report, as `--json` prints it."""

    python: str
    platform: str
    packages: dict[str, str | None]
    backends: dict[str, Backend]
    cpus: Cpus
    memory: Resource
    gpus: dict[str, list[str]]
    variables: dict[str, str]
    warnings: list[str]


def diagnose(timeout: float) -> Facts:
    """Gather the report, giving each framework `timeout` seconds to answer."""
    gpus = installed_gpus()
    facts: Facts = {
        "python": f"{platform.python_version()} ({platform.python_implementation()})",
        "platform": platform.platform(),
        "packages": _packages(),
        "backends": {name: _probe(name, timeout) for name in ("torch", "jax")},
        "cpus": {"model": get_cpu_model_name(), **_usable(cpu_limits())},
        "memory": _usable(memory_limits()),
        "gpus": {"installed": [gpu.name for gpu in gpus], "visible": visible_names(gpus)},
        "variables": {name: os.environ[name] for name in _SHOWN_VARIABLES if name in os.environ},
        "warnings": [],
    }
    facts["warnings"] = [*_name_warnings(facts), *_backend_warnings(facts), *_job_warnings(facts)]
    return facts


def _packages() -> dict[str, str | None]:
    """List each member by the names that it is installed under, then the dependencies."""
    packages: dict[str, str | None] = {}
    for member in _MEMBERS:
        packages[f"utils-{member}"] = None
        packages.update(member_versions(member))
    for name in _DEPENDENCIES:
        packages[name] = installed_version(name)
    return packages


def _usable(limits: dict[str, int]) -> Resource:
    if not limits:
        return {"usable": None, "limited_by": None, "limits": limits}
    source = min(limits, key=limits.__getitem__)
    return {"usable": limits[source], "limited_by": source, "limits": limits}


def _probe(name: str, timeout: float) -> Backend:
    """Import a framework in another process, which may crash or hang without harm to this one."""
    env = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # a job may be using the GPU's memory
    }
    output, failure = "", "it ended the process"
    try:
        output = query(
            [sys.executable, "-P", "-m", backend_probe.__name__, name], timeout=timeout, env=env
        )
    except subprocess.TimeoutExpired as error:
        output = os.fsdecode(error.output or "")
        failure = f"no answer within {timeout:g} seconds (--timeout allows more)"
    except subprocess.CalledProcessError as error:
        output, failure = error.output, _cause_of_death(error.returncode)
    except OSError as error:
        failure = f"Python could not be started: {error}"
    found: Backend = {
        "status": "broken",
        "version": None,
        "flavour": None,
        "devices": None,
        "error": None,
    }
    for line in output.split("\n"):
        if line.startswith(backend_probe.MARK):
            found.update(json.loads(line.removeprefix(backend_probe.MARK)))
    if found["status"] == "broken":
        found["version"] = found["version"] or installed_version(name)
        found["error"] = hide_secrets(found["error"] or failure)
    return found


def _cause_of_death(code: int) -> str:
    if code > 0:
        return f"it ended the process with exit code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"it crashed with {names.get(-code, f'signal {-code}')}"


def _name_warnings(facts: Facts) -> Iterator[str]:
    for member in _MEMBERS:
        by_url, by_index = f"utils-{member}", f"utilspace-{member}"
        if facts["packages"][by_url] and facts["packages"].get(by_index):
            yield (
                f"{by_url} and {by_index} are both installed, and overwrite each other's files: "
                "uninstall both, then install one."
            )


def _backend_warnings(facts: Facts) -> Iterator[str]:
    gpus = facts["gpus"]
    if gpus["installed"] and not gpus["visible"]:
        yield "CUDA_VISIBLE_DEVICES hides every GPU of this machine."
    for name, backend in facts["backends"].items():
        devices = backend["devices"] or []
        if backend["status"] == "broken":
            yield f"{name} is installed but does not work: {backend['error']}"
        elif backend["status"] == "missing":
            for distribution in (f"utils-{name}", f"utilspace-{name}"):
                if facts["packages"].get(distribution):
                    yield f"{distribution} is installed, but {name} is not."
        elif gpus["installed"] and backend["flavour"] == "cpu":
            yield f"{name} is a CPU wheel, but this machine has a GPU: install its CUDA wheel."
        elif gpus["visible"] and all(device.startswith("cpu") for device in devices):
            yield (
                f"{name} sees no GPU, though there is one: check that the driver supports "
                f"{backend['flavour']}, and that {name} is not set to use the CPU."
            )


def _job_warnings(facts: Facts) -> Iterator[str]:
    limits = facts["cpus"]["limits"]
    usable = facts["cpus"]["usable"] or 1
    requests = {name: count_in_env(name) for name in _THREAD_VARIABLES}
    for name, count in requests.items():
        if count > usable:
            yield f"{name} asks for more threads than there are usable CPUs: set it to {usable}."
    # Numerical libraries size their pools by the affinity mask, and know nothing of quotas.
    seen = limits.get("affinity", limits.get("machine", usable))
    if not any(requests.values()) and seen > usable:
        yield (
            f"Libraries may start {seen} threads, but the {facts['cpus']['limited_by']} limit is "
            f"{usable}: set OMP_NUM_THREADS to {usable}."
        )
    if 0 < count_in_env("WORLD_SIZE") <= count_in_env("RANK"):
        yield "RANK is not below WORLD_SIZE: ranks count from 0."
