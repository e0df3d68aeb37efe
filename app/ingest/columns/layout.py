"""Assignment of a role (date, spend, reward, ...) to each column of a report.

A long table has one row per ad line and day. A wide table has one row per day, with a spend column
and a reward column for each channel; each channel becomes an ad line.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.domain.errors import InvalidInputError
from app.domain.objective import OBJECTIVES, ObjectiveName
from app.ingest import vocabulary
from app.ingest.columns.header import ReportHeader
from app.ingest.columns.levels import (
    CUSTOM_AD_LINE_LEVEL,
    GENERIC_AD_LINE_LEVEL,
    LevelHierarchy,
    detect_levels,
)
from app.ingest.formats.currencies import split_currency_suffix
from app.ingest.formats.dates import is_non_serial_date, matches_date_format
from app.ingest.formats.numbers import is_numeric_or_date_column
from app.ingest.options import ReadOptions
from app.ingest.vocabulary import ACCOUNT_LEVELS, get_role_keys, to_lookup_key

MAX_METRIC_NAME_WORDS = 3
_WORD_PATTERN = re.compile(r"[^\W_]+")
_NAME_SEPARATORS = " _-:.|/()[]"
_NON_CHANNEL_PATTERN = re.compile(r"\b(per|avg|average|all|last year)\b|[%/]", re.IGNORECASE)

_ROLES_MATCHED_BY_NAME = (
    "account", "account_id", "currency", "budget_type",
    *(f"{level}_status" for level in ACCOUNT_LEVELS),
)  # fmt: skip
# Roles whose columns can also be descriptive columns.
_DESCRIPTIVE_ROLES = ("platform", "account", "account_id")
# Columns about an ad line's current state, rather than what kind of ad line it is.
_NON_DESCRIPTIVE_PATTERN = re.compile(
    "status|state$|delivery|currency|budget|date|indicator|unnamed"
)


class ChannelColumns(NamedTuple):
    """The spend and reward columns of one channel in a wide table."""

    name: str
    spend_index: int
    reward_index: int


class DateColumn(NamedTuple):
    """The date column, and the period end column if the date is the start of a period."""

    column_index: int
    period_end_index: int | None
    can_be_start_date: bool  # it may hold the ad line's start date instead of the row's date


@dataclass(frozen=True)
class ColumnLayout:
    """The roles of a report's columns."""

    header: ReportHeader
    index_by_role: dict[str, int]  # roles are listed in `app.ingest.vocabulary`
    levels: LevelHierarchy
    # Empty for a long table. The first channel's columns also have the spend and reward roles.
    channels: list[ChannelColumns]
    date_can_be_start_date: bool
    options: ReadOptions

    def get_column_name(self, role: str) -> str:
        """Return the name of the column that has `role`."""
        return self.header.column_names[self.index_by_role[role]]

    @property
    def budget_roles(self) -> list[str]:
        return [role for role in self.index_by_role if is_budget_role(role)]

    @property
    def descriptive_indices(self) -> list[int]:
        """The indices of the columns that may be attributes of an ad line, or breakdowns of it."""
        ad_line_level = self.levels.select_ad_line_level(self.header.platform)
        identifying_levels = {
            ad_line_level,
            self.levels.get_parent_level(ad_line_level),
            *self.levels.list_finer_levels(ad_line_level),
        }
        descriptive_roles = (*_DESCRIPTIVE_ROLES, *(set(ACCOUNT_LEVELS) - identifying_levels))
        return self.find_unassigned_columns(ignored_roles=descriptive_roles)

    def find_unassigned_columns(self, ignored_roles: Collection[str]) -> list[int]:
        """Return the indices of the columns that have no role, other than `ignored_roles`.

        Columns whose names are empty or match `_NON_DESCRIPTIVE_PATTERN` are left out.
        """
        assigned_indices = {
            index for role, index in self.index_by_role.items() if role not in ignored_roles
        }
        return [
            index
            for index, key in enumerate(map(to_lookup_key, self.header.column_names))
            if key and index not in assigned_indices and not _NON_DESCRIPTIVE_PATTERN.search(key)
        ]

    @property
    def breakdown_indices(self) -> list[int]:
        """The indices of the columns that are breakdowns even if numeric: hours, ages and ids."""
        segment_indices = set(self.header.iter_columns_by_role("segment"))
        return [
            index
            for index, name in enumerate(self.header.column_names)
            if index in segment_indices or re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", name)
        ]

    def find_duplicate_columns(self, role: str) -> list[int]:
        """Return the indices of the other columns with the same name as the column for `role`."""
        keys = list(map(to_lookup_key, self.header.column_names))
        role_index = self.index_by_role[role]
        return [
            index
            for index, key in enumerate(keys)
            if key == keys[role_index] and index != role_index
        ]

    def find_alternative_columns(self, role: str) -> list[int]:
        """Return the indices of the unused columns that also match `role`, "spend" or "reward".

        There are none in a wide table, or if the user named the column.
        """
        if self.channels or getattr(self.options, f"{role}_column"):
            return []
        metrics = ["spend"] if role == "spend" else _get_reward_roles(self.options.objective)
        keys = {key for metric in metrics for key in get_role_keys(metric, self.header.platform)}
        used_indices = (self.index_by_role["spend"], self.index_by_role["reward"])
        all_indices = range(len(self.header.column_names))
        return [
            index
            for index in all_indices
            if self.header.get_column_key(index) in keys and index not in used_indices
        ]

    def find_other_objectives(self) -> list[ObjectiveName]:
        """Return the other objectives for which the report has a separate reward column."""
        objective = self.options.objective
        index_by_objective = {name: _find_reward_column(self.header, name) for name in OBJECTIVES}
        excluded_indices = (None, self.index_by_role["reward"])
        return [
            name
            for name, index in index_by_objective.items()
            if name != objective and index not in excluded_indices
        ]


