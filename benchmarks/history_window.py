"""The regret caused by the 120-day history window, against the full 300 days of history."""

import numpy as np

from app.recommendation import history_window
from app.simulation.registry import EnvironmentConfig
from app.simulation.study import EpisodeConfig, run_configured_episode

DAY_COUNT, SEEDS = 300, range(3)


def main() -> None:
    for market_name in ("drifting", "sparse"):
        config = EnvironmentConfig(market_name, campaign_count=5, day_count=DAY_COUNT)
        for window_days in (120, DAY_COUNT):
            # Patch the module that selects the history. It imports the constant by name, so a
            # patch of `app.domain.observations` would have no effect.
            history_window.HISTORY_WINDOW_DAYS = window_days
            episodes = [
                run_configured_episode(EpisodeConfig(config, "ours", seed)) for seed in SEEDS
            ]
            losses = [
                100
                * (1 - episode.expected_rewards[120:].sum() / episode.optimal_rewards[120:].sum())
                for episode in episodes
            ]
            print(
                f"{market_name}, {window_days}-day window: "
                f"{np.mean(losses):.2f}% loss after day 120",
                np.round(losses, 2),
                flush=True,
            )


if __name__ == "__main__":
    main()
