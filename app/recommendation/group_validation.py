"""Validation that the share bounds of a campaign's groups are feasible."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from app.bandit.optimization.bounds import INFEASIBLE, BudgetBounds
from app.domain.campaign import Campaign
from app.domain.errors import InvalidInputError
from app.domain.goals import Group
from app.domain.money import format_decimal
from app.recommendation.allocation_request import (
    build_campaign_constraints,
    build_group_constraints,
)

# The total, in budget steps, at which shares are checked without the ad lines' limits.
SHARE_CHECK_STEP_COUNT = 10**6


def validate_groups(campaign: Campaign, previous_campaign: Campaign | None = None) -> None:
    """Raise `InvalidInputError` if a group is empty or the groups' shares are infeasible.

    Nothing is raised if `previous_campaign` was already invalid, as it can be after an import or a
    deletion, so that its groups do not block unrelated changes.
    """
    message = _find_validation_error(campaign)
    if message and not (previous_campaign and _find_validation_error(previous_campaign)):
        raise InvalidInputError(message, "groups")


def _find_validation_error(campaign: Campaign) -> str | None:
    for group in campaign.groups:
        if not any(
            group.matches_attributes(campaign.merge_attributes(ad_line))
            for ad_line in campaign.ad_lines
        ):
            return f"No ad line is in group {group.label}. Check the attribute and its value."
    if not campaign.groups:
        return None
    if not _has_feasible_shares(campaign):
        return (
            "These shares cannot add up to the whole budget: "
            f"{_describe_conflicting_groups(campaign, _has_feasible_shares)}. "
            "Lower a min_share or raise a max_share."
        )
    if not _has_feasible_ad_line_bounds(campaign):
        return (
            "The ad lines' limits (min_budget, max_budget, min_if_funded) and the budget_step do "
            f"not allow these shares of {format_decimal(campaign.baseline_daily_budget)} a day: "
            f"{_describe_conflicting_groups(campaign, _has_feasible_ad_line_bounds)}. "
            "Change the limits or the shares."
        )
    return None


def _has_feasible_shares(campaign: Campaign) -> bool:
    """Return whether the shares can sum to the whole budget, ignoring the ad lines' limits."""
    zeros = np.zeros(len(campaign.ad_lines), np.int64)
    groups = build_group_constraints(campaign)
    if groups is None:
        return True
    bounds = BudgetBounds(
        zeros,
        zeros + SHARE_CHECK_STEP_COUNT,
        zeros > 0,
        groups.compute_requested_bounds(SHARE_CHECK_STEP_COUNT),
    )
    return bounds.compute_max_total_if_all_funded(SHARE_CHECK_STEP_COUNT) == SHARE_CHECK_STEP_COUNT


def _has_feasible_ad_line_bounds(campaign: Campaign) -> bool:
    """Return whether the ad lines' limits allow the shares at the baseline daily budget.

    Pausing must never be rejected, so a paused ad line counts as active with no minimum budget.
    """
    is_paused = np.array([ad_line.paused for ad_line in campaign.ad_lines_by_id.values()])
    constraints = build_campaign_constraints(
        campaign, campaign.baseline_daily_budget, grid_size=1, is_inactive=np.zeros_like(is_paused)
    )
    if constraints.groups is None:
        return True
    constraints = replace(
        constraints,
        min_steps=constraints.min_steps * ~is_paused,
        group_bounds=constraints.groups.compute_requested_bounds(constraints.total_steps),
    )
    return (
        constraints.compute_bounds().find_max_feasible_total(constraints.total_steps).total_steps
        != INFEASIBLE
    )


def _describe_conflicting_groups(
    campaign: Campaign, is_feasible: Callable[[Campaign], bool]
) -> str:
    """Describe a minimal infeasible set of groups: removing any one satisfies `is_feasible`."""
    conflicting_groups = campaign.groups
    for index in reversed(range(len(conflicting_groups))):
        other_groups = conflicting_groups[:index] + conflicting_groups[index + 1 :]
        if not is_feasible(replace(campaign, groups=other_groups)):
            conflicting_groups = other_groups
    return "; ".join(map(_format_group, conflicting_groups))


def _format_group(group: Group) -> str:
    share_by_name = {"min_share": group.min_share, "max_share": group.max_share}
    bounds = [f"{name} {share:g}" for name, share in share_by_name.items() if share is not None]
    return f"{group.label} with {' and '.join(bounds)}"
