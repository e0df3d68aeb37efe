"""A campaign's table and charts, for its page and for the standalone HTML file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from app.dashboard import charts
from app.dashboard.ad_line_table import (
    SERIES_COLOR_COUNT,
    AdLineTableOptions,
    AdLineTableRow,
    build_table_rows,
    filter_and_sort_rows,
)
from app.dashboard.renderer import render_template
from app.domain.choices import INACTIVE_LIMIT_NAMES
from app.domain.forecast import Curve
from app.domain.views import CampaignView

DEFAULT_CURVE_COUNT = 6  # the remaining curves appear only on their ad lines' pages

ChartPoints = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class CurveChart:
    """The response curve chart of one ad line. Points are (budget or spend, reward) pairs."""

    row: AdLineTableRow
    curve: Curve
    frame: charts.ChartFrame
    mean_points: ChartPoints
    interval_polygon: ChartPoints  # the outline of the 80% interval
    observed_points: ChartPoints  # oldest first

    @property
    def is_running(self) -> bool:
        return self.row.allocated_ad_line.limited_by not in INACTIVE_LIMIT_NAMES


@dataclass(frozen=True)
class CampaignDashboard:
    """Everything that the templates display for one campaign."""

    view: CampaignView
    table_options: AdLineTableOptions
    rows: Sequence[AdLineTableRow]  # all ad lines, in descending order of budget
    visible_rows: Sequence[AdLineTableRow]  # filtered and sorted by `table_options`
    curve_charts: Sequence[CurveChart]
    spend_chart: charts.StackedBarChart
    reward_chart: charts.StackedBarChart


def build_campaign_dashboard(
    view: CampaignView, table_options: AdLineTableOptions, curve_count: int = DEFAULT_CURVE_COUNT
) -> CampaignDashboard:
    """Return the dashboard of `view`, with curves for the `curve_count` largest budgets."""
    rows = build_table_rows(view)
    return CampaignDashboard(
        view=view,
        table_options=table_options,
        rows=rows,
        visible_rows=filter_and_sort_rows(rows, table_options),
        curve_charts=[build_curve_chart(view, row) for row in rows[:curve_count]]
        if view.curves
        else [],
        spend_chart=charts.build_stacked_bar_chart(
            view.dates, _group_series_by_color(view.spend, rows)
        ),
        reward_chart=charts.build_stacked_bar_chart(
            view.dates, _group_series_by_color(view.reward, rows)
        ),
    )


def build_curve_chart(view: CampaignView, row: AdLineTableRow) -> CurveChart:
    """Return the response curve chart of the ad line in `row`, with its observed days."""
    curve = view.curves[row.ad_line.id]
    mean_points = [(point.budget, point.expected_reward.mean) for point in curve.points]
    low_points = [(point.budget, point.expected_reward.low) for point in curve.points]
    high_points = [(point.budget, point.expected_reward.high) for point in curve.points]
    daily_values = zip(view.spend[curve.id], view.reward[curve.id], strict=True)
    observed_points = [(spend, reward) for spend, reward in daily_values if spend > 0]
    frame = charts.build_curve_frame(
        budgets=[point.budget for point in curve.points],
        rewards=(reward for _, reward in low_points + high_points + observed_points),
    )
    return CurveChart(
        row,
        curve,
        frame,
        mean_points,
        interval_polygon=high_points + low_points[::-1],
        observed_points=observed_points,
    )


def render_standalone_page(views: Sequence[CampaignView]) -> str:
    """Return a self-contained HTML page for `views`.

    It cannot link to ad line pages, so it includes the curve of every ad line with a budget.
    """
    dashboards = [
        build_campaign_dashboard(
            view,
            AdLineTableOptions(),
            curve_count=sum(ad_line.budget > 0 for ad_line in view.allocation.ad_lines),
        )
        for view in views
    ]
    return render_template("standalone.html", dashboards=dashboards, is_standalone=True)


def _group_series_by_color(
    series_by_ad_line: Mapping[str, Sequence[float]], rows: Sequence[AdLineTableRow]
) -> list[Sequence[float]]:
    """Return one daily series per color, summing the ad lines that share the last color."""
    series = [series_by_ad_line[row.ad_line.id] for row in rows]
    color_series, other_series = series[:SERIES_COLOR_COUNT], series[SERIES_COLOR_COUNT:]
    if other_series:
        color_series.append(
            [_sum_ignoring_nan(day_values) for day_values in zip(*other_series, strict=True)]
        )
    return color_series


def _sum_ignoring_nan(values: Sequence[float]) -> float:
    return sum(value for value in values if not math.isnan(value))
