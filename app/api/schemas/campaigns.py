"""Schemas for campaigns and ad lines, and their conversion to and from domain types."""

from typing import Annotated, Any

from pydantic import Field

from app.api.schemas.base import (
    Attributes,
    BaseSchema,
    Currency,
    Date,
    Id,
    Money,
    PositiveMoney,
    Text,
    Timezone,
    build_example_config,
    create_patch_schema,
    extract_set_fields,
)
from app.api.schemas.goals import (
    Group,
    PeriodBudget,
    Share,
    Target,
    to_domain_goals,
    to_goal_schemas,
)
from app.domain import campaign as domain
from app.domain import input_limits
from app.domain.choices import DEFAULT_MAX_DAILY_CHANGE, DEFAULT_MIN_CHANGE
from app.domain.errors import InvalidInputError
from app.domain.money import DEFAULT_CURRENCY
from app.domain.objective import ObjectiveName
from app.domain.origin import Origin, PlatformStatus
from app.domain.time_zones import DEFAULT_TIME_ZONE

_READ_ONLY: dict[str, Any] = {"readOnly": True}


class AdLineSettings(BaseSchema):
    """The ad line fields that a client can set."""

    name: Text | None = None
    """The display name, shown on the dashboard and in notes."""
    attributes: Attributes = Field(default_factory=dict)
    """Strings or numbers that describe the ad line, such as its channel or bid. The model shares
    information between ad lines with similar attributes."""
    min_budget: Money | None = None
    """The minimum daily budget, unless the ad line is paused."""
    max_budget: Money | None = None
    """The maximum daily budget."""
    min_if_funded: Money | None = None
    """The budget is either 0 or at least this. An imported ad line starts with its platform's
    minimum."""
    conversion_delay_days: (
        Annotated[float, Field(ge=0, le=input_limits.MAX_DELAY_DAYS, strict=True)] | None
    ) = None
    """The mean number of days from a click to its conversion. Resending past days refines this
    estimate."""
    start_date: Date | None = None
    """The budget is 0 before this date."""
    end_date: Date | None = None
    """The budget is 0 after this date."""
    paused: bool = False
    """A paused ad line gets a budget of 0. PATCH this to false to fund a stopped ad line again."""


class _AdLineWithReadOnlyFields(AdLineSettings):
    """Adds the fields that imports set. They appear in responses, and are ignored in requests."""

    platform_status: PlatformStatus | None = Field(default=None, json_schema_extra=_READ_ONLY)
    """The status found by an import, which explains a budget of 0. `stopped` means no spend for a
    week. An ad line that is `paused_as_advised` can be funded again."""
    origin: Origin | None = Field(default=None, json_schema_extra=_READ_ONLY)
    """The ad line's identifiers on its ad platform."""

    def to_domain(self, ad_line_id: str) -> domain.AdLine:
        """Return the domain ad line with `ad_line_id`, without the read-only fields."""
        return domain.AdLine(
            **_build_domain_fields(self, id=ad_line_id, platform_status=None, origin=None)
        )


class AdLineReplacement(_AdLineWithReadOnlyFields):
    """The complete settings of an ad line to create or replace."""

    model_config = build_example_config(
        {"name": "Podcasts", "attributes": {"supply": "publisher"}, "max_budget": 80}
    )

    id: Id | None = None
    """Optional. If present, it must equal the id in the path."""

    def to_domain_with_path_id(self, ad_line_id: str) -> domain.AdLine:
        """Return the domain ad line. Raise if the body's `id` differs from `ad_line_id`."""
        if self.id not in (None, ad_line_id):
            raise InvalidInputError("The id differs from the one in the path. Leave it out.", "id")
        return self.to_domain(ad_line_id)


class AdLine(_AdLineWithReadOnlyFields):
    """A unit of a campaign that has its own daily budget."""

    id: Id
    """An id of your choice, unique within the campaign."""


