import json

import numpy as np
import pytest

from utilspace.core import DamagedFileError, load_tree, save_tree

FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"
WEIGHT_MAP = {"a.bias": SECOND, "a.weight": FIRST, "b.weight": SECOND}
EXPECTED = [("a.bias", [2]), ("a.weight", [1]), ("b.weight", [3])]


def write_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


@pytest.fixture
def folder(tmp_path):
    save_tree(tmp_path / FIRST, {"a.weight": np.array([1])})
    save_tree(tmp_path / SECOND, {"b.weight": np.array([3]), "a.bias": np.array([2])})
    (tmp_path / "config.json").write_text("{}")
    write_index(tmp_path, WEIGHT_MAP)
    return tmp_path


def items(path, **options):
    return [(key, array.tolist()) for key, array in load_tree(path, **options).items()]


def test_shards_load_by_their_index(folder):
    save_tree(folder / "consolidated.safetensors", {"other": np.ones(1)})
    assert items(folder) == items(folder / INDEX) == items(folder, mmap=True) == EXPECTED


def test_an_index_of_another_name_as_windows_saves_it(folder):
    text = json.dumps(json.loads((folder / INDEX).read_text()), indent=2)
    (folder / "unet.safetensors.index.json").write_text(text, "utf-8-sig", newline="\r\n")
    (folder / INDEX).unlink()
    assert items(folder) == EXPECTED


def test_the_index_of_a_variant(folder):
    assert items((folder / INDEX).rename(folder / "model.safetensors.index.fp16.json")) == EXPECTED


def test_a_folder_of_one_file(tmp_path):
    save_tree(tmp_path / "adapter_model.safetensors", {"lora": np.array([1])})
    assert items(tmp_path) == [("lora", [1])]
    save_tree(tmp_path / "other_model.safetensors", {})
    with pytest.raises(ValueError, match="expected one model, found adapter_model"):
        load_tree(tmp_path)
    save_tree(tmp_path / "model.safetensors", {"w": np.array([2])})
    assert items(tmp_path) == [("w", [2])]


@pytest.mark.parametrize(
    "name",
    [
        "consolidated.safetensors",
        "model.fp16.safetensors",
        "diffusion_pytorch_model.non_ema.safetensors",
    ],
)
def test_a_folder_with_only_a_variant(tmp_path, name):
    save_tree(tmp_path / name, {"w": np.array([1])})
    assert items(tmp_path) == [("w", [1])]
    save_tree(tmp_path / "model.safetensors", {"w": np.array([2])})
    assert items(tmp_path) == [("w", [2])]


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors.index.fp16.json",
        "diffusion_pytorch_model.bin.index.json",
        "diffusion_pytorch_model.bin.index.fp16.json",
    ],
)
def test_a_folder_with_only_another_index(folder, name):
    (folder / INDEX).rename(folder / name)
    assert items(folder) == EXPECTED


def test_of_two_variants_none_is_guessed(tmp_path):
    for variant in "bf16", "fp16":
        save_tree(tmp_path / f"model.{variant}.safetensors", {})
    with pytest.raises(ValueError, match=r"found model\.bf16\.safetensors and model\.fp16"):
        load_tree(tmp_path)


def test_a_step_of_the_trainer_gives_its_weights(folder):
    for name in "trainer_state.json", "training_args.bin", "optimizer.pt", "rng_state.pth":
        (folder / name).touch()
    assert items(folder) == EXPECTED


@pytest.mark.parametrize("name", ["model.fp16-00001-of-00002", "model-00001-of-00002.fp16"])
def test_a_shard_of_a_variant_is_not_taken_for_the_model(tmp_path, name):
    save_tree(tmp_path / f"{name}.safetensors", {})
    with pytest.raises(IsADirectoryError):
        load_tree(tmp_path)


def test_a_shard_without_its_index_is_not_taken_for_the_model(folder):
    (folder / INDEX).unlink()
    (folder / SECOND).unlink()
    with pytest.raises(IsADirectoryError, match="folder of a run, a step or a Hugging"):
        load_tree(folder)


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"a.weight": FIRST, "x": "gone.safetensors"}, "shard 'gone.safetensors' is missing"),
        ({"a.bias": FIRST}, f"expected 'a.bias' in {FIRST}"),
        ({"x": f"../{FIRST}"}, "inside its folder"),
        ({"x": f"/{FIRST}"}, "inside its folder"),
        ({"x": f"C:{FIRST}"}, "inside its folder"),
        ({"x": "a\0b"}, "inside its folder"),
        ({"x": INDEX}, "expected a file of arrays as a shard"),
        ({"x": 1}, "weight_map"),
        ([], "weight_map"),
    ],
)
def test_a_lying_index_is_refused(folder, weight_map, cause):
    write_index(folder, weight_map)
    with pytest.raises(DamagedFileError, match=cause):
        load_tree(folder)


def test_a_cut_index_is_refused(folder):
    (folder / INDEX).write_text('{"weight_map": {')
    with pytest.raises(DamagedFileError, match=f"{INDEX}: its JSON is damaged"):
        load_tree(folder)


def test_damage_names_the_shard(folder):
    (folder / FIRST).write_bytes((folder / FIRST).read_bytes()[:-1] + b"\1")
    with pytest.raises(DamagedFileError, match=f"'a.weight' from .*{FIRST}: its checksum"):
        load_tree(folder)
