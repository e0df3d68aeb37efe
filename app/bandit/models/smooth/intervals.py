"""The 80% prediction intervals of a day's reward, and their coverage of actual rewards.

A count is Poisson with a gamma-distributed rate, so it is negative binomial. Revenue and fractional
conversions are zero-inflated gamma: zero if no event occurs, and gamma otherwise.
"""

import math
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import TINY, Z_80, BoolArray, FloatArray
from app.bandit.models.posterior import PredictionIntervals
from app.jit import compile_jit

MAX_LOG_VARIANCE = 1.0  # keeps the mean of a very uncertain forecast inside its interval
INTERVAL_QUANTILES = (0.1, 0.9)
MAX_DISCRETE_MEAN = 40.0  # a count with a larger mean is treated as continuous
# Events of unequal size are this many times as frequent as their variance alone suggests.
EVENT_COUNT_CORRECTION = 1.4


@dataclass(frozen=True)
class CountIntervals(PredictionIntervals):
    """Prediction intervals, with the parameters of the distributions that they come from."""

    variance: FloatArray
    zero_probability: FloatArray  # of the zero-inflated gamma; 0 where `is_integer`
    is_integer: BoolArray  # selects the negative binomial distribution

    def compute_coverage(self, actual: FloatArray) -> FloatArray:
        """Return the coverage, from 0 to 1, of each `actual` reward.

        It is the probability that the reward's randomized probability integral transform lies
        between INTERVAL_QUANTILES, so a discrete value can be partly covered.
        """
        from scipy.special import betainc, gammainc  # slow to import, and needed only here

        actual = np.maximum(actual, 0.0)  # a day of net refunds counts as a day without orders
        mean, variance = self.mean + TINY, self.variance + TINY
        size = mean / np.maximum(variance / mean - 1, 1e-9)
        success_probability = size / (size + mean)
        count_cdf = betainc(size, actual + 1, success_probability)
        count_cdf_below = np.where(
            actual >= 1, betainc(size, np.maximum(actual, 1), success_probability), 0.0
        )
        shape, scale = _compute_nonzero_gamma_parameters(mean, variance, self.zero_probability)
        gamma_cdf = self.zero_probability + (1 - self.zero_probability) * gammainc(
            shape, actual / scale
        )
        # P(reward <= actual) and P(reward < actual).
        cdf = np.where(self.is_integer, count_cdf, gamma_cdf)
        cdf_below = np.where(self.is_integer, count_cdf_below, gamma_cdf * (actual > 0))
        covered_mass = cdf.clip(*INTERVAL_QUANTILES) - cdf_below.clip(*INTERVAL_QUANTILES)
        has_no_mass = cdf - cdf_below < 1e-9
        is_covered = (INTERVAL_QUANTILES[0] <= cdf) & (cdf <= INTERVAL_QUANTILES[1])
        return np.where(has_no_mass, is_covered, covered_mass / np.maximum(cdf - cdf_below, TINY))


def compute_mean_to_median_ratio(log_variance: FloatArray) -> FloatArray:
    """Return a lognormal's mean over its median, with `log_variance` capped at MAX_LOG_VARIANCE."""
    return np.exp(np.minimum(log_variance, MAX_LOG_VARIANCE) / 2)


def compute_normal_intervals(mean: FloatArray, variance: FloatArray) -> PredictionIntervals:
    """Return the 80% intervals of normally distributed rewards."""
    half_width = Z_80 * np.sqrt(variance)
    return PredictionIntervals(mean, mean - half_width, mean + half_width)


def compute_count_intervals(
    mean: FloatArray, log_variance: FloatArray, event_size: FloatArray, is_integer: BoolArray
) -> CountIntervals:
    """Return the 80% intervals of rewards that are sums of events, widened to include `mean`.

    Args:
        mean: The expected rewards. The other arrays broadcast to its shape.
        log_variance: The variance of the log of each reward's rate.
        event_size: A reward's variance divided by its mean, if its rate were known.
        is_integer: Whether each reward is a whole count.
    """
    squared_cv = np.expm1(np.minimum(log_variance, MAX_LOG_VARIANCE)) + TINY  # of the rate
    is_integer = np.broadcast_to(is_integer, mean.shape)
    variance = (
        mean * np.where(is_integer, np.maximum(event_size, 1.0), event_size) + mean**2 * squared_cv
    )
    event_count = EVENT_COUNT_CORRECTION * mean / event_size
    zero_probability = np.where(
        is_integer, 0.0, np.exp(-np.log1p(squared_cv * event_count) / squared_cv)
    )
    low, high = (
        _compute_gamma_quantile(probability, mean, variance, zero_probability)
        for probability in INTERVAL_QUANTILES
    )
    is_discrete = is_integer & (mean > 0) & (mean < MAX_DISCRETE_MEAN)
    low[is_discrete], high[is_discrete] = _compute_negative_binomial_quantiles(
        mean[is_discrete], variance[is_discrete]
    ).T
    return CountIntervals(
        mean, np.minimum(low, mean), np.maximum(high, mean), variance, zero_probability, is_integer
    )


def _compute_nonzero_gamma_parameters(
    mean: FloatArray, variance: FloatArray, zero_probability: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the shape and scale of the gamma component of a zero-inflated gamma distribution."""
    nonzero_probability = np.maximum(1 - zero_probability, 1e-12)
    gamma_mean = mean / nonzero_probability + TINY
    gamma_variance = np.maximum(
        (variance + mean**2) / nonzero_probability - gamma_mean**2, 1e-6 * gamma_mean**2
    )
    return gamma_mean**2 / (gamma_variance + TINY) + TINY, gamma_variance / gamma_mean + TINY


def _compute_gamma_quantile(
    probability: float, mean: FloatArray, variance: FloatArray, zero_probability: FloatArray
) -> FloatArray:
    """Return the quantile at `probability` of each zero-inflated gamma distribution.

    It uses the Wilson-Hilferty approximation, with Tukey's lambda for the normal quantile.
    """
    shape, scale = _compute_nonzero_gamma_parameters(mean, variance, zero_probability)
    gamma_probability = np.maximum(probability - zero_probability, 0.0) / np.maximum(
        1 - zero_probability, 1e-12
    )
    z_score = 4.91 * (gamma_probability**0.14 - (1 - gamma_probability) ** 0.14)
    cube_root = np.maximum(1 - 1 / (9 * shape) + z_score / (3 * np.sqrt(shape)), 0.0)
    return np.where((gamma_probability > 0) & (mean > 0), shape * scale * cube_root**3, 0.0)


@compile_jit
def _compute_negative_binomial_quantiles(means: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the INTERVAL_QUANTILES (n, 2) of counts with `means` (n,) and `variances` (n,).

    The mass of each count is uniform over count +/- 0.5, so the quantiles vary continuously.
    """
    quantiles = np.zeros((len(means), len(INTERVAL_QUANTILES)))
    for row, mean in enumerate(means):
        overdispersion = max(variances[row] / mean - 1, 1e-9)
        size = mean / overdispersion
        count, cdf_below, mass = 0, 0.0, math.exp(-size * math.log1p(overdispersion))
        for column, probability in enumerate(INTERVAL_QUANTILES):
            while cdf_below + mass < probability:
                cdf_below += mass
                mass *= (count + size) / (count + 1) * overdispersion / (1 + overdispersion)
                count += 1
            quantiles[row, column] = max(count - 0.5 + (probability - cdf_below) / mass, 0.0)
    return quantiles
