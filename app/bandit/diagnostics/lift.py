"""Randomization and analysis of paired A/B tests, on matched campaigns or on adjacent weeks."""

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.domain.schema import Interval

MIN_PAIRS = 3
MAX_LOG_LIFT = 20.0
ONE_SIDED_CONFIDENCE = 0.975  # corresponds to a two-sided 95% interval
POWER = 0.8
REWARD_PSEUDOCOUNT = 0.5  # keeps the logarithm finite for an arm with no reward


def assign_matched_pairs(sizes: FloatArray, rng: np.random.Generator) -> IntArray:
    """Pair campaigns with adjacent `sizes`, and randomly assign each pair's arms.

    Return one row of (bandit index, control index) per pair. If the number of campaigns is odd, a
    random one is omitted.
    """
    participants = rng.permutation(len(sizes))[: len(sizes) // 2 * 2]
    pairs = participants[np.argsort(sizes[participants], kind="stable")].reshape(-1, 2)
    return rng.permuted(pairs, axis=1)


def assign_control_weeks(
    campaign_count: int, week_pair_count: int, rng: np.random.Generator
) -> IntArray:
    """Randomly choose the control week in each pair of consecutive weeks.

    Return zero-based week indices of shape (`campaign_count`, `week_pair_count`).
    """
    return 2 * np.arange(week_pair_count) + rng.integers(2, size=(campaign_count, week_pair_count))


def compute_detectable_lift(variance: float, pair_count: int, coefficient_count: int) -> float:
    """Return the smallest relative lift that is detected with probability `POWER`.

    `variance` is that of one pair's log ratio. `coefficient_count` is the number of coefficients in
    the regression of `estimate_lift`.
    """
    from scipy.special import stdtrit

    t_quantile_sum = stdtrit(pair_count - coefficient_count, [ONE_SIDED_CONFIDENCE, POWER]).sum()
    return float(np.expm1(min(t_quantile_sum * np.sqrt(variance / pair_count), MAX_LOG_LIFT)))


def estimate_lift(during: FloatArray, before: FloatArray) -> Interval | None:
    """Return the relative lift (0.12 means +12%) with its 95% interval, or None for too few pairs.

    Each pair's log ratio is regressed on its log ratio before the test. The intercept is the log
    lift.

    Args:
        during: (pairs, 2) positive outcomes during the test, as (bandit, control).
        before: (pairs, 2) outcomes before the test. NaN leaves a pair unadjusted.
    """
    from scipy.special import stdtrit  # slow to import, and only experiments need it

    if len(during) < MIN_PAIRS:
        return None
    log_ratio = np.log(during[:, 0] / during[:, 1])
    log_ratio_before = np.nan_to_num(np.log(before[:, 0] / before[:, 1]))
    design = np.ones((len(log_ratio), 1))
    if np.ptp(log_ratio_before) > 1e-9:
        design = np.column_stack([design, log_ratio_before])
    pseudoinverse = np.linalg.pinv(design)
    coefficients = pseudoinverse @ log_ratio
    degrees_of_freedom = len(log_ratio) - design.shape[1]
    residual_variance = ((log_ratio - design @ coefficients) ** 2).sum() / degrees_of_freedom
    margin = stdtrit(degrees_of_freedom, ONE_SIDED_CONFIDENCE) * np.sqrt(
        residual_variance * (pseudoinverse[0] ** 2).sum()
    )
    log_lift = np.minimum(coefficients[0] + margin * np.array([0, -1, 1]), MAX_LOG_LIFT)
    return Interval(*np.expm1(log_lift).tolist())


def compute_daily_reward(day_counts: IntArray, total_reward: FloatArray) -> FloatArray:
    """Return a strictly positive mean daily reward, or NaN where `day_counts` is 0.

    `total_reward` is clipped at 0, because refunds can exceed revenue.
    """
    return (np.maximum(total_reward, 0) + REWARD_PSEUDOCOUNT) / np.where(
        day_counts > 0, day_counts, np.nan
    )
