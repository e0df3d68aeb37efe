"""Bulk upload files for Google Ads and Microsoft, and the platforms' minimum budgets."""

from urllib.parse import unquote

import pytest

from tests.api.import_support import import_report
from tests.api.platform_reports import make_platform_id, make_platform_report
from tests.support import (
    EXPORTS_DIRECTORY,
    assert_problem,
    assert_success,
    format_day,
    get_budgets,
    parse_csv,
    run_command,
)

CAMPAIGN_PATH = "/v1/campaigns/c"
CLICK_RATES = {"Brand": 5, "Generic": 2, "Rivals": 0.5}
# Names that formula escaping, whitespace folding or Unicode normalization would change.
SPECIAL_NAME_RATES = {'=1+1, "all"': 5, "Two  spaces": 2, "春\u3000セール": 0.5, "Cafe\u0301": 1}
STATUS_COLUMN_BY_PLATFORM = {"google": "Campaign status", "microsoft": "Status"}
ID_COLUMN_BY_PLATFORM = {"google": "Campaign ID", "microsoft": "Id"}


def request_file(api, file_format, day=14, path=f"{CAMPAIGN_PATH}/allocation", **query):
    return api.get(path, params={"date": format_day(day), "format": file_format} | query)


def fetch_rows(api, file_format, *arguments, **query):
    """Return the file's data rows, without Microsoft's format version row."""
    response = request_file(api, file_format, *arguments, **query)
    assert response.is_success, response.text
    return [row for row in parse_csv(response.content) if row.get("Type") != "Format Version"]


def fetch_google_edits(api, day):
    """Return the (budget, status) cells of the Google Ads file, by campaign name."""
    rows = fetch_rows(api, "google", day)
    return {row["Campaign"]: (row["Budget"], row["Campaign status"]) for row in rows}


def fetch_ad_line_values(api, field):
    return [ad_line[field] for ad_line in assert_success(api.get(CAMPAIGN_PATH))["ad_lines"]]


def make_ad_line_path(platform, ad_line_index):
    return f"{CAMPAIGN_PATH}/ad-lines/{make_platform_id(platform, ad_line_index)}"


def patch_ad_line(api, platform, ad_line_index, **settings):
    assert_success(api.patch(make_ad_line_path(platform, ad_line_index), json=settings))


def test_applied_bulk_uploads_reproduce_allocation(api):
    # `len(platform)` varies the click rates and spend between platforms.
    for platform in ("google", "microsoft", "meta"):
        click_rates = {name: rate * len(platform) for name, rate in CLICK_RATES.items()}
        report = make_platform_report(platform, click_rates, spend=100 + len(platform))
        import_report(api, report, campaign="c")
    patch_ad_line(api, "google", 1, paused=True)
    # This ad line is fixed at its current budget, so Microsoft's file has no row for it.
    patch_ad_line(api, "microsoft", 1, min_budget=109, max_budget=109)
    budgets = get_budgets(api.get_allocation(14))
    for platform in ("google", "microsoft"):
        ad_line_ids = [make_platform_id(platform, index) for index in range(3)]
        applied_budgets = dict.fromkeys(ad_line_ids, 100 + len(platform))
        for row in fetch_rows(api, platform):
            ad_line_id = row[ID_COLUMN_BY_PLATFORM[platform]]
            is_paused = row[STATUS_COLUMN_BY_PLATFORM[platform]] == "Paused"
            budget = 0 if is_paused else float(row["Budget"])
            assert applied_budgets[ad_line_id] != budget
            assert (row["Budget"] == "") == (budget == 0)
            applied_budgets[ad_line_id] = budget
        assert applied_budgets == {ad_line_id: budgets[ad_line_id] for ad_line_id in ad_line_ids}
        assert fetch_rows(api, platform, path="/v1/allocations") == fetch_rows(api, platform)
    assert len(fetch_rows(api, "microsoft")) == 2


