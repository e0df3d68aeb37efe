"""The table of a campaign's ad lines, filtered and sorted according to the URL's query."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from app.domain.allocation import AllocatedLine
from app.domain.campaign import SOURCE_ATTRIBUTES, AdLine, build_unique_labels
from app.domain.origin import normalize_name
from app.domain.performance import PerformanceTotals
from app.domain.search import matches_search
from app.domain.views import CampaignView

SortColumn = Literal["name", "current", "next", "change", "spend", "results", "rate"]
AdLineFilter = Literal["all", "changed", "funded", "unfunded", "alerts"]
SortOrder = Literal["asc", "desc"]

SERIES_COLOR_COUNT = 7  # all further ad lines share one additional color


@dataclass(frozen=True)
class AdLineTableOptions:
    """The table's search text, filter and sort order."""

    search: str = ""
    row_filter: AdLineFilter = "all"
    sort_column: SortColumn = "next"
    sort_order: SortOrder = "desc"

    def get_next_sort_order(self, column: SortColumn) -> SortOrder:
        """Return the sort order that clicking the header of `column` selects."""
        if column == self.sort_column:
            return "asc" if self.sort_order == "desc" else "desc"
        return "asc" if column == "name" else "desc"


@dataclass(frozen=True)
class AdLineTableRow:
    """One ad line with its allocated budget and recent performance."""

    ad_line: AdLine
    allocated_ad_line: AllocatedLine
    label: str
    color_index: int
    recent_totals: PerformanceTotals | None  # None if the campaign has no observations
    has_alert: bool
    source_label: str  # the platform or account, if the campaign's ad lines differ in those

    @property
    def budget_change(self) -> Decimal | None:
        """The new budget minus the previous budget, or None if the latter is unknown."""
        previous_budget = self.allocated_ad_line.previous_budget
        return None if previous_budget is None else self.allocated_ad_line.budget - previous_budget

    @property
    def efficiency(self) -> float | None:
        """The cost per result, or the ROAS if the objective is revenue."""
        return self.allocated_ad_line.cost_per_result or self.allocated_ad_line.return_on_spend

    def matches_search(self, search: str) -> bool:
        """Return whether `search` matches the ad line's id, label or any attribute value."""
        values = (self.ad_line.id, self.label, *self.ad_line.attributes.values())
        return any(matches_search(str(value), search) for value in values)


_PREDICATE_BY_FILTER: dict[AdLineFilter, Callable[[AdLineTableRow], object]] = {
    "all": lambda row: True,
    "changed": lambda row: row.budget_change,
    "funded": lambda row: row.allocated_ad_line.budget,
    "unfunded": lambda row: not row.allocated_ad_line.budget,
    "alerts": lambda row: row.has_alert,
}
_SORT_KEY_BY_COLUMN: dict[SortColumn, Callable[[AdLineTableRow], Any]] = {
    "name": lambda row: normalize_name(row.label),
    "current": lambda row: row.allocated_ad_line.previous_budget,
    "next": lambda row: row.allocated_ad_line.budget,
    "change": lambda row: row.budget_change and abs(row.budget_change),
    "spend": lambda row: row.recent_totals and row.recent_totals.spend,
    "results": lambda row: row.recent_totals and row.recent_totals.reward,
    "rate": lambda row: row.efficiency,
}


def build_table_rows(view: CampaignView) -> list[AdLineTableRow]:
    """Return one row per ad line, in descending order of budget."""
    ad_lines_by_id = view.campaign.ad_lines_by_id
    label_by_id = build_unique_labels(
        {ad_line.id: ad_line.name for ad_line in ad_lines_by_id.values()}
    )
    ids_with_alerts = {alert.ad_line_id for alert in view.allocation.alerts}
    distinguishing_attributes = [
        name
        for name in SOURCE_ATTRIBUTES
        if len({ad_line.attributes.get(name) for ad_line in ad_lines_by_id.values()}) > 1
    ]
    sorted_ad_lines = sorted(
        view.allocation.ad_lines,
        key=lambda ad_line: (-ad_line.budget, -(ad_line.previous_budget or 0)),
    )
    return [
        AdLineTableRow(
            ad_line=ad_lines_by_id[allocated_ad_line.id],
            allocated_ad_line=allocated_ad_line,
            label=label_by_id[allocated_ad_line.id],
            color_index=min(rank, SERIES_COLOR_COUNT),
            recent_totals=view.recent_performance.totals_by_ad_line[allocated_ad_line.id]
            if view.recent_performance
            else None,
            has_alert=allocated_ad_line.id in ids_with_alerts,
            source_label=" · ".join(
                _get_attribute_values(
                    ad_lines_by_id[allocated_ad_line.id], distinguishing_attributes
                )
            ),
        )
        for rank, allocated_ad_line in enumerate(sorted_ad_lines)
    ]


def filter_and_sort_rows(
    rows: list[AdLineTableRow], options: AdLineTableOptions
) -> list[AdLineTableRow]:
    """Return the `rows` that match `options`, sorted with missing values last in either order."""
    matching_rows = [
        row
        for row in rows
        if _PREDICATE_BY_FILTER[options.row_filter](row) and row.matches_search(options.search)
    ]
    get_sort_key = _SORT_KEY_BY_COLUMN[options.sort_column]
    rows_with_value = [row for row in matching_rows if get_sort_key(row) is not None]
    rows_without_value = [row for row in matching_rows if get_sort_key(row) is None]
    return (
        sorted(rows_with_value, key=get_sort_key, reverse=options.sort_order == "desc")
        + rows_without_value
    )


def _get_attribute_values(ad_line: AdLine, names: list[str]) -> list[str]:
    return [str(ad_line.attributes[name]) for name in names if name in ad_line.attributes]