def is_budget_role(role: str) -> bool:
    """Return whether `role` is a budget amount. "shared_budget" is not: it is an account level."""
    return role.endswith("budget") and role not in ACCOUNT_LEVELS


def detect_layout(header: ReportHeader, options: ReadOptions) -> ColumnLayout:
    """Assign roles to the columns of `header`, using `options` first and the vocabulary second.

    Raise `InvalidInputError` if a date, ad line, spend or reward column is missing or ambiguous.
    """
    date_column = _find_date_column(header, options)
    levels, index_by_level_role = detect_levels(header, options)
    matches = {
        **{role: header.find_column(role) for role in _ROLES_MATCHED_BY_NAME},
        "platform": header.find_column("platform", "channel"),
        # In a report of keywords or assets, "Status" refers to those and not to the ad line.
        "status": (
            header.find_column("status") if header.find_column("child_entity") is None else None
        ),
        "date": date_column.column_index,
        "period_end": date_column.period_end_index,
        **index_by_level_role,
        **_find_metric_columns(header, options),
        **_find_budget_columns(header, options, levels),
    }
    index_by_role = {role: index for role, index in matches.items() if index is not None}
    layout = ColumnLayout(header, index_by_role, levels, [], date_column.can_be_start_date, options)
    has_ad_line_column = bool(levels.explicit_ad_line_level or levels.ad_line_candidates)
    if not (has_ad_line_column and "spend" in index_by_role) and not options.spend_column:
        layout = _with_channels(layout, _find_channels(header, options.objective))
    if not has_ad_line_column and not layout.channels:
        layout = _with_inferred_ad_line_column(layout)
    _check_roles(layout, options.objective)
    return layout


def _find_date_column(header: ReportHeader, options: ReadOptions) -> DateColumn:
    explicit_index = header.find_option_column(options, "date_column")
    date_index = (
        _infer_date_column_index(header, options.date_format)
        if explicit_index is None
        else explicit_index
    )
    is_period_start = date_index in header.iter_columns_by_role("period_start")
    period_end_index = header.find_column("period_end") if is_period_start else None
    is_row_date = (
        explicit_index is not None
        or period_end_index is not None
        or date_index in header.iter_columns_by_role("date")
    )
    return DateColumn(date_index, period_end_index, can_be_start_date=not is_row_date)


