"""The options of `recommend` that set campaign goals, validated with the API's schemas."""

import datetime as dt
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

import typer

from app.domain import input_limits
from app.domain.errors import InvalidInputError
from app.domain.events import Event
from app.domain.goals import CampaignOverrides, PeriodName

GROUP_METAVAR = "ATTRIBUTE=VALUE:MIN:MAX"
EXCLUSION_METAVAR = "START:END[:LINE]"
PROMOTION_METAVAR = "START:END[:LIFT[:LINE]]"
AD_LINE_DATES_METAVAR = "START:END:LINE"
FIELD_COUNT_BY_METAVAR = {
    GROUP_METAVAR: 3,
    EXCLUSION_METAVAR: 3,
    PROMOTION_METAVAR: 4,
    AD_LINE_DATES_METAVAR: 3,
}


def _build_goal_option(description: str, metavar: str | None = None) -> Any:
    return typer.Option(help=description, metavar=metavar, rich_help_panel="Goals")


def parse_goal_options(
    *,
    budget: Annotated[
        str | None, _build_goal_option("Each campaign's daily budget. By default its recent spend.")
    ] = None,
    period_budget: Annotated[
        str | None, _build_goal_option("The amount to spend in each --period, instead of --budget.")
    ] = None,
    period: Annotated[
        PeriodName | None, _build_goal_option("The period of --period-budget. By default month.")
    ] = None,
    start_date: Annotated[
        str | None, _build_goal_option("The campaign's first day, YYYY-MM-DD.")
    ] = None,
    end_date: Annotated[
        str | None, _build_goal_option("The campaign's last day, YYYY-MM-DD.")
    ] = None,
    target_cost_per_result: Annotated[
        float | None,
        _build_goal_option(
            "A target CPA or CPC. The budget becomes a maximum, so set one above recent spend to "
            "allow more spend."
        ),
    ] = None,
    target_return_on_spend: Annotated[
        float | None,
        _build_goal_option("A target ROAS, for revenue. The budget becomes a maximum."),
    ] = None,
    group: Annotated[
        list[str] | None,
        _build_goal_option(
            "The minimum and maximum budget share of a group, as in platform=meta:0.2:0.5.",
            GROUP_METAVAR,
        ),
    ] = None,
    min_change: Annotated[
        float | None,
        _build_goal_option("An ad line keeps its budget unless it would change by this fraction."),
    ] = None,
    exclusion: Annotated[
        list[str] | None, _build_goal_option("Days to exclude from the model.", EXCLUSION_METAVAR)
    ] = None,
    promotion: Annotated[
        list[str] | None,
        _build_goal_option("Days that earn LIFT times the normal results.", PROMOTION_METAVAR),
    ] = None,
    line_dates: Annotated[
        list[str] | None,
        _build_goal_option(
            "The ad line gets no budget outside these dates. START or END may be empty.",
            AD_LINE_DATES_METAVAR,
        ),
    ] = None,
) -> CampaignOverrides:
    """Validate the goal options, and return them as overrides for all campaigns."""
    if period and period_budget is None:
        raise InvalidInputError("--period needs --period-budget, the amount to spend in it.")
    if budget is not None and period_budget is not None:
        raise InvalidInputError("Give --budget or --period-budget, and not both.")
    target = {"cost_per_result": target_cost_per_result, "return_on_spend": target_return_on_spend}
    # --budget is parsed separately, so that using it alone avoids the slow import of the schemas.
    budget_setting = {} if budget is None else {"daily_budget": _parse_amount("--budget", budget)}
    fields = _drop_none_values(
        period_budget=None
        if period_budget is None
        else {
            "amount": _parse_amount("--period-budget", period_budget),
            "period": period or "month",
        },
        start_date=start_date,
        end_date=end_date,
        target=_drop_none_values(**target) or None,
        groups=list(map(_parse_group, group)) if group else None,
        min_change=min_change,
    )
    return CampaignOverrides(
        settings=budget_setting | (_parse_campaign_settings(fields) if fields else {}),
        events=[*map(_parse_exclusion, exclusion or ()), *map(_parse_promotion, promotion or ())],
        dates_by_ad_line=dict(map(_parse_ad_line_dates, line_dates or ())),
    )


def _parse_campaign_settings(fields: dict[str, Any]) -> dict[str, Any]:
    from app.api.schemas.campaigns import CampaignPatch, parse_campaign_patch

    return parse_campaign_patch(_validate_fields(CampaignPatch, fields))