def test_bulk_uploads_use_platform_layouts(api):
    import_report(api, make_platform_report("microsoft", {"Brand search": 1}), campaign="c")
    report = make_platform_report("google", {"A": 1}, omitted_columns=["Campaign ID"], spend=50)
    import_report(api, report, campaign="g")
    assert_success(api.patch(CAMPAIGN_PATH, json={"daily_budget": 120.5}))
    assert_success(api.patch("/v1/campaigns/g", json={"daily_budget": 60}))
    assert request_file(api, "microsoft").content.decode("utf-8-sig").splitlines() == [
        "Type,Id,Parent Id,Campaign,Budget,Status,Name",
        "Format Version,,,,,,6.0",
        f"Campaign,{make_platform_id('microsoft', 0)},444555,Brand search,120.50,,",
    ]
    response = request_file(api, "google", path="/v1/allocations")
    assert response.content.decode("utf-8-sig") == "Campaign,Budget,Campaign status\r\nA,60.00,\r\n"
    assert response.headers["content-disposition"] == 'attachment; filename="google-budgets.csv"'
    assert request_file(api, "csv").headers["content-disposition"].endswith('"allocations.csv"')
    assert fetch_rows(api, "google") == []


def test_bulk_upload_uses_exact_current_platform_names(api):
    import_report(api, make_platform_report("google", SPECIAL_NAME_RATES), campaign="c")
    patch_ad_line(api, "google", 0, name="What we call it")
    assert_success(api.patch(CAMPAIGN_PATH, json={"daily_budget": 4000}))
    assert fetch_google_edits(api, 14).keys() == SPECIAL_NAME_RATES.keys()
    renamed_rates = dict(zip("ABCD", SPECIAL_NAME_RATES.values(), strict=True))
    import_report(api, make_platform_report("google", renamed_rates, range(10, 15)), campaign="c")
    assert fetch_google_edits(api, 15).keys() == renamed_rates.keys()


def test_bulk_upload_includes_only_known_platform_campaigns(api):
    ad_lines = [
        {"id": "12345678901", "name": "Brand", "attributes": {"platform": "Google Ads"}},
        {"id": "search", "name": "Google", "attributes": {"platform": "google"}},
        {"id": "98765432109", "name": "Elsewhere"},
    ]
    assert_success(api.create_campaign(ad_lines))
    response = request_file(api, "google")
    rows = parse_csv(response.content)
    assert [(row["Campaign"], row["Campaign ID"]) for row in rows] == [("Brand", "12345678901")]
    assert unquote(response.headers["x-lines-left-out"]) == "Google (search)"


@pytest.mark.parametrize(
    ("platform", "report", "options", "cause"),
    [
        (
            "microsoft",
            make_platform_report("microsoft", CLICK_RATES, omitted_columns=["CampaignId"]),
            {},
            "Its id is not known. Import a report that has the column Campaign ID",
        ),
        (
            "google",
            (EXPORTS_DIRECTORY / "google.csv").read_bytes(),
            {"ad_line_column": "Ad group"},
            "not known to be a campaign",
        ),
        (
            "google",
            make_platform_report("google", CLICK_RATES).replace(b"Campaign status", b"Budget name"),
            {},
            "shared budget",
        ),
        (
            "google",
            make_platform_report("google", CLICK_RATES)
            .replace(b"Campaign status", b"Budget type")
            .replace(b"Active", b"Campaign total"),
            {},
            "lifetime budget",
        ),
    ],
    ids=["no ids", "ad groups", "shared budget", "lifetime budget"],
)
def test_bulk_upload_is_rejected_when_every_change_is_omitted(
    api, platform, report, options, cause
):
    import_report(api, report, campaign="c", **options)
    assert_success(api.patch(CAMPAIGN_PATH, json={"daily_budget": 9000}))
    response = api.get(f"{CAMPAIGN_PATH}/allocation", params={"format": platform})
    assert cause in assert_problem(response)


