import shutil
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import load_tree, save_tree

FIXTURES = Path(__file__).parents[1] / "checkpoints" / "fixtures"


@pytest.fixture
def diff(command, tmp_path, monkeypatch):
    """Compare the files "a" and "b"; return the exit code and the lines of output."""
    monkeypatch.chdir(tmp_path)

    def run(*options, first="a"):
        code, out, _ = command("diff", *options, first, "b")
        return code, out.splitlines()

    return run


def test_equal_data_prints_nothing(diff):
    tree = {"w": np.array([np.nan, 1]), "more": [None, "text", np.nan, b"x" * 2000, {}]}
    save_tree("a", tree)
    save_tree("b", dict(reversed(tree.items())), compress=True)
    assert diff() == (0, [])


def test_each_difference_is_a_line(diff):
    ones = np.ones(2, np.float32)
    save_tree(
        "a",
        {
            "same": ones,
            "value": ones,
            "shape": ones,
            "dtype": ones,
            "step": 1,
            "kind": [1],
            "old": {},
        },
    )
    changed = {
        "value": np.float32([1, 1.5]),
        "shape": ones[:1],
        "dtype": np.ones(2),
        "step": 2,
        "kind": 1,
    }
    save_tree("b", dict(same=ones, **changed, new=ones))
    assert diff() == (
        1,
        [
            "value: 1 of 2 values differ, by up to 0.5 (at [1]: 1.0 vs 1.5)",
            "shape: shape (2,) vs (1,)",
            "dtype: dtype float32 vs float64",
            "step: 1 vs 2, 1 apart",
            "kind: a list vs 1",
            "old: only in a",
            "new: only in b",
        ],
    )


def test_the_last_bit_counts_unless_a_tolerance_is_given(diff):
    save_tree("a", [np.array([1.0])])
    save_tree("b", [np.nextafter([1.0], 2)])
    codes = [diff(*options)[0] for options in ([], ["--rtol=1e-9"], ["--atol=1e-9"], ["--atol=-1"])]
    assert codes == [1, 0, 0, 2]


def test_widening_is_a_difference_even_without_ml_dtypes(diff, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    save_tree("b", load_tree(FIXTURES / "tree-v1.npz"))
    assert diff(first=FIXTURES / "tree-v1.npz") == (1, ["half: dtype bfloat16 vs float32"])


def test_hdf5_against_npz_and_hdf5(diff):
    h5py = pytest.importorskip("h5py")
    with h5py.File("a", "w") as file:
        file["net/w"] = np.arange(3)
    save_tree("b", {"net": {"w": np.arange(3)}})
    assert diff() == (0, [])
    for name, last in ("a", 2), ("b", 3):
        with h5py.File(name, "w") as file:
            file["names"] = ["cat", "dog"]
            file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, last]
    assert diff() == (1, ["ragged: 1 of 2 values differ (at [0]: '[1, 2]' vs '[1, 3]')"])


def test_trouble_is_exit_code_2(diff):
    save_tree("a", [np.zeros(99)])
    assert diff() == (2, [])
    data = bytearray(Path("a").read_bytes())
    data[500] ^= 1
    Path("b").write_bytes(data)
    assert diff() == (2, [])


def test_each_leaf_of_a_missing_branch_is_listed(diff):
    save_tree("a", {"head": {"w": np.ones(2), "b": 0}})
    save_tree("b", {})
    assert diff()[:2] == (1, ["head.w: only in a", "head.b: only in a"])


def test_the_count_closes_on_standard_error(command, tmp_path):
    save_tree(tmp_path / "a", {"loss": [1, 2, 3], "w": np.ones(2)})
    save_tree(tmp_path / "b", {"loss": [1, 0], "w": np.ones(2)})
    assert command("diff", tmp_path / "a", tmp_path / "b").err == "2 of 4 leaves differ\n"
    assert command("diff", tmp_path / "a", tmp_path / "a") == (0, "", "")


def test_select_compares_one_part_across_formats(diff):
    save_tree("a.safetensors", {"args": Namespace(lr=0.1), "w": np.ones(2), "step": 1})
    save_tree("b", {"args": Namespace(lr=0.5), "w": np.ones(2)})
    assert diff("--select", "w", first="a.safetensors") == (0, [])
    assert diff("--select", "args", first="a.safetensors") == (1, ["lr: 0.1 vs 0.5, 0.4 apart"])
    assert diff("--select", "step", first="a.safetensors") == (2, [])


def test_hdf5_with_scales_and_ragged_records_equals_only_its_copy(diff):
    h5py = pytest.importorskip("h5py")
    record = [("score", "f4"), ("tokens", h5py.vlen_dtype("i4")), ("of", h5py.ref_dtype)]
    with h5py.File("a", "w") as file:
        file["time"], file["other"], file["level"] = np.arange(2.0), np.ones(2), np.ones(2)
        file["time"].make_scale()
        file["level"].dims[0].attach_scale(file["time"])
        rows = np.empty(2, record)
        rows[:] = [(np.nan, np.arange(n, dtype="i4"), file["time"].ref) for n in (2, 2000)]
        file["rows"], file["one"] = rows, rows[0]
    shutil.copy("a", "b")
    assert diff() == (0, [])
    with h5py.File("b", "r+") as file:
        rows = file["rows"][:]
        rows[1]["tokens"][1000] = 0
        file["rows"][:] = rows
        file["level"].dims[0].detach_scale(file["time"])
        file["level"].dims[0].attach_scale(file["other"])
    code, lines = diff()
    assert code == 1
    assert {"['level@DIMENSION_LIST']", "rows"} <= {line.partition(": ")[0] for line in lines}
