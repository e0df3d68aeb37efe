"""The posterior of the random effects in w = g(x) + u + v.

CollapsedHierarchy is the exact Gaussian algebra, given the working responses. RandomEffectsSolver
alternates between that algebra and sweeps over the working responses. CurvePosterior is the joint
posterior of the curves on a later day, factorized for fast sampling.

Throughout, `shared_curves` (L, 3) is g(x), and `centers` (L, 3) is g(x) + u.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import FloatArray, IntArray, multiply_matrices_by_vectors
from app.bandit.models.regression import GaussianLikelihood
from app.bandit.models.smooth.specification import Covariates, VarianceComponents
from app.bandit.models.smooth.working_responses import (
    AdLineLikelihoods,
    CurvePriors,
    WorkingResponses,
)
from app.bandit.preprocessing.history import History

IDENTITY = np.eye(3)

# A diffuse prior: rewards are relative to the campaign's own scale, so its intercept is not pooled.
CAMPAIGN_LEVEL_VARIANCE = 3.0**2
MAX_UNSEEN_VALUES = 3  # further unseen attribute values add no variance
EFFECT_OUTLIER_THRESHOLD = 3.5**2  # the squared t statistic of an outlying ad line or campaign
MIN_OUTLIER_HISTORY_DAYS = 4
MAX_EXTREME_OUTLIER_FRACTION = 0.25  # of a campaign's rows; with more, it does not inform g
WARMUP_SWEEPS = 2  # before level shifts are detected
POSTERIOR_SWEEPS = 6
LIKELIHOOD_SWEEPS = 2  # g averages over many ad lines, so more sweeps would hardly change it
MIN_PRECISION = 1e-12

CAMPAIGN_INTERCEPT_COLUMN = -3  # on the last axis of `CurvePosterior.campaign_loadings`


class VarianceGradientTerms(NamedTuple):
    """The two gradient terms of `update_variance`."""

    quadratic_form: FloatArray
    trace: FloatArray


@dataclass(frozen=True)
class CollapsedHierarchy:
    """A batch's likelihood, with the ad line effects and then campaign effects integrated out."""

    history: History
    likelihoods: AdLineLikelihoods
    ad_line_covariance: FloatArray  # (L, 3, 3) of a curve, given its center
    shrinkage: FloatArray  # (L, 3, 3) the weight of the center in the curve's posterior mean
    precision: FloatArray  # (L, 3, 3) of the likelihood of an ad line's center
    information: FloatArray  # (L, 3) of the same likelihood
    campaign_precision: FloatArray  # (C, 3, 3) the sum of `precision` over the campaign
    campaign_covariance: FloatArray  # (C, 3, 3) of the campaign effect, given the weights

    @property
    def campaign_marginal_precision(self) -> FloatArray:
        """`campaign_precision` (C, 3, 3) with the campaign effect integrated out."""
        precision = self.campaign_precision
        return precision - precision @ self.campaign_covariance @ precision

    def compute_campaign_effects(self, shared_curves: FloatArray) -> FloatArray:
        """Return the posterior means (C, 3) of the campaign effects, given `shared_curves`."""
        return multiply_matrices_by_vectors(
            self.campaign_covariance,
            self.history.sum_by_campaign(self.compute_gradients(shared_curves)),
        )

    def compute_centers(self, shared_curves: FloatArray) -> FloatArray:
        """Return the posterior means (L, 3) of the centers, given `shared_curves`."""
        campaign_effects = self.compute_campaign_effects(shared_curves)
        return shared_curves + campaign_effects[self.history.campaign_index]

    def compute_gradients(self, centers: FloatArray) -> FloatArray:
        """Return the gradient (L, 3) of each ad line's log likelihood at `centers`."""
        return self.information - multiply_matrices_by_vectors(self.precision, centers)

    def compute_curve_means(self, centers: FloatArray) -> FloatArray:
        """Return the posterior means (L, 3) of the curves, given `centers`."""
        return multiply_matrices_by_vectors(self.shrinkage, centers) + multiply_matrices_by_vectors(
            self.ad_line_covariance, self.likelihoods.information
        )

    def compute_center_loadings(self, shared_loadings: FloatArray) -> FloatArray:
        """Return the change (L, 3, P) in the centers' means when g changes by `shared_loadings`.

        The two differ because the campaign effects absorb part of the change.
        """
        absorbed_loadings = self.campaign_covariance @ self.history.sum_by_campaign(
            self.precision @ shared_loadings
        )
        return shared_loadings - absorbed_loadings[self.history.campaign_index]

    def compute_weight_likelihood(
        self, design_matrix: FloatArray, robustness_weights: FloatArray
    ) -> GaussianLikelihood:
        """Return the likelihood of the weights of g, for `design_matrix` (L, 3, P).

        Each campaign's log likelihood is multiplied by its entry in `robustness_weights` (C,).
        """
        weight_count = design_matrix.shape[-1]
        weighted_design = (
            design_matrix * robustness_weights[self.history.campaign_index, None, None]
        ).reshape(-1, weight_count)
        precision = weighted_design.T @ (
            self.precision @ self.compute_center_loadings(design_matrix)
        ).reshape(-1, weight_count)
        gradients = self.compute_gradients(self.compute_centers(np.zeros(design_matrix.shape[:2])))
        return GaussianLikelihood(
            (precision + precision.T) / 2, weighted_design.T @ gradients.ravel()
        )

    def compute_log_likelihood(self, centers: FloatArray) -> FloatArray:
        """Return the log likelihood (L,) of each ad line's working responses, given `centers`."""
        information = self.likelihoods.information
        quadratic = centers * (self.information + self.compute_gradients(centers))
        quadratic += information * multiply_matrices_by_vectors(
            self.ad_line_covariance, information
        )
        log_likelihood: FloatArray = (
            self.likelihoods.log_constant
            + (quadratic.sum(axis=1) + np.linalg.slogdet(self.shrinkage)[1]) / 2
        )
        return log_likelihood

    def compute_log_marginal_likelihood(
        self, shared_curves: FloatArray, robustness_weights: FloatArray, shift_variances: FloatArray
    ) -> float:
        """Return the log marginal likelihood of the whole batch, up to a constant.

        A shift that is common to all curves, with prior variances `shift_variances` (3,), is also
        integrated out. `robustness_weights` (C,) weights the campaigns.
        """
        sum_by_campaign = self.history.sum_by_campaign
        campaign_effects = self.compute_campaign_effects(shared_curves)
        gradients = self.compute_gradients(shared_curves)
        campaign_terms = sum_by_campaign(self.compute_log_likelihood(shared_curves))
        campaign_terms += (campaign_effects * sum_by_campaign(gradients)).sum(axis=1) / 2
        campaign_terms += np.linalg.slogdet(self.campaign_covariance)[1] / 2
        shift_precision = IDENTITY / shift_variances + np.tensordot(
            robustness_weights, self.campaign_marginal_precision, axes=1
        )
        shift_gradient = robustness_weights @ sum_by_campaign(
            self.compute_gradients(self.compute_centers(shared_curves))
        )
        shift_term = (
            shift_gradient @ np.linalg.solve(shift_precision, shift_gradient)
            - np.linalg.slogdet(shift_precision)[1]
        )
        return float(robustness_weights @ campaign_terms + shift_term / 2)


