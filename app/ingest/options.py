"""The user's options for parsing a report, shared by the API and the command line."""

from dataclasses import dataclass
from typing import Literal, get_type_hints

from app.domain.errors import InvalidInputError
from app.domain.objective import ObjectiveName
from app.domain.time_zones import TIME_ZONE_FORMAT_HINT, is_valid_time_zone

DecimalMark = Literal[".", ","]
SpendUnit = Literal["micros", "units"]


@dataclass(frozen=True)
class ReadOptions:
    """Settings that override or supplement auto-detection. See `READ_OPTION_DESCRIPTIONS`."""

    objective: ObjectiveName = "clicks"
    campaign: str | None = None
    source: str | None = None
    date_column: str | None = None
    campaign_column: str | None = None
    ad_line_column: str | None = None
    spend_column: str | None = None
    reward_column: str | None = None
    budget_column: str | None = None
    date_format: str | None = None
    decimal: DecimalMark | None = None
    spend_unit: SpendUnit | None = None
    currency: str | None = None
    timezone: str | None = None
    replace: bool = False

    def __post_init__(self) -> None:
        if self.timezone is not None and not is_valid_time_zone(self.timezone):
            message = f"{self.timezone!r} is not a time zone: {TIME_ZONE_FORMAT_HINT}."
            raise InvalidInputError(message, "timezone")


READ_OPTION_TYPES = get_type_hints(ReadOptions)
READ_OPTION_DESCRIPTIONS = {
    "objective": "The metric to optimize. It selects the reward column.",
    "campaign": "Put all ad lines in this campaign. By default each one's parent, or its account.",
    "source": "A label for the account, if the file does not name one.",
    "date_column": "The name of the date column.",
    "campaign_column": "The name of the column that groups ad lines into campaigns.",
    "ad_line_column": "The name of the ad line column. By default the level with a daily budget.",
    "spend_column": "The name of the spend column.",
    "reward_column": "The name of the reward column, such as clicks, conversions or revenue.",
    "budget_column": "The name of the column with each ad line's budget on each day.",
    "date_format": "The format of the dates, such as `%d/%m/%Y` or `DD/MM/YYYY`.",
    "decimal": "The decimal mark.",
    "spend_unit": "`micros` if spend is in millionths of the currency; `units` if it is not.",
    "currency": "The currency code. By default the file's, else the campaign's, else USD.",
    "timezone": "The time zone of new campaigns. By default UTC.",
    "replace": "Accept the file's numbers even if they erase much of the earlier data.",
}
