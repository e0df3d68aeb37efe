"""Gaussian working responses for each row, reduced to one likelihood of w for each ad line.

A count n is Poisson, and the other rows predict a normal distribution for its log rate. Let c be
the center of the normal approximation to the posterior of the log rate, and m the mean count under
it. The same approximation would result from one Gaussian pseudo-observation:

    response = c + (n - m) / m        with variance 1 / m

A score is its own response. A row far from its prediction gets a larger noise variance, and a
lasting level shift gets a jump variance.

In the compiled functions, `rows` and `residuals` are (L, W), and `event_sizes` (L,) is the reward
of one Poisson event, or 0 for scores.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import (
    FloatArray,
    IntArray,
    StructuredArray,
    StructuredScalar,
    compute_row_medians,
)
from app.bandit.models.smooth import day_effects, kalman
from app.bandit.models.smooth.dtypes import (
    AD_LINE_STATISTICS_DTYPE,
    DAY_EFFECTS_DTYPE,
    RESIDUAL_DTYPE,
    ROW_DTYPE,
    StateSpaceParameters,
)
from app.bandit.models.smooth.specification import Covariates, VarianceComponents
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import DEFAULT_ELASTICITY
from app.jit import compile_inline, compile_jit

# Squared t statistics. An outlier is down-weighted until its statistic is OUTLIER_THRESHOLD, so a
# single outlier does not reach LEVEL_SHIFT_THRESHOLD.
OUTLIER_THRESHOLD = 2.8**2
LEVEL_SHIFT_THRESHOLD = 3.3**2
EXTREME_OUTLIER_THRESHOLD = 6.0**2
MIN_UPWARD_SHIFT_EVENTS = 3.0  # in a row that counts as evidence of an upward shift
MAX_LEVEL_SHIFT_VARIANCE = 1.5**2  # without a bound, jumps and outliers can amplify each other

INITIAL_PREDICTIVE_VARIANCE = 0.5**2
INITIAL_ELASTICITY = 0.8
MIN_PREDICTIVE_VARIANCE = 1e-6
MIN_EXPECTED_EVENTS = 0.02  # keeps a row with a mean near 0 from dominating the dispersion

MAX_NEWTON_ITERATIONS = 40
NEWTON_TOLERANCE = 0.03
MAX_NEWTON_STEP = 2.0
MIN_LOG_MEAN = -25.0
MAX_LOG_MEAN = 100.0

MAX_ABS_SCORE = 1e3  # in units of a typical score; a larger value would only lose precision
ROWS_PER_BLOCK = 4000  # swept together, so that they stay in the CPU cache
# Disables the statistics of a sweep. They are costly, and only the last sweep's are read.
EMPTY_STATISTICS = np.zeros(0, AD_LINE_STATISTICS_DTYPE)


class PseudoObservation(NamedTuple):
    """The Gaussian approximation of one row's likelihood."""

    response: float
    poisson_variance: float
    squared_t_statistic: float  # of the row against its leave-one-out prediction


@dataclass(frozen=True)
class AdLineLikelihoods:
    """The likelihood exp(-w'Aw/2 + b'w + c) of each ad line's curve w, with drift integrated out.

    Given w, the drift on the last day is Normal(drift - drift_loading . w, drift_variance).
    """

    precision: FloatArray  # A (L, 3, 3)
    information: FloatArray  # b (L, 3)
    log_constant: FloatArray  # c (L,)
    drift: FloatArray  # (L,)
    drift_loading: FloatArray  # (L, 3)
    drift_variance: FloatArray  # (L,)


class CurvePriors(NamedTuple):
    """The independent normal priors (L, 3) of each ad line's curve coefficients."""

    means: FloatArray
    variances: FloatArray


class _CampaignBlock(NamedTuple):
    """Consecutive campaigns that are swept together."""

    campaign_slice: slice
    ad_line_slice: slice
    ad_line_offsets: IntArray  # `History.campaign_offsets`, relative to the block's first ad line


