"""Timings of the bandit's solvers against libraries, and of one episode of each paper study."""

from functools import partial

import numpy as np
from ortools.sat.python import cp_model
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from statsmodels.regression.mixed_linear_model import MixedLM

from app.bandit.arrays import FloatArray
from app.bandit.models.independent.variances import (
    ArmPriors,
    ArmTrainingData,
    ArmVariances,
    fit_arm_variances,
)
from app.bandit.optimization.knapsack import solve_multiple_choice_knapsack
from app.simulation.registry import PAPER_ENVIRONMENTS, EnvironmentConfig
from app.simulation.study import EpisodeConfig, run_configured_episode
from benchmarks.harness import measure_seconds, print_timing

# If a solver times out, its time is a lower bound, and the printed ratio is an upper bound.
SOLVER_TIMEOUT_SECONDS = 20.0


def solve_with_milp(values: FloatArray, grid_size: int) -> float:
    """Return the knapsack optimum of `values` (K, `grid_size` + 1) from SciPy, or NaN."""
    one_level_constraint = LinearConstraint(
        sparse.kron(sparse.eye(len(values)), np.ones(grid_size + 1)), 1, 1
    )
    budget_constraint = LinearConstraint(
        np.tile(np.arange(grid_size + 1), len(values)), 0, grid_size
    )
    options = {
        "mip_rel_gap": 0,
        "time_limit": SOLVER_TIMEOUT_SECONDS,
        "presolve": values.size < 1000,
    }
    solution = milp(
        -values.ravel(),
        constraints=[one_level_constraint, budget_constraint],
        integrality=1,
        bounds=Bounds(0, 1),
        options=options,
    )
    return -solution.fun if solution.success else np.nan


def solve_with_cp_sat(values: FloatArray, grid_size: int) -> float:
    """Return the knapsack optimum of `values` (K, `grid_size` + 1) from CP-SAT, or NaN."""
    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    variables = [model.new_bool_var("") for _ in range(values.size)]
    for start in range(0, values.size, grid_size + 1):
        model.add_exactly_one(variables[start : start + grid_size + 1])
    levels = list(range(grid_size + 1)) * len(values)
    model.add(cp_model.LinearExpr.weighted_sum(variables, levels) <= grid_size)
    model.maximize(cp_model.LinearExpr.weighted_sum(variables, values.astype(int).ravel().tolist()))
    solver.parameters.max_time_in_seconds = SOLVER_TIMEOUT_SECONDS
    return solver.objective_value if solver.solve(model) == cp_model.OPTIMAL else np.nan


def measure_knapsack_solvers(ad_line_count: int, grid_size: int) -> None:
    """Print the knapsack solver's time against the faster of `milp` and CP-SAT, with the optima."""
    rng = np.random.default_rng(0)
    curves = rng.lognormal(size=(ad_line_count, 1)) * np.arange(grid_size + 1) ** 0.7
    values = (1000 * (curves + rng.normal(size=curves.shape))).round()
    levels = solve_multiple_choice_knapsack(values, grid_size, spend_all=False)
    optimum = values[np.arange(ad_line_count), levels].sum()
    baseline_optima: list[float] = []
    baseline_seconds = [
        measure_seconds(lambda solve=solve: baseline_optima.append(solve(values, grid_size)))
        for solve in (solve_with_milp, solve_with_cp_sat)
    ]
    note = f"optimum {optimum:.0f}; milp and CP-SAT {np.round(baseline_optima)}"
    print_timing(
        f"knapsack, {ad_line_count} by {grid_size}",
        measure_seconds(
            lambda: solve_multiple_choice_knapsack(values, grid_size, spend_all=False), 21
        ),
        min(baseline_seconds),
        note,
    )


def measure_variance_estimation(ad_line_count: int = 1000, day_count: int = 30) -> None:
    """Print the time and estimates of `fit_arm_variances` against statsmodels' `MixedLM`."""
    rng = np.random.default_rng(0)
    design_matrix = np.column_stack([np.ones(ad_line_count), rng.normal(size=(ad_line_count, 5))])
    true_means = design_matrix.sum(axis=1) + rng.normal(0, 0.7, ad_line_count)
    rewards = true_means[:, None] + rng.normal(size=(ad_line_count, day_count))

    def fit_with_bandit() -> ArmVariances:
        sum_of_squares = rewards.var(axis=1).sum() * day_count
        training_data = ArmTrainingData(
            design_matrix,
            np.full(ad_line_count, float(day_count)),
            rewards.mean(axis=1),
            sum_of_squares,
        )
        flat_priors = ArmPriors(
            ArmVariances(1, 1), np.zeros(6), np.full(6, 1e8), weight_groups=[], strength=0.0
        )
        return fit_arm_variances(training_data, flat_priors, tolerance=1e-6).variances

    def fit_with_statsmodels() -> ArmVariances:
        fit = MixedLM(
            rewards.ravel(),
            design_matrix.repeat(day_count, axis=0),
            np.arange(ad_line_count).repeat(day_count),
        ).fit()
        return ArmVariances(float(fit.cov_re[0, 0]), float(fit.scale))

    print_timing(
        "variances of 1,000 ad lines",
        measure_seconds(fit_with_bandit, 9),
        measure_seconds(fit_with_statsmodels),
        f"{fit_with_bandit()} and {fit_with_statsmodels()}",
    )


def main() -> None:
    for environment_name in PAPER_ENVIRONMENTS:
        config = EpisodeConfig(EnvironmentConfig(environment_name), "mcmab", 0)
        print_timing(
            f"one seed of {environment_name}, mcmab",
            measure_seconds(partial(run_configured_episode, config), 3),
        )
    measure_knapsack_solvers(5, 50)
    measure_knapsack_solvers(100, 1000)
    measure_variance_estimation()
