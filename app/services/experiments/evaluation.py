"""Evaluating experiments, and storing a final report once its data are complete."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from app.db import experiments, observations
from app.domain.campaign import ONE_DAY, Campaign
from app.domain.errors import NotFoundError
from app.domain.experiment import ArmAssignment, Experiment, ExperimentReport
from app.domain.goals import DateRange
from app.recommendation.experiments.designs import PRE_PERIOD_DAYS, CampaignTimeSeries
from app.recommendation.experiments.evaluation import (
    ExperimentData,
    ExperimentEvaluation,
    evaluate_experiment,
)
from app.services.context import ServiceContext
from app.services.pagination import ItemPage, build_page
from app.services.unit_of_work import UnitOfWork, open_unit_of_work

# Days after the verdict date during which the scheduler finalizes a report. After that, only a
# request finalizes it.
AUTO_FINALIZE_WINDOW_DAYS = 60


def load_experiment(
    context: ServiceContext, connection: Connection, experiment_id: str
) -> Experiment:
    """Return the experiment, or raise NotFoundError if it is unknown or hidden from the caller."""
    experiment = experiments.find_experiment(connection, experiment_id, context.advertiser)
    if experiment is None:
        message = f"There is no experiment {experiment_id!r}. GET /v1/experiments lists them."
        raise NotFoundError(message, "experiment_id")
    return experiment


def list_experiments(context: ServiceContext, after: str, limit: int) -> ItemPage[Experiment]:
    """Return a page of the experiments visible to the caller whose ids follow `after`."""
    with context.database.begin_transaction() as connection:
        items = experiments.list_experiments(connection, context.advertiser, after, limit + 1)
    return build_page(items, limit, lambda experiment: experiment.id)


def get_experiment_report(
    context: ServiceContext, experiment_id: str, *, is_preview: bool = False
) -> ExperimentReport:
    """Return the stored final report if there is one, or else a new evaluation.

    A new evaluation that can be finalized is stored as the final report, unless `is_preview`.
    """
    with context.database.begin_snapshot() as connection:
        experiment = load_experiment(context, connection, experiment_id)
        if final_report := experiments.load_final_report(connection, experiment_id):
            return final_report
        evaluation = load_and_evaluate_experiment(connection, experiment, context.now())
    if is_preview or not evaluation.can_finalize:
        return evaluation.report
    with open_unit_of_work(context) as unit_of_work:
        unit_of_work.save_final_report(replace(evaluation.report, final=True))
        return (
            experiments.load_final_report(unit_of_work.connection, experiment_id)
            or evaluation.report
        )


def finalize_due_reports(context: ServiceContext) -> None:
    """Finalize the reports whose verdict date has passed and whose data are complete.

    The scheduler calls this, so that a verdict does not depend on when it is first requested.
    """
    today = context.now().date()
    with context.database.begin_transaction() as connection:
        due_experiments = experiments.list_open_with_verdict_due(
            connection, DateRange(today - AUTO_FINALIZE_WINDOW_DAYS * ONE_DAY, today)
        )
    for experiment in due_experiments:
        get_experiment_report(context, experiment.id)


def finalize_reports_before_deletion(
    context: ServiceContext, unit_of_work: UnitOfWork, campaign: Campaign
) -> None:
    """Finalize the due reports that are complete or conclusive and that include `campaign`.

    Call this before deleting the campaign or any of its observations, to preserve the verdicts.
    """
    for experiment in experiments.list_open_for_campaign(unit_of_work.connection, campaign.key):
        if campaign.get_today(context.now()) >= experiment.verdict_date:
            evaluation = load_and_evaluate_experiment(
                unit_of_work.connection, experiment, context.now()
            )
            if evaluation.can_finalize or evaluation.report.verdict in ("better", "worse"):
                unit_of_work.save_final_report(replace(evaluation.report, final=True))


def load_and_evaluate_experiment(
    connection: Connection, experiment: Experiment, now: dt.datetime
) -> ExperimentEvaluation:
    """Return the evaluation of `experiment` as of `now`, without storing it."""
    assignments = experiments.load_assignments(connection, experiment.id)
    if experiment.design == "pairs":
        assignments = _filter_complete_pairs(assignments)
    campaigns = [assignment.campaign for assignment in assignments]
    campaign_keys = [campaign.key for campaign in campaigns]
    date_range = DateRange(experiment.start_date - PRE_PERIOD_DAYS * ONE_DAY, experiment.end_date)
    experiment_data = ExperimentData(
        experiment=experiment,
        assignments=assignments,
        time_series=CampaignTimeSeries.from_daily_totals(
            campaigns, observations.load_daily_totals(connection, campaign_keys, date_range)
        ),
        today=min((campaign.get_today(now) for campaign in campaigns), default=now.date()),
        fully_reported_campaign_count=len(
            observations.find_campaigns_with_observations(
                connection, campaign_keys, since=date_range.last_date
            )
        ),
    )
    return evaluate_experiment(experiment_data)


def _filter_complete_pairs(assignments: Sequence[ArmAssignment]) -> list[ArmAssignment]:
    """Drop the assignments whose paired campaign has been deleted."""
    size_by_pair = Counter(assignment.pair for assignment in assignments)
    return [assignment for assignment in assignments if size_by_pair[assignment.pair] == 2]
