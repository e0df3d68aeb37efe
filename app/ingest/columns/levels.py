"""The account levels in a report (campaign, ad group, ...), and which one holds the ad lines.

A level is identified by the role of its name column, such as "ad_group". Its id column has the
same role with the suffix "_id".
"""

from dataclasses import dataclass, replace

from app.ingest import vocabulary
from app.ingest.columns.header import ReportHeader
from app.ingest.options import ReadOptions
from app.ingest.vocabulary import ACCOUNT_LEVELS

# Levels for columns that serve as campaigns or ad lines, but are not a level of any platform.
CUSTOM_PARENT_LEVEL, CUSTOM_AD_LINE_LEVEL = "other_parent", "other_line"
GENERIC_AD_LINE_LEVEL = ACCOUNT_LEVELS[-1]
SHARED_BUDGET_LEVEL = "shared_budget"

_PARENT_LEVELS = ("portfolio", "campaign", "order")
_DEFAULT_BUDGET_LEVEL = "ad_group"
_LEVEL_ORDER = (CUSTOM_PARENT_LEVEL, *ACCOUNT_LEVELS, CUSTOM_AD_LINE_LEVEL)


@dataclass(frozen=True)
class LevelHierarchy:
    """The levels that a report has columns for, and any fixed choice of ad line or parent level."""

    present_levels: tuple[str, ...]  # coarsest first
    explicit_ad_line_level: str | None = None
    explicit_parent_level: str | None = None

    @property
    def ad_line_candidates(self) -> list[str]:
        """The levels that can be the default ad line level, coarsest first."""
        levels = (
            self.list_finer_levels(self.explicit_parent_level)
            if self.explicit_parent_level
            else self.present_levels
        )
        return [level for level in levels if level != SHARED_BUDGET_LEVEL]

    def select_ad_line_level(self, platform: str | None) -> str:
        """Return the explicit ad line level, or else the level that holds budgets on `platform`.

        If the report lacks that level, use the nearest coarser one, or else the nearest finer one.
        """
        if self.explicit_ad_line_level:
            return self.explicit_ad_line_level
        platform_info = vocabulary.load_vocabularies().get(platform or "")
        budget_level = (platform_info and platform_info.budget_level) or _DEFAULT_BUDGET_LEVEL
        coarse_levels = [
            level for level in self.ad_line_candidates if not is_finer_level(level, budget_level)
        ]
        return coarse_levels[-1] if coarse_levels else self.ad_line_candidates[0]

    def get_parent_level(self, ad_line_level: str) -> str | None:
        """Return the level that groups ad lines of `ad_line_level` into campaigns, if any."""
        coarser_levels = (
            level
            for level in reversed(self.present_levels)
            if level in _PARENT_LEVELS and is_finer_level(ad_line_level, level)
        )
        return self.explicit_parent_level or next(coarser_levels, None)

    def with_ad_line_level(self, level: str) -> LevelHierarchy:
        """Return a copy with `level` appended as the explicit ad line level."""
        return replace(
            self, present_levels=(*self.present_levels, level), explicit_ad_line_level=level
        )

    def list_finer_levels(self, level: str) -> list[str]:
        """Return the present levels below `level`, coarsest first."""
        return [other for other in self.present_levels if is_finer_level(other, level)]


def is_finer_level(level: str, other_level: str) -> bool:
    """Return whether `level` is below `other_level` in the account hierarchy."""
    return _LEVEL_ORDER.index(level) > _LEVEL_ORDER.index(other_level)


def detect_levels(
    header: ReportHeader, options: ReadOptions
) -> tuple[LevelHierarchy, dict[str, int]]:
    """Return the levels in `header`, and the indices of their name and id columns by role."""
    index_by_role: dict[str, int] = {}
    for level in ACCOUNT_LEVELS:
        if level == SHARED_BUDGET_LEVEL and not vocabulary.get_platform_keys(
            level, header.platform
        ):
            continue
        for role in (level, f"{level}_id"):
            if (column_index := header.find_column(role)) is not None:
                index_by_role[role] = column_index

    def register_option_level(option_name: str, custom_level: str) -> str | None:
        """Return the level of the column that an option names, adding it if it is unknown."""
        column_index = header.find_option_column(options, option_name)
        if column_index is None:
            return None
        role = next(
            (role for role, index in index_by_role.items() if index == column_index), custom_level
        )
        index_by_role[role] = column_index
        return role.removesuffix("_id")

    parent_level = register_option_level("campaign_column", CUSTOM_PARENT_LEVEL)
    ad_line_level = register_option_level("ad_line_column", CUSTOM_AD_LINE_LEVEL)
    present_levels = tuple(
        level for level in _LEVEL_ORDER if level in index_by_role or f"{level}_id" in index_by_role
    )
    if (
        ad_line_level is None
        and GENERIC_AD_LINE_LEVEL in present_levels
        and parent_level != GENERIC_AD_LINE_LEVEL
    ):
        ad_line_level = GENERIC_AD_LINE_LEVEL
    return LevelHierarchy(present_levels, ad_line_level, parent_level), index_by_role
