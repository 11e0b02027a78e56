"""`convert` for other programs: a model's folder, another dtype, the keys of the bare model."""

import json
import os
import stat
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import Checkpoints, PerRank, load_tree, save_tree
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._cli.convert import size
from utilspace.core._stores.folder import FolderStore
from utilspace.core._stores.lookup import join, store_of

INDEX = "model.safetensors.index.json"
WEIGHTS = {f"layers.{n}.w": np.full(count, n, "f4") for n, count in enumerate([4, 4, 30, 2])}
SHARDED = "--max-shard-size=32B"  # into [0, 1], [2] and [3]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_tree("old.npz", {key: value + 1 for key, value in WEIGHTS.items()})
    save_tree("new.npz", WEIGHTS)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def tensor_names(path):
    """Return the keys that other programs see."""
    with open_reader(path) as reader:
        return list(reader.specs)


def test_shards_and_an_index_from_and_to_any_store(command, root):
    source, hub = join(root, "state.npz"), join(root, "hub")
    save_tree(source, {"model": WEIGHTS, "step": 7})
    assert command("convert", source, hub, "--select=model", SHARDED) == (0, "", "")
    names = [f"model-0000{n}-of-00003.safetensors" for n in (1, 1, 2, 3)]
    assert json.loads(store_of(hub).get(join(hub, INDEX), 9999)) == {
        "metadata": {"total_size": 160},
        "weight_map": dict(zip(WEIGHTS, names, strict=True)),
    }
    assert set(store_of(hub).list(hub)) == {INDEX, *names}
    assert command("convert", hub, join(root, "one.safetensors")).code == 0
    np.testing.assert_equal(load_tree(join(root, "one.safetensors")), WEIGHTS)
    assert "data lost" in command("convert", hub, f"{hub}/", "--select=layers.0").err


@pytest.mark.parametrize("words", ["there", "a/new/", "a/new --max-shard-size=1GB"])
def test_what_fits_one_shard_has_no_index(command, words):
    os.mkdir("there")
    assert command("convert", "new.npz", *words.split()).code == 0
    assert os.listdir(words.split()[0]) == ["model.safetensors"]


@pytest.mark.parametrize("first", [SHARDED, "--max-shard-size=1B", "--max-shard-size=1GB"])
@pytest.mark.parametrize("second", [SHARDED, "--max-shard-size=1GB"])
def test_at_every_moment_a_folder_has_all_old_weights_or_all_new(
    command, monkeypatch, first, second
):
    command("convert", "old.npz", "hub", first)
    others = {"config.json": b"{}", "model.fp16.safetensors": b"x"}
    for name, data in others.items():
        Path("hub", name).write_bytes(data)
    seen = []

    def looking(method):
        def call(*args):
            seen.append(repr(load_tree("hub")))
            return method(*args)

        return call

    for name in "replace", "delete":
        monkeypatch.setattr(FolderStore, name, looking(getattr(FolderStore, name)))
    assert command("convert", "new.npz", "hub", second).code == 0
    assert {*seen, repr(load_tree("hub"))} == {repr(load_tree("old.npz")), repr(WEIGHTS)}
    np.testing.assert_equal(load_tree("hub"), WEIGHTS)
    assert others.items() <= contents("hub").items()
    assert len(contents("hub")) == len(others) + (4 if second == SHARDED else 1)


def test_a_failure_in_the_last_shard_leaves_the_folder_as_it_was(command):
    command("convert", "old.npz", "hub", SHARDED)
    before = contents("hub")
    save_tree("huge.npz", WEIGHTS | {"last": np.float32([1e5])})
    for target in "hub", "fresh":
        error = command(
            "convert", "huge.npz", target, "--max-shard-size=16B", "--dtype=float16"
        ).err
        assert "cannot cast last: expected values that fit float16, found 100000" in error
    assert contents("hub") == before and not os.path.exists("fresh")


@pytest.mark.parametrize(
    "words",
    [
        "hub hub --dtype=float16",
        f"hub/{INDEX} hub",
        "hub/model-00001-of-00003.safetensors hub",
        "hub hub/model-00002-of-00003.safetensors",
    ],
)
def test_no_file_of_the_source_is_replaced(command, words):
    command("convert", "new.npz", "hub", SHARDED)
    before = contents("hub")
    assert "a part of its data lost" in command("convert", *words.split()).err
    assert contents("hub") == before


