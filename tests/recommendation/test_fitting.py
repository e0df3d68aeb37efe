"""Selection of training campaigns, and model fitting in one batch or in several shards."""

from itertools import permutations

import numpy as np
import pytest

from app.domain.model import ModelSettings
from app.recommendation import batches, model_fitter
from tests.recommendation.datasets import make_constant_metrics, make_dataset, recommend_budgets
from tests.support import set_batch_size


def test_partition_puts_each_campaign_in_one_size_limited_batch(monkeypatch):
    set_batch_size(monkeypatch, 10)
    ad_line_count_by_campaign = {"a": 4, "b": 6, "c": 1, "d": 12, "e": 9, "f": 2}
    partition = batches.partition_campaign_ids(ad_line_count_by_campaign)
    assert partition == [["a", "b"], ["c"], ["d"], ["e"], ["f"]]


def test_allocation_is_identical_alone_and_in_batch():
    reward, spend = make_constant_metrics([3, 1, 2, 2, 1, 5], day_count=20)
    spend[2:4, :9] = np.nan
    dataset = make_dataset(np.random.default_rng(0).poisson(reward), spend, ad_lines_per_campaign=2)
    batch = recommend_budgets(dataset)
    for request, allocation in zip(batch.context.requests, batch.allocations, strict=True):
        [single_batch] = dataset.compute_allocations([request], batch.context.active_model)
        assert single_batch.allocations == [allocation]


@pytest.mark.parametrize(("inactive_days", "expected_count"), [(180, 2), (181, 1)])
def test_training_skips_campaigns_inactive_over_180_days(
    monkeypatch, inactive_days, expected_count
):
    monkeypatch.setattr(model_fitter, "MIN_TRAINING_CAMPAIGNS", 1)
    reward, spend = make_constant_metrics([2, 2], day_count=5 + inactive_days)
    spend[0, 5:] = np.nan
    dataset = make_dataset(reward, spend, ad_lines_per_campaign=1)
    fitter = dataset.create_model_fitter(ModelSettings())
    assert fitter.summarize_fit(fitter.fit_model()).campaigns == expected_count


def test_sharded_fit_matches_full_fit_with_less_variance_than_pilot(monkeypatch):
    rng = np.random.default_rng(0)
    spend = rng.lognormal(4, 0.5, (60, 30))
    dataset = make_dataset(rng.poisson(3 * spend**0.5), spend, ad_lines_per_campaign=3)
    unsharded_weights = dataset.fit_model(ModelSettings()).model.reward_model.weights
    set_batch_size(monkeypatch, 12)
    fitter = dataset.create_model_fitter(ModelSettings())
    sharded_weights = fitter.fit_model().reward_model.weights
    pilot_weights = fitter.fit_pilot().reward_model.weights
    assert sharded_weights.mean[0] == pytest.approx(unsharded_weights.mean[0], abs=0.02)
    assert sharded_weights.variances[0] < pilot_weights.variances[0] / 3


def test_fit_is_not_sharded_when_pilot_sample_covers_all_batches(monkeypatch):
    dataset = make_dataset(
        *make_constant_metrics([3, 1, 2, 2, 1, 5], day_count=20), ad_lines_per_campaign=2
    )
    unsharded_weights = dataset.fit_model(ModelSettings()).model.reward_model.weights
    monkeypatch.setattr(batches, "MAX_BATCH_AD_LINES", 2)
    fitter = dataset.create_model_fitter(ModelSettings())
    model = fitter.fit_model()
    assert (model.reward_model.weights.mean == unsharded_weights.mean).all()
    summary = fitter.summarize_fit(model)
    assert (summary.ad_lines, summary.accuracy.rows) == (6, 6 * 7)  # 7 days are scored


@pytest.mark.parametrize("ad_line_counts", sorted(set(permutations([2, 1000, 1000]))))
def test_evaluation_sample_reaches_full_size_with_large_campaigns(ad_line_counts):
    ad_line_count_by_campaign = dict(zip("abc", ad_line_counts, strict=True))
    sampled_ids = batches.select_evaluation_sample(ad_line_count_by_campaign)
    assert sum(map(ad_line_count_by_campaign.get, sampled_ids)) in (1000, 1002)
