"""Schemas for period budgets, targets, groups and events."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from app.api.schemas.base import (
    AttributeValue,
    BaseSchema,
    Date,
    Id,
    PositiveMoney,
    Text,
    build_example_config,
)
from app.domain import events, goals, input_limits
from app.domain.campaign import Campaign
from app.domain.events import EventKind
from app.domain.goals import PeriodName

Share = Annotated[float, Field(ge=0, le=1, strict=True)]
TargetRatio = Annotated[
    float, Field(ge=1 / input_limits.MAX_NUMBER, le=input_limits.MAX_NUMBER, strict=True)
]


class PeriodBudget(BaseSchema):
    """A budget that is paced over a period."""

    amount: PositiveMoney
    """The amount to spend in each period."""
    period: PeriodName
    """A week starting on Monday, a calendar month, or the campaign's `start_date` to `end_date`."""


class Target(BaseSchema):
    """An efficiency target that limits how much of the budget is allocated."""

    cost_per_result: TargetRatio | None = None
    """The maximum average cost per result (CPA or CPC). For every objective except revenue."""
    return_on_spend: TargetRatio | None = None
    """The minimum average revenue per unit of spend (ROAS)."""


class Group(BaseSchema):
    """Bounds on the combined budget share of the ad lines with one attribute value."""

    attribute: Text
    """The name of an ad line attribute."""
    value: AttributeValue
    """The attribute value that selects the group's ad lines. Case-insensitive."""
    min_share: Share | None = None
    """The group's minimum share of the day's total budget."""
    max_share: Share | None = None
    """The group's maximum share of the day's total budget."""


class Event(BaseSchema):
    """A date range with a promotion, or with data to exclude."""

    model_config = build_example_config(
        {
            "id": "black-friday",
            "kind": "promotion",
            "start_date": "2027-11-26",
            "end_date": "2027-11-29",
            "lift": 2.5,
        }
    )

    id: Id
    """An id of your choice, unique within the campaign."""
    kind: EventKind
    """The model does not learn from the days of an `exclusion`. The days of a `promotion` earn more
    than usual."""
    start_date: Date
    """The first date of the event."""
    end_date: Date
    """The last date of the event."""
    ad_lines: (
        Annotated[list[Id], Field(min_length=1, max_length=input_limits.MAX_AD_LINES)] | None
    ) = None
    """The ids of the affected ad lines. Defaults to all."""
    lift: (
        Annotated[
            float,
            Field(
                ge=1 / input_limits.MAX_PROMOTION_MULTIPLIER,
                le=input_limits.MAX_PROMOTION_MULTIPLIER,
                strict=True,
            ),
        ]
        | None
    ) = None
    """A promotion's expected reward as a multiple of the normal reward at the same spend."""
    daily_budget: PositiveMoney | None = None
    """The campaign's budget on each day of a promotion."""

    def to_domain(self) -> events.Event:
        """Return the domain event, with duplicate ad line ids removed."""
        ad_line_ids = None if self.ad_lines is None else tuple(dict.fromkeys(self.ad_lines))
        return replace(events.Event(**dict(self)), ad_lines=ad_line_ids)


def to_event_schema(event: events.Event) -> Event:
    """Return the API representation of `event`, without validating it."""
    ad_line_ids = None if event.ad_lines is None else list(event.ad_lines)
    return Event.model_construct(**vars(event)).model_copy(update={"ad_lines": ad_line_ids})


def to_domain_goals(campaign_fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the period budget, target and groups in `campaign_fields` as domain values."""
    goal_fields: dict[str, Any] = {}
    if campaign_fields.get("period_budget"):
        goal_fields["period_budget"] = goals.PeriodBudget(**dict(campaign_fields["period_budget"]))
    if campaign_fields.get("target"):
        goal_fields["target"] = goals.Target(**dict(campaign_fields["target"]))
    if "groups" in campaign_fields:
        goal_fields["groups"] = tuple(
            goals.Group(**dict(group)) for group in campaign_fields["groups"] or ()
        )
    return goal_fields


def to_goal_schemas(campaign: Campaign) -> dict[str, Any]:
    """Return the period budget, target and groups of `campaign` as schemas, by field name."""
    period_budget, target = campaign.period_budget, campaign.target
    return {
        "period_budget": period_budget and PeriodBudget.model_construct(**vars(period_budget)),
        "target": target and Target.model_construct(**vars(target)),
        "groups": [Group.model_construct(**vars(group)) for group in campaign.groups],
    }
