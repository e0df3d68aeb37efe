"""Bulk uploads for Google Ads and Microsoft Advertising, where a blank cell changes nothing.

Names are written exactly as on the platform, even if a spreadsheet would evaluate one as a
formula, because Google creates a new campaign if a name differs.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.domain import platforms
from app.domain.allocation import BaseAllocation
from app.domain.bulk_file import ExportFile, LeftOut, LineEdit, UploadFormat
from app.domain.errors import InvalidInputError
from app.domain.origin import Origin, normalize_name, normalize_names, parse_numeric_account_id
from app.export.allocation_csv import encode_csv
from app.export.instructions import BudgetInstruction, ExportableAllocation
from app.export.layouts import STATUS_VALUES_BY_PLATFORM
from app.ingest.columns.levels import SHARED_BUDGET_LEVEL

MICROSOFT_HEADER = ("Type", "Id", "Parent Id", "Campaign", "Budget", "Status", "Name")
MICROSOFT_FORMAT_VERSION_ROW = ("Format Version", None, None, None, None, None, "6.0")


class BulkUploadRow(NamedTuple):
    """The edit for one ad line, and the origin that identifies it on the platform."""

    origin: Origin
    edit: LineEdit


@dataclass(frozen=True)
class BulkUpload:
    """The rows of one platform's bulk upload, and the changes that it has to omit."""

    platform: UploadFormat
    rows: Sequence[BulkUploadRow]
    left_out: tuple[LeftOut, ...]
    has_ad_lines: bool  # some ad line is on `platform`, whether or not its budget changes

    def to_file(self) -> ExportFile:
        """Return the upload as a CSV file.

        Raise `InvalidInputError` if every change is omitted, because an empty file would imply
        that nothing needs to change.
        """
        if self.left_out and not self.rows:
            first_omitted = self.left_out[0]
            raise InvalidInputError(
                "None of the changes can go into a file for "
                f"{platforms.PLATFORM_DISPLAY_NAMES[self.platform]}. "
                f"For {first_omitted.label!r}: {first_omitted.reason}",
                "format",
            )
        table = (
            _build_google_rows(self.rows)
            if self.platform == "google"
            else _build_microsoft_rows(self.rows)
        )
        return ExportFile(
            encode_csv(table), self.platform, self.left_out, note=self._explain_empty_file()
        )

    def _explain_empty_file(self) -> str | None:
        platform_name = platforms.PLATFORM_DISPLAY_NAMES[self.platform]
        if not self.has_ad_lines:
            return (
                f"No ad line is known to be on {platform_name}. Use a report exported from that "
                "platform, with its original column names."
            )
        return None if self.rows else f"Nothing changes on {platform_name}."


def build_bulk_upload[AllocationT: BaseAllocation](
    exportables: Iterable[ExportableAllocation[AllocationT]],
    platform: UploadFormat,
    account: str | None = None,
) -> BulkUpload:
    """Return the upload for the ad lines on `platform` whose budget changes.

    `account` is an account name, id or `source` label that limits the upload to one account.
    """
    instructions = [
        instruction
        for exportable in exportables
        for instruction in exportable.iter_instructions()
        if instruction.origin.platform == platform
    ]
    instructions = _filter_by_account(instructions, account) if account else instructions
    lookup_key_counts = Counter(
        _build_platform_lookup_key(instruction.origin)
        for instruction in instructions
        if instruction.ad_line.platform_status != "removed"
    )
    rows, left_out = [], []
    for instruction in filter(lambda instruction: instruction.is_change, instructions):
        is_duplicate = lookup_key_counts[_build_platform_lookup_key(instruction.origin)] > 1
        if skip_reason := _find_skip_reason(instruction.origin, is_duplicate=is_duplicate):
            left_out.append(instruction.to_left_out(skip_reason))
        else:
            rows.append(BulkUploadRow(instruction.origin, _build_upload_edit(instruction)))
    return BulkUpload(platform, rows, tuple(left_out), has_ad_lines=bool(instructions))


