"""Alerts: problems with a campaign or an ad line that need the user's attention."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from app.domain.campaign import AdLine
from app.domain.schema import ResponseSchema

# Ordered by urgency, highest first.
AlertKind = Literal[
    "budget_spent",
    "results_stopped",
    "not_spending",
    "results_exploded",
    "spends_while_paused",
    "overcommitted",
    "target_missed",
    "underspend",
    "group_missed",
    "late",
    "stopped",
]


@dataclass(frozen=True)
class Alert(ResponseSchema):
    """A problem that needs your attention."""

    kind: AlertKind
    """The type of problem."""
    ad_line_id: str | None
    """The id of the affected ad line. Null if the alert concerns the whole campaign."""
    text: str
    """A description of the problem, and what to do about it."""


def build_paused_spend_alert(ad_line: AdLine, date: dt.date) -> Alert:
    """Return the alert for an `ad_line` that the user paused but that spent on `date`."""
    text = (
        f"{ad_line.label!r} is paused here, but spent on {date}. Pause it on its platform too, or "
        "set paused to false."
    )
    return Alert("spends_while_paused", ad_line.id, text)
