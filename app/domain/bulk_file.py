"""Exported files, and the edits that a bulk file makes when it is uploaded to an ad platform."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, get_args

from app.domain.errors import InvalidInputError
from app.domain.schema import Money, ResponseSchema

UploadFormat = Literal["google", "microsoft"]
FileFormat = Literal["csv", "google", "microsoft"]
OutputFormat = Literal["json", "csv", "google", "microsoft"]
StatusChange = Literal["on", "off"]


@dataclass(frozen=True)
class NamedAdLine(ResponseSchema):
    """A reference to an ad line."""

    campaign_id: str
    """The campaign's id."""
    ad_line_id: str
    """The ad line's id."""
    name: str | None
    """The ad line's name."""

    @property
    def label(self) -> str:
        is_named = self.name not in (None, self.ad_line_id)
        return f"{self.name} ({self.ad_line_id})" if is_named else self.ad_line_id


@dataclass(frozen=True)
class LineEdit(NamedAdLine):
    """The change that a bulk file makes to one ad line."""

    budget: Money | None
    """The daily budget that the file sets. Null if the budget is unchanged."""
    switch: StatusChange | None
    """`off` if the file pauses the ad line, and `on` if it resumes it. Null if it does neither."""


@dataclass(frozen=True)
class LeftOut(NamedAdLine):
    """An ad line whose budget the bulk file cannot set."""

    budget: Money
    """The recommended budget, which you need to set manually."""
    previous_budget: Money | None
    """The budget that stays in effect until you change it."""
    reason: str
    """Why the file cannot set the budget."""

    @property
    def excess_budget(self) -> Decimal:
        """The daily budget that this ad line keeps although the file gives it to other ad lines."""
        return max((self.previous_budget or 0) - self.budget, Decimal(0))


@dataclass(frozen=True)
class BulkEdits(ResponseSchema):
    """The changes that a bulk file makes."""

    platform: str
    """The ad platform that the file is for."""
    edits: tuple[LineEdit, ...]
    """The ad lines that the file changes."""
    left_out: tuple[LeftOut, ...]
    """The ad lines whose budgets you need to set manually."""


@dataclass(frozen=True)
class ExportFile:
    """The contents of an exported file, with its metadata."""

    data: bytes
    platform: str | None = None  # the platform that accepts the file; None for a plain CSV table
    left_out: tuple[LeftOut, ...] = ()
    is_workbook: bool = False
    note: str | None = None  # why the file has no rows


def validate_account_option(account: str | None, output_format: OutputFormat | None) -> None:
    """Raise `InvalidInputError` if `account` is set and `output_format` is not an upload format."""
    if account is not None and output_format not in get_args(UploadFormat):
        raise InvalidInputError(
            "account applies only to format google or microsoft. Leave it out.", "account"
        )