class RandomEffectsSolver:
    """The mutable state of the iteration towards a batch's posterior, given g.

    `unseen_value_counts` (L,) counts each ad line's attribute values that have no weight in g.
    """

    def __init__(
        self,
        covariates: Covariates,
        variances: VarianceComponents,
        shared_curves: FloatArray,
        unseen_value_counts: FloatArray,
    ) -> None:
        self.history = covariates.history
        self.working_responses = WorkingResponses(covariates, variances)
        self.centers = shared_curves
        # (L, 3) added to the prior variance of an outlying ad line's effect
        self.outlier_variance = np.zeros_like(shared_curves)
        self._unseen_value_counts = unseen_value_counts
        # This precedes the first sweep, or the day effects would absorb the campaign's intercept.
        self.update_centers(self.build_hierarchy(variances), shared_curves)

    def solve(
        self, variances: VarianceComponents, shared_curves: FloatArray, sweep_count: int
    ) -> CollapsedHierarchy:
        """Return the hierarchy after a warm-up and `sweep_count` sweeps, with g held fixed."""
        self.update_centers(
            self.run_sweeps(variances, WARMUP_SWEEPS, detect_level_shifts=False), shared_curves
        )
        hierarchy = self.run_sweeps(variances, sweep_count, detect_level_shifts=True)
        self.centers = hierarchy.compute_centers(shared_curves)
        return hierarchy

    def run_sweeps(
        self, variances: VarianceComponents, sweep_count: int, *, detect_level_shifts: bool
    ) -> CollapsedHierarchy:
        """Refine the working responses at the current centers, and return their hierarchy."""
        priors = CurvePriors(self.centers, self._compute_ad_line_variances(variances))
        self.working_responses.run_sweeps(
            variances, priors, sweep_count, detect_level_shifts=detect_level_shifts
        )
        return self.build_hierarchy(variances)

    def build_hierarchy(self, variances: VarianceComponents) -> CollapsedHierarchy:
        """Return the hierarchy of the current working responses, under `variances`."""
        campaign_variances = np.empty((self.history.campaign_count, 3))
        campaign_variances[:] = (
            CAMPAIGN_LEVEL_VARIANCE,
            variances.campaign_slope,
            variances.campaign_bend,
        )
        likelihoods = self.working_responses.compute_likelihoods(variances)
        return integrate_out_effects(
            self.history,
            likelihoods,
            self._compute_ad_line_variances(variances),
            campaign_variances,
        )

    def update_centers(self, hierarchy: CollapsedHierarchy, shared_curves: FloatArray) -> None:
        """Update `centers`, and the `outlier_variance` that gives ad line effects heavy tails."""
        self.centers = hierarchy.compute_centers(shared_curves)
        precision = np.maximum(hierarchy.precision.diagonal(axis1=1, axis2=2), MIN_PRECISION)
        distance = hierarchy.compute_gradients(self.centers) / precision
        has_enough_days = (
            self.history.is_informative.sum(axis=1, keepdims=True) >= MIN_OUTLIER_HISTORY_DAYS
        )
        # The added variance at which the squared t statistic of `distance` equals the threshold.
        required_variance = (
            distance**2 / EFFECT_OUTLIER_THRESHOLD - 1 / precision + self.outlier_variance
        )
        self.outlier_variance = np.maximum(required_variance, 0.0) * has_enough_days

    def compute_campaign_gradient_terms(
        self, hierarchy: CollapsedHierarchy
    ) -> VarianceGradientTerms:
        """Return the gradient terms (C, 3) for the variances of the campaign effects."""
        marginal_precision = hierarchy.campaign_marginal_precision
        gradients = self.history.sum_by_campaign(hierarchy.compute_gradients(self.centers))
        return VarianceGradientTerms(
            quadratic_form=gradients**2,
            trace=np.maximum(marginal_precision.diagonal(axis1=1, axis2=2), MIN_PRECISION),
        )

    def compute_robustness_weights(self, hierarchy: CollapsedHierarchy) -> FloatArray:
        """Return each campaign's weight (C,) in the shared fit.

        The weight is normally 1. It is less for an outlying slope or curvature, and 0 if too many
        rows are extreme outliers.
        """
        quadratic_form, trace = self.compute_campaign_gradient_terms(hierarchy)
        # The intercept is excluded, because any value of it is plausible.
        squared_t_statistic = (quadratic_form / trace)[:, 1:].max(axis=1)
        statistics = self.working_responses.ad_line_statistics
        row_count = self.history.sum_by_campaign(statistics["row_count"])
        outlier_count = self.history.sum_by_campaign(statistics["extreme_outlier_count"])
        is_plausible = outlier_count <= MAX_EXTREME_OUTLIER_FRACTION * row_count
        weights: FloatArray = (
            is_plausible / np.maximum(squared_t_statistic / EFFECT_OUTLIER_THRESHOLD, 1.0) ** 2
        )
        return weights

    def _compute_ad_line_variances(self, variances: VarianceComponents) -> FloatArray:
        """Return the prior variances (L, 3) of v, inflated for outliers and unseen values."""
        base_variances = np.array([variances.line_level, variances.line_slope, variances.line_bend])
        ad_line_variances: FloatArray = base_variances + self.outlier_variance
        ad_line_variances[:, 0] += (
            np.minimum(self._unseen_value_counts, MAX_UNSEEN_VALUES) * variances.attribute_level
        )
        return ad_line_variances


