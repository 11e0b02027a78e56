"""Folders that DCP writes here and now. `test_dcp_faults.py` has those that need no torch."""

import argparse
import collections
import io
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import DamagedFileError, load_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._checkpoints.tree_files import read_tree
from utilspace.core._cli.main import main
from utilspace.core._formats.dcp import archives, files
from utilspace.core._formats.reader import Read

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")

DTYPES = [
    *("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"),
    *("float64", "complex64", "complex128", "float8_e4m3fn", "float8_e5m2"),
]


def save(folder, state, planner=None, **options):
    writer = dcp.FileSystemWriter(folder, sync_files=False, **options)
    dcp.save(state, storage_writer=writer, planner=planner)
    return folder


def save_in_boxes(folder, tensor, boxes, **options):
    """Save {"w": tensor} as ranks would that each held one of the boxes."""
    metadata, planner = dcp.metadata, dcp.planner

    def item(box):
        chunk = metadata.ChunkStorageMetadata(*map(torch.Size, box))
        data = planner.TensorWriteData(chunk, metadata.TensorProperties(tensor.dtype), tensor.shape)
        index = metadata.MetadataIndex("w", box.start)
        return planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=data)

    class Planner(dcp.DefaultSavePlanner):
        def create_local_plan(self):
            return planner.SavePlan(list(map(item, boxes)), planner_data=self.mappings)

        def resolve_data(self, item):
            chunk = item.tensor_data.chunk
            return tensor[Box(chunk.offsets, chunk.sizes).region].clone()

    return save(folder, {"w": tensor}, Planner(), **options)


def plain(node):
    """Return what is equal, and of equal types, only for the same tree."""
    if isinstance(node, torch.Tensor):
        bits = (
            node.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        )
        return node.dtype, node.shape, bits.tolist()
    if isinstance(node, dict):
        return [(key, plain(child)) for key, child in node.items()]
    return type(node)(map(plain, node)) if isinstance(node, list | tuple) else repr(node)


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 4), max_size=3))
    values = torch.arange(np.prod(shape, dtype=int)).reshape(shape)
    values = values.to(getattr(torch, draw(st.sampled_from(DTYPES))))
    values = values.permute(draw(st.permutations(range(len(shape)))))
    return values[1::2] if shape and draw(st.booleans()) else values


def containers(children):
    dicts = st.dictionaries(
        st.text("ab/é", min_size=1, max_size=2), children, min_size=1, max_size=3
    )
    return dicts | st.lists(children, max_size=3) | st.lists(children, max_size=3).map(tuple)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@settings(max_examples=60, deadline=None)
@given(st.recursive(tensors() | LEAVES, containers, max_leaves=6))
def test_any_tree_comes_back(tmp_path_factory, tree):
    folder = save(tmp_path_factory.mktemp("dcp"), {"a.b": tree})
    assert plain(read_tree(folder, "torch")) == plain({"a.b": tree})


@st.composite
def partitions(draw, box, depth=3):
    """Cut a box in two again and again, which need not give a grid."""
    axis = draw(st.integers(0, len(box.shape) - 1))
    if not depth or box.shape[axis] < 2 or not draw(st.integers(0, 4)):
        return [box]
    cut = draw(st.integers(1, box.shape[axis] - 1))
    shift = np.eye(len(box.shape), dtype=int)[axis]
    halves = [
        (box.start, box.shape - shift * (box.shape[axis] - cut)),
        (box.start + shift * cut, box.shape - shift * cut),
    ]
    halves = [Box(*(tuple(map(int, each)) for each in half)) for half in halves]
    return [part for half in halves for part in draw(partitions(half, depth - 1))]


@settings(max_examples=40, deadline=None)
@given(st.lists(st.sampled_from([1, 3, 11]), min_size=1, max_size=3).map(tuple), st.data())
def test_any_box_of_any_sharding(tmp_path_factory, shape, data):
    tensor = torch.arange(np.prod(shape)).reshape(shape)
    chunks = data.draw(partitions(Box.whole(shape)))
    folder = save_in_boxes(tmp_path_factory.mktemp("dcp"), tensor, chunks)
    boxes = data.draw(partitions(Box.whole(shape), 2))
    with pytest.MonkeyPatch.context() as patch:  # so that these chunks count as large
        patch.setattr(archives, "STEP", 100)
        patch.setattr(files, "_END_BYTES", data.draw(st.sampled_from([1, 300, 1 << 17])))
        with open_reader(folder) as reader:
            [parts] = reader.read_boxes([Read("w", boxes)])
            assert bool(reader.was_sharded("w")) == (len(chunks) > 1)
    assert [part.data.tolist() for part in parts] == [tensor[box.region].tolist() for box in boxes]