@pytest.mark.parametrize(
    "words",
    [
        "hub hub/model.safetensors --select=layers.0",
        f"hub/{INDEX} hub/../hub/model.safetensors --dtype=float16",
        "hub hub/.metadata",
        "adapter adapter --dtype=float16",
        f"adapter adapter --select=layers.0 {SHARDED}",
        "adapter adapter/second_model.safetensors",
        "run run/step-000000001/utilspace-index.jsonl",
    ],
)
def test_no_target_changes_what_its_source_folder_loads_as(command, words):
    command("convert", "new.npz", "hub", SHARDED)
    os.mkdir("adapter")
    save_tree("adapter/adapter_model.safetensors", WEIGHTS)
    with Checkpoints("run") as run:
        run.save(1, WEIGHTS)
    folder = words.split()[0].partition("/")[0]
    assert f"could change what {folder} loads as" in command("convert", *words.split()).err
    np.testing.assert_equal(load_tree(folder), WEIGHTS)


def test_a_target_that_hides_nothing_may_be_in_its_source_folder(command, root):
    hub, run_folder = join(root, "hub"), join(root, "run")
    command("convert", "new.npz", hub, SHARDED)
    with Checkpoints(run_folder) as run:
        run.save(1, WEIGHTS)
    part = "--select=layers.0"
    assert "could change" in command("convert", f"{hub}/", join(hub, "model.safetensors"), part).err
    for source, name, *more in [
        (hub, "part.safetensors", part),
        (hub, "part/", part),
        (hub, "model.safetensors"),
        (run_folder, "model.safetensors", part),
    ]:
        assert command("convert", source, join(source, name), *more).code == 0
        np.testing.assert_equal(load_tree(source), WEIGHTS)


@pytest.mark.parametrize("target", ["a.npz", "a.safetensors"])
def test_dtype_casts_floats_only(command, read_stored, target):
    kept = {"ids": np.arange(2), "mask": np.ones(1, "?"), "z": np.ones(1, "c8")}
    kept |= {"best": np.float64(0.1), "step": np.array(1001, "f4")}
    save_tree("a", {"w": np.float64([1.5, 257]), "scale": np.array(2, "f2"), **kept, "lr": 0.1})
    assert command("convert", "a", target, "--dtype", "bfloat16").code == 0
    assert [key for key, array in read_stored(target).items() if array.dtype] == ["w", "scale"]
    loaded = load_tree(target)
    assert (loaded["w"].tolist(), loaded["scale"], loaded["lr"]) == ([1.5, 256], 2, 0.1)
    assert repr({key: loaded[key] for key in kept}) == repr(kept)


def test_a_nested_tree_gets_dotted_names(command):
    save_tree("a.npz", {"layers": [{"w": np.ones(1), "b": None}], "module": {"w": np.ones(1)}})
    assert command("convert", "a.npz", "hub/").code == 0
    assert list(load_tree("hub")) == ["layers.0.w", "module.w"]


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"model": WEIGHTS}, "as with --select model"),
        ({"w": np.ones(1), "step": 7}, "only named arrays for a model's folder, found step"),
        (np.ones(1), "found <root>"),
        ({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, "'a.b' twice"),
        ({"_orig_mod.w": np.ones(1), "w": np.ones(1)}, "two keys are 'w'"),
        ({}, "found none"),
    ],
)
def test_what_is_no_model_makes_no_folder(command, tree, cause):
    save_tree("a.npz", tree)
    assert cause in command("convert", "a.npz", "hub/").err
    assert not os.path.exists("hub")


def test_a_value_that_differs_by_rank_is_no_weight(command):
    with Checkpoints("run") as run:
        run.save(1, {"model": {"w": np.ones(1), "norm.mean": PerRank(np.ones(1))}})
    for target in "hub/", "a.safetensors":
        error = command("convert", "run", target, "--select=model").err
        assert "found ['norm.mean'] with one for each of 1 ranks" in error
    assert command("convert", "run", "a.npz", "--select=model").code == 0
    assert load_tree("a.npz")["norm.mean"] == [[1]]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("private", ["source", "source/model-00002-of-00003.safetensors"])
def test_a_private_source_gives_a_private_target(command, private):
    command("convert", "new.npz", "source", SHARDED)
    os.chmod(private, 0o700)
    assert command("convert", "source", "a.npz").code == 0
    assert command("convert", "source", "hub", SHARDED).code == 0
    for path in "a.npz", "hub", *Path("hub").iterdir():
        assert not stat.S_IMODE(os.stat(path).st_mode) & 0o077


