"""Nonlinear features of the shared regression, for the `gp` and `nn` working models.

Each adds columns to those of `linear`, so one Gaussian posterior serves all three working models,
and the cost of a fit stays linear in the amount of data.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.bandit.arrays import FloatArray
from app.domain.choices import WorkingModel

MAX_LANDMARKS = 96
MAX_LANDMARK_CANDIDATES = 1500  # rows from which landmarks are selected
LENGTH_SCALE_SAMPLE_SIZE = 200
HIDDEN_LAYER_SIZES = (32, 32)
MAX_NETWORK_ROWS = 2000
MIN_NETWORK_ROWS = 10


@dataclass(frozen=True)
class NoFeatures:
    """The feature map that adds no columns."""

    def __call__(self, inputs: FloatArray) -> FloatArray:
        return np.zeros((len(inputs), 0))


@dataclass(frozen=True)
class KernelFeatures:
    """Nystroem features, whose inner product equals the RBF kernel if one input is a landmark."""

    landmarks: FloatArray  # (landmarks, input columns)
    length_scale: float
    whitening_matrix: FloatArray  # inverse transposed Cholesky factor of the landmarks' kernel

    def __call__(self, inputs: FloatArray) -> FloatArray:
        return compute_rbf_kernel(inputs, self.landmarks, self.length_scale) @ self.whitening_matrix


@dataclass(frozen=True)
class NetworkFeatures:
    """The activations of the last hidden layer of a ReLU network."""

    weights: Sequence[FloatArray]  # one matrix per hidden layer
    biases: Sequence[FloatArray]

    def __call__(self, inputs: FloatArray) -> FloatArray:
        for weight, bias in zip(self.weights, self.biases, strict=True):
            inputs = np.maximum(inputs @ weight + bias, 0.0)
        return inputs


FeatureMap = NoFeatures | KernelFeatures | NetworkFeatures


def fit_features(
    working_model: WorkingModel, inputs: FloatArray, targets: FloatArray, sample_weights: FloatArray
) -> FeatureMap:
    """Return the feature map of `working_model`, fitted to the rows of `inputs`.

    Only `nn` uses `targets` and `sample_weights`, which have one value per row. The fit is
    deterministic, so the same data always gives the same model.
    """
    if working_model == "linear" or inputs.size == 0:
        return NoFeatures()
    if working_model == "gp":
        return fit_kernel_features(inputs)
    return (
        _fit_network_features(inputs, targets, sample_weights)
        if len(inputs) >= MIN_NETWORK_ROWS
        else NoFeatures()
    )


def fit_kernel_features(
    inputs: FloatArray, length_scale: float | None = None, max_landmarks: int = MAX_LANDMARKS
) -> KernelFeatures:
    """Return Nystroem features whose landmarks are rows of `inputs`.

    The default `length_scale` is derived from the mean squared distance between rows.
    """
    candidates = inputs[:: len(inputs) // MAX_LANDMARK_CANDIDATES + 1]
    if length_scale is None:
        sample = candidates[:: len(candidates) // LENGTH_SCALE_SAMPLE_SIZE + 1]
        length_scale = float(
            np.sqrt(max(float(_compute_squared_distances(sample, sample).mean()), 1.0) / 3)
        )
    landmarks = candidates[_select_landmark_indices(candidates, length_scale, max_landmarks)]
    cholesky = np.linalg.cholesky(
        compute_rbf_kernel(landmarks, landmarks, length_scale) + 1e-9 * np.eye(len(landmarks))
    )
    return KernelFeatures(landmarks, length_scale, np.linalg.inv(cholesky).T)


def compute_rbf_kernel(left: FloatArray, right: FloatArray, length_scale: float) -> FloatArray:
    """Return the RBF kernel between every row of `left` and every row of `right`."""
    return np.exp(_compute_squared_distances(left, right) / (-2 * length_scale**2))


def _select_landmark_indices(points: FloatArray, length_scale: float, max_count: int) -> list[int]:
    """Return up to `max_count` row indices of `points`, selected by pivoted Cholesky.

    Each landmark is the point with the largest residual variance given the earlier landmarks.
    """
    factor = np.zeros((max_count, len(points)))
    residual_variance = np.ones(len(points))
    indices: list[int] = []
    while len(indices) < max_count and residual_variance.max() > 1e-6:
        pivot, rank = int(residual_variance.round(9).argmax()), len(indices)
        column = (
            compute_rbf_kernel(points[pivot, None], points, length_scale)[0]
            - factor[:rank, pivot] @ factor[:rank]
        )
        factor[rank] = column / np.sqrt(residual_variance[pivot])
        residual_variance -= factor[rank] ** 2
        indices.append(pivot)
    return indices


def _compute_squared_distances(left: FloatArray, right: FloatArray) -> FloatArray:
    distances: FloatArray = (
        (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
    )
    return distances


def _fit_network_features(
    inputs: FloatArray, targets: FloatArray, sample_weights: FloatArray
) -> NetworkFeatures:
    """Train a small network, and return its hidden layers scaled to unit mean squared norm."""
    # The import takes a second, and only `nn` needs it.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    sample = slice(None, None, len(inputs) // MAX_NETWORK_ROWS + 1)
    inputs, targets, sample_weights = inputs[sample], targets[sample], sample_weights[sample]
    network = MLPRegressor(
        hidden_layer_sizes=HIDDEN_LAYER_SIZES,
        solver="lbfgs",
        alpha=3.0,
        max_iter=60,
        random_state=0,
    )
    standardized_targets = (targets - targets.mean()) / (targets.std() or 1.0)
    # Stopping before convergence regularizes the network. The filter is never removed, because
    # `catch_warnings` is not thread-safe.
    warnings.simplefilter("ignore", ConvergenceWarning)
    network.fit(inputs, standardized_targets, sample_weight=sample_weights / sample_weights.mean())
    matrices, biases = network.coefs_[:-1], network.intercepts_[:-1]
    norm = np.sqrt((NetworkFeatures(matrices, biases)(inputs) ** 2).sum(axis=1).mean()) or 1.0
    return NetworkFeatures([*matrices[:-1], matrices[-1] / norm], [*biases[:-1], biases[-1] / norm])
