"""Assignment of each row to an ad line and a campaign, and normalization of their ids and names."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from app.domain import input_limits
from app.domain.errors import InputTooLargeError, InvalidInputError
from app.domain.origin import Origin, normalize_name
from app.ingest import vocabulary
from app.ingest.ad_lines.budgets import has_lifetime_budget
from app.ingest.columns.layout import ColumnLayout
from app.ingest.columns.levels import CUSTOM_AD_LINE_LEVEL, GENERIC_AD_LINE_LEVEL, LevelHierarchy
from app.ingest.rows.categorical import (
    CategoricalColumn,
    CodeArray,
    RowMask,
    compute_group_keys,
    factorize_values,
)
from app.ingest.rows.table import ParsedTable, ReportTable

ROUNDED_ID_PATTERN = re.compile(r"\d([.,]\d+)?[eE]\+\d+")  # such as 1.2E+17
_FLOAT_ID_PATTERN = re.compile(r"^(\d+)\.0$")
_NON_PLATFORM_LEVELS = (GENERIC_AD_LINE_LEVEL, CUSTOM_AD_LINE_LEVEL)

_ColumnGetter = Callable[[str | None], CategoricalColumn]  # takes a level


@dataclass(frozen=True)
class RowIdentities:
    """The ad line and campaign of each row. Every field has one element per row."""

    level: CategoricalColumn  # the budget level, to which `name` and `platform_id` refer
    name: CategoricalColumn
    platform_id: CategoricalColumn
    parent_name: CategoricalColumn
    parent_id: CategoricalColumn
    has_parent: RowMask
    campaign_code: CodeArray
    ad_line_key: CodeArray  # consecutive from 0, with each campaign's ad lines adjacent


def normalize_identifiers(
    table: ReportTable, layout: ColumnLayout, levels: set[str]
) -> ReportTable:
    """Return `table` with one spelling for each account, and for each entity of `levels`.

    Ids are normalized if a level has them, and otherwise its names.
    """
    text_columns = dict(table.text_columns)
    all_levels = ["account", *layout.levels.present_levels]
    for level in filter({"account", *levels}.__contains__, all_levels):
        id_role = f"{level}_id"
        if id_role in text_columns:
            _check_ids_not_rounded(table, layout, id_role)
            text_columns[id_role] = text_columns[id_role].map_categories(_strip_decimal_suffix)
        elif level in text_columns:
            current_table = replace(table, text_columns=text_columns)
            other_level_codes = [
                current_table.get_label_column(other_level).codes
                for other_level in all_levels
                if other_level != level
            ]
            text_columns[level] = _merge_name_variants(
                text_columns[level],
                [table.date_ordinal, table.get_text_column("platform").codes, *other_level_codes],
            )
    return replace(table, text_columns=text_columns)


def identify_rows(
    table: ReportTable,
    levels: LevelHierarchy,
    budget_levels: CategoricalColumn,
    *,
    is_single_campaign: bool,
) -> RowIdentities:
    """Return the ad line and campaign of each row of `table`, given its budget level.

    Raise `InvalidInputError` if a row lacks an ad line, or lacks a campaign that it needs.
    """

    def select_ad_line_cells(get_column: _ColumnGetter) -> CategoricalColumn:
        return _select_cells_by_level(
            budget_levels, [get_column(level) for level in budget_levels.categories]
        )

    def select_parent_cells(get_column: _ColumnGetter) -> CategoricalColumn:
        return _select_cells_by_level(
            budget_levels,
            [get_column(levels.get_parent_level(level)) for level in budget_levels.categories],
        )

    def get_id_column(level: str | None) -> CategoricalColumn:
        return table.get_text_column(f"{level}_id")

    labels = select_ad_line_cells(table.get_label_column)
    parent_labels = select_parent_cells(table.get_label_column)
    _reject_unnamed_rows(table, ~labels.compute_mask(bool), "names no ad line. Fill it in.", "file")
    has_parent = parent_labels.compute_mask(
        lambda label: label and not vocabulary.matches_role(label, "no_parent")
    )
    if not is_single_campaign:
        needs_parent = budget_levels.compute_mask(
            lambda level: levels.get_parent_level(level) not in (None, "portfolio")
        )
        hint = "Fill it in, or put all ad lines in one campaign with the campaign option."
        _reject_unnamed_rows(
            table, needs_parent & ~has_parent, f"names no campaign. {hint}", "campaign"
        )

    account_codes = table.get_label_column("account").codes
    # A platform's campaign belongs to one account. A user-defined one may span several.
    is_user_defined = has_parent & budget_levels.compute_mask(_NON_PLATFORM_LEVELS.__contains__)
    campaign_codes = compute_group_keys(
        np.where(is_user_defined, 0, account_codes),
        np.where(has_parent, parent_labels.codes + 1, 0),
    )
    ad_line_keys = factorize_values(
        compute_group_keys(
            campaign_codes, account_codes, labels.codes, table.get_text_column("platform").codes
        )
    )
    if ad_line_keys.max() >= input_limits.MAX_FILE_AD_LINES:
        message = (
            f"The file has more than {input_limits.MAX_FILE_AD_LINES:,} ad lines. "
            "Split it by campaign."
        )
        raise InputTooLargeError(message, "file")
    return RowIdentities(
        level=budget_levels,
        name=select_ad_line_cells(table.get_text_column),
        platform_id=select_ad_line_cells(get_id_column),
        parent_name=select_parent_cells(table.get_text_column),
        parent_id=select_parent_cells(get_id_column),
        has_parent=has_parent,
        campaign_code=np.zeros_like(campaign_codes) if is_single_campaign else campaign_codes,
        ad_line_key=ad_line_keys,
    )


def build_origins(
    parsed: ParsedTable,
    identities: RowIdentities,
    latest_row_indices: CodeArray,
    source: str | None,
) -> list[Origin]:
    """Return each ad line's origin, taken from its latest row and indexed by ad line key."""
    table = parsed.table

    def take_latest_cells(column: CategoricalColumn) -> list[str | None]:
        return [
            cell[: input_limits.MAX_TEXT_LENGTH] or None
            for cell in column.take_values(latest_row_indices)
        ]

    platforms = take_latest_cells(table.get_text_column("platform"))
    levels = take_latest_cells(identities.level)
    account_names = take_latest_cells(table.get_text_column("account"))
    account_ids = take_latest_cells(table.get_text_column("account_id"))
    names = identities.name.take_values(latest_row_indices)
    platform_ids = take_latest_cells(identities.platform_id)
    parent_names = identities.parent_name.take_values(latest_row_indices)
    parent_ids = take_latest_cells(identities.parent_id)
    has_parent = identities.has_parent[latest_row_indices].tolist()
    is_lifetime = has_lifetime_budget(table)[latest_row_indices].tolist()
    return [
        Origin(
            platform=platforms[key],
            account_name=account_names[key],
            account_id=account_ids[key],
            source=source,
            level=None if levels[key] in _NON_PLATFORM_LEVELS else levels[key],
            platform_id=platform_ids[key],
            names=(names[key],) if names[key] else (),
            parent_id=parent_ids[key] if has_parent[key] else None,
            parent_names=(parent_names[key],) if has_parent[key] and parent_names[key] else (),
            exact_name=parsed.raw_names_by_level.get(levels[key] or "", {}).get(names[key]),
            has_lifetime_budget=is_lifetime[key],
        )
        for key in range(len(latest_row_indices))
    ]