class WorkingResponses:
    """The working responses of a history's rows, which `run_sweeps` refines in place."""

    def __init__(self, covariates: Covariates, variances: VarianceComponents) -> None:
        history, scales = covariates.history, covariates.scales
        self._blocks = _partition_into_blocks(history)
        self.rows = np.zeros(history.spend.shape, ROW_DTYPE)
        self.day_effects = np.zeros(history.campaign_count, DAY_EFFECTS_DTYPE)
        self.ad_line_statistics = np.zeros(len(self.rows), AD_LINE_STATISTICS_DTYPE)
        self.set_covariates(covariates)

        center = scales.reward_center[history.campaign_index, None]
        unit = scales.reward_unit[history.campaign_index, None]
        if scales.objective.is_additive:
            self._event_sizes = (unit * np.exp(-center))[:, 0]
            reward = history.reward * np.exp(-center)
            exposure = np.exp(INITIAL_ELASTICITY * self.rows["z"] + covariates.log_exposure)
            baseline_rewards = _estimate_baseline_rate(
                reward, exposure, self._compute_effective_event_sizes(variances)
            )
        else:
            self._event_sizes = np.zeros(len(self.rows))
            reward = (
                history.reward / covariates.relative_spend**DEFAULT_ELASTICITY - center
            ) / unit
            reward = np.clip(reward, -MAX_ABS_SCORE, MAX_ABS_SCORE)
            baseline_rewards = compute_row_medians(reward, 0.0)
        self.rows["reward"] = reward
        initialize_responses(
            self.rows,
            self._compute_effective_event_sizes(variances),
            baseline_rewards,
            variances.state_space_parameters,
        )

    def set_covariates(self, covariates: Covariates) -> None:
        """Replace the covariates of `rows` in place, and keep each row's linearization."""
        self.covariates = covariates
        z, curvature_basis = covariates.spend_basis
        set_row_covariates(
            self.rows,
            np.where(covariates.history.is_informative, z, np.nan),
            curvature_basis,
            covariates.log_exposure,
        )

    def run_sweeps(
        self,
        variances: VarianceComponents,
        priors: CurvePriors,
        sweep_count: int,
        *,
        detect_level_shifts: bool,
    ) -> None:
        """Run belief propagation, which updates `rows`, `day_effects` and `ad_line_statistics`.

        A sweep updates each ad line's working responses, and then each campaign's day effects.
        """
        parameters = variances.state_space_parameters
        event_sizes = self._compute_effective_event_sizes(variances)
        self.ad_line_statistics = np.zeros(len(self.rows), AD_LINE_STATISTICS_DTYPE)
        for campaign_slice, ad_line_slice, offsets in self._blocks:
            rows, statistics = self.rows[ad_line_slice], self.ad_line_statistics[ad_line_slice]
            prior_means = priors.means[ad_line_slice]
            prior_variances = priors.variances[ad_line_slice]
            residuals = np.empty(rows.shape, RESIDUAL_DTYPE)
            for sweep in range(sweep_count):
                sweep_statistics = statistics if sweep == sweep_count - 1 else EMPTY_STATISTICS
                kalman.compute_smoothed_residuals(
                    rows, parameters, prior_means, prior_variances, residuals
                )
                update_responses(
                    rows,
                    residuals,
                    event_sizes[ad_line_slice],
                    parameters.line_day,
                    sweep_statistics,
                )
                if detect_level_shifts:
                    update_level_shifts(rows, residuals, event_sizes[ad_line_slice])
                day_effects.update_day_effects(
                    rows, offsets, parameters, self.day_effects[campaign_slice]
                )

    def compute_likelihoods(self, variances: VarianceComponents) -> AdLineLikelihoods:
        """Return the likelihood of each ad line's curve, given the current working responses."""
        summaries: StructuredArray = np.empty(len(self.rows), kalman.FILTER_SUMMARY_DTYPE)
        kalman.compute_filter_summaries(self.rows, variances.state_space_parameters, summaries)
        cross_products, drift = summaries["cross_products"], summaries["drift"]
        y = kalman.RESPONSE_COLUMN
        return AdLineLikelihoods(
            precision=cross_products[:, :y, :y],
            information=cross_products[:, :y, y],
            log_constant=-0.5 * (cross_products[:, y, y] + summaries["log_determinant"]),
            drift=drift[:, y],
            drift_loading=drift[:, :y],
            drift_variance=summaries["drift_variance"],
        )

    def _compute_effective_event_sizes(self, variances: VarianceComponents) -> FloatArray:
        """Return the event sizes (L,) under which the dispersed rewards have Poisson variance."""
        return self._event_sizes * variances.dispersion


