"""How later imports and ad line deletions change stored observations, budgets and statuses."""

import pytest

from tests.api.import_support import (
    AD_LINES,
    FIRST_DAYS,
    GOOGLE_HEADER,
    META_HEADER,
    MICROSOFT_HEADER,
    OTHER_ACCOUNT_AD_LINES,
    OVERLAPPING_DAYS,
    assert_import_rejected,
    fetch_ad_lines_by_id,
    import_report,
    sum_spend,
)
from tests.ingest.report_files import make_export
from tests.support import (
    assert_problem,
    assert_success,
    format_day,
    get_budgets,
    get_previous_budgets,
)

GOOGLE_STATUS_HEADER = "Day,Campaign,Campaign status,Cost,Clicks"
RECENT_DAYS = range(100, 110)


@pytest.fixture
def api(module_api, database_url):
    return module_api


@pytest.mark.parametrize(
    ("ad_lines", "days", "scales", "metric"),
    [
        (AD_LINES, OVERLAPPING_DAYS, {"spend_scale": 0.1, "click_scale": 0.1}, "spend"),
        (AD_LINES, OVERLAPPING_DAYS, {"spend_scale": 0.7, "click_scale": 0.7}, "spend"),
        ({"Kites": 1}, [9], {"spend_scale": 0.1}, "spend"),
        (AD_LINES, OVERLAPPING_DAYS, {"click_scale": 0}, "clicks"),
        ({"Kites": 1}, [9], {"click_scale": 0}, "clicks"),
    ],
)
def test_large_decrease_of_stored_metric_requires_replace(api, ad_lines, days, scales, metric):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    report = make_export(GOOGLE_HEADER, ad_lines, days, **scales)
    detail = assert_import_rejected(api, report)
    assert f"lower the {metric}" in detail
    assert format_day(9) in detail
    assert "replace" in detail
    expected_restated_count = len(ad_lines) * len({*days} & {*FIRST_DAYS})
    assert import_report(api, report, replace=True)["plan"]["restated"] == expected_restated_count


def test_decrease_in_one_day_or_ad_line_is_detected_in_large_report(api):
    ad_lines = {f"line {seed}": seed for seed in range(8)}
    import_report(api, make_export(GOOGLE_HEADER, ad_lines, range(20)))

    unchanged_report = make_export(GOOGLE_HEADER, ad_lines, range(19))
    reduced_day = make_export(GOOGLE_HEADER, ad_lines, [19], spend_scale=0.1)
    detail = assert_import_rejected(api, unchanged_report + reduced_day.removeprefix(GOOGLE_HEADER))
    assert "lower the spend" in detail
    assert format_day(19) in detail

    first_ad_line = {"line 0": ad_lines.pop("line 0")}
    unchanged_report = make_export(GOOGLE_HEADER, ad_lines, range(20))
    reduced_ad_line = make_export(GOOGLE_HEADER, first_ad_line, range(20), click_scale=0.1)
    report = unchanged_report + reduced_ad_line.removeprefix(GOOGLE_HEADER)
    assert "lower the clicks of 'line 0'" in assert_import_rejected(api, report)


@pytest.mark.parametrize(
    "scales", [{"spend_scale": 0.97}, {"click_scale": 0.9}, {"spend_scale": 3, "click_scale": 3}]
)
def test_small_decrease_or_increase_of_stored_metrics_is_accepted(api, scales):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    report = make_export(GOOGLE_HEADER, AD_LINES, OVERLAPPING_DAYS, **scales)
    assert import_report(api, report)["updated"] == 10


def test_spend_of_partial_day_can_decrease(api_factory, set_clock):
    api = api_factory()
    set_clock(9)
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    report = make_export(GOOGLE_HEADER, AD_LINES, [9], spend_scale=0.1)
    assert import_report(api, report)["updated"] == 2


def test_new_platform_raises_daily_budget_unless_user_set_it(api):
    def fetch_daily_budget():
        return assert_success(api.get("/v1/campaigns/shop"))["daily_budget"]

    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS), campaign="shop")
    meta_report = make_export(META_HEADER, {"Spring,Kites": 5}, FIRST_DAYS)
    [note] = import_report(api, meta_report, campaign="shop")["notes"]
    # The mean daily spend of both platforms over the last 7 days.
    expected_budget = sum(sum_spend(seed, range(3, 10)) for seed in (1, 2, 5)) / 7
    assert fetch_daily_budget() == pytest.approx(expected_budget, abs=0.02)
    assert f"to {fetch_daily_budget():.2f} USD" in note

    # Neither a repeated import nor a new ad line on a known platform changes the budget.
    import_report(api, meta_report, campaign="shop")
    google_report = make_export(GOOGLE_HEADER, AD_LINES | {"Lamps": 3}, OVERLAPPING_DAYS)
    import_report(api, google_report, campaign="shop")
    assert fetch_daily_budget() == pytest.approx(expected_budget, abs=0.02)

    assert_success(api.patch("/v1/campaigns/shop", json={"daily_budget": 500}))
    microsoft_report = make_export(MICROSOFT_HEADER, OTHER_ACCOUNT_AD_LINES, OVERLAPPING_DAYS)
    [note] = import_report(api, microsoft_report, campaign="shop")["notes"]
    assert fetch_daily_budget() == 500
    assert "stays at 500" in note


