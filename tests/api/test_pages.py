"""The dashboard's HTML pages: the campaign list, search, ad line tables and error pages."""

import re

import pytest
from bs4 import BeautifulSoup

from app.services.allocations import status_summaries
from app.services.pages import campaign_list
from tests.support import assert_problem, assert_success, format_day, set_batch_size

TODAY = 14  # the day index of 2025-03-15, halfway through a monthly budget period


def get_page(api, path="/", expected_status=200, **query):
    response = api.get(path, params=query)
    assert response.status_code == expected_status
    assert response.headers["content-type"].startswith("text/html")
    return BeautifulSoup(response.text, "html.parser")


def get_row_labels(page, table_index=0):
    """Return the text of the first link in each row of a table."""
    return [row.a.text for row in page.select("tbody")[table_index].select("tr")]


def create_campaign_with_history(api, campaign_id, rates, spend=100, day_count=TODAY, **settings):
    """Create a campaign whose ad lines have a daily `spend` and a mean reward of 100 * rate."""
    settings = {"daily_budget": spend * len(rates)} | settings
    assert_success(api.create_campaign(rates, id=campaign_id, **settings))
    api.simulate_days(day_count, rates, spend=100, money_scale=spend / 100, campaign_id=campaign_id)


def simulate_tracking_outage(api, campaign_id, spend):
    """Overwrite yesterday's observation of ad line "a" with spend but no reward."""
    observation = {
        "ad_line_id": "a",
        "date": format_day(TODAY - 1),
        "reward": 0,
        "spend": spend,
        "budget": spend,
    }
    assert_success(api.post_observations(observation, campaign_id=campaign_id))


@pytest.fixture(autouse=True)
def fixed_clock(set_clock):
    set_clock(TODAY)


@pytest.mark.parametrize("use_stored_summaries", [False, True])
def test_campaign_list_ranks_by_urgency_and_stores_no_allocation(
    api, service_context, sql, use_stored_summaries
):
    rates, monthly_budget = {"a": 5, "b": 1}, {"amount": 20_000, "period": "month"}
    create_campaign_with_history(api, "a-quiet", {"a": 1}, spend=9000)
    create_campaign_with_history(api, "b-small-move", rates)
    create_campaign_with_history(api, "c-rupiah-move", rates, spend=5_000_000, currency="IDR")
    create_campaign_with_history(api, "d-large-move", rates, spend=5000)
    create_campaign_with_history(api, "e-stale", {"a": 1}, day_count=5)
    create_campaign_with_history(
        api, "f-off-pace", rates, daily_budget=None, period_budget=monthly_budget
    )
    create_campaign_with_history(api, "g-ended", rates, end_date=format_day(3))
    for campaign_id, spend in (("h-small-alert", 10), ("i-large-alert", 50)):
        create_campaign_with_history(api, campaign_id, rates, spend=spend)
        simulate_tracking_outage(api, campaign_id, spend)
    while use_stored_summaries and status_summaries.refresh_status_summaries(service_context):
        pass
    # Alerts, pacing issues, stale campaigns, then the rest; each by affected budget in USD.
    assert "".join(label[0] for label in get_row_labels(get_page(api))) == "ihfedcbag"
    assert sql("TABLE allocations").fetchall() == []
    # The ended campaign has no status summary.
    assert len(sql("TABLE campaign_status_summaries").fetchall()) == 8 * use_stored_summaries


def test_campaign_list_reflects_observations_newer_than_stored_summary(api, service_context):
    create_campaign_with_history(api, "c", {"a": 5, "b": 1})
    api.get_allocation(TODAY + 1)
    status_summaries.refresh_status_summaries(service_context)
    simulate_tracking_outage(api, "c", 100)
    assert "Results suddenly stopped" in get_page(api).text
    api.get_allocation(TODAY + 1)
    status_summaries.refresh_status_summaries(service_context)
    api.simulate_days(TODAY, {"a": 5, "b": 1})
    assert "Results suddenly stopped" not in get_page(api).text


def test_campaign_list_defers_large_refresh_to_worker_with_notice(
    api, service_context, monkeypatch
):
    set_batch_size(monkeypatch, 2)
    monkeypatch.setattr(campaign_list, "MAX_INLINE_REFRESH_AD_LINES", 4)
    for campaign_id in "abc":
        create_campaign_with_history(api, campaign_id, {"a": 5, "b": 1})
    simulate_tracking_outage(api, "c", 100)
    assert "3 campaigns are still being checked" in get_page(api).text
    status_summaries.refresh_status_summaries(service_context)
    page = get_page(api)
    assert get_row_labels(page)[0] == "c"
    assert "being checked" not in page.text.lower()


def test_new_day_or_model_version_invalidates_status_summary(api, service_context, set_clock):
    create_campaign_with_history(api, "c", {"a": 5, "b": 1})
    for apply_change in (api.refit_models, lambda: set_clock(TODAY + 1)):
        status_summaries.refresh_status_summaries(service_context)
        assert not status_summaries.refresh_status_summaries(service_context)
        apply_change()
        assert status_summaries.refresh_status_summaries(service_context)


def test_search_matches_ad_line_name_and_id(api):
    assert_success(api.create_campaign([{"id": "77", "name": "Brand <b>"}, "x"], id="shoes"))
    assert_success(api.create_campaign(id="other"))
    for query in ("bRAND", "77"):
        page = get_page(api, q=query)
        assert get_row_labels(page) == ["shoes"]
        assert page.find(href="/campaigns/shoes/ad-lines/77").text == "Brand <b>"


