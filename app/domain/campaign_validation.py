"""Validation of the constraints between a campaign's settings."""

from collections import Counter
from decimal import Decimal

from app.domain import input_limits
from app.domain.campaign import AdLine, Campaign
from app.domain.errors import InvalidInputError
from app.domain.events import Event
from app.domain.money import format_decimal
from app.domain.objective import OBJECTIVES

AD_LINE_LIMIT_FIELDS = ("min_budget", "max_budget", "min_if_funded")


def validate_campaign(campaign: Campaign) -> None:
    """Raise `InvalidInputError` if the settings of `campaign` are invalid or inconsistent."""
    if not 1 <= len(campaign.ad_lines) <= input_limits.MAX_AD_LINES:
        raise InvalidInputError(
            f"Campaign {campaign.id!r} has {len(campaign.ad_lines)} ad lines; "
            f"it needs 1 to {input_limits.MAX_AD_LINES}.",
            "ad_lines",
        )
    [(ad_line_id, id_count)] = Counter(ad_line.id for ad_line in campaign.ad_lines).most_common(1)
    if id_count > 1:
        raise InvalidInputError(
            f"The ad line id {ad_line_id!r} is repeated; give each ad line a unique id.", "ad_lines"
        )
    if campaign.start_date and campaign.end_date and campaign.end_date < campaign.start_date:
        raise InvalidInputError(
            f"end_date {campaign.end_date} is before start_date {campaign.start_date}; "
            "change one of them.",
            "end_date",
        )
    _validate_budget(campaign)
    for ad_line in campaign.ad_lines:
        _validate_ad_line(campaign, ad_line)
    _validate_min_budgets(campaign, campaign.baseline_daily_budget, _get_budget_field(campaign))
    if campaign.target:
        campaign.target.validate_for_objective(OBJECTIVES[campaign.objective])
    for group in campaign.groups:
        group.validate_shares()
    for event in campaign.events:
        _validate_event(campaign, event)


def _get_budget_field(campaign: Campaign) -> str:
    """Return the name of the field that sets the campaign's budget, for use in errors."""
    return "period_budget" if campaign.period_budget else "daily_budget"


def _validate_budget(campaign: Campaign) -> None:
    if (campaign.daily_budget is None) == (campaign.period_budget is None):
        raise InvalidInputError(
            "A campaign needs either a daily_budget or a period_budget, and not both.",
            _get_budget_field(campaign),
        )
    if campaign.period_budget is None:
        _validate_amount(campaign, campaign.baseline_daily_budget, "daily_budget")
        return
    _validate_amount(campaign, campaign.period_budget.amount, "period_budget.amount")
    if campaign.period_budget.period == "flight" and not (
        campaign.start_date and campaign.end_date
    ):
        raise InvalidInputError(
            "A period_budget with period 'flight' needs the campaign's start_date and end_date.",
            "period_budget",
        )


def _validate_min_budgets(
    campaign: Campaign, daily_budget: Decimal, field_name: str, location_suffix: str = ""
) -> None:
    """Raise `InvalidInputError` if the ad lines' minimum budgets exceed `daily_budget` in total."""
    if campaign.required_budget > daily_budget:
        unit_suffix = " a day" if field_name == "period_budget" else ""
        raise InvalidInputError(
            f"The ad lines' minimum budgets add up to {format_decimal(campaign.required_budget)}, "
            f"more than the {field_name} of {format_decimal(daily_budget)}{unit_suffix}"
            f"{location_suffix}. Lower a minimum or raise the budget.",
            field_name,
        )


def _validate_event(campaign: Campaign, event: Event) -> None:
    event.validate_fields()
    for ad_line_id in event.ad_lines or ():
        if ad_line_id not in campaign.ad_lines_by_id:
            message = (
                f"Campaign {campaign.id!r} has no ad line {ad_line_id!r}. Use the ad line's id."
            )
            raise InvalidInputError(message, "ad_lines")
    if event.daily_budget is not None:
        _validate_amount(campaign, event.daily_budget, f"events.{event.id}.daily_budget")
        _validate_min_budgets(
            campaign, event.daily_budget, "daily_budget", f" in event {event.id!r}"
        )


def _validate_ad_line(campaign: Campaign, ad_line: AdLine) -> None:
    if ad_line.start_date and ad_line.end_date and ad_line.end_date < ad_line.start_date:
        raise InvalidInputError(
            f"Ad line {ad_line.id!r} has its end_date {ad_line.end_date} before its start_date "
            f"{ad_line.start_date}; change one of them.",
            f"ad_lines.{ad_line.id}.end_date",
        )
    for field_name in AD_LINE_LIMIT_FIELDS:
        amount = getattr(ad_line, field_name)
        if amount is None:
            continue
        _validate_amount(campaign, amount, f"ad_lines.{ad_line.id}.{field_name}")
        if ad_line.max_budget is not None and amount > ad_line.max_budget:
            raise InvalidInputError(
                f"Ad line {ad_line.id!r} has {field_name} {format_decimal(amount)} above its "
                f"max_budget of {format_decimal(ad_line.max_budget)}. "
                f"Lower {field_name} or raise max_budget.",
                f"ad_lines.{ad_line.id}.{field_name}",
            )


def _validate_amount(campaign: Campaign, amount: Decimal, field_name: str) -> None:
    """Raise `InvalidInputError` if `amount` is too large or not a multiple of the budget step."""
    decimal_count = max(-int(campaign.effective_budget_step.normalize().as_tuple().exponent), 0)
    if amount.scaleb(decimal_count) > 10**input_limits.MAX_MONEY_DIGITS:
        raise InvalidInputError(
            f"{field_name} has over {input_limits.MAX_MONEY_DIGITS} digits; "
            "use a larger budget_step.",
            field_name,
        )
    if amount % campaign.effective_budget_step:
        raise InvalidInputError(
            f"{field_name} is {format_decimal(amount)}, which is not a multiple of the budget_step "
            f"{format_decimal(campaign.effective_budget_step)}. "
            "Round it, or set a finer budget_step.",
            field_name,
        )
