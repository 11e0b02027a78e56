"""The format of a step's folder."""

import itertools
import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import Checkpoints, DamagedFileError, assert_trees_close, load_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._formats.reader import Read
from utilspace.core._formats.shards import data_file, saved_ranks, tiles, writing
from utilspace.core._formats.shards.ledger import Ledger
from utilspace.core._stores import folder as folder_store

FIXTURE = Path(__file__).parent / "fixtures" / "run-v1"
INDEX = "utilspace-index.jsonl"


def save(folder, tree, step=1):
    with Checkpoints(folder) as run:
        run.save(step, tree)
    return run.path(step)


def rewrite_index(folder, change):
    """Change the index, and make its checksum right again."""
    head, contents, _ = map(json.loads, (folder / INDEX).read_text().splitlines())
    change(head, contents)
    data = f"{json.dumps(head)}\n{json.dumps(contents)}\n".encode()
    (folder / INDEX).write_bytes(data + b'{"crc32":"%08x"}\n' % zlib.crc32(data))


def test_version_1_still_loads():
    """Two torch ranks wrote it, with tiles of 64 bytes."""
    tree = load_tree(FIXTURE)
    assert tree["rows"].tolist() == np.arange(70).reshape(5, 14).tolist()
    assert tree["columns"].astype(float).tolist() == [[0, 0.5, 1], [1.5, 2, 2.5]]
    assert tree["tied"][0].tolist() == tree["tied"][1].tolist() == [1, 2]
    assert tree["own"] == [{"seen": 0}, {"seen": 10}]
    assert tree["plain"] == {"lr": 0.1, "betas": (0.9, float("inf"))}
    with pytest.warns(RuntimeWarning):
        assert Checkpoints(FIXTURE).resume(tree)[0] == 7
    assert Checkpoints(FIXTURE).path("best").name == "step-000000007"


def test_all_kinds_of_arrays(tmp_path):
    tree = {
        "records": np.array([(1, [2.0, 3.0])], [("a", ">i2"), ("b", "f4", (2,))]),
        "text": np.array(["\ud800", "x" * 70_000]),
        "dates": np.array(["2020-01-01"], "M8[D]"),
        "fortran": np.asfortranarray(np.arange(90_000.0).reshape(300, 300)),
        "empty": np.zeros((0, 3)),
        "scalar": np.float16(2),
        "no axes": np.array(True),
        "blob": bytes(range(256)) * 10,
        "\ud800\n\udc00": "\ud800\udc00\n",
    }
    loaded = load_tree(save(tmp_path, tree))
    for key, value in tree.items():
        assert type(loaded[key]) is type(value)
        assert np.asarray(loaded[key]).dtype == np.asarray(value).dtype
        assert np.array_equal(loaded[key], value)


def end_of_manifest(path):
    return int.from_bytes(path.read_bytes()[16:24], "little")


def as_documented(array, path, tile):
    """Return the bytes of the first box in a file, a tile at a time."""
    name, start = path.name, end_of_manifest(path)
    data = b""
    for corner in itertools.product(*map(range, itertools.repeat(0), array.shape, tile)):
        values = array[(*map(slice, corner, np.add(corner, tile)), ...)].tobytes()
        checksum = zlib.crc32(f"{name}@{start + len(data)}".encode() + values)
        data += values + checksum.to_bytes(4, "little")
    return data


@settings(max_examples=150)
@given(st.data())
def test_any_region_of_any_shape(tmp_path_factory, data):
    axes = data.draw(st.integers(0, 4))
    lengths = st.integers(0, [0, 300, 40, 12, 6][axes])
    shape = data.draw(st.tuples(*[lengths] * axes))
    dtype = data.draw(st.sampled_from(["u2", ">f8", "S5"]))
    array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    bounds = [sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2))) for n in shape]
    region = tuple(slice(*pair) for pair in bounds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "TILE_BYTES", data.draw(st.sampled_from([1, 24, 200])))
        for module in data_file, writing, saved_ranks:
            patch.setattr(module, "tile_shape", tiles.tile_shape.__wrapped__)
        patch.setattr(data_file, "_WRITE_BYTES", 64)
        check_region(save(tmp_path_factory.mktemp("run"), array), array, region)


