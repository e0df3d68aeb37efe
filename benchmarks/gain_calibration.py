"""Calibration of the performance report's estimated gain against the true gain.

Campaigns run for two weeks on an even allocation, and then for four weeks on recommendations.
"""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from app.domain.campaign import ONE_DAY, Campaign
from app.domain.goals import DateRange
from app.domain.model import ModelSettings
from app.domain.observations import DAYS_PER_WEEK, AdLineSums
from app.domain.schema import Interval
from app.recommendation.dataset import Dataset
from app.recommendation.performance_report import PerformanceReportInput, build_performance_report
from app.simulation.bandit_policy import BanditPolicy, InMemoryRecommender
from app.simulation.environments.synthetic import MAIN_MARKETS, generate_market
from app.simulation.episode import EnvironmentSize

WARMUP_DAYS, TREATMENT_DAYS = 14, 28
ENVIRONMENT_SIZE = EnvironmentSize(
    campaign_count=10, ad_lines_per_campaign=6, day_count=WARMUP_DAYS + TREATMENT_DAYS
)
SEEDS = range(8)
ENVIRONMENT_NAMES = ("steady", "saturating", "drifting", "sparse")


def sum_ad_line_metrics(
    dataset: Dataset, campaign: Campaign, date_range: DateRange
) -> dict[int, AdLineSums]:
    """Return each ad line's total spend, total reward and day count in `date_range`, by key."""
    observations = dataset.observations
    observations = observations[
        (observations.date_ordinal >= date_range.first_date.toordinal())
        & (observations.date_ordinal <= date_range.last_date.toordinal())
    ]
    batch_by_key = {
        ad_line.key: observations[observations.ad_line_key == ad_line.key]
        for ad_line in campaign.ad_lines
    }
    return {
        key: AdLineSums(batch.spend.sum(), batch.reward.sum(), len(batch))
        for key, batch in batch_by_key.items()
    }


def build_performance_inputs(
    dataset: Dataset, campaign: Campaign, date_range: DateRange
) -> PerformanceReportInput:
    """Return the inputs of a report on `date_range`, with the preceding week as its baseline."""
    previous_week = DateRange(
        date_range.first_date - DAYS_PER_WEEK * ONE_DAY, date_range.first_date - ONE_DAY
    )
    return PerformanceReportInput(
        campaign=campaign,
        today=date_range.last_date,
        requested_range=date_range,
        observed_range=date_range,
        observed_day_count=date_range.day_count,
        sums_by_ad_line=sum_ad_line_metrics(dataset, campaign, date_range),
        initial_sums_by_ad_line=sum_ad_line_metrics(dataset, campaign, previous_week),
        load_records=lambda request: dataset.truncate_before(request.date).select_records(
            [campaign]
        ),
    )


def simulate_gains(market_name: str, seed: int) -> Iterator[tuple[float, Interval]]:
    """Yield each campaign's true gain over an even allocation, and the report's estimate of it."""
    market = generate_market(MAIN_MARKETS[market_name], ENVIRONMENT_SIZE, seed)
    cohort = np.arange(ENVIRONMENT_SIZE.campaign_count)
    bandit = BanditPolicy(market.account, seed, InMemoryRecommender(ModelSettings()))
    treatment_range = DateRange(
        bandit.today + WARMUP_DAYS * ONE_DAY,
        bandit.today + (ENVIRONMENT_SIZE.day_count - 1) * ONE_DAY,
    )
    even_budgets = (
        market.account.daily_budgets[:, None]
        / ENVIRONMENT_SIZE.ad_lines_per_campaign
        * np.ones(ENVIRONMENT_SIZE.ad_lines_per_campaign)
    )
    true_gains = np.zeros(ENVIRONMENT_SIZE.campaign_count)
    for day in range(ENVIRONMENT_SIZE.day_count):
        budgets = bandit.select_budgets(cohort, day) if day >= WARMUP_DAYS else even_budgets
        bandit.observe_feedback(cohort, day, market.simulate_day(cohort, day, budgets))
        for index in cohort[:, None]:  # a one-element array per campaign
            reward = market.compute_expected_reward(index, day, budgets[index])
            even_reward = market.compute_expected_reward(index, day, even_budgets[index])
            true_gains[index] += reward - even_reward
    active_model = bandit.dataset.fit_model(ModelSettings())
    for campaign, true_gain in zip(bandit.campaigns, true_gains, strict=True):
        inputs = build_performance_inputs(bandit.dataset, campaign, treatment_range)
        yield true_gain, build_performance_report(inputs, active_model).estimated_gain


def main() -> None:
    for market_name in ENVIRONMENT_NAMES:
        pairs = [pair for seed in SEEDS for pair in simulate_gains(market_name, seed)]
        ratio = np.median([estimate.mean / gain for gain, estimate in pairs if gain > 0])
        coverage = np.mean([estimate.low <= gain <= estimate.high for gain, estimate in pairs])
        print(
            f"{market_name}: median estimate / true gain {ratio:.2f}, coverage {coverage:.0%}",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
