import collections
import os
import sys
import tracemalloc
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import Checkpoints, load_tree, save_tree
from utilspace.core._cli import progress

TESTS = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_there_and_back_gives_the_same_file(command):
    tree = {
        "model": collections.OrderedDict(w=np.ones((2, 3), "f4"), b=np.float16(2)),
        "args": Namespace(out=Path("a/b"), sizes={1, 2}, scale=np.arange(2)),
        "more": (None, 2**70, b"x" * 2000),
    }
    save_tree("a.npz", tree)
    assert command("convert", "a.npz", "b.safetensors") == (0, "", "")
    assert command("convert", "b.safetensors", "c.npz") == (0, "", "")
    assert Path("b.safetensors").read_bytes()[8:9] == b"{"
    assert Path("c.npz").read_bytes() == Path("a.npz").read_bytes()


def test_extra_dtypes_are_kept_without_ml_dtypes(command, monkeypatch, read_stored):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    source = TESTS / "formats" / "fixtures" / "tree-v1.safetensors"
    assert command("convert", source, "a.npz").code == 0
    assert command("convert", "a.npz", "b.safetensors").code == 0
    assert repr(read_stored("b.safetensors")) == repr(read_stored(source))


def test_select_takes_the_model_out_of_the_newest_step(command):
    with Checkpoints("run", background=False) as run:
        for step in 1, 2:
            run.save(step, {"model": {"fc.w": np.full(2, step)}, "moments": np.ones(9)})
    assert command("convert", "run", "a.safetensors", "--select", "model").code == 0
    np.testing.assert_equal(load_tree("a.safetensors"), {"fc.w": [2, 2]})
    assert command("diff", "--select=moments", "run", run.path(1)).code == 0
    assert command("diff", "--select=model", "run", run.path(1)).code == 1


@pytest.mark.parametrize("target", ["b.npz", "b.safetensors"])
def test_one_array_is_in_memory_at_a_time(command, target):
    leaf = np.zeros(1 << 20)
    save_tree("a.npz", [leaf] * 3)
    command("convert", TESTS / "formats" / "fixtures" / "tree-v1.safetensors", target)  # imports
    tracemalloc.start()
    try:
        assert command("convert", "a.npz", target).code == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert leaf.nbytes < peak < 1.8 * leaf.nbytes


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace an open file")
def test_onto_its_own_source_only_if_all_is_kept(command, name):
    save_tree(name, {"model": {"w": np.arange(3.0)}, "step": 7})
    before = Path(name).read_bytes()
    os.symlink(name, f"link-{name}")
    for target in name, f"./{name}", f"link-{name}":
        for option in "--select=model", "--dtype=float16":
            assert "a part of its data lost" in command("convert", name, target, option).err
    assert command("convert", name, name).code == 0
    assert Path(name).read_bytes() == before


def test_another_programs_metadata_is_not_dropped_from_the_source(command):
    safetensors = pytest.importorskip("safetensors.numpy")
    safetensors.save_file({"w": np.ones(1)}, "a.safetensors", {"licence": "MIT"})
    assert "data lost" in command("convert", "a.safetensors", "a.safetensors").err


def test_hdf5(command):
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.h5", "w") as file:
        file["net/w"], file["net/names"], file["net/id"] = np.ones(2), ["cat", "é"], np.bytes_("x")
        file["net"].attrs["tags"] = ["a", "bc"]
        file.create_dataset("ragged", (1,), h5py.vlen_dtype("i4"))[0] = [1, 2]
    assert "cannot save ragged: " in command("convert", "a.h5", "b.npz").err
    assert command("convert", "a.h5", "b.npz", "--select=net") == (0, "", "")
    assert {key: value.tolist() for key, value in load_tree("b.npz").items()} == {
        "@tags": ["a", "bc"],
        "id": b"x",
        "names": [b"cat", "é".encode()],
        "w": [1, 1],
    }


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("text.npz", "b.safetensors", "'names': expected a dtype that safetensors has"),
        ("damaged.npz", "b.npz", "'names' from damaged.npz: its checksum is wrong"),
        ("text.npz", "b.pt", "ends in .npz or .safetensors, found b.pt"),
        ("text.npz", "b.GGUF", "no other format is written"),
        ("missing", "b.npz", "missing: No such file"),
        ("empty", "b.npz", "or the folder of a run"),
        ("model.pt", "b.npz", "needs torch"),
    ],
)
def test_a_failure_is_one_line_and_keeps_the_target(command, monkeypatch, source, target, cause):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "utilspace.core._frameworks.torch.files", raising=False)
    save_tree("text.npz", {"names": np.array([b"cat"])})
    Path("damaged.npz").write_bytes(Path("text.npz").read_bytes().replace(b"cat", b"cut"))
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"N.")
    Path(target).write_text("old")
    os.mkdir("empty")
    before = sorted(os.listdir())
    code, out, err = command("convert", source, target)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert cause in err
    assert (Path(target).read_text(), sorted(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    ("words", "verb"),
    [
        ("convert a.npz b.npz", "converting"),
        ("convert a.npz b.safetensors", "converting"),
        ("inspect a.npz", "reading"),
        ("diff a.npz a.npz", "comparing"),
    ],
)
def test_long_work_shows_progress_only_on_a_terminal(
    command, open_terminal, monkeypatch, words, verb
):
    save_tree("a.npz", [np.zeros(100)] * 2)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_DRAWS", 0)

    def on_a_terminal():
        file, shown = open_terminal(60)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", file)
            assert command(*words.split()).code == 0
        return shown()

    assert on_a_terminal() == ""
    monkeypatch.setattr(progress, "_LONG_FROM_BYTES", 1000)
    assert command(*words.split()).err == ""
    shown = on_a_terminal()
    assert verb in shown and " 50.00% " in shown
    assert shown.endswith("\r" + " " * 60 + "\r")
