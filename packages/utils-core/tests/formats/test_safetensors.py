import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from utilspace.core import DamagedFileError, load_tree, save_tree
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._formats.safetensors import header, writing

FIXTURES = Path(__file__).with_name("fixtures")
DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def library():
    return pytest.importorskip("safetensors.numpy")


def contents(arrays):
    return {key: (x.dtype, x.shape, x.tobytes()) for key, x in arrays.items()}


def entry(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def make_file(path, fields, data=b"\1\2"):
    text = fields if isinstance(fields, bytes) else json.dumps(fields).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def header_of(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


ARRAYS = hnp.arrays(st.sampled_from(DTYPES), hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
NAMES = st.text(min_size=1, max_size=4)


@settings(max_examples=40)
@given(arrays=st.dictionaries(NAMES, ARRAYS, max_size=4), mmap=st.booleans())
def test_we_and_the_library_read_each_other(tmp_path_factory, arrays, mmap):
    library = pytest.importorskip("safetensors.numpy")
    path = tmp_path_factory.mktemp("any") / "ours.safetensors"
    save_tree(path, arrays)
    assert contents(library.load_file(path)) == contents(arrays)
    assert list(contents(load_tree(path, mmap=mmap)).items()) == list(contents(arrays).items())
    library.save_file(arrays, path.with_name("theirs"))
    assert contents(load_tree(path.with_name("theirs"), mmap=mmap)) == contents(arrays)


def test_a_tree_keeps_its_structure_under_dotted_names(path):
    tree = {
        "layers": [{"w": np.ones(3, "i1")}, {"w": np.arange(2.0)}],
        "layers.0": {"w": np.zeros(1, "f2")},
        "__metadata__": np.float32(2),
        "plain": (None, "é", 7, b"x" * 2000),
    }
    save_tree(path, tree)
    assert repr(load_tree(path)) == repr(tree)
    fields = header_of(path)
    assert fields.pop("__metadata__")["format"] == "pt"
    assert list(fields) == ["layers.0.w", "layers.1.w", "layers.0.w~2", "_", "plain.3"]
    assert fields["layers.1.w"] == {"dtype": "F64", "shape": [2], "data_offsets": [0, 16]}


def test_any_layout_in_memory_is_written_in_c_order_and_little_endian(path, library):
    grid = np.arange(600_000, dtype="i4").reshape(600, 1000)
    arrays = {"fortran": grid.T, "strided": grid[::-3, 1::2], "big": grid.astype(">f8")}
    save_tree(path, arrays)
    for loaded in library.load_file(path), load_tree(path):
        np.testing.assert_equal(loaded, arrays)


@pytest.mark.parametrize(
    ("tree", "options", "error", "message"),
    [
        ({"z": np.ones(1, "c16")}, {}, TypeError, "'z'.*found complex128; save it as .npz"),
        ({"names": np.array(["a"])}, {}, TypeError, "'names'.*found <U1"),
        ({"name": "\udc80"}, {}, ValueError, "lone surrogate"),
        ({}, {"compress": True}, ValueError, "no compression"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(path, tree, options, error, message):
    save_tree(path, {"old": 1})
    with pytest.raises(error, match=message):
        save_tree(path, tree, **options)
    assert load_tree(path) == {"old": 1}
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("limit", ["MAX_HEADER_BYTES", "MAX_HEADER_ITEMS"])
def test_saving_keeps_to_the_limits_of_loading(path, monkeypatch, limit):
    monkeypatch.setattr(header, limit, 5)
    with pytest.raises(ValueError, match="past the limit of 5"):
        save_tree(path, {"x": np.ones(1)})
    assert os.listdir(path.parent) == []


def test_an_array_that_changes_meanwhile_fails_the_save(path, monkeypatch):
    weights, encode = np.zeros(9), writing.encode_header

    def train_between_the_passes(*arguments):
        weights[4] = 1
        return encode(*arguments)

    save_tree(path, {"old": 1})
    monkeypatch.setattr(writing, "encode_header", train_between_the_passes)
    with pytest.raises(ValueError, match="'w': it changed"):
        save_tree(path, {"w": weights})
    assert load_tree(path) == {"old": 1}


def test_every_truncation_is_refused(path):
    save_tree(path, {"w": np.ones(3), "step": 7})
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(DamagedFileError, match=path.name):
            load_tree(path)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_flipped_bit_is_refused_or_harmless(path, mmap):
    tree = {"w": np.arange(6.0).reshape(2, 3), "b": np.int32([1]), "step": 17}
    save_tree(path, tree)
    data, rng, refused = path.read_bytes(), random.Random(mmap), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << rng.randrange(8)
        with open(path, "r+b") as file:
            file.write(damaged)
        try:
            assert repr(load_tree(path, mmap=mmap)) == repr(tree), f"byte {position}"
        except DamagedFileError:
            refused += 1
    assert refused > 0.95 * len(data)


def test_a_copy_by_the_library_loads_unless_it_changed_something(path, library):
    tree = {"b": [np.ones(2, "i1")], "a": np.ones(3)}
    save_tree(path, tree)
    arrays, metadata = library.load_file(path), header_of(path)["__metadata__"]
    library.save_file(arrays, path.with_name("copy"), metadata)
    assert repr(load_tree(path.with_name("copy"))) == repr(tree)
    library.save_file({"a": arrays["a"]}, path.with_name("part"), metadata)
    with pytest.raises(DamagedFileError, match="If another program changed"):
        load_tree(path.with_name("part"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"x": entry(shape=[2**40])}, "has 2 bytes, but claims U8 of shape"),
        ({"x": entry(shape=[2**40], offsets=[0, 2**40])}, "expected 1,099,511,627,776 bytes"),
        ({"x": entry(shape=[1], offsets=[0, 1])}, "expected 1 bytes of data, found 2"),
        ({"x": entry(shape=[1], offsets=[1, 2])}, "overlap or leave a gap"),
        ({"x": entry(), "y": entry()}, "overlap or leave a gap"),
        ({"x": entry(offsets=[2, 0])}, "has -2 bytes"),
        ({"x": entry(shape=[-1, -2])}, "integers from 0"),
        ({"x": entry(shape=[2.0])}, "integers from 0"),
        ({"x": entry(shape=[True, 2])}, "integers from 0"),
        ({"x": entry(shape=[2] + [1] * 99)}, "at 'x'"),
        ({"x": entry(), "y": entry(shape=[0, 2**62, 2**62], offsets=[2, 2])}, "at 'y'"),
        ({"x": entry(dtype="O")}, "dtype such as F32, found 'O'"),
        ({"x": entry(offsets=[0, 1, 2])}, "two offsets"),
        ({"x": None}, "at 'x': expected a dtype"),
        ({"__metadata__": {"a": 1}, "x": entry()}, "object of strings"),
        ({"__metadata__": {"utilspace.record": "{}"}, "x": entry()}, "checksums are missing"),
        (b'{"x": %s, "x": %s}' % ((json.dumps(entry()).encode(),) * 2), "holds 'x' twice"),
        (b'{"\xff": 1}', "header is damaged"),
        (b'{"x":' + b"[" * 200_000, "header is damaged"),
        (b'{"x":[' + b"[]," * 2_500_000, "is 5,000,002, past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_lying_header_is_refused(path, fields, cause):
    with pytest.raises(DamagedFileError, match=f"{path.name}: .*{cause}"):
        load_tree(make_file(path, fields))


@pytest.mark.parametrize(
    ("length", "cause"), [(2**63, "past the limit of 100,000,000"), (99, "cut short")]
)
def test_a_lying_length_is_refused(path, length, cause):
    path.write_bytes(struct.pack("<Q", length) + b"{}")
    with pytest.raises(DamagedFileError, match=cause):
        load_tree(path)


NUMBERS = st.integers(-1, 4) | st.sampled_from([2**31, 2**63, 1.0, True, None])
ENTRIES = st.builds(
    entry,
    st.sampled_from(["U8", "I16", "BF16", "F4", "", 1]),
    st.lists(NUMBERS, max_size=3),
    st.lists(NUMBERS, min_size=1, max_size=3),
)
HONEST = st.sampled_from([entry(), entry("I16", [], [2, 4]), entry("I16", [0, 3], [2, 2])])


@settings(max_examples=150)
@given(
    fields=st.dictionaries(st.sampled_from(["a", "b", "__metadata__"]), HONEST | ENTRIES),
    size=st.sampled_from([0, 2, 4]),
)
def test_any_header_is_refused_or_read_as_the_library_reads_it(tmp_path_factory, fields, size):
    safetensors = pytest.importorskip("safetensors")
    path = make_file(tmp_path_factory.getbasetemp() / "fuzzed", fields, bytes(range(size)))
    try:
        with open_reader(path) as reader:
            arrays = {key: reader.read(key).data for key in reader.specs}
    except ValueError as error:
        assert str(path) in str(error)
        return
    theirs = safetensors.deserialize(path.read_bytes())
    ours = {key: (list(array.shape), array.tobytes()) for key, array in arrays.items()}
    assert ours == {key: (tensor["shape"], tensor["data"]) for key, tensor in theirs}


def test_a_header_whose_length_spells_pk(path):
    text = json.dumps({"x": entry()}).encode().ljust(int.from_bytes(b"PK", "little"))
    assert load_tree(make_file(path, text))["x"].tolist() == [1, 2]


def test_a_header_that_starts_with_white_space(path):
    text = b"\n " + json.dumps({"x": entry()}).encode()
    assert load_tree(make_file(path, text))["x"].tolist() == [1, 2]


def test_a_misaligned_tensor_is_read_and_not_mapped(path):
    text = json.dumps({"x": entry("I16", [1])}).encode().ljust(101)
    array = load_tree(make_file(path, text), mmap=True)["x"]
    assert (array.flags.aligned, array.tolist()) == (True, [0x0201])


def test_a_packed_dtype_spoils_only_its_own_tensor(path):
    make_file(path, {"x": entry(shape=[1], offsets=[0, 1]), "y": entry("F4", [2], [1, 2])})
    assert load_tree(path, select="x").tolist() == [1]
    with pytest.raises(ValueError, match=r"'y' from .*found F4") as caught:
        load_tree(path)
    assert not isinstance(caught.value, DamagedFileError)


def test_a_git_lfs_pointer_is_named(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        load_tree(path)


def test_version_1_of_our_metadata_still_loads(read_stored):
    path = FIXTURES / "tree-v1.safetensors"
    tree = load_tree(path)
    assert tree["layers"][0]["w"].tolist() == [[1.5, -2.0]]
    assert (tree["key"].tolist(), tree["step"]) == ([0, 7], 7)
    assert {x.dtype for x in read_stored(path).values()} == {"bfloat16", "key:threefry2x32"}