def test_a_box_needs_only_the_files_of_its_chunks(tmp_path):
    tensor, rows = torch.arange(140).reshape(70, 2), [Box((n, 0), (1, 2)) for n in range(70)]
    save_in_boxes(tmp_path, tensor, rows, single_file_per_rank=False)
    assert load_tree(tmp_path)["w"].tolist() == tensor.tolist()  # more files than are kept open
    (tmp_path / "__0_69.distcp").unlink()
    with open_reader(tmp_path) as reader:
        assert [x.data.tolist() for [x] in reader.read_boxes([Read("w", rows[1:2])])] == [[[2, 3]]]
        with pytest.raises(DamagedFileError, match=r"'w' from .*'__0_69\.distcp' is missing"):
            reader.verify([Read("w")])


@pytest.mark.parametrize("columns", [1, 2])
def test_reading_takes_the_memory_of_the_array_alone(tmp_path, columns):
    tensor, width = torch.rand(1024, 2048), 2048 // columns
    save_in_boxes(tmp_path, tensor, [Box((0, n * width), (1024, width)) for n in range(columns)])
    load_tree(tmp_path)  # imports
    tracemalloc.start()
    try:
        loaded = load_tree(tmp_path)["w"]
        assert tracemalloc.get_traced_memory()[1] < 1.25 * loaded.nbytes
    finally:
        tracemalloc.stop()
    assert (loaded == tensor.numpy()).all()


def test_a_module_is_filled(tmp_path):
    def net():
        return torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))

    old, new = net().to(memory_format=torch.channels_last), net()
    save(tmp_path, {"model": old.state_dict(), "step": 3})
    assert load_tree(tmp_path, like={"model": new, "step": 0})["step"] == 3
    assert plain(new.state_dict()) == plain(old.state_dict())


def test_keys_are_text_and_empty_dicts_are_gone(tmp_path):
    save(tmp_path, {"milestones": collections.Counter([2]), "none": {}, "list": [{}, {"a": 1}]})
    assert load_tree(tmp_path) == {"milestones": {"2": 1}, "list": [{}, {"a": 1}]}
    with open_reader(tmp_path) as reader:
        assert reader.has_text_keys


def test_a_state_that_was_not_flattened_has_its_dotted_keys(tmp_path):
    planner = dcp.DefaultSavePlanner(flatten_state_dict=False)
    save(tmp_path, {"a.w": torch.ones(1), "b": {"c": torch.nn.Parameter(torch.ones(1))}}, planner)
    assert load_tree(tmp_path) == {"a.w": [1], "b": {"c": [1]}}
    assert load_tree(tmp_path, select="a") == {"w": [1]}


def test_the_values_that_training_scripts_keep(tmp_path):
    values = (
        *(argparse.Namespace(out=Path("a/b"), dtype=torch.bfloat16), torch.device("cpu", 0)),
        *({1, 2}, frozenset([(1, "a")]), range(3), 1j, np.float32(0.5), np.str_("a"), 2**70),
        *(collections.OrderedDict(a=1), collections.Counter("aab")),
    )
    others = (
        *(np.random.RandomState(0).get_state(), np.eye(2, 3, dtype=">f4").T, np.zeros(0)),
        *(torch.Size([2]), collections.defaultdict(list, a=[1])),
    )
    save(
        tmp_path,
        {"values": values, "others": others, "window": collections.deque([bytearray(b"a")], 5)},
    )
    assert repr(read_tree(tmp_path, "torch", select="values")) == repr(values)
    np.testing.assert_equal(load_tree(tmp_path, select="others"), others)
    assert load_tree(tmp_path, select="window") == [b"a"]


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_an_unknown_object_is_never_made_and_refused_only_if_selected(tmp_path, capsys):
    odd = [Tripwire(tmp_path / "called"), io.BytesIO(), {object()}, np.array([None]), print]
    folder = save(tmp_path / "a", {"w": torch.ones(1), "odd": odd})
    assert load_tree(folder, select="w") == [1]
    for index, found in enumerate([r"\.mkdir", "BytesIO", "keys are objects", "NumPy", "print"]):
        with pytest.raises(ValueError, match=f"'odd.{index}' from .*found .*{found}") as caught:
            load_tree(folder, select=("odd", index))
        assert not isinstance(caught.value, DamagedFileError)
    assert main(["inspect", str(folder)]) == 0
    assert capsys.readouterr().out.count("not read") == len(odd)
    assert os.listdir(tmp_path) == ["a"]


