"""Campaign goals (period budgets, targets and groups), and date ranges."""

import calendar
import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from app.domain.errors import InvalidInputError
from app.domain.events import Event
from app.domain.objective import Objective

PeriodName = Literal["week", "month", "flight"]


class DateRange(NamedTuple):
    """A range of dates that includes both ends."""

    first_date: dt.date
    last_date: dt.date

    @property
    def day_count(self) -> int:
        return (self.last_date - self.first_date).days + 1


@dataclass(frozen=True)
class PeriodBudget:
    """A budget for each week, each month, or the campaign's whole flight."""

    amount: Decimal
    period: PeriodName


@dataclass(frozen=True)
class Target:
    """A maximum average CPA or a minimum average ROAS. Exactly one field is set."""

    cost_per_result: float | None = None
    return_on_spend: float | None = None

    @property
    def max_cost_per_result(self) -> float:
        """The maximum spend per unit of reward, for either kind of target."""
        return self.cost_per_result or 1 / (self.return_on_spend or 1)

    def validate_for_objective(self, objective: Objective) -> None:
        """Raise `InvalidInputError` unless only the field that suits `objective` is set."""
        actual_fields = [name for name, value in vars(self).items() if value is not None]
        expected_field = "return_on_spend" if objective.is_monetary else "cost_per_result"
        if actual_fields != [expected_field]:
            raise InvalidInputError(
                f"A target for {objective.name} takes {expected_field}, and nothing else.", "target"
            )


@dataclass(frozen=True)
class Group:
    """The ad lines with one value of an attribute, and bounds on their share of the daily total."""

    attribute: str
    value: str | float
    min_share: float | None = None
    max_share: float | None = None

    @property
    def label(self) -> str:
        return f"{self.attribute}={_format_attribute_value(self.value)}"

    @property
    def share_bounds(self) -> tuple[float, float]:
        """The minimum and maximum share, which default to 0 and 1."""
        return self.min_share or 0.0, 1.0 if self.max_share is None else self.max_share

    def matches_attributes(self, attributes: Mapping[str, str | float]) -> bool:
        """Return whether an ad line with `attributes` belongs to the group.

        Values are compared as case-insensitive text, because reports and users write both "Meta"
        and "meta", and both 2 and "2".
        """
        actual_value = attributes.get(self.attribute)
        return (
            actual_value is not None
            and _format_attribute_value(actual_value).casefold()
            == _format_attribute_value(self.value).casefold()
        )

    def validate_shares(self) -> None:
        """Raise `InvalidInputError` if neither share is set, or if `min_share` > `max_share`."""
        if self.min_share is None and self.max_share is None:
            raise InvalidInputError(
                f"Give group {self.label} a min_share or a max_share.", "groups"
            )
        min_share, max_share = self.share_bounds
        if min_share > max_share:
            raise InvalidInputError(
                f"Group {self.label} has min_share {min_share:g} above its max_share of "
                f"{max_share:g}. Lower min_share or raise max_share.",
                "groups",
            )


@dataclass(frozen=True)
class CampaignOverrides:
    """Settings to apply to every campaign in a set of reports.

    Ad lines are referenced by id or by name.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)  # keyed by `Campaign` field name
    events: Sequence[Event] = ()
    # Each value is (start_date, end_date).
    dates_by_ad_line: Mapping[str, tuple[dt.date | None, dt.date | None]] = field(
        default_factory=dict
    )


def get_week_range(date: dt.date) -> DateRange:
    """Return the week, from Monday to Sunday, that contains `date`."""
    monday = date - dt.timedelta(date.weekday())
    return DateRange(monday, monday + dt.timedelta(calendar.SUNDAY))


def get_month_range(date: dt.date) -> DateRange:
    """Return the calendar month that contains `date`."""
    _, day_count = calendar.monthrange(date.year, date.month)
    return DateRange(date.replace(day=1), date.replace(day=day_count))


def _format_attribute_value(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"
