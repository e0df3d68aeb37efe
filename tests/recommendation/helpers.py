"""Helpers for tests that depend on the calendar: dates, period budgets and the resulting alerts."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

from app.domain.campaign_records import CampaignRecords
from app.domain.goals import PeriodBudget
from app.domain.model import ModelSettings
from app.recommendation.allocation_request import AllocationRequest
from tests.recommendation.datasets import make_constant_metrics, make_dataset
from tests.support import FIRST_DAY

REWARD_RATES = [2.0, 1.5, 1.0]  # reward per unit of spend of ad lines "a", "b" and "c"


def to_date(day_index):
    return FIRST_DAY + dt.timedelta(day_index)


def make_period_settings(amount, period="month", **settings):
    """Return `Campaign` fields that replace the daily budget with `amount` per `period`."""
    return {"daily_budget": None, "period_budget": PeriodBudget(Decimal(amount), period)} | settings


def allocate_on_date(date, dataset, **model_settings):
    """Fit a model, and return the allocation for `date` of a single-campaign `dataset`."""
    [campaign] = dataset.campaigns
    [batch] = dataset.compute_allocations(
        [AllocationRequest(campaign, date)], dataset.fit_model(ModelSettings(**model_settings))
    )
    return batch.allocations[0]


def make_empty_dataset(**settings):
    """Return a dataset that has one campaign of three ad lines, and no observations."""
    return replace(
        make_dataset(*make_constant_metrics(REWARD_RATES), **settings), records=CampaignRecords()
    )


def get_alert_kinds(allocation):
    return [alert.kind for alert in allocation.alerts]