def test_a_pickle_that_is_far_smaller_than_its_tree_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("utilspace.core._formats.dcp.values.SPARE_VALUES", 1000)
    tree = ()
    for _ in range(60):
        tree = (tree, tree)
    with pytest.raises(DamagedFileError, match="the number of values"):
        load_tree(save(tmp_path, {"tree": tree}))


def test_a_save_without_checksums(tmp_path):
    if not hasattr(torch.serialization, "set_crc32_options"):
        pytest.skip("this torch always computes them")
    torch.serialization.set_crc32_options(False)
    try:
        save(tmp_path, {"w": torch.ones(1), "step": 1})
    finally:
        torch.serialization.set_crc32_options(True)
    assert load_tree(tmp_path) == {"w": [1], "step": 1}


def change_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def set_on_places(**fields):
    return lambda metadata: [vars(x).update(fields) for x in metadata.storage_data.values()]


def set_chunks(*starts):
    chunks = [dcp.ChunkStorageMetadata(torch.Size([at]), torch.Size([2])) for at in starts]
    return lambda metadata: setattr(metadata.state_dict_metadata["w"], "chunks", chunks)


def set_dtype(dtype):
    return lambda metadata: setattr(metadata.state_dict_metadata["w"].properties, "dtype", dtype)


@pytest.mark.parametrize(
    ("change", "cause", "is_damage"),
    [
        (set_chunks(0), "leave a gap", True),
        (set_chunks(0, 0), "overlap", True),
        (set_chunks(0, 3), "leave a gap", True),
        (lambda metadata: setattr(metadata.state_dict_metadata["w"], "size", (0,)), "gap", True),
        (set_dtype(torch.int32), "expected int32 .* found float32", True),
        (set_on_places(relative_path="../secret"), "inside its folder", True),
        (set_on_places(offset=10**9), "cut short", True),
        (lambda metadata: metadata.storage_data.clear(), "no file has its chunk", True),
        (lambda metadata: metadata.planner_data.update(w=("w", 10**12)), "past the limit", True),
        (lambda metadata: metadata.planner_data.update(x=("x",)), "no file has its item", True),
        (set_dtype(torch.qint8), r"found torch\.qint8", False),
        (set_on_places(transform_descriptors=["stream.zstd/1"]), r"'stream\.zstd/1'", False),
        (lambda metadata: setattr(metadata, "version", "2.0.0"), "upgrade utilspace", False),
    ],
)
def test_metadata_that_is_false_or_of_a_variant(tmp_path, change, cause, is_damage):
    save_in_boxes(tmp_path, torch.ones(4), [Box((0,), (2,)), Box((2,), (2,))])
    change_metadata(tmp_path, change)
    with pytest.raises(ValueError, match=cause) as caught:
        load_tree(tmp_path)
    assert isinstance(caught.value, DamagedFileError) == is_damage


@pytest.mark.skipif(torch.__version__ < "2.9", reason="earlier releases lack these options")
def test_the_variants_that_torch_writes_are_named(tmp_path):
    pytest.importorskip("safetensors")
    state, kind = {"w": torch.ones(2), "step": 1}, dcp.filesystem.SerializationFormat.SAFETENSORS
    save(tmp_path / "SAFETENSORS", state, serialization_format=kind)
    dcp.save(state, checkpoint_id=tmp_path / "use_collectives", use_collectives=False)
    for name in "SAFETENSORS", "use_collectives":
        with pytest.raises(ValueError, match=f"found .*{name}") as caught:
            load_tree(tmp_path / name)
        assert not isinstance(caught.value, DamagedFileError)
