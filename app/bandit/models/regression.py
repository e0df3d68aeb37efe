"""Bayesian linear regression for the weights of g, and the update that learns every variance."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from app.bandit.arrays import FloatArray


@dataclass(frozen=True)
class GaussianLikelihood:
    """The likelihood exp(-w'Aw/2 + b'w) of weights w, in information form.

    Adding two instances gives the joint likelihood of two independent sets of campaigns.
    """

    precision: FloatArray  # A (P, P)
    information: FloatArray  # b (P,)

    def __add__(self, other: GaussianLikelihood) -> GaussianLikelihood:
        return GaussianLikelihood(
            self.precision + other.precision, self.information + other.information
        )

    def concatenate(self, other: GaussianLikelihood) -> GaussianLikelihood:
        """Return the block-diagonal likelihood of these weights followed by those of `other`."""
        size = len(self.information)
        precision = np.pad(self.precision, (0, len(other.information)))
        precision[size:, size:] = other.precision
        return GaussianLikelihood(precision, np.concatenate([self.information, other.information]))

    def split(self, size: int) -> tuple[GaussianLikelihood, GaussianLikelihood]:
        """Undo `concatenate`: return the likelihoods of the first `size` weights and the rest."""
        first = GaussianLikelihood(self.precision[:size, :size], self.information[:size])
        return first, GaussianLikelihood(self.precision[size:, size:], self.information[size:])


@dataclass(frozen=True)
class WeightDistribution:
    """A multivariate normal distribution over regression weights."""

    mean: FloatArray  # (P,)
    cov_root: FloatArray  # (P, P); the covariance is cov_root @ cov_root.T

    @cached_property
    def variances(self) -> FloatArray:
        """The marginal variance (P,) of each weight."""
        diagonal: FloatArray = (self.cov_root**2).sum(axis=1)
        return diagonal

    def predict(self, features: FloatArray) -> tuple[float, float]:
        """Return the mean and variance of the dot product of `features` (P,) and the weights."""
        return float(features @ self.mean), float(((features @ self.cov_root) ** 2).sum())


def sum_likelihoods(likelihoods: Iterable[GaussianLikelihood]) -> GaussianLikelihood:
    """Return the joint likelihood, summed in iteration order so that it is exactly reproducible."""
    return reduce(add, likelihoods)


def build_weight_prior(mean: FloatArray, variance: FloatArray) -> WeightDistribution:
    """Return the distribution of independent weights with `mean` (P,) and `variance` (P,)."""
    return WeightDistribution(mean, np.diag(np.sqrt(variance)))


def compute_weight_posterior(
    prior_mean: FloatArray, prior_variance: FloatArray, likelihood: GaussianLikelihood
) -> WeightDistribution:
    """Return the posterior of the weights, from independent normal priors and `likelihood`."""
    precision = likelihood.precision + np.diag(1 / prior_variance)
    cov_root = np.linalg.inv(np.linalg.cholesky(precision)).T
    return WeightDistribution(
        cov_root @ (cov_root.T @ (likelihood.information + prior_mean / prior_variance)), cov_root
    )


def update_variance(
    variance: float,
    quadratic_form: float,
    trace: float,
    prior_variance: float,
    prior_strength: float,
) -> float:
    """Return `variance` after one MacKay fixed-point step on the marginal likelihood.

    Let V be the covariance of the data, e its residual and D = dV/d(variance). The gradient of the
    log marginal likelihood is (`quadratic_form` - `trace`) / 2, where

        quadratic_form = e' V^-1 D V^-1 e        trace = tr(V^-1 D)

    The prior counts as `prior_strength` effects of variance `prior_variance`, which keeps the
    estimate stable for a single small campaign.
    """
    return float(
        (variance**2 * quadratic_form + prior_strength * prior_variance)
        / (variance * trace + prior_strength)
    )


def compute_group_gradient_terms(
    weights: WeightDistribution, group: slice, variance: float
) -> tuple[float, float]:
    """Return the quadratic form and trace that `update_variance` needs for a group of weights.

    `weights` is the posterior, and the weights in `group` have the prior Normal(0, `variance`).
    """
    quadratic_form = (weights.mean[group] ** 2).sum() / variance**2
    trace = (1 - weights.variances[group] / variance).sum() / variance
    return float(quadratic_form), float(trace)
