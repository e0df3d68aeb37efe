"""Baselines with a separate model for each ad line: `han2021`, `gp-ts` and `cucb`."""

import numpy as np

from app.bandit.arrays import FloatArray, IntArray, multiply_matrices_by_vectors
from app.bandit.models.features import fit_kernel_features
from app.simulation.baselines.grid_policy import BaselineHyperparameters, GridPolicy
from app.simulation.episode import DailyFeedback, SimulatedAccount

AUGMENTED_ROW_COUNT = 30  # pseudo-observations that `han2021` adds to each ad line


class AdLineRegressionPolicy(GridPolicy):
    """A base class for Thompson sampling from a Bayesian linear regression per ad line."""

    def sample_response_curves(
        self, basis: FloatArray, pull_counts: FloatArray, reward_sums: FloatArray
    ) -> FloatArray:
        """Return a posterior sample (m, K, N + 1) of each ad line's response curve.

        Args:
            basis: (..., N + 1, features) the regression features at each budget level.
            pull_counts: (m, K, N + 1) the number of observations of each arm.
            reward_sums: (m, K, N + 1) the sum of their rewards.
        """
        noise_variance = self.hyperparameters.noise_sd**2
        prior_variance = self.hyperparameters.prior_sd**2
        precision = (
            basis.mT * pull_counts[..., None, :] @ basis / noise_variance
            + np.eye(basis.shape[-1]) / prior_variance
        )
        cov_root = np.linalg.inv(np.linalg.cholesky(precision)).mT
        whitened_weights = multiply_matrices_by_vectors(
            cov_root.mT, multiply_matrices_by_vectors(basis.mT, reward_sums) / noise_variance
        )
        noise = self.rng.standard_normal(whitened_weights.shape)
        whitened_weights += self.hyperparameters.exploration * noise
        weights = multiply_matrices_by_vectors(cov_root, whitened_weights)
        return multiply_matrices_by_vectors(basis, weights)


class Han2021Policy(AdLineRegressionPolicy):
    """The `han2021` policy, which augments each ad line's data with a global model's predictions.

    The global model is a ridge regression or a random forest.
    """

    def __init__(
        self,
        account: SimulatedAccount,
        seed: int,
        hyperparameters: BaselineHyperparameters,
        *,
        use_random_forest: bool,
    ) -> None:
        super().__init__(account, seed, hyperparameters)
        self._use_random_forest = use_random_forest
        self._global_predictions = np.zeros_like(self.pull_counts)
        levels = np.linspace(1, self.grid_size, AUGMENTED_ROW_COUNT).round().astype(np.int64)
        self._augmented_counts = np.bincount(levels)

    def score_arms(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return a sample of each ad line's linear regression on budget, from augmented data."""
        budgets = self.arm_features[campaign_indices, :, :, -1]
        pseudo_counts = self._augmented_counts * (self.round_count > 0)
        pseudo_reward_sums = pseudo_counts * self._global_predictions[campaign_indices]
        return self.sample_response_curves(
            np.stack([np.ones_like(budgets), budgets], axis=3),
            self.pull_counts[campaign_indices] + pseudo_counts,
            self.reward_sums[campaign_indices] + pseudo_reward_sums,
        )

    def observe_feedback(
        self, campaign_indices: IntArray, day: int, feedback: DailyFeedback
    ) -> None:
        """Update the pulled arms, and refit the global model if it is due."""
        super().observe_feedback(campaign_indices, day, feedback)
        refits_daily = not self._use_random_forest and campaign_indices[0] == 0
        is_due = refits_daily or self.should_retrain() or day == self.account.day_count - 1
        if is_due and self.pull_counts.any():
            self._fit_global_model()

    def _fit_global_model(self) -> None:
        from sklearn.ensemble import RandomForestRegressor
        from sklearn.linear_model import Ridge

        model = (
            RandomForestRegressor(20, min_samples_leaf=3, random_state=0)
            if self._use_random_forest
            else Ridge(0.1)
        )
        arms = np.nonzero(self.pull_counts)
        model.fit(
            self.arm_features[arms],
            self.compute_arm_means(arms),
            sample_weight=self.pull_counts[arms],
        )
        self._global_predictions = model.predict(
            self.arm_features.reshape(-1, self.arm_features.shape[3])
        ).reshape(self.pull_counts.shape)


class GpThompsonPolicy(AdLineRegressionPolicy):
    """The `gp-ts` policy of Nuara et al., for budgets only: a Gaussian process per ad line."""

    def __init__(
        self, account: SimulatedAccount, seed: int, hyperparameters: BaselineHyperparameters
    ) -> None:
        super().__init__(account, seed, hyperparameters)
        budgets = self.apply_link(
            np.linspace(0, 1, self.grid_size + 1) * account.daily_budgets.mean()
        )[:, None]
        inputs = budgets / budgets.max()
        self._basis = fit_kernel_features(inputs, length_scale=0.5, max_landmarks=8)(inputs)

    def score_arms(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return a sample of each ad line's process, whose prior mean is the global mean."""
        global_mean, pull_counts = self.compute_global_mean(), self.pull_counts[campaign_indices]
        return global_mean + self.sample_response_curves(
            self._basis, pull_counts, self.reward_sums[campaign_indices] - global_mean * pull_counts
        )


class CucbPolicy(GridPolicy):
    """The `cucb` policy of Zuo and Joe-Wong: combinatorial upper confidence bounds."""

    def score_arms(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return each arm's upper confidence bound, around the global mean if never pulled."""
        pull_counts = self.pull_counts[campaign_indices]
        radius = self.hyperparameters.exploration * np.sqrt(
            1.5 * np.log(day + 2) / np.maximum(pull_counts, 0.1)
        )
        tie_break = 1e-6 * self.rng.random(pull_counts.shape)
        means = np.where(
            pull_counts > 0, self.compute_arm_means(campaign_indices), self.compute_global_mean()
        )
        return means + radius + tie_break
