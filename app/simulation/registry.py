"""The names of environments and policies, and the factories that build them.

A policy name is `family` or `family:variant`, such as `ours:no-drift`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from app.domain.choices import LineEffects, WorkingModel
from app.domain.errors import InvalidInputError
from app.domain.model import ModelSettings
from app.simulation.ablations import Ablation
from app.simulation.bandit_policy import BanditPolicy, InMemoryRecommender
from app.simulation.baselines.grid_policy import BaselineHyperparameters
from app.simulation.baselines.heuristics import (
    PROPORTIONAL_RULES,
    FixedAllocationPolicy,
    ProportionalPolicy,
)
from app.simulation.baselines.hierarchical import (
    ArmThompsonPolicy,
    McmabPolicy,
    OracleThompsonPolicy,
)
from app.simulation.baselines.hyperparameters import (
    MARKET_HYPERPARAMETERS,
    select_paper_hyperparameters,
)
from app.simulation.baselines.per_ad_line import CucbPolicy, GpThompsonPolicy, Han2021Policy
from app.simulation.environments import fitted, paper, synthetic
from app.simulation.environments.market import MarketEnvironment
from app.simulation.episode import EnvironmentSize, Policy
from app.simulation.platform import scenarios
from app.simulation.platform.environment import PlatformEnvironment, generate_platform
from app.simulation.platform.policies import PlatformBanditPolicy, PlatformProportionalPolicy
from app.simulation.platform.scenarios import GOAL_SCENARIOS, PLATFORM_SCENARIOS

PAPER_ENVIRONMENTS: dict[str, paper.SharedResponseForm] = {
    f"paper-{form}": form for form in paper.ATTRIBUTE_COUNTS_BY_FORM
}
PLATFORM_ENVIRONMENTS = PLATFORM_SCENARIOS | GOAL_SCENARIOS
ENVIRONMENT_GROUPS = {
    "markets": list(synthetic.MAIN_MARKETS),
    "extras": list(synthetic.EXTRA_MARKETS),
    "shapes": list(synthetic.CURVE_SHAPE_MARKETS),
    "platforms": list(PLATFORM_SCENARIOS),
    "goals": list(GOAL_SCENARIOS),
    "paper": list(PAPER_ENVIRONMENTS),
}
WORKING_MODELS: tuple[WorkingModel, ...] = get_args(WorkingModel)
BASELINE_POLICY_NAMES = [
    "even",
    "analyst",
    "mcmab",
    "fd",
    "fa-ind",
    "han2021",
    "han2021:forest",
    "gp-ts",
    "cucb",
    "oracle-ts",
]
ABLATION_POLICY_NAMES = [
    *(f"ours:no-{ablation}" for ablation in get_args(Ablation)),
    "ours:exploration-1",
]
POLICY_GROUPS = {"rivals": BASELINE_POLICY_NAMES, "ablations": ABLATION_POLICY_NAMES}
POLICY_NAMES = [
    "ours",
    *BASELINE_POLICY_NAMES,
    *ABLATION_POLICY_NAMES,
    "analyst:settled",
    "fa-ind:tuned",
    "han2021:tuned",
    *(f"{family}:{model}" for family in ("ours", "mcmab", "fd") for model in WORKING_MODELS),
]
CURRENT_ALLOCATION_POLICY_NAME = "yours"  # keeps the allocation from the user's report

AnyEnvironment = MarketEnvironment | paper.PaperEnvironment | PlatformEnvironment


@dataclass(frozen=True)
class EnvironmentConfig:
    """An environment's name and size. A dimension left as None takes the environment's default."""

    name: str
    campaign_count: int | None = None
    ad_lines_per_campaign: int | None = None
    day_count: int | None = None
    is_sequential: bool = False
    arm_sd: float = 0.75  # the paper's sigma; used only in the paper's environments
    report_fit: fitted.ReportFit | None = None  # set for a market fitted to the user's report

    @property
    def default_policy_names(self) -> list[str]:
        if self.name in PLATFORM_ENVIRONMENTS:
            return ["ours", "analyst", "analyst:settled"]
        return [
            "ours",
            *[CURRENT_ALLOCATION_POLICY_NAME] * bool(self.report_fit),
            "analyst",
            "mcmab",
            "even",
        ]

    def validate_policy(self, policy_name: str) -> None:
        """Raise InvalidInputError if the policy cannot run in this environment as configured."""
        if (
            self.name in PLATFORM_ENVIRONMENTS
            and policy_name.partition(":")[0] != "ours"
            and policy_name not in PROPORTIONAL_RULES
        ):
            raise InvalidInputError(
                f"Policy {policy_name!r} cannot read the exports of world {self.name!r}. "
                f"Choose from: ours, ablations, {', '.join(PROPORTIONAL_RULES)}."
            )
        if self.name in PLATFORM_ENVIRONMENTS and self.is_sequential:
            raise InvalidInputError(
                f"The campaigns of world {self.name!r} always run concurrently: omit --sequential."
            )

    def build_environment(self, seed: int) -> AnyEnvironment:
        """Return a new instance of the environment, generated from `seed`."""
        if self.name in PLATFORM_ENVIRONMENTS:
            return generate_platform(
                PLATFORM_ENVIRONMENTS[self.name], self._resolve_size(scenarios.DEFAULT_SIZE), seed
            )
        if self.report_fit is not None:
            return fitted.generate_fitted_market(
                self.report_fit, self._resolve_size(self.report_fit.default_size), seed
            )
        if self.name in PAPER_ENVIRONMENTS:
            return paper.PaperEnvironment(
                PAPER_ENVIRONMENTS[self.name],
                self._resolve_size(paper.DEFAULT_SIZE),
                seed,
                self.arm_sd,
            )
        market_config = synthetic.MARKET_CONFIGS[self.name]
        return synthetic.generate_market(
            market_config, self._resolve_size(market_config.size), seed
        )

    def _resolve_size(self, default_size: EnvironmentSize) -> EnvironmentSize:
        return EnvironmentSize(
            self.campaign_count or default_size.campaign_count,
            self.ad_lines_per_campaign or default_size.ad_lines_per_campaign,
            self.day_count or default_size.day_count,
            self.is_sequential,
        )


def expand_group_names(
    names: Sequence[str], valid_names: list[str], groups: dict[str, list[str]], kind: str
) -> list[str]:
    """Return `names` with each group replaced by its members, and without duplicates.

    Raise InvalidInputError for an unknown name. `kind` is the noun that its message uses.
    """
    for name in names:
        if name not in valid_names and name not in groups:
            raise InvalidInputError(
                f"There is no {kind} {name!r}. Choose from: {', '.join([*groups, *valid_names])}."
            )
    return list(dict.fromkeys(member for name in names for member in groups.get(name, [name])))


def build_policy(
    name: str,
    config: EnvironmentConfig,
    environment: AnyEnvironment,
    seed: int,
    hyperparameters: BaselineHyperparameters | None = None,
) -> Policy[Any]:
    """Return a new policy called `name`, to run in `environment`.

    Only `oracle-ts` receives any of the environment's ground truth. `hyperparameters` overrides
    the defaults of a published baseline.
    """
    family, _, variant = name.partition(":")
    account, paper_form = environment.account, PAPER_ENVIRONMENTS.get(config.name)
    working_model = variant if variant in WORKING_MODELS else paper_form
    recommender = _build_recommender(
        variant, working_model, "independent" if paper_form else "smooth"
    )
    if isinstance(environment, PlatformEnvironment):
        if name in PROPORTIONAL_RULES:
            return PlatformProportionalPolicy(
                account, PROPORTIONAL_RULES[name], environment.start_date
            )
        return PlatformBanditPolicy(account, recommender, environment.start_date)
    if family == "ours":
        return BanditPolicy(account, seed, recommender)
    if name in PROPORTIONAL_RULES:
        return ProportionalPolicy(account, PROPORTIONAL_RULES[name])
    if name == CURRENT_ALLOCATION_POLICY_NAME and account.current_allocation is not None:
        return FixedAllocationPolicy(account.current_allocation)
    hyperparameters = hyperparameters or _select_hyperparameters(name, config)
    return _build_published_baseline(name, environment, seed, hyperparameters, paper_form)


def _build_published_baseline(
    name: str,
    environment: MarketEnvironment | paper.PaperEnvironment,
    seed: int,
    hyperparameters: BaselineHyperparameters,
    paper_form: paper.SharedResponseForm | None,
) -> Policy[Any]:
    family, _, variant = name.partition(":")
    account = environment.account
    working_model = variant if variant in WORKING_MODELS else paper_form
    if family in ("mcmab", "fd"):
        return McmabPolicy(account, seed, hyperparameters, working_model or "linear")
    if family == "oracle-ts":
        return OracleThompsonPolicy(
            account, seed, hyperparameters, environment.evaluate_shared_response
        )
    if family == "han2021":
        use_random_forest = variant == "forest" or paper_form in ("gp", "nn")
        return Han2021Policy(account, seed, hyperparameters, use_random_forest=use_random_forest)
    if family == "fa-ind":
        return ArmThompsonPolicy(account, seed, hyperparameters)
    return (
        GpThompsonPolicy(account, seed, hyperparameters)
        if family == "gp-ts"
        else CucbPolicy(account, seed, hyperparameters)
    )


def _build_recommender(
    variant: str, working_model: WorkingModel | None, line_effects: LineEffects
) -> InMemoryRecommender:
    settings = ModelSettings(working_model or ModelSettings.working_model, line_effects)
    if variant == "exploration-1":
        settings = replace(settings, exploration=1.0)
    ablation = next((name for name in get_args(Ablation) if variant == f"no-{name}"), None)
    return InMemoryRecommender(settings, ablation)


def _select_hyperparameters(name: str, config: EnvironmentConfig) -> BaselineHyperparameters:
    family, _, variant = name.partition(":")
    if config.name not in PAPER_ENVIRONMENTS:
        return MARKET_HYPERPARAMETERS.get(name) or MARKET_HYPERPARAMETERS[family]
    paper_form = PAPER_ENVIRONMENTS[config.name]
    return select_paper_hyperparameters(
        family, paper_form, config.arm_sd, use_published_values=variant != "tuned"
    )