def check_region(folder, array, region):
    shape = array.shape
    tile = data_file.tile_shape(shape, array.itemsize)
    if array.size:
        (path,) = folder.glob("*.data")
        assert path.read_bytes()[end_of_manifest(path) :] == as_documented(array, path, tile)
    expected = array[(*region, ...)]
    with open_reader(folder) as reader:
        (key,) = reader.specs
        [[found]] = reader.read_boxes([Read(key, [Box.of(region, shape)])])
        assert np.array_equal(found.data, expected)
        filled = np.zeros_like(expected)
        list(reader.read_boxes([Read(key, [Box.of(region, shape)], filled)]))
        assert np.array_equal(filled, expected)


@pytest.mark.parametrize("background", [True, False])
def test_no_more_space_is_reserved_than_is_written(tmp_path, monkeypatch, background):
    reserved = []
    monkeypatch.setattr(
        folder_store, "reserve_space", lambda descriptor, size: reserved.append(size)
    )
    tied = np.ones((3000, 1000))
    with Checkpoints(tmp_path, background=background) as run:
        run.save(1, [tied, tied, np.ones(1 << 20, "i1")])
    (path,) = run.path(1).glob("*.data")
    assert 0.999 * path.stat().st_size < sum(reserved) <= path.stat().st_size
    assert np.array_equal(run.load()[1], tied)


def test_arrays_of_many_axes_or_large_elements(tmp_path):
    many_axes = np.arange(90_000.0).reshape(300, *[1] * 30, 300)
    large = np.array([b"a", b"b" * 5_000_000, b"c"])
    found = load_tree(save(tmp_path, [many_axes, large]))
    assert np.array_equal(found[0], many_axes)
    assert np.array_equal(found[1], large)


def test_damage_is_found_in_each_tile_of_a_strip(tmp_path):
    folder = save(tmp_path, np.ones(1 << 20, np.uint8))
    (path,) = folder.glob("*.data")
    sound = path.read_bytes()
    for start in range(end_of_manifest(path), 1 << 20, tiles.TILE_BYTES + 4):
        for at in start, start + tiles.TILE_BYTES + 3:
            path.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
            with pytest.raises(DamagedFileError, match=f"wrong from byte {start:,}$"):
                load_tree(folder)


@pytest.mark.parametrize("region", [np.s_[700:1400, :], np.s_[:, :1400]], ids=["rows", "columns"])
def test_a_part_costs_little_more_than_its_size(tmp_path, monkeypatch, region):
    folder, counts = save(tmp_path, {"a": np.ones((2100, 4096), "f4")}), []
    read_some = folder_store._File.read_into

    def counting(*arguments):
        counts.append(read_some(*arguments))
        return counts[-1]

    monkeypatch.setattr(folder_store._File, "read_into", counting)
    with open_reader(folder) as reader:
        [[found]] = reader.read_boxes([Read("a", [Box.of(region, (2100, 4096))])])
    assert found.data.nbytes < sum(counts) < 1.2 * found.data.nbytes


def test_every_byte_is_under_a_checksum(tmp_path):
    folder = save(tmp_path, {"w": np.arange(5.0), "n": [np.int8(1), "text"]})
    for path in folder.iterdir():
        sound = path.read_bytes()
        for at in [*range(min(len(sound), 600)), *range(600, len(sound), 97), len(sound) - 1]:
            with open(path, "r+b") as file:
                file.write(sound[:at] + bytes([sound[at] ^ 1 << at % 8]))
            with pytest.raises(DamagedFileError):
                Checkpoints(tmp_path).resume({"w": np.zeros(5), "n": [0, ""]})
        path.write_bytes(sound + b"\n")
        with pytest.raises(DamagedFileError):
            load_tree(folder)
        path.write_bytes(sound)


