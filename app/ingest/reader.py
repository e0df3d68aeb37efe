"""The report parser behind every command and route that takes a report.

`read_report` runs the parsing stages in order, and summarizes its choices for the user.
"""

import datetime as dt
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from app.domain.errors import InvalidInputError
from app.ingest import vocabulary
from app.ingest.ad_lines import budgets, campaigns
from app.ingest.ad_lines.aggregation import (
    AggregatedRows,
    aggregate_observations,
    check_no_repeated_spend,
    check_single_result_kind,
)
from app.ingest.ad_lines.budgets import detect_budget_levels, has_lifetime_budget
from app.ingest.ad_lines.identities import (
    RowIdentities,
    build_origins,
    collect_child_labels,
    identify_rows,
    normalize_identifiers,
)
from app.ingest.ad_lines.metadata import extract_attributes, extract_statuses
from app.ingest.columns.header import find_header
from app.ingest.columns.layout import ColumnLayout, detect_layout
from app.ingest.columns.levels import SHARED_BUDGET_LEVEL, is_finer_level
from app.ingest.formats.sheets import ProgressCallback, read_sheets
from app.ingest.options import ReadOptions
from app.ingest.report import Reading, Report, ReportAdLine, ReportCampaign
from app.ingest.rows.categorical import CategoricalColumn, CodeArray
from app.ingest.rows.cells import normalize_text
from app.ingest.rows.table import ParsedTable, check_start_date_column, parse_table
from app.ingest.rows.total_rows import find_total_rows

# Column roles that the read summary lists under their own names.
_SUMMARY_ROLES = (
    "date", "period_end", "account", "account_id", "spend", "reward", "currency", "result_kind",
)  # fmt: skip


def read_report(
    data: bytes, options: ReadOptions, progress: ProgressCallback = lambda _: None
) -> Report:
    """Parse the bytes of a CSV, TSV or xlsx file into campaigns, ad lines and observations.

    Raise `InvalidInputError`, with the cause and the fix, if the file is invalid or ambiguous.
    """
    layout = detect_layout(find_header(read_sheets(data), options), options)
    parsed = _drop_total_rows(parse_table(layout, progress), layout)
    check_single_result_kind(parsed.table)
    check_no_repeated_spend(parsed.table, layout)

    levels = layout.levels
    budget_levels = detect_budget_levels(parsed.table, levels)
    parent_levels = filter(None, map(levels.get_parent_level, budget_levels.categories))
    table = normalize_identifiers(parsed.table, layout, {*budget_levels.categories, *parent_levels})
    identities = identify_rows(
        table, levels, budget_levels, is_single_campaign=bool(_normalize_option(options.campaign))
    )
    daily_budgets = budgets.extract_daily_budgets(table, layout, budget_levels)
    aggregated = aggregate_observations(table, layout, identities.ad_line_key, daily_budgets)
    check_start_date_column(layout, aggregated.observations)

    parsed = parsed._replace(table=table)
    report_campaigns, attribute_names = _build_campaigns_and_attribute_names(
        parsed, layout, identities, aggregated.latest_row_indices, options
    )
    summary = _build_read_summary(parsed, layout, aggregated)
    notes = [*summary.notes, *_iter_level_notes(parsed, layout, budget_levels)]
    report = Report(
        report_campaigns,
        aggregated.observations,
        replace(summary, attributes=attribute_names, notes=notes),
    )
    return _resolve_budget_column(report, layout, identities)


def _normalize_option(value: str | None) -> str | None:
    return normalize_text(value or "") or None


def _drop_total_rows(parsed: ParsedTable, layout: ColumnLayout) -> ParsedTable:
    """Return `parsed` without its total rows, and add them to its skip counts in place."""
    is_total = find_total_rows(parsed.table, layout)
    if is_total.all():
        message = "The report has no rows but totals. Export it again, split by ad line."
        raise InvalidInputError(message, "file")
    parsed.skip_count_by_reason["total"] += int(is_total.sum())
    return parsed._replace(table=parsed.table[~is_total]) if is_total.any() else parsed


def _build_campaigns_and_attribute_names(
    parsed: ParsedTable,
    layout: ColumnLayout,
    identities: RowIdentities,
    latest_row_indices: CodeArray,
    options: ReadOptions,
) -> tuple[list[ReportCampaign], list[str]]:
    """Return the report's campaigns, and the names of the attributes read from its columns."""
    table = parsed.table
    origins = build_origins(
        parsed, identities, latest_row_indices, _normalize_option(options.source)
    )
    attributes, attribute_names = extract_attributes(
        table, layout.header, identities.ad_line_key, origins
    )
    statuses = extract_statuses(table, layout, identities, latest_row_indices)
    children = collect_child_labels(table, layout.levels, identities)
    ad_lines = [
        ReportAdLine(key, origin, attributes[key], statuses[key], children.get(key, frozenset()))
        for key, origin in enumerate(origins)
    ]
    file_hints = parsed.amounts.currency_hints + campaigns.extract_title_currencies(
        layout.header.title_rows
    )
    if options.currency:
        file_hints.append(campaigns.validate_currency_text(options.currency, "currency"))
    currency_hints = campaigns.collect_campaign_currencies(
        table, identities.campaign_code, file_hints
    )
    report_campaigns = campaigns.build_report_campaigns(
        ad_lines,
        identities,
        latest_row_indices,
        _normalize_option(options.campaign),
        currency_hints,
    )
    return report_campaigns, attribute_names


