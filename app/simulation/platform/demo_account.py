"""The demo's simulated account, whose last days contain one data anomaly of each kind."""

import datetime as dt
from dataclasses import replace

import numpy as np

from app.simulation.platform.auction import generate_auction_model
from app.simulation.platform.environment import PlatformEnvironment
from app.simulation.platform.exports import PlatformExport
from app.simulation.platform.scenarios import ScenarioConfig
from app.simulation.platform.timeline import ScenarioTimeline, generate_timeline

DEMO_SCENARIO = ScenarioConfig(
    is_demand_led=True, delay_attribution="click", has_data_quality_issues=True
)
SEED, AD_LINE_COUNT, DAY_COUNT = 0, 6, 24
EXPORTED_DAYS = 10
ENDED_AD_LINE_INDEX, UNTRACKED_AD_LINE_INDEX = 2, 0  # both are in the Google Ads export
INACTIVE_DAYS, UNTRACKED_DAYS, EXPORT_DELAY_DAYS = 6, 4, 3
PARTIAL_DAY_FRACTION = 0.2
CONVERSION_MULTIPLIER = 4  # raises the volume, so that each anomaly is detectable within days


def generate_demo_exports(last_date: dt.date) -> list[PlatformExport]:
    """Return the exports of the `EXPORTED_DAYS` up to `last_date`, oldest first.

    The account has an even allocation throughout.
    """
    rng = np.random.default_rng(SEED)
    auction = generate_auction_model(rng, (1, AD_LINE_COUNT), active_ad_line_count=AD_LINE_COUNT)
    auction = replace(
        auction,
        conversions_at_even_budget=CONVERSION_MULTIPLIER * auction.conversions_at_even_budget,
    )
    timeline = _inject_anomalies(
        generate_timeline(rng, ScenarioConfig(), auction.attribute_codes["channel"], DAY_COUNT)
    )
    platform = PlatformEnvironment(
        DEMO_SCENARIO, auction, timeline, SEED, last_date - dt.timedelta(DAY_COUNT - 1)
    )
    exports_by_day = [
        platform.simulate_day(platform.cohorts[0], day, auction.even_budgets)
        for day in range(DAY_COUNT)
    ]
    return [export for exports in exports_by_day[-EXPORTED_DAYS:] for export in exports]


def _inject_anomalies(timeline: ScenarioTimeline) -> ScenarioTimeline:
    """Add an ended ad line, a tracking outage, a late source and a partial day, in place."""
    timeline.is_active[-INACTIVE_DAYS:, 0, ENDED_AD_LINE_INDEX] = False
    timeline.is_tracked[-UNTRACKED_DAYS:, 0, UNTRACKED_AD_LINE_INDEX] = False
    timeline.export_delay_days[-EXPORT_DELAY_DAYS:, 0] = np.arange(1, EXPORT_DELAY_DAYS + 1)
    timeline.exported_day_fraction[-1] = PARTIAL_DAY_FRACTION
    return timeline
