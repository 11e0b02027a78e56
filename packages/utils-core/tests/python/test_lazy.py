import importlib
import pickle
import shutil
import subprocess
import sys
import zipapp

import pytest

from utilspace import core


def test_a_stub_is_the_export_list(tmp_path, monkeypatch):
    package = tmp_path / "lazy_example"
    package.mkdir()
    (package / "__init__.py").write_text(
        "from utilspace.core.backend import lazy_exports\n"
        "__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)\n"
    )
    (package / "__init__.pyi").write_text(
        "# Read as a heading\nfrom math import pi as pi\nfrom ._own import (\n    a as a,\n)\n"
    )
    (package / "_own.py").write_text("a = 1\nb = 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("lazy_example")
    assert module.__all__ == ["a", "pi"]
    assert {"a", "pi"} <= set(dir(module))
    assert "lazy_example._own" not in sys.modules
    assert (module.a, round(module.pi)) == (1, 3)
    assert not hasattr(module, "b")


def test_a_typo_is_the_usual_error():
    with pytest.raises(AttributeError, match="has no attribute 'NumberDict'"):
        core.NumberDict  # noqa: B018
    with pytest.raises(ImportError, match="cannot import name 'NumberDict'"):
        from utilspace.core import NumberDict  # noqa: F401


def test_functions_pickle_under_their_public_name():
    assert pickle.dumps(core.hms, protocol=0).startswith(b"cutilspace.core\nhms\n")


def test_a_zipapp_can_import_core(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(core.__path__[0], tmp_path / "app/utilspace/core", ignore=ignored)
    (tmp_path / "app/__main__.py").write_text(
        "from utilspace.core import NumbersDict, hms\nprint(hms(61), NumbersDict({'a': 1})['a'])"
    )
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    command = [sys.executable, "-I", "-S", tmp_path / "app.pyz"]  # without the installed copy
    assert subprocess.check_output(command, text=True) == "0:01:01 1\n"
