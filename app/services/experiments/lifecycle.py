"""Starting and stopping experiments."""

import datetime as dt
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from app.db import experiments, observations
from app.domain.campaign import ONE_DAY, Campaign
from app.domain.choices import ControlStrategy, ExperimentDesign
from app.domain.errors import ConflictError, InvalidInputError
from app.domain.experiment import ArmAssignment, Experiment, ExperimentReport
from app.domain.goals import DateRange
from app.domain.objective import OBJECTIVES
from app.recommendation.batches import partition_campaigns
from app.recommendation.experiments import designs
from app.recommendation.experiments.designs import CampaignTimeSeries
from app.recommendation.inference import build_batch_state
from app.services.context import ServiceContext
from app.services.experiments.evaluation import (
    get_experiment_report,
    load_and_evaluate_experiment,
    load_experiment,
)
from app.services.model_inputs import load_allocation_inputs
from app.services.models.versions import load_serving_model
from app.services.unit_of_work import open_unit_of_work

SEED_BITS = 48


@dataclass(frozen=True)
class ExperimentSpec:
    """The parameters of a new experiment."""

    id: str
    campaign_ids: Sequence[str]
    name: str | None = None
    design: ExperimentDesign = "pairs"
    control: ControlStrategy = "current"
    start_date: dt.date | None = None  # defaults to the latest of the campaigns' tomorrows
    days: int | None = None  # defaults to the design's default duration
    seed: int | None = None  # for the arm assignment; random by default


def start_experiment(
    context: ServiceContext, spec: ExperimentSpec, *, dry_run: bool = False
) -> ExperimentReport:
    """Validate `spec`, assign its campaigns to arms, and return the initial report."""
    day_count = spec.days or designs.DEFAULT_DURATION_DAYS[spec.design]
    designs.validate_experiment_size(spec.design, len(spec.campaign_ids), day_count)
    with open_unit_of_work(context, dry_run=dry_run) as unit_of_work:
        connection = unit_of_work.connection
        if experiments.find_experiment(connection, spec.id, advertiser=None):
            raise _build_duplicate_id_error(spec.id)
        campaigns = unit_of_work.lock_campaigns(spec.campaign_ids)
        _validate_campaigns(spec.campaign_ids, campaigns)
        start_date = spec.start_date or max(
            campaign.get_tomorrow(context.now()) for campaign in campaigns
        )
        date_range = DateRange(start_date, start_date + (day_count - 1) * ONE_DAY)
        _validate_dates(connection, campaigns, date_range)
        experiment, assignments = _build_experiment(
            context, connection, spec, campaigns, date_range
        )
        if not unit_of_work.add_experiment(experiment, assignments):
            raise _build_duplicate_id_error(spec.id)
        for assignment in assignments:
            summary = (
                f"Experiment {experiment.id!r}, from {start_date}, in the arm {assignment.arm}."
            )
            unit_of_work.record_private_change("start_experiment", assignment.campaign, summary)
        # Evaluate as of before the start: there are no observations yet, even for past dates.
        day_before_start = dt.datetime.combine(start_date - ONE_DAY, dt.time(), dt.UTC)
        return load_and_evaluate_experiment(
            connection, experiment, min(context.now(), day_before_start)
        ).report


def stop_experiment(context: ServiceContext, experiment_id: str) -> ExperimentReport:
    """End the experiment today, unless it has already ended, and return its report.

    From tomorrow, the control campaigns receive the bandit's allocations.
    """
    now = context.now()
    with open_unit_of_work(context) as unit_of_work:
        experiment = load_experiment(context, unit_of_work.connection, experiment_id)
        assignments = experiments.load_assignments(unit_of_work.connection, experiment_id)
        controls = unit_of_work.lock_campaigns(
            [assignment.campaign.id for assignment in assignments if assignment.arm != "bandit"]
        )
        today = min((campaign.get_today(now) for campaign in controls), default=now.date())
        end_date = max(today, experiment.start_date - ONE_DAY)
        if end_date < experiment.end_date:
            verdict_date = end_date + (experiment.verdict_date - experiment.end_date)
            stopped_experiment = replace(experiment, end_date=end_date, verdict_date=verdict_date)
            unit_of_work.stop_experiment(stopped_experiment, controls)
            for assignment in assignments:
                summary = f"Experiment {experiment_id!r} ends on {end_date}."
                unit_of_work.record_private_change("stop_experiment", assignment.campaign, summary)
    return get_experiment_report(context, experiment_id)


def _build_duplicate_id_error(experiment_id: str) -> ConflictError:
    return ConflictError(f"Experiment {experiment_id!r} exists already. Choose another id.", "id")


