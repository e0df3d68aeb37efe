"""Each row's budget level and daily budget.

The budget level is the account level that holds the daily budget, and so defines the ad line.
"""

import numpy as np

from app.domain.observations import ObservationBatch
from app.ingest import vocabulary
from app.ingest.columns.layout import ColumnLayout
from app.ingest.columns.levels import SHARED_BUDGET_LEVEL, LevelHierarchy
from app.ingest.rows.amounts import AmountArray
from app.ingest.rows.categorical import CategoricalColumn, CodeArray, RowMask, compute_group_keys
from app.ingest.rows.table import ReportTable

MAX_OVERSPEND_RATIO = 1.25  # a daily budget "covers" spend of up to this multiple of it


def detect_budget_levels(table: ReportTable, levels: LevelHierarchy) -> CategoricalColumn:
    """Return the account level that holds the daily budget for each row of `table`."""
    default_levels = table.get_text_column("platform").map_categories(levels.select_ad_line_level)
    if (
        levels.explicit_ad_line_level
        or levels.explicit_parent_level
        or "campaign" not in levels.present_levels
    ):
        return default_levels
    categories = list(dict.fromkeys([*default_levels.categories, "campaign", SHARED_BUDGET_LEVEL]))
    codes = np.where(
        _find_campaign_budget_rows(table, default_levels),
        categories.index("campaign"),
        default_levels.codes,
    )
    codes = np.where(_find_shared_budget_rows(table), categories.index(SHARED_BUDGET_LEVEL), codes)
    used_codes, codes = np.unique(codes, return_inverse=True)
    return CategoricalColumn([categories[code] for code in used_codes], codes)


def select_budget_role(layout: ColumnLayout, level: str) -> str | None:
    """Return the role of the budget column for ad lines of `level`, or None if there is none.

    The `budget_column` option comes first, then the level's own column, then the generic one.
    """
    roles = ("budget",) if layout.options.budget_column else (f"{level}_budget", "budget")
    return next((role for role in roles if role in layout.budget_roles), None)


def extract_daily_budgets(
    table: ReportTable, layout: ColumnLayout, budget_levels: CategoricalColumn
) -> AmountArray:
    """Return each row's daily budget, with NaN where it is unknown or is a lifetime budget."""
    budgets = np.full(len(table), np.nan)
    for code, level in enumerate(budget_levels.categories):
        if role := select_budget_role(layout, level):
            budgets = np.where(budget_levels.codes == code, table.budgets_by_role[role], budgets)
    return np.where(has_lifetime_budget(table), np.nan, budgets)


def has_lifetime_budget(table: ReportTable) -> RowMask:
    """Return a mask of the rows whose budget type is lifetime rather than daily."""
    return table.get_text_column("budget_type").compute_mask(
        lambda cell: vocabulary.matches_role(cell, "lifetime")
    )


def find_budget_rejection_reason(
    observations: ObservationBatch, campaign_indices: CodeArray
) -> str | None:
    """Return why the budgets may not be each ad line's budget on each day, or None if they are.

    `campaign_indices` is indexed by ad line key. The reason is a clause for a note to the user.
    """
    budgeted = observations[~np.isnan(observations.budget)]
    if not ((np.diff(budgeted.ad_line_key) == 0) & (np.diff(budgeted.budget) != 0)).any():
        return "it never changes within an ad line, so it may be today's value and not each day's"
    campaign_day_keys = compute_group_keys(
        campaign_indices[budgeted.ad_line_key], budgeted.date_ordinal
    )
    _, first_indices, groups, ad_line_counts = np.unique(
        campaign_day_keys, return_index=True, return_inverse=True, return_counts=True
    )
    group_budgets = budgeted.budget[first_indices]
    is_shared = (budgeted.budget == group_budgets[groups]).all() and ad_line_counts.max() > 1
    covers_spend = np.bincount(groups, budgeted.spend) < MAX_OVERSPEND_RATIO * group_budgets
    if is_shared and covers_spend[ad_line_counts > 1].mean() > 0.5:
        return (
            "it is the same for all of a campaign's ad lines and covers their spend, so it is the "
            "campaign's budget"
        )
    return None


def _find_campaign_budget_rows(table: ReportTable, default_levels: CategoricalColumn) -> RowMask:
    """Return a mask of the rows whose campaign holds the budget instead of its ad groups.

    One row is enough to mark its whole campaign: either by a label, or by having a campaign budget
    but no ad group budget.
    """
    zeros = np.zeros(len(table))
    has_campaign_amount = table.budgets_by_role.get("campaign_budget", zeros) > 0
    has_ad_group_amount = table.budgets_by_role.get("ad_group_budget", zeros) > 0
    has_platform = table.get_text_column("platform").compute_mask(bool)
    uses_campaign_budget = table.has_campaign_budget | (
        has_campaign_amount & ~has_ad_group_amount & has_platform
    )
    uses_campaign_budget &= default_levels.compute_mask("ad_group".__eq__)
    if not uses_campaign_budget.any():
        return uses_campaign_budget
    campaign_keys = compute_group_keys(
        *(table.get_label_column(role).codes for role in ("platform", "account", "campaign"))
    )
    return np.isin(campaign_keys, campaign_keys[uses_campaign_budget])


def _find_shared_budget_rows(table: ReportTable) -> RowMask:
    """Return a mask of the rows that use a shared budget.

    A budget that is not shared has either no name or the name of its campaign.
    """
    budget_names = table.get_text_column(SHARED_BUDGET_LEVEL)
    campaign_names = table.get_text_column("campaign")
    has_budget_name = budget_names.compute_mask(bool)
    if not has_budget_name.any():
        return has_budget_name
    code_by_campaign = {name: code for code, name in enumerate(campaign_names.categories)}
    same_name_codes = np.array([code_by_campaign.get(name, -1) for name in budget_names.categories])
    return has_budget_name & (same_name_codes[budget_names.codes] != campaign_names.codes)
