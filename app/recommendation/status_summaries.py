"""Status summaries for the campaign list: an allocation's main issue and the budget it affects."""

from collections.abc import Sequence
from decimal import Decimal

from app.domain.alerts import Alert, AlertKind
from app.domain.allocation import Allocation, Pacing
from app.domain.campaign import Campaign
from app.domain.money import estimate_units_per_usd
from app.domain.status_summary import CampaignStatusSummary, IssueType
from app.recommendation.goals.progress import PACE_TOLERANCE_FRACTION

PACING_ALERT_KINDS: tuple[AlertKind, ...] = ("budget_spent", "overcommitted", "underspend")
ZERO_AMOUNT = Decimal(0)
MAX_PACE_DEVIATION_FRACTION = Decimal("0.1")  # of the period budget


def build_status_summary(campaign: Campaign, allocation: Allocation) -> CampaignStatusSummary:
    """Return the status of `allocation`, in which other alerts take precedence over pacing issues.

    If there is no issue, the affected budget is the amount that was reallocated.
    """
    alerts = [alert for alert in allocation.alerts if alert.kind not in PACING_ALERT_KINDS]
    reallocated_budget = _compute_reallocated_budget(allocation)
    issue_type: IssueType | None = None
    issue_text, affected_budget = None, reallocated_budget
    if alerts:
        issue_type = "alert"
        issue_text = alerts[0].text
        affected_budget = _compute_affected_budget(campaign, allocation, alerts)
    elif allocation.pacing and (
        issue_text := _describe_pacing_issue(campaign, allocation, allocation.pacing)
    ):
        issue_type = "pacing"
        affected_budget = _compute_pace_deviation(allocation, allocation.pacing)
    return CampaignStatusSummary(
        issue_type=issue_type,
        affected_budget_usd=_to_approximate_usd(affected_budget, campaign),
        issue_text=issue_text,
        alert_count=len(allocation.alerts),
        reallocated_budget=reallocated_budget,
    )


def build_failure_status_summary(campaign: Campaign, error_message: str) -> CampaignStatusSummary:
    """Return the status of a campaign whose allocation failed, which affects its whole budget."""
    return CampaignStatusSummary(
        "alert",
        _to_approximate_usd(campaign.baseline_daily_budget, campaign),
        error_message,
        alert_count=1,
    )


def _to_approximate_usd(amount: Decimal, campaign: Campaign) -> float:
    return float(amount) / estimate_units_per_usd(campaign.currency)


def _compute_reallocated_budget(allocation: Allocation) -> Decimal:
    """Return the sum of the budget increases or of the decreases, whichever is larger."""
    changes = [
        ad_line.budget - ad_line.previous_budget
        for ad_line in allocation.ad_lines
        if ad_line.previous_budget is not None
    ]
    total_increase = sum((change for change in changes if change > 0), ZERO_AMOUNT)
    return max(total_increase, total_increase - sum(changes))


def _compute_affected_budget(
    campaign: Campaign, allocation: Allocation, alerts: Sequence[Alert]
) -> Decimal:
    """Return the budget of the ad lines in `alerts`, or the campaign's for a campaign alert."""
    ad_line_ids = {alert.ad_line_id for alert in alerts}
    if None in ad_line_ids:
        return campaign.baseline_daily_budget
    ad_lines = (ad_line for ad_line in allocation.ad_lines if ad_line.id in ad_line_ids)
    return sum(
        (max(ad_line.budget, ad_line.previous_budget or ZERO_AMOUNT) for ad_line in ad_lines),
        ZERO_AMOUNT,
    )


def _describe_pacing_issue(
    campaign: Campaign, allocation: Allocation, pacing: Pacing
) -> str | None:
    """Describe a pacing alert, a projected overspend or an uneven pace, or return None."""
    if allocation.alerts:
        return allocation.alerts[0].text
    period_text = f"of the {pacing.period}'s {campaign.format_money(pacing.amount)}"
    if pacing.projected > (1 + PACE_TOLERANCE_FRACTION) * pacing.amount:
        return f"It is heading for {campaign.format_money(pacing.projected)} {period_text}."
    has_promotion = any(
        event.kind == "promotion"
        and event.start_date <= pacing.end_date
        and pacing.start_date <= event.end_date
        for event in campaign.events
    )
    even_spend = pacing.compute_even_spend_before(allocation.date)
    # A target or a promotion can make the pace uneven on purpose.
    should_be_even = campaign.spend_all and campaign.target is None and not has_promotion
    if (
        should_be_even
        and abs(pacing.spent - even_spend) > MAX_PACE_DEVIATION_FRACTION * pacing.amount
    ):
        return (
            f"It has spent {campaign.format_money(pacing.spent)} {period_text}; an even pace is "
            f"{campaign.format_money(even_spend)}."
        )
    return None


def _compute_pace_deviation(allocation: Allocation, pacing: Pacing) -> Decimal:
    """Return the larger of the deviation from even spend so far and the projected deviation."""
    current_deviation = pacing.spent - pacing.compute_even_spend_before(allocation.date)
    return max(abs(current_deviation), abs(pacing.projected - pacing.amount))
