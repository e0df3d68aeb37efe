"""A report's data rows as typed columns, and the checks that each row covers a single day.

A wide table is unpivoted to one row per channel and day.
"""

import datetime as dt
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.domain.errors import InvalidInputError
from app.domain.observations import ObservationBatch
from app.ingest import vocabulary
from app.ingest.columns.layout import ColumnLayout
from app.ingest.columns.levels import GENERIC_AD_LINE_LEVEL
from app.ingest.formats.dates import extract_title_dates, parse_dates
from app.ingest.formats.sheets import ProgressCallback
from app.ingest.rows.amounts import AmountArray, ParsedAmounts, parse_amounts
from app.ingest.rows.categorical import CategoricalColumn, CodeArray, RowMask
from app.ingest.rows.cells import RawColumns, read_raw_columns

_PERIOD_TOTALS_HINT = "These are period totals: export the report again, split by day."


@dataclass(frozen=True)
class ReportTable:
    """A report's data rows, stored by column. Indexing with a mask or indices selects rows."""

    line_numbers: CodeArray  # of each row in the file, from 1
    date_ordinal: CodeArray
    spend: AmountArray
    reward: AmountArray
    clicks: AmountArray
    budgets_by_role: dict[str, AmountArray]
    has_campaign_budget: RowMask  # the row has a label such as "Using campaign budget"
    # By role. "platform" is always present, and is "" where the platform is unknown.
    text_columns: dict[str, CategoricalColumn]
    descriptive_columns: dict[int, CategoricalColumn]  # by column index
    breakdown_columns: list[CategoricalColumn]

    def __len__(self) -> int:
        return len(self.date_ordinal)

    def __getitem__(self, rows: NDArray[Any]) -> ReportTable:
        return ReportTable(
            line_numbers=self.line_numbers[rows],
            date_ordinal=self.date_ordinal[rows],
            spend=self.spend[rows],
            reward=self.reward[rows],
            clicks=self.clicks[rows],
            budgets_by_role={role: values[rows] for role, values in self.budgets_by_role.items()},
            has_campaign_budget=self.has_campaign_budget[rows],
            text_columns={role: column[rows] for role, column in self.text_columns.items()},
            descriptive_columns={
                index: column[rows] for index, column in self.descriptive_columns.items()
            },
            breakdown_columns=[column[rows] for column in self.breakdown_columns],
        )

    def get_text_column(self, role: str | None) -> CategoricalColumn:
        """Return the text column for `role`, or a column of "" if there is none."""
        return (
            self.text_columns[role]
            if role in self.text_columns
            else CategoricalColumn.from_constant("", len(self))
        )

    def get_label_column(self, level: str | None) -> CategoricalColumn:
        """Return the column that identifies the entities of `level`: ids if present, else names."""
        return self.get_text_column(f"{level}_id" if f"{level}_id" in self.text_columns else level)


class ParsedTable(NamedTuple):
    """A `ReportTable`, with the details of how it was parsed."""

    table: ReportTable
    amounts: ParsedAmounts
    date_format: str
    skip_count_by_reason: Counter[str]
    raw_names_by_level: dict[str, dict[str, str]]  # original spellings, by normalized name


def parse_table(layout: ColumnLayout, progress: ProgressCallback) -> ParsedTable:
    """Read the rows below the header, and parse their dates, amounts and text."""
    raw_columns = read_raw_columns(layout, layout.options.date_format, progress)
    ordinals, date_format = _parse_day_ordinals(raw_columns, layout, layout.options.date_format)
    amounts = parse_amounts(raw_columns, layout)
    text_columns = {
        role: builder.to_categorical() for role, builder in raw_columns.text_columns.items()
    }
    text_columns["platform"] = _build_platform_column(
        text_columns.get("platform"), layout, len(ordinals)
    )
    table = ReportTable(
        line_numbers=np.array(raw_columns.line_numbers),
        date_ordinal=ordinals,
        spend=amounts.spend,
        reward=amounts.reward,
        clicks=amounts.clicks,
        budgets_by_role=amounts.budgets_by_role,
        has_campaign_budget=_detect_campaign_budget_labels(raw_columns, layout, text_columns),
        text_columns=text_columns,
        descriptive_columns={
            index: builder.to_categorical()
            for index, builder in raw_columns.descriptive_columns.items()
        },
        breakdown_columns=[
            builder.to_categorical() for builder in raw_columns.breakdown_columns.values()
        ],
    )
    if layout.channels:
        table = _unpivot_channels(table, [channel.name for channel in layout.channels])
    named_levels = raw_columns.text_columns.keys() & set(vocabulary.ACCOUNT_LEVELS)
    raw_names = {
        level: raw_columns.text_columns[level].collect_raw_spellings() for level in named_levels
    }
    return ParsedTable(table, amounts, date_format, raw_columns.skip_count_by_reason, raw_names)


