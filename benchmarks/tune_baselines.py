"""A grid search for each baseline's market hyperparameters, on seeds that no study reports."""

from itertools import product

import numpy as np

from app.simulation.baselines.grid_policy import BaselineHyperparameters
from app.simulation.registry import EnvironmentConfig
from app.simulation.study import EpisodeConfig, compute_regret_curve, run_episodes_in_parallel

SEEDS = (1000, 1001)
ENVIRONMENT_CONFIGS = [
    EnvironmentConfig(name, campaign_count=20) for name in ("steady", "drifting", "sparse")
]
GRID_SIZES = (12, 25, 50)
SEARCH_SPACE_BY_POLICY = {
    "mcmab": {"arm_sd": (0.05, 0.15, 0.4), "noise_sd": (0.1, 0.3, 0.6)},
    "fd": {"arm_sd": (0.0,), "noise_sd": (0.3, 0.6, 1.2)},
    "fa-ind": {"arm_sd": (0.15, 0.4, 1.0), "noise_sd": (0.1, 0.3, 0.6)},
    "oracle-ts": {"arm_sd": (0.05, 0.15, 0.4), "noise_sd": (0.1, 0.3, 0.6)},
    "han2021": {"noise_sd": (0.05, 0.15, 0.5), "prior_sd": (1.0, 5.0)},
    "han2021:forest": {"noise_sd": (0.05, 0.3), "prior_sd": (5.0,)},
    "gp-ts": {"noise_sd": (0.1, 0.3, 0.6), "prior_sd": (0.3, 0.7, 1.5)},
    "cucb": {"exploration": (0.003, 0.03, 0.1, 0.3, 1.0)},
}


def main() -> None:
    """Print each policy's hyperparameters with the lowest geometric mean loss."""
    for policy_name, search_space in SEARCH_SPACE_BY_POLICY.items():
        candidates = [
            BaselineHyperparameters(
                grid_size=grid_size, **dict(zip(search_space, values, strict=True))
            )
            for grid_size, *values in product(GRID_SIZES, *search_space.values())
        ]
        configs = [
            EpisodeConfig(environment_config, policy_name, seed, candidate)
            for candidate, environment_config, seed in product(
                candidates, ENVIRONMENT_CONFIGS, SEEDS
            )
        ]
        losses = [
            compute_regret_curve(config.environment_config, metrics)[-1]
            for config, metrics in zip(configs, run_episodes_in_parallel(configs), strict=True)
        ]
        mean_losses = np.exp(np.log(losses).reshape(len(candidates), -1).mean(axis=1))
        print(
            f"{policy_name}: loss {mean_losses.min():.1f}% with {candidates[mean_losses.argmin()]}",
            flush=True,
        )


if __name__ == "__main__":
    main()
