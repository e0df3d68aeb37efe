"""Campaigns and their ad lines."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from app.domain import platforms
from app.domain.access import ADVERTISER_ATTRIBUTE
from app.domain.choices import DEFAULT_MAX_DAILY_CHANGE, DEFAULT_MIN_CHANGE
from app.domain.events import Event
from app.domain.goals import DateRange, Group, PeriodBudget, Target, get_month_range, get_week_range
from app.domain.money import DEFAULT_CURRENCY, format_amount, get_minor_unit
from app.domain.objective import ObjectiveName
from app.domain.origin import Origin, PlatformStatus
from app.domain.time_zones import DEFAULT_TIME_ZONE

ONE_DAY = dt.timedelta(days=1)
# The attributes that identify the source of an ad line's observations.
SOURCE_ATTRIBUTES = ("platform", "account")
BUDGET_FIELDS = ("daily_budget", "period_budget")
MAX_DAYS_BY_PERIOD = {"week": 7, "month": 31}


@dataclass(frozen=True)
class AdLine:
    """The unit that holds a daily budget on its platform, such as a Meta ad set."""

    id: str
    name: str | None = None
    attributes: Mapping[str, str | float] = field(default_factory=dict)
    min_budget: Decimal | None = None
    max_budget: Decimal | None = None
    min_if_funded: Decimal | None = None  # the budget is either 0 or at least this amount
    conversion_delay_days: float | None = None  # the user's estimate of the mean delay
    start_date: dt.date | None = None
    end_date: dt.date | None = None
    paused: bool = False  # paused by the user
    # The user resumed the ad line, so inactivity up to this date does not count as a stop.
    resumed_after: dt.date | None = None
    platform_status: PlatformStatus | None = None
    # The date of `platform_status`. Spend after it shows that the ad line is running again.
    status_date: dt.date | None = None
    origin: Origin | None = None
    key: int = 0  # surrogate key, assigned by storage

    @property
    def label(self) -> str:
        return self.name or self.id

    def is_scheduled_on(self, date: dt.date) -> bool:
        return (self.start_date or date) <= date <= (self.end_date or date)

    def is_within_max_budget(self, amount: Decimal) -> bool:
        return self.max_budget is None or amount <= self.max_budget

    @property
    def is_stopped_by_platform(self) -> bool:
        """Whether the platform status prevents the ad line from running.

        A pause that applied a recommendation does not, because a later recommendation can end it.
        """
        return self.platform_status not in (None, "paused_as_advised")

    def without_platform_status(self) -> AdLine:
        return replace(self, platform_status=None, status_date=None)

    @property
    def required_budget(self) -> Decimal:
        """The budget that the ad line must get whenever its platform lets it run."""
        if self.paused or not self.min_budget:
            return Decimal(0)
        return max(self.min_budget, self.min_if_funded or Decimal(0))


@dataclass(frozen=True)
class Campaign:
    """A set of ad lines that share one budget, objective and currency."""

    id: str
    daily_budget: Decimal | None  # None if `period_budget` is set
    ad_lines: tuple[AdLine, ...]
    name: str | None = None
    currency: str = DEFAULT_CURRENCY
    objective: ObjectiveName = "clicks"
    attributes: Mapping[str, str | float] = field(default_factory=dict)
    timezone: str = DEFAULT_TIME_ZONE
    start_date: dt.date | None = None
    end_date: dt.date | None = None
    shares: int | None = None  # the optimizer's grid size; None selects the default
    budget_step: Decimal | None = None  # every budget is a multiple of this amount
    max_daily_change: float | None = DEFAULT_MAX_DAILY_CHANGE
    min_change: float | None = DEFAULT_MIN_CHANGE
    spend_all: bool = True  # if False, budget with a low return may stay unallocated
    period_budget: PeriodBudget | None = None
    target: Target | None = None
    groups: tuple[Group, ...] = ()
    events: tuple[Event, ...] = ()  # sorted by start date, then by id
    budget_from_import: bool = False  # the budget was set by an import, not by the user
    key: int = 0  # surrogate key, assigned by storage

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def advertiser(self) -> str | None:
        return (
            str(self.attributes[ADVERTISER_ATTRIBUTE])
            if ADVERTISER_ATTRIBUTE in self.attributes
            else None
        )

    @property
    def effective_budget_step(self) -> Decimal:
        return self.budget_step or get_minor_unit(self.currency)

    @property
    def required_budget(self) -> Decimal:
        return sum((ad_line.required_budget for ad_line in self.ad_lines), Decimal(0))

    @property
    def baseline_daily_budget(self) -> Decimal:
        """The daily budget, or else the period budget divided evenly over the period's days."""
        if self.period_budget is None:
            assert self.daily_budget is not None, "daily_budget or period_budget must be set"
            return self.daily_budget
        period_days = MAX_DAYS_BY_PERIOD.get(self.period_budget.period, self.date_range.day_count)
        step_count = (
            self.period_budget.amount
            / min(period_days, self.date_range.day_count)
            // self.effective_budget_step
        )
        return max(step_count * self.effective_budget_step, self.effective_budget_step)

    @property
    def date_range(self) -> DateRange:
        return DateRange(self.start_date or dt.date.min, self.end_date or dt.date.max)

    @cached_property
    def ad_lines_by_id(self) -> dict[str, AdLine]:
        """The ad lines sorted by id, which is their row order in `app.bandit`'s arrays.

        Sorting makes allocations independent of the order in which the user listed the ad lines.
        """
        return {
            ad_line.id: ad_line for ad_line in sorted(self.ad_lines, key=lambda ad_line: ad_line.id)
        }

    def get_today(self, now: dt.datetime) -> dt.date:
        """Return the date of `now` in the campaign's time zone."""
        return self.get_tomorrow(now) - ONE_DAY

    def get_tomorrow(self, now: dt.datetime) -> dt.date:
        """Return the date after that of `now` in the campaign's time zone."""
        return get_local_tomorrow(self.timezone, now)

    def is_scheduled_on(self, date: dt.date) -> bool:
        return (self.start_date or date) <= date <= (self.end_date or date)

    def get_pacing_period(self, date: dt.date) -> DateRange | None:
        """Return the budget period that contains `date`, clipped to the campaign's dates.

        Return None if the campaign has no period budget or is not scheduled on `date`.
        """
        if self.period_budget is None or not self.is_scheduled_on(date):
            return None
        if self.period_budget.period == "flight":
            return self.date_range
        calendar_period = (
            get_week_range(date) if self.period_budget.period == "week" else get_month_range(date)
        )
        return DateRange(
            max(calendar_period.first_date, self.date_range.first_date),
            min(calendar_period.last_date, self.date_range.last_date),
        )

    def get_daily_budget(self, date: dt.date) -> Decimal | None:
        """Return the fixed total budget for `date`, or None if pacing determines it.

        A promotion's budget overrides the campaign's, and the promotion that starts last wins.
        """
        promotion_budgets = (
            event.daily_budget for event in reversed(self.events) if event.is_active_on(date)
        )
        return next(filter(None, promotion_budgets), self.daily_budget)

    def format_money(self, amount: Decimal | float) -> str:
        """Format `amount` with the campaign's currency, as in "1,234.50 USD"."""
        return f"{format_amount(amount, self.currency)} {self.currency}"

    def merge_attributes(self, ad_line: AdLine) -> dict[str, str | float]:
        """Return the campaign's attributes, overridden by those of `ad_line`."""
        return {**self.attributes, **ad_line.attributes}

    def with_settings(self, settings: Mapping[str, Any]) -> Campaign:
        """Return a copy with the field values in `settings`.

        Setting either kind of budget clears the other kind and `budget_from_import`. Platform
        minimums are recomputed if the currency or the budget step changes.
        """
        if any(settings.get(name) for name in BUDGET_FIELDS):
            settings = {**dict.fromkeys(BUDGET_FIELDS), **settings, "budget_from_import": False}
        updated = replace(self, **settings)
        if (
            updated.effective_budget_step == self.effective_budget_step
            and updated.currency == self.currency
        ):
            return updated
        ad_lines = (
            updated.apply_platform_minimum(ad_line)
            if self.has_platform_minimum(ad_line)
            else ad_line
            for ad_line in self.ad_lines
        )
        return replace(updated, ad_lines=tuple(ad_lines))

    def has_platform_minimum(self, ad_line: AdLine) -> bool:
        """Return whether `ad_line.min_if_funded` equals its platform's minimum budget."""
        minimum = platforms.compute_min_budget(
            ad_line.origin, self.currency, self.effective_budget_step
        )
        return minimum is not None and ad_line.min_if_funded == minimum

    def apply_platform_minimum(self, ad_line: AdLine) -> AdLine:
        """Return a copy of `ad_line` with its platform's minimum budget as `min_if_funded`.

        The field is cleared if that minimum is unknown or exceeds the ad line's `max_budget`.
        """
        minimum = platforms.compute_min_budget(
            ad_line.origin, self.currency, self.effective_budget_step
        )
        return replace(
            ad_line,
            min_if_funded=minimum if minimum and ad_line.is_within_max_budget(minimum) else None,
        )

    def with_events(self, events: Iterable[Event]) -> Campaign:
        """Return a copy whose events are replaced by `events`."""
        sorted_events = sorted(events, key=lambda event: (event.start_date, event.id))
        return replace(self, events=tuple(sorted_events))


def get_local_tomorrow(timezone: str, now: dt.datetime) -> dt.date:
    """Return the date after that of `now` in `timezone`."""
    return now.astimezone(ZoneInfo(timezone)).date() + ONE_DAY


def build_unique_labels(names_by_id: Mapping[str, str | None]) -> dict[str, str]:
    """Return a label for each ad line or campaign id: its name, with the id if names collide."""
    name_counts = Counter(names_by_id.values())

    def build_label(entity_id: str, name: str | None) -> str:
        if name is None or name_counts[name] == 1:
            return name or entity_id
        return entity_id if entity_id.startswith(name) else f"{name} ({entity_id})"

    return {entity_id: build_label(entity_id, name) for entity_id, name in names_by_id.items()}
