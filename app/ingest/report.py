"""A parsed report: its campaigns, ad lines and observations, and a summary of how it was read."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from app.domain import input_limits
from app.domain.objective import ObjectiveName
from app.domain.observations import ObservationBatch
from app.domain.origin import Origin
from app.domain.schema import ResponseSchema
from app.ingest.options import SpendUnit

DEFAULT_CAMPAIGN_NAME = "account"

ReportedStatus = Literal["active", "paused", "removed"]
CampaignKind = Literal["option", "own", "parent", "account"]
"""What groups ad lines into a campaign: the `campaign` option, a column of the user's own table,
the parent level on the platform, or the account."""


@dataclass(frozen=True)
class ReportAdLine:
    """An ad line as a report describes it, before it is matched to a stored one."""

    key: int  # index in `Report.ad_lines`
    origin: Origin  # always has an id or a name
    attributes: Mapping[str, str]
    status: ReportedStatus | None = None
    # Ids and names of the entities one level down, whose rows were summed into this ad line.
    child_labels: frozenset[str] = frozenset()

    @property
    def name(self) -> str | None:
        return self.origin.names[-1] if self.origin.names else None

    @property
    def label(self) -> str:
        return self.name or self.origin.platform_id or ""


@dataclass(frozen=True)
class ReportCampaign:
    """A campaign as a report describes it, before it is matched to a stored one."""

    kind: CampaignKind
    platform_id: str | None
    names: tuple[str, ...]  # its name, then aliases under which it may be stored
    currencies: tuple[str, ...]  # candidates, most likely first; empty if the file states none
    ad_lines: list[ReportAdLine]

    @property
    def name(self) -> str | None:
        return self.names[0] if self.names else None

    @property
    def is_named_by_user(self) -> bool:
        return self.kind in ("option", "own")

    @property
    def label(self) -> str:
        return self.name or self.platform_id or ""


@dataclass(frozen=True)
class Reading(ResponseSchema):
    """How a report was parsed: what was detected, and what was assumed."""

    format: str
    """The encoding and separator of a text file, or the sheet of a workbook."""
    header_line: int
    """The line number of the header, counting from 1."""
    columns: dict[str, str]
    """The name of the column used for each role."""
    attributes: list[str]
    """Columns that became attributes of ad lines."""
    date_format: str
    """The format of the dates."""
    decimal: str
    """The decimal mark."""
    first_date: dt.date
    """The first day covered."""
    last_date: dt.date
    """The last day covered."""
    rows: int
    """The number of data rows used."""
    rows_summed: int
    """The number of rows added to another row of the same ad line and day."""
    rows_skipped: dict[str, int]
    """The number of skipped rows, by reason."""
    notes: list[str]
    """What was assumed, and columns that were not used."""
    platform: str | None = None
    """The platform that exported the file, detected from its column names."""
    spend_unit: SpendUnit = "units"
    """`micros` if spend was read in millionths."""
    other_measures: tuple[ObjectiveName, ...] = ()
    """The other objectives that the file has a column for."""


@dataclass(frozen=True)
class ReportTotals(ResponseSchema):
    """The counts and totals of a report."""

    campaigns: int
    """The number of campaigns in the file."""
    ad_lines: int
    """The number of ad lines in the file."""
    observations: int
    """The number of observations in the file: one for each ad line and day."""
    spend: float
    """The total spend in the file."""
    reward: float
    """The total reward in the file."""
    read_as: Reading
    """How the file was read."""

    @classmethod
    def from_observations(
        cls,
        campaign_count: int,
        ad_line_count: int,
        observations: ObservationBatch,
        read_as: Reading,
    ) -> ReportTotals:
        """Return the totals of `observations`, with the given counts and read summary."""
        return cls(
            campaigns=campaign_count,
            ad_lines=ad_line_count,
            observations=len(observations),
            spend=round(float(observations.spend.sum()), input_limits.MAX_MONEY_DECIMALS),
            reward=round(float(observations.reward.sum()), input_limits.MAX_MONEY_DECIMALS),
            read_as=read_as,
        )


@dataclass(frozen=True)
class Report:
    """The parsed contents of one report file."""

    campaigns: list[ReportCampaign]
    observations: ObservationBatch  # sorted by ad line key, then date
    read_summary: Reading

    @cached_property
    def ad_lines(self) -> list[ReportAdLine]:
        """The ad lines of all campaigns, indexed by ad line key."""
        return [ad_line for campaign in self.campaigns for ad_line in campaign.ad_lines]

    @cached_property
    def campaign_indices(self) -> NDArray[np.int64]:
        """The index in `campaigns` of each ad line's campaign, indexed by ad line key."""
        ad_line_counts = [len(campaign.ad_lines) for campaign in self.campaigns]
        return np.arange(len(ad_line_counts)).repeat(ad_line_counts)

    def compute_totals(self) -> ReportTotals:
        """Return the report's counts, total spend and total reward."""
        return ReportTotals.from_observations(
            len(self.campaigns), len(self.ad_lines), self.observations, self.read_summary
        )
