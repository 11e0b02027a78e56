"""What every format's reader does alike."""

import gc
import mmap
import os
import zipfile

import numpy as np
import pytest

from utilspace.core import DamagedFileError, load_tree, save_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._arrays.specs import ArraySpec
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._formats.reader import Read

GRID = np.arange(12, dtype="i4").reshape(3, 4)
# In alphabetical order, as HDF5 lists them.
ARRAYS = {"grid": GRID, "odd": np.ones(3, "u1"), "transposed": GRID.T, "void": np.ones((0, 2))}


@pytest.fixture(params=["a.npz", "deflated.npz", "a.safetensors", "a.h5"])
def path(request, tmp_path):
    path = tmp_path / request.param
    if path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(ARRAYS)
    else:
        save_tree(path, ARRAYS, compress=path.stem == "deflated")
    return path


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


def test_specs_buffers_and_regions(path):
    with open_reader(path) as reader:
        assert list(reader.specs.values()) == [ArraySpec(x.shape, x.dtype) for x in ARRAYS.values()]
        buffers = {key: np.zeros(spec.nbytes, "u1") for key, spec in reader.specs.items()}
        reads = [Read(key, into=buffer) for key, buffer in buffers.items()]
        for (key, array), [stored] in zip(
            zip(buffers, ARRAYS.values(), strict=True), reader.read_boxes(reads), strict=True
        ):
            np.testing.assert_array_equal(stored.data, array, strict=True)
            assert buffers[key].tobytes() == array.tobytes()
        key = next(iter(reader.specs))
        [parts] = reader.read_boxes([Read(key, [Box((1, 2), (2, 1)), Box((0, 0), (1, 4))])])
        assert [part.data.tolist() for part in parts] == [[[6], [10]], [[0, 1, 2, 3]]]
        column = np.zeros((2, 1), parts[0].data.dtype)
        list(reader.read_boxes([Read(key, [Box((1, 2), (2, 1))], column)]))
        assert column.tolist() == [[6], [10]]
        with pytest.raises(ValueError, match="contiguous buffer of 48 bytes"):
            list(reader.read_boxes([Read(key, into=np.zeros(24, "i4")[::2])]))


def test_mapped_arrays_are_private_and_outlive_the_file(path):
    before = path.read_bytes()
    tree = load_tree(path, mmap=True)
    assert is_mapped(tree["grid"]) == (path.name in ("a.npz", "a.safetensors"))
    tree["odd"] += 1
    assert path.read_bytes() == before
    if os.name == "posix":
        save_tree(path, {})
    gc.collect()
    np.testing.assert_equal(tree, ARRAYS | {"odd": [2, 2, 2]})


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_mapped_arrays_are_verified(tmp_path, name):
    path = tmp_path / name
    save_tree(path, {"x": np.full(99, 7, "u1")})
    path.write_bytes(path.read_bytes().replace(b"\7" * 99, b"\7" * 98 + b"\6"))
    with pytest.raises(DamagedFileError, match="checksum is wrong"):
        load_tree(path, mmap=True)


def test_npz_members_start_on_64_bytes(tmp_path):
    save_tree(tmp_path / "a.npz", {"k" * n: np.ones(n, "u1") for n in range(1, 70)})
    for array in load_tree(tmp_path / "a.npz", mmap=True).values():
        assert is_mapped(array) and array.ctypes.data % 64 == 0
    with zipfile.ZipFile(tmp_path / "a.npz") as archive:
        assert archive.testzip() is None


def test_numpys_misaligned_members_are_read_instead(tmp_path):
    arrays = {"k" * n: np.arange(3.0) for n in range(1, 9)}
    np.savez(tmp_path / "a.npz", **arrays)
    loaded = load_tree(tmp_path / "a.npz", mmap=True)
    assert all(array.flags.aligned for array in loaded.values())
    np.testing.assert_equal(loaded, arrays)


@pytest.mark.parametrize("name", ["a.safetensors", "a.index.json", "a.pt", "a.h5"])
def test_an_npz_file_is_known_under_any_name(tmp_path, name):
    save_tree(tmp_path / "a.npz", {"step": 7})
    assert load_tree((tmp_path / "a.npz").rename(tmp_path / name)) == {"step": 7}


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_pipe_is_named_as_such():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w"), pytest.raises(OSError, match="found a pipe"):
        load_tree(f"/dev/fd/{reading}")
