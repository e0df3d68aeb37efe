"""The hyperparameters of the published baselines, in the markets and the paper's environments."""

from app.simulation.baselines.grid_policy import BaselineHyperparameters
from app.simulation.environments.paper import NOISE_SD, SharedResponseForm

# Selected by `benchmarks/tune_baselines.py`, on seeds that no study reports.
MARKET_HYPERPARAMETERS = {
    "mcmab": BaselineHyperparameters(grid_size=12, arm_sd=0.4, noise_sd=0.1),
    "fd": BaselineHyperparameters(grid_size=12, arm_sd=0.0, noise_sd=0.3),
    "fa-ind": BaselineHyperparameters(grid_size=12, arm_sd=0.4, noise_sd=0.3),
    "oracle-ts": BaselineHyperparameters(grid_size=25, arm_sd=0.05, noise_sd=0.1),
    "han2021": BaselineHyperparameters(grid_size=50, noise_sd=0.15),
    "han2021:forest": BaselineHyperparameters(grid_size=50, noise_sd=0.3, prior_sd=5.0),
    "gp-ts": BaselineHyperparameters(grid_size=12, noise_sd=0.1, prior_sd=1.5),
    "cucb": BaselineHyperparameters(grid_size=12, exploration=0.1),
}


def select_paper_hyperparameters(
    family: str, form: SharedResponseForm, arm_sd: float, *, use_published_values: bool
) -> BaselineHyperparameters:
    """Return the hyperparameters of policy `family` in one of the paper's environments.

    With `use_published_values`, they are the authors' settings, which use the true variances.
    Otherwise they are the best-performing settings that we found.
    """
    pooled_sd = (arm_sd**2 + NOISE_SD**2) ** 0.5
    if family == "fd":
        return BaselineHyperparameters(arm_sd=0.0, noise_sd=pooled_sd)
    if family == "han2021":
        return BaselineHyperparameters(
            noise_sd=pooled_sd, prior_sd=10.0, spend_all=use_published_values
        )
    if family == "fa-ind" and use_published_values:
        # The linear values are the mean and sd of theta under the environment's own prior.
        return (
            BaselineHyperparameters(arm_sd=9.0, prior_mean=5.4)
            if form == "linear"
            else BaselineHyperparameters(arm_sd=10.0, prior_mean=0.0)
        )
    return BaselineHyperparameters(
        arm_sd=arm_sd, noise_sd=NOISE_SD, prior_sd=3.0 if family == "gp-ts" else 1.0
    )
