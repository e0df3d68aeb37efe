"""Parsing of a platform's bulk export, and matching of its entities to ad lines."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from app.domain import input_limits
from app.domain.errors import InputTooLargeError, InvalidInputError
from app.domain.origin import Origin, PlatformAccount, normalize_name, normalize_names
from app.export.instructions import BudgetInstruction
from app.export.layouts import (
    ACCOUNT_ID_COLUMNS,
    ACCOUNT_NAME_COLUMNS,
    BudgetLevelColumns,
    BulkExportHeader,
    BulkExportLayout,
    ColumnNames,
)
from app.ingest.ad_lines.identities import ROUNDED_ID_PATTERN
from app.ingest.formats.numbers import NumberColumn
from app.ingest.formats.sheets import Sheet, TextSource, read_sheets
from app.ingest.options import DecimalMark
from app.ingest.rows.cells import normalize_text
from app.ingest.vocabulary import to_lookup_key

MAX_HEADER_SEARCH_ROWS = 20
# Matches a type prefix as in "c:123", and the leading "'" or trailing ".0" that spreadsheets add.
_ID_AFFIX_PATTERN = re.compile(r"^(?:[a-z]+:|')|\.0$")


@dataclass(frozen=True, eq=False)
class BulkExportTable:
    """One sheet of a bulk export, with its detected layout and its data rows."""

    sheet: Sheet
    layout: BulkExportLayout
    header: BulkExportHeader
    row_by_index: dict[int, list[str]]  # keyed by zero-based row index in the sheet

    def get_cell(self, row_index: int, column_index: int | None) -> str:
        """Return the cell's text, or "" if `column_index` is None or past the end of the row."""
        cells = self.row_by_index[row_index]
        return cells[column_index] if column_index is not None and column_index < len(cells) else ""

    @cached_property
    def decimal_mark(self) -> DecimalMark:
        """The decimal mark of the budget cells.

        If they do not show one, as with whole numbers, a semicolon separator implies a comma.
        """
        for budget_level in self.layout.budget_levels:
            column_index = self.header.find_column(budget_level.budget_columns)
            marks = build_budget_column(
                {index: self.get_cell(index, column_index) for index in self.row_by_index}
            ).valid_marks
            if len(marks) == 1:
                return min(marks)
        source = self.sheet.source
        return "," if isinstance(source, TextSource) and source.separator == ";" else "."


@dataclass(frozen=True, eq=False)
class BulkExportEntity:
    """A campaign, ad set or ad group in a bulk export. It may have one row for each of its ads."""

    table: BulkExportTable
    budget_level: BudgetLevelColumns
    platform_id: str
    name: str
    parent_name: str
    account: PlatformAccount
    row_indices: list[int] = field(default_factory=list)

    def get_nonempty_cells(self, column_names: ColumnNames) -> dict[int, str]:
        """Return this entity's nonblank cells in the column `column_names`, by row index."""
        column_index = self.table.header.find_column(column_names)
        cells = {index: self.table.get_cell(index, column_index) for index in self.row_indices}
        return {index: cell for index, cell in cells.items() if normalize_text(cell)}


@dataclass(frozen=True)
class BulkExport:
    """A parsed bulk export, with the original bytes of the file."""

    data: bytes
    tables: Sequence[BulkExportTable]  # all have the same layout

    @property
    def layout(self) -> BulkExportLayout:
        return self.tables[0].layout

    def find_entities(self, instruction: BudgetInstruction) -> list[BulkExportEntity]:
        """Return the entities that match the ad line of `instruction` by id, or else by name.

        Only an ad line whose platform is known may match by name.
        """
        origin = instruction.origin
        id_candidates = self._entities_by_id.get(origin.platform_id or instruction.ad_line.id, [])
        id_matches = [
            entity for entity in id_candidates if origin.level in (None, entity.budget_level.level)
        ]
        if id_matches or origin.platform is None or not origin.names:
            return id_matches
        name_candidates = self._entities_by_name.get(normalize_name(origin.names[-1]), [])
        return [entity for entity in name_candidates if _is_compatible_with_origin(entity, origin)]

    @cached_property
    def _entities(self) -> list[BulkExportEntity]:
        return [
            entity
            for table in self.tables
            for budget_level in self.layout.budget_levels
            for entity in _extract_entities(table, budget_level)
        ]

    @cached_property
    def _entities_by_id(self) -> dict[str, list[BulkExportEntity]]:
        return self._group_entities(lambda entity: entity.platform_id)

    @cached_property
    def _entities_by_name(self) -> dict[str, list[BulkExportEntity]]:
        return self._group_entities(lambda entity: normalize_name(entity.name))

    def _group_entities(
        self, get_key: Callable[[BulkExportEntity], str]
    ) -> dict[str, list[BulkExportEntity]]:
        entities_by_key = defaultdict(list)
        for entity in self._entities:
            entities_by_key[get_key(entity)].append(entity)
        return entities_by_key


