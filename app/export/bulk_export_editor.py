"""Editing of the user's bulk export, in which only budgets and statuses are changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from app.domain import platforms
from app.domain.allocation import Allocation
from app.domain.bulk_file import BulkEdits, ExportFile, LeftOut, LineEdit, StatusChange
from app.domain.errors import InvalidInputError
from app.domain.origin import Origin
from app.export import cell_editor
from app.export.bulk_export_reader import (
    BulkExport,
    BulkExportEntity,
    BulkExportTable,
    build_budget_column,
)
from app.export.cell_editor import CellEdits
from app.export.instructions import BudgetInstruction, ExportableAllocation
from app.export.layouts import CURRENCY_COLUMNS, ColumnNames
from app.ingest.formats.currencies import parse_currency_candidates
from app.ingest.formats.sheets import TextSource, WorksheetSource
from app.ingest.rows.cells import normalize_text
from app.ingest.vocabulary import matches_role

MAX_AD_LINES_IN_ERROR = 5


class _UneditableAdLineError(Exception):
    """An ad line cannot be edited in the bulk export. The message is the reason shown to users."""


@dataclass(frozen=True)
class EditedBulkExport:
    """A bulk export and its pending edits, both per ad line and per cell."""

    export: BulkExport
    bulk_edits: BulkEdits
    cell_edits_by_table: dict[BulkExportTable, CellEdits]

    def to_file(self) -> ExportFile:
        """Return the original file with the cell edits applied."""
        data = self.export.data
        platform, left_out = self.bulk_edits.platform, self.bulk_edits.left_out
        table = self.export.tables[0]  # a text file has only one table
        if isinstance(table.sheet.source, TextSource):
            text_edits = {
                position: _format_cell_value(value, table)
                for position, value in self.cell_edits_by_table.get(table, {}).items()
            }
            edited_data = cell_editor.replace_csv_cells(data, table.sheet.source, text_edits)
            return ExportFile(edited_data, platform, left_out)
        edits_by_sheet = {
            table.sheet.source: cell_edits
            for table, cell_edits in self.cell_edits_by_table.items()
            if isinstance(table.sheet.source, WorksheetSource)
        }
        edited_data = cell_editor.replace_workbook_cells(data, edits_by_sheet)
        return ExportFile(edited_data, platform, left_out, is_workbook=True)


def edit_bulk_export(
    export: BulkExport, exportable: ExportableAllocation[Allocation]
) -> EditedBulkExport:
    """Return `export` with the edits that apply the allocation in `exportable`.

    An ad line that cannot be edited is listed in `left_out` with the reason. Raise
    `InvalidInputError` if `export` contains none of the campaign's ad lines.
    """
    platform = export.layout.platform
    instructions = [
        instruction
        for instruction in exportable.iter_instructions()
        if instruction.origin.platform in (platform, None)
    ]
    entity_matches = list(map(export.find_entities, instructions))
    if not any(entity_matches):
        raise _build_no_match_error(platform, instructions)
    match_counts = Counter(entity for entities in entity_matches for entity in entities)
    edits: list[LineEdit] = []
    left_out: list[LeftOut] = []
    cell_edits: dict[BulkExportTable, CellEdits] = defaultdict(dict)
    for instruction, entities in zip(instructions, entity_matches, strict=True):
        try:
            entity = _require_unique_entity(entities, match_counts)
            edit = _build_entity_edit(instruction, entity)
        except _UneditableAdLineError as error:
            left_out.append(instruction.to_left_out(str(error)))
            continue
        if edit.budget or edit.switch:
            edits.append(edit)
            cell_edits[entity.table] |= _build_cell_edits(edit, entity)
    return EditedBulkExport(export, BulkEdits(platform, tuple(edits), tuple(left_out)), cell_edits)


def _build_no_match_error(
    platform: str, instructions: Sequence[BudgetInstruction]
) -> InvalidInputError:
    platform_name = platforms.PLATFORM_DISPLAY_NAMES[platform]
    if not instructions:
        return InvalidInputError(
            f"The file is from {platform_name}, where the campaign has no ad lines. Import its "
            "daily report into the campaign first.",
            "file",
        )
    labels = ", ".join(
        repr(instruction.ad_line.label) for instruction in instructions[:MAX_AD_LINES_IN_ERROR]
    )
    return InvalidInputError(
        f"The file is from {platform_name}, and has none of the campaign's ad lines, such as "
        f"{labels}. Export the account that contains them, and import a report that has their ids.",
        "file",
    )


def _require_unique_entity(
    entities: Sequence[BulkExportEntity], match_counts: Counter[BulkExportEntity]
) -> BulkExportEntity:
    """Return the only entity in `entities`, provided that no other ad line matches it."""
    if not entities:
        raise _UneditableAdLineError("The file has no row for it.")
    if len(entities) > 1 or match_counts[entities[0]] > 1:
        raise _UneditableAdLineError(
            "Another ad line or row has the same name. Export the report and this file with ids."
        )
    return entities[0]


def _build_entity_edit(instruction: BudgetInstruction, entity: BulkExportEntity) -> LineEdit:
    """Return the edit that applies `instruction` to `entity`, or raise `_UneditableAdLineError`."""
    budget_level, platform = entity.budget_level, entity.table.layout.platform
    budget = instruction.compute_platform_budget(Origin(platform, level=budget_level.level))
    statuses = entity.get_nonempty_cells(budget_level.status_columns).values()
    is_off = _has_cell_with_role(statuses, "paused") or _has_cell_with_role(statuses, "removed")
    if budget is None and is_off:
        return instruction.build_edit(None, None)
    if _has_cell_with_role(statuses, "removed"):
        raise _UneditableAdLineError("It is archived or ended in the file.")
    current_budgets = _parse_daily_budgets(entity)
    _check_currency(entity, instruction.campaign.currency)
    if budget is None and entity.table.header.find_column(budget_level.status_columns) is None:
        raise _UneditableAdLineError(
            f"It must be paused, but the file has no column {budget_level.status_columns[0]!r}."
        )
    if budget is None:
        return instruction.build_edit(None, "off")
    is_parent_paused = _has_cell_with_role(
        entity.get_nonempty_cells(budget_level.parent_status_columns).values(), "paused"
    )
    if is_parent_paused or (is_off and not instruction.can_resume):
        raise _UneditableAdLineError(
            "Somebody has paused it or its campaign on the platform. Enable it there, or pause it "
            "here too."
        )
    switch: StatusChange | None = "on" if is_off else None
    return instruction.build_edit(None if current_budgets == {float(budget)} else budget, switch)


def _has_cell_with_role(cells: Iterable[str], role: str) -> bool:
    return any(matches_role(cell, role) for cell in cells)


def _check_currency(entity: BulkExportEntity, currency: str) -> None:
    for cell in entity.get_nonempty_cells(CURRENCY_COLUMNS).values():
        candidates = parse_currency_candidates(normalize_text(cell))
        if candidates and currency not in candidates:
            raise _UneditableAdLineError(
                f"It is in {candidates[0]} in the file, but the campaign is in {currency}."
            )


def _parse_daily_budgets(entity: BulkExportEntity) -> set[float]:
    """Return the distinct positive daily budgets in the rows of `entity`.

    Raise `_UneditableAdLineError` if there are none, or if it has a lifetime or shared budget.
    """
    budget_cells = entity.get_nonempty_cells(entity.budget_level.budget_columns)
    amounts = build_budget_column(budget_cells).parse_values(entity.table.decimal_mark)
    budgets = {amount for amount in amounts.tolist() if amount > 0}
    is_lifetime = _has_cell_with_role(
        entity.get_nonempty_cells(entity.budget_level.budget_type_columns).values(), "lifetime"
    )
    budget_name_cells = entity.get_nonempty_cells(entity.budget_level.shared_budget_columns)
    shared_budget_names = set(map(normalize_text, budget_name_cells.values())) - {entity.name}
    if is_lifetime or shared_budget_names or not budgets:
        raise _UneditableAdLineError("It has no daily budget of its own in the file.")
    return budgets


def _build_cell_edits(edit: LineEdit, entity: BulkExportEntity) -> CellEdits:
    """Return the cell values that apply `edit` to `entity`.

    A value is written to each of the entity's rows where its column is not blank. If the column is
    blank in all of them, it is written to the rows that have a budget.
    """
    layout, budget_level = entity.table.layout, entity.budget_level
    budget_row_indices = list(entity.get_nonempty_cells(budget_level.budget_columns))
    value_by_column: dict[ColumnNames, str | Decimal | None] = {
        budget_level.budget_columns: edit.budget,
        budget_level.status_columns: edit.switch and layout.status_by_switch[edit.switch],
        **{(column_name,): value for column_name, value in layout.changed_row_values.items()},
    }
    cell_edits: CellEdits = {}
    for column_names, value in value_by_column.items():
        column_index = entity.table.header.find_column(column_names)
        if value is not None and column_index is not None:
            cell_edits |= {
                (row_index, column_index): value
                for row_index in entity.get_nonempty_cells(column_names) or budget_row_indices
            }
    return cell_edits


def _format_cell_value(value: str | Decimal, table: BulkExportTable) -> str:
    return value if isinstance(value, str) else f"{value:f}".replace(".", table.decimal_mark)
