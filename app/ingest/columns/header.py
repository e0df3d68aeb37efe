"""Detection of a report's header row, and lookup of columns by name or role."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from app.domain import input_limits
from app.domain.errors import InputTooLargeError, InvalidInputError
from app.ingest import vocabulary
from app.ingest.formats.currencies import split_currency_suffix
from app.ingest.formats.sheets import Sheet
from app.ingest.options import ReadOptions
from app.ingest.vocabulary import BLANK_CELLS, to_lookup_key

MAX_HEADER_SEARCH_ROWS = 60
MAX_LISTED_COLUMNS = 40
MAX_QUOTED_NAME_LENGTH = 40


@dataclass(frozen=True)
class ReportHeader:
    """A header row, or a candidate for one, with the rows around it."""

    sheet: Sheet
    title_rows: list[str]  # the rows above the header, each joined into one string
    column_names: list[str]
    sample_rows: list[list[str]]  # the first rows below the header

    @cached_property
    def platform(self) -> str | None:
        """The platform detected from the column names, if any."""
        return vocabulary.detect_platform(self._name_variants)

    @cached_property
    def _name_variants(self) -> list[str]:
        """All column names, followed by the same names without their currency suffixes."""
        return [*self.column_names, *(split_currency_suffix(name)[0] for name in self.column_names)]

    @cached_property
    def _column_index_by_key(self) -> dict[str, int]:
        index_by_key: dict[str, int] = {}
        for variant_index, name in enumerate(self._name_variants):
            index_by_key.setdefault(to_lookup_key(name), variant_index % len(self.column_names))
        return index_by_key

    def get_column_key(self, column_index: int) -> str:
        """Return the lookup key of a column's name, without its currency suffix."""
        return to_lookup_key(split_currency_suffix(self.column_names[column_index])[0])

    def iter_columns_by_key(self, keys: Iterable[str]) -> Iterator[int]:
        """Yield the index of the first column that matches each of `keys`, if there is one."""
        return (self._column_index_by_key[key] for key in keys if key in self._column_index_by_key)

    def count_matching_columns(self, keys: frozenset[str]) -> int:
        """Return the number of columns whose lookup key is in `keys`."""
        return len({index for key, index in self._column_index_by_key.items() if key in keys})

    def iter_columns_by_role(self, *roles: str) -> Iterator[int]:
        """Yield the indices of the columns whose names match `roles`, best match first."""
        return self.iter_columns_by_key(
            key for role in roles for key in vocabulary.get_role_keys(role, self.platform)
        )

    def find_column(self, *roles: str) -> int | None:
        """Return the index of the column that best matches `roles`, or None."""
        return next(self.iter_columns_by_role(*roles), None)

    def find_option_column(self, options: ReadOptions, option_name: str) -> int | None:
        """Return the index of the column that an option names, or None if the option is not set.

        Raise `InvalidInputError` if there is no such column.
        """
        column_name: str | None = getattr(options, option_name)
        if not column_name:
            return None
        if column_name in self.column_names:
            return self.column_names.index(column_name)
        if to_lookup_key(column_name) not in self._column_index_by_key:
            message = (
                f"{option_name} is {column_name!r}, but there is no such column. "
                f"{self.describe_columns()}"
            )
            raise InvalidInputError(message, option_name)
        return self._column_index_by_key[to_lookup_key(column_name)]

    def sample_cells(self, column_index: int) -> list[str]:
        """Return a column's non-blank cells in `sample_rows`."""
        cells = (row[column_index].strip() for row in self.sample_rows if column_index < len(row))
        return [cell for cell in cells if cell not in BLANK_CELLS]

    def quote_column_names(self, column_indices: Iterable[int]) -> str:
        """Return the columns' names as a quoted, truncated list for a message."""
        names = filter(None, (self.column_names[index] for index in column_indices))
        return ", ".join(
            repr(name[:MAX_QUOTED_NAME_LENGTH]) for name in islice(names, MAX_LISTED_COLUMNS)
        )

    def describe_columns(self) -> str:
        """Return a sentence that lists the columns, for an error message."""
        return f"The columns are: {self.quote_column_names(range(len(self.column_names)))}."


def find_header(sheets: list[Sheet], options: ReadOptions) -> ReportHeader:
    """Return the row with the most known column names, among the first rows of all `sheets`."""
    option_columns = [
        value for name, value in vars(options).items() if name.endswith("_column") and value
    ]
    known_keys = vocabulary.get_header_keys().union(map(to_lookup_key, option_columns))

    def score_header(header: ReportHeader) -> tuple[int, bool, int]:
        """Break ties in favor of the first row with more than two non-empty cells."""
        name_count = sum(map(bool, header.column_names))
        return header.count_matching_columns(known_keys), name_count > 2, -len(header.title_rows)

    candidates = [header for sheet in sheets for header in _iter_header_candidates(sheet)]
    if not candidates:
        raise InvalidInputError("The file is empty. Export the report again.", "file")
    best_header = max(candidates, key=score_header)
    if len(best_header.column_names) > input_limits.MAX_FILE_COLUMNS:
        message = f"The file has more than {input_limits.MAX_FILE_COLUMNS} columns. Export fewer."
        raise InputTooLargeError(message, "file")
    is_in_several_sheets = any(
        header.column_names == best_header.column_names and header.sheet is not best_header.sheet
        for header in candidates
    )
    if is_in_several_sheets and best_header.sheet.format.startswith("xlsx"):
        message = "The workbook has several sheets of results. Save each as its own file."
        raise InvalidInputError(message, "file")
    return best_header


def _iter_header_candidates(sheet: Sheet) -> Iterator[ReportHeader]:
    """Yield a candidate header for each non-empty row at the top of `sheet`."""
    rows = _read_first_rows(sheet)
    joined_rows = [" ".join(row) for row in rows]
    for row_index, row in enumerate(rows):
        cells = [
            cell.strip()[: input_limits.MAX_TEXT_LENGTH]
            for cell in row[: input_limits.MAX_FILE_COLUMNS + 1]
        ]
        if any(cells):
            yield ReportHeader(sheet, joined_rows[:row_index], cells, rows[row_index + 1 :])


def _read_first_rows(sheet: Sheet) -> list[list[str]]:
    """Return up to `MAX_HEADER_SEARCH_ROWS` rows of `sheet`, stopping at a CSV error.

    An error may only mean that the separator is wrong, so it is raised only if the first row of
    the comma-separated candidate fails.
    """
    rows: list[list[str]] = []
    try:
        rows.extend(islice(sheet.iter_rows(lambda _: None), MAX_HEADER_SEARCH_ROWS))
    except InvalidInputError:
        if not rows and "commas" in sheet.format:
            raise
    return rows
