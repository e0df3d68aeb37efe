"""The simulated ad platform, whose exports are imported both in memory and over HTTP."""

import datetime as dt

import numpy as np
import pytest

from app.domain.model import ModelSettings
from app.ingest.options import ReadOptions
from app.ingest.reader import read_report
from app.simulation.bandit_policy import InMemoryRecommender
from app.simulation.episode import run_episode, sample_start_date
from app.simulation.platform.exports import decode_platform_id, format_account_name
from app.simulation.platform.policies import PlatformBanditPolicy
from app.simulation.platform.scenarios import PLATFORM_SCENARIOS
from app.simulation.registry import EnvironmentConfig, build_policy
from app.simulation.study import EpisodeConfig, compute_regret_curve, run_configured_episode
from tests.support import assert_success, run_command


@pytest.mark.parametrize("scenario_name", PLATFORM_SCENARIOS)
def test_scenario_exports_are_accepted_and_reward_is_below_optimum(scenario_name):
    config = EnvironmentConfig(scenario_name, campaign_count=2, day_count=18)
    environment = config.build_environment(0)
    policy = build_policy("analyst", config, environment, 0)
    metrics = run_episode(environment, policy)
    optimal_reward = metrics.optimal_rewards.sum()
    assert 0.6 * optimal_reward < metrics.expected_rewards.sum() < optimal_reward
    assert (len(policy.dataset.campaigns), policy.rejected_file_count) == (2, 0)
    # Clicks are stored separately only when they are not the reward.
    has_clicks = np.isfinite(policy.dataset.observations.clicks).all()
    assert has_clicks == (environment.account.objective != "clicks")


@pytest.mark.parametrize(
    ("scenario_name", "is_restated"), [("late", True), ("late-by-purchase", False)]
)
def test_conversions_are_restated_only_if_attributed_to_click_date(scenario_name, is_restated):
    config = EnvironmentConfig(scenario_name, campaign_count=3, day_count=9)
    environment = config.build_environment(0)
    no_recommendation = np.full((3, 6), np.nan)
    exports = [
        environment.simulate_day(environment.cohorts[0], day_index, no_recommendation)[0]
        for day_index in range(9)
    ]
    first_batch, last_batch = (
        read_report(export.data, ReadOptions("conversions")).observations
        for export in (exports[0], exports[-1])
    )
    is_first_day = last_batch.date_ordinal == first_batch.date_ordinal[0]
    assert (last_batch.reward[is_first_day].sum() > first_batch.reward.sum()) == is_restated


def test_bandit_has_less_regret_than_analysts_in_combined_scenario():
    config = EnvironmentConfig("together", campaign_count=6, day_count=30)
    bandit, *baselines = (
        run_configured_episode(EpisodeConfig(config, policy_name, 0))
        for policy_name in ("ours", "analyst", "analyst:settled")
    )
    min_baseline_regret = min(compute_regret_curve(config, baseline)[-1] for baseline in baselines)
    assert compute_regret_curve(config, bandit)[-1] < 0.75 * min_baseline_regret
    max_baseline_fraction = max(baseline.usable_budget_fraction for baseline in baselines)
    assert bandit.usable_budget_fraction > max_baseline_fraction


class PlatformParityPolicy:
    """Sends each export to `PlatformBanditPolicy` and the service, and asserts equal budgets."""

    def __init__(self, api, service_context, account):
        self.api, self.service_context, self.account = api, service_context, account
        self.policy = PlatformBanditPolicy(
            account, InMemoryRecommender(ModelSettings()), sample_start_date(0)
        )
        self.alert_kinds = set()

    def select_budgets(self, campaign_indices, day_index):
        today = sample_start_date(0) + dt.timedelta(day_index)
        self.service_context.now = lambda: dt.datetime.combine(today, dt.time(), dt.UTC)
        budgets = self.policy.select_budgets(campaign_indices, day_index)
        served_budgets = np.full(budgets.shape, np.nan)
        self.api.refit_models()
        response = self.api.get("/v1/allocations", params={"date": today})
        for allocation in assert_success(response)["items"]:
            self.alert_kinds |= {alert["kind"] for alert in allocation["alerts"]}
            for ad_line in allocation["ad_lines"]:
                served_budgets[decode_platform_id(ad_line["id"])] = ad_line["budget"]
        np.testing.assert_array_equal(served_budgets, budgets)
        # Upload today's exports after the day has ended, so that its rows are not provisional.
        tomorrow = today + dt.timedelta(1)
        self.service_context.now = lambda: dt.datetime.combine(tomorrow, dt.time(), dt.UTC)
        return budgets

    def observe_feedback(self, campaign_indices, day_index, exports):
        self.policy.observe_feedback(campaign_indices, day_index, exports)
        for export in exports:
            options = {"campaign": export.campaign_id} if export.campaign_id else {}
            assert_success(
                self.api.upload_report(export.data, objective=self.account.objective, **options)
            )
        # The first import creates the campaigns with estimated daily budgets. Set the true ones.
        if day_index == 0:
            for campaign_index, daily_budget in enumerate(self.account.daily_budgets):
                campaign_url = f"/v1/campaigns/{format_account_name(campaign_index)}"
                assert_success(self.api.patch(campaign_url, json={"daily_budget": daily_budget}))


@pytest.mark.parametrize(
    ("scenario_name", "expected_alert_kinds"),
    [("together", {"late", "stopped"}), ("late-by-purchase", set())],
)
def test_platform_policy_budgets_match_service_exactly(
    api, service_context, scenario_name, expected_alert_kinds
):
    config = EnvironmentConfig(scenario_name, campaign_count=2, day_count=20)
    environment = config.build_environment(0)
    policy = PlatformParityPolicy(api, service_context, environment.account)
    run_episode(environment, policy)
    assert expected_alert_kinds <= policy.alert_kinds


def test_simulate_runs_only_baselines_that_environment_supports():
    size_options = ("--campaigns=1", "--days=3", "--seeds=1")
    output = run_command("simulate", "--worlds=churn,steady", *size_options).stdout
    # The trailing space matches table rows, but not the legend.
    assert output.count("analyst:settled ") == output.count("mcmab ") == 1
    process = run_command("simulate", "--worlds=platforms", "--policies=mcmab")
    assert "'mcmab' cannot read the exports" in process.stderr