class CampaignSettings(BaseSchema):
    """The campaign fields that a client can update."""

    name: Text | None = None
    """The display name, shown on the dashboard."""
    daily_budget: PositiveMoney | None = None
    """The amount to allocate each day, in major currency units. Set this or `period_budget`."""
    period_budget: PeriodBudget | None = None
    """An amount to pace over a week, a month or the flight, instead of `daily_budget`."""
    target: Target | None = None
    """A cost per result or ROAS target. The budget becomes a cap, and only as much is allocated as
    meets the target."""
    groups: Annotated[list[Group], Field(max_length=input_limits.MAX_GROUPS)] | None = Field(
        default_factory=list
    )
    """Minimum and maximum budget shares for groups of ad lines with the same attribute value."""
    currency: Currency = DEFAULT_CURRENCY
    """An ISO 4217 code. It cannot change once the campaign has observations."""
    objective: ObjectiveName = "clicks"
    """What `reward` measures. It cannot change once the campaign has observations."""
    attributes: Attributes = Field(default_factory=dict)
    """Strings or numbers that describe the campaign, such as its advertiser or industry."""
    timezone: Timezone = DEFAULT_TIME_ZONE
    """The IANA time zone that determines which date is tomorrow."""
    start_date: Date | None = None
    """The first date on which the campaign runs."""
    end_date: Date | None = None
    """The last date on which the campaign runs."""
    shares: Annotated[int, Field(ge=1, le=input_limits.MAX_SHARES, strict=True)] | None = None
    """The number of equal parts that the optimizer divides the budget into. The default is fine
    enough that the rounding loss is negligible."""
    budget_step: PositiveMoney | None = None
    """Every budget is a multiple of this. Defaults to the currency's minor unit."""
    max_daily_change: Annotated[float, Field(ge=0, le=100, strict=True)] | None = (
        DEFAULT_MAX_DAILY_CHANGE
    )
    """Limits the daily change in an ad line's share of the budget to this value times the larger of
    its current share and an even share. Null means no limit."""
    min_change: Share | None = DEFAULT_MIN_CHANGE
    """An ad line keeps its budget unless the change would be at least this fraction of it."""
    spend_all: bool = True
    """If false, budget that would earn almost nothing is left unallocated."""


class Campaign(CampaignSettings):
    """A budget, and the ad lines that it is allocated across."""

    model_config = build_example_config(
        {
            "id": "fire-tv",
            "daily_budget": 300,
            "currency": "USD",
            "objective": "clicks",
            "attributes": {"industry": "devices"},
            "ad_lines": [
                {"id": "video", "attributes": {"channel": "video", "bid": 4.5}},
                {"id": "display", "min_budget": 20},
            ],
        }
    )

    id: Id
    """An id of your choice, such as the ad platform's campaign id."""
    ad_lines: Annotated[list[AdLine], Field(min_length=1, max_length=input_limits.MAX_AD_LINES)]
    """The ad lines that the budget is allocated across."""

    def to_domain(self) -> domain.Campaign:
        """Return the domain campaign with its ad lines."""
        ad_lines = tuple(ad_line.to_domain(ad_line.id) for ad_line in self.ad_lines)
        return domain.Campaign(
            **_build_domain_fields(self, ad_lines=ad_lines, **to_domain_goals(dict(self)))
        )


CampaignPatch = create_patch_schema(CampaignSettings, "CampaignPatch", {"daily_budget": 400})
AdLinePatch = create_patch_schema(AdLineSettings, "AdLinePatch", {"min_budget": 5})


def to_ad_line_schema(ad_line: domain.AdLine) -> AdLine:
    """Return the API representation of `ad_line`, without validating it."""
    return AdLine.model_construct(**{name: getattr(ad_line, name) for name in AdLine.model_fields})


def to_campaign_schema(campaign: domain.Campaign) -> Campaign:
    """Return the API representation of `campaign`, without validating it."""
    values = {name: getattr(campaign, name) for name in Campaign.model_fields}
    values["ad_lines"] = list(map(to_ad_line_schema, campaign.ad_lines))
    return Campaign.model_construct(**values | to_goal_schemas(campaign))


def parse_campaign_patch(patch: BaseSchema) -> dict[str, Any]:
    """Return the fields that the client sent in `patch`, as domain values."""
    changes = extract_set_fields(patch)
    return changes | to_domain_goals(changes)


def _build_domain_fields(
    settings: AdLineSettings | CampaignSettings, **overrides: Any
) -> dict[str, Any]:
    """Return the fields of `settings` with `overrides` applied and null attributes removed."""
    attributes = {name: value for name, value in settings.attributes.items() if value is not None}
    return dict(settings) | overrides | {"attributes": attributes}
