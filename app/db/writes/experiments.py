"""Statements that write experiments."""

from collections.abc import Sequence

from sqlalchemy import Connection, update
from sqlalchemy.dialects.postgresql import insert

from app.db.tables import assignments, experiments
from app.domain.experiment import ArmAssignment, Experiment, ExperimentReport


def insert_experiment(
    connection: Connection, experiment: Experiment, arm_assignments: Sequence[ArmAssignment]
) -> bool:
    """Insert `experiment` and its assignments. Return False if its id already exists."""
    advertiser, *other_advertisers = {
        assignment.campaign.advertiser for assignment in arm_assignments
    }
    statement = insert(experiments).values(
        **vars(experiment), advertiser=None if other_advertisers else advertiser
    )
    insert_if_absent = statement.on_conflict_do_nothing()
    if connection.scalar(insert_if_absent.returning(experiments.c.id)) is None:
        return False
    rows = [
        {
            "campaign_key": assignment.campaign.key,
            "pair": assignment.pair,
            "arm": assignment.arm,
            "shares": assignment.shares,
            "control_weeks": assignment.control_weeks,
        }
        for assignment in arm_assignments
    ]
    connection.execute(insert(assignments).values(experiment_id=experiment.id), rows)
    return True


def update_experiment_dates(connection: Connection, experiment: Experiment) -> None:
    """Store the `end_date` and `verdict_date` of `experiment`."""
    dates = {"end_date": experiment.end_date, "verdict_date": experiment.verdict_date}
    connection.execute(update(experiments).filter_by(id=experiment.id).values(dates))


def save_final_report(connection: Connection, report: ExperimentReport) -> None:
    """Store `report` as its experiment's final report, unless one is already stored."""
    statement = (
        update(experiments).filter_by(id=report.id).where(experiments.c.final_report.is_(None))
    )
    connection.execute(statement.values(final_report=report))
