"""Helpers that build and parse small report files."""

import datetime as dt
import io

import numpy as np
import openpyxl

from app.ingest.options import ReadOptions
from app.ingest.reader import read_report
from tests.support import format_day


def parse_report(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return read_report(data, ReadOptions(**options))


def to_metrics_table(report):
    """Return `{(campaign name, ad line name, date): (spend, reward)}`."""
    names_by_key = {
        ad_line.key: (campaign.name, ad_line.name)
        for campaign in report.campaigns
        for ad_line in campaign.ad_lines
    }
    batch = report.observations
    rows = zip(batch.ad_line_key, batch.date_ordinal, batch.spend, batch.reward, strict=True)
    return {
        (*names_by_key[key], dt.date.fromordinal(date_ordinal)): (spend, reward)
        for key, date_ordinal, spend, reward in rows
    }


def sum_spend_by_label(report):
    totals = np.bincount(report.observations.ad_line_key, report.observations.spend).round(2)
    return {ad_line.label: totals[ad_line.key] for ad_line in report.ad_lines}


def make_workbook(rows):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    workbook.save(buffer)
    return buffer.getvalue()


def generate_metrics(seed, day_index):
    """Return reproducible `(spend, clicks)` for one day. Mean spend is `20 + 7 * seed`."""
    rng = np.random.default_rng([seed, day_index])
    spend = round(rng.uniform(0.8, 1.2) * (20 + 7 * seed), 2)
    return spend, int(rng.poisson(2 * spend))


def make_export(header, seeds_by_cells, days, spend_scale=1, click_scale=1):
    """Return CSV text with a `date,cells,spend,clicks` row for each day and ad line.

    `seeds_by_cells` maps an ad line's comma-separated cells to its seed for `generate_metrics`.
    A tuple of seeds gives the sum of their metrics.
    """
    rows = [header]
    for day_index in days:
        for cells, seeds in seeds_by_cells.items():
            metrics = [generate_metrics(seed, day_index) for seed in np.ravel(seeds)]
            spend, clicks = np.sum(metrics, axis=0) * (spend_scale, click_scale)
            rows.append(f"{format_day(day_index)},{cells},{spend:.2f},{clicks:.0f}")
    return "\n".join(rows)
