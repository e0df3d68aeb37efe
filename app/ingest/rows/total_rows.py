"""Detection of dated total and subtotal rows, which would otherwise be counted twice."""

import re
from collections.abc import Sequence

import numpy as np

from app.domain.errors import InvalidInputError
from app.ingest import vocabulary
from app.ingest.columns.layout import ColumnLayout
from app.ingest.rows.amounts import AmountArray
from app.ingest.rows.categorical import (
    CategoricalColumn,
    CodeArray,
    RowMask,
    compute_group_keys,
    factorize_values,
    sum_by_group,
)
from app.ingest.rows.table import ReportTable
from app.ingest.vocabulary import is_total_label

_SUBTOTAL_SUFFIX_PATTERN = re.compile(r" (sub)?total$", re.IGNORECASE)


def find_total_rows(table: ReportTable, layout: ColumnLayout) -> RowMask:
    """Return a mask of the rows that total other rows, or that have neither a name nor spend."""
    levels = layout.levels.present_levels
    name_columns = [
        table.get_text_column(level)
        if level in table.text_columns
        else table.get_label_column(level)
        for level in levels
    ]
    detector = _TotalRowDetector(table, _find_prefixed_total_rows(table, levels))
    detector.scan_breakdowns(name_columns)
    detector.scan_levels(name_columns, include_all_names=bool(layout.channels))
    is_unnamed = ~np.any([column.compute_mask(bool) for column in name_columns], axis=0)
    return detector.is_total | (is_unnamed & (table.spend == 0))


def _find_prefixed_total_rows(table: ReportTable, levels: Sequence[str]) -> RowMask:
    """Return a mask of the rows with a label such as Google's "Total: Search".

    These may cover rows that the file lacks, so they cannot be verified by summing. A total row
    has the label in its first text cell and identifies nothing else, whereas a campaign with such
    a name also has an id, a status or ad groups.
    """
    identifying_columns = [
        column
        for role, column in table.text_columns.items()
        if role.removesuffix("_id") in levels or role.endswith("status")
    ]
    columns = [
        *identifying_columns,
        table.get_text_column("account"),
        *table.descriptive_columns.values(),
    ]
    has_prefix = np.any([column.compute_mask(_has_total_prefix) for column in columns], axis=0)
    if not has_prefix.any():
        return has_prefix
    if len(identifying_columns) == 1:
        _check_total_label_unambiguous(table, identifying_columns[0], has_prefix)
    identifier_masks = [
        column.compute_mask(lambda cell: cell and not _has_total_prefix(cell))
        for column in identifying_columns
    ]
    return has_prefix & ~np.any(identifier_masks, axis=0)


def _has_total_prefix(cell: str) -> bool:
    return (":" in cell or "：" in cell) and is_total_label(cell)


def _check_total_label_unambiguous(
    table: ReportTable, name_column: CategoricalColumn, has_prefix: RowMask
) -> None:
    """Raise `InvalidInputError` if a label such as "Total: Search" could be an ad line's name.

    Real totals have several such labels, or one whose spend covers all the other rows.
    """
    labels = list(filter(_has_total_prefix, name_column.categories))
    covers_other_rows = table.spend[has_prefix].sum() >= 0.99 * table.spend[~has_prefix].sum()
    if len(labels) == 1 and not covers_other_rows:
        raise InvalidInputError(
            f"Line {table.line_numbers[has_prefix.argmax()]} has {labels[0]!r}, which could be a "
            "total or a name. If it is a total, remove its rows; if not, add the id or status "
            "column.",
            "file",
        )