def test_deleted_and_reimported_platform_is_budgeted_once(api):
    meta_report = make_export(META_HEADER, {"Spring,Lamps": 5}, FIRST_DAYS)
    for report in (make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS), meta_report):
        import_report(api, report, campaign="c")
    campaign_before = assert_success(api.get("/v1/campaigns/c"))
    assert_success(api.delete("/v1/campaigns/c/ad-lines/Lamps"))
    import_report(api, meta_report, campaign="c")
    assert assert_success(api.get("/v1/campaigns/c")) == campaign_before


def test_budget_moves_between_platforms_of_same_currency(api):
    google_report = make_export(GOOGLE_HEADER, {"Kites": 1}, range(14), click_scale=0.2)
    import_report(api, google_report, campaign="c")
    import_report(api, make_export(META_HEADER, {"Spring,Kites": 2}, range(14)), campaign="c")
    google_ad_line, meta_ad_line = api.get_allocation(14)["ad_lines"]
    assert meta_ad_line["id"] == "Kites (meta)"
    assert google_ad_line["budget"] < google_ad_line["previous_budget"]
    assert meta_ad_line["budget"] > meta_ad_line["previous_budget"]

    eur_report = make_export(MICROSOFT_HEADER.replace("Spend", "Spend (EUR)"), AD_LINES, FIRST_DAYS)
    detail = assert_import_rejected(api, eur_report, campaign="c")
    assert "EUR, but campaign 'c' is in USD" in detail


@pytest.mark.parametrize("header", [GOOGLE_HEADER, MICROSOFT_HEADER])
def test_ad_line_from_old_report_gets_no_budget(api, header):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, RECENT_DAYS), campaign="c")
    daily_budget_before = api.get_allocation(110)["daily_budget"]
    summary = import_report(api, make_export(header, {"Winter": 3}, FIRST_DAYS), campaign="c")
    assert summary["paused_ad_lines"] == [{"campaign_id": "c", "ad_line_id": "Winter"}]
    allocation = api.get_allocation(110)
    assert get_budgets(allocation)["Winter"] == 0
    assert allocation["daily_budget"] == daily_budget_before
    assert allocation["alerts"] == []


def test_ended_parent_from_old_report_gets_no_budget(api):
    import_report(api, make_export(META_HEADER, {"Spring,Kites": 1}, RECENT_DAYS))
    import_report(api, make_export(META_HEADER, {"Winter,Sleds": 2}, FIRST_DAYS))
    assert get_budgets(api.get_allocation(110, "Winter")) == {"Sleds": 0}


@pytest.mark.parametrize(
    "earlier_imports",
    [
        [(GOOGLE_HEADER, {"Winter": 9}, FIRST_DAYS, 1)],
        [
            (GOOGLE_HEADER, AD_LINES, RECENT_DAYS, 1),
            (MICROSOFT_HEADER, {"Lamps": 3}, FIRST_DAYS, 1),
        ],
        [(GOOGLE_HEADER, AD_LINES, FIRST_DAYS, 1), (MICROSOFT_HEADER, {"Lamps": 3}, FIRST_DAYS, 1)],
        [(GOOGLE_HEADER, AD_LINES, RECENT_DAYS, 1), (MICROSOFT_HEADER, {"Lamps": 3}, [109], 0.3)],
        [(GOOGLE_HEADER, AD_LINES, [109], 0.3)],
        [(GOOGLE_HEADER, AD_LINES, FIRST_DAYS, 0.1)],
        [(GOOGLE_HEADER, AD_LINES, range(90, 100), 0)],
    ],
)
def test_daily_budget_covers_running_ad_lines_after_any_earlier_import(api, earlier_imports):
    recent_imports = [
        (GOOGLE_HEADER, AD_LINES, RECENT_DAYS, 1),
        (MICROSOFT_HEADER, {"Lamps": 3}, RECENT_DAYS, 1),
    ]
    for header, ad_lines, days, spend_scale in earlier_imports + recent_imports:
        report = make_export(header, ad_lines, days, spend_scale=spend_scale)
        import_report(api, report, campaign="c")
    allocation = api.get_allocation(110)
    expected_budget = sum(sum_spend(seed, range(103, 110)) for seed in (1, 2, 3)) / 7
    assert allocation["daily_budget"] == pytest.approx(expected_budget, abs=0.03)
    funded_ids = {ad_line_id for ad_line_id, budget in get_budgets(allocation).items() if budget}
    assert funded_ids == {*AD_LINES, "Lamps"}