@dataclass(frozen=True)
class CurvePosterior:
    """The joint posterior of the curves, with drift included in the intercept.

        w = mean + campaign_loadings @ xi_c + ad_line_loadings @ xi_i

    The vectors xi are standard normal, and a campaign's ad lines share xi_c. `add_click_forecast`
    appends the click model's columns to both loadings.
    """

    mean: FloatArray  # (L, 3)
    campaign_loadings: FloatArray  # (L, 3, P + 3): the weights of g, then u given g
    ad_line_loadings: FloatArray  # (L, 3, 4): v given g and u, then drift

    def sample_coefficients(
        self, history: History, seeds: Sequence[int], exploration: float
    ) -> FloatArray:
        """Return a sample (L, 3) of w, with its standard deviation scaled by `exploration`.

        `seeds` has one seed per campaign.
        """
        sample = self.mean.copy()
        for campaign, seed in enumerate(seeds):
            ad_line_slice = history.get_ad_line_slice(campaign)
            rng = np.random.default_rng(seed)
            ad_line_loadings = self.ad_line_loadings[ad_line_slice]
            campaign_loadings = self.campaign_loadings[ad_line_slice]
            deviation = multiply_matrices_by_vectors(
                ad_line_loadings,
                rng.standard_normal((len(ad_line_loadings), ad_line_loadings.shape[2])),
            )
            deviation += campaign_loadings @ rng.standard_normal(campaign_loadings.shape[2])
            sample[ad_line_slice] += exploration * deviation
        return sample


