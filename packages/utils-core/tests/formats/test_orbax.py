"""Orbax's checkpoints: a step that Orbax 0.12 saved, and those that it writes here and now."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from utilspace.core import DamagedFileError, load_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._checkpoints.tree_files import read_tree
from utilspace.core._formats.reader import Read
from utilspace.core._stores.lookup import join, store_of

pytest.importorskip("tensorstore")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Orbax's and its libraries'

# `ocdbt` is in a database and `plain` in folders of zarr3. Each has w in two shards of rows.
FIXTURE = Path(__file__).parent / "fixtures" / "orbax"
W = np.arange(12).reshape(4, 3)
ITEM = {"key": [0, 7], "more": [{"3": 2.5}, None, "text", {}], "w": W}
EXPECTED = {"config": {"layers": [1, 2]}, "ocdbt": ITEM, "plain": ITEM}


@pytest.fixture
def step(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "5"))


@pytest.fixture(scope="module")
def ocp():
    pytest.importorskip("jax")
    return pytest.importorskip("orbax.checkpoint")


def change_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def refusal(path, **options):
    with pytest.raises(ValueError) as caught:
        load_tree(path, **options)
    assert not isinstance(caught.value, DamagedFileError)
    return str(caught.value)


def test_a_step_and_each_of_its_items_load(step):
    np.testing.assert_equal(load_tree(step), EXPECTED)
    np.testing.assert_equal(load_tree(step / "plain"), ITEM)
    with open_reader(step) as reader:
        assert reader.has_text_keys and reader.was_sharded("ocdbt.w")
        assert reader.specs["ocdbt.key"].dtype_name == "key:threefry2x32"
    (step / "_CHECKPOINT_METADATA").unlink()  # as early releases wrote it
    np.testing.assert_equal(load_tree(step), EXPECTED)


@settings(deadline=None, max_examples=30)
@given(st.sampled_from(["ocdbt.w", "plain.w"]), st.slices(4), st.slices(3))
def test_any_box_has_the_values_of_a_slice(key, rows, columns):
    box = Box.of(tuple(slice(each.start, each.stop) for each in (rows, columns)), W.shape)
    with open_reader(FIXTURE) as reader:
        [[stored]] = reader.read_boxes([Read(key, [box])])
    assert stored.data.tolist() == W[box.region].tolist()


@pytest.mark.parametrize("was_noted", [True, False])
def test_no_lost_or_cut_file_gives_other_values(step, was_noted):
    for item in "ocdbt", "plain":
        noted = {"store_array_data_equal_to_fill_value": was_noted}
        change_json(step / item / "_METADATA", lambda data: data.update(noted))  # noqa: B023
    refused = set()
    for path in [path for path in step.rglob("*") if path.is_file()]:
        data = path.read_bytes()
        for damage in (lambda: os.truncate(path, len(data) // 2)), path.unlink:  # noqa: B023
            damage()
            try:
                np.testing.assert_equal(load_tree(step), EXPECTED)
            except DamagedFileError:
                refused.add((path.relative_to(step).as_posix(), path.exists()))
        path.write_bytes(data)
    assert {("plain/w/c/1/0", False), ("ocdbt/manifest.ocdbt", False)} <= refused


def test_a_box_needs_only_its_chunks(step):
    (step / "plain/w/c/1/0").unlink()
    with open_reader(step) as reader:
        [[stored]] = reader.read_boxes([Read("plain.w", [Box((0, 0), (2, 3))])])
        assert stored.data.tolist() == W[:2].tolist()
        with pytest.raises(DamagedFileError, match=r"'plain\.w' from .* is missing"):
            reader.verify([Read("plain.w")])


@settings(deadline=None, max_examples=100)
@given(st.integers(0, 10**4), st.sampled_from(b'"0129[]{}:,.a/'))
def test_changed_metadata_loads_or_is_refused(tmp_path_factory, position, byte):
    folder = tmp_path_factory.getbasetemp() / "changed-orbax"
    if not folder.exists():
        shutil.copytree(FIXTURE / "ocdbt", folder)
    data = bytearray((FIXTURE / "ocdbt/_METADATA").read_bytes())
    data[position % len(data)] = byte
    (folder / "_METADATA").write_bytes(data)
    try:
        np.testing.assert_equal(load_tree(folder)["w"], W)
    except ValueError as error:
        assert str(error).startswith("cannot load ")


def test_a_lost_item_and_an_unfinished_save_are_damage(step):
    shutil.rmtree(step / "plain")
    with pytest.raises(DamagedFileError, match="item 'plain' is missing"):
        load_tree(step)
    with pytest.raises(DamagedFileError, match="did not finish"):
        load_tree(step.rename(f"{step}.orbax-checkpoint-tmp-17"))


def test_what_is_not_read_is_named_only_if_selected(step):
    def change(data):
        leaves = data["tree_metadata"]
        leaves["('key',)"]["value_metadata"]["value_type"] = "my.Quantized"
        leaves["('w',)"]["value_metadata"]["skip_deserialize"] = True

    change_json(step / "plain/_METADATA", change)
    handlers = {"data": "grain.CheckpointHandler"}
    change_json(step / "_CHECKPOINT_METADATA", lambda data: data["item_handlers"].update(handlers))
    (step / "data").mkdir()
    assert "Orbax's type 'my.Quantized'" in refusal(step, select="plain.key")
    assert "msgpack" in refusal(step, select="plain.w")
    assert "CheckpointHandler" in refusal(step, select="data")
    np.testing.assert_equal(load_tree(step, select="ocdbt"), ITEM)


def test_the_layout_of_early_releases_is_named(tmp_path):
    (tmp_path / "default/a.w").mkdir(parents=True)
    for name in "checkpoint", "a.w/.zarray":
        (tmp_path / "default" / name).touch()
    for path in tmp_path, tmp_path / "default":
        assert "found a pytree without _METADATA" in refusal(path)


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(ModuleNotFoundError, match="'orbax' extra"):
        load_tree(FIXTURE)


def test_a_bucket_is_refused(s3):
    store_of(s3).put(join(s3, "_METADATA"), b"{}")
    assert "copy it to a disk" in refusal(s3)


def containers(children):
    keys = st.text("abé", min_size=1, max_size=2)
    return st.dictionaries(keys, children, max_size=3) | st.lists(children, max_size=3)


DTYPES = st.sampled_from(["?", "u1", "i2", "u4", "i8", "f2", "f4", "f8", "c8"])
LEAVES = st.one_of(
    arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, max_side=3)),
    *(st.none(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(), st.text("aé")),
)


def in_key_order(node):
    if isinstance(node, dict):
        return {key: in_key_order(node[key]) for key in sorted(node)}
    return list(map(in_key_order, node)) if isinstance(node, list) else node


@pytest.mark.framework
@settings(deadline=None, max_examples=25)
@given(st.recursive(LEAVES, containers, max_leaves=6), st.booleans(), st.booleans())
def test_any_tree_comes_back(ocp, tmp_path_factory, tree, use_ocdbt, use_zarr3):
    path, tree = tmp_path_factory.mktemp("orbax") / "a", {"tree": tree, "zeros": np.zeros(2)}
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=use_ocdbt, use_zarr3=use_zarr3)
    ocp.Checkpointer(handler).save(path, tree)
    assert repr(load_tree(path)) == repr(in_key_order(tree))


def test_a_managers_step_is_the_tree_that_was_saved(ocp, tmp_path):
    jax = pytest.importorskip("jax")
    state = {"key": jax.random.key(3, impl="rbg"), "w": jax.numpy.arange(3, dtype="bfloat16")}
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"])
    with ocp.CheckpointManager(tmp_path, options=options) as manager:
        manager.save(5, args=ocp.args.StandardSave(state), metrics={"loss": 1.0})
    assert repr(read_tree(tmp_path / "5", "jax")) == repr(state)
    with pytest.raises(IsADirectoryError, match=r"steps of Orbax; .* such as .*5"):
        load_tree(tmp_path)


@pytest.mark.framework
def test_the_v1_api(ocp, tmp_path):
    v1 = pytest.importorskip("orbax.checkpoint.v1")
    (getattr(v1, "save", None) or v1.save_pytree)(tmp_path / "a", {"w": W, "name": "x"})
    v1.save_checkpointables(tmp_path / "b", {"model": {"w": W}, "config": {"depth": 2}})
    np.testing.assert_equal(load_tree(tmp_path / "a"), {"w": W, "name": "x"})
    np.testing.assert_equal(load_tree(tmp_path / "b"), {"model": {"w": W}, "config": {"depth": 2}})