def _resolve_budget_column(
    report: Report, layout: ColumnLayout, identities: RowIdentities
) -> Report:
    """Return `report` with its budget column listed in the summary, or discarded with a note.

    A column that the user named with `budget_column` is never discarded.
    """
    roles = [budgets.select_budget_role(layout, level) for level in identities.level.categories]
    column_name = ", ".join(dict.fromkeys(layout.get_column_name(role) for role in roles if role))
    if not column_name:
        return report
    summary = report.read_summary
    explicit_column = layout.options.budget_column
    reason = (
        None
        if explicit_column
        else budgets.find_budget_rejection_reason(report.observations, report.campaign_indices)
    )
    if reason is None:
        columns = summary.columns | {"budget": column_name}
        return replace(report, read_summary=replace(summary, columns=columns))
    note = f"Column {column_name!r} was not used: {reason}. Name it with budget_column to use it."
    observations = replace(report.observations, budget=np.full(len(report.observations), np.nan))
    return Report(report.campaigns, observations, replace(summary, notes=[*summary.notes, note]))


def _build_read_summary(
    parsed: ParsedTable, layout: ColumnLayout, aggregated: AggregatedRows
) -> Reading:
    """Return the read summary, except for attributes, the budget column and notes on levels."""
    header, observations = layout.header, aggregated.observations
    skip_counts = {
        **parsed.skip_count_by_reason,
        "title": len(header.title_rows),
        "copy": aggregated.duplicate_count,
    }
    row_count = len(parsed.table) - aggregated.duplicate_count
    return Reading(
        format=header.sheet.format,
        header_line=len(header.title_rows) + 1,
        columns=_map_roles_to_column_names(layout),
        attributes=[],
        date_format=parsed.date_format,
        decimal=parsed.amounts.decimal_mark,
        first_date=dt.date.fromordinal(int(observations.date_ordinal.min())),
        last_date=dt.date.fromordinal(int(observations.date_ordinal.max())),
        rows=row_count,
        rows_summed=row_count - len(observations),
        rows_skipped={reason: count for reason, count in skip_counts.items() if count},
        notes=parsed.amounts.notes,
        platform=_find_single_platform(parsed, layout),
        spend_unit=parsed.amounts.spend_unit,
        other_measures=tuple(layout.find_other_objectives()),
    )


def _find_single_platform(parsed: ParsedTable, layout: ColumnLayout) -> str | None:
    """Return the platform detected from the header, or None if a column names other platforms."""
    platform = layout.header.platform
    return platform if parsed.table.get_text_column("platform").categories == [platform] else None


def _map_roles_to_column_names(layout: ColumnLayout) -> dict[str, str]:
    """Return the column names by role, for the read summary.

    The ad line level is listed as "ad_line" and its parent as "campaign", whatever the platform
    calls them.
    """
    ad_line_level = layout.levels.select_ad_line_level(layout.header.platform)
    parent_level = layout.levels.get_parent_level(ad_line_level)
    role_by_label = {role: role for role in _SUMMARY_ROLES}
    role_by_label |= {"campaign": f"{parent_level}", "campaign_id": f"{parent_level}_id"}
    role_by_label |= {"ad_line": ad_line_level, "ad_line_id": f"{ad_line_level}_id"}
    role_by_label |= {role: role for role in layout.index_by_role if role.endswith("status")}
    columns = {
        label: layout.get_column_name(role)
        for label, role in role_by_label.items()
        if role in layout.index_by_role
    }
    if layout.channels:
        names = layout.header.column_names
        columns["spend"] = ", ".join(names[channel.spend_index] for channel in layout.channels)
        columns["reward"] = ", ".join(names[channel.reward_index] for channel in layout.channels)
    return columns


def _iter_level_notes(
    parsed: ParsedTable, layout: ColumnLayout, budget_levels: CategoricalColumn
) -> Iterator[str]:
    """Yield notes for the user on which account levels became ad lines, and on their budgets."""
    levels = layout.levels
    platform = vocabulary.load_vocabularies().get(_find_single_platform(parsed, layout) or "")
    default_level = levels.select_ad_line_level(layout.header.platform)
    if platform and platform.budget_level and not levels.explicit_ad_line_level:
        if is_finer_level(default_level, platform.budget_level):
            yield (
                f"The ad lines are the file's {_pluralize_level(default_level)}, which hold no "
                f"budget on {platform.name}. Add the {_pluralize_level(platform.budget_level)} "
                "to the export."
            )
        elif "ad_group" in levels.list_finer_levels(default_level):
            yield (
                f"Ad groups hold no budget on {platform.name}, so they are summed into their "
                "campaigns. Choose another level with ad_line_column."
            )
    if default_level != "campaign" and "campaign" in budget_levels.categories and platform:
        yield "A campaign that holds the budget of its ad sets is one ad line."
    if SHARED_BUDGET_LEVEL in budget_levels.categories and not levels.explicit_ad_line_level:
        yield "Campaigns that share a budget are one ad line, under the budget's name."
    if has_lifetime_budget(parsed.table).any():
        yield (
            "Some ad lines have a lifetime budget. It is ignored, and their recommended budget is "
            "for one day."
        )


def _pluralize_level(level: str) -> str:
    return level.replace("_", " ") + "s"