class _TotalRowDetector:
    """Finds total rows whose labels could also be real names, by comparing them with sums.

    Labels select the candidate rows. Each is compared with the other rows of its day and scope,
    where a scope is a list of code arrays to group by. The scans accumulate into `is_total`.
    """

    def __init__(self, table: ReportTable, is_total: RowMask) -> None:
        self._table = table
        self._account_codes = table.get_label_column("account").codes
        self.is_total = is_total

    def scan_breakdowns(self, name_columns: Sequence[CategoricalColumn]) -> None:
        """Mark the totals over a breakdown, which have a blank cell or one such as age "All".

        Rows labeled "Total" are rejected later, during aggregation, whatever their amounts.
        """
        entity_scope = [self._account_codes, *(column.codes for column in name_columns)]
        breakdowns = [*self._table.descriptive_columns.values(), *self._table.breakdown_columns]
        for breakdown in breakdowns:
            is_candidate = breakdown.compute_mask(
                lambda cell: not cell or _matches_first_word(cell, "all")
            )
            if is_candidate.any() and not is_candidate.all():
                other_codes = [other.codes for other in breakdowns if other is not breakdown]
                for scope in ([*entity_scope, *other_codes], entity_scope):
                    self._mark_spend_totals(
                        is_candidate, scope, label_codes=breakdown.codes, require_detail_rows=True
                    )

    def scan_levels(
        self, name_columns: Sequence[CategoricalColumn], *, include_all_names: bool
    ) -> None:
        """Mark the totals at each account level. `name_columns` are ordered coarsest first.

        The finest level is scanned first, so that subtotals are excluded from the sums above them.
        With `include_all_names`, every name is a weak candidate, not only "All ..." or "Total ...".
        """
        strong_masks = [column.compute_mask(_is_blank_or_total_name) for column in name_columns]
        weak_masks = [
            column.compute_mask(lambda name: include_all_names or _has_aggregate_first_word(name))
            for column in name_columns
        ]
        if not np.any(strong_masks) and not np.any(weak_masks):
            return
        label_codes = compute_group_keys(*(column.codes for column in name_columns))
        # "Shoes Total" gets the same code as "Shoes".
        entity_codes = [
            column.map_categories(lambda name: _SUBTOTAL_SUFFIX_PATTERN.sub("", name)).codes
            for column in name_columns
        ]
        for depth in reversed(range(len(name_columns))):
            has_no_finer_name = np.all(
                [np.ones(len(label_codes), bool), *strong_masks[depth + 1 :]], axis=0
            )
            scopes = [[self._account_codes, *entity_codes[:depth]]] + ([[]] if depth == 0 else [])
            for scope in scopes:
                self._mark_spend_totals(strong_masks[depth] & has_no_finer_name, scope, label_codes)
                self._mark_spend_and_reward_totals(
                    weak_masks[depth] & has_no_finer_name, scope, label_codes
                )

    def _mark_spend_totals(
        self,
        is_candidate: RowMask,
        scope: list[CodeArray],
        label_codes: CodeArray,
        *,
        require_detail_rows: bool = False,
    ) -> None:
        """Mark the candidates whose spend equals the sum of the detail rows in their group."""
        if not is_candidate.any():
            return
        spend = self._table.spend
        groups = factorize_values(compute_group_keys(self._table.date_ordinal, *scope))
        detail_spend = sum_by_group(groups, spend * (~is_candidate & ~self.is_total))[groups]
        if require_detail_rows:
            is_candidate = is_candidate & (detail_spend > 0)
        self._mark_consistent_labels(is_candidate, _is_close(spend, detail_spend), label_codes)

    def _mark_spend_and_reward_totals(
        self, is_candidate: RowMask, scope: list[CodeArray], label_codes: CodeArray
    ) -> None:
        """Mark the weak candidates whose spend and reward both equal the sum of 2 or more rows."""
        is_candidate = is_candidate & ~self.is_total
        if not is_candidate.any() or np.ptp(self._table.spend[is_candidate]) == 0:
            return
        groups = factorize_values(compute_group_keys(self._table.date_ordinal, *scope))
        matches_sum = sum_by_group(groups, ~self.is_total)[groups] > 2
        for values in (self._table.spend, self._table.reward):
            matches_sum &= _is_close(
                values, sum_by_group(groups, values * ~self.is_total)[groups] - values
            )
        self._mark_consistent_labels(is_candidate, matches_sum, label_codes)

    def _mark_consistent_labels(
        self, is_candidate: RowMask, matches_sum: RowMask, label_codes: CodeArray
    ) -> None:
        """Mark the candidates whose label matches the sum on every day that it has spend.

        A label is therefore a total on all of its days or on none.
        """
        labels = factorize_values(label_codes)
        mismatch_counts = sum_by_group(
            labels, is_candidate & ~matches_sum & ~self.is_total & (self._table.spend > 0)
        )
        match_counts = sum_by_group(labels, is_candidate & matches_sum & (self._table.spend > 0))
        self.is_total = self.is_total | (
            is_candidate & (mismatch_counts[labels] == 0) & (match_counts[labels] > 0)
        )


def _is_close(totals: AmountArray, detail_sums: AmountArray) -> RowMask:
    """Return where `totals` equal `detail_sums`, allowing for the export's rounding."""
    return np.isclose(totals, detail_sums, rtol=1e-3, atol=0.02)


def _is_blank_or_total_name(name: str) -> bool:
    is_subtotal = _SUBTOTAL_SUFFIX_PATTERN.search(name) is not None
    return not name or is_subtotal or is_total_label(name) or vocabulary.matches_role(name, "all")


def _has_aggregate_first_word(name: str) -> bool:
    return _matches_first_word(name, "all") or _matches_first_word(name, "total")


def _matches_first_word(name: str, role: str) -> bool:
    return vocabulary.matches_role(name.partition(" ")[0], role)
