"""Read queries for experiments and their campaigns' arm assignments."""

import datetime as dt
from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, any_, exists, func, select, true

from app.db.campaigns import is_visible_to
from app.db.expressions import (
    CAMPAIGN_DATES,
    build_campaign_date_parameters,
    get_dataclass_columns,
    matches_any,
)
from app.db.tables import assignments, campaigns, experiments
from app.domain.campaign import Campaign
from app.domain.experiment import ArmAssignment, ControlArm, Experiment, ExperimentReport
from app.domain.goals import DateRange
from app.domain.observations import DAYS_PER_WEEK

_SELECT_EXPERIMENTS = select(*get_dataclass_columns(Experiment, experiments))
_WEEK_INDEX = (CAMPAIGN_DATES.c.date - experiments.c.start_date) // DAYS_PER_WEEK
_SELECT_CONTROL_ARMS = (
    select(CAMPAIGN_DATES.c.key, assignments.c.shares)
    .join_from(CAMPAIGN_DATES, assignments, assignments.c.campaign_key == CAMPAIGN_DATES.c.key)
    .join(experiments)
    .where((assignments.c.arm == "control") | (_WEEK_INDEX == any_(assignments.c.control_weeks)))
    .where(CAMPAIGN_DATES.c.date.between(experiments.c.start_date, experiments.c.end_date))
)
_IS_OPEN = experiments.c.final_report.is_(None)


def _is_experiment_visible_to(advertiser: str | None) -> ColumnElement[bool]:
    """Return the SQL condition that `advertiser` may see an experiment.

    All of its campaigns must have belonged to `advertiser` at the start, and must still do so.
    """
    if advertiser is None:
        return true()
    has_hidden_campaign = exists().where(
        assignments.c.experiment_id == experiments.c.id,
        assignments.c.campaign_key == campaigns.c.key,
        is_visible_to(advertiser).is_not(true()),
    )
    return (experiments.c.advertiser == advertiser) & ~has_hidden_campaign


def find_experiment(
    connection: Connection, experiment_id: str, advertiser: str | None
) -> Experiment | None:
    """Return the experiment, or None if it is unknown or not visible to `advertiser`."""
    query = _SELECT_EXPERIMENTS.where(
        experiments.c.id == experiment_id, _is_experiment_visible_to(advertiser)
    )
    row = connection.execute(query).first()
    return Experiment(*row) if row else None


def list_experiments(
    connection: Connection, advertiser: str | None, after_id: str, limit: int
) -> list[Experiment]:
    """Return up to `limit` visible experiments whose ids follow `after_id`, ordered by id."""
    query = _SELECT_EXPERIMENTS.where(
        experiments.c.id > after_id, _is_experiment_visible_to(advertiser)
    )
    rows = connection.execute(query.order_by(experiments.c.id).limit(limit))
    return [Experiment(*row) for row in rows]


def load_final_report(connection: Connection, experiment_id: str) -> ExperimentReport | None:
    """Return the experiment's final report, or None if none has been saved."""
    return connection.scalar(select(experiments.c.final_report).filter_by(id=experiment_id))


def list_open_with_verdict_due(connection: Connection, date_range: DateRange) -> list[Experiment]:
    """Return the experiments without a final report whose verdict date is in `date_range`."""
    query = _SELECT_EXPERIMENTS.where(_IS_OPEN, experiments.c.verdict_date.between(*date_range))
    return [Experiment(*row) for row in connection.execute(query)]


def list_open_for_campaign(connection: Connection, campaign_key: int) -> list[Experiment]:
    """Return the campaign's experiments that have no final report, ordered by id."""
    query = _SELECT_EXPERIMENTS.join(assignments).where(
        _IS_OPEN, assignments.c.campaign_key == campaign_key
    )
    return [Experiment(*row) for row in connection.execute(query.order_by(experiments.c.id))]


def load_assignments(connection: Connection, experiment_id: str) -> list[ArmAssignment]:
    """Return the assignments ordered by pair, bandit arm first. Campaigns have no ad lines."""
    assignment_columns = assignments.c["pair", "arm", "shares", "control_weeks"]
    campaign_columns = get_dataclass_columns(Campaign, campaigns, exclude=["ad_lines", "shares"])
    query = (
        select(*assignment_columns, *campaign_columns)
        .join_from(assignments, campaigns)
        .where(assignments.c.experiment_id == experiment_id)
        .order_by(assignments.c.pair, assignments.c.arm)
    )
    return [
        ArmAssignment(
            Campaign(**{column.name: row[column] for column in campaign_columns}, ad_lines=()),
            *(row[column] for column in assignment_columns),
        )
        for row in connection.execute(query).mappings()
    ]


def find_overlapping_experiments(
    connection: Connection, campaign_keys: Sequence[int], first_date: dt.date, last_date: dt.date
) -> dict[int, str]:
    """Return, by campaign key, the id of its experiment that overlaps the given dates, if any."""
    overlap_start = func.greatest(experiments.c.start_date, first_date)
    overlap_end = func.least(experiments.c.end_date, last_date)
    query = (
        select(assignments.c.campaign_key, experiments.c.id)
        .join_from(assignments, experiments)
        .where(matches_any(assignments.c.campaign_key, campaign_keys), overlap_start <= overlap_end)
    )
    return {key: experiment_id for key, experiment_id in connection.execute(query)}


def load_control_arms(
    connection: Connection, date_by_key: Mapping[int, dt.date]
) -> dict[int, ControlArm]:
    """Return the control arm of each campaign that is a control on its date, by campaign key."""
    rows = connection.execute(
        _SELECT_CONTROL_ARMS, build_campaign_date_parameters(date_by_key.items())
    )
    return {key: ControlArm(shares) for key, shares in rows}