@compile_jit
def set_row_covariates(
    rows: StructuredArray, z: FloatArray, curvature_basis: FloatArray, offset: FloatArray
) -> None:
    """Write `z`, `curvature_basis` and `offset` (L, W) to `rows` in place.

    Each `response` is shifted so that response + offset, which the count determines, is unchanged.
    """
    for ad_line in range(len(rows)):
        for day in range(rows.shape[1]):
            row = rows[ad_line, day]
            row.z, row.curvature_basis = z[ad_line, day], curvature_basis[ad_line, day]
            row.response += row.offset - offset[ad_line, day]
            row.offset = offset[ad_line, day]


@compile_jit
def initialize_responses(
    rows: StructuredArray,
    event_sizes: FloatArray,
    baseline_rewards: FloatArray,
    parameters: StateSpaceParameters,
) -> None:
    """Write the `response`, `log_mean`, `noise_variance` and `shock_variance` of `rows` in place.

    `baseline_rewards` (L,) is each ad line's typical reward at z = 0. A row far from it starts
    down-weighted, or it would make its neighbors look like outliers.
    """
    for ad_line in range(len(rows)):
        event_size = event_sizes[ad_line]
        for day in range(rows.shape[1]):
            row = rows[ad_line, day]
            if math.isnan(row.z):
                continue
            prediction = baseline_rewards[ad_line]
            row.response = row.reward
            row.noise_variance = parameters.line_day
            if event_size > 0:
                prediction = math.log(baseline_rewards[ad_line]) + INITIAL_ELASTICITY * row.z
                count = row.reward / event_size
                mean = max(
                    (count + 1) / (1 + event_size * math.exp(-prediction - row.offset)), 1e-10
                )
                row.log_mean = math.log(mean)
                row.response = math.log(mean * event_size) + (count - mean) / mean - row.offset
                row.noise_variance += 1 / mean
            threshold = OUTLIER_THRESHOLD * (row.noise_variance + INITIAL_PREDICTIVE_VARIANCE)
            row.noise_variance += max((row.response - prediction) ** 2 - threshold, 0.0)
            row.shock_variance = parameters.campaign_day + parameters.weekday


