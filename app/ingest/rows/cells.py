"""Collection of a report's raw cells by column, without empty rows, footers and period totals."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from app.domain import input_limits
from app.domain.errors import InputTooLargeError, InvalidInputError
from app.ingest.columns.header import ReportHeader
from app.ingest.columns.layout import ColumnLayout, is_budget_role
from app.ingest.formats.dates import matches_date_format
from app.ingest.formats.numbers import is_number, is_numeric_or_date_column
from app.ingest.formats.sheets import NATIVE_NUMBER_PREFIX, ProgressCallback
from app.ingest.rows.categorical import CategoricalColumn
from app.ingest.vocabulary import BLANK_CELLS, is_total_label, matches_role, to_lookup_key

# Small enough that the live row lists never trigger a garbage collection, which would traverse
# every cell collected so far.
CHUNK_ROW_COUNT = 250
MAX_MULTILINE_CELL_LENGTH = 60
MAX_FOOTNOTE_CELLS = 2
_METRIC_ROLES = ("spend", "reward", "clicks")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f\ufeff\u200b]")


class TextColumnBuilder:
    """Accumulates a text column in chunks, storing each distinct cell once."""

    def __init__(self) -> None:
        self._code_by_cell: dict[str, int] = {}
        self._code_chunks: list[NDArray[np.int32]] = []

    def extend(self, cells: Sequence[str]) -> None:
        """Append `cells` to the column."""
        for cell in dict.fromkeys(cells):
            self._code_by_cell.setdefault(cell, len(self._code_by_cell))
        self._code_chunks.append(
            np.fromiter(map(self._code_by_cell.__getitem__, cells), np.int32, len(cells))
        )

    @property
    def distinct_count(self) -> int:
        return len(self._code_by_cell)

    def to_categorical(self) -> CategoricalColumn:
        """Return the column, with `normalize_text` applied to its cells."""
        return CategoricalColumn(
            list(self._code_by_cell), np.concatenate(self._code_chunks)
        ).map_categories(normalize_text)

    def collect_raw_spellings(self) -> dict[str, str]:
        """Return the original spelling of each cell that normalization changes, by normalized text.

        The platform may know the entity by exactly that spelling. Cells with control characters or
        Excel quoting are left out, since those come from the export.
        """
        raw_cells = (
            cell.strip()
            for cell in self._code_by_cell
            if not _CONTROL_CHARACTER_PATTERN.search(cell)
        )
        raw_by_text = {normalize_text(raw): raw for raw in raw_cells if not raw.startswith('="')}
        return {text: raw for text, raw in raw_by_text.items() if text != raw}


@dataclass
class RawColumns:
    """The unparsed cells of a report's data rows, for the columns that are used."""

    text_columns: dict[str, TextColumnBuilder]  # by role
    number_columns: dict[int, list[str]]  # by column index, as are the next two
    descriptive_columns: dict[int, TextColumnBuilder]
    breakdown_columns: dict[int, TextColumnBuilder]
    line_numbers: list[int] = field(default_factory=list)  # of each row in the file, from 1
    skip_count_by_reason: Counter[str] = field(default_factory=Counter)


def normalize_text(text: str) -> str:
    """Return `text` without invisible differences: Unicode form, spacing and control characters.

    Also remove Excel quoting, and return "" for placeholders such as "--".
    """
    text = unicodedata.normalize("NFC", " ".join(_CONTROL_CHARACTER_PATTERN.sub(" ", text).split()))
    # Exports write ids as ="123" or [123], so that Excel does not round them.
    match = re.fullmatch(r'="(.*)"|\[(\d+)\]', text)
    text = (match[1] or match[2] or "") if match else text
    return "" if text in BLANK_CELLS else text


