"""Schemas for a campaign's performance over a date range."""

import datetime as dt
from dataclasses import dataclass

from app.domain.objective import ObjectiveName
from app.domain.schema import Interval, ResponseSchema


@dataclass(frozen=True)
class PerformanceTotals(ResponseSchema):
    """Total spend and reward over a date range, and their ratio."""

    spend: float
    """The total reported spend."""
    reward: float
    """The total reward reported so far."""
    cost_per_result: float | None
    """Spend per result (CPA or CPC). Null for the revenue objective, or without results."""
    return_on_spend: float | None
    """Revenue per unit of spend (ROAS). Revenue objective only."""


@dataclass(frozen=True)
class LineTotals(PerformanceTotals):
    """One ad line's performance over the date range."""

    id: str
    """The ad line's id."""
    name: str | None
    """The ad line's name."""
    share: float
    """The ad line's fraction of the campaign's spend."""
    share_at_start: float
    """The ad line's fraction of spend in the week before `start_date`. Without data for that week,
    the first week with observations is used."""


@dataclass(frozen=True)
class CampaignReport(PerformanceTotals):
    """A campaign's performance over a date range."""

    campaign_id: str
    """The campaign's id."""
    name: str | None
    """The campaign's name."""
    currency: str
    """The currency of all amounts."""
    objective: ObjectiveName
    """The metric that `reward` measures."""
    start_date: dt.date
    """The first day of the range."""
    end_date: dt.date
    """The last day of the range."""
    days_with_results: int
    """The number of days in the range that have observations."""
    days_advised: int
    """The number of days with spend for which an allocation was served before the day ended."""
    days_followed: int
    """The number of those days on which the allocation was applied."""
    advice_followed: float | None
    """`days_followed` divided by `days_advised`. Null if `days_advised` is 0."""
    estimated_gain: Interval | None
    """The reward gained over dividing the same spend by `share_at_start`, with an 80% interval. It
    is a model estimate, not an experimental result. Null for the score objective, or without
    spend."""
    summary: str
    """A text summary of the report."""
    ad_lines: tuple[LineTotals, ...]
    """The totals of each ad line, highest spend first."""