def _infer_date_column_index(header: ReportHeader, date_format: str | None) -> int:
    """Return the index of the date column, found by its name or else by its cells.

    A matching name also needs a date among its cells: "Tag" may be English, or German for "day".
    """
    name_matches = list(header.iter_columns_by_role("date", "period_start"))
    for index in name_matches:
        if any(matches_date_format(cell, date_format) for cell in header.sample_cells(index)):
            return index
    cell_matches = [
        index for index in range(len(header.column_names)) if _is_date_column(header, index)
    ]
    if name_matches and not cell_matches:
        return name_matches[0]  # parsing fails later, with an error that quotes its first cell
    if not cell_matches:
        raise InvalidInputError(
            "There is no date column. Export the report again, split by day, or name it with "
            f"date_column. {header.describe_columns()}",
            "date_column",
        )
    if len({tuple(header.sample_cells(index)[:10]) for index in cell_matches}) > 1:
        raise InvalidInputError(
            f"Several columns hold dates: {header.quote_column_names(cell_matches)}. Name the one "
            "that gives each row's day with date_column.",
            "date_column",
        )
    return cell_matches[0]


def _is_date_column(header: ReportHeader, column_index: int) -> bool:
    """Return whether most sampled cells are dates. The rest may be total labels and footers."""
    sample = header.sample_cells(column_index)
    return 2 * sum(map(is_non_serial_date, sample)) > len(sample)


def _find_metric_columns(header: ReportHeader, options: ReadOptions) -> dict[str, int | None]:
    """Return the indices of the spend, reward, result kind and clicks columns, by role."""
    spend_index = header.find_option_column(options, "spend_column")
    reward_index = header.find_option_column(options, "reward_column")
    if reward_index is None:
        reward_index = _find_reward_column(header, options.objective)
    has_variable_kind = reward_index in set(header.iter_columns_by_role("results"))
    return {
        "spend": header.find_column("spend") if spend_index is None else spend_index,
        "reward": reward_index,
        "result_kind": header.find_column("result_kind") if has_variable_kind else None,
        "clicks": header.find_column("clicks"),
    }


def _find_reward_column(header: ReportHeader, objective: ObjectiveName) -> int | None:
    """Return the index of the best column for `objective` that is not also a spend column."""
    spend_indices = set(header.iter_columns_by_role("spend"))
    reward_indices = header.iter_columns_by_role(*_get_reward_roles(objective))
    return next((index for index in reward_indices if index not in spend_indices), None)


def _get_reward_roles(objective: ObjectiveName) -> list[str]:
    return [objective, "results", "reward"] if objective == "conversions" else [objective, "reward"]


def _find_budget_columns(
    header: ReportHeader, options: ReadOptions, levels: LevelHierarchy
) -> dict[str, int | None]:
    """Return the indices of each level's budget column and of the generic one, by role.

    Without an ad group level, an ad group budget column is the generic one, as in Meta's campaign
    reports.
    """
    level_columns = {
        f"{level}_budget": header.find_column(f"{level}_budget") for level in levels.present_levels
    }
    explicit_index = header.find_option_column(options, "budget_column")
    if explicit_index is not None:
        return level_columns | {"budget": explicit_index}
    roles = ("budget",) if "ad_group" in levels.present_levels else ("budget", "ad_group_budget")
    return level_columns | {"budget": header.find_column(*roles)}


def _find_channels(header: ReportHeader, objective: ObjectiveName) -> list[ChannelColumns]:
    """Return the channels of a wide table, or [] if fewer than two have a spend column."""
    spend_columns = _find_metric_columns_by_channel(header, "spend")
    if len(spend_columns) < 2:
        return []
    reward_columns = _find_metric_columns_by_channel(header, objective)
    unpaired_indices = [
        index for key, (_, index) in spend_columns.items() if key not in reward_columns
    ]
    if unpaired_indices:
        raise InvalidInputError(
            f"The table has spend for each channel, but no {objective} to go with "
            f"{header.quote_column_names(unpaired_indices)}. Add a column such as "
            f"'search_{objective}' for each, or choose another objective.",
            "file",
        )
    return [
        ChannelColumns(name, index, reward_columns[key][1])
        for key, (name, index) in spend_columns.items()
    ]


def _find_metric_columns_by_channel(header: ReportHeader, role: str) -> dict[str, tuple[str, int]]:
    """Return each channel's name and the index of its `role` column, by the name's lookup key."""
    metric_keys = vocabulary.get_role_keys(role)
    columns: dict[str, tuple[str, int]] = {}
    for index, name in enumerate(header.column_names):
        if header.get_column_key(index) in metric_keys:
            continue
        channel = _strip_metric_name(split_currency_suffix(name)[0], metric_keys)
        is_total = vocabulary.matches_role(channel, "total")
        if channel and not is_total and not _NON_CHANNEL_PATTERN.search(name.replace("_", " ")):
            columns.setdefault(to_lookup_key(channel), (channel, index))
    return columns


