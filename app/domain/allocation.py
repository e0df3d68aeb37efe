"""Allocation schemas, from which JSON, CSV, terminal output and the dashboard are rendered."""

import datetime as dt
from dataclasses import dataclass, field
from decimal import Decimal

from app.domain.alerts import Alert
from app.domain.choices import LimitName
from app.domain.forecast import BudgetScenarioSet
from app.domain.goals import DateRange, PeriodName
from app.domain.schema import Interval, Money, ResponseSchema


@dataclass(frozen=True)
class AllocatedLine(ResponseSchema):
    """One ad line's recommended budget and forecast."""

    id: str
    """The ad line's id."""
    budget: Money
    """The recommended budget for the day."""
    previous_budget: Money | None
    """The budget applied on the latest complete day. While recommendations are being applied, it is
    the budget in the previous day's allocation."""
    limited_by: LimitName | None
    """The constraint that determines the budget. Null if none is binding."""
    reason: str
    """An explanation of the change from the previous budget."""
    expected_reward: Interval
    """The expected reward at `budget`, with an 80% interval. It includes delayed conversions."""
    name: str | None = field(default=None, kw_only=True)
    """The ad line's name."""
    expected_spend: Money | None = field(default=None, kw_only=True)
    """The amount of `budget` that the ad line is expected to spend."""
    cost_per_result: float | None = field(default=None, kw_only=True)
    """Spend per result (CPA or CPC) over the last two weeks, adjusted for conversion delay. Null
    for the revenue objective, or if there were no results."""
    return_on_spend: float | None = field(default=None, kw_only=True)
    """ROAS over the last two weeks, adjusted for conversion delay. Revenue objective only."""


@dataclass(frozen=True)
class Pacing(ResponseSchema):
    """A campaign's progress in spending its period budget."""

    period: PeriodName
    """The period of the campaign's `period_budget`."""
    start_date: dt.date
    """The first day of the period on which the campaign runs."""
    end_date: dt.date
    """The last day of the period on which the campaign runs."""
    amount: Money
    """The budget for the whole period."""
    spent: Money
    """The period's spend before the allocation's date, including `pending`."""
    pending: Money
    """The part of `spent` that is estimated, because it has not been reported yet."""
    remaining: Money
    """The budget left for the allocation's date and the rest of the period."""
    projected: Money
    """The expected spend over the whole period."""

    @property
    def day_count(self) -> int:
        return DateRange(self.start_date, self.end_date).day_count

    def compute_even_spend_before(self, date: dt.date) -> Decimal:
        """Return the spend before `date` if `amount` were spent evenly over the period."""
        return self.amount * (date - self.start_date).days / self.day_count


@dataclass(frozen=True)
class BaseAllocation(ResponseSchema):
    """The fields that all kinds of allocation share."""

    campaign_id: str
    """The campaign's id."""
    date: dt.date
    """The day to which the budgets apply."""
    currency: str
    """The currency of all amounts."""
    daily_budget: Money
    """The day's total budget: exactly the sum of the ad lines' budgets and `unallocated`."""
    unallocated: Money
    """The part of `daily_budget` that is not allocated to any ad line."""
    notes: tuple[str, ...]
    """Additional information about the allocation."""
    expected_reward: Interval
    """The campaign's expected reward, with an 80% interval."""
    ad_lines: tuple[AllocatedLine, ...]
    """The recommended budget and forecast of each ad line."""
    alerts: tuple[Alert, ...] = field(default=(), kw_only=True)
    """Problems that need your attention, most urgent first."""
    pacing: Pacing | None = field(default=None, kw_only=True)
    """Progress in spending the period budget. Null without a period budget, and outside the
    campaign's dates."""


@dataclass(frozen=True)
class Allocation(BaseAllocation):
    """The recommended budgets of one campaign's ad lines for one day."""

    model_version: int
    """The version of the shared model that was used. Version 0 is the untrained prior."""
    revision: int | None
    """Increases when the allocation's inputs change. Null in a preview that was never served."""


@dataclass(frozen=True)
class ServedAllocation(Allocation):
    """A stored revision of an allocation, exactly as it was served."""

    served_at: dt.datetime
    """When this revision was first served."""
    current: bool
    """Whether a request for the same date would still return this revision."""


@dataclass(frozen=True)
class RecommendedAdLine(AllocatedLine):
    """One ad line's recommended budget, together with its current budget."""

    current_budget: Money
    """The ad line's current budget."""


@dataclass(frozen=True)
class RecommendedAllocation(BudgetScenarioSet, BaseAllocation):
    """An allocation computed directly from reports, and compared with the current budgets."""

    ad_lines: tuple[RecommendedAdLine, ...]
    """The recommended and current budget of each ad line."""
    name: str | None
    """The campaign's name."""
    expected_change: Interval
    """The expected gain in reward over the current shares, with an 80% interval."""
