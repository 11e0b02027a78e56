import sys

import pytest

from utilspace.core._python.extras import core_version, import_extra, installed_version


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModuleNotFoundError, match=r"Reading needs h5py.*'hdf5' extra"):
        import_extra("h5py", "Reading")


def test_a_broken_extra_shows_its_own_error(tmp_path, monkeypatch):
    (tmp_path / "h5py.py").write_text("import a_lost_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "h5py", raising=False)
    with pytest.raises(ModuleNotFoundError, match="a_lost_dependency"):
        import_extra("h5py", "Reading")


def test_versions():
    assert installed_version("pytest") == pytest.__version__
    assert installed_version("no-such-distribution") is None


def test_the_version_is_ours_under_either_name(tmp_path, monkeypatch):
    def install(name, version, summary):
        folder = tmp_path / version / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\nSummary: {summary}")
        monkeypatch.syspath_prepend(folder.parent)

    ours = core_version()
    install("utils-core", "7.0", "An unrelated project")
    assert core_version() == ours
    install("utilspace-core", "8.0", "")
    assert core_version() == "8.0"
