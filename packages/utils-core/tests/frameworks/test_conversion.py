import sys

import numpy as np
import pytest

from utilspace.core import to_numpy
from utilspace.core.backend import array_kind, as_numpy


class Variable:
    grad = None

    def __init__(self, data):
        self.data = data

    def backward(self):
        raise NotImplementedError


def test_only_arrays_are_touched():
    array, scalar, other = np.arange(2), np.float32(1), Variable("no array")
    result = to_numpy({"a": [array, scalar, other, None, "x", 1], "v": Variable(array)})
    assert all(x is y for x, y in zip(result["a"], [array, scalar, other], strict=False))
    assert result["a"][3:] == [None, "x", 1]
    assert result["v"] is array


def test_kinds():
    things = [np.zeros(1), np.int8(1), Variable(np.zeros(1)), Variable([]), 1.0]
    assert [array_kind(x) for x in things] == ["numpy", "numpy", "syna", None, None]


def test_torch_tensors_that_numpy_refuses():
    torch = pytest.importorskip("torch")
    eye = torch.eye(2)
    assert as_numpy(eye.clone().requires_grad_() * 1).tolist() == eye.tolist()
    assert as_numpy(eye.to_sparse()).tolist() == eye.tolist()
    assert as_numpy(torch.tensor([1j]).conj()).tolist() == [-1j]
    assert as_numpy(torch.tensor([1j]).conj().imag).tolist() == [-1]
    with pytest.raises(ValueError, match="meta device"):
        to_numpy(eye.to("meta"))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("with_ml_dtypes", [True, False])
def test_narrow_torch_floats_stay_exact(name, with_ml_dtypes, monkeypatch):
    torch = pytest.importorskip("torch")
    if with_ml_dtypes:
        pytest.importorskip("ml_dtypes")
    else:
        monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    tensor = torch.linspace(-3, 3, 12).reshape(3, 4).to(getattr(torch, name)).T
    array = to_numpy(tensor)
    assert array.dtype.name == (name if with_ml_dtypes else "float32")
    assert array.astype(np.float32).tolist() == tensor.float().tolist()


def test_jax_arrays_and_keys():
    jax = pytest.importorskip("jax")
    result = to_numpy([jax.numpy.ones(2, "bfloat16"), jax.random.key(7)])
    assert [(type(x), x.dtype.name) for x in result] == [
        (np.ndarray, "bfloat16"),
        (np.ndarray, "uint32"),
    ]
    assert result[1].tolist() == [0, 7]