def test_the_sound_file_of_another_save_is_refused(tmp_path):
    (first,) = save(tmp_path, np.zeros(3), step=1).glob("*.data")
    (second,) = save(tmp_path, np.ones(3), step=2).glob("*.data")
    shutil.copy(first, second)
    with pytest.raises(DamagedFileError, match="checksum"):
        load_tree(tmp_path)


def set_piece(position, value):
    return lambda head, contents: contents["arrays"]["rows"][3][0].__setitem__(position, value)


def set_array(position, value):
    return lambda head, contents: contents["arrays"]["rows"].__setitem__(position, value)


LIES = {
    "format": lambda head, _: head.update(format="other"),
    "token": lambda head, _: head.update(token="../../elsewhere"),
    "sizes": lambda head, _: head.update(sizes=[-1]),
    "metrics": lambda head, _: head.update(metrics={"loss": {"array": "w"}}),
    "traits": lambda _, contents: contents.update(traits={"v": {"weak": 1}}),
    "ties": lambda _, contents: contents.update(ties={"v": "nothing"}),
    "random": lambda _, contents: contents.update(random=[]),
    "tree": lambda _, contents: contents.update(tree={"array": "nothing"}),
    "objects": set_array(0, "|O"),
    "extra dtype": set_array(1, "bfloat16"),
    "huge": set_array(2, [10**15, 3]),
    "axes": set_array(2, [6]),
    "no pieces": set_array(3, []),
    "twice": lambda _, contents: contents["arrays"]["rows"][3].extend(
        contents["arrays"]["rows"][3]
    ),
    "rank": set_piece(0, 5),
    "offset": set_piece(1, 10**9),
    "gap": set_piece(2, [1, 0]),
    "tile": set_piece(4, [0, 3]),
}


@pytest.mark.parametrize("lie", LIES.values(), ids=LIES)
def test_an_index_of_version_1_that_contradicts_itself_is_refused(tmp_path, lie):
    shutil.copytree(FIXTURE, tmp_path / "run")
    rewrite_index(tmp_path / "run/step-000000007", lie)
    with pytest.raises(DamagedFileError, match="step-000000007"):
        load_tree(tmp_path / "run")


def test_a_newer_format_is_neither_skipped_nor_deleted(tmp_path):
    save(tmp_path, 1, step=1)
    newer = save(tmp_path, 2, step=2)
    rewrite_index(newer, lambda head, _: head.update(version=3))
    with Checkpoints(tmp_path, keep=1) as run:
        for call in run.load, lambda: run.save(1, 0), lambda: run.save(2, 0):
            with pytest.raises(ValueError, match="format version 3") as caught:
                call()
            assert not isinstance(caught.value, DamagedFileError)
        run.save(3, 3)
    assert (run.steps(), len(os.listdir(newer))) == ([2, 3], 2)


def test_files_beyond_those_kept_open(tmp_path, monkeypatch):
    monkeypatch.setattr(data_file, "_FILES_KEPT_OPEN", 0)
    folder = save(tmp_path, {"w": np.ones(2)})
    with open_reader(folder) as reader:
        assert_trees_close(reader.read("w").data, np.ones(2))
        save(tmp_path, {"w": np.zeros(2)})
        with pytest.raises(FileNotFoundError, match="replaced while"):
            reader.read("w")


def test_a_folder_with_only_a_killed_save(tmp_path):
    folder = save(tmp_path, 1)
    (folder / INDEX).unlink()
    (tmp_path / "utilspace-run.json").write_bytes(Ledger().encode())  # as before the commit
    for path in tmp_path, folder:
        with pytest.raises(FileNotFoundError, match="no committed step"):
            load_tree(path)
    assert Checkpoints(tmp_path).resume(0) == (0, 0)