def collect_child_labels(
    table: ReportTable, levels: LevelHierarchy, identities: RowIdentities
) -> dict[int, frozenset[str]]:
    """Return the ids and names of the entities one level below each ad line, by ad line key."""
    labels_by_key: dict[int, set[str]] = {}
    for code, level in enumerate(identities.level.categories):
        level_rows = np.flatnonzero(identities.level.codes == code)
        for child_level in levels.list_finer_levels(level)[:1]:
            child_codes = table.get_label_column(child_level).codes
            pair_keys = compute_group_keys(identities.ad_line_key, child_codes)[level_rows]
            first_rows = level_rows[np.unique(pair_keys, return_index=True)[1]]
            names = table.get_text_column(child_level).take_values(first_rows)
            ids = table.get_text_column(f"{child_level}_id").take_values(first_rows)
            for key, *labels in zip(
                identities.ad_line_key[first_rows].tolist(), names, ids, strict=True
            ):
                labels_by_key.setdefault(key, set()).update(filter(None, labels))
    return {key: frozenset(labels) for key, labels in labels_by_key.items()}


def _select_cells_by_level(
    budget_levels: CategoricalColumn, columns: list[CategoricalColumn]
) -> CategoricalColumn:
    """Return each row's cell from `columns`, which has one column per category of budget level."""
    categories: list[str] = []
    codes = np.zeros(len(budget_levels.codes), np.int64)
    for level_code, column in enumerate(columns):
        codes = np.where(budget_levels.codes == level_code, column.codes + len(categories), codes)
        categories += column.categories
    return CategoricalColumn(categories, codes)


