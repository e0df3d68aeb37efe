"""The Kalman filter and smoother of each ad line's drift. The cost is linear in L and in W.

On the days t on which an ad line has an informative row, with w its curve and d its drift:

    y[t] = X[t] . w + d[t] + eps[t]     X = (1, z, curvature_basis), y = response - shock
    eps[t] ~ Normal(0, R[t])            R = noise_variance + shock_variance
    d[t] = a[t] d[t - 1] + eta[t]       a = phi ^ (days since the previous row)
    eta[t] ~ Normal(0, sigma_d^2 (1 - a[t]^2) + J[t])        J = jump_variance

The symbols below are the usual ones of state space models, and are local to this module and
`day_effects`. Let V be the covariance of d + eps. Given w the state is a scalar, and the gains do
not depend on the data. One scalar filter therefore runs on all four columns c of (X, y) at once:

    P[t] = sigma_d^2 + a^2 (P+[t - 1] - sigma_d^2) + J[t]       predicted variance
    F[t] = P[t] + R[t]          K[t] = P[t] / F[t]              innovation variance, gain
    v[t] = c[t] - a m[t - 1]                                    innovation
    m[t] = a m[t - 1] + K[t] v[t]    P+[t] = (1 - K[t]) P[t]    filtered mean and variance

The sum of v v' / F is (X, y)' V^-1 (X, y), which is a sufficient statistic for w. The backward
pass is the disturbance smoother. It starts from r = N = 0 after the last row:

    u[t] = v[t] / F[t] - K[t] r       D[t] = 1 / F[t] + K[t]^2 N
    r[t] = r + u[t]                   N[t] = 1 / F[t] + (1 - K[t])^2 N

and passes r = a r[t] and N = a^2 N[t] to the previous row. Then u = V^-1 c and D = diag(V^-1).
With s the decay over later rows of a level shift on day t, r[t] = s' V^-1 c and N[t] = s' V^-1 s.
Finally, the posterior w ~ Normal(mean, S) is integrated out of both (u, D) and (r, N):

    score = u[y] - u[X] . mean        weight = D - u[X]' S u[X]

The leave-one-out prediction of row t is then y[t] - score / weight.
"""

import math
from typing import NamedTuple

import numpy as np

from app.bandit.arrays import FloatArray, StructuredArray
from app.bandit.models.smooth.dtypes import StateSpaceParameters
from app.jit import compile_inline, compile_jit

COLUMN_COUNT = 4  # the three columns of X, then y
RESPONSE_COLUMN = 3
MIN_RESIDUAL_PRECISION = 1e-12
MAX_RUNNING_PRODUCT = 1e100  # guards a product of precisions against overflow and underflow

FILTER_STEP_DTYPE = np.dtype(
    [
        ("innovation_intercept", float),  # v, with one field for each column of (X, y)
        ("innovation_z", float),
        ("innovation_curvature", float),
        ("innovation_y", float),
        ("precision", float),  # 1 / F
        ("gain", float),  # K
        ("decay", float),  # a
    ]
)
FILTER_SUMMARY_DTYPE = np.dtype(
    [
        ("cross_products", float, (COLUMN_COUNT, COLUMN_COUNT)),  # (X, y)' V^-1 (X, y)
        ("drift", float, (COLUMN_COUNT,)),  # m, propagated to the last day
        ("drift_variance", float),  # P+, propagated to the last day
        ("log_determinant", float),  # of V
    ]
)

# Tuples stay in registers, which makes the passes faster than small arrays would.
Vector3 = tuple[float, float, float]
Vector4 = tuple[float, float, float, float]
Matrix4 = tuple[Vector4, Vector4, Vector4, Vector4]
ZERO_VECTOR4 = (0.0, 0.0, 0.0, 0.0)


class FilterOutput(NamedTuple):
    """The result of one ad line's forward pass. The fields are as in FILTER_SUMMARY_DTYPE."""

    cross_products: Matrix4
    drift: Vector4
    drift_variance: float


class CurveEstimate(NamedTuple):
    """The posterior mean and covariance S of one ad line's curve w."""

    mean: Vector3
    covariance: tuple[Vector3, Vector3, Vector3]


@compile_jit
def compute_filter_summaries(
    rows: StructuredArray, parameters: StateSpaceParameters, summaries: StructuredArray
) -> None:
    """Filter `rows` (L, W), and write `summaries` (L,) of FILTER_SUMMARY_DTYPE in place."""
    steps = np.empty(rows.shape[1], FILTER_STEP_DTYPE)
    for ad_line in range(len(rows)):
        output, summary = _run_forward_pass(rows[ad_line], parameters, steps), summaries[ad_line]
        for i in range(COLUMN_COUNT):
            summary.drift[i] = output.drift[i]
            for j in range(COLUMN_COUNT):
                summary.cross_products[i, j] = output.cross_products[i][j]
        summary.drift_variance = output.drift_variance
        summary.log_determinant = _compute_log_determinant(rows[ad_line], steps)


