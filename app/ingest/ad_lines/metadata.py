"""Extraction of each ad line's attributes and status from a report's text columns."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from app.domain import input_limits
from app.domain.origin import Origin
from app.ingest import vocabulary
from app.ingest.ad_lines.identities import RowIdentities
from app.ingest.columns.header import ReportHeader
from app.ingest.columns.layout import ColumnLayout
from app.ingest.columns.levels import CUSTOM_AD_LINE_LEVEL, is_finer_level
from app.ingest.report import ReportedStatus
from app.ingest.rows.categorical import CategoricalColumn, CodeArray, RowMask
from app.ingest.rows.table import ReportTable

# If status columns disagree, the highest rank wins. Rank 0 means unknown.
_STATUSES_BY_RANK: tuple[ReportedStatus | None, ...] = (None, "active", "paused", "removed")
_PAUSED_RANK = _STATUSES_BY_RANK.index("paused")


def extract_attributes(
    table: ReportTable, header: ReportHeader, ad_line_keys: CodeArray, origins: Sequence[Origin]
) -> tuple[list[dict[str, str]], list[str]]:
    """Return the attributes indexed by ad line key, and the names of those taken from columns.

    A descriptive column is an attribute if its non-blank cells are constant within each ad line.
    `ad_line_keys` has one element per row.
    """
    attributes = [get_origin_attributes(origin) for origin in origins]
    attribute_names = []
    for column_index, column in table.descriptive_columns.items():
        has_value = column.compute_mask(bool)
        keys, codes = ad_line_keys[has_value], column.codes[has_value]
        code_by_key = np.full(len(origins), -1)
        code_by_key[keys] = codes
        if has_value.any() and (code_by_key[keys] == codes).all():
            name = _normalize_attribute_name(header.column_names[column_index])
            attribute_names.append(name)
            values = [value[: input_limits.MAX_TEXT_LENGTH] for value in column.categories]
            for key, code in enumerate(code_by_key.tolist()):
                if code >= 0:
                    attributes[key].setdefault(name, values[code])
    return [
        dict(islice(value_by_name.items(), input_limits.MAX_ATTRIBUTES))
        for value_by_name in attributes
    ], attribute_names


def get_origin_attributes(origin: Origin) -> dict[str, str]:
    """Return the "platform" and "account" attributes of `origin`, omitting unknown ones."""
    attributes = {"platform": origin.platform, "account": origin.account.display_name}
    return {name: value for name, value in attributes.items() if value}


def extract_statuses(
    table: ReportTable,
    layout: ColumnLayout,
    identities: RowIdentities,
    latest_row_indices: CodeArray,
) -> list[ReportedStatus | None]:
    """Return each ad line's status, or None if unknown, indexed by ad line key.

    Use the status that its latest row gives for the ad line or its parents. Without one, use its
    children's: it is paused if all of them are paused or removed.
    """
    levels, platform = layout.levels, layout.header.platform
    status_columns = [
        (level, table.text_columns.get(f"{level}_status")) for level in levels.present_levels
    ]
    status_columns.append((levels.present_levels[-1], table.text_columns.get("status")))
    ad_line_ranks, child_ranks = np.zeros((2, len(table)), np.int64)
    for level, column in status_columns:
        if column is not None:
            ranks = _parse_status_ranks(column, platform)
            is_child = _is_child_level(level, identities.level)
            ad_line_ranks = np.maximum(ad_line_ranks, np.where(is_child, 0, ranks))
            child_ranks = np.maximum(child_ranks, np.where(is_child, ranks, 0))

    min_child_ranks = np.full(len(latest_row_indices), len(_STATUSES_BY_RANK))
    np.minimum.at(min_child_ranks, identities.ad_line_key, child_ranks)
    latest_ranks = ad_line_ranks[latest_row_indices]
    # A report lists only the children that ran, so their removal implies no more than a pause.
    ranks = np.where(latest_ranks > 0, latest_ranks, np.minimum(min_child_ranks, _PAUSED_RANK))
    return [_STATUSES_BY_RANK[rank] for rank in ranks.tolist()]


def _normalize_attribute_name(column_name: str) -> str:
    name = " ".join(column_name.lower().split()).replace("\x00", "")
    return name[: input_limits.MAX_ID_LENGTH]


def _is_child_level(level: str, budget_levels: CategoricalColumn) -> RowMask:
    """Return a mask of the rows for which `level` is below the ad line's level.

    Every level counts as below a custom ad line level, such as a region.
    """
    return budget_levels.compute_mask(
        lambda budget_level: (
            is_finer_level(level, budget_level) or budget_level == CUSTOM_AD_LINE_LEVEL
        )
    )


def _parse_status_ranks(column: CategoricalColumn, platform: str | None) -> CodeArray:
    """Return the index in `_STATUSES_BY_RANK` of each row's status."""

    def parse_rank(cell: str) -> int:
        label, *_ = cell.split("(")  # drops a qualifier, as in "Eligible (Limited)"
        matches = (
            status
            for status in _STATUSES_BY_RANK
            if status and vocabulary.matches_role(label, status, platform)
        )
        return _STATUSES_BY_RANK.index(next(matches, None))

    return np.array(list(map(parse_rank, column.categories)))[column.codes]
