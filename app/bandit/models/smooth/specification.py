"""The terms of the smooth model: variance components, covariates and the design matrix of g.

High demand enlarges the market; it does not move an ad line along its curve. With m the size of
the day's market relative to a normal day, an ad line earns m times what spend / m would earn on a
normal day, where log m = kappa * log demand.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.models.features import FeatureMap
from app.bandit.models.smooth.dtypes import StateSpaceParameters
from app.bandit.preprocessing.attribute_encoding import AttributeEncoder
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import (
    DEFAULT_ELASTICITY,
    CampaignScales,
    estimate_campaign_scales,
)
from app.domain.objective import Objective

# With clicks as a covariate, the prior variances of the curve's shape and of the ad line's daily
# noise shrink to this fraction.
CLICK_RESIDUAL_VARIANCE_FRACTION = 0.05
CLICK_EXPLAINED_COMPONENTS = (
    "line_day", "line_slope", "line_bend", "campaign_slope", "campaign_bend", "attribute_slope",
)  # fmt: skip

MAX_ABS_LOG_SPEND = 14.0  # bounds z at about a million times the typical spend, and its inverse

BASELINE_CURVE_SLICE = slice(2)  # the weights of the baseline slope and curvature

# The prior means, then the prior variances, of the baseline slope and curvature.
COUNT_CURVE_PRIOR = ((DEFAULT_ELASTICITY, 0.04), (0.12**2, 0.08**2))
SCORE_CURVE_PRIOR = ((0.0, 0.0), (0.25**2, 0.1**2))


@dataclass(frozen=True)
class VarianceComponents:
    """The learned variances of the smooth model, with their priors as defaults.

    The field names appear in the API. In them, `line` is the ad line, `level` is the intercept and
    `bend` is the curvature.
    """

    dispersion: float = 1.0  # a count's variance divided by its mean
    line_day: float = 0.14**2  # an ad line's daily noise
    campaign_day: float = 0.11**2  # a campaign's daily shock
    weekday: float = 0.07**2
    drift: float = 0.2**2  # stationary variance of d
    campaign_drift: float = 0.15**2
    drift_half_life: float = 23.0  # days
    # The ad line's effect v.
    line_level: float = 0.45**2
    line_slope: float = 0.1**2
    line_bend: float = 0.05**2
    # The campaign's effect u.
    campaign_slope: float = 0.05**2
    campaign_bend: float = 0.03**2
    # The weights of g.
    attribute_level: float = 0.35**2
    attribute_slope: float = 0.06**2
    nonlinear_level: float = 0.3**2

    @property
    def persistence(self) -> float:
        """The fraction phi of drift that remains after one day."""
        return float(0.5 ** (1 / self.drift_half_life))

    @cached_property
    def state_space_parameters(self) -> StateSpaceParameters:
        return StateSpaceParameters(
            *(float(getattr(self, name)) for name in StateSpaceParameters._fields)
        )


@dataclass(frozen=True)
class ExposureCoefficients:
    """The learned exponents of demand and of clicks in an observation's exposure."""

    demand_exponent: float = 0.7  # kappa: 0 if only pacing moves spend; 1 or more if demand does
    click_exponent: float = 1.0  # rho: the elasticity of the reward with respect to clicks


@dataclass(frozen=True)
class Covariates:
    """The known inputs of each row's linear predictor. Arrays are (L, W)."""

    history: History
    scales: CampaignScales
    log_demand: FloatArray
    log_click_ratio: FloatArray | float  # log q: clicks over the typical clicks for the spend
    coefficients: ExposureCoefficients

    @property
    def demand_exponent(self) -> float:
        """The effective kappa, which is 0 for scores."""
        return self.coefficients.demand_exponent if self.scales.objective.is_additive else 0.0

    @cached_property
    def relative_spend(self) -> FloatArray:
        """Spend divided by m and by the campaign's typical spend; NaN on a day without spend."""
        spend = np.where(self.history.spend > 0, self.history.spend, np.nan)
        typical_spend = self.scales.typical_spend[self.history.campaign_index, None]
        return spend / typical_spend * np.exp(-self.demand_exponent * self.log_demand)

    @cached_property
    def spend_basis(self) -> tuple[FloatArray, FloatArray]:
        """Each row's z and curvature basis."""
        return compute_spend_basis(self.relative_spend, self.scales.objective)

    @cached_property
    def log_exposure(self) -> FloatArray:
        """Each row's log e = log m + rho log q + log r."""
        log_market_size = self.demand_exponent * self.log_demand
        return (
            log_market_size
            + self.coefficients.click_exponent * self.log_click_ratio
            + np.log(self.history.maturity_ratio)
        )

    def with_coefficients(self, **changes: float) -> Covariates:
        """Return a copy with `changes` applied to the fields of `coefficients`."""
        return replace(self, coefficients=replace(self.coefficients, **changes))


