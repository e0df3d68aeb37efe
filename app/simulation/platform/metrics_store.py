"""The simulated platform's recorded metrics, and the exports that it generates from them."""

import datetime as dt
from collections.abc import Iterator

import numpy as np

from app.bandit.arrays import BoolArray, IntArray
from app.simulation.environments.synthetic import VALUES_BY_ATTRIBUTE
from app.simulation.platform import exports
from app.simulation.platform.auction import AuctionModel
from app.simulation.platform.exports import ExportRow, PlatformExport
from app.simulation.platform.scenarios import ScenarioConfig
from app.simulation.platform.timeline import ScenarioTimeline

MAX_DELAY_DAYS = 30
EXPORT_WINDOW_DAYS, MULTI_SOURCE_EXPORT_WINDOW_DAYS = 30, 14
SECOND_SOURCE_AD_LINES = slice(1, None, 3)  # of each campaign, with `has_data_quality_issues`
EXPORTED_ATTRIBUTES = ("channel", "supply", "audience")


class PlatformMetricsStore:
    """The spend, clicks and conversions of each ad line and day."""

    def __init__(
        self,
        scenario: ScenarioConfig,
        auction: AuctionModel,
        timeline: ScenarioTimeline,
        start_date: dt.date,
    ) -> None:
        self._scenario, self._auction, self._timeline = scenario, auction, timeline
        self._start_date = start_date
        shape = timeline.expected_demand.shape  # (D, M, K)
        self.spend = np.zeros(shape)
        self.clicks = np.zeros(shape, np.int64)
        # The first axis is the day of the click, and the last is the conversion delay in days.
        self.conversions = np.zeros((*shape, MAX_DELAY_DAYS + 1), np.int64)

    def generate_exports(self, day: int) -> Iterator[PlatformExport]:
        """Yield the exports that are available at the end of `day`.

        There is one for all campaigns or, with data quality issues, one per campaign and source.
        """
        shape = self.spend.shape[1:]
        if not self._scenario.has_data_quality_issues:
            is_dated_by_purchase = self._scenario.delay_attribution == "purchase"
            render_report = (
                exports.render_meta_report if is_dated_by_purchase else exports.render_google_report
            )
            yield PlatformExport(
                render_report(self._build_rows(np.ones(shape, dtype=bool), day, EXPORT_WINDOW_DAYS))
            )
            return
        for campaign_index, delay_days in enumerate(self._timeline.export_delay_days[day].tolist()):
            campaign_mask, second_source_mask = np.zeros((2, *shape), dtype=bool)
            campaign_mask[campaign_index] = True
            second_source_mask[campaign_index, SECOND_SOURCE_AD_LINES] = True
            sources = (
                (exports.render_google_report, campaign_mask & ~second_source_mask, day),
                (exports.render_microsoft_report, second_source_mask, day - delay_days),
            )
            for render_report, mask, export_day in sources:
                if rows := self._build_rows(mask, export_day, MULTI_SOURCE_EXPORT_WINDOW_DAYS):
                    yield PlatformExport(
                        render_report(rows), exports.format_account_name(campaign_index)
                    )

    def _build_rows(self, mask: BoolArray, export_day: int, window_days: int) -> list[ExportRow]:
        """Return the nonzero rows of the ad lines in `mask` (M, K), as known on `export_day`."""
        campaign_indices, ad_line_indices = (indices.tolist() for indices in mask.nonzero())
        attribute_values = [
            [
                VALUES_BY_ATTRIBUTE[name][self._auction.attribute_codes[name][index]]
                for name in EXPORTED_ATTRIBUTES
            ]
            for index in zip(campaign_indices, ad_line_indices, strict=True)
        ]
        rows = []
        for day in range(max(export_day - window_days + 1, 0), export_day + 1):
            day_fraction = (
                self._timeline.exported_day_fraction[day, campaign_indices]
                if day == export_day
                else 1.0
            )
            spend = (self.spend[day][mask] * day_fraction).tolist()
            counts = np.array(
                [self.clicks[day][mask], self._count_reported_conversions(day, export_day)[mask]]
            )
            clicks, conversions = np.rint(counts * day_fraction).astype(int).tolist()
            date = self._start_date + dt.timedelta(day)
            columns = (
                campaign_indices,
                ad_line_indices,
                attribute_values,
                spend,
                clicks,
                conversions,
            )
            rows += [ExportRow(date, *cells) for cells in zip(*columns, strict=True)]
        return [row for row in rows if row.spend or row.clicks or row.conversions]

    def _count_reported_conversions(self, day: int, export_day: int) -> IntArray:
        """Return the conversions (M, K) that an export on `export_day` attributes to `day`."""
        if self._scenario.delay_attribution != "purchase":
            return self.conversions[day, ..., : export_day - day + 1].sum(axis=2)
        delays = np.arange(min(day, MAX_DELAY_DAYS) + 1)
        return self.conversions[day - delays, :, :, delays].sum(axis=0)
