"""Chart geometry: scales, axis labels and bars. The templates draw the SVG and escape its text."""

import datetime as dt
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Margins and (width, height) sizes are in SVG user units.
MARGIN_LEFT, MARGIN_RIGHT, MARGIN_TOP, MARGIN_BOTTOM = 46, 18, 8, 24
CURVE_CHART_SIZE, BAR_CHART_SIZE = (320, 180), (440, 190)
Y_AXIS_PADDING_FACTOR = 1.04
MAX_TICK_INTERVALS = 4
MIN_DAYS_FOR_MIDDLE_LABEL = 14


class AxisLabel(NamedTuple):
    """A label on the x axis."""

    position: float  # in data units
    text: str
    anchor: str = "middle"  # the SVG text-anchor


@dataclass(frozen=True)
class ChartFrame:
    """A chart's size in SVG units and its axis ranges in data units. The x axis starts at 0."""

    width: int
    height: int
    x_max: float
    y_min: float
    y_max: float
    x_labels: Sequence[AxisLabel]

    def scale_x(self, value: float) -> float:
        """Convert `value` from data units to an SVG x coordinate."""
        return round(
            MARGIN_LEFT + (self.width - MARGIN_LEFT - MARGIN_RIGHT) * value / self.x_max, 1
        )

    def scale_y(self, value: float) -> float:
        """Convert `value` from data units to an SVG y coordinate, which increases downward."""
        fraction_from_top = (self.y_max - value) / (self.y_max - self.y_min)
        return round(MARGIN_TOP + (self.height - MARGIN_TOP - MARGIN_BOTTOM) * fraction_from_top, 1)

    @property
    def y_labels(self) -> list[tuple[float, str]]:
        """The value and text of each tick on the y axis."""
        return [
            (tick, format_compact_number(tick)) for tick in _compute_ticks(self.y_min, self.y_max)
        ]

    def format_svg_points(self, points: Iterable[tuple[float, float]]) -> str:
        """Return the SVG `points` attribute for `points`, which are in data units."""
        return " ".join(f"{self.scale_x(x)},{self.scale_y(y)}" for x, y in points)


class BarSegment(NamedTuple):
    """One series' part of one day's bar, from `bottom` to `top` in data units."""

    day_index: int
    series_index: int
    bottom: float
    top: float


@dataclass(frozen=True)
class StackedBarChart:
    """A chart with one bar per day, divided into one segment per series."""

    frame: ChartFrame
    bars: list[BarSegment]


def format_compact_number(number: float) -> str:
    """Format `number` with three significant digits and a magnitude suffix, such as "12.3k"."""
    number = float(f"{number:.3g}")  # round first, or 999,600 would become "1e+03k"
    for magnitude, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= magnitude:
            return f"{number / magnitude:.3g}{suffix}"
    return f"{number:.3g}"


def build_curve_frame(budgets: Sequence[float], rewards: Iterable[float]) -> ChartFrame:
    """Return a frame whose x axis covers `budgets` and whose y axis covers `rewards`."""
    x_max = max(*budgets, 1e-6)
    labels = [AxisLabel(tick, format_compact_number(tick)) for tick in _compute_ticks(0, x_max)]
    y_min, y_max = _compute_y_range(rewards)
    return ChartFrame(*CURVE_CHART_SIZE, x_max=x_max, y_min=y_min, y_max=y_max, x_labels=labels)


def build_stacked_bar_chart(
    dates: Sequence[dt.date], series: Sequence[Sequence[float]]
) -> StackedBarChart:
    """Return a chart of `series`, each of which has one value per date.

    Positive values stack upward from 0 and negative values downward. NaNs are skipped.
    """
    segments = []
    for day_index, values in enumerate(zip(*series, strict=True)):
        top = bottom = 0.0
        for series_index, value in enumerate(values):
            if value > 0:
                segments.append(BarSegment(day_index, series_index, top, top + value))
                top += value
            elif value < 0:
                segments.append(BarSegment(day_index, series_index, bottom + value, bottom))
                bottom += value
    y_min, y_max = _compute_y_range(
        edge for segment in segments for edge in (segment.bottom, segment.top)
    )
    frame = ChartFrame(
        *BAR_CHART_SIZE,
        x_max=len(dates),
        y_min=y_min,
        y_max=y_max,
        x_labels=_build_date_labels(dates),
    )
    return StackedBarChart(frame, segments)


def _compute_ticks(low: float, high: float) -> list[float]:
    """Return the ticks from `low` to `high`, spaced by 1, 2 or 5 times a power of ten."""
    min_step = (high - low) / MAX_TICK_INTERVALS
    power = 10 ** math.floor(math.log10(min_step))
    step = power * next(factor for factor in (1, 2, 5, 10) if factor * power >= min_step * 0.999)
    first_index, last_index = math.ceil(low / step), math.floor(high / step + 1e-9)
    return [index * step for index in range(first_index, last_index + 1)]


def _compute_y_range(values: Iterable[float]) -> tuple[float, float]:
    """Return a non-empty (min, max) range that covers 0 and `values`, padded at the top."""
    values_with_zero = [0.0, *values]
    low, high = min(values_with_zero), max(values_with_zero)
    return (low, Y_AXIS_PADDING_FACTOR * high) if high - low > 1e-12 else (low, 1.0)


def _build_date_labels(dates: Sequence[dt.date]) -> list[AxisLabel]:
    """Label at most the first, middle and last dates, because no more fit on a phone."""
    day_count = len(dates)
    labels = [AxisLabel(0, str(dates[0]), "start")]
    if day_count >= MIN_DAYS_FOR_MIDDLE_LABEL:
        labels.append(AxisLabel(day_count // 2 + 0.5, str(dates[day_count // 2])))
    if day_count > 1:
        labels.append(AxisLabel(day_count, str(dates[-1]), "end"))
    return labels
