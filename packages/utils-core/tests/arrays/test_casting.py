"""A cast loses precision, and nothing else."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core._arrays.casting import cast
from utilspace.core._arrays.extra_dtypes import StoredArray

# The largest finite value of each, from its definition.
LARGEST = {
    "float16": 65504,
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float32": (2 - 2**-23) * 2.0**127,
    "complex64": (2 - 2**-23) * 2.0**127,
    "float8_e4m3fn": 448,
    "float8_e4m3fnuz": 240,
    "float8_e5m2": 57344,
    "float8_e5m2fnuz": 57344,
    "float8_e8m0fnu": 2.0**127,
    "float6_e2m3fn": 7.5,
    "float4_e2m1fn": 6,
}


def converted(values, name, *to_bits):
    needs_ml_dtypes = name.startswith(("float8", "float6", "float4")) and not to_bits
    if needs_ml_dtypes and not hasattr(pytest.importorskip("ml_dtypes"), name):
        pytest.skip(f"ml_dtypes has no {name}")
    return cast(StoredArray(np.asarray(values)), name, *to_bits).to_numpy(widen=True)


@pytest.mark.framework
@pytest.mark.parametrize(("name", "largest"), LARGEST.items())
def test_the_range_of_every_float_is_kept_to(name, largest):
    for value in largest, largest * (1 + 2**-26):  # the second only rounds
        assert converted([1.0, value], name).tolist() == [1, largest]
    for value in largest * 2.0, largest * -2.0:
        with pytest.raises(ValueError, match=f"expected values that fit {name}, found"):
            converted([1.0, value], name)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ([1, 70_000], "float16"),
        ([np.nan, np.inf, 1e5], "float16"),
        ([1e300j], "complex64"),
        (65520.0, "float16"),
        ([np.inf], "float8_e4m3fn"),
        ([np.nan], "float4_e2m1fn"),
        ([-1.0], "float8_e8m0fnu"),
    ],
)
def test_no_value_becomes_one_of_another_kind(values, name):
    with pytest.raises(ValueError, match="expected values that fit"):
        converted(values, name)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2"])
def test_what_was_not_finite_stays_so(name):
    values = [np.nan, -np.inf, 1, np.inf]
    np.testing.assert_equal(converted(values, name), values)
    assert converted(np.zeros((0, 2)), name).shape == (0, 2)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_torchs_rounding_is_checked_too(name):
    pytest.importorskip("torch")
    from utilspace.core._frameworks.lookup import adapter

    to_bits = adapter("torch").to_bits
    assert converted([float(LARGEST[name])], name, to_bits).tolist() == [LARGEST[name]]
    with pytest.raises(ValueError, match="expected values that fit"):
        converted([LARGEST[name] * 2.0], name, to_bits)


def test_a_sparse_tensor_is_checked_too(tmp_path):
    torch = pytest.importorskip("torch")
    from utilspace.core import load_tree, save_tree

    save_tree(tmp_path / "a.npz", torch.tensor([0, 1e5]).to_sparse())
    with pytest.raises(ValueError, match=r"expected values that fit torch\.float16"):
        load_tree(tmp_path / "a.npz", like=torch.zeros(2).half(), cast=True)


@given(
    st.lists(st.tuples(st.integers(0, 2**16 - 1), st.sampled_from([0, 1, 0x7FFF, 0x8000, 0x8001])))
)
def test_bfloat16_without_ml_dtypes_rounds_as_with_it(halves):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    values = np.uint32([high << 16 | low for high, low in halves]).view(np.float32)
    with np.errstate(all="ignore"), pytest.MonkeyPatch.context() as patch:
        values = values[~(abs(values) > LARGEST["bfloat16"])]
        expected = values.astype(ml_dtypes.bfloat16).astype(np.float32)
        patch.setitem(sys.modules, "ml_dtypes", None)
        np.testing.assert_equal(converted(values, "bfloat16"), expected)
