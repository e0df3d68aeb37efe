"""The service's own policy (`ours`), which runs `app.recommendation` without a database."""

import datetime as dt
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.domain import input_limits
from app.domain.allocation import Allocation
from app.domain.campaign import ONE_DAY, AdLine, Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.model import ModelSettings
from app.domain.money import round_to_step
from app.domain.observations import (
    AD_LINE_BUDGET_DTYPE,
    HISTORY_WINDOW_DAYS,
    ObservationBatch,
    RecommendedBudgets,
)
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.dataset import Dataset
from app.recommendation.inference import ActiveModel
from app.simulation.ablations import Ablation, ablate_campaign, ablate_model, ablate_records
from app.simulation.episode import DailyFeedback, SimulatedAccount, sample_start_date

MIN_BUDGET_STEP = Decimal(1).scaleb(-input_limits.MAX_MONEY_DECIMALS)


class InMemoryRecommender:
    """An in-memory version of the service, which holds a model and its past recommendations."""

    def __init__(self, settings: ModelSettings, ablation: Ablation | None = None) -> None:
        self._settings, self._ablation = settings, ablation
        self._recommended_budgets_by_campaign: dict[str, deque[RecommendedBudgets]] = defaultdict(
            lambda: deque(maxlen=HISTORY_WINDOW_DAYS)
        )
        self._active_model: ActiveModel
        self.latest_allocations: list[Allocation] = []

    def refit_model(self, dataset: Dataset) -> None:
        """Fit the shared model on `dataset`, and use it for later allocations."""
        if self._ablation == "sharing":
            dataset = replace(dataset, records=CampaignRecords())
        active_model = self._prepare_dataset(dataset).fit_model(self._settings)
        self._active_model = replace(
            active_model, model=ablate_model(active_model.model, self._ablation)
        )

    def compute_allocations(
        self, dataset: Dataset, campaigns: Sequence[Campaign], date: dt.date
    ) -> list[Allocation]:
        """Return each campaign's allocation for `date`, and record its recommended budgets."""
        requests = [
            AllocationRequest(ablate_campaign(campaign, self._ablation), date)
            for campaign in campaigns
        ]
        batches = self._prepare_dataset(dataset).compute_allocations(requests, self._active_model)
        self.latest_allocations = [
            allocation for batch in batches for allocation in batch.allocations
        ]
        for campaign, allocation in zip(campaigns, self.latest_allocations, strict=True):
            ad_line_keys = (ad_line.key for ad_line in campaign.ad_lines)
            keyed_budgets = list(zip(ad_line_keys, _extract_budgets(allocation), strict=True))
            self._recommended_budgets_by_campaign[campaign.id].append(
                RecommendedBudgets(date, np.array(keyed_budgets, AD_LINE_BUDGET_DTYPE))
            )
        return self.latest_allocations

    def _prepare_dataset(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the past recommendations added and the ablation applied."""
        records = replace(
            dataset.records, recommended_budgets=self._recommended_budgets_by_campaign
        )
        return replace(dataset, records=ablate_records(records, self._ablation))


class BanditPolicy:
    """The `ours` policy for environments that return `DailyFeedback`.

    It refits daily during the first cohort. Each later cohort refits only on its first day,
    because its observations change the shared regression little.
    """

    def __init__(
        self, account: SimulatedAccount, seed: int, recommender: InMemoryRecommender
    ) -> None:
        self._account, self._recommender = account, recommender
        self.campaigns = [
            self._build_campaign(index) for index in range(len(account.daily_budgets))
        ]
        self.today = sample_start_date(seed)
        self.dataset = Dataset(self.campaigns, CampaignRecords())

    def select_budgets(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Refit if due, and return the recommended budgets (m, K) for `self.today`."""
        if campaign_indices[0] == 0 or day == 0:
            self._recommender.refit_model(self.dataset)
        campaigns = [self.campaigns[index] for index in campaign_indices]
        allocations = self._recommender.compute_allocations(self.dataset, campaigns, self.today)
        return np.array(list(map(_extract_budgets, allocations)))

    def observe_feedback(
        self, campaign_indices: IntArray, day: int, feedback: DailyFeedback
    ) -> None:
        """Add `feedback` to the dataset, and advance `self.today` by one day."""
        ad_line_keys = self._compute_ad_line_keys(campaign_indices).ravel()
        has_budgets = self._account.reports_budgets
        observations = ObservationBatch.from_columns(
            ad_line_key=ad_line_keys,
            date_ordinal=np.full(len(ad_line_keys), self.today.toordinal()),
            reward=feedback.reward.ravel().astype(np.float64),
            spend=feedback.spend.ravel().astype(np.float64),
            budget=feedback.budget.ravel().astype(np.float64) if has_budgets else None,
        )
        self.dataset = self.dataset.with_observations(observations)
        self.today += ONE_DAY

    def _compute_ad_line_keys(self, campaign_indices: IntArray) -> IntArray:
        """Return keys (m, K) that number the account's ad lines consecutively from 0."""
        ad_line_count = self._account.ad_lines_per_campaign
        return campaign_indices[:, None] * ad_line_count + np.arange(ad_line_count)

    def _build_campaign(self, campaign_index: int) -> Campaign:
        account = self._account
        [keys] = self._compute_ad_line_keys(np.array([campaign_index])).tolist()
        # All campaigns use the same ad line ids, as in many real accounts. Zero padding makes ids
        # sort in index order.
        ad_lines = tuple(
            AdLine(f"line-{index:04}", attributes=account.attributes[key], key=key)
            for index, key in enumerate(keys)
        )
        budget = account.daily_budgets.item(campaign_index)
        campaign = Campaign(
            f"campaign-{campaign_index:06}", Decimal(0), ad_lines, objective=account.objective
        )
        if account.grid_size:
            budget_step = round_to_step(budget / account.grid_size, MIN_BUDGET_STEP)
            campaign = replace(
                campaign, shares=account.grid_size, budget_step=budget_step, spend_all=False
            )
        return replace(campaign, daily_budget=round_to_step(budget, campaign.effective_budget_step))


def _extract_budgets(allocation: Allocation) -> list[float]:
    return [float(ad_line.budget) for ad_line in allocation.ad_lines]
