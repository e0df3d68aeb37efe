"""The Gaussian algebra of independent arms, and the estimation of their variances.

Variances maximize the marginal likelihood, which is REML if the priors are flat. The paper's
policies in `app.simulation` also use this module.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.bandit.models.regression import (
    GaussianLikelihood,
    WeightDistribution,
    compute_group_gradient_terms,
    compute_weight_posterior,
    update_variance,
)

MAX_ITERATIONS = 200


@dataclass(frozen=True)
class ArmVariances:
    """The variances of an arm's random effect and of an observation's noise."""

    arm: float  # sigma^2 in the paper
    noise: float  # sigma_eps^2 in the paper

    def compute_precision(self, observation_count: FloatArray) -> FloatArray:
        """Return the precision of an arm's mean response around the value of g at that arm."""
        return observation_count / (observation_count * self.arm + self.noise)

    def compute_conditional_moments(
        self, shared_mean: FloatArray, observation_count: FloatArray, mean_response: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean and variance of theta, given that g equals `shared_mean`."""
        gain = self.arm * self.compute_precision(observation_count)
        return shared_mean + gain * (mean_response - shared_mean), self.arm * (1 - gain)


class _ArmCountGroups(NamedTuple):
    """Arms grouped by observation count.

    The arms of a group have equal precision, so an iteration's cost does not depend on A.
    """

    observation_counts: FloatArray  # (G,)
    arm_counts: IntArray  # (G,)
    cross_products: FloatArray  # (G, P + 1, P + 1) of the design columns and the mean response


@dataclass(frozen=True)
class ArmTrainingData:
    """The arms from which variances are learned."""

    design_matrix: FloatArray  # (A, P)
    observation_count: FloatArray  # (A,)
    mean_response: FloatArray  # (A,)
    sum_of_squares: float  # within arms, summed over all arms

    @cached_property
    def count_groups(self) -> _ArmCountGroups:
        observation_counts, group_index, arm_counts = np.unique(
            self.observation_count, return_inverse=True, return_counts=True
        )
        sorted_rows = np.column_stack([self.design_matrix, self.mean_response])[
            np.argsort(group_index, kind="stable")
        ]
        blocks = np.split(sorted_rows, np.cumsum(arm_counts)[:-1])
        return _ArmCountGroups(
            observation_counts, arm_counts, np.stack([block.T @ block for block in blocks])
        )


@dataclass(frozen=True)
class ArmPriors:
    """The priors of `fit_arm_variances`, which are also its initial values."""

    variances: ArmVariances
    weight_means: FloatArray  # (P,)
    weight_variances: FloatArray  # (P,)
    weight_groups: Sequence[slice]  # the weights of each group share one learned variance
    strength: float  # the `prior_strength` of `update_variance`


class ArmVarianceFit(NamedTuple):
    """The learned variances, and the posterior of the weights under them."""

    variances: ArmVariances
    weight_variances: FloatArray  # (P,) prior variances
    weights: WeightDistribution


def compute_arm_likelihood(
    design_matrix: FloatArray,
    observation_count: FloatArray,
    mean_response: FloatArray,
    variances: ArmVariances,
) -> GaussianLikelihood:
    """Return the likelihood of the weights of g, with the arms' effects integrated out.

    `design_matrix` is (A, P). `observation_count` and `mean_response` are (A,).
    """
    weighted_design = design_matrix.T * variances.compute_precision(observation_count)
    return GaussianLikelihood(weighted_design @ design_matrix, weighted_design @ mean_response)


def fit_arm_variances(
    data: ArmTrainingData, priors: ArmPriors, tolerance: float = 1e-2
) -> ArmVarianceFit:
    """Return the learned arm, noise and weight variances, with the posterior of the weights.

    Iteration stops when every log variance changes by less than `tolerance`.
    """
    variances, weight_variances = priors.variances, priors.weight_variances
    for _ in range(MAX_ITERATIONS):
        previous = np.append(weight_variances, [variances.arm, variances.noise])
        weights = compute_weight_posterior(
            priors.weight_means, weight_variances, _compute_grouped_likelihood(data, variances)
        )
        variances = _update_arm_variances(data, priors, variances, weights)
        weight_variances = _update_weight_variances(priors, weight_variances, weights)
        current = np.append(weight_variances, [variances.arm, variances.noise])
        if np.abs(np.log(current / previous)).max() < tolerance:
            break
    likelihood = compute_arm_likelihood(
        data.design_matrix, data.observation_count, data.mean_response, variances
    )
    return ArmVarianceFit(
        variances,
        weight_variances,
        compute_weight_posterior(priors.weight_means, weight_variances, likelihood),
    )


def _compute_grouped_likelihood(
    data: ArmTrainingData, variances: ArmVariances
) -> GaussianLikelihood:
    """Return the same likelihood as `compute_arm_likelihood`, from the groups' cross products."""
    observation_counts, _, cross_products = data.count_groups
    total = np.tensordot(variances.compute_precision(observation_counts), cross_products, axes=1)
    return GaussianLikelihood(total[:-1, :-1], total[:-1, -1])


def _update_arm_variances(
    data: ArmTrainingData, priors: ArmPriors, variances: ArmVariances, weights: WeightDistribution
) -> ArmVariances:
    """Return `variances` after one step of `update_variance`."""
    observation_counts, arm_counts, cross_products = data.count_groups
    precision = variances.compute_precision(observation_counts)
    residual_coefficients = np.append(-weights.mean, 1.0)
    shared_variance = np.einsum(
        "gij,ij->g", cross_products[:, :-1, :-1], weights.cov_root @ weights.cov_root.T
    )
    quadratic_form = precision**2 * (cross_products @ residual_coefficients @ residual_coefficients)
    trace = precision * arm_counts - precision**2 * shared_variance
    # The noise variance has a term between arms and a term within arms.
    noise = variances.noise
    noise_quadratic = (quadratic_form / observation_counts).sum() + data.sum_of_squares / noise**2
    within_arm_trace = (arm_counts @ (observation_counts - 1)) / noise
    noise_trace = (trace / observation_counts).sum() + within_arm_trace
    prior, strength = priors.variances, priors.strength
    return ArmVariances(
        arm=update_variance(variances.arm, quadratic_form.sum(), trace.sum(), prior.arm, strength),
        noise=update_variance(noise, noise_quadratic, noise_trace, prior.noise, strength),
    )


def _update_weight_variances(
    priors: ArmPriors, weight_variances: FloatArray, weights: WeightDistribution
) -> FloatArray:
    """Return `weight_variances` (P,) after one step of `update_variance` for each group."""
    updated = weight_variances.copy()
    for group in priors.weight_groups:
        variance, prior = weight_variances[group.start], priors.weight_variances[group.start]
        quadratic_form, trace = compute_group_gradient_terms(weights, group, variance)
        updated[group] = update_variance(variance, quadratic_form, trace, prior, priors.strength)
    return updated
