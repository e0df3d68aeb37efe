"""The bias of forecasts of the final conversion count, under conversion delay."""

import numpy as np

from app.simulation.registry import EnvironmentConfig, build_policy

SEEDS = range(3)
BURN_IN_DAYS = 14


def compute_forecast_ratio(environment_name: str, seed: int) -> float:
    """Return forecast / true expected reward, summed over campaigns and days after the burn-in."""
    config = EnvironmentConfig(environment_name)
    environment = config.build_environment(seed)
    policy = build_policy("ours", config, environment, seed)
    [campaign_indices] = environment.cohorts
    forecast_total = true_total = 0.0
    for day in range(environment.account.day_count):
        budgets = policy.select_budgets(campaign_indices, day)
        feedback = environment.simulate_day(campaign_indices, day, budgets)
        policy.observe_feedback(campaign_indices, day, feedback)
        if day >= BURN_IN_DAYS:
            allocations = policy.recommender.latest_allocations
            forecast_total += sum(allocation.expected_reward.mean for allocation in allocations)
            true_total += environment.compute_expected_reward(campaign_indices, day, budgets)
    return forecast_total / true_total


def main() -> None:
    for name in ("late", "late-by-purchase"):
        ratios = [compute_forecast_ratio(name, seed) for seed in SEEDS]
        print(f"{name}: forecast / true reward is {np.mean(ratios):.3f}", np.round(ratios, 3))


if __name__ == "__main__":
    main()
