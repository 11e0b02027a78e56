"""A rank's share of another program's safetensors file."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import DamagedFileError, save_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._formats import blobs
from utilspace.core._formats.reader import Read


def write_foreign(path, shape):
    array = np.arange(math.prod(shape), dtype="<i4").reshape(shape)
    header = json.dumps({"w": {"dtype": "I32", "shape": shape, "data_offsets": [0, array.nbytes]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + array.tobytes())
    return array


def read(path, box):
    with open_reader(path) as reader:
        [[stored]] = reader.read_boxes([Read("w", [box])])
    return stored.data


@given(st.lists(st.sampled_from([0, 1, 2, 5, 70]), max_size=3), st.data())
def test_any_box_has_the_values_of_a_slice(tmp_path_factory, shape, data):
    path = tmp_path_factory.getbasetemp() / "regions.safetensors"
    array = write_foreign(path, shape)
    ends = [sorted(data.draw(st.tuples(*[st.integers(0, length)] * 2))) for length in shape]
    box = Box.of(tuple(slice(*pair) for pair in ends), shape)
    np.testing.assert_array_equal(read(path, box), array[box.region], strict=True)


@pytest.mark.parametrize(
    "box", [Box((16, 0), (16, 256)), Box((0, 64), (64, 64)), Box((32, 128), (32, 128))]
)
def test_a_shard_of_rows_or_columns_costs_its_own_bytes(tmp_path, monkeypatch, box):
    array, counts, fill = write_foreign(tmp_path / "a", (64, 256)), [], blobs.fill

    def counting(blob, target, offset):
        counts.append(len(target))
        fill(blob, target, offset)

    monkeypatch.setattr(blobs, "fill", counting)
    assert (read(tmp_path / "a", box) == array[box.region]).all()
    assert sum(counts) == array.nbytes / 4


def test_a_box_of_our_own_file_is_still_verified(tmp_path):
    path = tmp_path / "a.safetensors"
    save_tree(path, {"w": np.zeros(1000)})
    path.write_bytes(path.read_bytes()[:-8000] + b"\1" + bytes(7999))
    with pytest.raises(DamagedFileError, match="checksum"):
        read(path, Box((0,), (10,)))
