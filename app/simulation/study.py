"""Studies, which run an episode per environment, policy and seed, and summarize the regret."""

import gc
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from app.bandit.arrays import FloatArray
from app.simulation.baselines.grid_policy import BaselineHyperparameters
from app.simulation.environments import paper
from app.simulation.episode import EpisodeMetrics, run_episode
from app.simulation.platform.environment import GoalPlatformEnvironment
from app.simulation.registry import PAPER_ENVIRONMENTS, EnvironmentConfig, build_policy


@dataclass(frozen=True)
class EpisodeConfig:
    """A picklable description of one episode."""

    environment_config: EnvironmentConfig
    policy_name: str
    seed: int
    hyperparameters: BaselineHyperparameters | None = None  # None selects the baseline's defaults


@dataclass(frozen=True)
class MeanEstimate:
    """A mean over seeds, with its margin of error."""

    mean: float
    margin: float | None  # half-width of the 95% confidence interval; None for a single seed


@dataclass(frozen=True)
class GoalDeviationSummary:
    """Deviations of spend from a monthly budget, or of CPA from a target, in percent."""

    mean: float  # of the absolute deviations
    median: float  # of the absolute deviations
    nine_in_ten: float  # 90th percentile of the absolute deviations
    most_over: float  # maximum signed deviation


@dataclass(frozen=True)
class PolicyEvaluation:
    """One policy's performance in one environment. The fields are keys of `simulate --json`."""

    world: str  # environment name
    policy: str
    measure: str  # unit of the loss
    loss: MeanEstimate  # final value of the regret curve
    gap: MeanEstimate  # loss minus the first policy's loss, paired by seed
    moved: float  # fraction of the budget reallocated per day
    changed: float  # fraction of ad lines whose budget changes per day
    misses: GoalDeviationSummary | None  # None in an environment without goals
    usable: float  # fraction of the budget allocated to active ad lines
    by_seed: list[float]  # loss of each seed
    curve: list[float]  # mean loss up to each scored day
    curve_margin: list[float]  # margin of error of each point of `curve`


def run_configured_episode(config: EpisodeConfig) -> EpisodeMetrics:
    """Build the environment and policy of `config`, and run their episode on one thread."""
    with threadpool_limits(1):
        environment = config.environment_config.build_environment(config.seed)
        policy = build_policy(
            config.policy_name,
            config.environment_config,
            environment,
            config.seed,
            config.hyperparameters,
        )
        metrics = run_episode(environment, policy)
    if isinstance(environment, GoalPlatformEnvironment):
        return replace(metrics, goal_ratios=environment.compute_goal_ratios().tolist())
    return metrics


def run_episodes_in_parallel(configs: Sequence[EpisodeConfig]) -> Iterator[EpisodeMetrics]:
    """Run the episodes in a process pool, and yield their metrics in the order of `configs`."""
    with ProcessPoolExecutor(
        mp_context=multiprocessing.get_context("spawn"),
        initializer=gc.set_threshold,
        initargs=gc.get_threshold(),
    ) as pool:
        yield from pool.map(run_configured_episode, configs)


def compute_regret_curve(config: EnvironmentConfig, metrics: EpisodeMetrics) -> FloatArray:
    """Return the loss up to each scored day.

    In the paper's environments, the loss is the mean daily regret of all campaigns together.
    Elsewhere it is the cumulative regret as a percentage of the cumulative optimal reward.
    """
    regret = np.cumsum(metrics.optimal_rewards - metrics.expected_rewards)
    if config.name not in PAPER_ENVIRONMENTS:
        return 100 * regret / np.cumsum(metrics.optimal_rewards)
    cohort_count = (
        (config.campaign_count or paper.DEFAULT_SIZE.campaign_count) if config.is_sequential else 1
    )
    return regret / np.arange(1, len(regret) + 1) * cohort_count


def run_study(
    comparisons: Sequence[tuple[EnvironmentConfig, Sequence[str]]],
    seeds: range,
    report_progress: Callable[[float], None],
) -> list[PolicyEvaluation]:
    """Return an evaluation of each policy in each environment, over `seeds`.

    Each item of `comparisons` is an environment and the names of the policies to run in it.
    `report_progress` receives the fraction of episodes completed.
    """
    episode_configs = [
        EpisodeConfig(config, policy_name, seed)
        for config, policy_names in comparisons
        for policy_name, seed in product(policy_names, seeds)
    ]
    all_metrics = []
    for metrics in run_episodes_in_parallel(episode_configs):
        all_metrics.append(metrics)
        report_progress(len(all_metrics) / len(episode_configs))
    metrics_iterator = iter(all_metrics)
    evaluations = []
    for config, policy_names in comparisons:
        episodes_by_policy = {
            policy_name: [next(metrics_iterator) for _ in seeds] for policy_name in policy_names
        }
        reference_episodes = episodes_by_policy[policy_names[0]]
        evaluations += [
            _evaluate_policy(config, policy_name, episodes, reference_episodes)
            for policy_name, episodes in episodes_by_policy.items()
        ]
    return evaluations


def _evaluate_policy(
    config: EnvironmentConfig,
    policy_name: str,
    episodes: list[EpisodeMetrics],
    reference_episodes: list[EpisodeMetrics],
) -> PolicyEvaluation:
    """Summarize `episodes`, one per seed, against `reference_episodes` on the same seeds."""
    unpadded_curves = [compute_regret_curve(config, episode) for episode in episodes]
    # With a monthly budget, episode length depends on the calendar months that the seed selects.
    day_count = max(map(len, unpadded_curves))
    curves = np.array(
        [np.pad(curve, (0, day_count - len(curve)), mode="edge") for curve in unpadded_curves]
    )
    losses = curves[:, -1]
    reference_losses = [compute_regret_curve(config, episode)[-1] for episode in reference_episodes]
    is_paper_environment = config.name in PAPER_ENVIRONMENTS
    return PolicyEvaluation(
        world=config.name,
        policy=policy_name,
        measure="regret a day" if is_paper_environment else "% of the best result lost",
        loss=_estimate_mean(losses),
        gap=_estimate_mean(losses - reference_losses),
        moved=float(np.mean([episode.reallocated_budget_fraction for episode in episodes])),
        changed=float(np.mean([episode.changed_ad_line_fraction for episode in episodes])),
        misses=_summarize_goal_deviations(
            np.concatenate([episode.goal_ratios for episode in episodes])
        ),
        usable=float(np.mean([episode.usable_budget_fraction for episode in episodes])),
        by_seed=losses.tolist(),
        curve=curves.mean(axis=0).tolist(),
        curve_margin=[_estimate_mean(day_losses).margin or 0.0 for day_losses in curves.T],
    )


def _summarize_goal_deviations(goal_ratios: FloatArray) -> GoalDeviationSummary | None:
    if not len(goal_ratios):
        return None
    deviations = 100 * (goal_ratios - 1)
    median, percentile_90 = np.quantile(np.abs(deviations), [0.5, 0.9]).tolist()
    return GoalDeviationSummary(
        float(np.abs(deviations).mean()), median, percentile_90, float(deviations.max())
    )


def _estimate_mean(values: FloatArray) -> MeanEstimate:
    """Return the mean of `values`, with the half-width of its 95% Student's t interval."""
    if len(values) == 1:
        return MeanEstimate(float(values[0]), None)
    standard_error = values.std(ddof=1) / np.sqrt(len(values))
    return MeanEstimate(
        float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * standard_error)
    )
