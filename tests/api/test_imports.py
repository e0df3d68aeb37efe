"""Import of sample exports and small reports, over HTTP and from the command line."""

import datetime as dt
import json
from decimal import Decimal

import pytest

from tests.support import (
    EXPORTS_DIRECTORY,
    assert_problem,
    assert_success,
    format_day,
    get_budgets,
    get_previous_budgets,
    run_command,
    sum_with_unallocated,
)

EXPECTED_BY_FILENAME = json.loads((EXPORTS_DIRECTORY / "expected.json").read_text())
TOTAL_FIELDS = ("campaigns", "ad_lines", "observations", "spend", "reward")


@pytest.fixture
def api(module_api, database_url):
    return module_api


def upload_sample(api, filename, **extra_options):
    """Upload a sample export with the options that expected.json lists for it."""
    options = EXPECTED_BY_FILENAME[filename].get("options", {})
    report = (EXPORTS_DIRECTORY / filename).read_bytes()
    return api.upload_report(report, **options, **extra_options)


def list_campaigns(api):
    return assert_success(api.get("/v1/campaigns"))["items"]


def fetch_only_campaign(api):
    [campaign] = list_campaigns(api)
    return campaign


def fetch_next_day_allocation(api, import_summary):
    date = dt.date.fromisoformat(import_summary["read_as"]["last_date"]) + dt.timedelta(1)
    campaign_id = fetch_only_campaign(api)["id"]
    return assert_success(api.get(f"/v1/campaigns/{campaign_id}/allocation?date={date}"))


def test_expected_json_lists_every_sample_export():
    assert {path.name for path in EXPORTS_DIRECTORY.glob("*.csv")} == set(EXPECTED_BY_FILENAME)


@pytest.mark.parametrize("filename", EXPECTED_BY_FILENAME)
def test_sample_export_is_imported_idempotently_or_rejected(api, filename):
    expected = EXPECTED_BY_FILENAME[filename]
    if "refused" in expected:
        assert expected["refused"] in assert_problem(upload_sample(api, filename))
        assert list_campaigns(api) == []
        return
    first_summary = assert_success(upload_sample(api, filename))
    second_summary = assert_success(upload_sample(api, filename))
    for field in set(TOTAL_FIELDS) & set(expected):
        assert first_summary[field] == second_summary[field] == expected[field], field
    assert first_summary["created"] == second_summary["unchanged"] == first_summary["observations"]

    campaigns = list_campaigns(api)
    observations = [row for campaign in campaigns for row in api.list_observations(campaign["id"])]
    assert sum(row["spend"] for row in observations) == pytest.approx(expected["spend"])
    assert sum(len(campaign["ad_lines"]) for campaign in campaigns) == expected["ad_lines"]
    for campaign in campaigns:
        allocation = api.get_allocation(800, campaign["id"])
        assert sum_with_unallocated(allocation) == Decimal(str(campaign["daily_budget"]))
        for ad_line in campaign["ad_lines"]:
            path = f"/v1/campaigns/{campaign['id']}/ad-lines/{ad_line['id']}"
            assert assert_success(api.put(path, json=ad_line)) == ad_line


@pytest.mark.parametrize(
    "filename", ["google_excel.csv", "meta_budget_kinds.csv", "refuse_bad_cell.csv"]
)
def test_import_command_output_matches_http_response(api, database_url, filename):
    expected = EXPECTED_BY_FILENAME[filename]
    options = expected.get("options", {})
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    dry_run_response = upload_sample(api, filename, dry_run=True)
    process = run_command(
        "import", EXPORTS_DIRECTORY / filename, "--json", *flags, DATABASE_URL=database_url
    )
    if "refused" in expected:
        detail = assert_problem(dry_run_response)
        assert expected["refused"] in detail
        assert process.returncode == 1
        assert detail in process.stderr
    else:
        assert json.loads(process.stdout) == assert_success(dry_run_response) | {"dry_run": False}


@pytest.mark.parametrize(
    ("filename", "expected_name"),
    [
        ("utf8_euro.csv", "€5 off"),
        ("utf8_trademark.csv", "Kites™"),
        ("cp1252.csv", "Niños"),
        ("shift_jis.csv", "夏のセール"),
        ("cp1251.csv", "Летняя распродажа"),
        ("wide_channels.csv", "google_shopping"),
        ("amazon_one_group_each.csv", "Kites"),
        ("meta_budget_kinds.csv", "Kites"),
    ],
)
def test_import_reads_ad_line_names(api, filename, expected_name):
    assert_success(upload_sample(api, filename))
    assert expected_name in [ad_line["name"] for ad_line in fetch_only_campaign(api)["ad_lines"]]


@pytest.mark.parametrize(
    ("filename", "expected_currency"),
    [
        ("apple_search_ads.csv", "EUR"),
        ("google_ja.csv", "JPY"),
        ("google_pt_word_dates.csv", "BRL"),
        ("wide_channels.csv", "GBP"),
        ("dong.csv", "VND"),
    ],
)
def test_import_detects_currency(api, filename, expected_currency):
    assert_success(upload_sample(api, filename))
    assert fetch_only_campaign(api)["currency"] == expected_currency


