"""The grid posterior of each ad line's spend cap. All spend, budgets and caps here are logs.

The cap is the state of a hidden Markov model. Each grid point has its own Kalman filter of the
drift in demand, whose prediction of each day's spend gives a Student's t likelihood. The prior has
a constant hazard along the grid, whose last point means "no cap". On any day the cap may be
resampled from the prior, so a cap that is not observed again loses probability and is retested.
"""

import math
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import FloatArray
from app.jit import compile_inline, compile_jit

TINY = 1e-300  # duplicates `arrays.TINY`, because compiled code must not import constants
CAP_GRID_SIZE = 20  # excludes the point for "no cap"
MAX_LOG_SPEND_RANGE = 4.0  # the grid starts at most this far below the ad line's highest spend
LOG_GRID_HEADROOM = math.log(2.5)  # the grid ends this far above the highest spend
DAILY_CAP_CHANGE_PROBABILITY = 0.02

DEMAND_DRIFT_PERSISTENCE = 0.5 ** (1 / 10)  # per day: a half-life of 10 days
DRIFT_TO_NOISE_RATIO = 0.9
MIN_DRIFT_SD = 0.07  # so that spending 90% of a budget is not evidence of a cap
MAX_Z_SCORE = 2.5  # bounds the drift, and one day's influence on it, in standard deviations
SPEND_SMOOTHING_FACTOR = 0.25  # of the exponential smoothing that imputes budgets from spend


class LogSpendSeries(NamedTuple):
    """Daily log spend and log budget: (L, W), or (W,) for one ad line. NaN means unknown."""

    spend: FloatArray
    budget: FloatArray


class DeliveryNoise(NamedTuple):
    """The standard deviations (L,) of the daily noise in log spend."""

    demand_sd: FloatArray
    cap_sd: FloatArray  # additional noise on a day when the cap binds


class SpendCapPosterior(NamedTuple):
    """The posterior of each ad line's spend cap and demand drift."""

    grid: FloatArray  # (L, G) candidate log caps; the last is infinite
    probabilities: FloatArray  # (L, G) on the last day
    drift: FloatArray  # (L,) on the last day
    baseline_log_spend: FloatArray  # (L, W) expected at normal demand; NaN where spend is unknown


class _ForwardPassBuffers(NamedTuple):
    """The arrays (W, G) that one ad line's forward pass stores for the backward pass."""

    probabilities: FloatArray
    likelihoods: FloatArray


def infer_spend_caps(
    series: LogSpendSeries, noise: DeliveryNoise, hazard: float
) -> SpendCapPosterior:
    """Return the posterior of each ad line's cap. An ad line without known spend gets no cap.

    `hazard` is the prior hazard rate of a cap, per unit of log spend.
    """
    ad_line_count = len(series.spend)
    posterior = SpendCapPosterior(
        grid=np.zeros((ad_line_count, CAP_GRID_SIZE + 1)),
        probabilities=np.zeros((ad_line_count, CAP_GRID_SIZE + 1)),
        drift=np.zeros(ad_line_count),
        baseline_log_spend=np.full(series.spend.shape, np.nan),
    )
    posterior.grid[:, -1], posterior.probabilities[:, -1] = np.inf, 1.0
    _run_forward_backward(series, noise, hazard, posterior)
    return posterior


@compile_jit
def _run_forward_backward(
    series: LogSpendSeries, noise: DeliveryNoise, hazard: float, posterior: SpendCapPosterior
) -> None:
    """Write all arrays of `posterior` in place, for each ad line that has known spend."""
    ad_line_count, day_count = series.spend.shape
    buffers = _ForwardPassBuffers(
        np.empty((day_count, CAP_GRID_SIZE + 1)), np.empty((day_count, CAP_GRID_SIZE + 1))
    )
    for ad_line in range(ad_line_count):
        spend, grid = series.spend[ad_line], posterior.grid[ad_line]
        min_spend, max_spend = _find_spend_range(spend)
        if min_spend <= max_spend:
            noise_sds = (noise.demand_sd[ad_line], noise.cap_sd[ad_line])
            ad_line_series = LogSpendSeries(
                spend, _impute_missing_budgets(series.budget[ad_line], spend, noise_sds[0])
            )
            prior = _initialize_grid(min_spend, max_spend, hazard, grid)
            posterior.drift[ad_line] = _run_forward_pass(
                ad_line_series, noise_sds, grid, prior, buffers
            )
            for point in range(CAP_GRID_SIZE + 1):
                posterior.probabilities[ad_line, point] = buffers.probabilities[
                    day_count - 1, point
                ]
            _run_backward_pass(
                ad_line_series, grid, prior, buffers, posterior.baseline_log_spend[ad_line]
            )


@compile_inline
def _find_spend_range(spend: FloatArray) -> tuple[float, float]:
    """Return the minimum and maximum of `spend` (W,), or (inf, -inf) if all of it is NaN."""
    min_spend, max_spend = np.inf, -np.inf
    for daily_spend in spend:
        if not math.isnan(daily_spend):
            min_spend, max_spend = min(min_spend, daily_spend), max(max_spend, daily_spend)
    return min_spend, max_spend