def test_platform_with_delayed_report_is_not_marked_stopped(api):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, range(20)), campaign="c")
    delayed_report = make_export(MICROSOFT_HEADER, OTHER_ACCOUNT_AD_LINES, FIRST_DAYS)
    assert import_report(api, delayed_report, campaign="c")["paused_ad_lines"] == []


def test_newest_report_determines_platform_status(api):
    steps = [
        (GOOGLE_STATUS_HEADER, {"Kites,Paused": 1, "Mugs,Enabled": 2}, FIRST_DAYS, "paused"),
        (GOOGLE_HEADER, AD_LINES, FIRST_DAYS, "paused"),
        (GOOGLE_STATUS_HEADER, {"Kites,Enabled": 1}, range(5), "paused"),
        (GOOGLE_HEADER, AD_LINES, OVERLAPPING_DAYS, None),
        (GOOGLE_STATUS_HEADER, {"Kites,Removed": 1}, FIRST_DAYS, None),
        (GOOGLE_STATUS_HEADER, {"Kites,Removed": 1}, OVERLAPPING_DAYS, "removed"),
        (GOOGLE_STATUS_HEADER, {"Kites,Enabled": 1}, OVERLAPPING_DAYS, None),
    ]
    for header, ad_lines, days, expected_status in steps:
        import_report(api, make_export(header, ad_lines, days))
        actual_status = fetch_ad_lines_by_id(api)["Kites"]["platform_status"]
        assert actual_status == expected_status, (ad_lines, days)


def test_stopped_ad_line_resumes_on_new_spend_or_user_request(api):
    stopped_report = make_export(GOOGLE_HEADER, {"Kites": 1, "Lamps": 3}, range(5))
    running_report = make_export(GOOGLE_HEADER, {"Mugs": 2}, range(20))
    report = running_report + stopped_report.removeprefix(GOOGLE_HEADER)
    for _ in range(2):
        import_report(api, report, campaign="c")
    stopped_ad_lines = api.get_allocation(20)["ad_lines"][:2]
    assert [ad_line["limited_by"] for ad_line in stopped_ad_lines] == ["stopped"] * 2

    summary = import_report(api, make_export(GOOGLE_HEADER, AD_LINES, [20]), campaign="c")
    assert summary["resumed_ad_lines"] == [{"campaign_id": "c", "ad_line_id": "Kites"}]
    assert_success(api.patch("/v1/campaigns/c/ad-lines/Lamps", json={"paused": False}))
    import_report(api, report, campaign="c")
    assert all(get_budgets(api.get_allocation(21)).values())


def test_user_paused_ad_line_that_spends_stays_paused_with_alert(api):
    ad_lines = {"Kites,Enabled": 1, "Mugs,Enabled": 2}
    import_report(api, make_export(GOOGLE_STATUS_HEADER, ad_lines, FIRST_DAYS), campaign="c")
    assert_success(api.patch("/v1/campaigns/c/ad-lines/Kites", json={"paused": True}))
    report = make_export(GOOGLE_STATUS_HEADER, ad_lines, OVERLAPPING_DAYS)
    [alert] = import_report(api, report, campaign="c")["alerts"]
    allocation = api.get_allocation(15)
    assert (alert.pop("campaign_id"), alert["kind"]) == ("c", "spends_while_paused")
    assert (get_budgets(allocation)["Kites"], allocation["alerts"]) == (0, [alert])
    assert "is paused here" in api.get("/campaigns/c", params={"date": format_day(15)}).text


@pytest.mark.parametrize("deleted_id", "abc")
def test_ad_line_deletion_removes_its_observations_and_served_budgets(
    api_factory, set_clock, deleted_id
):
    api = api_factory()
    assert_success(api.create_campaign())
    api.simulate_days(10, {"a": 3, "b": 2, "c": 1})
    set_clock(9)
    budgets = get_budgets(api.get_allocation(10))
    set_clock(11)
    observations = [
        {"ad_line_id": ad_line_id, "date": format_day(10), "reward": 99} for ad_line_id in budgets
    ]
    assert_success(api.post_observations(*observations))
    budgets = get_budgets(api.get_allocation(11))

    assert api.delete(f"/v1/campaigns/c/ad-lines/{deleted_id}").status_code == 204
    del budgets[deleted_id]
    assert get_previous_budgets(api.get_allocation(12)) == budgets
    assert {observation["ad_line_id"] for observation in api.list_observations()} == set(budgets)
    response = api.delete(f"/v1/campaigns/c/ad-lines/{deleted_id}")
    assert f"has no ad line '{deleted_id}'" in assert_problem(response, 404)

    first_id, last_id = budgets
    assert_success(api.delete(f"/v1/campaigns/c/ad-lines/{first_id}"))
    response = api.delete(f"/v1/campaigns/c/ad-lines/{last_id}")
    assert "is the only ad line" in assert_problem(response, 409)