def _strip_metric_name(column_name: str, metric_keys: Collection[str]) -> str:
    """Return `column_name` without its leading or trailing metric name, or "" if it has none."""
    word_starts = [word.start() for word in _WORD_PATTERN.finditer(column_name)][1:]
    for start in word_starts[-MAX_METRIC_NAME_WORDS:]:
        if to_lookup_key(column_name[start:]) in metric_keys:
            return column_name[:start].strip(_NAME_SEPARATORS)
    for start in reversed(word_starts[:MAX_METRIC_NAME_WORDS]):
        if to_lookup_key(column_name[:start]) in metric_keys:
            return column_name[start:].strip(_NAME_SEPARATORS)
    return ""


def _with_channels(layout: ColumnLayout, channels: list[ChannelColumns]) -> ColumnLayout:
    """Return `layout` as a wide table with `channels`, or unchanged if there are none."""
    if not channels:
        return layout
    # These columns describe a whole row, so they do not apply to any one channel.
    dropped_roles = ("clicks", "result_kind", "platform", *layout.budget_roles)
    index_by_role = {
        role: index for role, index in layout.index_by_role.items() if role not in dropped_roles
    }
    index_by_role |= {"spend": channels[0].spend_index, "reward": channels[0].reward_index}
    levels = layout.levels.with_ad_line_level(GENERIC_AD_LINE_LEVEL)
    return replace(layout, index_by_role=index_by_role, levels=levels, channels=channels)


def _with_inferred_ad_line_column(layout: ColumnLayout) -> ColumnLayout:
    """Return `layout` with its only unassigned text column as the ad line column.

    Raise `InvalidInputError` unless there is exactly one candidate.
    """
    header = layout.header
    segment_indices = set(header.iter_columns_by_role("segment"))
    candidates = [
        index
        for index in layout.find_unassigned_columns(ignored_roles=_DESCRIPTIVE_ROLES)
        if index not in segment_indices and header.sample_cells(index)
        if not is_numeric_or_date_column(header.sample_cells(index))
    ]
    if header.platform:  # a platform's warehouse tables name their entity's id column just "id"
        candidates = list(header.iter_columns_by_key(["id"])) or candidates
    if len(candidates) != 1:
        hint = (
            f"Name one of {header.quote_column_names(candidates)}"
            if candidates
            else "Add one, or name it"
        )
        raise InvalidInputError(
            f"There is no column of ad lines. {hint} with ad_line_column. "
            f"{header.describe_columns()}",
            "ad_line_column",
        )
    # If the ad lines are accounts, drop the account role so that they share one campaign.
    is_account = layout.index_by_role.get("account") == candidates[0]
    index_by_role = {
        role: index
        for role, index in layout.index_by_role.items()
        if not is_account or role != "account"
    }
    levels = layout.levels.with_ad_line_level(CUSTOM_AD_LINE_LEVEL)
    return replace(
        layout, index_by_role=index_by_role | {CUSTOM_AD_LINE_LEVEL: candidates[0]}, levels=levels
    )


def _check_roles(layout: ColumnLayout, objective: ObjectiveName) -> None:
    """Raise `InvalidInputError` if spend or reward is missing, or a column has two main roles."""
    problem_by_role = {
        "spend": "There is no spend column. Add one to the export,",
        "reward": f"There is no {objective} column. Choose another objective,",
    }
    for role, problem in problem_by_role.items():
        if role not in layout.index_by_role:
            option_name = f"{role}_column"
            message = f"{problem} or name it with {option_name}. {layout.header.describe_columns()}"
            raise InvalidInputError(message, option_name)
    levels = layout.levels
    exclusive_roles = (
        "date",
        "spend",
        "reward",
        "budget",
        levels.explicit_ad_line_level,
        levels.explicit_parent_level,
    )
    indices = [
        layout.index_by_role[role] for role in exclusive_roles if role in layout.index_by_role
    ]
    if len(set(indices)) < len(indices):
        raise InvalidInputError("One column is given two roles. Check the column options.", "file")
