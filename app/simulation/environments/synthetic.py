"""Synthetic markets: `steady`, and variants that each change one aspect of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from app.bandit.arrays import FloatArray, IntArray
from app.domain.objective import ObjectiveName
from app.simulation.environments.market import (
    GroundTruth,
    MarketDynamics,
    MarketEnvironment,
    ResponseFunction,
)
from app.simulation.episode import EnvironmentSize, SimulatedAccount

VALUES_BY_ATTRIBUTE = {
    "industry": ("retail", "travel", "finance", "devices", "media"),
    "channel": ("display", "video", "search", "audio"),
    "supply": ("owned", "exchange", "publisher"),
    "audience": ("remarketing", "in-market", "lifestyle", "broad"),
}
ELASTICITY_BY_CHANNEL = np.array([0.55, 0.65, 0.75, 0.85])
ATTRIBUTE_EFFECT_SD, INTERACTION_SD, AD_LINE_EFFECT_SD, CAMPAIGN_EFFECT_SD = 0.44, 0.3, 0.4, 0.4
ELASTICITY_SD, ELASTICITY_RANGE = 0.05, (0.45, 0.92)
LOG_KNEE_MEAN, LOG_KNEE_SD, SHARED_RESPONSE_KNEE = 0.2, 0.5, 1.2  # multiples of the even budget
MEDIAN_DAILY_BUDGET, LOG_BUDGET_SD = 300, 0.5
SPEND_CAP_RANGE = (0.3, 1.5)  # multiples of the even budget

CurveShape = Callable[[FloatArray, FloatArray, FloatArray], FloatArray]
"""A function from x = spend / even budget, elasticity and knee to relative reward.

