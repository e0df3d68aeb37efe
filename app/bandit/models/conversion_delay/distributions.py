"""The candidate conversion delay distributions and their priors.

Stored models refer to candidates by index, so their number and order must not change.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import FloatArray
from app.domain.restatements import MAX_AGE_DAYS

AGES_DAYS = np.arange(MAX_AGE_DAYS + 1)
FIXED_DELAY_SHAPE = 1000.0  # a gamma distribution with this shape is effectively a constant
# Under every click-dated candidate, some results are immediate and some are uniform over ages, so
# that no restatement has probability 0. The immediate fraction is far larger than one day's uniform
# fraction; otherwise a long delay would resemble uniform arrivals.
IMMEDIATE_BACKGROUND_FRACTION, UNIFORM_BACKGROUND_FRACTION = 0.005, 0.003

# The default prior. Each dict maps a parameter value to its probability.
NO_DELAY_PROBABILITY, CLICK_DATED_PROBABILITY, PURCHASE_DATED_PROBABILITY = 0.45, 0.45, 0.1
IMMEDIATE_FRACTION_PRIOR = {0.0: 0.15, 0.3: 0.25, 0.55: 0.3, 0.8: 0.3}
GAMMA_SHAPE_PRIOR = {0.5: 0.3, 1.0: 0.55, 2.0: 0.13, 5.0: 0.015, FIXED_DELAY_SHAPE: 0.005}
# Mean delays of the results that are not immediate.
GAMMA_MEANS_DAYS = (0.3, 0.6, 1, 1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 21)
CARRY_OVER_MEANS_DAYS = (1, 2, 3.5, 6, 10, 16)

# The prior of an ad line whose mean delay the user has configured.
CONFIGURED_DELAY_LOG_SD = 0.15
CONFIGURED_GAMMA_SHAPE_PRIOR = {0.5: 0.2, 1.0: 0.45, 2.0: 0.15, 5.0: 0.1, FIXED_DELAY_SHAPE: 0.1}
MISCONFIGURED_DELAY_PROBABILITY = 1e-3

PURCHASE_DATED_ODDS_RATIO = 20.0  # applies on a platform that is known to date by the purchase

# The purchase-dated candidates, under which spend carries over geometrically.
CARRY_OVER_DTYPE = np.dtype(
    [
        ("immediate_fraction", float),
        ("mean_days", float),  # of the results that are not immediate
        ("has_earlier_traffic", bool),  # an ad line that spent on the first day also ran before it
    ]
)
CARRY_OVER_KERNELS = np.array(
    list(product((0.0, 0.5), CARRY_OVER_MEANS_DAYS, (False, True))), CARRY_OVER_DTYPE
)


class _DelayDistribution(NamedTuple):
    """A click-dated candidate: some results are immediate, and the rest have a gamma delay."""

    immediate_fraction: float
    shape: float
    mean_days: float

    def compute_cdf(self) -> FloatArray:
        """Return the fraction (ages,) of results that is reported by each age."""
        scaled_age = (AGES_DAYS + 0.5) / (self.mean_days + 0.5)
        log_density = (self.shape - 1) * np.log(scaled_age) - self.shape * scaled_age
        cumulative = np.exp(log_density - log_density.max()).cumsum()
        cdf = self.immediate_fraction + (1 - self.immediate_fraction) * cumulative / cumulative[-1]
        uniform = UNIFORM_BACKGROUND_FRACTION * (AGES_DAYS + 1) / len(AGES_DAYS)
        background = IMMEDIATE_BACKGROUND_FRACTION + uniform
        return (1 - background[-1]) * cdf + background


_CLICK_DATED_DISTRIBUTIONS = [
    _DelayDistribution(1.0, 1.0, 0.0),
    *(
        _DelayDistribution(*parameters)
        for parameters in product(IMMEDIATE_FRACTION_PRIOR, GAMMA_SHAPE_PRIOR, GAMMA_MEANS_DAYS)
    ),
]

DELAY_CDFS = np.array([delay.compute_cdf() for delay in _CLICK_DATED_DISTRIBUTIONS])
"""The fraction of results reported by each age, per click-dated candidate. Row 0 is "no delay"."""
OUTAGE_LIKE_DELAY_MASK = DELAY_CDFS[:, 0] < 0.04
"""The candidates under which the latest days have almost no results, as in a tracking outage."""
CLICK_DATED_SLICE, PURCHASE_DATED_SLICE = slice(len(DELAY_CDFS)), slice(len(DELAY_CDFS), None)
MEAN_DELAY_DAYS = np.concatenate(
    [
        (1 - DELAY_CDFS).sum(axis=1),
        (1 - CARRY_OVER_KERNELS["immediate_fraction"]) * CARRY_OVER_KERNELS["mean_days"],
    ]
)
_FAMILY_KEYS = [
    *(("click", delay.immediate_fraction, delay.shape) for delay in _CLICK_DATED_DISTRIBUTIONS),
    *(
        ("purchase", immediate_fraction, has_earlier_traffic)
        for immediate_fraction, _, has_earlier_traffic in CARRY_OVER_KERNELS.tolist()
    ),
]
FAMILY_INDICES = np.array(list(map(_FAMILY_KEYS.index, _FAMILY_KEYS)))
"""Each candidate's family. The candidates of one family differ only in their mean."""


def _build_delay_prior(probability_by_shape: dict[float, float]) -> FloatArray:
    """Return the prior (delays,) that has `probability_by_shape` for the gamma shape."""
    click_dated = [
        IMMEDIATE_FRACTION_PRIOR[delay.immediate_fraction]
        * probability_by_shape[delay.shape]
        / len(GAMMA_MEANS_DAYS)
        for delay in _CLICK_DATED_DISTRIBUTIONS[1:]
    ]
    purchase_dated = np.full(len(CARRY_OVER_KERNELS), 1 / len(CARRY_OVER_KERNELS))
    return np.concatenate(
        [
            [NO_DELAY_PROBABILITY],
            CLICK_DATED_PROBABILITY * np.array(click_dated),
            PURCHASE_DATED_PROBABILITY * purchase_dated,
        ]
    )


DEFAULT_DELAY_PRIOR = _build_delay_prior(GAMMA_SHAPE_PRIOR)
_CONFIGURED_DELAY_BASE_PRIOR = _build_delay_prior(CONFIGURED_GAMMA_SHAPE_PRIOR)


def compute_configured_delay_prior(delay_days: FloatArray) -> FloatArray:
    """Return unnormalized priors (K, delays) centered on the mean delays `delay_days` (K,)."""
    z_score = (
        np.log((MEAN_DELAY_DAYS + 0.5) / (delay_days[:, None] + 0.5)) / CONFIGURED_DELAY_LOG_SD
    )
    log_weight = -(z_score**2) / 2
    weight = _CONFIGURED_DELAY_BASE_PRIOR * np.exp(
        log_weight - log_weight.max(axis=1, keepdims=True)
    )
    return (
        weight / weight.sum(axis=1, keepdims=True)
        + MISCONFIGURED_DELAY_PROBABILITY * DEFAULT_DELAY_PRIOR
    )