@pytest.mark.parametrize(
    ("name", "queries"),
    [
        ("Soldes d'Été", ["été", "ÉTÉ", "d'ete", "E\u0301te\u0301"]),
        ("E\u0301te\u0301 2026", ["été 20", "ete"]),
        ("Łódź Ørsted Đà Nẵng Işık", ["lodz orsted da nang isik", "IŞIK"]),
        ("Æble cœur shoes كِتَاب", ["aeble coeur", "æble", "shoe", "كتاب"]),
        ("Große Straße", ["STRASSE", "große"]),
        ("Москва ΟΔΟΣ", ["мОСКВА", "οδός"]),
        ("ＳＡＬＥ がんばれ 🎉", ["sale", "がん", "🎉"]),
        ("50% [a-z]^\\d (x)_&&", ["% [a-z]^\\d (", "_&&"]),
    ],
)
def test_search_ignores_case_and_accents_and_escapes_metacharacters(api, name, queries):
    assert_success(api.create_campaign([{"id": "1", "name": name}, "2"]))
    assert_success(api.create_campaign("2", id="named", name=name))
    assert_success(api.create_campaign("2", id="other"))
    for query in queries:
        assert set(get_row_labels(get_page(api, q=query))) == {"c", name}, query
        assert get_row_labels(get_page(api, "/campaigns/c", q=query)) == [name], query
    assert "Nothing matches" in get_page(api, q=".*").text


def test_ad_line_table_filters_sorts_and_totals_rows(api):
    same_name_ad_lines = [
        {"id": ad_line_id, "name": "Twin", "attributes": {"kind": "pair"}} for ad_line_id in "ab"
    ]
    assert_success(api.create_campaign([*same_name_ad_lines, "c", {"id": "d", "paused": True}]))
    api.simulate_days(TODAY, {"a": 1, "b": 4, "c": 2})

    def list_ad_line_labels(**query):
        return get_row_labels(get_page(api, "/campaigns/c", **query))

    assert list_ad_line_labels() == ["Twin (b)", "c", "Twin (a)", "d"]
    assert list_ad_line_labels(sort="rate", order="desc") == ["Twin (a)", "c", "Twin (b)", "d"]
    assert list_ad_line_labels(sort="rate", order="asc") == ["Twin (b)", "c", "Twin (a)", "d"]
    assert list_ad_line_labels(q="PAIR", sort="name", order="asc") == ["Twin (a)", "Twin (b)"]
    assert list_ad_line_labels(show="unfunded") == ["d"]
    footer = get_page(api, "/campaigns/c").tfoot
    assert footer.find(attrs={"data-label": "Spend"}).text == "4,200.00"


def test_ad_line_page_shows_curve_history_delay_and_recommendations(api):
    ad_lines = [{"id": "a", "conversion_delay_days": 6}, "b"]
    assert_success(api.create_campaign(ad_lines, objective="conversions"))
    api.simulate_days(TODAY, {"a": 1, "b": 1})
    [recommendation, _] = api.get_allocation(TODAY)["ad_lines"]
    page = get_page(api, "/campaigns/c/ad-lines/a")
    history_table, recommendation_table = page.select("table.rows")
    assert page.find(attrs={"aria-label": "Response curve"})
    expected_dates = [format_day(day) for day in reversed(range(TODAY))]
    assert [element.text for element in history_table.select("time")] == expected_dates
    assert 4 < float(re.search(r"comes ([\d.]+) days", page.text)[1]) < 8
    assert recommendation["reason"] in recommendation_table.text
    assert f"{recommendation['budget']:.2f}" in recommendation_table.text


@pytest.mark.parametrize("objective", ["clicks", "revenue", "score"])
def test_pages_render_with_and_without_observations(api, objective):
    assert_success(api.create_campaign(objective=objective))
    for _ in range(2):
        for subpath in ("", "/ad-lines/a", "/ad-lines/c", "/report"):
            page = get_page(api, f"/campaigns/c{subpath}")
            assert not re.search(r"\b(nan|inf|None)\b", page.main.text)
        api.simulate_days(9, {"a": 1, "b": 0})


def test_invalid_url_returns_html_for_pages_and_json_for_api(api):
    assert_success(api.create_campaign())
    paths = ("/campaign/c", "/campaigns/x", "/campaigns/c/ad-lines/x", "/experiments/%00", "/v2")
    for path in paths:
        assert get_page(api, path, 404).h1.text == "Not found"
    assert "YYYY-MM-DD" in get_page(api, "/campaigns/c", 422, date="tomorrow").text
    get_page(api, "/campaigns/c", utm_source="mail")  # pages ignore unknown query parameters
    response = api.get("/v1/campaign/c", headers={"Accept": "text/html"})
    assert "no such route" in assert_problem(response, 404)


def test_empty_campaign_list_shows_import_command(api):
    expected_prefix = f"curl -F file=@report.csv '{api.base_url}/v1/imports"
    assert get_page(api).pre.text.startswith(expected_prefix)


def test_ad_lines_of_ended_campaign_are_limited_by_dates_not_paused(api):
    assert_success(api.create_campaign(end_date=format_day(3)))
    ad_lines = api.get_allocation(TODAY)["ad_lines"]
    explanations = {(ad_line["limited_by"], ad_line["reason"]) for ad_line in ad_lines}
    assert explanations == {("dates", "Outside its dates.")}
