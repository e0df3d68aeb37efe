"""Aggregation of rows into one observation per ad line and day.

It also checks for rows that must not be summed: duplicates, subtotals and mixed kinds of result.
"""

import datetime as dt
from typing import NamedTuple

import numpy as np

from app.domain import input_limits
from app.domain.errors import InvalidInputError
from app.domain.observations import ObservationBatch
from app.ingest.columns.layout import ColumnLayout
from app.ingest.rows.amounts import AmountArray
from app.ingest.rows.categorical import CodeArray, RowMask, compute_group_keys, factorize_values
from app.ingest.rows.table import ReportTable
from app.ingest.vocabulary import is_total_label

SUM_DECIMALS = 9  # sums are rounded so that 0.1 + 0.2 is 0.3, whatever the order of the rows
DUPLICATE_DAY_THRESHOLD_FRACTION = 0.8  # of a day's rows
# This many days without repeated keys show that the file normally has one row per key.
MIN_DUPLICATE_FREE_DAYS = 3
MAX_LISTED_RESULT_KINDS = 3


class AggregatedRows(NamedTuple):
    """The result of `aggregate_observations`."""

    observations: ObservationBatch  # sorted by ad line key, then date
    latest_row_indices: CodeArray  # the table row with the latest date, by ad line key
    duplicate_count: int  # the number of rows dropped as exact duplicates


def aggregate_observations(
    table: ReportTable, layout: ColumnLayout, ad_line_keys: CodeArray, budgets: AmountArray
) -> AggregatedRows:
    """Sum the rows of `table` by ad line and day, counting exact duplicates once.

    `ad_line_keys` and `budgets` have one element per row.
    """
    observation_keys = compute_group_keys(ad_line_keys, table.date_ordinal)
    sort_order = np.argsort(observation_keys, kind="stable")
    latest_row_indices = sort_order[np.append(np.diff(ad_line_keys[sort_order]) > 0, True)]
    row_indices = sort_order
    if not np.diff(observation_keys[sort_order]).all():
        _check_no_subtotals(table, layout, observation_keys)
        row_indices = sort_order[~_find_duplicate_rows(table, layout, observation_keys)[sort_order]]

    group_starts = np.flatnonzero(np.append(True, np.diff(observation_keys[row_indices]) > 0))
    has_several_rows = np.diff(group_starts, append=len(row_indices)) > 1
    sums = (
        np.add.reduceat(column[row_indices], group_starts) for column in (table.reward, table.spend)
    )
    reward, spend = (np.where(has_several_rows, total.round(SUM_DECIMALS), total) for total in sums)
    if max(np.abs(reward).max(), spend.max()) > input_limits.MAX_NUMBER:
        message = "One ad line's rows for one day add up to more than 10^15. Check the units."
        raise InvalidInputError(message, "file")
    observations = ObservationBatch.from_columns(
        ad_line_key=ad_line_keys[row_indices[group_starts]],
        date_ordinal=table.date_ordinal[row_indices[group_starts]],
        reward=reward,
        spend=spend,
        # Each row of a group repeats the ad line's budget, so it is never summed.
        budget=np.fmax.reduceat(budgets[row_indices], group_starts),
        clicks=np.add.reduceat(table.clicks[row_indices], group_starts).round(SUM_DECIMALS),
    )
    return AggregatedRows(
        observations, latest_row_indices, duplicate_count=len(table) - len(row_indices)
    )


def check_single_result_kind(table: ReportTable) -> None:
    """Raise `InvalidInputError` if the reward column mixes kinds, such as leads and purchases."""
    column = table.get_text_column("result_kind")
    kinds = list(filter(None, column.take_values(column.find_first_rows())))
    if len(kinds) > 1:
        raise InvalidInputError(
            "The file has results of several kinds "
            f"({', '.join(kinds[:MAX_LISTED_RESULT_KINDS])}). "
            "Name another column with reward_column.",
            "reward_column",
        )


def check_no_repeated_spend(table: ReportTable, layout: ColumnLayout) -> None:
    """Raise `InvalidInputError` if a breakdown by action type repeats the spend on each row."""
    action_indices = set(layout.header.iter_columns_by_role("action_breakdown"))
    for column_index in action_indices & table.descriptive_columns.keys():
        level_codes = (
            table.get_label_column(level).codes for level in layout.levels.present_levels
        )
        spend_keys = compute_group_keys(
            table.date_ordinal, factorize_values(table.spend), *level_codes
        )
        if _mask_repeated_keys(spend_keys, table.spend > 0).any():
            raise InvalidInputError(
                f"The spend is repeated for each {layout.header.column_names[column_index]!r}, "
                "and would count several times. Keep only the rows for one value of that column.",
                "file",
            )


