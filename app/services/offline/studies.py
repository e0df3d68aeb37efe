"""The `simulate` command: resolves environment and policy names, and evaluates each policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from app.recommendation.dataset import Dataset
from app.services.warmup import warm_up_jit
from app.simulation import registry
from app.simulation.environments.fitted import fit_report
from app.simulation.study import PolicyEvaluation, run_study


@dataclass(frozen=True)
class StudyConfig:
    """The options of a study. A size of None selects each environment's default."""

    first_seed: int
    seeds: int  # number of consecutive seeds
    campaigns: int | None
    lines: int | None  # ad lines per campaign
    days: int | None
    sequential: bool  # `EnvironmentConfig.is_sequential`
    sigma: float  # `EnvironmentConfig.arm_sd`


@dataclass(frozen=True)
class StudyReport(StudyConfig):
    """A study's options, and its evaluation of each policy in each environment."""

    results: Sequence[PolicyEvaluation]  # contiguous by environment

    def group_by_environment(self) -> dict[str, list[PolicyEvaluation]]:
        """Return the policy evaluations by environment name."""
        groups = groupby(self.results, lambda evaluation: evaluation.world)
        return {name: list(evaluations) for name, evaluations in groups}


def run_simulation(
    environments: Sequence[str] | Dataset,
    policy_names: Sequence[str] | None,
    config: StudyConfig,
    report_progress: Callable[[float], None],
) -> StudyReport:
    """Evaluate every policy in every environment, and return the results.

    `environments` is either a list of environment or group names, or a dataset to fit one
    environment to. If `policy_names` is None, each environment uses its default policies.
    """
    base_config = registry.EnvironmentConfig(
        name="fitted",
        campaign_count=config.campaigns,
        ad_lines_per_campaign=config.lines,
        day_count=config.days,
        is_sequential=config.sequential,
        arm_sd=config.sigma,
    )
    if isinstance(environments, Dataset):
        environment_configs = [replace(base_config, report_fit=fit_report(environments))]
    else:
        valid_names = [name for group in registry.ENVIRONMENT_GROUPS.values() for name in group]
        names = registry.expand_group_names(
            environments, valid_names, registry.ENVIRONMENT_GROUPS, "world"
        )
        environment_configs = [replace(base_config, name=name) for name in names]
    comparisons = [
        (environment, _resolve_policy_names(environment, policy_names))
        for environment in environment_configs
    ]
    warm_up_jit()  # otherwise, after an install, every subprocess would compile the same functions
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    return StudyReport(**vars(config), results=run_study(comparisons, seeds, report_progress))


def _resolve_policy_names(
    environment: registry.EnvironmentConfig, policy_names: Sequence[str] | None
) -> list[str]:
    """Expand the groups in `policy_names`, and validate each policy for `environment`."""
    valid_names = list(dict.fromkeys([*registry.POLICY_NAMES, *environment.default_policy_names]))
    requested_names = policy_names or environment.default_policy_names
    expanded_names = registry.expand_group_names(
        requested_names, valid_names, registry.POLICY_GROUPS, "policy"
    )
    for name in expanded_names:
        environment.validate_policy(name)
    return expanded_names