def _parse_group(text: str) -> dict[str, Any]:
    """Return the fields of a `--group` option, split from the right as VALUE may contain ":"."""
    selector, *shares = text.rsplit(":", FIELD_COUNT_BY_METAVAR[GROUP_METAVAR] - 1)
    attribute, equals_sign, value = selector.partition("=")
    if not equals_sign or len(shares) != FIELD_COUNT_BY_METAVAR[GROUP_METAVAR] - 1:
        raise InvalidInputError(
            f"--group is {text!r}. Write {GROUP_METAVAR}; MIN or MAX may be empty."
        )
    min_share, max_share = (_parse_optional_float("--group", share) for share in shares)
    if not all(share is None or 0 <= share <= 1 for share in (min_share, max_share)):
        raise InvalidInputError(f"--group is {text!r}. Give shares from 0 to 1: a fifth is 0.2.")
    return {"attribute": attribute, "value": value, "min_share": min_share, "max_share": max_share}


def _parse_exclusion(text: str) -> Event:
    start_date, end_date, ad_line = _split_option_fields("--exclusion", text, EXCLUSION_METAVAR)
    return _build_event(ad_line, kind="exclusion", start_date=start_date, end_date=end_date)


def _parse_promotion(text: str) -> Event:
    start_date, end_date, multiplier_text, ad_line = _split_option_fields(
        "--promotion", text, PROMOTION_METAVAR
    )
    multiplier = _parse_optional_float("--promotion", multiplier_text)
    return _build_event(
        ad_line, kind="promotion", start_date=start_date, end_date=end_date, lift=multiplier
    )


def _build_event(ad_line: str | None, **fields: Any) -> Event:
    """Return a validated event for `ad_line` (an id or name), or for all ad lines if it is None."""
    from app.api.schemas import goals

    event: Event = _validate_fields(goals.Event, {"id": fields["kind"], **fields}).to_domain()
    return replace(event, ad_lines=(ad_line,) if ad_line else None)


def _parse_ad_line_dates(text: str) -> tuple[str, tuple[dt.date | None, dt.date | None]]:
    """Return the ad line, and its start and end dates, from a `--line-dates` option."""
    from app.api.schemas.campaigns import AdLinePatch

    start_date, end_date, ad_line = _split_option_fields(
        "--line-dates", text, AD_LINE_DATES_METAVAR
    )
    if ad_line is None:
        raise InvalidInputError(f"--line-dates is {text!r}. Write {AD_LINE_DATES_METAVAR}.")
    patch = _validate_fields(AdLinePatch, {"start_date": start_date, "end_date": end_date})
    return ad_line, (patch.start_date, patch.end_date)


def _split_option_fields(option: str, text: str, metavar: str) -> list[str | None]:
    """Split `text` into the fields of `metavar`, with None for each empty or omitted field."""
    fields = text.split(":", FIELD_COUNT_BY_METAVAR[metavar] - 1)
    if len(fields) == 1:
        raise InvalidInputError(f"{option} is {text!r}. Write {metavar}, with dates as YYYY-MM-DD.")
    omitted_count = FIELD_COUNT_BY_METAVAR[metavar] - len(fields)
    return [field or None for field in fields] + [None] * omitted_count


def _validate_fields(schema: Any, fields: dict[str, Any]) -> Any:
    """Return `fields` as a pydantic `schema`, or raise its first error as `InvalidInputError`."""
    from pydantic import ValidationError

    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        [first_error, *_] = error.errors()
        field_name = ".".join(part for part in first_error["loc"] if isinstance(part, str))
        reason = first_error["msg"].removeprefix("Value error, ")
        raise InvalidInputError(
            f"The {field_name} {first_error['input']} is invalid: {reason}."
        ) from None


def _drop_none_values(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _parse_optional_float(option: str, text: str | None) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise InvalidInputError(
            f"{option} has {text!r}. Give a plain number, such as 0.25."
        ) from None


def _parse_amount(option: str, text: str) -> Decimal:
    with suppress(InvalidOperation):
        if 0 < Decimal(text) <= input_limits.MAX_NUMBER:
            return Decimal(text)
    raise InvalidInputError(f"{option} is {text!r}. Give a plain positive number, such as 1500.50.")
