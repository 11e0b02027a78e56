import sys

import numpy as np
import pytest

from utilspace import core

READERS = core.hdf5_dimension, core.hdf5_group, core.hdf5_shape


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.fixture
def path(h5py, tmp_path):
    path = tmp_path / "träining data.h5"
    with h5py.File(path, "w") as file:
        file.attrs["n"] = 3
        file.create_group("targets/size").attrs.update(classes=5, pair=[1, 2])
        file["targets/data"] = np.zeros((4, 2))
    return path


def test_readers(path):
    assert core.hdf5_dimension(path, "n") == core.hdf5_dimension(str(path), "/n") == 3
    assert core.hdf5_dimension(path, "targets/size/pair").tolist() == [1, 2]
    assert sorted(core.hdf5_group(path, "targets/size")) == ["classes", "pair"]
    assert (core.hdf5_group(path, "/"), core.hdf5_group(path, "targets")) == ({"n": 3}, {})
    assert core.hdf5_shape(path, "targets/data") == (4, 2)


def test_an_open_binary_file_serves_as_the_name(path):
    with path.open("rb") as file:
        assert core.hdf5_shape(file, "targets/data") == (4, 2)


def test_files_are_opened_read_only_and_closed(h5py, path):
    with h5py.File(path, "r"):  # HDF5 would refuse a second, writing handle
        assert core.hdf5_shape(path, "targets/data") == (4, 2)
    with pytest.raises(KeyError, match="not a dataset") as still_held:
        core.hdf5_shape(path, "targets")
    h5py.File(path, "w").close()
    del still_held


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("name", ["missing", "missing/n", "targets/data/missing"])
def test_anything_missing_is_named(path, read, name):
    with pytest.raises(KeyError, match=r"data\.h5 has no .*missing"):
        read(path, name)
    with pytest.raises(FileNotFoundError):
        read(path.with_name("absent.h5"), name)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (["a", "b\0d", ""], "S3"),
        ([b"\xff", "bc"], "S2"),
        (np.array([b"a"], "S5"), "S1"),
        (["é", "日本", b"a"], "O"),
        (np.array(["a", "bc"]), "O"),
        (np.array(["a", b"bc"], object), "O"),
        ([], "S1"),
        (["", ""], "S1"),
    ],
)
def test_strings(h5py, path, data, dtype):
    names = "new/group/labels", "targets/data"
    with h5py.File(path, "a") as file:
        for name in names:
            core.hdf5_strings(file, name, data)
    with h5py.File(path) as file:
        for name in names:
            assert file[name][...].tolist() == [
                s.encode() if isinstance(s, str) else s for s in data
            ]
            assert file[name].dtype == dtype


@pytest.mark.parametrize(
    ("name", "data", "error"),
    [
        ("targets/data", "text", TypeError),
        ("targets/data", ["a", None], TypeError),
        ("targets/data", [b"a\0"], ValueError),
        ("targets/data", ["é\0é"], ValueError),
        ("targets", ["a"], ValueError),
    ],
)
def test_a_refused_write_loses_nothing(h5py, path, name, data, error):
    with h5py.File(path, "a") as file, pytest.raises(error):
        core.hdf5_strings(file, name, data)
    assert core.hdf5_shape(path, "targets/data") == (4, 2)


@pytest.mark.parametrize("read", READERS)
def test_without_h5py_the_extra_is_named(monkeypatch, read):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModuleNotFoundError, match="'hdf5' extra"):
        read("data.h5", "n")