def _find_duplicate_rows(
    table: ReportTable, layout: ColumnLayout, observation_keys: CodeArray
) -> RowMask:
    """Return a mask of the rows that exactly repeat an earlier row, as in overlapping exports.

    A row's key is all of its cells except the amounts. If rows with the same key differ in their
    amounts, the report has a hidden breakdown, so no row is masked and all are summed. If that
    pattern indicates overlapping exports instead, raise `InvalidInputError`.
    """
    level_columns = [table.get_label_column(level) for level in layout.levels.present_levels]
    key_columns = [
        *level_columns,
        *table.descriptive_columns.values(),
        *table.breakdown_columns,
        table.get_text_column("date"),
    ]
    row_keys = compute_group_keys(
        observation_keys,
        table.get_text_column("budget_type").codes,
        *(column.codes for column in key_columns),
    )
    is_nonzero = (table.spend > 0) | (table.reward != 0)
    has_repeated_key = _mask_repeated_keys(row_keys, is_nonzero)
    if not has_repeated_key.any():
        return has_repeated_key
    spend_keys = compute_group_keys(row_keys, factorize_values(table.spend))
    full_keys = compute_group_keys(spend_keys, factorize_values(table.reward))
    is_duplicate = is_nonzero & _mask_later_occurrences(full_keys)
    if not _mask_repeated_keys(row_keys, is_nonzero & ~is_duplicate).any():
        return is_duplicate
    _check_no_duplicate_days(
        table, is_nonzero, has_repeated_key, _mask_repeated_keys(spend_keys, table.spend > 0)
    )
    return np.zeros(len(table), bool)


def _mask_repeated_keys(keys: CodeArray, is_included: RowMask) -> RowMask:
    """Return a mask of the included rows that share their key with another included row."""
    groups = factorize_values(keys)
    return is_included & (np.bincount(groups, is_included)[groups] > 1)


def _mask_later_occurrences(keys: CodeArray) -> RowMask:
    """Return a mask of all rows except the first with each key."""
    is_later = np.ones(len(keys), bool)
    is_later[np.unique(keys, return_index=True)[1]] = False
    return is_later


def _check_no_duplicate_days(
    table: ReportTable, is_nonzero: RowMask, has_repeated_key: RowMask, has_repeated_spend: RowMask
) -> None:
    """Raise `InvalidInputError` if a whole day appears twice, with different amounts.

    Such a day has mostly rows that repeat both key and spend (`has_repeated_spend`), or mostly
    repeated keys while several other days have none.
    """
    day_indices = table.date_ordinal - table.date_ordinal.min()
    row_counts = np.bincount(day_indices, is_nonzero)
    repeated_counts = np.bincount(day_indices, has_repeated_key)
    spend_row_counts = np.bincount(day_indices, table.spend > 0)
    is_spend_duplicated = (
        np.bincount(day_indices, has_repeated_spend)
        > DUPLICATE_DAY_THRESHOLD_FRACTION * spend_row_counts
    )
    duplicate_free_day_count = ((row_counts > 0) & (repeated_counts == 0)).sum()
    has_enough_rows = row_counts >= 4  # at least two keys, each twice
    is_key_duplicated = (
        (repeated_counts > DUPLICATE_DAY_THRESHOLD_FRACTION * row_counts)
        & has_enough_rows
        & (duplicate_free_day_count >= MIN_DUPLICATE_FREE_DAYS)
    )
    if (is_spend_duplicated | is_key_duplicated).any():
        date = dt.date.fromordinal(
            table.date_ordinal.min() + (is_spend_duplicated | is_key_duplicated).argmax()
        )
        raise InvalidInputError(
            f"The rows for {date} appear twice, and the two sets differ, as when overlapping "
            "exports are joined. Import the exports one by one, the newest last.",
            "file",
        )


def _check_no_subtotals(
    table: ReportTable, layout: ColumnLayout, observation_keys: CodeArray
) -> None:
    """Raise `InvalidInputError` if an ad line's day has both a "Total" row and detail rows."""
    for column_index, column in table.descriptive_columns.items():
        is_total = column.compute_mask(is_total_label)
        if not is_total.any():
            continue
        groups = factorize_values(observation_keys)
        is_subtotal = is_total & (np.bincount(groups, ~is_total)[groups] > 0)
        if is_subtotal.any():
            raise InvalidInputError(
                f"Line {table.line_numbers[is_subtotal.argmax()]}, column "
                f"{layout.header.column_names[column_index]!r}: a total appears with the rows that "
                "it sums. Export the report without subtotals.",
                "file",
            )
