import json
import sys
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import save_tree

FIXTURES = Path(__file__).parents[1] / "formats" / "fixtures"


@pytest.fixture
def inspect(command):
    """Return the rows of a file's table, each with single spaces."""

    def run(path, *options):
        code, out, _ = command("inspect", path, *options)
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


@pytest.fixture
def state(tmp_path):
    model = {
        "h.0.w": np.float32([1, 2]),
        "h.0.b": np.float16([-3]),
        "h.1.w": np.float32([np.nan, 5]),
        "head.w": np.float32([4]),
    }
    tree = {"model": model, "moments": {0: [np.int8([9])]}, "loss": float("inf"), "step": 70}
    save_tree(tmp_path / "state.npz", tree)
    return tmp_path / "state.npz"


TOTAL = "total: 7 leaves, 7 elements, 23B, 2 non-finite"


def test_depth_gives_subtotals(state, inspect):
    assert inspect(state, "--depth", 1) == [
        "model 4 6 22B float32, float16 -3 .. 5 1",
        "moments 1 1 1B int8 9 .. 9 0",
        "loss 1 0 0B float inf 1",
        "step 1 0 0B int 70 0",
        TOTAL,
    ]
    assert inspect(state, "--depth", 0)[0] == "<root> 7 7 23B float32, float16, int8 -3 .. 9 2"


def test_the_parts_of_a_dotted_key_are_levels(state, inspect):
    paths = [row.split()[0] for row in inspect(state, "--depth", 3)[:4]]
    assert paths == ["model['h.0']", "model['h.1']", "model['head.w']", "moments[0][0]"]


def test_non_finite_lists_the_culprits_and_the_whole_total(state, inspect):
    w, loss, total = inspect(state, "--non-finite")
    assert (w, total) == ("model['h.1.w'] (2,) float32 cpu 8B 5 .. 5 1", TOTAL)
    assert loss.startswith("loss")
    assert [row[:5] for row in inspect(state, "--non-finite", "--depth=1")[:-1]] == [
        "model",
        "loss ",
    ]
    assert len(inspect(state, "--non-finite", "--select=moments")) == 1


@pytest.mark.parametrize(
    ("select", "paths"),
    [
        ("moments", ["[0][0]"]),
        ("moments.0", ["[0]"]),
        ("moments[0][0]", ["<root>"]),
        ("model.h.0.w", ["<root>"]),
        ("model['h.0.w']", ["<root>"]),
        ("model.h.0", ["w", "b"]),
        ("model['h.0']", ["w", "b"]),
        ("model.h", ["['0.w']", "['0.b']", "['1.w']"]),
    ],
)
def test_select_takes_dots_or_a_printed_path(state, inspect, select, paths):
    assert [row.split()[0] for row in inspect(state, "--select", select)[:-1]] == paths


@pytest.mark.parametrize("step", [1, -1])
def test_each_printed_path_selects_its_own_leaf(tmp_path, command, step):
    entries = [("a.b", 1), ("a", {"b": 2, "c": [3]}), ("a.c[0]", 4), (0, 5), ("[0]", 6), ("0", 7)]
    save_tree(tmp_path / "a.npz", dict(entries[::step]))

    def leaves(*options):
        return json.loads(command("inspect", tmp_path / "a.npz", "--json", *options).out)["leaves"]

    assert len(leaves()) == 7
    for leaf in leaves():
        assert [found["value"] for found in leaves("--select", leaf["path"])] == [leaf["value"]]


def test_a_printed_subtotal_selects_its_entries(tmp_path, inspect):
    save_tree(tmp_path / "a.npz", {"it's.0.w": 1, "it's.1.w": 2})
    path = inspect(tmp_path / "a.npz", "--depth", 2)[1].split()[0]
    assert inspect(tmp_path / "a.npz", "--select", path)[:-1] == ["w - int - - 2 0"]


def test_functions_and_dtypes_are_called_that(tmp_path, inspect):
    save_tree(tmp_path / "a.npz", {"act": np.tanh, "kind": np.dtype("f4")})
    assert [row.split()[2] for row in inspect(tmp_path / "a.npz")[:2]] == ["function", "dtype"]


def test_a_packed_tensor_is_listed_unread(tmp_path, inspect):
    text = json.dumps({"x": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "a").write_bytes(len(text).to_bytes(8, "little") + text + b"\0")
    assert inspect(tmp_path / "a")[0] == "x - packed - - not read 0"


def test_a_wrong_select_lists_the_keys(state, command):
    code, _, err = command("inspect", state, "--select", "model.hea")
    assert code == 1
    assert "no model.hea to select: model has the keys ['h.0.w'," in err


def test_select_reads_nothing_else(state, command):
    state.write_bytes(state.read_bytes().replace(np.float32([1, 2]).tobytes(), bytes(8)))
    assert command("inspect", state).code == 1
    assert command("inspect", state, "--select", "moments").code == 0


def test_json(state, command):
    def report(*options):
        return json.loads(command("inspect", state, "--json", *options).out, parse_constant=int)

    assert report()["total"] == {"leaves": 7, "size": 7, "nbytes": 23, "nonfinite": 2}
    assert report("--non-finite")["leaves"][0] == {
        "path": "model['h.1.w']",
        "shape": [2],
        "dtype": "float32",
        "size": 2,
        "nbytes": 8,
        "min": 5,
        "max": 5,
        "nonfinite": 1,
        "value": None,
        "tied_to": None,
    }
    assert report("--depth=1")["subtotals"][1] == {
        "path": "moments",
        "leaves": 1,
        "size": 1,
        "nbytes": 1,
        "dtypes": ["int8"],
        "min": 9,
        "max": 9,
        "nonfinite": 0,
        "value": None,
    }
    save_tree(state, [10**5000, np.ones(1, np.longdouble), np.array([True])])
    assert [leaf["max"] for leaf in report()["leaves"]] == [None, 1, 1]


@pytest.mark.parametrize("options", [[], ["--depth=2"]])
def test_one_long_key_does_not_widen_every_row(tmp_path, command, options):
    save_tree(tmp_path / "a.npz", {"x" * 10_000: 1, "loss": list(range(100))})
    assert len(command("inspect", tmp_path / "a.npz", *options).out) < 20_000


def test_a_file_from_torch_save_counts_tied_weights_once(tmp_path, inspect):
    torch = pytest.importorskip("torch")
    weight = torch.tensor([1.0, torch.nan], dtype=torch.bfloat16)
    torch.save({"body": {"in": weight, "again": weight}, "head": weight}, tmp_path / "a.pt")
    assert inspect(tmp_path / "a.pt")[2] == "head (2,) bfloat16 cpu 4B 1 .. 1 1 body.in"
    assert inspect(tmp_path / "a.pt", "--depth=1") == [
        "body 2 2 4B bfloat16 1 .. 1 1",
        "head 1 2 4B bfloat16 1 .. 1 1",
        "total: 3 leaves, 2 elements, 4B, 1 non-finite",
    ]


def test_only_plain_values_of_one_type_have_a_range(tmp_path, inspect, command):
    save_tree(tmp_path / "a.npz", {"losses": [0.5, 2.0], "options": [0.1, True]})
    assert inspect(tmp_path / "a.npz", "--depth=1")[:2] == [
        "losses 2 0 0B float 0.5 .. 2 0",
        "options 2 0 0B float, bool - 0",
    ]
    assert command("inspect", tmp_path / "a.npz", "--depth=-1").code == 2
