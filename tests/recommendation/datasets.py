"""In-memory datasets built from (ad line, day) arrays, in which column 0 is `FIRST_DAY`."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from string import ascii_lowercase

import numpy as np

from app.domain.campaign import AdLine, Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.model import ModelSettings
from app.domain.observations import ObservationBatch
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.allocations import compute_allocations
from app.recommendation.dataset import Dataset
from tests.support import FIRST_DAY


def make_observations(reward, spend, budget=None, clicks=np.nan, first_day=0):
    """Return an observation for each (ad line, day) whose `spend` is not NaN.

    The arrays are broadcast together, and `budget` defaults to `spend`. Column 0 is `first_day`
    days after `FIRST_DAY`.
    """
    metrics = (reward, spend, spend if budget is None else budget, clicks)
    reward, spend, budget, clicks = np.broadcast_arrays(
        *(np.array(metric, float) for metric in metrics)
    )
    ad_line_indices, day_indices = indices = np.nonzero(~np.isnan(spend))
    return ObservationBatch.from_columns(
        ad_line_key=ad_line_indices,
        date_ordinal=FIRST_DAY.toordinal() + first_day + day_indices,
        reward=reward[indices],
        spend=spend[indices],
        budget=budget[indices],
        clicks=clicks[indices],
    )


def make_dataset(
    reward, spend, budget=None, *, clicks=np.nan, ad_lines_per_campaign=None, **settings
):
    """Return a dataset whose observations all arrive at once, as from a single report.

    The arrays are those of `make_observations`, and `settings` are `Campaign` fields. Campaigns are
    "c000", "c001", ..., each with ad lines "a", "b", ... and a default budget of 100 per ad line.
    """
    ad_line_count = len(np.broadcast_arrays(reward, spend)[0])
    ad_lines_per_campaign = ad_lines_per_campaign or ad_line_count

    def make_campaign(first_key):
        ad_lines = tuple(
            AdLine(ascii_lowercase[index], key=first_key + index)
            for index in range(ad_lines_per_campaign)
        )
        fields = {"daily_budget": Decimal(100 * ad_lines_per_campaign)} | settings
        return Campaign(f"c{first_key // ad_lines_per_campaign:03}", ad_lines=ad_lines, **fields)

    campaigns = [make_campaign(key) for key in range(0, ad_line_count, ad_lines_per_campaign)]
    return Dataset(campaigns, CampaignRecords()).with_observations(
        make_observations(reward, spend, budget, clicks)
    )


def with_ad_line_settings(dataset, **settings_by_ad_line_id):
    """Return a copy of a single-campaign `dataset` with the given `AdLine` fields replaced."""
    [campaign] = dataset.campaigns
    ad_lines = tuple(
        replace(ad_line, **settings_by_ad_line_id.get(ad_line.id, {}))
        for ad_line in campaign.ad_lines
    )
    return replace(dataset, campaigns=[replace(campaign, ad_lines=ad_lines)])


def list_budgets(allocation):
    return [float(ad_line.budget) for ad_line in allocation.ad_lines]


def make_constant_metrics(rates, day_count=14, spend=100.0):
    """Return noise-free (reward, spend) arrays; `rates` is each ad line's reward per unit spent."""
    daily_spend = np.ones((len(rates), day_count)) * np.reshape(spend, (-1, 1))
    return daily_spend * np.reshape(rates, (-1, 1)), daily_spend


def recommend_budgets(dataset, days_ahead=1, **model_settings):
    """Fit a model, and allocate every campaign for `days_ahead` days after the last observation."""
    date = dt.date.fromordinal(dataset.observations.date_ordinal.max() + days_ahead)
    requests = [AllocationRequest(campaign, date) for campaign in dataset.campaigns]
    return compute_allocations(
        requests, dataset.records, dataset.fit_model(ModelSettings(**model_settings))
    )


def allocate_budget(dataset, days_ahead=1, **model_settings):
    """Return the allocation that `recommend_budgets` computes for a single-campaign `dataset`."""
    [allocation] = recommend_budgets(dataset, days_ahead, **model_settings).allocations
    return allocation