def check_start_date_column(layout: ColumnLayout, observations: ObservationBatch) -> None:
    """Raise `InvalidInputError` if the date column seems to hold each ad line's start date.

    That is the case for a column such as "Start date" with only one date per ad line, unless the
    title rows state exactly those dates.
    """
    if not layout.date_can_be_start_date:
        return
    if len(np.unique(observations.ad_line_key)) < len(observations):
        return
    if set(map(dt.date.fromordinal, observations.date_ordinal)) != set(
        extract_title_dates(layout.header.title_rows)
    ):
        raise InvalidInputError(
            f"Each ad line has one row, dated only by {layout.get_column_name('date')!r}, so these "
            "look like period totals. If that column is each row's day, name it with date_column; "
            "if not, export the report by day.",
            "date_column",
        )


def _build_platform_column(
    column: CategoricalColumn | None, layout: ColumnLayout, row_count: int
) -> CategoricalColumn:
    """Return each row's platform: from `column` if it names platforms, or else from the header."""
    if column is None or not _is_platform_column(column.categories, layout):
        return CategoricalColumn.from_constant(layout.header.platform or "", row_count)
    return column.map_categories(
        lambda value: vocabulary.find_platform_by_name(value) or value.lower()
    )


def _is_platform_column(values: list[str], layout: ColumnLayout) -> bool:
    """Return whether `values` are ad platforms, rather than devices, ad types or Meta's apps."""
    header = layout.header
    if set(map(vocabulary.find_platform_by_name, values)) - {None, header.platform}:
        return True
    is_named_platform = header.find_column("platform") is not None and header.platform is None
    return is_named_platform and not any(
        vocabulary.matches_role(value, "device") for value in values
    )


def _detect_campaign_budget_labels(
    raw_columns: RawColumns, layout: ColumnLayout, text_columns: dict[str, CategoricalColumn]
) -> RowMask:
    """Return which rows say "Using campaign budget", or similar, as their budget or budget type."""

    def is_campaign_budget_label(cell: str) -> bool:
        return len(cell) > 1 and vocabulary.matches_role(cell, "uses_campaign_budget")

    has_label = np.zeros(len(raw_columns.line_numbers), bool)
    if "budget_type" in text_columns:
        has_label |= text_columns["budget_type"].compute_mask(is_campaign_budget_label)
    if "ad_group_budget" in layout.index_by_role:
        budget_cells = raw_columns.number_columns[layout.index_by_role["ad_group_budget"]]
        labels = set(filter(is_campaign_budget_label, set(budget_cells)))
        has_label |= np.fromiter(map(labels.__contains__, budget_cells), bool, len(budget_cells))
    return has_label


def _unpivot_channels(wide_table: ReportTable, channel_names: list[str]) -> ReportTable:
    """Return a table with one row per channel and row of `wide_table`.

    The spend and reward of `wide_table` are already concatenated by channel. Channels with no
    spend and no reward are dropped, unless that applies to all of them.
    """
    row_count = len(wide_table)
    tiled_table = wide_table[np.tile(np.arange(row_count), len(channel_names))]
    channels = CategoricalColumn(channel_names, np.arange(len(channel_names)).repeat(row_count))
    platforms = channels.map_categories(lambda name: vocabulary.find_platform_by_name(name) or "")
    text_columns = tiled_table.text_columns | {
        GENERIC_AD_LINE_LEVEL: channels,
        "platform": platforms,
    }
    long_table = replace(
        tiled_table, spend=wide_table.spend, reward=wide_table.reward, text_columns=text_columns
    )
    is_active = np.bincount(channels.codes, long_table.spend + np.abs(long_table.reward)) > 0
    return long_table[is_active[channels.codes]] if is_active.any() else long_table


