import _thread
import io
import math
import os
import sys
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from utilspace.core._arrays import crc, sources
from utilspace.core._arrays import extra_dtypes as dtypes
from utilspace.core._arrays.extra_dtypes import StoredArray
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._formats import parallel
from utilspace.core._formats.npz import zip_writing
from utilspace.core.backend import read_npz, write_npz

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.npz"


@pytest.fixture(params=["zlib", "isal.isal_zlib"])
def library(request, monkeypatch):
    monkeypatch.setattr(crc, "library", pytest.importorskip(request.param))


def load(path):
    return read_npz(path)


def numpy_load(path):
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def contents(arrays):
    return [(key, x.dtype, x.shape, x.tobytes()) for key, x in arrays.items()]


def mixed_arrays():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((600, 1000), np.float32)
    return {
        "weights": weights,
        "strided": weights[::-2, 1::3],
        "mask": np.arange(1500) < rng.integers(1500, size=(1000, 1)),
        "small": np.arange(5),
        "empty": np.zeros((0, 3)),
    }


ARRAYS = hnp.arrays(
    hnp.scalar_dtypes() | hnp.byte_string_dtypes() | hnp.unicode_string_dtypes(),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=4),
)


@settings(max_examples=50)
@given(array=ARRAYS, transpose=st.booleans(), compress=st.booleans(), chunk=st.integers(1, 99))
def test_we_and_numpy_read_each_other(tmp_path_factory, array, transpose, compress, chunk):
    path = tmp_path_factory.getbasetemp() / "any-array.npz"
    arrays = {"x": array.T if transpose else array}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "_BLOCK_BYTES", chunk)
        write_npz(path, arrays, compress=compress)
    assert contents(load(path)) == contents(numpy_load(path)) == contents(arrays)
    (np.savez_compressed if compress else np.savez)(path, **arrays)
    assert contents(load(path)) == contents(arrays)


@pytest.mark.parametrize("compress", [False, True])
def test_threads_write_the_same_file_and_read_it_back(path, library, monkeypatch, compress):
    arrays, files = mixed_arrays(), set()
    for threads in (1, 3):
        monkeypatch.setattr(parallel, "_thread_count", lambda threads=threads: threads)
        write_npz(path, arrays, compress=compress)
        files.add(path.read_bytes())
        assert contents(load(path)) == contents(arrays)
    assert len(files) == 1
    assert contents(numpy_load(path)) == contents(arrays)


def test_weights_and_masks_both_compress(path, library):
    arrays = mixed_arrays()
    for key, share in ("weights", 0.95), ("mask", 0.03):
        write_npz(path, {key: arrays[key]}, compress=True)
        assert path.stat().st_size < share * arrays[key].nbytes


def test_it_works_when_no_thread_can_start(path, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(parallel, "_thread_count", lambda: 2)
    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    write_npz(path, mixed_arrays(), compress=True)
    assert contents(load(path)) == contents(mixed_arrays())


def test_saving_at_exit_without_isal(path, run_python):
    source = """
        import atexit, sys, threading
        sys.modules["isal"] = None
        import numpy as np
        from utilspace.core import save_tree
        atexit.register(save_tree, sys.argv[1], {"x": np.ones(400_000)}, compress=True)
    """
    run_python(source, path)
    assert load(path)["x"].sum() == 400_000


def test_writing_to_the_null_device():
    write_npz(os.devnull, mixed_arrays(), compress=True)
    assert not os.path.isfile(os.devnull)


def test_reading_without_preadv(path, monkeypatch):
    write_npz(path, mixed_arrays())
    monkeypatch.delattr(os, "preadv", raising=False)
    assert contents(load(path)) == contents(mixed_arrays())


def test_results_are_writable_aligned_and_keep_their_order(path):
    write_npz(path, {"f": np.ones((3, 4), order="F"), "c": np.ones((3, 4), np.int8)})
    f, c = load(path).values()
    assert (f.flags.f_contiguous, c.flags.c_contiguous) == (True, True)
    assert all(x.flags.writeable and x.ctypes.data % 64 == 0 for x in (f, c))


def test_structured_dtypes(path):
    padded = np.dtype({"names": ["a", "b"], "formats": ["u1", ">f8"]}, align=True)
    arrays = {
        "padded": np.ones(3, padded),
        "unicode": np.ones(2, [("naïve 数", "i2", (2,))]),
        "titled": np.ones(1, [((-1.5e-9, "a"), "i1")]),
        "no fields": np.zeros(3, []),
    }
    write_npz(path, arrays)
    for key, array in load(path).items():
        np.testing.assert_array_equal(array, arrays[key], strict=True)


def test_any_string_is_a_key(path):
    ordinary = [
        "",
        "file",
        "a/b",
        "a/",
        "../up",
        "c:\\d",
        "é 数 🙂",
        "\n",
        "x.npy",
        "__utilspace__",
    ]
    write_npz(path, dict.fromkeys(ordinary, 1))
    assert list(numpy_load(path)) == ordinary
    keys = [*ordinary, "x", "a\0b", "a\0c", "\ud83d\ude00", "é" * 40_000, "__utilspace__0"]
    write_npz(path, {key: number for number, key in enumerate(keys)})
    assert [(k, int(v)) for k, v in load(path).items()] == [(k, n) for n, k in enumerate(keys)]


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ({1: [1]}, TypeError, "string keys, found 1"),
        ({"ragged": [[1], [1, 2]]}, ValueError, "cannot save 'ragged'"),
        ({"masked": np.ma.array([1], mask=True)}, TypeError, "'masked'.* mask"),
        ({"wide": np.zeros(1, "u1," * 5000)}, ValueError, "'wide'.*header.*limit of 65,535"),
    ],
)
def test_what_cannot_be_saved_is_named(path, arrays, error, message):
    with pytest.raises(error, match=message):
        write_npz(path, arrays)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("threshold", [0, 200])