@compile_jit
def compute_smoothed_residuals(
    rows: StructuredArray,
    parameters: StateSpaceParameters,
    prior_means: FloatArray,
    prior_variances: FloatArray,
    residuals: StructuredArray,
) -> None:
    """Smooth `rows` (L, W), and write `residuals` (L, W) of RESIDUAL_DTYPE in place.

    `prior_means` and `prior_variances` (L, 3) are the curves' priors. The residual of a row whose z
    is NaN is not written.
    """
    steps = np.empty(rows.shape[1], FILTER_STEP_DTYPE)
    for ad_line in range(len(rows)):
        cross_products = _run_forward_pass(rows[ad_line], parameters, steps).cross_products
        curve = _estimate_curve(cross_products, prior_means[ad_line], prior_variances[ad_line])
        _run_backward_pass(rows[ad_line], steps, curve, residuals[ad_line])


@compile_inline
def _run_forward_pass(
    rows: StructuredArray, parameters: StateSpaceParameters, steps: StructuredArray
) -> FilterOutput:
    """Return the filter's output for one ad line's `rows` (W,), and write `steps` (W,) in place."""
    drift, cross_products = ZERO_VECTOR4, (ZERO_VECTOR4, ZERO_VECTOR4, ZERO_VECTOR4, ZERO_VECTOR4)
    variance = parameters.drift
    decay = 1.0
    for day in range(len(rows)):
        row, step = rows[day], steps[day]
        decay *= parameters.persistence
        if math.isnan(row.z):
            continue
        variance = _propagate_variance(variance, decay, parameters) + row.jump_variance
        precision = 1 / (variance + row.noise_variance + row.shock_variance)
        gain = variance * precision
        drift = _scale_vector(decay, drift)
        innovation = _add_scaled_vector(
            (1.0, row.z, row.curvature_basis, row.response - row.shock), -1.0, drift
        )
        drift = _add_scaled_vector(drift, gain, innovation)
        cross_products = _add_outer_product(cross_products, precision, innovation)
        step.precision, step.gain, step.decay = precision, gain, decay
        (
            step.innovation_intercept,
            step.innovation_z,
            step.innovation_curvature,
            step.innovation_y,
        ) = innovation
        variance *= 1 - gain
        decay = 1.0
    return FilterOutput(
        cross_products,
        _scale_vector(decay, drift),
        _propagate_variance(variance, decay, parameters),
    )


@compile_inline
def _propagate_variance(variance: float, decay: float, parameters: StateSpaceParameters) -> float:
    """Return the drift's `variance` after it reverts by `decay` towards its stationary value."""
    return parameters.drift + decay * decay * (variance - parameters.drift)


@compile_inline
def _compute_log_determinant(rows: StructuredArray, steps: StructuredArray) -> float:
    """Return log det V, which is the sum of log F over one ad line's rows."""
    # A running product avoids one logarithm per row, which would double the filter's cost.
    log_determinant = 0.0
    product = 1.0
    for day in range(len(rows)):
        if not math.isnan(rows[day].z):
            product *= steps[day].precision
        if not 1 / MAX_RUNNING_PRODUCT < product < MAX_RUNNING_PRODUCT:
            log_determinant -= math.log(product)
            product = 1.0
    return log_determinant - math.log(product)


@compile_inline
def _estimate_curve(
    cross_products: Matrix4, prior_mean: FloatArray, prior_variance: FloatArray
) -> CurveEstimate:
    """Return the posterior of w, given independent normal priors (3,) on its coefficients.

    S = (X' V^-1 X + diag(1 / prior_variance))^-1
    mean = S (X' V^-1 y + prior_mean / prior_variance)
    """
    covariance = _invert_symmetric_matrix(
        diagonal=(
            cross_products[0][0] + 1 / prior_variance[0],
            cross_products[1][1] + 1 / prior_variance[1],
            cross_products[2][2] + 1 / prior_variance[2],
        ),
        upper_triangle=(cross_products[0][1], cross_products[0][2], cross_products[1][2]),
    )
    information = (
        cross_products[0][RESPONSE_COLUMN] + prior_mean[0] / prior_variance[0],
        cross_products[1][RESPONSE_COLUMN] + prior_mean[1] / prior_variance[1],
        cross_products[2][RESPONSE_COLUMN] + prior_mean[2] / prior_variance[2],
    )
    return CurveEstimate(_multiply_matrix_vector(covariance, information), covariance)