def read_raw_columns(
    layout: ColumnLayout, date_format: str | None, progress: ProgressCallback
) -> RawColumns:
    """Return the cells of the data rows below the header, with counts of the skipped rows.

    Raise `InvalidInputError` if a row is malformed or there are no data rows.
    """
    raw_columns, column_count = _create_empty_columns(layout), len(layout.header.column_names)
    is_date = cache(lambda text: matches_date_format(text, date_format))
    is_summary_row = _build_summary_row_predicate(layout)
    date_index = layout.index_by_role["date"]
    header_line_number = len(layout.header.title_rows) + 1
    rows = islice(layout.header.sheet.iter_rows(progress), header_line_number, None)
    row_count = 0
    while chunk := list(islice(rows, CHUNK_ROW_COUNT)):
        first_line_number = header_line_number + row_count + 1
        line_numbers: Sequence[int] = range(first_line_number, first_line_number + len(chunk))
        row_count += len(chunk)
        if row_count > input_limits.MAX_FILE_ROWS:
            message = (
                f"The file has more than {input_limits.MAX_FILE_ROWS:,} rows. Split it by dates."
            )
            raise InputTooLargeError(message, "file")
        # Only a chunk with an irregular row is checked row by row.
        is_regular = all(len(row) == column_count and is_date(row[date_index]) for row in chunk)
        if not is_regular or any(map(is_summary_row, chunk)):
            row_by_line_number = {}
            for line_number, row in zip(line_numbers, chunk, strict=True):
                has_date = len(row) > date_index and is_date(row[date_index])
                reason = _find_skip_reason(
                    row, line_number, layout, has_date=has_date, is_summary=is_summary_row(row)
                )
                if reason:
                    raw_columns.skip_count_by_reason[reason] += 1
                else:
                    row_by_line_number[line_number] = (row + [""] * column_count)[:column_count]
            line_numbers, chunk = list(row_by_line_number), list(row_by_line_number.values())
        if chunk:
            _append_rows(raw_columns, layout, list(zip(*chunk, strict=True)), line_numbers)
    if not raw_columns.line_numbers:
        raise InvalidInputError(
            "The report has no rows. Export it again for dates on which the ads ran.", "file"
        )
    return raw_columns


def _create_empty_columns(layout: ColumnLayout) -> RawColumns:
    index_by_role = layout.index_by_role
    text_roles = [
        role for role in index_by_role if role not in _METRIC_ROLES and not is_budget_role(role)
    ]
    number_indices = [index for role, index in index_by_role.items() if role not in text_roles]
    number_indices += [
        *layout.find_duplicate_columns("spend"),
        *layout.find_duplicate_columns("reward"),
        *layout.find_alternative_columns("spend"),
        *layout.find_alternative_columns("reward"),
    ]
    number_indices += [
        index
        for channel in layout.channels
        for index in (channel.spend_index, channel.reward_index)
    ]
    return RawColumns(
        text_columns={role: TextColumnBuilder() for role in text_roles},
        number_columns={index: [] for index in number_indices},
        descriptive_columns={index: TextColumnBuilder() for index in layout.descriptive_indices},
        breakdown_columns={
            index: TextColumnBuilder()
            for index in layout.breakdown_indices
            if index not in index_by_role.values()
        },
    )


def _append_rows(
    raw_columns: RawColumns,
    layout: ColumnLayout,
    chunk_columns: list[tuple[str, ...]],
    line_numbers: Sequence[int],
) -> None:
    """Append a transposed chunk of rows to `raw_columns`.

    Drop a descriptive column if its first chunk is numeric, if it has too many distinct values,
    or if it is beyond the limit on attributes.
    """
    for role, builder in raw_columns.text_columns.items():
        builder.extend(chunk_columns[layout.index_by_role[role]])
    for index, cells in raw_columns.number_columns.items():
        cells.extend(chunk_columns[index])
    for index, builder in raw_columns.breakdown_columns.items():
        builder.extend(chunk_columns[index])
    for index, builder in list(raw_columns.descriptive_columns.items()):
        is_metric = not raw_columns.line_numbers and is_numeric_or_date_column(chunk_columns[index])
        if is_metric or builder.distinct_count > input_limits.MAX_FILE_AD_LINES:
            del raw_columns.descriptive_columns[index]
        else:
            builder.extend(chunk_columns[index])
    if not raw_columns.line_numbers:
        raw_columns.descriptive_columns = dict(
            islice(raw_columns.descriptive_columns.items(), input_limits.MAX_ATTRIBUTES)
        )
    raw_columns.line_numbers.extend(line_numbers)


