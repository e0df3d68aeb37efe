"""Fitting of the `independent` model: its features, its variances and the weights of g."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.models.features import fit_features
from app.bandit.models.independent.arm_statistics import build_link_function, compute_arm_statistics
from app.bandit.models.independent.model import (
    ARM_BATCH_SIZE,
    PRIOR_ARM_VARIANCES,
    IndependentModel,
    build_independent_prior,
    build_weight_prior_mean,
)
from app.bandit.models.independent.variances import ArmPriors, ArmTrainingData, fit_arm_variances
from app.bandit.preprocessing.attribute_encoding import fit_attribute_encoder
from app.bandit.preprocessing.history import History
from app.domain.choices import WorkingModel
from app.domain.objective import Objective

PRIOR_STRENGTH = 2.0  # see `update_variance`
# For four groups of weights: intercept and budget; attributes; attributes times budget; nonlinear.
WEIGHT_PRIOR_VARIANCES = (1.0, 0.35**2, 0.1**2, 0.5**2)
SCORE_UNIT_QUANTILE = 0.7


def fit_independent_model(
    history: History, objective: Objective, working_model: WorkingModel
) -> IndependentModel:
    """Return a model fitted to `history`, or the prior model if no arm has observations.

    Features and variances are learned from at most ARM_BATCH_SIZE arms, and g from all arms.
    """
    score_units = np.zeros(0) if objective.is_additive else _compute_score_units(history, objective)
    link = build_link_function(history, objective, score_units)
    arms = compute_arm_statistics(history, link)
    if not len(arms.keys):
        return build_independent_prior(objective)

    stride = len(arms.keys) // ARM_BATCH_SIZE + 1
    count, mean = arms.observation_count[::stride], arms.mean_response[::stride]
    encoder = fit_attribute_encoder(history.attributes)
    encoded = encoder.encode_attributes(history.attributes)[0][arms.ad_line_indices[::stride]]
    budgets = arms.compute_budgets(link)
    budget_features = link.compute_budget_features(budgets, arms.ad_line_indices)[::stride]
    inputs = np.hstack([encoded, budget_features])
    feature_map = fit_features(
        working_model, inputs, mean, PRIOR_ARM_VARIANCES.compute_precision(count)
    )
    model = build_independent_prior(objective)
    model = replace(model, encoder=encoder, feature_map=feature_map, score_units=score_units)

    design_matrix = model.build_design_matrix(encoded, budget_features)
    training_data = ArmTrainingData(
        design_matrix, count, mean, float(arms.sum_of_squares[::stride].sum())
    )
    variances, weight_variances, weights = fit_arm_variances(
        training_data, _build_arm_priors(encoder.column_count, design_matrix.shape[1])
    )
    model = replace(
        model, variances=variances, weight_prior_variances=weight_variances, weights=weights
    )
    return model if stride == 1 else model.with_likelihood(model.compute_likelihood(history))


def _compute_score_units(history: History, objective: Objective) -> FloatArray:
    """Return one spend scale and one reward scale for all campaigns, to keep scores comparable."""
    link = build_link_function(history, objective, score_units=np.zeros(0))
    return np.array(
        [np.median(link.spend_scale), np.quantile(link.reward_scale, SCORE_UNIT_QUANTILE)]
    )


def _build_arm_priors(attribute_column_count: int, weight_count: int) -> ArmPriors:
    # The offsets of the groups in WEIGHT_PRIOR_VARIANCES. The first group's variance is fixed.
    offsets = [0, 2, 2 + attribute_column_count, 2 + 2 * attribute_column_count, weight_count]
    return ArmPriors(
        variances=PRIOR_ARM_VARIANCES,
        weight_means=build_weight_prior_mean(weight_count),
        weight_variances=np.repeat(WEIGHT_PRIOR_VARIANCES, np.diff(offsets)),
        weight_groups=[slice(start, stop) for start, stop in pairwise(offsets[1:]) if stop > start],
        strength=PRIOR_STRENGTH,
    )
