"""Allocation requests, and the conversion of campaign settings to optimizer constraints."""

import datetime as dt
import hashlib
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray
from app.bandit.optimization.bounds import GroupPartition
from app.bandit.optimization.hard_constraints import GroupShareConstraints, HardConstraints
from app.domain.campaign import Campaign
from app.domain.experiment import ControlArm

UNBOUNDED_STEP_COUNT = 2**62


@dataclass(frozen=True)
class AllocationRequest:
    """A campaign and the date for which to allocate its budget."""

    campaign: Campaign
    date: dt.date
    control_arm: ControlArm | None = None  # set if it is an experiment's control on `date`

    @property
    def seed(self) -> int:
        """Return the Thompson sampling seed, a hash of the date and the ad line ids.

        The campaign id is omitted so that a copy in another currency gets the same shares.
        """
        hash_input = "/".join([self.date.isoformat(), *self.campaign.ad_lines_by_id])
        return int.from_bytes(hashlib.blake2b(hash_input.encode(), digest_size=8).digest())

    def build_hard_constraints(self, grid_size: int, is_inactive: BoolArray) -> HardConstraints:
        """Return the constraints for `date`, with no budget for ad lines in `is_inactive` (K,).

        If pacing determines the daily budget, the total is the period's even pace.
        """
        campaign = self.campaign
        budget = campaign.get_daily_budget(self.date) or campaign.baseline_daily_budget
        constraints = build_campaign_constraints(
            campaign, budget, grid_size, is_inactive | (not campaign.is_scheduled_on(self.date))
        )
        return constraints.with_total(constraints.total_steps) if campaign.groups else constraints

    def get_control_shares(self) -> FloatArray | None:
        """Return the control arm's fixed shares (K,), or None if the campaign is not a control."""
        if self.control_arm is None:
            return None
        return np.array(
            [
                self.control_arm.shares.get(ad_line_id, 0.0)
                for ad_line_id in self.campaign.ad_lines_by_id
            ]
        )


def build_campaign_constraints(
    campaign: Campaign, budget: Decimal, grid_size: int, is_inactive: BoolArray
) -> HardConstraints:
    """Return the limits of `campaign` in budget steps, for a daily total of `budget`."""
    ad_lines, budget_step = campaign.ad_lines_by_id.values(), campaign.effective_budget_step

    def to_steps(amount: Decimal | None, default: int = 0) -> int:
        return default if amount is None else int(amount / budget_step)

    min_if_funded = np.array([to_steps(ad_line.min_if_funded) for ad_line in ad_lines])
    return HardConstraints(
        total_steps=to_steps(budget),
        budget_step=float(budget_step),
        grid_size=grid_size,
        min_steps=np.array([to_steps(ad_line.min_budget) for ad_line in ad_lines]),
        max_steps=np.array(
            [to_steps(ad_line.max_budget, UNBOUNDED_STEP_COUNT) for ad_line in ad_lines]
        ),
        min_if_funded=min_if_funded * (min_if_funded > 1),  # a minimum of one step never binds
        is_paused=is_inactive,
        max_daily_change=campaign.max_daily_change,
        spend_all=campaign.spend_all,
        min_change=campaign.min_change or 0.0,
        groups=build_group_constraints(campaign),
    )


def build_group_constraints(campaign: Campaign) -> GroupShareConstraints | None:
    """Return the membership and share bounds of the campaign's groups, or None if it has none."""
    if not campaign.groups:
        return None
    attributes = list(map(campaign.merge_attributes, campaign.ad_lines_by_id.values()))
    membership_mask = np.array(
        [list(map(group.matches_attributes, attributes)) for group in campaign.groups]
    )
    # Use the exact decimal value: 0.2 of 1,000 is 200, but the nearest float rounds up to 201.
    share_bounds = [
        [Fraction(str(share)) for share in group.share_bounds] for group in campaign.groups
    ]
    return GroupShareConstraints(
        GroupPartition.from_membership(membership_mask), *zip(*share_bounds, strict=True)
    )