def _reject_unnamed_rows(table: ReportTable, is_unnamed: RowMask, problem: str, field: str) -> None:
    if is_unnamed.any():
        raise InvalidInputError(f"Line {table.line_numbers[is_unnamed.argmax()]} {problem}", field)


def _strip_decimal_suffix(platform_id: str) -> str:
    """Return "123" for "123.0", which is how an id looks after conversion to a float."""
    return _FLOAT_ID_PATTERN.sub(r"\1", platform_id)


def _check_ids_not_rounded(table: ReportTable, layout: ColumnLayout, role: str) -> None:
    """Raise `InvalidInputError` if an id in the `role` column is in scientific notation."""
    rounded_rows = np.flatnonzero(
        table.text_columns[role].compute_mask(ROUNDED_ID_PATTERN.fullmatch)
    )
    if len(rounded_rows):
        [rounded_id] = table.text_columns[role].take_values(rounded_rows[:1])
        raise InvalidInputError(
            f"Line {table.line_numbers[rounded_rows[0]]}, column {layout.get_column_name(role)!r}, "
            f"holds {rounded_id}: a spreadsheet has rounded the id. Use the export as downloaded, "
            "or remove the column.",
            "file",
        )


def _merge_name_variants(names: CategoricalColumn, scope: list[CodeArray]) -> CategoricalColumn:
    """Replace names that are equal under `normalize_name` with their most frequent spelling.

    Spellings stay separate if two of them occur in rows with the same `scope` codes (date,
    platform and all other levels), because they are then different entities.
    """
    name_codes = np.arange(len(names.categories))
    # For each spelling, the code of its normalized name.
    normalized_codes = (
        CategoricalColumn(names.categories, name_codes).map_categories(normalize_name).codes
    )
    if normalized_codes.max() == name_codes.max():
        return names
    groups = factorize_values(compute_group_keys(normalized_codes[names.codes], *scope))
    # A row whose spelling differs from an arbitrary one in its group shows that two coexist.
    representative_codes = np.zeros(groups.max() + 1, np.int64)
    representative_codes[groups] = names.codes
    is_distinct = np.isin(
        normalized_codes, normalized_codes[names.codes[representative_codes[groups] != names.codes]]
    )

    row_counts = np.bincount(names.codes, minlength=len(name_codes))
    frequency_order = np.lexsort((name_codes, -row_counts, normalized_codes))
    canonical_codes = frequency_order[
        np.unique(normalized_codes[frequency_order], return_index=True)[1]
    ]
    return CategoricalColumn(
        names.categories,
        np.where(is_distinct, name_codes, canonical_codes[normalized_codes])[names.codes],
    )
