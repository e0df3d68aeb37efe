"""Loading the stored campaign data that allocations and model fits are computed from."""

import datetime as dt
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from app.db import allocations, bulk_observations, experiments, observations
from app.domain.campaign import Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.objective import OBJECTIVES
from app.domain.observations import HISTORY_WINDOW_DAYS, ObservationBatch
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.history_window import find_ad_lines_needing_older_history


class AllocationInputs(NamedTuple):
    """The arguments of `compute_allocations`, other than the model."""

    requests: list[AllocationRequest]
    records: CampaignRecords


def load_allocation_inputs(
    connection: Connection, campaigns: Sequence[Campaign], date_by_campaign: Mapping[int, dt.date]
) -> AllocationInputs:
    """Return the requests and records needed to allocate each campaign on its date.

    `date_by_campaign` is keyed by campaign key; entries for other campaigns are ignored.
    """
    date_by_campaign = {campaign.key: date_by_campaign[campaign.key] for campaign in campaigns}
    control_arms = experiments.load_control_arms(connection, date_by_campaign)
    requests = [
        AllocationRequest(campaign, date_by_campaign[campaign.key], control_arms.get(campaign.key))
        for campaign in campaigns
    ]
    return AllocationInputs(
        requests, load_campaign_records(connection, campaigns, date_by_campaign)
    )


def load_campaign_records(
    connection: Connection, campaigns: Sequence[Campaign], cutoff_by_campaign: Mapping[int, dt.date]
) -> CampaignRecords:
    """Return the observations, restatements and recommended budgets of `campaigns`.

    `cutoff_by_campaign` maps each campaign key to the exclusive end date of its history.
    """
    observation_batch = _load_observations(connection, campaigns, cutoff_by_campaign)
    delayed_campaigns = [
        campaign for campaign in campaigns if OBJECTIVES[campaign.objective].has_conversion_delay
    ]
    budgets_by_campaign = allocations.load_recent_recommended_budgets(
        connection, cutoff_by_campaign
    )
    return CampaignRecords(
        observations=observation_batch,
        restatements=observations.load_restatements(
            connection,
            [ad_line.key for campaign in delayed_campaigns for ad_line in campaign.ad_lines],
        ),
        recommended_budgets={
            campaign.id: budgets_by_campaign.get(campaign.key, ()) for campaign in campaigns
        },
    )


def _load_observations(
    connection: Connection, campaigns: Sequence[Campaign], cutoff_by_campaign: Mapping[int, dt.date]
) -> ObservationBatch:
    """Return each campaign's history window, plus older rows for the ad lines that need them."""
    campaigns_by_window_days = defaultdict(list)
    for campaign in campaigns:
        campaigns_by_window_days[
            _compute_window_days(campaign, cutoff_by_campaign[campaign.key])
        ].append(campaign)
    batches = []
    for window_days, group in campaigns_by_window_days.items():
        cutoffs = {campaign.key: cutoff_by_campaign[campaign.key] for campaign in group}
        window, keys_with_older_rows = bulk_observations.load_windows(
            connection, cutoffs, window_days
        )
        ad_line_keys_by_campaign = (
            find_ad_lines_needing_older_history(group, window) if keys_with_older_rows else {}
        )
        ad_line_keys_by_campaign = {
            campaign_key: keys
            for campaign_key, keys in ad_line_keys_by_campaign.items()
            if campaign_key in keys_with_older_rows
        }
        if ad_line_keys_by_campaign:
            older_cutoffs = {
                campaign_key: cutoff_by_campaign[campaign_key]
                for campaign_key in ad_line_keys_by_campaign
            }
            ad_line_keys = [key for keys in ad_line_keys_by_campaign.values() for key in keys]
            batches.append(
                bulk_observations.load_pre_window_observations(
                    connection, older_cutoffs, ad_line_keys, window_days
                )
            )
        batches.append(window)
    return (
        batches[0]
        if len(batches) == 1
        else ObservationBatch.concatenate([ObservationBatch.create_empty(), *batches])
    )


def _compute_window_days(campaign: Campaign, date: dt.date) -> int:
    """Return the length of the history window for an allocation on `date`.

    The window covers the pacing period so far, because all of its spend counts against the budget.
    """
    period = campaign.get_pacing_period(date) if date < dt.date.max else None
    return (
        max(HISTORY_WINDOW_DAYS, (date - period.first_date).days) if period else HISTORY_WINDOW_DAYS
    )
