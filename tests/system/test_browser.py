"""The dashboard and the API console in Chromium, served by the `demo` command."""

import datetime as dt
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import (
    EXPORTS_DIRECTORY,
    assert_success,
    get_budgets,
    parse_csv,
    require_program,
    run_service,
)
from tests.system import large_account

API_KEY = "test-key"
NAME_WITH_MARKUP = '<img src=x onerror="alert(1)">=1+1'
NO_BACKGROUND_TRAFFIC_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
DESKTOP_WIDTH_PX, PHONE_WIDTH_PX = 1280, 360
FIND_LAYOUT_FAULTS_JS = (Path(__file__).parent / "layout_faults.js").read_text()


@pytest.fixture(scope="module")
def browser():
    installed_names = filter(shutil.which, ["chromium-browser", "google-chrome"])
    browser_path = require_program(next(installed_names, "chromium"))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=browser_path, args=NO_BACKGROUND_TRAFFIC_FLAGS
        )


@pytest.fixture(scope="module")
def demo_api(browser):
    """A client of the demo. It depends on `browser` so that a skip happens before the start-up."""
    with run_service("demo", BUDGET_BANDIT_API_KEYS=API_KEY) as api:
        api.headers["Authorization"] = f"Bearer {API_KEY}"
        yield api


@pytest.fixture
def page(browser, demo_api):
    """A page that fails its test on a console error, uncaught exception or cross-origin request."""
    origin, errors = str(demo_api.base_url), []
    with browser.new_context(
        base_url=origin, http_credentials={"username": "", "password": API_KEY}
    ) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on(
            "request",
            lambda request: (
                request.url.startswith((origin, "data:", "blob:")) or errors.append(request.url)
            ),
        )
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def large_campaign(demo_api):
    """Import `large_account` as the campaign "toko", with a monthly budget."""
    yesterday = dt.datetime.now(dt.UTC).date() - dt.timedelta(1)
    for report in large_account.make_reports(yesterday):
        assert_success(demo_api.upload_report(report, campaign="toko", objective="conversions"))
    period_budget = {"amount": 350_000_000_000, "period": "month"}
    assert_success(demo_api.patch("/v1/campaigns/toko", json={"period_budget": period_budget}))


def assert_no_layout_faults(page):
    page.wait_for_load_state()
    assert page.evaluate(FIND_LAYOUT_FAULTS_JS) == []


def open_link(page, name):
    """Click the first link that matches `name`, and check the layout of the page that it opens."""
    page.get_by_role("link", name=name).first.click()
    assert_no_layout_faults(page)


def download_csv(page, locator):
    """Click `locator`, and return the rows of the CSV file that it downloads."""
    with page.expect_download() as download:
        locator.click()
    return parse_csv(Path(download.value.path()).read_bytes())


@pytest.mark.parametrize("width", [DESKTOP_WIDTH_PX, PHONE_WIDTH_PX])
def test_dashboard_shows_demo_alerts_downloads_and_reports(page, demo_api, width):
    allocation = assert_success(demo_api.get("/v1/campaigns/troubled-shop/allocation"))
    alert_kinds = {alert["kind"] for alert in allocation["alerts"]}
    assert alert_kinds == {"results_stopped", "late", "stopped"}
    assert "treated as a partial day" in allocation["notes"][0]
    page.set_viewport_size({"width": width, "height": 800})
    page.goto("/")
    assert_no_layout_faults(page)
    expect(page.locator("tbody a").first).to_have_text("troubled-shop")
    open_link(page, "troubled-shop")
    expect(page.get_by_text("Results suddenly stopped")).to_be_visible()

    rows = download_csv(page, page.get_by_role("link", name="File for Google Ads"))
    expected_budgets = get_budgets(allocation)
    assert rows
    assert all(float(row["Budget"]) == expected_budgets[row["Campaign ID"]] for row in rows)
    open_link(page, "Display 1")
    expect(page.get_by_text("Results had stopped").first).to_be_visible()
    open_link(page, "troubled-shop")
    open_link(page, "Report for the client")
    expect(page.get_by_text("Estimated gain")).to_be_visible()
    for campaign_name, expected_text in (
        ("Winter coats", "Spent this month"),
        ("Pilot", "could detect"),
    ):
        open_link(page, "Campaigns")
        open_link(page, campaign_name)
        expect(page.get_by_text(expected_text).first).to_be_visible()


