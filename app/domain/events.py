"""Promotions and exclusions: date ranges that the user declares to be atypical."""

import datetime as dt
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from app.domain.errors import InvalidInputError

EventKind = Literal["exclusion", "promotion"]


@dataclass(frozen=True)
class Event:
    """A promotion, which scales expected rewards, or an exclusion from the training data."""

    id: str
    kind: EventKind
    start_date: dt.date
    end_date: dt.date
    ad_lines: tuple[str, ...] | None = None  # ids; None means all, including those added later
    lift: float | None = None  # a promotion's multiplier on expected rewards
    daily_budget: Decimal | None = None  # overrides the campaign's budget during a promotion

    def is_active_on(self, date: dt.date) -> bool:
        return self.start_date <= date <= self.end_date

    def validate_fields(self) -> None:
        """Raise `InvalidInputError` if the dates are reversed or a field does not suit `kind`."""
        if self.end_date < self.start_date:
            raise InvalidInputError(
                f"end_date {self.end_date} is before start_date {self.start_date}; "
                "change one of them.",
                "end_date",
            )
        for name in ("lift", "daily_budget"):
            if self.kind == "exclusion" and getattr(self, name) is not None:
                raise InvalidInputError(f"Only a promotion has a {name}. Leave it out.", name)
