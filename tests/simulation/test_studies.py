"""Regret and invariants of the policies, and the output of the offline commands."""

import json
from dataclasses import replace

import numpy as np
import pytest

from app.simulation import registry
from app.simulation.episode import run_episode
from app.simulation.registry import EnvironmentConfig
from app.simulation.study import EpisodeConfig, compute_regret_curve, run_configured_episode
from tests.support import EXPORTS_DIRECTORY, assert_success, format_day, get_budgets, run_command

REPORT_PATH = EXPORTS_DIRECTORY / "tidy.csv"


def compute_mean_regret(config, policy_name, seed_count):
    episodes = (
        run_configured_episode(EpisodeConfig(config, policy_name, seed))
        for seed in range(seed_count)
    )
    return np.mean([compute_regret_curve(config, metrics)[-1] for metrics in episodes])


@pytest.mark.parametrize("environment_name", ["steady", "drifting", "undeliverable", "sparse"])
def test_bandit_has_less_regret_than_analyst(environment_name):
    config = EnvironmentConfig(environment_name, campaign_count=15, day_count=30)
    assert compute_mean_regret(config, "ours", 2) < 0.7 * compute_mean_regret(config, "analyst", 2)


def test_baselines_reproduce_regret_reported_in_paper():
    config = EnvironmentConfig("paper-linear")
    assert compute_mean_regret(config, "mcmab", 20) == pytest.approx(210, rel=0.1)
    assert compute_mean_regret(config, "oracle-ts", 20) == pytest.approx(170, rel=0.1)


class ValidatingPolicy:
    """Wraps `policy`, asserts that its budgets are feasible, and records them.

    `policy` observes zero reward for the ad lines in the slice `zeroed_ad_lines`.
    """

    def __init__(self, policy, account, zeroed_ad_lines):
        self.policy, self.account, self.zeroed_ad_lines = policy, account, zeroed_ad_lines
        self.budget_history = []

    def select_budgets(self, campaign_indices, day_index):
        budgets = self.policy.select_budgets(campaign_indices, day_index)
        assert budgets.shape == (len(campaign_indices), self.account.ad_lines_per_campaign)
        assert (budgets >= 0).all()
        assert (budgets.sum(axis=1) <= 1.00001 * self.account.daily_budgets[campaign_indices]).all()
        self.budget_history.append(budgets.tobytes())
        return budgets

    def observe_feedback(self, campaign_indices, day_index, feedback):
        reward = feedback.reward.copy()
        reward[:, self.zeroed_ad_lines] = 0
        self.policy.observe_feedback(campaign_indices, day_index, replace(feedback, reward=reward))


@pytest.mark.parametrize("policy_name", registry.POLICY_NAMES)
def test_policy_selects_feasible_budgets_and_responds_to_reward(policy_name):
    def run_validated_episode(config, zeroed_ad_lines=slice(0)):
        environment = config.build_environment(0)
        policy = registry.build_policy(policy_name, config, environment, 0, None)
        validating_policy = ValidatingPolicy(policy, environment.account, zeroed_ad_lines)
        return run_episode(environment, validating_policy), validating_policy.budget_history

    market_config = EnvironmentConfig("revenue", 3, 3, 24)
    metrics, budget_history = run_validated_episode(market_config)
    optimal_reward = metrics.optimal_rewards.sum()
    assert 0.6 * optimal_reward < metrics.expected_rewards.sum() <= optimal_reward

    # Only the "even" policy ignores reward.
    _, zeroed_budget_history = run_validated_episode(market_config, zeroed_ad_lines=slice(1))
    assert (zeroed_budget_history == budget_history) == (policy_name == "even")

    metrics, _ = run_validated_episode(EnvironmentConfig("paper-nn", 2, 3, 4, is_sequential=True))
    assert 0 < metrics.expected_rewards.sum() <= metrics.optimal_rewards.sum()


class HttpPolicy:
    """A policy that gets its budgets from the service, and posts the feedback to it."""

    def __init__(self, api, account):
        ad_line_count = account.ad_lines_per_campaign
        self.api, self.ad_line_indices = api, range(ad_line_count)
        for campaign_index, daily_budget in enumerate(account.daily_budgets):
            offset = campaign_index * ad_line_count
            ad_lines = [
                {"id": str(index), "attributes": account.attributes[offset + index]}
                for index in self.ad_line_indices
            ]
            assert_success(
                api.create_campaign(ad_lines, id=f"c{campaign_index}", daily_budget=daily_budget)
            )

    def select_budgets(self, campaign_indices, day_index):
        allocations = [
            self.api.get_allocation(day_index, f"c{index}") for index in campaign_indices
        ]
        return np.array([list(get_budgets(allocation).values()) for allocation in allocations])

    def observe_feedback(self, campaign_indices, day_index, feedback):
        date = format_day(day_index)
        rows = [
            {"campaign_id": f"c{campaign_index}", "ad_line_id": str(ad_line_index), "date": date}
            | {
                name: float(values[campaign_index, ad_line_index])
                for name, values in vars(feedback).items()
            }
            for campaign_index in campaign_indices
            for ad_line_index in self.ad_line_indices
        ]
        assert_success(self.api.post_observations(*rows))
        self.api.refit_models()


def test_service_has_less_regret_than_analyst_over_fifty_days(api):
    config = EnvironmentConfig("steady", campaign_count=8)
    environment = config.build_environment(0)
    metrics = run_episode(environment, HttpPolicy(api, environment.account))
    service_regret = compute_regret_curve(config, metrics)[-1]
    assert service_regret < 0.8 * compute_mean_regret(config, "analyst", 1)


def test_simulate_from_report_writes_table_plot_and_json(tmp_path):
    size_options = ("--campaigns=3", "--days=5", "--seeds=2")
    output = run_command("simulate", "--from", REPORT_PATH, *size_options, "--out", tmp_path).stdout
    assert "fitted" in output
    assert "yours: the allocation in your report" in output
    assert (tmp_path / "regret.png").stat().st_size
    evaluations = json.loads((tmp_path / "results.json").read_text())["results"]
    policy_names = [evaluation["policy"] for evaluation in evaluations]
    assert policy_names == ["ours", "yours", "analyst", "mcmab", "even"]
    assert evaluations[1]["moved"] == 0


def test_simulate_rejects_unknown_environment():
    process = run_command("simulate", "--worlds=nowhere")
    assert "There is no world 'nowhere'. Choose from" in process.stderr


def test_backtest_json_counts_forecast_rows(tmp_path):
    process = run_command("backtest", REPORT_PATH, "--json", "--plot", tmp_path / "errors.png")
    assert json.loads(process.stdout)["rows"] == 30  # five ad lines on six of seven days


def test_recommend_allocates_budget_option_and_predicts_gain():
    output = json.loads(run_command("recommend", REPORT_PATH, "--budget=500", "--json").stdout)
    for allocation in output["campaigns"]:
        assert sum(get_budgets(allocation).values()) == pytest.approx(500)
        change = allocation["expected_change"]
        assert change["low"] < change["mean"] < change["high"]
        assert 0 < change["mean"] < allocation["expected_reward"]["mean"] / 2


def test_recommend_csv_escapes_quotes_in_names():
    assert 'Vídeo ""15s""' in run_command("recommend", REPORT_PATH, "--csv").stdout