@pytest.mark.parametrize("width", [DESKTOP_WIDTH_PX, PHONE_WIDTH_PX])
def test_dashboard_filters_and_exports_250_ad_lines_in_idr(page, demo_api, large_campaign, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto("/")
    page.get_by_label("Search").fill("sepatu lari 24")
    page.get_by_role("button").click()
    assert_no_layout_faults(page)
    open_link(page, "toko")
    ad_line_rows = page.locator(".lines tbody tr")
    expect(ad_line_rows).to_have_count(250)

    page.get_by_label("Show").select_option("alerts")
    page.locator("button", has_text="Filter").click()
    stale_ad_line_name = large_account.make_ad_line_name(5)
    expect(ad_line_rows).to_have_text([re.compile(f"{stale_ad_line_name}\\s+google\\s+Check")])
    page.get_by_label("Show").select_option("all")
    page.get_by_label("Filter").fill("brand")
    page.get_by_label("Filter").press("Enter")
    expect(ad_line_rows).to_have_count(2)
    open_link(page, "Ad line")  # the column header, which sorts by name
    expect(ad_line_rows.get_by_role("link")).to_have_text(
        [f"Brand ({large_account.make_platform_id(index)})" for index in (0, 1)]
    )

    bulk_export = {
        "name": "meta.csv",
        "mimeType": "text/csv",
        "buffer": large_account.make_meta_export(),
    }
    page.get_by_label("Your bulk export from Meta").set_input_files(bulk_export)
    with page.expect_popup() as dry_run_popup:
        page.get_by_role("button", name="Preview changes").click()
    expect(dry_run_popup.value.get_by_text("The file has no row for it")).to_be_visible()
    rows = download_csv(page, page.get_by_role("button", name="Fill in the budgets"))
    expected_budgets = get_budgets(assert_success(demo_api.get("/v1/campaigns/toko/allocation")))
    for row in rows:
        is_active = row["Ad Set Run Status"] == "ACTIVE"
        assert int(row["Ad Set Daily Budget"]) * is_active == expected_budgets[row["Ad Set ID"][2:]]

    open_link(page, f"Brand ({large_account.make_platform_id(1)})")
    for heading in ("Response curve", "Conversion delay", "Days", "Past recommendations"):
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
    page.goto("/campaigns/toko/report")
    assert_no_layout_faults(page)


def test_layout_check_detects_every_fault_kind(page):
    page.goto("/campaigns/spring-sale")
    page.add_style_tag(
        content="h1 { margin: 0 0 -30px -900px } h2 { margin-bottom: -25px } h3 { display: none }"
    )
    fault_kinds = {fault.partition(":")[0] for fault in page.evaluate(FIND_LAYOUT_FAULTS_JS)}
    assert fault_kinds == {"hidden", "clipped", "overlapping"}


def test_dashboard_escapes_markup_in_names(page, demo_api):
    ad_lines = [{"id": "é 1", "name": NAME_WITH_MARKUP}, "b"]
    assert_success(demo_api.create_campaign(ad_lines, id="a&b 'c'", name=NAME_WITH_MARKUP))
    page.set_viewport_size({"width": PHONE_WIDTH_PX, "height": 800})
    page.goto("/?q=ONERROR")
    for _ in ("campaign page", "ad line page"):
        assert page.locator("img").count() == 0
        open_link(page, NAME_WITH_MARKUP)
        expect(page.locator("h1")).to_have_text(NAME_WITH_MARKUP)
    assert page.locator("img").count() == 0


def test_api_console_example_requests_succeed(page):
    """Covers one request of each kind; tests/api/test_console.py runs every example."""
    page.goto("/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".modal-ux input").fill(API_KEY)
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux .btn-done").click()
    for operation_id in ("create_campaign", "import_report", "get_allocation", "delete_rewards"):
        operation = page.locator(f".opblock[id$={operation_id}]")
        operation.locator(".opblock-summary-control").click()
        operation.locator(".try-out__btn").click()
        if operation_id == "import_report":
            operation.locator("input[type=file]").set_input_files(
                EXPORTS_DIRECTORY / "meta_budget_kinds.csv"
            )
        with page.expect_response(
            lambda response: response.request.resource_type == "fetch"
        ) as response_info:
            operation.locator("button.execute").click()
        assert response_info.value.ok, response_info.value.text()
        operation.locator(".opblock-summary-control").click()
