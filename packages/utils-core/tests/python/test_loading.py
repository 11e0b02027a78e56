import json
import sys
from pathlib import Path
from types import ModuleType

import pytest

from utilspace.core import generic_import_module


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write source files in a fresh working directory, and forget their modules afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    before = set(sys.modules)

    def write(name, source=""):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)
        return name

    yield write
    for name in set(sys.modules) - before:
        if name.startswith(("gim_", "_gim_", "_json_")):
            del sys.modules[name]


def test_import_by_name():
    assert generic_import_module("json.decoder") is json.decoder
    with pytest.raises(ModuleNotFoundError):
        generic_import_module("gim_absent")


def test_import_by_path(write):
    write("base/gim_pkg/__init__.py", "X = 5")
    path = write("base/gim_pkg/mod.py", "from . import X")
    module = generic_import_module(path)
    assert (module.__name__, module.X) == ("gim_pkg.mod", 5)
    assert generic_import_module(Path(path).absolute()) is module is sys.modules["gim_pkg.mod"]
    for package in "base/gim_pkg", "base/gim_pkg/", "base/gim_pkg/__init__.py":
        assert generic_import_module(package) is sys.modules["gim_pkg"]
    assert sys.path.index(str(Path.cwd() / "base")) == len(sys.path) - 1


def test_import_from_the_working_directory(write):
    assert generic_import_module(write("gim_bare.py")).__name__ == "gim_bare"
    write("gim_dir/data.txt")
    assert generic_import_module(Path("gim_dir")).__name__ == "gim_dir"


def test_a_taken_name_is_not_displaced(write):
    assert generic_import_module(write("x/json.py", "X = 1")).X == 1
    assert sys.modules["json"] is json
    write("y/json/inner.py")
    assert list(generic_import_module("y/json").__path__) == [str(Path.cwd() / "y" / "json")]


def test_a_name_taken_by_a_module_without_a_spec(write):
    taken = sys.modules["gim_made"] = ModuleType("gim_made")
    assert generic_import_module(write("gim_made.py", "X = 1")).X == 1
    assert sys.modules["gim_made"] is taken


def test_twin_packages_keep_their_own_relative_imports(write):
    for side in "ab":
        write(f"{side}/gim_twin/__init__.py")
        write(f"{side}/gim_twin/side.py", f"X = {side!r}")
        write(f"{side}/gim_twin/mod.py", "from .side import X")
    modules = [generic_import_module(f"{side}/gim_twin/mod.py") for side in "abb"]
    assert [module.X for module in modules] == ["a", "b", "b"]
    assert modules[1] is modules[2]


def test_files_that_no_import_statement_reaches(write):
    write("gim_pkg/__init__.py", "X = 1")
    write("gim_pkg/mod/__init__.py", "X = 'the package'")
    for name in "gim_pkg/mod.py", "gim_pkg/v1.2.py":
        assert generic_import_module(write(name, "from . import X")).X == 1


def test_a_failed_import_leaves_no_half_module(write):
    path = write("gim_v1.2.py", "1 / 0")
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            generic_import_module(path)


def test_bad_paths(write):
    with pytest.raises(FileNotFoundError, match=r"absent\.py"):
        generic_import_module("a/absent.py")
    with pytest.raises(ValueError, match=r"\.py file or a directory"):
        generic_import_module(write("a/notes.txt"))
