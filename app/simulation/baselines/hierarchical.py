"""The paper's policy, `mcmab`, and its three special cases: `fd`, `fa-ind` and `oracle-ts`."""

from collections.abc import Callable

import numpy as np

from app.bandit.arrays import BoolArray, FloatArray, IntArray, multiply_matrices_by_vectors
from app.bandit.models.features import fit_features
from app.bandit.models.independent.variances import ArmVariances, compute_arm_likelihood
from app.bandit.models.regression import GaussianLikelihood, compute_weight_posterior
from app.domain.choices import WorkingModel
from app.simulation.baselines.grid_policy import BaselineHyperparameters, GridPolicy
from app.simulation.episode import DailyFeedback, SimulatedAccount


class ArmThompsonPolicy(GridPolicy):
    """Thompson sampling with an independent normal prior on each arm.

    This class is `fa-ind`, where all arms have the same prior mean. Subclasses use g instead.
    """

    def __init__(
        self, account: SimulatedAccount, seed: int, hyperparameters: BaselineHyperparameters
    ) -> None:
        super().__init__(account, seed, hyperparameters)
        self.variances = ArmVariances(hyperparameters.arm_sd**2, hyperparameters.noise_sd**2)

    def compute_prior_means(self, campaign_indices: IntArray) -> FloatArray:
        """Return the prior mean (m, K, N + 1) of each arm."""
        prior_mean = self.hyperparameters.prior_mean
        return np.full(
            self.pull_counts[campaign_indices].shape,
            self.compute_global_mean() if prior_mean is None else prior_mean,
        )

    def score_arms(self, campaign_indices: IntArray, day: int) -> FloatArray:
        """Return a sample from each arm's posterior, with its sd scaled by `exploration`."""
        mean, variance = self.variances.compute_conditional_moments(
            self.compute_prior_means(campaign_indices),
            self.pull_counts[campaign_indices],
            self.compute_arm_means(campaign_indices),
        )
        sd = self.hyperparameters.exploration * np.sqrt(variance)
        return mean + sd * self.rng.standard_normal(mean.shape)


class OracleThompsonPolicy(ArmThompsonPolicy):
    """The `oracle-ts` policy, which is given the true g."""

    def __init__(
        self,
        account: SimulatedAccount,
        seed: int,
        hyperparameters: BaselineHyperparameters,
        evaluate_shared_response: Callable[[FloatArray], FloatArray],
    ) -> None:
        super().__init__(account, seed, hyperparameters)
        self._true_shared_response = self.apply_link(evaluate_shared_response(self.arm_budgets))

    def compute_prior_means(self, campaign_indices: IntArray) -> FloatArray:
        """Return the true g (m, K, N + 1)."""
        return self._true_shared_response[campaign_indices]


class McmabPolicy(ArmThompsonPolicy):
    """The `mcmab` policy, which updates the posterior of g daily. With `arm_sd=0` it is `fd`."""

    def __init__(
        self,
        account: SimulatedAccount,
        seed: int,
        hyperparameters: BaselineHyperparameters,
        working_model: WorkingModel,
    ) -> None:
        super().__init__(account, seed, hyperparameters)
        self._working_model: WorkingModel = working_model
        self._fit_features(
            np.ones(self.pull_counts.shape, dtype=bool)
            if working_model == "gp"
            else self.pull_counts > 0
        )

    def compute_prior_means(self, campaign_indices: IntArray) -> FloatArray:
        """Return a separate posterior sample of g for each of the consecutive campaigns."""
        weight_count = self._design_matrix.shape[3]
        posterior = compute_weight_posterior(
            np.zeros(weight_count),
            np.full(weight_count, self.hyperparameters.prior_sd**2),
            self._likelihood,
        )
        noise = self.rng.standard_normal((len(campaign_indices), weight_count))
        weights = posterior.mean + self.hyperparameters.exploration * noise @ posterior.cov_root.T
        return multiply_matrices_by_vectors(
            self._design_matrix[campaign_indices[0] : campaign_indices[-1] + 1], weights[:, None]
        )

    def observe_feedback(
        self, campaign_indices: IntArray, day: int, feedback: DailyFeedback
    ) -> None:
        """Update the pulled arms, and replace their terms in the likelihood of the weights."""
        arms = self.find_pulled_arms(campaign_indices, feedback)
        previous_likelihood = self._compute_likelihood(arms)
        super().observe_feedback(campaign_indices, day, feedback)
        self._likelihood += self._compute_likelihood(arms) + GaussianLikelihood(
            -previous_likelihood.precision, -previous_likelihood.information
        )
        if self._working_model == "nn" and self.should_retrain():
            self._fit_features(self.pull_counts > 0)

    def _compute_likelihood(self, arms: tuple[IntArray, ...]) -> GaussianLikelihood:
        """Return the likelihood of the weights of g, from the arms that `arms` indexes."""
        design_matrix = self._design_matrix[arms].reshape(-1, self._design_matrix.shape[3])
        return compute_arm_likelihood(
            design_matrix,
            self.pull_counts[arms].ravel(),
            self.compute_arm_means(arms).ravel(),
            self.variances,
        )

    def _fit_features(self, training_mask: BoolArray) -> None:
        """Fit nonlinear features on the masked arms; rebuild the design matrix and likelihood."""
        inputs, budgets = self.arm_features.copy(), self.arm_features[..., -1]
        inputs[..., -1] = (budgets - budgets.mean()) / budgets.std()
        arms = np.nonzero(training_mask)
        feature_map = fit_features(
            self._working_model,
            inputs[arms],
            self.compute_arm_means(arms),
            self.pull_counts[arms] + 1e-9,
        )
        flat_inputs = inputs.reshape(-1, inputs.shape[3])
        nonlinear_features = feature_map(flat_inputs).reshape(*budgets.shape, -1)
        self._design_matrix = np.concatenate(
            [np.ones_like(budgets)[..., None], self.arm_features, nonlinear_features], axis=3
        )
        self._likelihood = self._compute_likelihood(np.nonzero(self.pull_counts))
