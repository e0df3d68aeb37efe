"""The reward of `ours` under a CPA target, relative to the optimum at its realized CPA."""

import numpy as np

from app.simulation.episode import run_episode
from app.simulation.registry import EnvironmentConfig, build_policy

SEEDS = range(3, 7)


def compute_optimality_ratio(seed: int) -> float:
    """Return one episode's expected reward divided by the optimum at the realized CPAs."""
    config = EnvironmentConfig("target")
    environment = config.build_environment(seed)
    metrics = run_episode(environment, build_policy("ours", config, environment, seed))
    return metrics.expected_rewards.sum() / environment.compute_optimal_reward_at_realized_cost()


def main() -> None:
    ratios = list(map(compute_optimality_ratio, SEEDS))
    print(f"{np.mean(ratios):.1%} of the optimal plan's reward", np.round(ratios, 3))


if __name__ == "__main__":
    main()