def test_sizes():
    texts = ["50", "50B", "5GB", "1.5 mb", "2GiB", "500M"]
    assert list(map(size, texts)) == [50, 50, 5 * 10**9, 1_500_000, 2 << 30, 500 * 10**6]
    for text in "", "0", "-1GB", "5XB", "1.2.3MB", "5,5GB":
        with pytest.raises(ValueError):
            size(text)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["module.a.w", "module.module.w"], ["a.w", "module.w"]),
        (["_orig_mod.module.a._checkpoint_wrapped_module.w"], ["a.w"]),
        (["module.w", "n_averaged"], ["module.w", "n_averaged"]),
    ],
)
def test_where_no_wrapper_was_recorded_ddps_prefix_is_before_every_key(command, keys, expected):
    save_tree("a.npz", {"model": OrderedDict.fromkeys(keys, np.ones(1))})
    assert command("convert", "a.npz", "b.safetensors", "--select=model").code == 0
    assert list(load_tree("b.safetensors")) == expected
    assert command("convert", "a.npz", "whole.npz").code == 0
    assert list(load_tree("whole.npz")["model"]) == keys


@pytest.mark.parametrize(("beside", "key"), [([], "w"), (["_orig_mod.relu"], "module.w")])
def test_a_layer_without_weights_beside_module_shows_that_it_is_not_ddps(command, beside, key):
    state = OrderedDict({"_orig_mod.module.w": np.ones(1)})
    names = ["", "_orig_mod", "_orig_mod.module", *beside]
    state._metadata = {name: {"version": 1} for name in names}
    save_tree("a.safetensors", state)
    assert command("convert", "a.safetensors", "hub/").code == 0
    assert list(load_tree("hub")) == tensor_names("a.safetensors") == [key]


def test_save_tree_changes_no_name_that_would_collide_or_is_not_of_a_lone_module():
    state = {"_orig_mod.w": np.ones(1), "w": np.zeros(1)}
    save_tree("a.safetensors", state)
    assert tensor_names("a.safetensors") == list(state)
    save_tree("a.safetensors", {"module": {"w": np.ones(1)}})
    assert tensor_names("a.safetensors") == ["module.w"]


def test_an_optimizers_state_keeps_the_names_that_its_groups_have(command):
    state = {"state": {"module.w": {"step": 1}}, "param_groups": [{"params": ["module.w"]}]}
    save_tree("a.npz", {"optimizer": state})
    assert command("convert", "a.npz", "b.npz", "--select=optimizer").code == 0
    assert load_tree("b.npz") == state


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("layout", ["none", "outside", "inside", "ddp"])
def test_a_module_is_exported_with_the_keys_of_the_bare_model(command, request, layout):
    torch = pytest.importorskip("torch")
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    nn, dist = torch.nn, torch.distributed
    model = nn.ModuleDict({"module": nn.ModuleDict({"module": nn.BatchNorm1d(1)})})
    bare = model.state_dict()
    if layout == "outside":
        model = nn.DataParallel(torch.compile(model, backend="eager"))
    elif layout == "inside":
        inner = checkpoint_wrapper(nn.DataParallel(model.module.module))
        model.module.module = torch.compile(inner, backend="eager")
    elif layout == "ddp":
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        request.addfinalizer(dist.destroy_process_group)
        model = nn.parallel.DistributedDataParallel(model)
    with Checkpoints("run") as run:
        run.save(1, {"model": model})
    assert list(load_tree("run")["model"]) == list(model.state_dict())
    assert command("convert", "run", "a.safetensors", "--select=model").code == 0
    assert load_tree("a.safetensors")._metadata["module.module"]["version"] == 2
    assert command("convert", "a.safetensors", "hub/").code == 0  # nothing more is taken away
    assert list(load_tree("a.safetensors")) == list(load_tree("hub")) == list(bare)
    save_tree("b.safetensors", model)
    assert tensor_names("b.safetensors") == list(bare)
    assert list(load_tree("b.safetensors")) == list(model.state_dict())


def test_tied_weights_load_with_safetensors(command):
    torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    save_tree("a.npz", model)
    assert command("convert", "a.npz", "hub/", "--dtype=bfloat16").code == 0
    expected = {key: value.bfloat16() for key, value in model.state_dict().items()}
    torch.testing.assert_close(safetensors.load_file("hub/model.safetensors"), expected)
