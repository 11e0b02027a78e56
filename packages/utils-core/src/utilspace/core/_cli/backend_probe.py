"""A script that imports one framework and prints what it finds, for `utilspace doctor`.

It runs in a process of its own and needs only the standard library. Each fact is printed as soon
as it is known, so that a crash or a hang loses only the later ones.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

MARK = "utilspace-probe:"  # frameworks write to stdout too


def _torch_flavour(torch: ModuleType) -> str:
    for attribute, flavour in (("hip", "rocm"), ("cuda", "cuda"), ("xpu", "xpu")):
        version = getattr(torch.version, attribute, None)
        if version:
            return f"{flavour} {version}"
    return "cpu"


def _torch(torch: ModuleType) -> Iterator[tuple[str, object]]:
    yield "flavour", _torch_flavour(torch)
    devices = ["cpu"]
    if torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            devices.append(f"cuda:{index} ({torch.cuda.get_device_name(index)})")
    for kind in ("mps", "xpu"):
        accelerator = getattr(torch, kind, None)
        if accelerator is not None:
            devices += [f"{kind}:{index}" for index in range(accelerator.device_count())]
    yield "devices", devices


def _jax(jax: ModuleType) -> Iterator[tuple[str, object]]:
    from importlib import metadata  # slower to import than all else that a probe needs

    # jaxlib is the same everywhere; a plug-in such as jax-cuda12-plugin brings the accelerator.
    names = " ".join(str(found.metadata["Name"]) for found in metadata.distributions())
    plugin = re.search(r"\bjax[-_](cuda|rocm)(\d*)[-_]plugin\b|\blib(tpu)\b", names)
    yield "flavour", " ".join(filter(None, plugin.groups())) if plugin else "cpu"
    yield "devices", [_jax_device(device) for device in jax.devices()]


def _jax_device(device: Any) -> str:
    name = f"{device.platform}:{device.id}"
    return name if device.platform == "cpu" else f"{name} ({device.device_kind})"


def _facts(name: str) -> Iterator[tuple[str, object]]:
    try:
        framework = import_module(name)
        yield "version", str(framework.__version__)
        yield from {"torch": _torch, "jax": _jax}[name](framework)
        yield "status", "ok"
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            yield "status", "missing"
        else:
            yield "error", " ".join(f"{type(error).__name__}: {error}".split())[:500]


if __name__ == "__main__":
    for key, value in _facts(sys.argv[1]):
        os.write(1, f"\n{MARK}{json.dumps({key: value})}\n".encode())
    os._exit(0)  # a framework may also hang or crash while it shuts down
