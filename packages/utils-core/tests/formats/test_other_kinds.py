"""Sound files and folders of kinds that we do not read."""

import gzip
import io
import pickle

import numpy as np
import pytest

from utilspace.core import DamagedFileError, load_tree


def refusal(path):
    with pytest.raises(ValueError) as caught:
        load_tree(path)
    assert not isinstance(caught.value, DamagedFileError)
    return str(caught.value)


def npy():
    np.save(file := io.BytesIO(), np.ones(2))
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (npy(), "a .npy file"),
        (pickle.dumps({"w": [1]}, 2), "a pickle"),
        (pickle.dumps({"w": [1]}, 5), "a pickle"),
        (gzip.compress(npy()), "a compressed file"),
        (b"GGUF\3\0\0\0" + bytes(16), "a GGUF model"),
        (b"\x08\x09\x12\x07pytorch\x1a\x052.4.0", "an ONNX model"),
    ],
    ids=range(6),
)
def test_the_kind_is_named(tmp_path, content, kind):
    (tmp_path / "model").write_bytes(content)
    assert kind in refusal(tmp_path / "model")


def test_equinox(tmp_path):
    equinox = pytest.importorskip("equinox")
    equinox.tree_serialise_leaves(tmp_path / "a.eqx", {"w": np.ones(2), "b": np.ones(1)})
    assert "Equinox's .eqx" in refusal(tmp_path / "a.eqx")


@pytest.mark.parametrize("keys", [["params"], ["k" * 40], map(str, range(20))])
def test_flax(tmp_path, keys):
    flax = pytest.importorskip("flax")
    data = flax.serialization.to_bytes(dict.fromkeys(keys, np.ones(2)))
    (tmp_path / "flax_model.msgpack").write_bytes(data)
    assert "msgpack, as Flax writes" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (["step-9/.metadata", "step-10/.metadata"], "steps of DCP; .* such as .*step-10"),
        (["trainer_state.json", "fsdp_0/.metadata"], r"step of transformers' Trainer; .*fsdp_0\)"),
        (["mp_rank_00_model_states.pt"], "step of DeepSpeed; give the path of one of its files"),
    ],
)
def test_a_folder_says_which_path_may_be_meant(tmp_path, files, advice):
    for file in files:
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    with pytest.raises(IsADirectoryError, match=advice):
        load_tree(tmp_path)
