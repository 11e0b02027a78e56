"""All that core asks of a running RETURNN: its config, log, version, frontend and file cache.

Unless the program has imported RETURNN, each function here returns None or does nothing.
"""

import sys
from importlib import import_module
from typing import Any, TextIO


def _find(module: str, name: str) -> Any:
    """Return an attribute of one of RETURNN's modules, or None if that is not imported."""
    return getattr(sys.modules.get(module), name, None)


def version() -> str | None:
    """Return RETURNN's version, with its git commit."""
    found: str | None = _find("returnn", "__long_version__")
    return found


def config() -> object | None:
    """Return RETURNN's global `Config`, once it has one."""
    get_global_config = _find("returnn.config", "get_global_config")
    if get_global_config is None:
        return None
    found: object = get_global_config(raise_exception=False)
    return found


def is_config_namespace(namespace: dict[str, Any]) -> bool:
    """Tell whether these are the globals in which RETURNN runs a config file."""
    config_class = _find("returnn.config", "Config")
    found: Any = namespace.get("config")
    if config_class is None or not isinstance(found, config_class):
        return False
    return found.typed_dict is namespace


def log() -> Any:
    """Return RETURNN's `Log`."""
    return _find("returnn.log", "log")


def log_stream(verbosity: int) -> TextIO | None:
    """Return the `file` for printing to RETURNN's log. None, which means stdout, until it opens."""
    return getattr(log(), f"v{verbosity}", None)


def behavior_version(ours: type) -> int | None:
    """Return the version in RETURNN's own `BehaviorVersion`, if it has not switched to ours."""
    theirs = _find("returnn.util", "BehaviorVersion")
    if theirs is None or theirs is ours:
        return None
    return int(theirs.get())


def select_frontend(name: str, ours: type) -> None:
    """Set up the frontend, if the program uses it or RETURNN leaves that to our `BackendEngine`."""
    if "returnn.frontend" in sys.modules or _find("returnn.util", "BackendEngine") is ours:
        import_module("returnn.frontend").select_backend(name)


def file_cache() -> Any:
    """Return a new `FileCache`, which keeps its copies from being deleted while it lives."""
    if version() is None:
        return None
    return import_module("returnn.util.file_cache").get_instance()
