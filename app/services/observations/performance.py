"""Loading the data for a campaign's performance report. Nothing is stored."""

import datetime as dt

from sqlalchemy import Connection

from app.db import observations
from app.db.observations import ObservationSelection
from app.domain.campaign import ONE_DAY, Campaign
from app.domain.errors import InvalidInputError
from app.domain.goals import DateRange
from app.domain.observations import DAYS_PER_WEEK, RECENT_DAYS, AdLineSums
from app.domain.performance import CampaignReport
from app.recommendation.performance_report import PerformanceReportInput, build_performance_report
from app.services.campaigns import queries
from app.services.context import ServiceContext
from app.services.model_inputs import load_campaign_records
from app.services.models.versions import load_serving_model


def get_campaign_report(
    context: ServiceContext, campaign_id: str, start_date: dt.date | None, end_date: dt.date | None
) -> CampaignReport:
    """Return the campaign's performance from `start_date` to `end_date`, inclusive.

    The default range is the four weeks that end on the campaign's latest observation.
    """
    if start_date and end_date and end_date < start_date:
        raise InvalidInputError(
            f"end_date {end_date} is before start_date {start_date}; change one of them.",
            "end_date",
        )
    with context.database.begin_snapshot() as connection:
        campaign = queries.load_campaign(context, connection, campaign_id)
        latest_date = observations.find_latest_observation_dates(connection, [campaign.key]).get(
            campaign.key
        )
        last_date = end_date or max(
            latest_date or campaign.get_today(context.now()), start_date or dt.date.min
        )
        requested_range = DateRange(
            start_date or last_date - (RECENT_DAYS - 1) * ONE_DAY, last_date
        )
        selection = ObservationSelection(campaign.key, None, *requested_range)
        observed_range = observations.find_observed_date_range(connection, selection)
        report_input = PerformanceReportInput(
            campaign=campaign,
            today=campaign.get_today(context.now()),
            requested_range=requested_range,
            observed_range=DateRange(observed_range.first_date, observed_range.last_date)
            if observed_range.first_date and observed_range.last_date
            else None,
            observed_day_count=observed_range.observed_day_count,
            sums_by_ad_line=observations.sum_by_ad_line(connection, selection),
            initial_sums_by_ad_line=_load_baseline_sums(
                connection, campaign, observed_range.first_date or requested_range.first_date
            ),
            load_records=lambda request: load_campaign_records(
                connection, [campaign], {campaign.key: request.date}
            ),
        )
        return build_performance_report(
            report_input, load_serving_model(context, connection, campaign.objective)
        )


def _load_baseline_sums(
    connection: Connection, campaign: Campaign, start_date: dt.date
) -> dict[int, AdLineSums]:
    """Return the sums of the baseline week, by ad line key.

    That week begins at the first observation in the week before `start_date`, or at `start_date`
    if it would otherwise have no spend.
    """
    previous_week_start = start_date - DAYS_PER_WEEK * ONE_DAY
    first_observed_date = observations.find_observed_date_range(
        connection, ObservationSelection(campaign.key, None, previous_week_start, start_date)
    ).first_date

    def sum_week(first_date: dt.date) -> dict[int, AdLineSums]:
        week = ObservationSelection(
            campaign.key, None, first_date, first_date + (DAYS_PER_WEEK - 1) * ONE_DAY
        )
        return observations.sum_by_ad_line(connection, week)

    baseline = sum_week(first_observed_date or previous_week_start)
    return baseline if any(sums.spend for sums in baseline.values()) else sum_week(start_date)