@dataclass(frozen=True)
class SharedRegressionDesign:
    """The design of g, which maps an ad line's attributes to the coefficients of its curve.

    The weights are ordered: baseline slope, baseline curvature, then the three `weight_groups`.
    """

    encoder: AttributeEncoder
    feature_map: FeatureMap

    @cached_property
    def weight_groups(self) -> dict[str, slice]:
        """Slices of the weights, by the VarianceComponents field that is their prior variance."""
        column_count = self.encoder.column_count
        weight_count = 2 + 2 * column_count + self.feature_map(np.zeros((1, column_count))).shape[1]
        return {
            "attribute_level": slice(2, 2 + column_count),
            "attribute_slope": slice(2 + column_count, 2 + 2 * column_count),
            "nonlinear_level": slice(2 + 2 * column_count, weight_count),
        }

    def build_matrix(self, encoded: FloatArray) -> FloatArray:
        """Return the design matrix (L, 3, P) from the ad lines' `encoded` attributes."""
        intercept_group, slope_group, nonlinear_group = self.weight_groups.values()
        design = np.zeros((len(encoded), 3, nonlinear_group.stop))
        design[:, 1, 0] = design[:, 2, 1] = 1.0
        design[:, 0, intercept_group] = design[:, 1, slope_group] = encoded
        design[:, 0, nonlinear_group] = self.feature_map(encoded)
        return design

    def compute_prior_moments(
        self, variances: VarianceComponents, objective: Objective
    ) -> tuple[FloatArray, FloatArray]:
        """Return the prior mean (P,) and prior variance (P,) of the weights."""
        curve_mean, curve_variance = (
            COUNT_CURVE_PRIOR if objective.is_additive else SCORE_CURVE_PRIOR
        )
        group_variances = [
            np.full(group.stop - group.start, getattr(variances, name))
            for name, group in self.weight_groups.items()
        ]
        variance = np.concatenate([curve_variance, *group_variances])
        mean = np.zeros(len(variance))
        mean[: len(curve_mean)] = curve_mean
        return mean, variance


def build_prior_variances(
    objective: Objective, *, has_click_covariate: bool = False
) -> VarianceComponents:
    """Return the prior variances for `objective`, some of which a click covariate reduces."""
    defaults = (
        VarianceComponents(dispersion=0.5) if objective.has_order_values else VarianceComponents()
    )
    residual_variances = {
        name: CLICK_RESIDUAL_VARIANCE_FRACTION * getattr(defaults, name)
        for name in CLICK_EXPLAINED_COMPONENTS
    }
    return replace(defaults, **residual_variances) if has_click_covariate else defaults


def build_covariates(
    history: History,
    objective: Objective,
    log_demand: FloatArray,
    coefficients: ExposureCoefficients,
) -> Covariates:
    """Return the covariates of `history` at `log_demand` (L, W), without a click covariate."""
    scales = estimate_campaign_scales(history, objective)
    return Covariates(history, scales, log_demand, 0.0, coefficients)


def compute_spend_basis(
    relative_spend: FloatArray, objective: Objective
) -> tuple[FloatArray, FloatArray]:
    """Return z and the curvature basis 1 - sqrt(1 + z^2), each shaped like `relative_spend`.

    The curvature basis is asymptotically linear at both ends, so elasticity stays bounded.
    """
    if objective.is_additive:
        z = np.log(
            np.minimum(
                np.maximum(relative_spend, np.exp(-MAX_ABS_LOG_SPEND)), np.exp(MAX_ABS_LOG_SPEND)
            )
        )
    else:
        z = np.log2(1 + relative_spend) - 1
    return z, 1 - np.sqrt(1 + z * z)
