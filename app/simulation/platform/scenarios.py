"""The optional real-world effects of the simulated platform, and the named scenarios."""

from dataclasses import dataclass, replace
from typing import Literal

from app.domain.objective import ObjectiveName
from app.simulation.episode import EnvironmentSize

DEFAULT_SIZE = EnvironmentSize(campaign_count=20, ad_lines_per_campaign=6, day_count=60)


@dataclass(frozen=True)
class ScenarioConfig:
    """The objective of a platform environment, and the effects that are enabled in it."""

    objective: ObjectiveName = "conversions"
    is_demand_led: bool = False  # spend varies with demand, and can exceed the budget
    has_bid_caps: bool = False  # bids cap the spend of some ad lines
    # The date on which a delayed conversion is reported. None disables conversion delay.
    delay_attribution: Literal["click", "purchase"] | None = None
    has_promotion: bool = False
    has_tracking_outage: bool = False
    has_ad_fatigue: bool = False  # recent spend lowers the response
    has_ad_line_churn: bool = False  # ad lines start, pause and end during the episode
    # Partial days, a second source whose exports are late, and unapplied recommendations.
    has_data_quality_issues: bool = False
    goal: Literal["month", "target"] | None = None  # under "month", promotions are declared


PLATFORM_SCENARIOS = {
    "auction": ScenarioConfig("clicks"),
    "auction-conversions": ScenarioConfig(),
    "tiring": ScenarioConfig("clicks", has_ad_fatigue=True),
    "demand-led-uncapped": ScenarioConfig("clicks", is_demand_led=True),
    "demand-led": ScenarioConfig("clicks", is_demand_led=True, has_bid_caps=True),
    "late": ScenarioConfig(delay_attribution="click"),
    "late-by-purchase": ScenarioConfig(delay_attribution="purchase"),
    "sale": ScenarioConfig(has_promotion=True),
    "outage": ScenarioConfig(has_tracking_outage=True),
    "churn": ScenarioConfig(has_ad_line_churn=True),
    "untidy": ScenarioConfig(has_data_quality_issues=True),
    "together": ScenarioConfig(
        is_demand_led=True,
        has_bid_caps=True,
        delay_attribution="click",
        has_promotion=True,
        has_tracking_outage=True,
        has_ad_fatigue=True,
        has_ad_line_churn=True,
        has_data_quality_issues=True,
    ),
}
_GOAL_BASE_SCENARIO = ScenarioConfig(
    is_demand_led=True, has_bid_caps=True, delay_attribution="click"
)
GOAL_SCENARIOS = {
    "demand-led-late": _GOAL_BASE_SCENARIO,  # the same scenario with a fixed daily budget
    "month": replace(_GOAL_BASE_SCENARIO, goal="month"),
    "month-promotion": replace(_GOAL_BASE_SCENARIO, goal="month", has_promotion=True),
    "target": replace(_GOAL_BASE_SCENARIO, goal="target"),
}
