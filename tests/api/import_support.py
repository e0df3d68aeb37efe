"""Report headers, ad lines and helpers for tests that import several reports in sequence."""

from tests.ingest.report_files import generate_metrics
from tests.support import assert_problem, assert_success

GOOGLE_HEADER = "Day,Campaign,Cost,Clicks"
GOOGLE_ID_HEADER = "Day,Campaign,Campaign ID,Cost,Clicks"
MICROSOFT_HEADER = "TimePeriod,CampaignName,Spend,Clicks"
META_HEADER = "Day,Campaign name,Ad set name,Amount spent (USD),Link clicks"

# Each maps an ad line's cells to the seed of its metrics: an equal seed means equal observations.
AD_LINES = {"Kites": 1, "Mugs": 2}
OTHER_ACCOUNT_AD_LINES = {"Kites": 11, "Mugs": 12}

FIRST_DAYS = range(10)
OVERLAPPING_DAYS = range(5, 15)
DISJOINT_DAYS = range(10, 15)


def import_report(api, report, **options):
    return assert_success(api.upload_report(report, **options))


def assert_import_rejected(api, report, **options):
    """Assert that importing `report` fails and changes nothing, and return the error detail."""
    state_before = fetch_stored_spend(api), assert_success(api.get("/v1/campaigns"))
    detail = assert_problem(api.upload_report(report, **options))
    assert (fetch_stored_spend(api), assert_success(api.get("/v1/campaigns"))) == state_before
    return detail


def fetch_stored_spend(api):
    """Return each ad line's total stored spend, by (campaign id, ad line id)."""
    spend_by_id = {}
    for campaign in assert_success(api.get("/v1/campaigns"))["items"]:
        spend_by_id |= {(campaign["id"], ad_line["id"]): 0 for ad_line in campaign["ad_lines"]}
        for observation in api.list_observations(campaign["id"]):
            spend_by_id[campaign["id"], observation["ad_line_id"]] += observation["spend"]
    return {ids: round(spend, 2) for ids, spend in spend_by_id.items()}


def fetch_ad_lines_by_id(api, campaign_id="account"):
    campaign = assert_success(api.get(f"/v1/campaigns/{campaign_id}"))
    return {ad_line["id"]: ad_line for ad_line in campaign["ad_lines"]}


def sum_spend(seed, days):
    """Return the total spend that `make_export` generates for `seed` over `days`."""
    return round(sum(generate_metrics(seed, day)[0] for day in days), 2)