def test_ad_line_paused_on_platform_gets_no_budget(api):
    summary = assert_success(upload_sample(api, "paused_status.csv"))
    allocation = fetch_next_day_allocation(api, summary)
    assert allocation["daily_budget"] == pytest.approx(50, rel=0.05)
    kites, *_ = allocation["ad_lines"]
    assert (kites["id"], kites["budget"], kites["limited_by"]) == ("Kites", 0, "paused")
    assert kites["reason"] == "Paused on its platform."
    kites, *_ = fetch_only_campaign(api)["ad_lines"]
    assert (kites["paused"], kites["platform_status"]) == (False, "paused")


def test_ad_line_that_stopped_spending_gets_no_budget_and_alert(api):
    summary = assert_success(upload_sample(api, "stopped_line.csv"))
    allocation = fetch_next_day_allocation(api, summary)
    assert get_budgets(allocation)["Kites"] == 0
    assert allocation["ad_lines"][0]["limited_by"] == "stopped"
    [alert] = allocation["alerts"]
    assert (alert["kind"], alert["ad_line_id"]) == ("stopped", "Kites")
    assert "since 2026-03-13" in alert["text"]


def test_partial_last_day_sets_neither_daily_nor_previous_budgets(api):
    summary = assert_success(upload_sample(api, "partial_last_day.csv"))
    allocation = fetch_next_day_allocation(api, summary)
    assert allocation["daily_budget"] == pytest.approx(90, rel=0.05)
    assert list(get_previous_budgets(allocation).values()) == pytest.approx([40, 30, 20], rel=0.15)
    assert get_budgets(allocation)["Kites"] >= 40


def test_lifetime_budget_is_not_stored_as_daily_budget(api):
    report = (EXPORTS_DIRECTORY / "meta_budget_kinds.csv").read_bytes()
    assert_success(api.upload_report(report, campaign="c", budget_column="Ad set budget"))
    assert {(row["ad_line_id"], row["budget"]) for row in api.list_observations()} == {
        ("Kites", None),
        ("Exact", 30),
        ("Broad", None),
    }


def test_negative_reward_is_accepted_for_revenue_but_not_clicks(api):
    observation = {"ad_line_id": "a", "date": format_day(0), "reward": -5, "spend": 1}
    assert_success(api.create_campaign(objective="revenue"))
    assert_success(api.post_observations(observation))
    assert_success(api.create_campaign(id="clicks"))
    response = api.post_observations(observation, campaign_id="clicks")
    assert "clicks cannot be negative" in assert_problem(response)


def test_timezone_option_applies_only_to_new_campaigns(api):
    report = f"date,ad_line,spend,clicks\n{format_day(0)},a,1,1"
    assert "IANA" in assert_problem(api.upload_report(report, timezone="Berlin"))
    assert_success(api.upload_report(report, timezone="Europe/Berlin"))
    [note] = assert_success(api.upload_report(report, timezone="Asia/Tokyo"))["notes"]
    assert fetch_only_campaign(api)["timezone"] == "Europe/Berlin"
    assert "keeps its time zone" in note


def test_import_rejects_two_files_in_one_request(api):
    file = ("file", ("report.csv", f"date,ad_line,spend,clicks\n{format_day(0)},a,1,1"))
    assert "one file" in assert_problem(api.post("/v1/imports", files=[file, file]))


def test_new_campaign_uses_recent_spend_and_pauses_inactive_ad_lines(api):
    active_rows = [
        f"{format_day(day)},c,live,Video,{10 if day < 30 else 20},5" for day in range(40)
    ]
    inactive_row = f"{format_day(0)},c,old,Audio,0,1"
    report = "\n".join(["date,campaign,ad_line,Channel,spend,clicks", *active_rows, inactive_row])
    dry_run_summary = assert_success(api.upload_report(report, dry_run=True))
    assert "no campaign 'c'" in assert_problem(api.get("/v1/campaigns/c"), 404)
    assert assert_success(api.upload_report(report)) == dry_run_summary | {"dry_run": False}
    assert dry_run_summary["paused_ad_lines"] == [{"campaign_id": "c", "ad_line_id": "old"}]
    campaign = assert_success(api.get("/v1/campaigns/c"))
    assert campaign["daily_budget"] == dry_run_summary["new_campaigns"][0]["daily_budget"] == 20
    assert campaign["ad_lines"][0]["attributes"] == {"channel": "Video"}


def test_import_rejects_wrong_currency_wrong_objective_and_future_date(api):
    assert_success(api.create_campaign([{"id": "v", "name": "Video"}], name="Sale", currency="EUR"))
    header = "date,campaign,ad_line,spend,clicks,conversions\n"
    valid_report = f"{header}{format_day(0)},Sale,Video,5,1,1"
    usd_report = f"{header}{format_day(0)},New,x,$1,1,1\n{format_day(0)},Sale,Video,$5,1,1"
    future_report = f"{header}2099-01-01,New,Video,5,1,1"

    assert "campaign 'c' is in EUR" in assert_problem(api.upload_report(usd_report))
    response = api.upload_report(valid_report, objective="conversions")
    assert "objective clicks, not conversions" in assert_problem(response)
    assert "2099-01-01, in the future" in assert_problem(api.upload_report(future_report))

    assert_success(api.upload_report(valid_report))
    assert [campaign["id"] for campaign in list_campaigns(api)] == ["c"]
    assert [observation["ad_line_id"] for observation in api.list_observations()] == ["v"]
