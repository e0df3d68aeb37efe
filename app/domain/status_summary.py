"""The cached status that the campaign list shows for each campaign."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

IssueType = Literal["alert", "pacing"]


@dataclass(frozen=True)
class CampaignStatusSummary:
    """A summary of a campaign's allocation for tomorrow, and of its main issue if it has one."""

    issue_type: IssueType | None = None
    # The budget that the issue affects, or else the reallocated budget, in approximate US dollars.
    affected_budget_usd: float = 0.0
    issue_text: str | None = None
    alert_count: int = 0
    reallocated_budget: Decimal = Decimal(0)  # in the campaign's currency
