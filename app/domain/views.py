"""View models for the campaign and ad line pages, built from stored data or from reports."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.domain.allocation import Allocation
from app.domain.campaign import Campaign
from app.domain.forecast import BudgetScenarioSet, Curve
from app.domain.goals import DateRange
from app.domain.performance import PerformanceTotals


@dataclass(frozen=True)
class RecentPerformance:
    """A campaign's recent totals. As in allocations, CPA and ROAS allow for conversion delay."""

    date_range: DateRange
    totals: PerformanceTotals
    previous_totals: PerformanceTotals | None  # for the preceding range of the same length
    totals_by_ad_line: Mapping[str, PerformanceTotals]


@dataclass(frozen=True)
class CampaignView:
    """The data shown on a campaign's page."""

    campaign: Campaign
    allocation: Allocation
    curves: Mapping[str, Curve]  # by ad line id; empty if the allocation's model was deleted
    budget_scenarios: BudgetScenarioSet | None
    recent_performance: RecentPerformance | None  # None without observations
    dates: Sequence[dt.date]
    # Both are keyed by ad line id, with one value per entry of `dates` and NaN where unknown.
    spend: Mapping[str, Sequence[float]]
    reward: Mapping[str, Sequence[float]]


class ConversionDelayView(NamedTuple):
    """An ad line's estimated conversion delay."""

    mean_days: float
    # The fraction of a day's final reward that has been reported, by age in days.
    maturity_ratio_by_age: Mapping[int, float]
    is_dated_by_purchase: bool  # the platform dates conversions by the purchase, not by the click


class DayAnnotation(NamedTuple):
    """The recommendation for one of an ad line's past days, and a note on how the day was used."""

    recommended_budget: float | None
    note: str | None
