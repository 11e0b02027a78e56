import sys
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import save_tree

FIXTURES = Path(__file__).parents[1] / "formats" / "fixtures"


@pytest.fixture
def inspect(command):
    """Return the rows of a file's table, each with single spaces."""

    def run(path):
        code, out, _ = command("inspect", path)
        assert code == 0
        return [" ".join(line.split()) for line in out.splitlines()[1:]]

    return run


def test_a_tree_file(tmp_path, inspect):
    tree = {"layers": [{"w": np.float32([[0.5, np.nan, -2]])}], "step": 7, "raw": b"x" * 2000}
    save_tree(tmp_path / "no suffix", tree)
    w, step, raw, total = inspect(tmp_path / "no suffix")
    assert w == "layers[0].w (1, 3) float32 cpu 12B -2 .. 0.5 1"
    assert step == "step - int - - 7 0"
    assert raw.startswith("raw - bytes")
    assert total == "total: 3 leaves, 3 elements, 12B, 1 non-finite"


def test_any_npz_file(tmp_path, inspect):
    np.savez_compressed(tmp_path / "a.npz", ids=np.int16([3, 9]), names=["cat"])
    assert inspect(tmp_path / "a.npz")[:2] == [
        "ids (2,) int16 cpu 4B 3 .. 9 0",
        "names (1,) <U3 cpu 12B - 0",
    ]


def test_dtypes_are_those_in_the_file_even_without_ml_dtypes(inspect, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert inspect(FIXTURES / "dtypes-v1.npz")[0] == "bf16 (1, 2) bfloat16 cpu 4B -2 .. 1.5 0"


def test_an_hdf5_file(tmp_path, inspect):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1024) as file:
        file.attrs["epoch"] = np.int8(3)
        file["net/w"] = np.float32([1, np.inf])
        file["net/w"].attrs["unit"] = "m"
        file["loop"] = file
        file["soft"] = h5py.SoftLink("/nowhere")
        file["outside"] = h5py.ExternalLink("b.h5", "/x")
        file["nothing"] = h5py.Empty("f")
        file["type"] = np.dtype("f4")
        file["pointer"] = file["net"].ref
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2]
    rows = inspect(tmp_path / "a.h5")
    assert rows.pop(7).startswith("ragged (2,) object")
    assert rows[:-1] == [
        "['@epoch'] () int8 cpu 1B 3 .. 3 0",
        "loop - str - - '-> /' 0",
        "net.w (2,) float32 cpu 8B 1 .. 1 1",
        "net['w@unit'] - str - - 'm' 0",
        "nothing - NoneType - - None 0",
        "outside - str - - '-> b.h5:/x' 0",
        "pointer - str - - '-> /net' 0",
        "soft - str - - '-> /nowhere' 0",
        "type - str - - 'float32' 0",
    ]


def test_deep_hdf5_groups_are_refused(tmp_path, command):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["g/" * 250 + "x"] = 1
    code, _, err = command("inspect", tmp_path / "a.h5")
    assert code == 1
    assert "limit of 200 levels" in err


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "expected a file from save_tree"),
        (b"text" * 999, "expected a file from save_tree"),
        (b"PK\3\4 and no more", "cut short"),
        (b"\x89HDF\r\n\x1a\n and no more", "cannot load"),
    ],
    ids=["empty", "text", "zip", "hdf5"],
)
def test_other_files_get_one_line(tmp_path, command, data, cause):
    if b"HDF" in data:
        pytest.importorskip("h5py")
    (tmp_path / "odd").write_bytes(data)
    code, out, err = command("inspect", tmp_path / "odd")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert cause in err and str(tmp_path / "odd") in err


def test_hdf5_without_h5py_names_the_extra(tmp_path, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    code, _, err = command("inspect", tmp_path / "a.h5")
    assert code == 1
    assert "'hdf5' extra" in err


def test_pickled_objects_are_listed_unread(tmp_path, inspect):
    np.savez(tmp_path / "a.npz", config={"lr": 0.1}, ids=np.int16([3, 9]))
    assert inspect(tmp_path / "a.npz")[:2] == [
        "config - object - - pickled, not read 0",
        "ids (2,) int16 cpu 4B 3 .. 9 0",
    ]
