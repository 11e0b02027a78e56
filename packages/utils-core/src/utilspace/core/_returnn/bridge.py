"""All that core asks of a running RETURNN: its config, log, version, frontend and file cache.

Unless the program has imported RETURNN, each function here returns None or does nothing.
"""

import sys
from importlib import import_module
from typing import Any, TextIO


def _find(module: str, name: str) -> Any:
    """Return an attribute of one of RETURNN's modules, or None if that is not imported."""
    return getattr(sys.modules.get(module), name, None)


def _has_switched(name: str) -> bool:
    """Tell whether RETURNN uses our class of this name in place of its own."""
    return getattr(_find("returnn.util", name), "__module__", None) == "utilspace.core"


def _is_in_use() -> bool:
    """Tell whether RETURNN is running, not just imported: it has our classes, a log or a config."""
    if _has_switched("BehaviorVersion") or log_stream(1) is not None:
        return True
    return config() is not None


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
    """Return RETURNN's `Log`, which prints to stdout until it opens."""
    return _find("returnn.log", "log") if _is_in_use() else None


def log_stream(verbosity: int) -> TextIO | None:
    """Return the `file` for printing to RETURNN's log. None, which means stdout, until it opens."""
    return getattr(_find("returnn.log", "log"), f"v{verbosity}", None)


def behavior_version() -> int | None:
    """Return the version in RETURNN's own `BehaviorVersion`, if it has not switched to ours."""
    theirs = _find("returnn.util", "BehaviorVersion")
    return None if theirs is None or _has_switched("BehaviorVersion") else int(theirs.get())


def select_frontend(name: str) -> None:
    """Set up the frontend, if the program uses it or RETURNN leaves that to our `BackendEngine`."""
    if "returnn.frontend" in sys.modules or _has_switched("BackendEngine"):
        import_module("returnn.frontend").select_backend(name)


def file_cache() -> Any:
    """Return a new `FileCache`, which keeps its copies from being deleted while it lives."""
    return import_module("returnn.util.file_cache").get_instance() if _is_in_use() else None
