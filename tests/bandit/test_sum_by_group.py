"""`sum_by_group`, against a separate sum for each group."""

import numpy as np
import pytest

from app.bandit.preprocessing.history import sum_by_group


@pytest.mark.parametrize("shape", [(9,), (9, 4), (9, 3, 2), (9, 0)])
@pytest.mark.parametrize("dtype", [float, int, bool])
def test_sum_by_group_matches_masked_sums(shape, dtype):
    group_indices = np.array([2, 0, 2, 2, 3, 0, 0, 3, 2])
    values = np.random.default_rng(0).poisson(1, shape).astype(dtype)[::-1]
    expected = [values[group_indices == group_index].sum(axis=0) for group_index in range(5)]
    np.testing.assert_array_equal(sum_by_group(group_indices, 5, values), expected)
