import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from utilspace.core._metrics.moments import measure


@pytest.mark.parametrize("offset", [0, 3.1, 1000.1, 1e7])
@pytest.mark.parametrize("columns", [1, 3, 20])
def test_float32_loses_nothing_at_any_offset(offset, columns):
    data = np.random.default_rng(0).normal(offset, 1, (8000, columns)).astype(np.float32)
    assert_allclose(measure(data).var, data.var(axis=0, dtype=np.float64), 1e-10)


def test_the_variance_far_from_zero():
    values = [1000.1, 1001.3, 1000.7]
    assert_allclose(measure(np.array(values)).var, statistics.pvariance(values), 1e-15)


@pytest.mark.parametrize("rows", [1000, 1001])
def test_extremes_in_the_last_row(rows):
    data = np.zeros((rows, 80), np.float32)
    data[-1] = np.arange(-40, 40)
    moments = measure(data)
    assert_array_equal([moments.min, moments.max], [data.min(0), data.max(0)])
