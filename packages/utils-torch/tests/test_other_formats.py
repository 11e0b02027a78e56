"""Files from torch.save and from the safetensors library."""

import argparse
import json
import os
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from utilspace.core import DamagedFileError, assert_trees_close
from utilspace.core import load_tree as load_as_numpy
from utilspace.core._cli.main import main
from utilspace.torch import load_tree, save_tree

DTYPES = [
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("bfloat16", "float16", "float32", "float64", "complex64"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def bits(tensors):
    return {k: (x.dtype, x.shape, x.view(torch.uint8).tolist()) for k, x in tensors.items()}


@pytest.mark.parametrize("name", DTYPES)
def test_we_and_the_safetensors_library_read_each_other(tmp_path, name):
    library = pytest.importorskip("safetensors.torch")
    if not hasattr(torch, name):
        pytest.skip(f"this torch has no {name}")
    patterns = torch.arange(256, dtype=torch.uint8) % (2 if name == "bool" else 255)
    tensors = {"odd": torch.ones(3).byte(), "x": patterns.view(getattr(torch, name)).view(2, -1)}
    ours, theirs = tmp_path / "ours.safetensors", tmp_path / "theirs.safetensors"
    try:
        library.save_file(tensors, theirs)
        library.load_file(theirs)
    except KeyError:
        pytest.skip(f"this safetensors has no {name}")
    save_tree(ours, tensors)
    assert bits(library.load_file(ours)) == bits(tensors)
    assert bits(load_tree(theirs)) == bits(load_tree(theirs, mmap=True)) == bits(tensors)


def test_tied_tensors_are_tied_again_from_safetensors(tmp_path):
    weight = torch.ones(2)
    save_tree(tmp_path / "a.safetensors", {"in": weight, "out": weight})
    loaded = load_tree(tmp_path / "a.safetensors")
    assert loaded["in"].data_ptr() == loaded["out"].data_ptr()


def trained():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(3, 2)).square().sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_file_from_torch_save_restores_live_objects(path, as_zip):
    saved, fresh = trained(), trained()
    states = {key: live.state_dict() for key, live in saved.items()}
    torch.save(states, path, _use_new_zipfile_serialization=as_zip)
    assert_trees_close(load_tree(path, select="optimizer"), states["optimizer"], rtol=0, atol=0)
    assert load_tree(path)["model"]._metadata == states["model"]._metadata
    load_tree(path, like=fresh)
    assert_trees_close(fresh, saved, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:Validating sparse tensor invariants")  # since torch 2.14
def test_all_that_the_restricted_loader_gives(path):
    grid = torch.arange(6.0).view(2, 3).bfloat16()
    tree = {
        "grid": grid,
        "tied": grid,
        "view": grid.T[1:],
        "parameter": torch.nn.Parameter(torch.ones(1)),
        "sparse": torch.eye(2).to_sparse(),
        "plain": [torch.float16, torch.device("cpu"), torch.Size([1]), "é", None],
    }
    torch.save(tree, path)
    loaded = load_tree(path)
    assert_trees_close(loaded, tree, rtol=0, atol=0)
    assert loaded["grid"].data_ptr() == loaded["tied"].data_ptr()
    assert (loaded["grid"].dtype, loaded["sparse"].is_sparse) == (torch.bfloat16, True)


def test_a_recompressed_file(path):
    torch.save({"w": torch.ones(999)}, path.with_name("plain"))
    with (
        zipfile.ZipFile(path.with_name("plain")) as plain,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    assert load_tree(path)["w"].sum() == 999


def test_a_folder_of_shards_from_torch_save(tmp_path):
    weight_map = {f"h.{i}.w": f"pytorch_model-{i}-of-2.bin" for i in (1, 2)}
    for key, name in weight_map.items():
        torch.save({key: torch.tensor(int(key[2]))}, tmp_path / name)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert load_tree(tmp_path) == {"h.1.w": 1, "h.2.w": 2}


def test_the_folder_of_an_adapter_from_torch_save(tmp_path):
    torch.save({"lora.w": torch.tensor(3)}, tmp_path / "adapter_model.bin")
    torch.save({"lr": 0.1}, tmp_path / "training_args.bin")
    assert load_tree(tmp_path) == {"lora.w": 3}
    torch.save({"w": torch.tensor(4)}, tmp_path / "other_model.bin")
    with pytest.raises(ValueError, match=r"found adapter_model\.bin and other_model\.bin"):
        load_tree(tmp_path)


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("as_zip", [True, False])
def test_nothing_in_a_pickle_is_called(path, as_zip):
    torch.save(Tripwire(path.with_name("called")), path, _use_new_zipfile_serialization=as_zip)
    with pytest.raises(ValueError, match=r"model\.pt: .*weights_only=True") as caught:
        load_tree(path)
    assert not isinstance(caught.value, DamagedFileError)
    with pytest.raises(ValueError, match=r"torch\.save; `utilspace\.torch\.load_tree` reads it"):
        load_as_numpy(path)
    assert os.listdir(path.parent) == [path.name]


def test_a_refusal_names_the_class_or_the_leaf(path):
    torch.save({"args": random.Random()}, path)
    with pytest.raises(ValueError, match=r"found random\.Random"):
        load_tree(path)
    torch.save({"w": torch.ones(2, device="meta")}, path)
    with pytest.raises(ValueError, match=r"cannot load .*model\.pt: at w: .*meta"):
        load_tree(path)


since_2_6 = pytest.mark.skipif(torch.__version__ < "2.6", reason="needs named safe globals")


@since_2_6
@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("numpy_module", [b"numpy._core", b"numpy.core"])
def test_numpy_values_and_arguments_beside_the_weights(path, as_zip, numpy_module):
    state = {
        "args": argparse.Namespace(rate=np.float32(0.5), out=Path("runs/a")),
        "arrays": [np.arange(6).reshape(2, 3).T, np.zeros((0, 2)), np.array(["ab"]), np.True_],
        "big-endian": np.arange(2, dtype=">f4"),
        "random": np.random.RandomState(0).get_state(),
    }
    torch.save(state, path, _use_new_zipfile_serialization=as_zip)
    if not as_zip:  # which has no checksums
        path.write_bytes(re.sub(rb"numpy\._?core", numpy_module, path.read_bytes()))
    before = set(torch.serialization.get_safe_globals())
    assert main(["convert", str(path), str(path.with_name("a.npz"))]) == 0
    np.testing.assert_equal(load_as_numpy(path.with_name("a.npz")), state)
    assert set(torch.serialization.get_safe_globals()) == before


@since_2_6
def test_the_users_own_safe_globals_stay(path):
    torch.save(argparse.Namespace(rate=1), path)
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert load_tree(path).rate == 1
        assert argparse.Namespace in torch.serialization.get_safe_globals()


class ForgedPointers:
    def __reduce__(self):
        return np.ndarray, ((1,), "O", b"A" * 8)


@since_2_6
def test_no_numpy_array_of_objects_is_made(path):
    torch.save(np.array([None]), path)
    with pytest.raises(ValueError, match="found the dtype 'O8'"):
        load_tree(path)
    torch.save(ForgedPointers(), path)
    assert load_tree(path).tolist() == []


def test_a_flipped_bit_is_refused_or_harmless(path):
    torch.save({"w": torch.arange(50.0), "step": 7}, path)
    data, rng, refused = path.read_bytes(), random.Random(0), 0
    for position in rng.sample(range(len(data)), 150):
        damaged = bytearray(data)
        damaged[position] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            loaded = load_tree(path)
        except ValueError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert (loaded["w"].tolist(), loaded["step"]) == (list(range(50)), 7)
    assert refused > 50


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_cut_file_is_refused(path, as_zip):
    torch.save({"w": torch.arange(50.0)}, path, _use_new_zipfile_serialization=as_zip)
    for size in range(path.stat().st_size - 1, 0, -7):
        os.truncate(path, size)
        with pytest.raises(DamagedFileError, match=r"model\.pt"):
            load_tree(path)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_never_loaded(path):
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(str(path))
    with pytest.raises(ValueError, match="found a TorchScript program"):
        load_tree(path)


@pytest.mark.parametrize("as_zip", [True, False])
def test_the_command_names_a_newer_pickle_protocol_without_warnings(path, capsys, recwarn, as_zip):
    torch.save({"step": 7}, path, pickle_protocol=4, _use_new_zipfile_serialization=as_zip)
    assert main(["inspect", str(path)]) == 1
    assert "found a pickle of protocol 4" in capsys.readouterr().err
    assert not recwarn.list


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_a_saved_tensor_can_still_be_resized(tmp_path, name):
    tensor = torch.ones(3)
    save_tree(tmp_path / name, {"w": tensor})
    tensor.untyped_storage().resize_(0)  # as FSDP frees a parameter
    with pytest.raises(ValueError, match=r"cannot save w: .*storage was freed"):
        save_tree(tmp_path / name, {"w": tensor})
    assert load_tree(tmp_path / name)["w"].tolist() == [1, 1, 1]
