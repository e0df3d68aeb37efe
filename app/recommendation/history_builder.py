"""Conversion of campaigns and their records to the dense arrays of a `History`.

Ad lines are ordered by campaign, then by id.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.bandit.arrays import BoolArray, FloatArray, IntArray, StructuredArray
from app.bandit.models.model import compute_default_grid_size
from app.bandit.preprocessing.budget_imputation import ServedRecommendations, impute_applied_budgets
from app.bandit.preprocessing.corrections import impute_observation_ages, mark_partial_days
from app.bandit.preprocessing.history import AD_LINE_METADATA_DTYPE, History
from app.domain.campaign import SOURCE_ATTRIBUTES, AdLine, Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.choices import LineEffects
from app.domain.observations import AD_LINE_BUDGET_DTYPE, UNKNOWN_AGE, RecommendedBudgets
from app.domain.restatements import RestatementArray
from app.recommendation import event_calendar
from app.recommendation.history_window import (
    OUTSIDE_WINDOW,
    assign_day_columns,
    collect_ad_line_keys,
    compute_row_indices,
    find_indices,
    find_last_day_per_group,
)

# Platforms that report a conversion on the date of the purchase rather than of the click.
CONVERSION_DATED_PLATFORMS = ("meta", "facebook")


class HistoryWithRecommendations(NamedTuple):
    """A batch's history, and the recommendations that were served to its campaigns."""

    history: History  # with partial days marked, and applied recommendations imputed as budgets
    past_recommendations: Sequence[ServedRecommendations]  # one per campaign


def build_history(
    campaigns: Sequence[Campaign],
    records: CampaignRecords,
    line_effects: LineEffects,
    request_dates: Sequence[dt.date] | None = None,
) -> HistoryWithRecommendations:
    """Return the history of `campaigns` from `records`, which must hold only their observations.

    Promotions and schedules are evaluated on each campaign's date in `request_dates`. Model
    fitting omits it, which treats every event as over. A campaign without observations has a
    `last_day` of 0.
    """
    request_dates = request_dates or [dt.date.max] * len(campaigns)
    ad_line_keys, observations = collect_ad_line_keys(campaigns), records.observations
    ad_line_index, campaign_index = compute_row_indices(campaigns, observations)
    dates, columns = assign_day_columns(
        campaign_index,
        observations,
        find_last_day_per_group(len(campaigns), campaign_index, observations.date_ordinal),
    )
    shape, is_in_window = (len(ad_line_keys), dates.shape[1]), columns > OUTSIDE_WINDOW
    row_selector = slice(None) if is_in_window.all() else is_in_window
    flat_indices = (ad_line_index * shape[1] + columns)[row_selector]

    def to_dense(values: NDArray[Any], fill_value: float) -> NDArray[Any]:
        dense = np.full(shape, fill_value, dtype=values.dtype)
        dense.ravel()[flat_indices] = values[row_selector]
        return dense

    last_spend_days = find_last_day_per_group(
        len(ad_line_keys), ad_line_index, observations.date_ordinal * (observations.spend > 0)
    )
    recommendations = [
        _build_past_recommendations(campaign, records.recommended_budgets.get(campaign.id, ()))
        for campaign in campaigns
    ]
    campaign_offsets = np.cumsum([0, *(len(campaign.ad_lines) for campaign in campaigns)])
    is_excluded, promotion_multiplier = _build_event_arrays(
        campaigns, campaign_offsets, dates, request_dates
    )
    history = History(
        campaign_offsets=campaign_offsets,
        currencies=[campaign.currency for campaign in campaigns],
        daily_budget=np.array([float(campaign.baseline_daily_budget) for campaign in campaigns]),
        grid_size=np.array([_resolve_grid_size(campaign, line_effects) for campaign in campaigns]),
        dates=dates,
        is_recommendation_applied=np.zeros(dates.shape, dtype=bool),
        attributes=[
            campaign.merge_attributes(ad_line)
            for campaign in campaigns
            for ad_line in campaign.ad_lines_by_id.values()
        ],
        ad_line_metadata=_build_ad_line_metadata(campaigns, request_dates, last_spend_days),
        restatements=_reindex_restatements(records.restatements, ad_line_keys),
        reward=to_dense(observations.reward, fill_value=np.nan),
        clicks=to_dense(observations.clicks, fill_value=np.nan),
        spend=to_dense(observations.spend, fill_value=np.nan),
        budget=to_dense(observations.budget, fill_value=np.nan),
        recommended_budget=np.concatenate(
            list(map(_build_last_served_budgets, recommendations, dates))
        ),
        is_provisional=to_dense(observations.is_provisional, fill_value=False),
        is_partial=np.zeros(shape, dtype=bool),
        first_age=to_dense(observations.first_age, fill_value=UNKNOWN_AGE),
        age=to_dense(observations.age, fill_value=UNKNOWN_AGE),
        maturity_ratio=np.ones(shape),
        is_excluded=is_excluded,
        promotion_multiplier=promotion_multiplier,
    )
    history = _cap_daily_budgets_at_peak_spend(history, campaigns)
    return HistoryWithRecommendations(
        impute_applied_budgets(
            mark_partial_days(impute_observation_ages(history)), recommendations
        ),
        recommendations,
    )


