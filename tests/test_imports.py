"""Importing is cheap and changes nothing."""

import pkgutil
import sys

STATE = """
import builtins, logging, os, signal, sys, threading, warnings

def state():
    return {
        "environment": dict(os.environ),
        "threads": threading.active_count(),
        "hooks": (sys.excepthook, threading.excepthook, signal.getsignal(signal.SIGINT)),
        "path": list(sys.path),
        "logging": (list(logging.root.handlers), logging.getLogRecordFactory()),
        "warnings": list(warnings.filters),
        "patches": (os.execv, threading.Thread.join, dict(vars(builtins))),
    }
"""


def test_a_public_module_alone_loads_no_library(public_module, run_python):
    loaded = run_python(f"import sys, {public_module.__name__}; print(*sys.modules)").split()
    assert not {"numpy", "torch", "jax", "inspect", "ast", "subprocess"} & set(loaded)


def test_loading_every_export_changes_nothing(public_module, run_python):
    name = public_module.__name__
    framework = {"utilspace.torch": "torch", "utilspace.jax": "jax"}.get(name)
    source = f"""
import numpy, urllib.request, {framework or "sys"}
before, known = state(), set(sys.modules)
from {name} import *
print([key for key, value in state().items() if value != before[key]])
print(sorted({{"torch", "jax", "syna", "h5py", "cloudpickle"}} & set(sys.modules) - known))
"""
    changed, loaded = run_python(STATE + source).splitlines()
    assert (changed, loaded) == ("[]", "[]")


def test_common_names_need_no_numpy(run_python):
    source = """
        import sys
        from utilspace.core import LockFile, NumbersDict, hms, parse_orthography
        hms(1), NumbersDict({"a": 1}) + 1, parse_orthography("a"), LockFile(".")
        print(*sys.modules)
    """
    slow = {"numpy", "inspect", "subprocess"}
    if sys.version_info < (3, 14):  # later, `typing.NamedTuple` itself imports it
        slow.add("ast")
    assert not slow & set(run_python(source).split())


def test_no_module_is_public_or_could_replace_an_export(public_module):
    modules = {found.name for found in pkgutil.iter_modules(getattr(public_module, "__path__", []))}
    assert {name for name in modules if not name.startswith("_")} <= {"backend"}
    assert not modules & set(public_module.__all__)
