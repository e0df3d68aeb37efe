"""Policies that observe the platform only by importing its daily exports, as a user would."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.domain.campaign import Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.errors import InvalidInputError
from app.domain.observations import ObservationBatch
from app.ingest.matching.candidates import StoredSnapshot
from app.ingest.matching.in_memory_import import apply_campaign_plans
from app.ingest.matching.planner import plan_import
from app.ingest.options import ReadOptions
from app.ingest.reader import read_report
from app.recommendation.dataset import Dataset
from app.simulation.bandit_policy import InMemoryRecommender
from app.simulation.baselines.heuristics import DailyBudgetController, ProportionalRule
from app.simulation.episode import SimulatedAccount
from app.simulation.platform.exports import PlatformExport, decode_platform_id


class ReportImportPolicy:
    """A base class for policies that build a `Dataset` by importing the platform's exports."""

    def __init__(self, account: SimulatedAccount) -> None:
        self._account = account
        self._campaigns_by_id: dict[str, Campaign] = {}
        self.dataset = Dataset([], CampaignRecords())
        # Rejected files are skipped, as they would be in a user's unattended import.
        self.rejected_file_count = 0

    def observe_feedback(
        self, campaign_indices: IntArray, day: int, feedback: Sequence[PlatformExport]
    ) -> None:
        """Import the exports in `feedback` into `self.dataset`."""
        observations = ObservationBatch.concatenate(
            [ObservationBatch.create_empty(), *map(self._import_report, feedback)]
        )
        campaigns = list(map(self._with_budget_settings, self._campaigns_by_id.values()))
        if campaigns:
            dataset = replace(self.dataset, campaigns=campaigns)
            self.dataset = dataset.with_observations(observations)

    def _import_report(self, export: PlatformExport) -> ObservationBatch:
        """Update the campaigns from `export`, and return its observations unless it is rejected."""
        options = ReadOptions(self._account.objective, campaign=export.campaign_id)
        stored_campaigns = [
            campaign
            for campaign in self._campaigns_by_id.values()
            if export.campaign_id in (None, campaign.id)
        ]
        stored_observations = self.dataset.select_records(stored_campaigns).observations
        try:
            plan = plan_import(
                read_report(export.data, options),
                StoredSnapshot(stored_campaigns, stored_observations),
                options,
            )
        except InvalidInputError:  # for example, two rows a week apart look like weekly totals
            self.rejected_file_count += 1
            return ObservationBatch.create_empty()
        return apply_campaign_plans(self._campaigns_by_id, plan)

    def _with_budget_settings(self, campaign: Campaign) -> Campaign:
        """Return `campaign` with its goal or daily budget, which exports do not contain."""
        index, _ = decode_platform_id(campaign.ad_lines[0].id)
        if self._account.goal_settings:
            return replace(campaign, **vars(self._account.goal_settings[index]))
        return replace(campaign, daily_budget=Decimal(self._account.daily_budgets.item(index)))

    def _create_nan_budgets(self) -> FloatArray:
        return np.full(
            (len(self._account.daily_budgets), self._account.ad_lines_per_campaign), np.nan
        )


class PlatformBanditPolicy(ReportImportPolicy):
    """The `ours` policy on the platform."""

    def __init__(
        self, account: SimulatedAccount, recommender: InMemoryRecommender, start_date: dt.date
    ) -> None:
        super().__init__(account)
        self.recommender, self._start_date = recommender, start_date

    def select_budgets(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Refit the model, and return budgets (M, K), with NaN for ad lines not yet imported."""
        budgets, dataset = self._create_nan_budgets(), self.dataset
        if dataset.campaigns:
            self.recommender.refit_model(dataset)
            for allocation in self.recommender.compute_allocations(
                dataset, dataset.campaigns, self._start_date + dt.timedelta(day)
            ):
                for ad_line in allocation.ad_lines:
                    budgets[decode_platform_id(ad_line.id)] = ad_line.budget
        return budgets


class PlatformProportionalPolicy(ReportImportPolicy):
    """A `ProportionalRule` on the platform, with a `DailyBudgetController` for each goal."""

    def __init__(
        self, account: SimulatedAccount, rule: ProportionalRule, start_date: dt.date
    ) -> None:
        super().__init__(account)
        self._rule, self._start_date = rule, start_date
        self._budget_controllers = [
            DailyBudgetController(
                settings, account.daily_budgets.item(index), rule.ignored_recent_days
            )
            for index, settings in enumerate(account.goal_settings)
        ]

    def select_budgets(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return the rule's budgets (M, K), with NaN for ad lines not yet imported."""
        scores, observations = self._create_nan_budgets(), self.dataset.observations
        yesterday_ordinal = self._start_date.toordinal() + day - 1
        weighted_rewards = observations.reward * self._rule.compute_recency_weights(
            yesterday_ordinal - observations.date_ordinal
        )
        score_by_key = np.bincount(observations.ad_line_key, weighted_rewards)
        daily_budgets = self._account.daily_budgets.copy()
        for campaign in self.dataset.campaigns:
            if self._budget_controllers:
                index, _ = decode_platform_id(campaign.ad_lines[0].id)
                campaign_observations = self.dataset.select_records([campaign]).observations
                daily_budgets[index] = self._budget_controllers[index].update_daily_budget(
                    self._start_date + dt.timedelta(day), campaign_observations
                )
            for ad_line in campaign.ad_lines:
                scores[decode_platform_id(ad_line.id)] = score_by_key[ad_line.key]
        return self._rule.compute_budget_shares(scores) * daily_budgets[:, None]
