"""The state and posterior of a batch of campaigns, each on its requested date.

Allocations, forecasts and reports are all computed from an `InferenceContext`.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.bandit.arrays import IntArray
from app.bandit.models.conversion_delay.model import DelayEstimates
from app.bandit.models.model import BanditModel, preprocess_for_model
from app.bandit.models.posterior import Posterior, PromotionAdjustedPosterior
from app.bandit.models.training_data import PreprocessedHistory, build_delay_likelihood
from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.preprocessing.ad_line_states import AdLineStateBatch, classify_ad_line_states
from app.bandit.preprocessing.allocation_state import AllocationState, compute_allocation_states
from app.bandit.preprocessing.budget_imputation import ServedRecommendations
from app.bandit.preprocessing.history import History
from app.domain.campaign_records import CampaignRecords
from app.domain.model import ModelSettings
from app.recommendation import event_calendar
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.history_builder import build_history
from app.recommendation.history_window import compute_row_indices
from app.recommendation.numerics import translate_numerical_errors


@dataclass(frozen=True)
class ActiveModel:
    """The shared model that is used for inference, and its settings."""

    model: BanditModel
    settings: ModelSettings
    version: int = 0  # 0 for the prior, or for a model that is not stored
    damaged_versions: tuple[int, ...] = ()  # newer versions that could not be loaded


@dataclass(frozen=True)
class BatchState:
    """A batch's preprocessed history and states. Each sequence has one entry per campaign."""

    requests: Sequence[AllocationRequest]
    active_model: ActiveModel
    preprocessed: PreprocessedHistory
    ad_line_states: AdLineStateBatch
    allocation_states: Sequence[AllocationState]
    past_recommendations: Sequence[ServedRecommendations]
    reported_period_spend: Sequence[float]  # in the current pacing period; 0 if there is none

    @property
    def history(self) -> History:
        return self.preprocessed.reported_history

    @translate_numerical_errors()
    def estimate_conversion_delays(self) -> DelayEstimates:
        """Return each ad line's delay estimates. The objective must have a conversion delay."""
        model = self.active_model.model
        return model.delay_model.estimate_delays(
            build_delay_likelihood(self.history, model.objective)
        )

    def build_hard_constraints(self, campaign_index: int) -> HardConstraints:
        """Return one campaign's hard constraints, with no budget for its inactive ad lines."""
        is_inactive = self.ad_line_states.is_inactive[
            self.history.get_ad_line_slice(campaign_index)
        ]
        return self.requests[campaign_index].build_hard_constraints(
            int(self.history.grid_size[campaign_index]), is_inactive
        )


@dataclass(frozen=True)
class InferenceContext(BatchState):
    """A `BatchState` with the posterior for each campaign's requested date."""

    posterior: Posterior


@translate_numerical_errors()
def build_inference_context(
    requests: Sequence[AllocationRequest], records: CampaignRecords, active_model: ActiveModel
) -> InferenceContext:
    """Return the batch state with its posterior, adjusted for promotions on the requested dates.

    `records` must hold only these campaigns' data from before their requested dates.
    """
    batch_state = build_batch_state(requests, records, active_model)
    posterior: Posterior = active_model.model.infer_posterior(
        batch_state.preprocessed.training_history, _get_request_days(requests)
    )
    if any(request.campaign.events for request in requests):
        multipliers = [
            event_calendar.build_promotion_multipliers_for_date(request.campaign, request.date)
            for request in requests
        ]
        posterior = PromotionAdjustedPosterior(
            posterior, batch_state.history, np.concatenate(multipliers)
        )
    return InferenceContext(**vars(batch_state), posterior=posterior)


@translate_numerical_errors()
def build_batch_state(
    requests: Sequence[AllocationRequest], records: CampaignRecords, active_model: ActiveModel
) -> BatchState:
    """Return the preprocessed history and states for `requests`, without inferring a posterior."""
    days, campaigns = _get_request_days(requests), [request.campaign for request in requests]
    dates = [request.date for request in requests]
    history, past_recommendations = build_history(
        campaigns, records, active_model.settings.line_effects, dates
    )
    # The window of a campaign without observations ends on the day before its requested date.
    day_offsets = np.where(history.last_day > 0, 0, days - 1)
    preprocessed = preprocess_for_model(
        active_model.model, replace(history, dates=history.dates + day_offsets[:, None])
    )
    ad_line_states = classify_ad_line_states(preprocessed.reported_history, preprocessed.outages)
    allocation_states = compute_allocation_states(
        preprocessed.reported_history,
        ad_line_states,
        past_recommendations,
        days,
        active_model.model.objective,
    )
    return BatchState(
        requests,
        active_model,
        preprocessed,
        ad_line_states,
        allocation_states,
        past_recommendations,
        _sum_reported_period_spend(requests, records),
    )


def _sum_reported_period_spend(
    requests: Sequence[AllocationRequest], records: CampaignRecords
) -> list[float]:
    """Return each campaign's reported spend in its pacing period, or 0 if it has no period.

    This reads `records` because a flight can be longer than the history window.
    """
    periods = [request.campaign.get_pacing_period(request.date) for request in requests]
    if not any(periods):
        return [0.0] * len(requests)
    start_days = np.array(
        [(period.first_date if period else dt.date.max).toordinal() for period in periods]
    )
    observations = records.observations
    campaign_index = compute_row_indices(
        [request.campaign for request in requests], observations
    ).campaign_index
    period_spend = observations.spend * (observations.date_ordinal >= start_days[campaign_index])
    return list(map(float, np.bincount(campaign_index, period_spend, len(requests))))


def _get_request_days(requests: Sequence[AllocationRequest]) -> IntArray:
    return np.array([request.date.toordinal() for request in requests])