def _build_event_arrays(
    campaigns: Sequence[Campaign],
    campaign_offsets: IntArray,
    dates: IntArray,
    request_dates: Sequence[dt.date],
) -> tuple[BoolArray, FloatArray]:
    """Return `History.is_excluded` and `History.promotion_multiplier`, both (L, W)."""
    shape = (campaign_offsets[-1], dates.shape[1])
    is_excluded, multipliers = np.zeros(shape, dtype=bool), np.ones(shape)
    for index, campaign in enumerate(campaigns):
        if campaign.events:
            ad_line_slice = slice(campaign_offsets[index], campaign_offsets[index + 1])
            is_excluded[ad_line_slice] = event_calendar.build_exclusion_mask(campaign, dates[index])
            multipliers[ad_line_slice] = event_calendar.build_training_multipliers(
                campaign, dates[index], request_dates[index]
            )
    return is_excluded, multipliers


def _cap_daily_budgets_at_peak_spend(history: History, campaigns: Sequence[Campaign]) -> History:
    """Return `history` with `daily_budget` capped at peak daily spend for campaigns with a target.

    Under a target the budget is only a ceiling and may be far above any spend, so it is a poor
    scale for the model.
    """
    has_target = np.array([campaign.target is not None for campaign in campaigns])
    if not has_target.any():
        return history
    peak_spend = history.sum_by_campaign(np.fmax(history.spend, 0.0)).max(axis=1)
    max_budget = np.where(has_target & (peak_spend > 0), peak_spend, np.inf)
    return replace(history, daily_budget=np.minimum(history.daily_budget, max_budget))


def _resolve_grid_size(campaign: Campaign, line_effects: LineEffects) -> int:
    return campaign.shares or compute_default_grid_size(len(campaign.ad_lines), line_effects)


def _build_ad_line_metadata(
    campaigns: Sequence[Campaign], request_dates: Sequence[dt.date], last_spend_days: IntArray
) -> StructuredArray:
    """Return `History.ad_line_metadata`, with fields in the order of `AD_LINE_METADATA_DTYPE`."""
    source_index_by_key: dict[object, int] = {}
    entries = [
        (campaign.id, date, ad_line)
        for campaign, date in zip(campaigns, request_dates, strict=True)
        for ad_line in campaign.ad_lines_by_id.values()
    ]
    rows = [
        (
            source_index_by_key.setdefault(
                (campaign_id, _get_source_key(ad_line)), len(source_index_by_key)
            ),
            ad_line.paused or ad_line.platform_status in ("paused", "removed"),
            not ad_line.is_scheduled_on(date),
            ad_line.platform_status == "stopped"
            and _to_ordinal(ad_line.status_date) >= _to_ordinal(ad_line.start_date),
            max(_to_ordinal(ad_line.resumed_after), _to_ordinal(ad_line.start_date) - 1),
            last_spend_day,
            np.nan if ad_line.conversion_delay_days is None else ad_line.conversion_delay_days,
            str(ad_line.attributes.get("platform")).lower() in CONVERSION_DATED_PLATFORMS,
        )
        for (campaign_id, date, ad_line), last_spend_day in zip(
            entries, last_spend_days.tolist(), strict=True
        )
    ]
    return np.array(rows, AD_LINE_METADATA_DTYPE)


def _get_source_key(ad_line: AdLine) -> tuple[object, ...]:
    """Return the attribute values that identify the data source of `ad_line`.

    Imports set these attributes, and a user who posts observations can set them too.
    """
    return tuple(map(ad_line.attributes.get, SOURCE_ATTRIBUTES))


def _to_ordinal(date: dt.date | None) -> int:
    return date.toordinal() if date else 0


def _reindex_restatements(
    restatements: RestatementArray, ad_line_keys: IntArray
) -> RestatementArray:
    """Return a copy of `restatements` with each ad line key replaced by its index in the batch."""
    reindexed = restatements.copy()
    reindexed["ad_line"] = find_indices(restatements["ad_line"], reference_keys=ad_line_keys)
    return reindexed


def _build_past_recommendations(
    campaign: Campaign, revisions: Sequence[RecommendedBudgets]
) -> ServedRecommendations:
    """Return `revisions` as a dense array, with 0 for an ad line that a revision lacks."""
    days = np.array([revision.date.toordinal() for revision in revisions], dtype=np.int64)
    budgets = np.zeros((len(days), len(campaign.ad_lines)))
    if revisions:
        budget_arrays = [revision.budgets for revision in revisions]
        entries = np.frombuffer(
            b"".join(array.tobytes() for array in budget_arrays), AD_LINE_BUDGET_DTYPE
        )
        revision_index = np.arange(len(days)).repeat(list(map(len, budget_arrays)))
        ad_line_keys = collect_ad_line_keys([campaign])
        ad_line_index = find_indices(entries["ad_line"], reference_keys=ad_line_keys)
        # An ad line may have been deleted after the revision was served.
        is_known = ad_line_keys[ad_line_index] == entries["ad_line"]
        budgets[revision_index[is_known], ad_line_index[is_known]] = entries["budget"][is_known]
    return ServedRecommendations(days, budgets)


def _build_last_served_budgets(
    recommendations: ServedRecommendations, dates: IntArray
) -> FloatArray:
    """Return the budgets (K, W) last served for each of `dates` (W,), with NaN where none were."""
    columns, revision_budgets = recommendations.select_for_dates(dates)
    is_last_revision = np.diff(columns, append=len(dates)) > 0
    budgets = np.full((revision_budgets.shape[1], len(dates)), np.nan)
    budgets[:, columns[is_last_revision]] = revision_budgets[is_last_revision].T
    return budgets