def test_same_name_in_two_accounts_requires_account_parameter(api):
    for account, spend in (("North", 100), ("South", 70)):
        report = make_platform_report(
            "google",
            CLICK_RATES,
            parent_label=account,
            spend=spend,
            omitted_columns=["Campaign ID"],
        )
        import_report(api, report, campaign="c")
    assert "Choose an account" in assert_problem(request_file(api, "google"))
    north_rows = fetch_rows(api, "google", account="north")
    north_budgets = {row["Campaign"]: float(row["Budget"]) for row in north_rows}
    assert north_budgets["Brand"] == get_budgets(api.get_allocation(14))["Brand"]
    assert "has the account 'West'" in assert_problem(request_file(api, "google", account="West"))
    response = request_file(api, "csv", account="North")
    assert "account applies only to format google or microsoft" in assert_problem(response)


@pytest.mark.parametrize(
    ("platform", "currency", "expected_minimum"),
    [
        ("google", "USD", 0.01),
        ("google", "JPY", 1),
        ("microsoft", "EUR", 0.05),
        ("microsoft", "TWD", 100),
        ("meta", "USD", 1),
        ("meta", "IDR", 10_000),
        ("amazon", "USD", 1),
        ("amazon", "INR", None),
        ("tiktok", "USD", 20),
        ("tiktok", "", None),
    ],
)
def test_min_if_funded_defaults_to_platform_minimum(api, platform, currency, expected_minimum):
    import_report(api, make_platform_report(platform, CLICK_RATES, currency=currency), campaign="c")
    assert set(fetch_ad_line_values(api, "min_if_funded")) == {expected_minimum}


def test_default_min_if_funded_follows_user_settings_across_imports(api):
    import_report(api, make_platform_report("tiktok", CLICK_RATES), campaign="c")
    assert_success(api.put(make_ad_line_path("tiktok", 0), json={"name": "Renamed"}))
    patch_ad_line(api, "tiktok", 1, max_budget=0)
    patch_ad_line(api, "tiktok", 2, min_if_funded=None)
    assert_success(api.patch(CAMPAIGN_PATH, json={"budget_step": 15}))
    import_report(api, make_platform_report("tiktok", CLICK_RATES, range(15)), campaign="c")
    # TikTok's minimum of 20 is rounded up to a multiple of `budget_step`.
    assert fetch_ad_line_values(api, "min_if_funded") == [30, None, None]


def test_campaign_spending_below_platform_minimum_funds_one_ad_line(api):
    import_report(api, make_platform_report("tiktok", {"A": 3}, spend=7), campaign="c")
    assert list(get_budgets(api.get_allocation(14)).values()) == [20]


def test_exported_budget_is_never_below_platform_minimum(api):
    """Microsoft's minimum is 100 TWD. An ad line whose `max_budget` is lower is paused."""
    report = make_platform_report("microsoft", CLICK_RATES, currency="TWD", spend=1000)
    import_report(api, report, campaign="c")
    patch_ad_line(api, "microsoft", 2, min_if_funded=None, max_budget=40)
    assert_success(api.patch(CAMPAIGN_PATH, json={"daily_budget": 140, "max_daily_change": None}))
    for index in (0, 1):
        patch_ad_line(api, "microsoft", index, min_if_funded=None, min_budget=50)
    edits = [(row["Budget"], row["Status"]) for row in fetch_rows(api, "microsoft")]
    assert edits == [("100.00", ""), ("100.00", ""), ("", "Paused")]


def test_bulk_upload_undoes_recommended_pause_but_not_manual_pause(api, set_clock):
    """Brand is paused as recommended; Rivals is paused manually on the platform."""
    paused_names = ["Brand", "Rivals"]
    set_clock(13, "23:00")
    import_report(api, make_platform_report("google", CLICK_RATES, range(13)), campaign="c")
    patch_ad_line(api, "google", 0, start_date=format_day(17))
    assert fetch_google_edits(api, 14)["Brand"] == ("", "Paused")

    set_clock(15)
    report = make_platform_report("google", CLICK_RATES, [14], paused_names=paused_names)
    summary = import_report(api, report, campaign="c")
    paused_ids = [ad_line["ad_line_id"] for ad_line in summary["paused_ad_lines"]]
    assert paused_ids == [make_platform_id("google", 2)]
    assert fetch_ad_line_values(api, "platform_status") == ["paused_as_advised", None, "paused"]
    assert "Brand" not in fetch_google_edits(api, 16)

    set_clock(16)
    report = make_platform_report("google", CLICK_RATES, [15], paused_names=paused_names)
    import_report(api, report, campaign="c")
    edits = fetch_google_edits(api, 17)
    assert float(edits["Brand"][0]) > 0
    assert (edits["Brand"][1], edits.get("Rivals")) == ("Enabled", None)


