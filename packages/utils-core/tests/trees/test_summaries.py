import pickle

import numpy as np
import pytest

from utilspace.core import LeafSummary, tree_summary


def only(leaf):
    (row,) = tree_summary(leaf)
    return row


def test_rows_and_totals():
    summary = tree_summary({"a": [np.float32([[1, np.inf], [np.nan, -3]])], "b": np.arange(3)})
    assert summary.leaves[0] == LeafSummary("a[0]", (2, 2), "float32", "cpu", 16, -3, 1, 2)
    assert (len(summary), summary.size, summary.nbytes, summary.nonfinite) == (2, 7, 40, 2)
    assert str(summary).endswith("total: 2 leaves, 7 elements, 40B, 2 non-finite")
    assert pickle.loads(pickle.dumps(summary)) == summary


@pytest.mark.parametrize(
    ("leaf", "expected"),
    [
        (np.zeros((0, 3)), (None, None, 0)),
        (np.array([np.nan]), (None, None, 1)),
        (np.array([2**63 + 1, 5], np.uint64), (5, 2**63 + 1, 0)),
        (np.array([True, False]), (False, True, 0)),
        (np.array([3 + 4j, 1]), (1, 5, 0)),
        (np.array(["a", "b"]), (None, None, 0)),
        (np.float16(2), (2, 2, 0)),
        (float("inf"), (None, None, 1)),
        (0.5, (0.5, 0.5, 0)),
        (None, (None, None, 0)),
    ],
)
def test_range_and_count(leaf, expected):
    row = only(leaf)
    assert (row.min, row.max, row.nonfinite) == expected
    assert len(str(tree_summary(leaf)).splitlines()) == 3


def test_long_arrays_are_read_to_the_end():
    array = np.zeros(3_000_000, np.float32)
    array[[1, 1_500_000, -2, -1]] = np.nan, -4, 9, np.inf
    row = only(array)
    assert (row.min, row.max, row.nonfinite) == (-4, 9, 2)


def test_long_values_are_cut():
    assert max(map(len, str(tree_summary(["x\n" * 999, 10**5000])).splitlines())) < 100


def test_an_empty_tree():
    assert str(tree_summary({})).endswith("total: 0 leaves, 0 elements, 0B, 0 non-finite")


def test_torch_keeps_its_own_dtype_and_device():
    torch = pytest.importorskip("torch")
    weights = torch.tensor([1.0, -2.0], dtype=torch.bfloat16, requires_grad=True)
    assert only(weights) == LeafSummary("<root>", (2,), "bfloat16", "cpu", 4, -2, 1)
    assert only(weights.to("meta")) == LeafSummary("<root>", (2,), "bfloat16", "meta", 4)


def test_jax_dtypes_and_keys():
    jax = pytest.importorskip("jax")
    row = only(jax.numpy.array([1, np.nan, -2], "float8_e4m3fn"))
    assert (row.dtype, row.nbytes, row.min, row.nonfinite) == ("float8_e4m3fn", 3, -2, 1)
    key = only(jax.random.key(0))
    assert (key.shape, key.dtype, key.nbytes, key.min) == ((), "key<fry>", 8, None)


def test_the_same_memory_counts_once():
    w = np.full((2, 2), np.nan, np.float32)
    summary = tree_summary({"a": w, "b": w[:], "view": w.T, "copy": w.copy()})
    assert [leaf.tied_to for leaf in summary] == [None, "a", None, None]
    assert (summary.size, summary.nbytes, summary.nonfinite) == (12, 48, 12)
    assert str(summary).splitlines()[0].endswith("tied to")


def test_one_long_key_does_not_widen_every_row():
    lines = str(tree_summary({"x" * 1000: 1, "step": 2})).splitlines()
    assert [len(line) > 80 for line in lines] == [False, True, False, False]