def integrate_out_effects(
    history: History,
    likelihoods: AdLineLikelihoods,
    ad_line_variances: FloatArray,
    campaign_variances: FloatArray,
) -> CollapsedHierarchy:
    """Return the hierarchy that results from integrating v and u out of `likelihoods`.

    Their prior variances are `ad_line_variances` (L, 3) and `campaign_variances` (C, 3).
    """
    ad_line_covariance = np.linalg.inv(
        likelihoods.precision + IDENTITY / ad_line_variances[:, None]
    )
    shrinkage = ad_line_covariance / ad_line_variances[:, None]
    precision = likelihoods.precision @ shrinkage
    campaign_precision = history.sum_by_campaign(precision)
    return CollapsedHierarchy(
        history=history,
        likelihoods=likelihoods,
        ad_line_covariance=ad_line_covariance,
        shrinkage=shrinkage,
        precision=precision,
        information=multiply_matrices_by_vectors(shrinkage.mT, likelihoods.information),
        campaign_precision=campaign_precision,
        campaign_covariance=np.linalg.inv(
            campaign_precision + IDENTITY / campaign_variances[:, None]
        ),
    )


def compute_curve_posterior(
    hierarchy: CollapsedHierarchy,
    centers: FloatArray,
    shared_loadings: FloatArray,
    variances: VarianceComponents,
    days_ahead: IntArray,
) -> CurvePosterior:
    """Return the posterior of the curves `days_ahead` (C,) after the history's last day.

    `shared_loadings` (L, 3, P) is the design matrix times the `cov_root` of the weights.
    """
    campaign_index, likelihoods = hierarchy.history.campaign_index, hierarchy.likelihoods
    decay = (variances.persistence**days_ahead)[campaign_index]
    # The estimated drift is linear in the curve. What remains of it is added to the intercept.
    drift_transform = np.empty((len(campaign_index), 3, 3))
    drift_transform[:] = IDENTITY
    drift_transform[:, 0] -= decay[:, None] * likelihoods.drift_loading
    mean = multiply_matrices_by_vectors(drift_transform, hierarchy.compute_curve_means(centers))
    mean[:, 0] += decay * likelihoods.drift

    campaign_cholesky = np.linalg.cholesky(hierarchy.campaign_covariance)[campaign_index]
    center_loadings = np.concatenate(
        [hierarchy.compute_center_loadings(shared_loadings), campaign_cholesky], axis=2
    )
    ad_line_loadings = np.zeros((len(campaign_index), 3, 4))
    ad_line_loadings[..., :3] = drift_transform @ np.linalg.cholesky(hierarchy.ad_line_covariance)
    drift_variance = variances.drift + decay**2 * (likelihoods.drift_variance - variances.drift)
    ad_line_loadings[:, 0, 3] = np.sqrt(drift_variance)
    return CurvePosterior(
        mean, drift_transform @ hierarchy.shrinkage @ center_loadings, ad_line_loadings
    )
