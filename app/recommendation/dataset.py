"""An in-memory replacement for the database, used by the offline commands and the simulator."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.bandit.arrays import IntArray
from app.bandit.models.model import build_prior_model
from app.domain.campaign import Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.model import ModelSettings
from app.domain.objective import OBJECTIVES, Objective
from app.domain.observation_merge import merge_observations
from app.domain.observations import CampaignActivity, ObservationBatch
from app.domain.restatements import (
    accumulate_restatements,
    assign_ages,
    extract_restatements,
    find_common_rows,
)
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.allocations import RecommendationBatch, compute_allocations
from app.recommendation.batches import partition_campaigns
from app.recommendation.event_calendar import drop_excluded_observations
from app.recommendation.history_window import (
    collect_ad_line_keys,
    compute_row_indices,
    find_last_day_per_group,
)
from app.recommendation.inference import ActiveModel
from app.recommendation.model_fitter import ModelFitter, TrainingData


@dataclass(frozen=True)
class Dataset:
    """Campaigns that share one objective, and their records."""

    campaigns: Sequence[Campaign]  # ad line keys are numbered from 0
    records: CampaignRecords

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.campaigns[0].objective]

    @property
    def observations(self) -> ObservationBatch:
        return self.records.observations

    def truncate_before(self, date: dt.date) -> Dataset:
        """Return a copy with only the observations before `date` and the ad lines that have any."""
        observations = self.observations[self.observations.date_ordinal < date.toordinal()]
        observed_keys = set(np.unique(observations.ad_line_key).tolist())
        campaigns = []
        for campaign in self.campaigns:
            ad_lines = tuple(
                ad_line for ad_line in campaign.ad_lines if ad_line.key in observed_keys
            )
            if ad_lines:
                campaigns.append(replace(campaign, ad_lines=ad_lines))
        return Dataset(campaigns, replace(self.records, observations=observations))

    def with_observations(self, incoming: ObservationBatch) -> Dataset:
        """Return a copy with the `incoming` rows upserted whole, as the service stores them."""
        stored, restatements = self.observations, self.records.restatements
        campaign_index = compute_row_indices(self.campaigns, incoming).campaign_index
        last_days = np.maximum(
            self._find_last_days(),
            find_last_day_per_group(len(self.campaigns), campaign_index, incoming.date_ordinal),
        )
        incoming = assign_ages(incoming, last_days[campaign_index])
        if self.objective.has_conversion_delay:
            new_restatements = extract_restatements(
                drop_excluded_observations(self.campaigns, stored), incoming
            )
            restatements = accumulate_restatements(restatements, new_restatements)
        replaced_indices, _ = find_common_rows(stored, incoming)
        unchanged_rows = stored[np.delete(np.arange(len(stored)), replaced_indices)]
        observations = ObservationBatch.concatenate(
            [unchanged_rows, merge_observations(stored, incoming, keep_budgets=False).observations]
        )
        return replace(
            self,
            records=CampaignRecords(observations, restatements, self.records.recommended_budgets),
        )

    def select_records(self, campaigns: Sequence[Campaign]) -> CampaignRecords:
        """Return the records with observations and restatements restricted to `campaigns`."""
        ad_line_keys, restatements = collect_ad_line_keys(campaigns), self.records.restatements
        return CampaignRecords(
            observations=self.observations[
                np.isin(self.observations.ad_line_key, ad_line_keys, kind="table")
            ],
            restatements=restatements[np.isin(restatements["ad_line"], ad_line_keys)],
            recommended_budgets=self.records.recommended_budgets,
        )

    def create_model_fitter(self, settings: ModelSettings) -> ModelFitter:
        """Return a fitter that loads its training data from this dataset."""
        return ModelFitter(
            self.objective, settings, self._summarize_activity, self._load_training_data
        )

    def fit_model(self, settings: ModelSettings) -> ActiveModel:
        """Return a model fitted to this dataset, or the prior if there is no training data."""
        model = self.create_model_fitter(settings).fit_model() or build_prior_model(
            self.objective, settings.line_effects
        )
        return ActiveModel(model, settings)

    def compute_allocations(
        self, requests: Sequence[AllocationRequest], active_model: ActiveModel
    ) -> Iterator[RecommendationBatch]:
        """Yield allocations batch by batch. Each request's date must follow all observations."""
        request_by_id = {request.campaign.id: request for request in requests}
        for batch in partition_campaigns(request.campaign for request in requests):
            yield compute_allocations(
                [request_by_id[campaign.id] for campaign in batch],
                self.select_records(batch),
                active_model,
            )

    def _find_last_days(self) -> IntArray:
        """Return each campaign's last observed day, or 0 if it has no observations."""
        campaign_index = compute_row_indices(self.campaigns, self.observations).campaign_index
        return find_last_day_per_group(
            len(self.campaigns), campaign_index, self.observations.date_ordinal
        )

    def _summarize_activity(self) -> dict[str, CampaignActivity]:
        return {
            campaign.id: CampaignActivity(len(campaign.ad_lines), last_day)
            for campaign, last_day in zip(
                self.campaigns, self._find_last_days().tolist(), strict=True
            )
            if last_day
        }

    def _load_training_data(self, campaign_ids: Sequence[str]) -> TrainingData:
        campaign_by_id = {campaign.id: campaign for campaign in self.campaigns}
        campaigns = [campaign_by_id[campaign_id] for campaign_id in sorted(campaign_ids)]
        return TrainingData(campaigns, self.select_records(campaigns))