@compile_jit
def update_responses(
    rows: StructuredArray,
    residuals: StructuredArray,
    event_sizes: FloatArray,
    ad_line_day_variance: float,
    statistics: StructuredArray,
) -> None:
    """Linearize each row around its leave-one-out prediction.

    Write the `response`, `log_mean`, `noise_variance`, `day_effect` and `day_precision` of `rows`
    in place. Add to `statistics` (L,) of AD_LINE_STATISTICS_DTYPE in place, unless it is empty.
    """
    should_accumulate = len(statistics) > 0
    for ad_line in range(len(rows)):
        event_size = event_sizes[ad_line]
        log_event_size = math.log(event_size) if event_size > 0 else 0.0
        for day in range(rows.shape[1]):
            row, residual = rows[ad_line, day], residuals[ad_line, day]
            if math.isnan(row.z):
                continue
            prediction = row.response - residual.score / residual.weight
            # The leave-one-out variance of the curve and the drift alone.
            latent_variance = max(
                1 / residual.weight - row.noise_variance - row.shock_variance,
                MIN_PREDICTIVE_VARIANCE,
            )
            count_offset = log_event_size - row.offset  # a response minus its log count
            predictive_variance = latent_variance + row.shock_variance + ad_line_day_variance
            if event_size > 0:
                count = row.reward / event_size
                observation = _compute_poisson_pseudo_observation(
                    row, count, prediction - count_offset, predictive_variance
                )
                if should_accumulate and observation.squared_t_statistic < 2 * OUTLIER_THRESHOLD:
                    _accumulate_dispersion_terms(
                        count,
                        prediction - count_offset,
                        predictive_variance,
                        statistics[ad_line].dispersion,
                    )
            else:
                observation = PseudoObservation(
                    row.reward, 0.0, (row.reward - prediction) ** 2 / predictive_variance
                )
            inflation = max(observation.squared_t_statistic / OUTLIER_THRESHOLD - 1, 0.0)
            row.response = observation.response + count_offset
            row.noise_variance = observation.poisson_variance + ad_line_day_variance
            row.noise_variance += (predictive_variance + observation.poisson_variance) * inflation
            row.day_effect = row.response - prediction + row.shock
            row.day_precision = 1 / (latent_variance + row.noise_variance)
            if should_accumulate:
                _accumulate_row_statistics(
                    residual, observation.squared_t_statistic, statistics[ad_line]
                )


@compile_jit
def update_level_shifts(
    rows: StructuredArray, residuals: StructuredArray, event_sizes: FloatArray
) -> None:
    """Update the `jump_variance` of `rows` in place.

    Existing jumps are resized or removed. Each ad line gains at most one, at its most significant
    level shift.
    """
    for ad_line in range(len(rows)):
        best_day, best_statistic, best_jump_variance = -1, LEVEL_SHIFT_THRESHOLD, 0.0
        # Both count from the current day to the last.
        row_count = upward_evidence_count = 0
        for day in range(rows.shape[1] - 1, -1, -1):
            row, residual = rows[ad_line, day], residuals[ad_line, day]
            if math.isnan(row.z):
                continue
            row_count += 1
            upward_evidence_count += (
                event_sizes[ad_line] == 0
                or row.reward >= MIN_UPWARD_SHIFT_EVENTS * event_sizes[ad_line]
            )
            shift = residual.shift_score / residual.shift_weight
            # Neither a single row nor one large order among zeros shows that a shift lasts.
            if (upward_evidence_count if shift > 0 else row_count) < 2:
                row.jump_variance = 0.0
                continue
            null_variance = 1 / residual.shift_weight - row.jump_variance  # without a jump
            statistic = shift**2 / max(null_variance, 0.01 * row.jump_variance + 1e-9)
            jump_variance = min(shift**2 - null_variance, MAX_LEVEL_SHIFT_VARIANCE)
            if row.jump_variance > 0:
                row.jump_variance = jump_variance if statistic > LEVEL_SHIFT_THRESHOLD else 0.0
            elif statistic > best_statistic:
                best_day, best_statistic, best_jump_variance = day, statistic, jump_variance
        if best_day >= 0:
            rows[ad_line, best_day].jump_variance = best_jump_variance


