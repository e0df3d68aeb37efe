"""Fitting of the shared model, in memory that does not grow with the account.

A pilot fit learns the features and variances from a sample of campaigns. If the sample is the whole
account, the pilot is the final model. Otherwise the weights of the shared regression are learned
from the summed likelihoods of all shards.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from app.bandit.diagnostics.accuracy import compute_recent_accuracy
from app.bandit.diagnostics.attribute_effects import estimate_attribute_effects
from app.bandit.models.model import BanditModel, fit_model, preprocess_for_model
from app.bandit.models.regression import GaussianLikelihood, sum_likelihoods
from app.bandit.preprocessing.history import History
from app.domain.campaign import Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.model import FitSummary, ModelSettings
from app.domain.objective import Objective
from app.domain.observations import CampaignActivity
from app.recommendation.batches import (
    partition_campaign_ids,
    select_evaluation_sample,
    select_pilot_sample,
)
from app.recommendation.history_builder import build_history
from app.recommendation.numerics import translate_numerical_errors

# A campaign whose last observation is more than MAX_INACTIVE_DAYS older than the account's latest
# is not trained on, unless it is among the MIN_TRAINING_CAMPAIGNS most recently observed.
MAX_INACTIVE_DAYS = 180
MIN_TRAINING_CAMPAIGNS = 1000


class TrainingData(NamedTuple):
    """Campaigns to train on, and their records."""

    campaigns: Sequence[Campaign]  # sorted by id
    records: CampaignRecords


@dataclass(frozen=True)
class ModelFitter:
    """The steps that fit the shared model of one objective.

    `fit_model` runs them in sequence. Workers run the same steps as jobs, and get the same model.
    """

    objective: Objective
    settings: ModelSettings
    # Returns the activity of each campaign that has observations, by campaign id.
    load_activity: Callable[[], Mapping[str, CampaignActivity]]
    # Takes campaign ids, and skips those that no longer exist.
    load_training_data: Callable[[Sequence[str]], TrainingData]

    def fit_model(self) -> BanditModel | None:
        """Return the model fitted to all training campaigns, or None if there is no data."""
        pilot = self.fit_pilot()
        if pilot is None or self.is_pilot_sample_complete:
            return pilot
        return self.combine_likelihoods(
            pilot, (self.compute_shard_likelihood(pilot, shard) for shard in self.shards)
        )

    @translate_numerical_errors()
    def fit_pilot(self) -> BanditModel | None:
        """Return the model fitted to the pilot sample, or None if there is no data."""
        return (
            None
            if self.pilot_history is None
            else fit_model(self.pilot_history, self.objective, self.settings)
        )

    @translate_numerical_errors()
    def compute_shard_likelihood(
        self, pilot: BanditModel, campaign_ids: Sequence[str]
    ) -> GaussianLikelihood | None:
        """Return a shard's likelihood of the shared weights, or None if its campaigns are gone."""
        history = self._load_history(campaign_ids)
        return (
            None
            if history is None
            else pilot.compute_likelihood(preprocess_for_model(pilot, history).training_history)
        )

    def combine_likelihoods(
        self, pilot: BanditModel, shard_likelihoods: Iterable[GaussianLikelihood | None]
    ) -> BanditModel | None:
        """Return `pilot` with weights from the summed likelihoods, or None if there are none.

        `shard_likelihoods` must be in the order of `shards`, whichever worker computed each.
        """
        likelihoods = [likelihood for likelihood in shard_likelihoods if likelihood is not None]
        with translate_numerical_errors():
            return pilot.with_likelihood(sum_likelihoods(likelihoods)) if likelihoods else None

    @translate_numerical_errors()
    def summarize_fit(self, model: BanditModel) -> FitSummary:
        """Return the training set's size, and the model's attribute effects and recent accuracy."""
        pilot_history = self.pilot_history
        evaluation_history = (
            pilot_history
            if self.is_pilot_sample_complete
            else self._load_history(select_evaluation_sample(self._ad_line_count_by_campaign))
        )
        return FitSummary(
            campaigns=len(self._ad_line_count_by_campaign),
            ad_lines=sum(self._ad_line_count_by_campaign.values()),
            attribute_effects=(
                ()
                if pilot_history is None
                else tuple(estimate_attribute_effects(model, pilot_history))
            ),
            accuracy=(
                None
                if evaluation_history is None
                else compute_recent_accuracy(model, evaluation_history)
            ),
        )

    @cached_property
    def shards(self) -> list[list[str]]:
        """Return the ids of the training campaigns, in batches."""
        return partition_campaign_ids(self._ad_line_count_by_campaign)

    @cached_property
    def pilot_history(self) -> History | None:
        return self._load_history(self._pilot_campaign_ids)

    @property
    def is_pilot_sample_complete(self) -> bool:
        """Return whether the pilot sample includes every training campaign."""
        return len(self._pilot_campaign_ids) == len(self._ad_line_count_by_campaign)

    @cached_property
    def _pilot_campaign_ids(self) -> list[str]:
        return select_pilot_sample(self._ad_line_count_by_campaign)

    @cached_property
    def _ad_line_count_by_campaign(self) -> dict[str, int]:
        """Return the ad line count of each training campaign, sorted by campaign id."""
        activity_by_id = self.load_activity()
        last_day = max(
            (activity.last_date_ordinal for activity in activity_by_id.values()), default=0
        )
        ids_by_recency = sorted(
            activity_by_id,
            key=lambda campaign_id: (-activity_by_id[campaign_id].last_date_ordinal, campaign_id),
        )
        most_recent_ids = set(ids_by_recency[:MIN_TRAINING_CAMPAIGNS])
        return {
            campaign_id: activity.ad_line_count
            for campaign_id, activity in sorted(activity_by_id.items())
            if campaign_id in most_recent_ids
            or activity.last_date_ordinal >= last_day - MAX_INACTIVE_DAYS
        }

    def _load_history(self, campaign_ids: Sequence[str]) -> History | None:
        campaigns, records = self.load_training_data(campaign_ids)
        if not campaigns:
            return None
        with translate_numerical_errors():
            return build_history(campaigns, records, self.settings.line_effects).history
