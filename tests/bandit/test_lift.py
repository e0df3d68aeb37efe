"""Randomization and lift estimates of paired experiments."""

import numpy as np
import pytest

from app.bandit.diagnostics.lift import assign_matched_pairs, estimate_lift


def test_lift_interval_covers_zero_in_95_percent_of_aa_tests():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(2000):
        campaign_sizes = rng.lognormal(4, 1, 30)
        before, during = rng.poisson(21 * campaign_sizes * rng.lognormal(0, 0.2, (2, 30))) + 0.5
        pairs = assign_matched_pairs(before, rng)
        lift = estimate_lift(during[pairs], before[pairs])
        covered_count += lift.low <= 0 <= lift.high
    assert 0.93 <= covered_count / 2000 <= 0.97


def test_matched_pairs_have_adjacent_sizes_and_random_arms():
    pairs = assign_matched_pairs(np.arange(400.0), np.random.default_rng(0))
    size_differences = pairs[:, 0] - pairs[:, 1]  # each campaign's size equals its index
    assert set(size_differences) == {-1, 1}
    assert abs(size_differences.mean()) < 0.2


def test_lift_is_adjusted_for_pre_experiment_differences():
    before = np.array([[100.0, 50], [90, 60], [80, 70], [300, 100]])
    lift = estimate_lift(before * [1.1, 1], before)
    assert [lift.low, lift.mean, lift.high] == pytest.approx([0.1] * 3)