@compile_inline
def _compute_poisson_pseudo_observation(
    row: StructuredScalar, count: float, prior_mean: float, prior_variance: float
) -> PseudoObservation:
    """Return the pseudo-observation of `count`, given a normal prior on its log rate.

    Newton's method starts from `row.log_mean`, and writes its solution back in place.
    """
    log_mean = row.log_mean
    mean = center = 0.0
    for _ in range(MAX_NEWTON_ITERATIONS):
        mean = math.exp(log_mean)
        center = log_mean - 0.5 * prior_variance / (1 + prior_variance * mean)
        step = (prior_variance * (count - mean) - center + prior_mean) / (1 + prior_variance * mean)
        if abs(step) < NEWTON_TOLERANCE:
            log_mean += step
            break
        log_mean = max(log_mean + min(step, MAX_NEWTON_STEP), MIN_LOG_MEAN)
    row.log_mean = log_mean
    response = center + (count - mean) / mean
    statistic = (response - prior_mean) ** 2 / (prior_variance + 1 / mean)
    # The Gaussian statistic exaggerates small counts, such as one click where 0.02 were expected.
    # The deviance does not.
    if statistic > OUTLIER_THRESHOLD:
        deviance = max(2 * (count * math.log(count / mean + 1e-300) - count + mean), 0.0)
        statistic = min(statistic, deviance + (log_mean - prior_mean) ** 2 / prior_variance)
    return PseudoObservation(response, 1 / mean, statistic)


@compile_inline
def _accumulate_dispersion_terms(
    count: float, prior_mean: float, prior_variance: float, terms: StructuredScalar
) -> None:
    """Add the squared Pearson residual of `count`, and its expectation, to `terms` in place.

    The residual is from the leave-one-out prior of the log rate. A residual from the posterior
    mean would be too small, because that mean depends on `count`.
    """
    expected = math.exp(min(prior_mean + min(prior_variance, 1.0) / 2, MAX_LOG_MEAN))
    overdispersion = 1 + expected * prior_variance * (1 + prior_variance / 2)
    terms.quadratic_form += (
        (count - expected) ** 2 / (expected + MIN_EXPECTED_EVENTS) / overdispersion**2
    )
    terms.trace += expected / (expected + MIN_EXPECTED_EVENTS) / overdispersion


@compile_inline
def _accumulate_row_statistics(
    residual: StructuredScalar, squared_t_statistic: float, statistics: StructuredScalar
) -> None:
    """Add one row's gradient terms and counts to its ad line's `statistics` in place."""
    innovation_fraction = 1 - residual.decay**2
    statistics.line_day.quadratic_form += residual.score**2
    statistics.line_day.trace += residual.weight
    statistics.drift.quadratic_form += residual.shift_score**2 * innovation_fraction
    statistics.drift.trace += residual.shift_weight * innovation_fraction
    statistics.row_count += 1
    statistics.extreme_outlier_count += squared_t_statistic > EXTREME_OUTLIER_THRESHOLD


def _partition_into_blocks(history: History) -> list[_CampaignBlock]:
    """Return blocks of whole campaigns, with about ROWS_PER_BLOCK rows each.

    Campaigns are swept independently, so the partition does not affect the result.
    """
    block_index = history.campaign_offsets[:-1] * history.day_count // ROWS_PER_BLOCK
    block_starts = np.flatnonzero(block_index[1:] != block_index[:-1]) + 1
    blocks = []
    for start, stop in pairwise([0, *block_starts.tolist(), history.campaign_count]):
        offsets = history.campaign_offsets[start : stop + 1]
        blocks.append(
            _CampaignBlock(slice(start, stop), slice(offsets[0], offsets[-1]), offsets - offsets[0])
        )
    return blocks


def _estimate_baseline_rate(
    reward: FloatArray, exposure: FloatArray, event_sizes: FloatArray
) -> FloatArray:
    """Return each ad line's median (L,) of `reward` / `exposure`, which are both (L, W).

    Where the median is 0, the rate is estimated from the number of days with any reward.
    """
    median = compute_row_medians(reward / exposure, 0.0)
    nonzero_day_count = (reward * exposure > 0).sum(axis=1)
    sparse_rate = (
        event_sizes * (nonzero_day_count + 0.5) / (np.nansum(exposure, axis=1) + 0.5 * event_sizes)
    )
    return np.where(median > 1e-9 * event_sizes, median, sparse_rate)
