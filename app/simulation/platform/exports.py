"""Daily CSV reports in the formats of Google Ads, Microsoft Advertising and Meta.

A simulated campaign appears as an account in Google Ads and Microsoft Advertising, and as a
campaign in Meta. Reports omit days without activity, and have no budget column.
"""

import csv
import datetime as dt
import io
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

FIRST_PLATFORM_ID = 20_000_000_000
IDS_PER_ACCOUNT = 10_000


class PlatformExport(NamedTuple):
    """The contents of an export file, and the campaign to import it into."""

    data: bytes
    campaign_id: str | None = None  # `ReadOptions.campaign`, if a campaign has several sources


class ExportRow(NamedTuple):
    """One ad line's metrics for one date."""

    date: dt.date
    campaign_index: int
    ad_line_index: int
    attribute_values: Sequence[str]  # channel, supply and audience
    spend: float
    clicks: int
    conversions: int


def format_account_name(campaign_index: int) -> str:
    """Return the name of the platform account that represents the campaign."""
    return f"shop-{campaign_index:05}"


def encode_platform_id(campaign_index: int, ad_line_index: int) -> str:
    """Return the numeric id of an ad line on the platform."""
    return str(FIRST_PLATFORM_ID + campaign_index * IDS_PER_ACCOUNT + ad_line_index)


def decode_platform_id(platform_id: str) -> tuple[int, int]:
    """Return the campaign index and ad line index that `platform_id` encodes."""
    return divmod(int(platform_id) - FIRST_PLATFORM_ID, IDS_PER_ACCOUNT)


def render_google_report(rows: Sequence[ExportRow]) -> bytes:
    """Return a Google Ads campaign report with a total row. `rows` must be in date order."""
    first_date, last_date = rows[0].date, rows[-1].date
    header = (
        "Day", "Account", "Campaign", "Campaign ID", "Campaign type", "Bid strategy", "Labels",
        "Currency code", "Cost", "Clicks", "Conversions",
    )  # fmt: skip
    data_rows = [
        (
            *_format_dimension_cells(row),
            "USD",
            *_format_metric_cells(row.spend, row.clicks, row.conversions),
        )
        for row in rows
    ]
    metric_sums = (sum(column) for column in zip(*(row[-3:] for row in rows), strict=True))
    total_row = ("Total: Account", *["--"] * 6, "USD", *_format_metric_cells(*metric_sums))
    title_rows = [("Campaign report",), (f"{first_date:%B %d, %Y} - {last_date:%B %d, %Y}",)]
    return _render_csv([*title_rows, header, *data_rows, total_row], csv.QUOTE_MINIMAL).encode()


def render_microsoft_report(rows: Sequence[ExportRow]) -> bytes:
    """Return a Microsoft Advertising campaign report, with its title and copyright rows."""
    header = (
        "TimePeriod", "AccountName", "CampaignName", "CampaignId", "Campaign type", "Bid strategy",
        "Labels", "CurrencyCode", "Spend", "Clicks", "ConversionsQualified",
    )  # fmt: skip
    data_rows = [
        (*_format_dimension_cells(row), "USD", f"{row.spend:.2f}", row.clicks, row.conversions)
        for row in rows
    ]
    title_rows = [("Report Name: Campaign performance",), ("Report Aggregation: Daily",), ()]
    footer_rows = [(), ("©2026 Microsoft Corporation. All rights reserved. ",)]
    text = _render_csv([*title_rows, header, *data_rows, *footer_rows], csv.QUOTE_ALL)
    return text.encode("utf-8-sig")


def render_meta_report(rows: Sequence[ExportRow]) -> bytes:
    """Return a Meta ad set report, in which zero purchases are an empty cell."""
    header = (
        "Day", "Campaign name", "Ad set name", "Ad set ID", "Objective", "Bid strategy", "Audience",
        "Amount spent (USD)", "Link clicks", "Purchases",
    )  # fmt: skip
    data_rows = [
        (*_format_dimension_cells(row), f"{row.spend:.2f}", row.clicks, row.conversions or "")
        for row in rows
    ]
    return _render_csv([header, *data_rows], csv.QUOTE_MINIMAL).encode()


def _format_dimension_cells(row: ExportRow) -> tuple[object, ...]:
    channel, _, audience = row.attribute_values
    name = f"{channel.capitalize()} {row.ad_line_index + 1}, {audience}"
    return (
        row.date,
        format_account_name(row.campaign_index),
        name,
        encode_platform_id(row.campaign_index, row.ad_line_index),
        *row.attribute_values,
    )


def _format_metric_cells(spend: float, clicks: int, conversions: int) -> tuple[str, ...]:
    return f"{spend:,.2f}", f"{clicks:,}", f"{conversions:,.2f}"


def _render_csv(rows: Iterable[Sequence[object]], quoting: Literal[0, 1]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=quoting).writerows(rows)
    return buffer.getvalue()