def _validate_campaigns(requested_ids: Sequence[str], campaigns: Sequence[Campaign]) -> None:
    """Raise InvalidInputError unless the ids are known, unique and share an additive objective."""
    invalid_ids = list(Counter(requested_ids) - Counter(campaign.id for campaign in campaigns))
    if invalid_ids:
        message = f"Campaign {invalid_ids[0]!r} is unknown or listed twice. Correct the list."
        raise InvalidInputError(message, "campaign_ids")
    objective, *other_objectives = {OBJECTIVES[campaign.objective] for campaign in campaigns}
    if other_objectives or not objective.is_additive:
        raise InvalidInputError(
            "The campaigns must share one objective: clicks, conversions or revenue. "
            "A percentage lift is undefined for a score.",
            "campaign_ids",
        )


def _validate_dates(
    connection: Connection, campaigns: Sequence[Campaign], date_range: DateRange
) -> None:
    """Raise an error if a campaign has an overlapping experiment or is observed past the start."""
    id_by_key = {campaign.key: campaign.id for campaign in campaigns}
    start_date = date_range.first_date
    overlaps = experiments.find_overlapping_experiments(
        connection, list(id_by_key), start_date, date_range.last_date
    )
    if overlaps:
        campaign_key, experiment_id = next(iter(overlaps.items()))
        raise ConflictError(
            f"Campaign {id_by_key[campaign_key]!r} is in experiment {experiment_id!r} on those "
            "dates. Stop that experiment, or start later.",
            "start_date",
        )
    observed_keys = observations.find_campaigns_with_observations(
        connection, list(id_by_key), since=start_date
    )
    if observed_keys:
        raise InvalidInputError(
            f"Campaign {id_by_key[observed_keys[0]]!r} already has observations on or after "
            f"{start_date}. Start later.",
            "start_date",
        )


def _build_experiment(
    context: ServiceContext,
    connection: Connection,
    spec: ExperimentSpec,
    campaigns: Sequence[Campaign],
    date_range: DateRange,
) -> tuple[Experiment, list[ArmAssignment]]:
    seed = secrets.randbits(SEED_BITS) if spec.seed is None else spec.seed
    lookback_start = (
        date_range.first_date - designs.compute_lookback_days(date_range.day_count) * ONE_DAY
    )
    lookback_range = DateRange(lookback_start, date_range.first_date - ONE_DAY)
    lookback_series = CampaignTimeSeries.from_daily_totals(
        campaigns,
        observations.load_daily_totals(
            connection, [campaign.key for campaign in campaigns], lookback_range
        ),
    )
    assignments = designs.assign_arms(
        spec.design, campaigns, lookback_series, date_range.day_count, seed
    )
    shares_by_campaign, delay_days = _compute_control_shares_and_delay(
        context, connection, campaigns, date_range.first_date
    )
    if spec.control == "current":
        assignments = [
            assignment
            if assignment.arm == "bandit"
            else replace(assignment, shares=shares_by_campaign.get(assignment.campaign.id, {}))
            for assignment in assignments
        ]
    experiment = Experiment(
        id=spec.id,
        name=spec.name,
        control=spec.control,
        start_date=date_range.first_date,
        end_date=date_range.last_date,
        seed=seed,
        design=spec.design,
        size=assignments[-1].pair,
        planned_end_date=date_range.last_date,
        verdict_date=date_range.last_date + (delay_days + 1) * ONE_DAY,
        detectable_lift=designs.estimate_detectable_lift(
            spec.design, lookback_series, date_range.day_count
        ),
    )
    return experiment, assignments


def _compute_control_shares_and_delay(
    context: ServiceContext, connection: Connection, campaigns: Sequence[Campaign], date: dt.date
) -> tuple[dict[str, dict[str, float]], int]:
    """Return the control shares, and the days that the verdict must wait for conversion delay.

    The shares are the unnormalized budgets before `date`, keyed by campaign id, then ad line id.
    """
    objective = OBJECTIVES[campaigns[0].objective]
    model = load_serving_model(context, connection, objective.name)
    date_by_campaign = {campaign.key: date for campaign in campaigns}
    shares_by_campaign, delay_days = {}, 0
    for batch in partition_campaigns(campaigns):
        batch_state = build_batch_state(
            *load_allocation_inputs(connection, batch, date_by_campaign), model
        )
        for campaign, allocation_state in zip(batch, batch_state.allocation_states, strict=True):
            if allocation_state.previous_budget is not None:
                budgets = allocation_state.previous_budget.tolist()
                shares_by_campaign[campaign.id] = dict(
                    zip(campaign.ad_lines_by_id, budgets, strict=True)
                )
        if objective.has_conversion_delay:
            delay_days = max(delay_days, designs.estimate_verdict_delay_days(batch_state))
    return shares_by_campaign, delay_days
