"""A synthetic account of 250 ad lines in Indonesian rupiah, in Google's and Meta's formats."""

import datetime as dt

import numpy as np

from tests.support import to_csv

GOOGLE_AD_LINE_COUNT, META_AD_LINE_COUNT, DAY_COUNT = 200, 50, 30
NAME_PREFIXES = (
    "Sepatu lari",
    "Tas kulit wanita",
    "Promo_Ramadan_Jabodetabek_Remarketing_Semua_Pengunjung",
)
GOOGLE_HEADER = ("Day", "Campaign", "Campaign ID", "Currency code", "Cost", "Clicks", "Conversions")
META_HEADER = (
    "Day", "Campaign name", "Ad set name", "Ad set ID", "Amount spent (IDR)", "Link clicks",
    "Purchases",
)  # fmt: skip


def make_ad_line_name(index):
    """Return the name of the ad line at `index`. Ad lines 0 and 1 have the same name."""
    return "Brand" if index < 2 else f"{NAME_PREFIXES[index % len(NAME_PREFIXES)]} {index}"


def make_platform_id(index):
    """Return the platform's id for the ad line at `index`."""
    return str(20_000_000_000 + index)


def make_reports(last_date):
    """Return a Google and a Meta CSV report for the `DAY_COUNT` days that end on `last_date`.

    Ad line 5 has no rows for the last 7 days, so it gets an alert.
    """
    rng = np.random.default_rng(0)
    google_rows, meta_rows = [GOOGLE_HEADER], [META_HEADER]
    for index in range(GOOGLE_AD_LINE_COUNT + META_AD_LINE_COUNT):
        median_spend, cost_per_conversion = rng.lognormal(17, 1.2), rng.lognormal(14, 0.5)
        for age_days in range(7 * (index == 5), DAY_COUNT):
            date = last_date - dt.timedelta(age_days)
            spend = round(median_spend * rng.lognormal(0, 0.1))
            name_and_id = (make_ad_line_name(index), make_platform_id(index))
            clicks = rng.poisson(30 * spend / cost_per_conversion)
            conversions = rng.poisson(spend / cost_per_conversion)
            if index < GOOGLE_AD_LINE_COUNT:
                google_rows.append((date, *name_and_id, "IDR", spend, clicks, conversions))
            else:
                meta_rows.append((date, "Toko", *name_and_id, spend, clicks, conversions))
    return to_csv(google_rows), to_csv(meta_rows)


def make_meta_export():
    """Return a Meta bulk export, as CSV, that omits the last ad line."""
    header = ("Ad Set ID", "Ad Set Name", "Ad Set Run Status", "Ad Set Daily Budget")
    indices = range(GOOGLE_AD_LINE_COUNT, GOOGLE_AD_LINE_COUNT + META_AD_LINE_COUNT - 1)
    rows = [
        (f"c:{make_platform_id(index)}", make_ad_line_name(index), "ACTIVE", 50_000)
        for index in indices
    ]
    return to_csv([header, *rows])