def _parse_day_ordinals(
    raw_columns: RawColumns, layout: ColumnLayout, date_format: str | None
) -> tuple[NDArray[np.int64], str]:
    """Return each row's date ordinal, and the name of the date format.

    Raise `InvalidInputError` if the rows cover periods longer than one day.
    """
    title_dates = extract_title_dates(layout.header.title_rows)
    date_columns = [
        raw_columns.text_columns[role].to_categorical()
        for role in ("date", "period_end")
        if role in raw_columns.text_columns
    ]
    line_number_by_cell = {
        text: raw_columns.line_numbers[row_index]
        for column in reversed(date_columns)
        for text, row_index in zip(column.categories, column.find_first_rows(), strict=True)
        if text
    }
    dates, format_name = parse_dates(
        line_number_by_cell, layout.get_column_name("date"), date_format, title_dates
    )

    def to_ordinals(column: CategoricalColumn) -> NDArray[np.int64]:
        ordinals = [dates[text].toordinal() if text else 0 for text in column.categories]
        return np.array(ordinals)[column.codes]

    starts, *ends = map(to_ordinals, date_columns)
    if ends and not _has_exclusive_end_dates(starts, ends[0], date_columns[1].categories):
        _check_single_day_periods(starts, ends[0], raw_columns.line_numbers)
    _check_daily_granularity([dt.date.fromordinal(day) for day in np.unique(starts)], title_dates)
    return starts, format_name


def _has_exclusive_end_dates(
    start_ordinals: NDArray[np.int64], end_ordinals: NDArray[np.int64], end_cells: list[str]
) -> bool:
    """Return whether every period ends at a timestamp on the day after it starts."""
    has_times = all(":" in cell for cell in end_cells)
    return has_times and bool((end_ordinals == start_ordinals + 1).all())


def _check_single_day_periods(
    start_ordinals: NDArray[np.int64], end_ordinals: NDArray[np.int64], line_numbers: list[int]
) -> None:
    """Raise `InvalidInputError` if any row's period does not end on the day that it starts."""
    is_multi_day = end_ordinals != start_ordinals
    if is_multi_day.any():
        row_index = is_multi_day.argmax()
        duration = (
            f"{end_ordinals[row_index] - start_ordinals[row_index] + 1} days"
            if end_ordinals[row_index] > start_ordinals[row_index]
            else "an open period"
        )
        raise InvalidInputError(
            f"The row on line {line_numbers[row_index]} covers {duration}. {_PERIOD_TOTALS_HINT}",
            "file",
        )


def _check_daily_granularity(dates: list[dt.date], title_dates: list[dt.date]) -> None:
    """Raise `InvalidInputError` if the sorted `dates` label weeks, months or the whole report."""
    if len(dates) == 1 and title_dates and dates[0] == min(title_dates) < max(title_dates):
        day_count = (max(title_dates) - min(title_dates)).days + 1
        raise InvalidInputError(
            f"The report covers {day_count} days, but every row is dated on the first. "
            f"{_PERIOD_TOTALS_HINT}",
            "file",
        )
    # The first period of a report is often partial, so its date may not fit the pattern.
    regular_dates = dates[1:] if len(dates) > 3 else dates
    if len(regular_dates) > 1 and len({date.weekday() for date in regular_dates}) == 1:
        raise InvalidInputError(f"The rows are whole weeks apart. {_PERIOD_TOTALS_HINT}", "file")
    are_month_starts = all(date.day == 1 for date in regular_dates)
    are_month_ends = all((date + dt.timedelta(1)).day == 1 for date in regular_dates)
    if len(regular_dates) > 1 and (are_month_starts or are_month_ends):
        raise InvalidInputError(f"The rows are whole months apart. {_PERIOD_TOTALS_HINT}", "file")
