import importlib.metadata
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from utilspace import core


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Return the root of a repository, and its version."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    root = tmp_path / "checkout"
    subprocess.run(["git", "init", "-q", root], check=True)
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test"]
    subprocess.run([*git, "commit", "--allow-empty", "-qm", "first"], check=True)
    return root, core.git_describe_head_version(root)


def add_module(monkeypatch, name, folder=None, **attributes):
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        attributes["__file__"] = str(folder / "__init__.py")
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(**attributes))


def test_our_own_version():
    assert core.describe_returnn_version() == importlib.metadata.version("utils-core")


def test_origins(checkout, tmp_path, monkeypatch):
    root, state = checkout
    for folder, origin in [
        (root / "package", f"git:{state}"),
        (root / "env/site-packages/package", "<site-package>"),
        (tmp_path / "my-site-packages/package", "<not-under-git>"),
    ]:
        version = SimpleNamespace(git_version="c0de")
        add_module(monkeypatch, "torch", folder, __version__="2.1", version=version)
        add_module(monkeypatch, "tensorflow", folder, __version__="2.1", __git_version__="c0de")
        expected = f"2.1 (c0de) ({origin} in {folder})"
        assert core.describe_torch_version() == core.describe_tensorflow_version() == expected


def test_placeholders(tmp_path, monkeypatch):
    add_module(monkeypatch, "torch")
    assert core.describe_torch_version().count("<unknown") == 3
    (tmp_path / ".git").write_text("damaged")
    add_module(monkeypatch, "torch", tmp_path / "torch")
    assert "(git:<git error: " in core.describe_torch_version()


def test_frameworks_that_do_not_import(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('no libcudnn')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert core.describe_torch_version() == "<PyTorch ImportError: no libcudnn>"
    assert core.describe_tensorflow_version() == "<TensorFlow ImportError>"
    with pytest.raises(ImportError):
        core.get_tensorflow_version_tuple()


def test_tensorflow_version_tuple(monkeypatch):
    for suffix in ("", "rc0", "-rc10", "+nv24.3", ".dev20240101"):
        add_module(monkeypatch, "tensorflow", __version__="2.16.1" + suffix)
        assert core.get_tensorflow_version_tuple() == (2, 16, 1)
    add_module(monkeypatch, "tensorflow", __version__="head")
    with pytest.raises(ValueError, match="'head'"):
        core.get_tensorflow_version_tuple()


def test_the_report_of_imports(checkout, monkeypatch, capsys):
    root, state = checkout
    (root / "space").mkdir()
    with core.ReportImportedDevModules(description="setup"):
        monkeypatch.syspath_prepend(root)
        add_module(monkeypatch, "recipe", root / "src/recipe")
        add_module(monkeypatch, "recipe.part", root / "src/recipe")
        add_module(monkeypatch, "space", __path__=[str(root / "space")])
        add_module(monkeypatch, "too_deep", root / "a/b/too_deep")
        monkeypatch.setitem(sys.modules, "blocked", None)
    assert capsys.readouterr().out.splitlines() == [
        "Imports of setup:",
        f"New sys.path entry: {root}",
        f"New module: recipe ({state} in {root}/src/recipe)",
        f"New module: space ({state} in {root}/space)",
    ]


def test_a_report_of_nothing_and_none_after_an_error(capsys):
    report = core.ReportImportedDevModules(description="setup")
    with pytest.raises(KeyError), report:
        raise KeyError
    assert capsys.readouterr().out == ""
    with report:
        pass
    assert "Nothing changed" in capsys.readouterr().out
