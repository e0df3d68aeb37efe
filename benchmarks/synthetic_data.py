"""Synthetic accounts of any size, as parsed reports, CSV files and JSON batches."""

import datetime as dt
from dataclasses import replace

import numpy as np
import orjson

from app.domain.observations import ObservationBatch
from app.domain.origin import Origin
from app.ingest.options import ReadOptions
from app.ingest.report import Reading, Report, ReportAdLine, ReportCampaign
from app.services.context import open_service_context
from app.services.observations.report_import import import_report

YESTERDAY = dt.datetime.now(dt.UTC).date() - dt.timedelta(days=1)
CONVERSION_RATE = 0.04  # per click
MEAN_DELAY_DAYS = 4
CONVERSION_READ_OPTIONS = ReadOptions(objective="conversions")
CARDINALITY_BY_ATTRIBUTE = {"channel": 5, "audience": 8, "supply": 3}


def generate_report(
    prefix: str, campaign_count: int, ad_lines_per_campaign: int, day_count: int, seed: int = 0
) -> Report:
    """Return a random report of clicks over the `day_count` days up to yesterday.

    Campaigns are named `prefix` plus their index, and ad lines "line-" plus their index.
    """
    rng, ad_line_count = np.random.default_rng(seed), campaign_count * ad_lines_per_campaign
    codes = {
        name: rng.integers(cardinality, size=ad_line_count)
        for name, cardinality in CARDINALITY_BY_ATTRIBUTE.items()
    }
    attribute_effects = sum(0.3 * np.sin(code) for code in codes.values())
    log_level = attribute_effects + rng.normal(0, 0.4, ad_line_count)
    median_budget = rng.lognormal(3.5, 0.6, (ad_line_count, 1))
    budget = (median_budget * rng.lognormal(0, 0.15, (ad_line_count, day_count))).round(2)
    spend = (budget * rng.uniform(0.8, 1.05, budget.shape)).round(2)
    reward_multiplier = np.exp(log_level[:, None] + rng.normal(0, 0.2, spend.shape))
    observations = ObservationBatch.from_columns(
        ad_line_key=np.arange(ad_line_count).repeat(day_count),
        date_ordinal=np.tile(YESTERDAY.toordinal() - np.arange(day_count)[::-1], ad_line_count),
        reward=rng.poisson(3 * spend**0.7 * reward_multiplier).ravel().astype(float),
        spend=spend.ravel(),
        budget=budget.ravel(),
    )

    def build_ad_line(key: int) -> ReportAdLine:
        attributes = {name: f"v{code[key]}" for name, code in codes.items()}
        return ReportAdLine(key, Origin(names=(f"line-{key % ad_lines_per_campaign}",)), attributes)

    campaigns = [
        ReportCampaign(
            "own",
            None,
            (f"{prefix}{campaign_index}",),
            ("USD",),
            [
                build_ad_line(campaign_index * ad_lines_per_campaign + ad_line_index)
                for ad_line_index in range(ad_lines_per_campaign)
            ],
        )
        for campaign_index in range(campaign_count)
    ]
    first_date = YESTERDAY - dt.timedelta(day_count - 1)
    summary = Reading("", 1, {}, [], "", ".", first_date, YESTERDAY, len(observations), 0, {}, [])
    return Report(campaigns, observations, summary)


def simulate_conversion_export(report: Report, day_count: int, days_ago: int = 0) -> Report:
    """Return a report of delayed conversions, sampled from the clicks in `report`.

    It covers the `day_count` days that end `days_ago` days before yesterday, and includes only the
    conversions that had occurred by then.
    """
    observations, rng = report.observations, np.random.default_rng(0)
    final_counts = rng.binomial(observations.reward.astype(int), CONVERSION_RATE)
    last_date = YESTERDAY - dt.timedelta(days_ago)
    age = last_date.toordinal() - observations.date_ordinal
    maturity_ratio = 1 - np.exp(-(np.maximum(age, 0) + 1) / MEAN_DELAY_DAYS)
    reported_counts = np.floor(final_counts * maturity_ratio + rng.random(len(final_counts)))
    conversions = replace(observations, reward=reported_counts, clicks=observations.reward)
    summary = replace(
        report.read_summary, first_date=last_date - dt.timedelta(day_count - 1), last_date=last_date
    )
    return Report(report.campaigns, conversions[(age >= 0) & (age < day_count)], summary)


def load_into_database(database_url: str, report: Report) -> None:
    """Import `report` in this process, without parsing a file."""
    options = CONVERSION_READ_OPTIONS if _has_conversions(report) else ReadOptions()
    with open_service_context(database_url) as service_context:
        import_report(service_context, report, options, dry_run=False)


def to_rows(report: Report) -> list[tuple[str, str, str, float, float]]:
    """Return a (date, campaign id, ad line id, spend, reward) tuple for each observation."""
    ids_by_key = [
        (campaign.label, ad_line.label)
        for campaign in report.campaigns
        for ad_line in campaign.ad_lines
    ]
    batch = report.observations
    date_by_ordinal = {
        ordinal: dt.date.fromordinal(ordinal).isoformat()
        for ordinal in np.unique(batch.date_ordinal).tolist()
    }
    columns = (
        column.tolist()
        for column in (batch.date_ordinal, batch.ad_line_key, batch.spend, batch.reward)
    )
    return [
        (date_by_ordinal[ordinal], *ids_by_key[key], spend, reward)
        for ordinal, key, spend, reward in zip(*columns, strict=True)
    ]


def to_json_batch(report: Report) -> bytes:
    """Return the observations of `report` as a request body for `POST /v1/rewards`."""
    field_names = ("date", "campaign_id", "ad_line_id", "spend", "reward")
    rows = [dict(zip(field_names, row, strict=True)) for row in to_rows(report)]
    return orjson.dumps({"observations": rows})


def to_csv(report: Report) -> bytes:
    """Return `report` as an importable CSV file, without budgets or attributes."""
    rows = ["{},{},{},{},{:.0f}".format(*row) for row in to_rows(report)]
    header = "date,campaign,ad_line,spend,clicks"
    if _has_conversions(report):
        header = "date,campaign,ad_line,spend,conversions,clicks"
        rows = list(map("{},{:.0f}".format, rows, report.observations.clicks.tolist()))
    return "\n".join([header, *rows, ""]).encode()


def _has_conversions(report: Report) -> bool:
    """Return whether the reward is conversions, in which case clicks have their own column."""
    return not np.isnan(report.observations.clicks).all()