def test_bulk_upload_reverts_earlier_revision_that_may_be_applied(api, set_clock):
    set_clock(14)
    import_report(api, make_platform_report("google", CLICK_RATES), campaign="c")
    patch_ad_line(api, "google", 1, paused=True)
    assert fetch_google_edits(api, 15)["Generic"] == ("", "Paused")
    # The budget equals the last reported one, but the user may have uploaded the first file.
    patch_ad_line(api, "google", 1, paused=False, min_budget=100, max_budget=100)
    assert fetch_google_edits(api, 15)["Generic"] == ("100.00", "Enabled")


def test_allocation_csv_has_names_and_platforms_on_both_routes(api):
    report = make_platform_report("meta", SPECIAL_NAME_RATES, parent_label="Shop")
    import_report(api, report, campaign="c")
    rows = fetch_rows(api, "csv")
    assert rows == fetch_rows(api, "csv", path="/v1/allocations")
    cells = [rows[0][column] for column in ("campaign", "ad_line", "platform", "previous_budget")]
    assert cells == ["c", """'=1+1, "all\"""", "meta", "100"]


def test_recommend_command_writes_same_file_and_standalone_page(api, tmp_path):
    report = make_platform_report("google", SPECIAL_NAME_RATES)
    report_path, page_path = tmp_path / "google.csv", tmp_path / "page.html"
    report_path.write_bytes(report)
    import_report(api, report, campaign="c")
    api.refit_models()
    process = run_command("recommend", report_path, "--format", "google", "--html", page_path)
    assert parse_csv(process.stdout.encode()) == fetch_rows(api, "google")
    html = page_path.read_text()
    assert html.count('aria-label="Response curve"') == len(SPECIAL_NAME_RATES)
    assert "=1+1, &#34;all&#34;" in html
    assert "<a " not in html
    assert "<form" not in html


def test_bulk_upload_pauses_campaign_only_on_day_after_end_date(api):
    import_report(api, make_platform_report("google", CLICK_RATES), campaign="c")
    assert_success(api.patch(CAMPAIGN_PATH, json={"end_date": format_day(13)}))
    rows = fetch_rows(api, "google", path="/v1/allocations")
    assert [row["Campaign status"] for row in rows] == ["Paused"] * len(CLICK_RATES)
    assert fetch_rows(api, "google", 15, path="/v1/allocations") == []


@pytest.mark.parametrize("spend", [20.39, 22.5])
def test_zero_reward_ad_line_does_not_stay_just_above_min_if_funded(api, spend):
    ad_lines = [{"id": "dead", "min_if_funded": 20}, "a", "b"]
    assert_success(api.create_campaign(ad_lines, daily_budget=60 + spend))
    api.simulate_days(30, {"a": 2, "b": 2}, spend=30)
    api.simulate_days(30, {"dead": 0}, spend=spend)
    assert get_budgets(api.get_allocation(30))["dead"] == (0 if spend < 21 else 20)


def test_bulk_upload_before_first_observation_changes_no_status(api):
    import_report(api, make_platform_report("google", CLICK_RATES), campaign="c")
    assert {row["Campaign status"] for row in fetch_rows(api, "google", -30)} == {""}


def test_recommend_command_explains_empty_file():
    process = run_command("recommend", EXPORTS_DIRECTORY / "tidy.csv", "--format", "google")
    assert parse_csv(process.stdout.encode()) == []
    assert "No ad line is known to be on Google Ads" in process.stderr