def _filter_by_account(
    instructions: Sequence[BudgetInstruction], account: str
) -> list[BudgetInstruction]:
    """Return the `instructions` for `account`, or raise `InvalidInputError` if there are none."""
    name, numeric_id = normalize_name(account), parse_numeric_account_id(account)

    def matches_account(origin: Origin) -> bool:
        names = normalize_names([origin.account_name, origin.account_id, origin.source])
        return name in names or (numeric_id is not None and origin.account.numeric_id == numeric_id)

    matches = [instruction for instruction in instructions if matches_account(instruction.origin)]
    if not matches:
        message = f"No ad line on that platform has the account {account!r}. Give its name or id."
        raise InvalidInputError(message, "account")
    return matches


def _get_numeric_platform_id(origin: Origin) -> str | None:
    return origin.platform_id if (origin.platform_id or "").isdecimal() else None


def _build_platform_lookup_key(origin: Origin) -> tuple[str | None, str]:
    """Return the level, and the id or else the name, by which the platform finds the ad line."""
    return origin.level, _get_numeric_platform_id(origin) or normalize_name(origin.name or "")


def _find_skip_reason(origin: Origin, *, is_duplicate: bool) -> str | None:
    """Return the reason why an upload cannot set this ad line's budget, or None if it can."""
    if origin.level == SHARED_BUDGET_LEVEL:
        return "It is a shared budget. Set it in the platform's shared library."
    if origin.level != "campaign":
        return (
            "It is not known to be a campaign on the platform, where only campaigns have budgets. "
            "Import the platform's campaign report."
        )
    if origin.has_lifetime_budget:
        return "It has a lifetime budget, and no daily one."
    if not _get_numeric_platform_id(origin) and (origin.platform == "microsoft" or not origin.name):
        return "Its id is not known. Import a report that has the column Campaign ID."
    if is_duplicate:
        return (
            "Another ad line has the same campaign id or name on the platform. Choose an account, "
            "import a report that has the column Campaign ID, or delete the other ad line."
        )
    return None


def _build_upload_edit(instruction: BudgetInstruction) -> LineEdit:
    budget = instruction.compute_platform_budget(instruction.origin)
    if budget is None:
        return instruction.build_edit(None, "off")
    return instruction.build_edit(budget, "on" if instruction.can_resume else None)


def _build_google_rows(rows: Sequence[BulkUploadRow]) -> Iterable[Sequence[object]]:
    columns: dict[str, list[object]] = {
        "Campaign": [origin.name for origin, _ in rows],
        "Budget": [edit.budget for _, edit in rows],
        "Campaign status": [
            edit.switch and STATUS_VALUES_BY_PLATFORM["google"][edit.switch] for _, edit in rows
        ],
    }
    optional_columns: dict[str, list[object]] = {
        "Campaign ID": [_get_numeric_platform_id(origin) for origin, _ in rows]
    }
    if len({origin.account for origin, _ in rows}) > 1:
        optional_columns["Account"] = [origin.account_name for origin, _ in rows]
        optional_columns["Customer ID"] = [origin.account_id for origin, _ in rows]
    columns |= {name: cells for name, cells in optional_columns.items() if any(cells)}
    return [list(columns), *zip(*columns.values(), strict=True)]


def _build_microsoft_rows(rows: Sequence[BulkUploadRow]) -> Iterable[Sequence[object]]:
    yield from (MICROSOFT_HEADER, MICROSOFT_FORMAT_VERSION_ROW)
    for origin, edit in rows:
        # Microsoft requires the numeric account id, not an account number such as X1234ABC.
        account_id = origin.account.numeric_id
        status = edit.switch and STATUS_VALUES_BY_PLATFORM["microsoft"][edit.switch]
        yield (
            "Campaign",
            _get_numeric_platform_id(origin),
            account_id,
            origin.name,
            edit.budget,
            status,
            None,
        )
