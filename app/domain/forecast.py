"""Schemas for forecasts, response curves and budget scenarios.

Every interval is an 80% interval for one day's reward.
"""

import datetime as dt
from dataclasses import dataclass

from app.domain.schema import Interval, Money, ResponseSchema


@dataclass(frozen=True)
class BaseForecast(ResponseSchema):
    """The fields that forecasts and response curves share."""

    campaign_id: str
    """The campaign's id."""
    date: dt.date
    """The day that is forecast."""
    model_version: int
    """The version of the shared model that was used. Version 0 is the untrained prior."""


@dataclass(frozen=True)
class ForecastLine(ResponseSchema):
    """The forecast for one ad line."""

    id: str
    """The ad line's id."""
    budget: float
    """The ad line's budget for the day."""
    expected_reward: Interval
    """The expected reward at `budget`, with an 80% interval."""


@dataclass(frozen=True)
class Forecast(BaseForecast):
    """The expected rewards at the budgets in the request."""

    expected_reward: Interval
    """The total expected reward of the requested ad lines, with an 80% interval."""
    ad_lines: tuple[ForecastLine, ...]
    """The forecast for each requested ad line."""


@dataclass(frozen=True)
class CurvePoint(ResponseSchema):
    """A point on a response curve."""

    budget: float
    """A daily budget for the ad line."""
    expected_reward: Interval
    """The expected reward at `budget`, with an 80% interval."""


@dataclass(frozen=True)
class Curve(ResponseSchema):
    """An ad line's response curve: its expected reward as a function of its budget."""

    id: str
    """The ad line's id."""
    name: str | None
    """The ad line's name."""
    budget: Money
    """The budget that the model currently recommends."""
    marginal_cost_per_result: float | None
    """The cost of one more result at `budget`. Null if a higher budget adds no results."""
    can_spend: float | None
    """The estimated spend cap: the most that the ad line can spend on a typical day. Null if no cap
    has been detected."""
    points: tuple[CurvePoint, ...]
    """Points on the curve, from a budget of 0 to above the ad line's past budgets."""


@dataclass(frozen=True)
class BudgetScenario(ResponseSchema):
    """The forecast for the best allocation of one total budget."""

    daily_budget: Money
    """The scenario's total budget, which may be below, at or above the current one."""
    expected_reward: Interval
    """The expected reward of the best allocation of `daily_budget`, with an 80% interval."""
    expected_spend: Money
    """The amount of `daily_budget` that the ad lines are expected to spend."""
    cost_per_result: float | None
    """The average cost per result (CPA or CPC). Null for the revenue objective."""
    marginal_cost_per_result: float | None
    """The cost of one more result. Null for the revenue objective, or if a higher budget adds no
    results."""
    return_on_spend: float | None
    """The average ROAS. Revenue objective only."""
    marginal_return_on_spend: float | None
    """The revenue from one more unit of spend. Revenue objective only, and null if no more can be
    spent."""


@dataclass(frozen=True, kw_only=True)
class BudgetScenarioSet(ResponseSchema):
    """Forecasts for a campaign at several total budgets."""

    budgets: tuple[BudgetScenario, ...]
    """The campaign's best forecast at each total budget, once `max_daily_change` has had time to
    allow the allocation."""
    target_budget: Money | None
    """The total daily budget above which the target is missed. Null without a target, or if the
    target is met at every budget considered."""
    budget_notes: tuple[str, ...]
    """Notable findings, such as why the allocation's forecast differs from the scenario with the
    same budget."""


@dataclass(frozen=True)
class ResponseCurves(BudgetScenarioSet, BaseForecast):
    """A campaign's response curves and budget scenarios."""

    currency: str
    """The currency of all amounts."""
    ad_lines: tuple[Curve, ...]
    """The response curve of each ad line."""