@compile_inline
def _run_backward_pass(
    rows: StructuredArray, steps: StructuredArray, curve: CurveEstimate, residuals: StructuredArray
) -> None:
    """Run the disturbance smoother for one ad line, and write `residuals` (W,) in place."""
    shift_score, shift_weight = ZERO_VECTOR4, 0.0  # r and N
    for day in range(len(rows) - 1, -1, -1):
        if math.isnan(rows[day].z):
            continue
        step, residual = steps[day], residuals[day]
        precision, gain, decay = step.precision, step.gain, step.decay
        innovation = (
            step.innovation_intercept,
            step.innovation_z,
            step.innovation_curvature,
            step.innovation_y,
        )
        row_score = _add_scaled_vector(_scale_vector(precision, innovation), -gain, shift_score)
        shift_score = _add_scaled_vector(shift_score, 1.0, row_score)
        row_weight = precision + gain**2 * shift_weight
        shift_weight = precision + (1 - gain) ** 2 * shift_weight

        residual.score, residual.weight = _integrate_out_curve(row_score, row_weight, curve)
        residual.shift_score, residual.shift_weight = _integrate_out_curve(
            shift_score, shift_weight, curve
        )
        residual.decay = decay

        shift_score = _scale_vector(decay, shift_score)
        shift_weight *= decay**2


@compile_inline
def _integrate_out_curve(
    score: Vector4, weight: float, curve: CurveEstimate
) -> tuple[float, float]:
    """Return the scalar score and the weight that remain after marginalizing over `curve`."""
    basis_score = (score[0], score[1], score[2])
    explained_weight = _compute_dot_product(
        basis_score, _multiply_matrix_vector(curve.covariance, basis_score)
    )
    return (
        score[RESPONSE_COLUMN] - _compute_dot_product(basis_score, curve.mean),
        max(weight - explained_weight, MIN_RESIDUAL_PRECISION),
    )


@compile_inline
def _invert_symmetric_matrix(
    diagonal: Vector3, upper_triangle: Vector3
) -> tuple[Vector3, Vector3, Vector3]:
    """Return the inverse of [[a, b, c], [b, d, e], [c, e, f]], computed from its cofactors."""
    a, d, f = diagonal
    b, c, e = upper_triangle
    scale = 1 / (a * (d * f - e * e) + b * (c * e - b * f) + c * (b * e - c * d))
    return (
        ((d * f - e * e) * scale, (c * e - b * f) * scale, (b * e - c * d) * scale),
        ((c * e - b * f) * scale, (a * f - c * c) * scale, (b * c - a * e) * scale),
        ((b * e - c * d) * scale, (b * c - a * e) * scale, (a * d - b * b) * scale),
    )


@compile_inline
def _multiply_matrix_vector(matrix: tuple[Vector3, Vector3, Vector3], vector: Vector3) -> Vector3:
    return (
        _compute_dot_product(matrix[0], vector),
        _compute_dot_product(matrix[1], vector),
        _compute_dot_product(matrix[2], vector),
    )


@compile_inline
def _compute_dot_product(left: Vector3, right: Vector3) -> float:
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


@compile_inline
def _scale_vector(factor: float, vector: Vector4) -> Vector4:
    return (
        factor * vector[0],
        factor * vector[1],
        factor * vector[2],
        factor * vector[RESPONSE_COLUMN],
    )


@compile_inline
def _add_scaled_vector(base: Vector4, factor: float, vector: Vector4) -> Vector4:
    """Return `base` + `factor` * `vector`."""
    scaled = _scale_vector(factor, vector)
    return (
        base[0] + scaled[0],
        base[1] + scaled[1],
        base[2] + scaled[2],
        base[RESPONSE_COLUMN] + scaled[RESPONSE_COLUMN],
    )


@compile_inline
def _add_outer_product(matrix: Matrix4, factor: float, vector: Vector4) -> Matrix4:
    """Return `matrix` + `factor` * outer(`vector`, `vector`)."""
    return (
        _add_scaled_vector(matrix[0], factor * vector[0], vector),
        _add_scaled_vector(matrix[1], factor * vector[1], vector),
        _add_scaled_vector(matrix[2], factor * vector[2], vector),
        _add_scaled_vector(matrix[RESPONSE_COLUMN], factor * vector[RESPONSE_COLUMN], vector),
    )
