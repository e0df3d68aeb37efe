"""Builders of small platform reports in which every ad line has the same daily spend."""

from tests.support import format_day, to_csv

HEADER_BY_PLATFORM = {
    "google": "Day,Account,Campaign,Campaign ID,Campaign status,Currency code,Cost,Clicks",
    "microsoft": "TimePeriod,AccountId,CampaignName,CampaignId,Status,CurrencyCode,Spend,Clicks",
    "meta": "Day,Campaign name,Ad set name,Ad set ID,Ad set delivery,Currency,Amount spent,Clicks",
    "amazon": "Date,Portfolio name,Campaign Name,Campaign ID,Status,Currency,Spend,Clicks",
    "tiktok": "By Day,Campaign name,Ad group name,Ad group ID,Primary status,Currency,Cost,Clicks",
}
BASE_ID_BY_PLATFORM = {
    platform: 10**17 * (index + 1) for index, platform in enumerate(HEADER_BY_PLATFORM)
}


def make_platform_id(platform, ad_line_index):
    return str(BASE_ID_BY_PLATFORM[platform] + ad_line_index + 1)


def make_platform_report(
    platform, click_rates, days=range(14), *, parent_label="444555", currency="USD", **options
):
    """Return a CSV report. `click_rates` maps each ad line's name to its clicks per unit of spend.

    `options` are `spend` (per ad line and day), `paused_names` (ad lines that are paused and spend
    nothing) and `omitted_columns`.
    """
    active_spend = options.get("spend", 100)
    paused_names = options.get("paused_names", ())
    omitted_columns = options.get("omitted_columns", ())
    header = HEADER_BY_PLATFORM[platform].split(",")
    rows = [header]
    for day in days:
        for index, (name, click_rate) in enumerate(click_rates.items()):
            status, spend = ("Paused", 0) if name in paused_names else ("Active", active_spend)
            clicks = round(click_rate * spend) + (day % 3) * (spend > 0)
            metadata = (parent_label, name, make_platform_id(platform, index), status, currency)
            rows.append((format_day(day), *metadata, spend, clicks))
    column_indices = [index for index, name in enumerate(header) if name not in omitted_columns]
    return to_csv([row[index] for index in column_indices] for row in rows)