def read_bulk_export(data: bytes) -> BulkExport:
    """Parse `data` as a bulk export, keeping the sheets that have the first detected layout.

    Raise `InputTooLargeError` if it is too large, or `InvalidInputError` if no layout is detected.
    """
    if len(data) > input_limits.MAX_BULK_FILE_BYTES:
        megabytes = input_limits.MAX_BULK_FILE_BYTES >> 20
        message = f"The file is larger than {megabytes} MB. Export it without ads or keywords."
        raise InputTooLargeError(message, "file")
    tables = list(filter(None, map(_parse_table, read_sheets(data))))
    if not tables:
        raise InvalidInputError(
            "The file is not a bulk export of Meta, Amazon, TikTok, Google Ads Editor or "
            "Microsoft: it has no column such as 'Ad Set Daily Budget', or it is a report by day. "
            "Export the campaigns' settings, with English headers.",
            "file",
        )
    return BulkExport(data, [table for table in tables if table.layout is tables[0].layout])


def build_budget_column(cell_by_row_index: dict[int, str]) -> NumberColumn:
    """Return the budget cells as a number column, with a blank appended so that it is not empty."""
    return NumberColumn(
        "budget",
        [*cell_by_row_index.values(), ""],
        np.array([*cell_by_row_index, 0]) + 1,
        is_optional=True,
    )


def _parse_table(sheet: Sheet) -> BulkExportTable | None:
    """Return `sheet` as a table, or None if none of its first rows is a known header."""
    rows = enumerate(sheet.iter_rows(lambda _: None))
    for _, cells in islice(rows, MAX_HEADER_SEARCH_ROWS):
        header = BulkExportHeader(cells)
        if layout := header.detect_layout():
            return BulkExportTable(sheet, layout, header, dict(rows))
    return None


def _extract_entities(
    table: BulkExportTable, budget_level: BudgetLevelColumns
) -> list[BulkExportEntity]:
    """Group the rows of `table` into entities, by id or else by name, parent and account."""
    find_column = table.header.find_column
    identity_columns = [
        find_column(budget_level.id_columns),
        find_column(budget_level.name_columns),
        find_column(budget_level.parent_name_columns),
    ]
    type_column = find_column(budget_level.entity_type_columns)
    account_id_column = find_column(ACCOUNT_ID_COLUMNS)
    account_name_column = find_column(ACCOUNT_NAME_COLUMNS)
    entity_by_key: dict[object, BulkExportEntity] = {}
    for row_index in table.row_by_index:
        if (
            budget_level.entity_type_columns
            and to_lookup_key(table.get_cell(row_index, type_column)) != "campaign"
        ):
            continue
        raw_id, name, parent_name = (
            normalize_text(table.get_cell(row_index, column)) for column in identity_columns
        )
        platform_id = _parse_platform_id(raw_id, row_index)
        if platform_id or name:
            account_name = normalize_text(table.get_cell(row_index, account_name_column))
            account = PlatformAccount(
                name=account_name, id=normalize_text(table.get_cell(row_index, account_id_column))
            )
            entity = BulkExportEntity(table, budget_level, platform_id, name, parent_name, account)
            key = platform_id or (name, parent_name, account)
            entity_by_key.setdefault(key, entity).row_indices.append(row_index)
    return list(entity_by_key.values())


def _parse_platform_id(raw_id: str, row_index: int) -> str:
    if ROUNDED_ID_PATTERN.fullmatch(raw_id):
        raise InvalidInputError(
            f"Row {row_index + 1} has the id {raw_id}: a spreadsheet has rounded it. Use the "
            "export as downloaded.",
            "file",
        )
    return _ID_AFFIX_PATTERN.sub("", raw_id)


def _is_compatible_with_origin(entity: BulkExportEntity, origin: Origin) -> bool:
    """Return whether `entity`, which matches `origin` by name but not by id, may be its ad line."""
    has_different_id = bool(entity.platform_id and origin.platform_id)
    parent_names = normalize_names(origin.parent_names)
    has_different_parent = (
        bool(entity.parent_name and parent_names)
        and normalize_name(entity.parent_name) not in parent_names
    )
    has_conflict = (
        has_different_id
        or has_different_parent
        or _is_different_account(entity.account, origin.account)
    )
    return entity.budget_level.level == origin.level and not has_conflict


def _is_different_account(exported: PlatformAccount, stored: PlatformAccount) -> bool:
    if exported.numeric_id and stored.numeric_id:
        return exported.numeric_id != stored.numeric_id
    return bool(exported.name and stored.name) and (
        normalize_names([exported.name]) != normalize_names([stored.name])
    )
