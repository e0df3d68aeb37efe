"""Demo data: four weeks of simulated campaigns, and one imported account with anomalies."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from app.domain.allocation import Allocation
from app.domain.campaign import AdLine, Campaign
from app.domain.events import Event
from app.domain.goals import PeriodBudget
from app.domain.model import ModelSettings
from app.ingest.options import ReadOptions
from app.ingest.reader import read_report
from app.ingest.report import Report
from app.services.allocations import revisions
from app.services.allocations.serving import Allocator
from app.services.campaigns import events, mutations, queries
from app.services.context import ServiceContext
from app.services.experiments import lifecycle
from app.services.models import refits
from app.services.observations import submission
from app.services.observations.report_import import import_report
from app.services.observations.submission import PostedObservation
from app.services.runs.jobs import execute_job
from app.simulation.bandit_policy import BanditPolicy, InMemoryRecommender
from app.simulation.environments.synthetic import MAIN_MARKETS, generate_market
from app.simulation.episode import DailyFeedback, EnvironmentSize, SimulatedAccount
from app.simulation.platform.demo_account import generate_demo_exports

CAMPAIGN_NAMES = (
    "Spring sale", "Summer travel", "Smart speakers", "Credit cards", "Running shoes", "Meal kits",
    "Home loans", "City breaks", "Audiobooks", "Garden tools", "Language app", "Winter coats",
    "Pet food", "Old promotion",
)  # fmt: skip
AD_LINE_IDS = ("video", "display", "search", "audio", "social")
FEATURED_CAMPAIGN_ID = "spring-sale"
PACED_CAMPAIGN_ID = "winter-coats"
DAYS_PER_MONTH = 31
ANOMALY_CAMPAIGN_ID = "troubled-shop"
ANOMALY_READ_OPTIONS = ReadOptions(objective="conversions", campaign=ANOMALY_CAMPAIGN_ID)
EXPERIMENT_CAMPAIGN_SLICE = slice(1, 7)
HISTORY_DAYS = 28
SEED = 11


@dataclass(frozen=True)
class DemoData:
    """The simulated data that `seed_database` stores."""

    campaigns: list[Campaign]
    observations: list[PostedObservation]
    reports: list[Report]  # for the campaign with anomalies, oldest first


def simulate_account(today: dt.date) -> DemoData:
    """Simulate the bandit on the demo campaigns for the HISTORY_DAYS days before `today`."""
    market_config = replace(MAIN_MARKETS["drifting"], capped_ad_line_fraction=0.2)
    market = generate_market(
        market_config, EnvironmentSize(len(CAMPAIGN_NAMES), len(AD_LINE_IDS), HISTORY_DAYS), SEED
    )
    policy = BanditPolicy(
        market.account, SEED, InMemoryRecommender(ModelSettings(), ablation="sharing")
    )
    campaign_indices = np.arange(len(CAMPAIGN_NAMES))
    campaigns = [_build_campaign(market.account, index) for index in range(len(CAMPAIGN_NAMES))]
    exports = generate_demo_exports(today - dt.timedelta(1))
    demo = DemoData(
        campaigns, [], [read_report(export.data, ANOMALY_READ_OPTIONS) for export in exports]
    )
    for day_index in range(HISTORY_DAYS):
        feedback = market.simulate_day(
            campaign_indices, day_index, policy.select_budgets(campaign_indices, day_index)
        )
        policy.observe_feedback(campaign_indices, day_index, feedback)
        demo.observations.extend(
            _to_posted_observations(
                demo.campaigns, today - dt.timedelta(HISTORY_DAYS - day_index), feedback
            )
        )
    return demo


def seed_database(context: ServiceContext, demo: DemoData) -> list[Allocation]:
    """Store `demo`, fit the models and start an experiment.

    Return tomorrow's allocations for the featured campaign and the campaign with anomalies.
    """
    for campaign in demo.campaigns:
        mutations.create_campaign(context, campaign)
    submission.submit_observations(context, demo.observations)
    _add_period_budget_and_promotion(context)
    for report in demo.reports:
        import_report(context, report, ANOMALY_READ_OPTIONS, dry_run=False)
    for run_key in refits.request_refits(context):
        execute_job(context, run_key, part=None)
    participant_ids = [campaign.id for campaign in demo.campaigns[EXPERIMENT_CAMPAIGN_SLICE]]
    lifecycle.start_experiment(
        context, lifecycle.ExperimentSpec("pilot", participant_ids, "Pilot", seed=SEED)
    )
    allocator = Allocator(context, date=None)
    return [
        revisions.parse_allocation(allocator.serve_campaign(campaign_id))
        for campaign_id in (FEATURED_CAMPAIGN_ID, ANOMALY_CAMPAIGN_ID)
    ]


def _build_campaign(account: SimulatedAccount, campaign_index: int) -> Campaign:
    start = campaign_index * account.ad_lines_per_campaign
    ad_line_attributes = account.attributes[start : start + account.ad_lines_per_campaign]
    ad_lines = tuple(
        AdLine(
            id=ad_line_id,
            name=f"{ad_line_id.capitalize()}, {attributes['audience']}",
            attributes={name: attributes[name] for name in ("supply", "audience")},
        )
        for ad_line_id, attributes in zip(AD_LINE_IDS, ad_line_attributes, strict=True)
    )
    return Campaign(
        id=CAMPAIGN_NAMES[campaign_index].lower().replace(" ", "-"),
        name=CAMPAIGN_NAMES[campaign_index],
        daily_budget=Decimal(int(account.daily_budgets[campaign_index])),
        ad_lines=ad_lines,
        attributes={"industry": ad_line_attributes[0]["industry"]},
    )


def _to_posted_observations(
    campaigns: Sequence[Campaign], date: dt.date, feedback: DailyFeedback
) -> Iterator[PostedObservation]:
    for campaign_index, ad_line_index in np.ndindex(feedback.reward.shape):
        yield PostedObservation(
            campaign_id=campaigns[campaign_index].id,
            ad_line_id=AD_LINE_IDS[ad_line_index],
            date=date,
            reward=feedback.reward.item(campaign_index, ad_line_index),
            spend=round(feedback.spend.item(campaign_index, ad_line_index), 2),
            budget=round(feedback.budget.item(campaign_index, ad_line_index), 2),
        )


def _add_period_budget_and_promotion(context: ServiceContext) -> None:
    """Give the paced campaign a monthly budget and a promotion that starts in a week."""
    campaign = queries.get_campaign(context, PACED_CAMPAIGN_ID)
    period_budget = PeriodBudget(DAYS_PER_MONTH * campaign.baseline_daily_budget, "month")
    mutations.update_campaign(context, PACED_CAMPAIGN_ID, {"period_budget": period_budget})
    start_date = campaign.get_today(context.now()) + dt.timedelta(weeks=1)
    events.create_event(
        context,
        PACED_CAMPAIGN_ID,
        Event("sale", "promotion", start_date, start_date + dt.timedelta(2), lift=1.5),
    )
