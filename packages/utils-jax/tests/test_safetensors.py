import jax
import jax.numpy as jnp
import pytest

from utilspace.jax import load_tree, save_tree


@pytest.mark.parametrize("mmap", [False, True])
def test_we_and_the_library_read_each_other(tmp_path, mmap):
    library = pytest.importorskip("safetensors.flax")
    names = ["bool", "uint8", "int16", "int32", "bfloat16", "float16", "float32"]
    arrays = {name: jnp.arange(3).astype(name) for name in names}
    save_tree(tmp_path / "ours.safetensors", arrays)
    library.save_file(dict(arrays), tmp_path / "theirs")
    for loaded in (
        library.load_file(tmp_path / "ours.safetensors"),
        load_tree(tmp_path / "theirs", mmap=mmap),
    ):
        assert {key: repr(loaded[key]) for key in names} == {k: repr(x) for k, x in arrays.items()}


def test_prng_keys_come_back_as_keys(tmp_path):
    keys = jax.random.split(jax.random.key(7))
    save_tree(tmp_path / "a.safetensors", {"keys": keys})
    assert (load_tree(tmp_path / "a.safetensors")["keys"] == keys).all()


def test_a_dtype_that_the_format_lacks_is_refused(tmp_path):
    with pytest.raises(TypeError, match=r"'w'.*found int4"):
        save_tree(tmp_path / "a.safetensors", {"w": jnp.ones(2, jnp.int4)})