@compile_inline
def _impute_missing_budgets(budget: FloatArray, spend: FloatArray, demand_sd: float) -> FloatArray:
    """Return a copy of `budget` (W,) with unknown values imputed from the surrounding `spend`.

    The imputed value is the mean of a forward and a backward exponential smoothing. Each stays
    within MAX_Z_SCORE * `demand_sd` of the day's spend, so it does not blur a step change.
    """
    day_count = len(spend)
    imputed = np.empty(day_count)
    for day in range(day_count):
        imputed[day] = 0.0 if math.isnan(budget[day]) else budget[day]
    for is_backward in (False, True):
        smoothed, observation_count = 0.0, 0
        for step in range(day_count):
            day = day_count - 1 - step if is_backward else step
            if math.isnan(spend[day]):
                continue
            observation_count += 1
            smoothed += max(SPEND_SMOOTHING_FACTOR, 1 / observation_count) * (spend[day] - smoothed)
            smoothed = min(
                max(smoothed, spend[day] - MAX_Z_SCORE * demand_sd),
                spend[day] + MAX_Z_SCORE * demand_sd,
            )
            if math.isnan(budget[day]):
                imputed[day] += smoothed / 2
    return imputed


@compile_inline
def _initialize_grid(
    min_spend: float, max_spend: float, hazard: float, grid: FloatArray
) -> FloatArray:
    """Write the finite points of `grid` (G,) in place, and return the prior probabilities (G,)."""
    min_spend = max(min_spend, max_spend - MAX_LOG_SPEND_RANGE)
    spacing = (max_spend + LOG_GRID_HEADROOM - min_spend) / (CAP_GRID_SIZE - 1)
    prior, survival = np.empty(CAP_GRID_SIZE + 1), 1.0
    step_survival = math.exp(-hazard * spacing)
    for point in range(CAP_GRID_SIZE):
        grid[point] = min_spend + point * spacing
        prior[point] = survival * (1 - step_survival)
        survival *= step_survival
    prior[CAP_GRID_SIZE] = survival
    return prior


@compile_inline
def _run_forward_pass(
    series: LogSpendSeries,
    noise_sds: tuple[float, float],
    grid: FloatArray,
    prior: FloatArray,
    buffers: _ForwardPassBuffers,
) -> float:
    """Filter one ad line, write `buffers` in place, and return the mean drift on the last day."""
    demand_sd, cap_sd = noise_sds
    drift_sd = max(DRIFT_TO_NOISE_RATIO * demand_sd, MIN_DRIFT_SD)
    probabilities, drifts = prior.copy(), np.zeros(CAP_GRID_SIZE + 1)
    mean_drift, variance = 0.0, drift_sd**2
    for day in range(len(series.spend)):
        # Predict: the drift decays, and the cap may change.
        variance = drift_sd**2 + DEMAND_DRIFT_PERSISTENCE**2 * (variance - drift_sd**2)
        for point in range(CAP_GRID_SIZE + 1):
            unchanged_mass = (1 - DAILY_CAP_CHANGE_PROBABILITY) * probabilities[point]
            changed_mass = DAILY_CAP_CHANGE_PROBABILITY * prior[point]
            probabilities[point] = unchanged_mass + changed_mass
            drifts[point] = (
                DEMAND_DRIFT_PERSISTENCE
                * (unchanged_mass * drifts[point] + changed_mass * mean_drift)
                / (unchanged_mass + changed_mass + TINY)
            )

        # Update each grid point's drift with the day's spend.
        likelihoods, spend, budget = buffers.likelihoods[day], series.spend[day], series.budget[day]
        likelihoods[:] = 1.0
        if not math.isnan(spend):
            uncapped_sd = math.sqrt(variance + demand_sd**2)
            capped_sd = math.sqrt(variance + demand_sd**2 + cap_sd**2)
            for point in range(CAP_GRID_SIZE + 1):
                sd = capped_sd if grid[point] < budget + cap_sd else uncapped_sd
                z_score = (spend - min(budget, grid[point]) - drifts[point]) / sd
                likelihoods[point] = _compute_student_t_density(z_score) / sd
                new_drift = drifts[point] + variance / sd * _clip_symmetric(z_score, MAX_Z_SCORE)
                drifts[point] = _clip_symmetric(new_drift, MAX_Z_SCORE * drift_sd)
            variance *= 1 - variance / uncapped_sd**2

        total_mass = mean_drift = 0.0
        for point in range(CAP_GRID_SIZE + 1):
            probabilities[point] *= likelihoods[point]
            total_mass += probabilities[point]
        for point in range(CAP_GRID_SIZE + 1):
            probabilities[point] /= total_mass
            mean_drift += probabilities[point] * drifts[point]
            buffers.probabilities[day, point] = probabilities[point]
    return mean_drift


@compile_inline
def _run_backward_pass(
    series: LogSpendSeries,
    grid: FloatArray,
    prior: FloatArray,
    buffers: _ForwardPassBuffers,
    baseline_log_spend: FloatArray,
) -> None:
    """Write `baseline_log_spend` (W,) in place, as the mean of min(budget, cap) given all days."""
    message = np.ones(CAP_GRID_SIZE + 1)  # proportional to the likelihood of the later days
    for day in range(len(baseline_log_spend) - 1, -1, -1):
        total_mass = weighted_spend = change_likelihood = 0.0
        for point in range(CAP_GRID_SIZE + 1):
            mass = buffers.probabilities[day, point] * message[point]
            total_mass += mass
            weighted_spend += mass * min(series.budget[day], grid[point])
            message[point] *= buffers.likelihoods[day, point]
            change_likelihood += prior[point] * message[point]
        if not math.isnan(series.spend[day]):
            baseline_log_spend[day] = weighted_spend / total_mass
        for point in range(CAP_GRID_SIZE + 1):
            unchanged_mass = (1 - DAILY_CAP_CHANGE_PROBABILITY) * message[point]
            message[point] = unchanged_mass / change_likelihood + DAILY_CAP_CHANGE_PROBABILITY


@compile_inline
def _compute_student_t_density(z_score: float) -> float:
    """Return the unnormalized density of Student's t with four degrees of freedom."""
    base = 1 + z_score * z_score / 4
    return 1 / (base * base * math.sqrt(base))


@compile_inline
def _clip_symmetric(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)