def _find_skip_reason(
    row: list[str], line_number: int, layout: ColumnLayout, *, has_date: bool, is_summary: bool
) -> str | None:
    """Return the reason to skip `row`, or None if it is a data row.

    Raise `InvalidInputError` for an invalid row that might hold data, so that none is lost.
    """
    nonempty_cells = [cell.strip() for cell in row if cell.strip()]
    if not nonempty_cells:
        return "empty"
    if any(cell.count("\n") > 1 and len(cell) > MAX_MULTILINE_CELL_LENGTH for cell in row):
        message = f"Line {line_number} opens a quote that runs into the lines after it. Close it."
        raise InvalidInputError(message, "file")
    if is_summary:
        return "total"
    is_footnote = nonempty_cells[0].endswith(":") and len(nonempty_cells) <= MAX_FOOTNOTE_CELLS
    if has_date and not is_footnote:
        _check_row_width(row, line_number, layout)
        return None
    index_by_role = layout.index_by_role
    cell_by_role = {
        role: normalize_text(row[index]) if index < len(row) else ""
        for role, index in index_by_role.items()
    }
    if _is_repeated_header(row, line_number, layout):
        return "repeated header"
    if is_footnote or not (is_number(cell_by_role["spend"]) or is_number(cell_by_role["reward"])):
        return "footer"
    ad_line_level = layout.levels.select_ad_line_level(layout.header.platform)
    ad_line_label = cell_by_role.get(ad_line_level) or cell_by_role.get(f"{ad_line_level}_id")
    covers_all_days = matches_role(cell_by_role["date"], "all") or is_total_label(
        cell_by_role["date"].rpartition(" ")[2]
    )
    is_unlabeled = not ad_line_label and not re.search(r"\d", cell_by_role["date"])
    if covers_all_days or is_unlabeled or any(map(is_total_label, nonempty_cells)):
        return "total"
    date_cell = cell_by_role["date"].lstrip(NATIVE_NUMBER_PREFIX)[:40]
    raise InvalidInputError(
        f"Line {line_number}, column {layout.get_column_name('date')!r}, holds {date_cell!r}, "
        "which is not one day's date. Correct the cell, or give date_format, such as %d/%m/%Y. "
        "If the rows are weeks or months, export the report by day.",
        "file",
    )


def _build_summary_row_predicate(layout: ColumnLayout) -> Callable[[list[str]], bool]:
    """Return a test for Meta's summary row, which spans the report's dates and names no entity."""
    index_by_role, levels = layout.index_by_role, layout.levels.present_levels
    if layout.header.platform != "meta" or "period_end" not in index_by_role or not levels:
        return lambda row: False
    start_index, end_index = index_by_role["date"], index_by_role["period_end"]
    column_count = len(layout.header.column_names)
    label_indices = [
        index for role, index in index_by_role.items() if role.removesuffix("_id") in levels
    ]
    return lambda row: (
        len(row) == column_count
        and row[start_index] != row[end_index]
        and not any(row[index].strip() for index in label_indices)
    )


def _is_repeated_header(row: list[str], line_number: int, layout: ColumnLayout) -> bool:
    """Return whether `row` repeats the header.

    Raise `InvalidInputError` for a different header, whose rows would go into the wrong columns.
    """
    cells = [cell.strip() for cell in row]
    if _to_lookup_keys(cells) == _to_lookup_keys(layout.header.column_names):
        return True
    if len(row) <= MAX_FOOTNOTE_CELLS or any(map(is_number, cells)):
        return False
    candidate = ReportHeader(layout.header.sheet, [], cells, [])
    if candidate.find_column("spend") is not None or layout.get_column_name("spend") in cells:
        raise InvalidInputError(
            f"Line {line_number} is a header whose columns differ from the first, as when exports "
            "are joined. Give each export as its own file.",
            "file",
        )
    return False


def _to_lookup_keys(column_names: list[str]) -> list[str]:
    return list(filter(None, map(to_lookup_key, column_names)))


def _check_row_width(row: list[str], line_number: int, layout: ColumnLayout) -> None:
    """Raise `InvalidInputError` if `row` lacks a used column or has text beyond the last one."""
    column_count = len(layout.header.column_names)
    channel_indices = (
        max(channel.spend_index, channel.reward_index) for channel in layout.channels
    )
    is_truncated = len(row) <= max([*layout.index_by_role.values(), *channel_indices])
    if is_truncated or any(cell.strip() for cell in row[column_count:]):
        raise InvalidInputError(
            f"Line {line_number} has {len(row)} cells, but the header has {column_count}. Check "
            "that it is complete, and that numbers and names holding the separator are in quotes.",
            "file",
        )
