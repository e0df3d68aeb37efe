"""Experiments: A/B tests of the bandit against a control allocation."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from app.domain.campaign import Campaign
from app.domain.choices import ControlStrategy, ExperimentArm, ExperimentDesign
from app.domain.goals import DateRange
from app.domain.schema import Interval, ResponseSchema

Verdict = Literal["too_early", "better", "worse", "unclear"]


@dataclass(frozen=True)
class Experiment(ResponseSchema):
    """An A/B test of the bandit against a control allocation."""

    id: str
    """The experiment's id."""
    name: str | None
    """The experiment's name."""
    control: ControlStrategy
    """The control arm's allocation: the campaign's `current` shares, or `even` shares."""
    start_date: dt.date
    """The first day of the experiment."""
    end_date: dt.date
    """The last day of the experiment."""
    seed: int
    """The seed of the random assignment to arms."""
    design: ExperimentDesign
    """`pairs` compares matched campaigns. `alternating` compares weeks within each campaign."""
    size: int
    """The initial number of pairs, or of alternating campaigns."""
    planned_end_date: dt.date
    """The original last day. It is later than `end_date` if the experiment was stopped early."""
    verdict_date: dt.date
    """The earliest date of a verdict, which allows for conversion delay."""
    detectable_lift: float | None
    """The true lift that would be detected with about 80% probability, estimated from the variance
    of rewards before the experiment. Null if there was too little data."""

    @property
    def day_count(self) -> int:
        return DateRange(self.start_date, self.end_date).day_count

    @property
    def is_stopped_early(self) -> bool:
        return self.end_date < self.planned_end_date


@dataclass(frozen=True)
class ArmAssignment:
    """The assignment of one campaign to an experiment arm."""

    campaign: Campaign  # may be loaded without its ad lines
    pair: int
    arm: ExperimentArm
    shares: Mapping[str, float]  # the control's fixed shares by ad line id; empty for even shares
    control_weeks: Sequence[int] = ()  # zero-based week indices, if `arm` is "both"


@dataclass(frozen=True)
class ControlArm:
    """The fixed shares that a campaign gets on a day when it is in the control arm."""

    shares: Mapping[str, float]  # by ad line id; empty for even shares


@dataclass(frozen=True)
class Participant(ResponseSchema):
    """A campaign in an experiment."""

    id: str
    """The campaign's id."""
    name: str | None
    """The campaign's name."""
    pair: int
    """The number of the campaign's pair. Campaigns are paired by their earlier rewards, and an
    alternating campaign is its own pair."""
    arm: ExperimentArm
    """The randomly assigned arm, or `both` for an alternating campaign."""
    daily_reward_before: float | None
    """The mean daily reward in the four weeks before the experiment."""
    daily_reward_during: float | None
    """The mean daily reward during the experiment."""
    control_weeks: tuple[dt.date, ...]
    """For an alternating campaign, the first day of each week in the control arm."""


@dataclass(frozen=True)
class ExperimentReport(Experiment):
    """An experiment with its measured effects and verdict."""

    verdict: Verdict
    """How the bandit performed against the control. It is `too_early` until `verdict_date`, and for
    up to a week longer while observations are missing. It is also `unclear` if the data cannot
    support a verdict."""
    summary: str
    """An explanation of the verdict."""
    basis: tuple[str, ...]
    """Which data was compared, and which was excluded."""
    final: bool
    """Whether the report is stored, so that later observations and deletions cannot change it."""
    days_with_results: int
    """The median, over pairs, of the number of days on which both arms have observations."""
    pairs_with_results: int
    """The number of pairs of campaigns, or of weeks, with at least one such day."""
    reward_lift: Interval | None
    """The relative change in daily reward, adjusted for the period before the experiment, with a
    95% interval."""
    cost_per_result_change: Interval | None
    """The relative change in cost per result, with a 95% interval. Below 0 means cheaper."""
    spend_change: Interval | None
    """The relative change in spend, with a 95% interval."""
    campaigns: tuple[Participant, ...]
    """The campaigns and their arms."""
