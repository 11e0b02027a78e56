"""A DCP folder that two ranks saved with torch 2.13, read without torch: whole, and damaged."""

import copyreg
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import DamagedFileError, load_tree
from utilspace.core._formats.dcp.pickles import Call, read_pickle
from utilspace.core._stores.lookup import join, store_of

FIXTURE = Path(__file__).parent / "fixtures" / "dcp"
FILES = {path.name: path.read_bytes() for path in sorted(FIXTURE.iterdir())}
EXPECTED = {
    "model": {"fc.rows": np.arange(6).reshape(3, 2), "fc.columns": np.arange(6).reshape(2, 3)},
    "groups": [{"lr": 0.5, "betas": (0.9, 0.99)}],
}


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "dcp"))


def test_it_loads_from_any_store(root):
    for name, data in FILES.items():
        store_of(root).put(join(root, name), data)
    np.testing.assert_equal(load_tree(root), EXPECTED)


@pytest.mark.parametrize("name", FILES)
def test_a_lost_or_cut_file_is_damage(folder, name):
    for size in range(len(FILES[name]) - 1, -1, -53):
        os.truncate(folder / name, size)
        with pytest.raises(DamagedFileError):
            load_tree(folder)
    (folder / name).unlink()
    with pytest.raises(DamagedFileError, match=r"is missing|no \.metadata"):
        load_tree(folder)


def leaves(node):
    if isinstance(node, dict | list | tuple):
        children = node.values() if isinstance(node, dict) else node
        return sorted(leaf for child in children for leaf in leaves(child))
    return [str(np.asarray(node).tolist())]


@settings(max_examples=200, deadline=None)
@given(st.sampled_from(list(FILES)), st.integers(0, 10**6), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_no_value(tmp_path_factory, name, position, flips):
    folder = tmp_path_factory.getbasetemp() / "changed-dcp"
    shutil.copytree(FIXTURE, folder, dirs_exist_ok=True)
    data = bytearray(FILES[name])
    data[position % len(data)] ^= flips
    (folder / name).write_bytes(data)
    try:
        loaded = load_tree(folder)
    except ValueError as error:
        assert str(error).startswith("cannot load ") and str(folder) in str(error)
    else:  # the keys in .metadata have no checksum
        assert [leaf for leaf in leaves(loaded) if leaf != "{}"] == leaves(EXPECTED)


@pytest.mark.parametrize(
    "program",
    [
        b"cos\nmkdir\n(Vcalled\ntR.",
        b"(Vcalled\nios\nmkdir\n.",
        b"(cos\nmkdir\nVcalled\no.",
        b"cbuiltins\neval\n(V__import__('os').mkdir('called')\ntR.",
        b"cbuiltins\ngetattr\n(cbuiltins\n__import__\n(Vos\ntRVmkdir\ntR(Vcalled\ntR.",
        b"\x80\x04\x8c\x02os\x8c\x05mkdir\x93\x8c\x06called\x85\x81.",
        b"ctripwire\nanything\n.",
        b"cos\nmkdir\n(V__new__\ncos\nmkdir\ndb(Vcalled\ntR.",
        b"\x80\x02\x82\xf0(Vcalled\ntR.",
        b"Nr\xff\xff\xff\x7f.",
        b"\x96\0\0\0\0\x10\0\0\0.",
    ],
)
def test_a_hostile_pickle_imports_and_calls_nothing(folder, monkeypatch, program):
    monkeypatch.chdir(folder.parent)
    monkeypatch.syspath_prepend(folder.parent)
    Path("tripwire.py").write_text("import os; os.mkdir('called')")
    (folder / ".metadata").write_bytes(program)
    copyreg.add_extension("os", "mkdir", 0xF0)
    try:
        pickle.loads(b"\x80\x02\x82\xf0.")  # puts the real function into a cache
        with pytest.raises(DamagedFileError, match=r"its \.metadata is damaged"):
            load_tree(folder)
    finally:
        copyreg.remove_extension("os", "mkdir", 0xF0)
    assert not os.path.exists("called") and "tripwire" not in sys.modules


def test_a_call_is_written_down():
    call = read_pickle(b"cos\nmkdir\n(Vcalled\ntR.")
    assert isinstance(call, Call) and (call.name, call.args) == ("os.mkdir", ("called",))
