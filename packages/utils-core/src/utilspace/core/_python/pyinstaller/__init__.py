"""Hooks for PyInstaller, which finds them through an entry point.

PyInstaller follows import statements, and a public module has none: it loads what its export list
names. Each has a hook of its own, so that a program gets only the backends that it imports.
"""

import importlib.util
import os
from typing import Any

from ..extras import EXTRAS, member_versions


def hook_folders() -> list[str]:
    """Tell PyInstaller where the hooks are."""
    return [os.path.dirname(__file__)]


def hook(api: Any) -> None:
    """Bundle a public module's private modules, its export lists and its version."""
    tools = importlib.import_module("PyInstaller.utils.hooks")
    package = api.__name__
    member = package.removeprefix("utilspace.")
    api.add_imports(*tools.collect_submodules(package, filter=lambda name: name != __name__))
    api.add_datas(tools.collect_data_files(package, includes=["*.pyi"]))
    for distribution in member_versions(member):
        api.add_datas(tools.copy_metadata(distribution))
    if member == "core":
        api.add_imports(*filter(importlib.util.find_spec, EXTRAS))