The knee scales the value of x at which the curve bends.
"""

CURVE_SHAPES: dict[str, CurveShape] = {
    "power": lambda x, elasticity, _: x**elasticity,
    "saturating": lambda x, _, knee: np.expm1(-x / knee) / np.expm1(-1 / knee),
    "s-curve": lambda x, _, knee: (1 + (0.6 * knee) ** 2) * x**2 / (x**2 + (0.6 * knee) ** 2),
    "near-linear": lambda x, _, __: x**0.97,
    "plateau": lambda x, _, knee: np.minimum(x, 1.5 * knee),
    "fatigue": lambda x, _, knee: x * np.exp((1 - x) / (2.5 * knee)),
}


@dataclass(frozen=True)
class MarketConfig:
    """The parameters of a synthetic market. The defaults define `steady`."""

    size: EnvironmentSize = field(
        default=EnvironmentSize(campaign_count=40, ad_lines_per_campaign=6, day_count=50)
    )
    dynamics: MarketDynamics = field(default=MarketDynamics())
    objective: ObjectiveName = "clicks"
    curve_shape: str = "power"
    reward_per_spend: float = 1.0  # of a typical ad line at its even budget
    has_informative_attributes: bool = True
    capped_ad_line_fraction: float = 0.0  # probability that an ad line has a spend cap
    reports_budgets: bool = True


MAIN_MARKETS = {
    "steady": MarketConfig(),
    "saturating": MarketConfig(curve_shape="saturating"),
    "drifting": MarketConfig(dynamics=MarketDynamics(drift_sd=0.35, daily_jump_probability=0.01)),
    "undeliverable": MarketConfig(capped_ad_line_fraction=0.4),
    "sparse": MarketConfig(objective="conversions", reward_per_spend=0.008),
    "uninformative": MarketConfig(has_informative_attributes=False),
    "first-week": MarketConfig(
        size=EnvironmentSize(60, 6, 50), dynamics=MarketDynamics(scored_days=7)
    ),
    "single": MarketConfig(size=EnvironmentSize(1, 6, 50)),
}
EXTRA_MARKETS = {
    "revenue": MarketConfig(
        dynamics=MarketDynamics(event_reward_mean=60.0, event_reward_sd=1.2),
        objective="revenue",
        reward_per_spend=3.0,
    ),
    "no-budgets": MarketConfig(capped_ad_line_fraction=0.2, reports_budgets=False),
    "advice-ignored": MarketConfig(
        dynamics=MarketDynamics(even_allocation_days=21), reports_budgets=False
    ),
    # Spend is 0.87 ± 0.22 times the budget.
    "erratic": MarketConfig(dynamics=MarketDynamics(spend_ratio_mean=0.87, spend_ratio_sd=0.25)),
}
CURVE_SHAPE_MARKETS = {
    shape: MarketConfig(curve_shape=shape)
    for shape in ("s-curve", "near-linear", "plateau", "fatigue")
}
MARKET_CONFIGS = MAIN_MARKETS | EXTRA_MARKETS | CURVE_SHAPE_MARKETS


def generate_market(config: MarketConfig, size: EnvironmentSize, seed: int) -> MarketEnvironment:
    """Return a market with random attributes, budgets, response curves and spend caps."""
    rng = np.random.default_rng([seed, 0])
    shape = (size.campaign_count, size.ad_lines_per_campaign)
    codes = sample_attribute_codes(rng, shape)
    # A campaign's ad lines share one industry.
    codes["industry"] = codes["industry"][:, :1].repeat(size.ad_lines_per_campaign, axis=1)
    attribute_effects = sample_attribute_effects(rng, codes)
    ad_line_effects = rng.normal(0, AD_LINE_EFFECT_SD, shape)
    random_effects = ad_line_effects + rng.normal(0, CAMPAIGN_EFFECT_SD, (size.campaign_count, 1))
    channel_elasticity = rng.permutation(ELASTICITY_BY_CHANNEL)[codes["channel"]]
    elasticity = channel_elasticity + rng.normal(0, ELASTICITY_SD, shape)
    elasticity = elasticity.clip(*ELASTICITY_RANGE)
    knee = rng.lognormal(LOG_KNEE_MEAN, LOG_KNEE_SD, shape)
    daily_budgets = np.round(
        rng.lognormal(np.log(MEDIAN_DAILY_BUDGET), LOG_BUDGET_SD, size.campaign_count)
    )
    even_budgets = daily_budgets[:, None] / size.ad_lines_per_campaign
    is_capped = rng.random(shape) < config.capped_ad_line_fraction
    spend_caps = np.where(is_capped, even_budgets * rng.uniform(*SPEND_CAP_RANGE, shape), np.inf)
    visible_codes = (
        codes if config.has_informative_attributes else sample_attribute_codes(rng, shape)
    )

    def build_response_function(
        log_levels: FloatArray, elasticities: FloatArray, knees: FloatArray
    ) -> ResponseFunction:
        reward_scales = config.reward_per_spend * even_budgets * np.exp(log_levels)

        def compute_rewards(campaign_indices: IntArray, spend: FloatArray) -> FloatArray:
            index = np.s_[campaign_indices, :, None]
            relative_spend = spend / even_budgets[index]
            return reward_scales[index] * CURVE_SHAPES[config.curve_shape](
                relative_spend, elasticities[index], knees[index]
            )

        return compute_rewards

    attributes = [
        {name: VALUES_BY_ATTRIBUTE[name][code[index]] for name, code in visible_codes.items()}
        for index in np.ndindex(shape)
    ]
    account = SimulatedAccount(
        config.objective,
        attributes,
        daily_budgets,
        size.day_count,
        reports_budgets=config.reports_budgets,
    )
    shared_knee = np.full(shape, SHARED_RESPONSE_KNEE)
    ground_truth = GroundTruth(
        response=build_response_function(attribute_effects + random_effects, elasticity, knee),
        shared_response=build_response_function(
            attribute_effects * config.has_informative_attributes, channel_elasticity, shared_knee
        ),
        spend_caps=spend_caps,
    )
    return MarketEnvironment(
        account, _build_cohorts(config, size), ground_truth, config.dynamics, seed
    )


def sample_attribute_codes(rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, IntArray]:
    """Return, for each attribute, random indices (M, K) into its `VALUES_BY_ATTRIBUTE` entry."""
    return {
        name: rng.integers(len(values), size=shape) for name, values in VALUES_BY_ATTRIBUTE.items()
    }


def sample_attribute_effects(rng: np.random.Generator, codes: dict[str, IntArray]) -> FloatArray:
    """Return each ad line's total attribute effect (M, K) on its log reward.

    The total is one main effect per attribute, plus an interaction of channel and audience.
    """
    total = INTERACTION_SD * rng.standard_normal((4, 4))[codes["channel"], codes["audience"]]
    for name, values in VALUES_BY_ATTRIBUTE.items():
        effects = rng.standard_normal(len(values))
        total += ATTRIBUTE_EFFECT_SD * (effects - effects.mean())[codes[name]] / effects.std(ddof=1)
    return total


def _build_cohorts(config: MarketConfig, size: EnvironmentSize) -> list[IntArray]:
    """Return the cohorts. With `scored_days`, a third of the campaigns run after the others."""
    cohorts = size.build_cohorts()
    if config.dynamics.scored_days and not size.is_sequential and size.campaign_count > 1:
        return list(np.split(cohorts[0], [max(2 * size.campaign_count // 3, 1)]))
    return cohorts