def test_zip64(path, monkeypatch, compress, threshold):
    monkeypatch.setattr(zip_writing, "_ZIP64_FROM", threshold)
    arrays = {"a": np.arange(3), "b": np.arange(100), "c": np.arange(2)}
    write_npz(path, arrays, compress=compress)
    assert b"PK\x06\x06" in path.read_bytes()
    assert contents(load(path)) == contents(numpy_load(path)) == contents(arrays)


def test_archives_from_other_writers(path):
    def npy(array, version):
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, array, version)
        return buffer.getvalue()

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"by hand"
        archive.mkdir("folder")
        archive.writestr("folder/two.npy", npy(np.arange(2), (2, 0)))
        archive.writestr("no-suffix", npy(np.arange(3), (3, 0)))
        archive.writestr("python2.npy", npy(np.arange(1), (1, 0)).replace(b"(1,), ", b"(1L,),"))
        archive.writestr("README", "Read me")
    assert {key: array.tolist() for key, array in load(path).items()} == {
        "folder/two": [0, 1],
        "no-suffix": [0, 1, 2],
        "python2": [0],
        "README": list(b"Read me"),
    }


@pytest.mark.parametrize("name", sorted(dtypes._BITS))
def test_extra_dtypes_keep_every_bit_pattern_and_widen_exactly(path, name):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    if not hasattr(ml_dtypes, name):
        pytest.skip(f"this ml_dtypes has no {name}")
    dtype = np.dtype(getattr(ml_dtypes, name))
    info = ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo
    patterns = (
        np.arange(0, 2**32, 65_537) if name == "complex32" else np.arange(2 ** info(dtype).bits)
    )
    array = patterns.astype(f"u{dtype.itemsize}").view(dtype).reshape(2, -1).T
    write_npz(path, {"x": array})
    assert contents(load(path)) == contents({"x": array})
    assert numpy_load(path)["x"].dtype.kind == "u"
    with open_reader(path) as reader:
        wide = reader.read("x").to_numpy(widen=True)
    with warnings.catch_warnings(action="ignore"):  # casting a signalling NaN warns
        np.testing.assert_array_equal(wide, array.astype(wide.dtype))
        numbers = ~np.isnan(wide)
        assert wide[numbers].tobytes() == array.astype(wide.dtype)[numbers].tobytes()  # -0.0


def test_extra_dtypes_that_would_lose_their_meaning_are_refused(path, monkeypatch):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    with pytest.raises(TypeError, match=r"'x'.*cannot state"):
        write_npz(path, {"x": np.zeros(1, [("a", bfloat16)])})
    monkeypatch.delitem(dtypes._BITS, "bfloat16")
    with pytest.raises(TypeError, match=r"'x'.*bfloat16 is not supported"):
        write_npz(path, {"x": np.zeros(1, bfloat16)})


@pytest.mark.parametrize(
    ("name", "bits", "values", "dtype"),
    [
        ("bfloat16", np.uint16([0x3FC0, 0xFF80, 1]), [1.5, -math.inf, 2.0**-133], "f4"),
        ("float8_e5m2", np.uint8([0x3C, 0x7C, 0x7D, 1]), [1, math.inf, math.nan, 2.0**-16], "f4"),
        ("float8_e4m3fn", np.uint8([0x7E, 0xFF, 0xB8]), [448, math.nan, -1], "f4"),
        ("int4", np.uint8([15, 7]), [-1, 7], "i1"),
        ("uint4", np.uint8([15, 7]), [15, 7], "u1"),
        ("complex32", np.array(0xC000_3C00, "u4"), 1 - 2j, "c8"),
    ],
)
def test_without_ml_dtypes_values_are_widened(monkeypatch, name, bits, values, dtype):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    found = StoredArray(bits, name).to_numpy()
    np.testing.assert_array_equal(found, np.array(values, dtype), strict=True)


def test_version_1_of_the_dtype_record_still_loads():
    with open_reader(FIXTURES / "dtypes-v1.npz") as reader:
        stored = {key: reader.read(key) for key in reader.specs}
    found = {key: (x.dtype, x.to_numpy().tolist()) for key, x in stored.items()}
    assert found == {
        "bf16": ("bfloat16", [[1.5, -2.0]]),
        "f8": ("float8_e4m3fn", [0.5, 448.0]),
        "i4": ("int4", [-8, 7]),
        "key": ("key:threefry2x32", [0, 7]),
        "nul\0": (None, [3]),
    }


def test_zlib_stands_in_for_isal(monkeypatch):
    monkeypatch.setitem(sys.modules, "isal", None)
    assert crc._fastest_library() is zlib
