"""Editing of a user's bulk export, in which only budgets and statuses may change."""

import codecs
import csv
import io
import zipfile
from urllib.parse import unquote

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.export import cell_editor
from app.ingest.formats.sheets import TextSource
from tests.api.import_support import import_report
from tests.api.platform_reports import make_platform_id, make_platform_report
from tests.support import assert_problem, assert_success, format_day, get_budgets, parse_csv, to_csv

CAMPAIGN_PATH = "/v1/campaigns/c"
CLICK_RATES = {"Café": 5, "Generic": 2, "Rivals": 0.5}
META_EXPORT_HEADER = (
    "Campaign ID,Campaign Name,Ad Set ID,Ad Set Name,Ad Set Run Status,Ad Set Daily Budget,Body"
)
# Contains every delimiter, quotes, a newline and non-ASCII characters.
AD_BODY = 'Für dich; "neu",\tnur 9,99 €\nund überall'


def post_export(api, export, **query):
    params = {"date": format_day(14)} | query
    return api.post(f"{CAMPAIGN_PATH}/bulk-file", files={"file": export}, params=params)


def fetch_edited_export(api, export):
    response = post_export(api, export)
    assert response.is_success, response.text
    return response.content


def fetch_skip_reasons(api, export):
    """Return the reason why each ad line in `left_out` is not edited, by ad line name."""
    skipped_ad_lines = assert_success(post_export(api, export, dry_run=True))["left_out"]
    return {ad_line["name"]: ad_line["reason"] for ad_line in skipped_ad_lines}


def set_up_campaign(api, platform, **options):
    """Import the ad lines of CLICK_RATES, pause the second, and return their day 14 budgets."""
    report = make_platform_report(platform, CLICK_RATES, parent_label="Shop", **options)
    import_report(api, report, campaign="c")
    second_id = assert_success(api.get(CAMPAIGN_PATH))["ad_lines"][1]["id"]
    assert_success(api.patch(f"{CAMPAIGN_PATH}/ad-lines/{second_id}", json={"paused": True}))
    return list(get_budgets(api.get_allocation(14)).values())


def make_meta_rows(budgets=("100", "100", "100"), statuses=("ACTIVE",) * 3):
    """Return a Meta export with two ads per ad set. The last ad set is not a stored ad line."""
    ad_sets = zip(
        range(4), [*CLICK_RATES, "Other"], [*statuses, "ACTIVE"], [*budgets, "7"], strict=True
    )
    ad_rows = [
        ["cg:1", "Shop", f"c:{make_platform_id('meta', index)}", name, status, budget, AD_BODY]
        for index, name, status, budget in ad_sets
    ]
    return [META_EXPORT_HEADER.split(","), *(list(row) for row in ad_rows for _ in range(2))]


def read_workbook_cells(data):
    """Return the (value, number format) of each non-empty cell, by (sheet title, coordinate)."""
    workbook = openpyxl.load_workbook(io.BytesIO(data))
    return {
        (sheet.title, cell.coordinate): (cell.value, cell.number_format)
        for sheet in workbook
        for row in sheet
        for cell in row
        if cell.value is not None
    }


@pytest.mark.parametrize(
    ("encoding", "bom", "dialect"),
    [
        ("utf-16-le", codecs.BOM_UTF16_LE, {"delimiter": "\t"}),
        ("utf-16-be", codecs.BOM_UTF16_BE, {"delimiter": "\t", "lineterminator": "\n"}),
        ("utf-8", codecs.BOM_UTF8, {"quoting": csv.QUOTE_ALL}),
        ("utf-8", b"", {"lineterminator": "\n"}),
        ("cp1252", b"", {"delimiter": ";"}),
    ],
)
def test_text_export_is_byte_identical_except_for_edited_cells(api, encoding, bom, dialect):
    def encode_export(rows):
        return bom + to_csv([["Exported today"], [], *rows, []], encoding, **dialect)

    first_budget, _, last_budget = set_up_campaign(api, "meta")
    decimal_mark = "," if dialect.get("delimiter") == ";" else "."
    first_cell, last_cell = (
        f"{budget:.2f}".replace(".", decimal_mark) for budget in (first_budget, last_budget)
    )
    expected_rows = make_meta_rows([first_cell, "100", last_cell], ["ACTIVE", "PAUSED", "ACTIVE"])
    expected = encode_export(expected_rows)
    assert fetch_edited_export(api, encode_export(make_meta_rows())) == expected
    assert fetch_edited_export(api, expected) == expected


@given(
    table=st.lists(st.lists(st.text('a,;" \r\né'), min_size=2, max_size=3), min_size=1, max_size=3),
    separator=st.sampled_from(",;"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    column_index=st.integers(0, 1),
)
def test_replace_csv_cells_matches_csv_writer(table, separator, quoting, column_index):
    table[-1][column_index] = "1"
    original = to_csv(table, delimiter=separator, quoting=quoting)
    table[-1][column_index] = "2,5"
    expected = to_csv(table, delimiter=separator, quoting=quoting)
    edits = {(len(table) - 1, column_index): "2,5"}
    actual = cell_editor.replace_csv_cells(original, TextSource("utf-8", separator), edits)
    assert actual == expected


def test_amazon_workbook_changes_only_in_campaign_rows(api):
    first_budget, _, last_budget = set_up_campaign(api, "amazon")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Portfolio", "=1+1"])
    title = "Sponsored Products Campaigns"
    sheet = workbook.create_sheet(title)
    # Column A is empty, so that the table does not start at A1.
    sheet.append(
        [None, "Entity", "Operation", "Campaign ID", "Campaign Name", "State", "Daily Budget"]
    )
    for index, name in enumerate(CLICK_RATES):
        platform_id = make_platform_id("amazon", index)
        sheet.append([None, "Campaign", None, platform_id, name, "enabled", 100])
        sheet.append([None, "Keyword", None, platform_id, None, "enabled", None])
    sheet["G2"].number_format = "0.00"
    workbook.save(export := io.BytesIO())

    response = post_export(api, export.getvalue())
    assert response.headers["content-disposition"].endswith('"amazon-budgets.xlsx"')
    original_cells = read_workbook_cells(export.getvalue())
    edited_cells = read_workbook_cells(response.content)
    changed_values = {
        coordinate: value
        for (sheet_title, coordinate), (value, number_format) in edited_cells.items()
        if original_cells.get((sheet_title, coordinate)) != (value, number_format)
    }
    operations = dict.fromkeys(["C2", "C4", "C6"], "Update")
    assert changed_values == operations | {"G2": first_budget, "F4": "paused", "G6": last_budget}
    assert original_cells.keys() <= edited_cells.keys()
    assert edited_cells[title, "G2"][1] == "0.00"

    original_zip = zipfile.ZipFile(export)
    edited_zip = zipfile.ZipFile(io.BytesIO(response.content))
    changed_members = [
        name for name in original_zip.namelist() if original_zip.read(name) != edited_zip.read(name)
    ]
    assert changed_members == ["xl/worksheets/sheet2.xml"]


@pytest.mark.parametrize(
    ("platform", "header", "row_template", "paused_status"),
    [
        ("tiktok", "Ad Group ID,Ad Group Status,Ad Group Budget Amount", "id:{id},On,100", "Off"),
        ("google", "Ad Group,Campaign,Campaign Status,Budget", ",{name},Enabled,100", "Paused"),
        ("microsoft", "Type,Id,Parent Id,Status,Budget", "Campaign,{id},4,Active,100", "Paused"),
    ],
)
def test_tiktok_google_and_microsoft_exports_are_edited(
    api, platform, header, row_template, paused_status
):
    first_budget, _, last_budget = set_up_campaign(api, platform)
    rows = [
        row_template.format(id=make_platform_id(platform, index), name=name)
        for index, name in enumerate(CLICK_RATES)
    ]
    edited_export = fetch_edited_export(api, "\n".join([header, *rows]).encode())
    edited_rows = [list(row.values()) for row in parse_csv(edited_export)]
    assert [float(row[-1]) for row in edited_rows] == [first_budget, 100, last_budget]
    assert [row[-2] == paused_status for row in edited_rows] == [False, True, False]


def test_meta_budget_is_rounded_down_in_whole_unit_currency(api):
    first_budget, _, _ = set_up_campaign(api, "meta", currency="TWD", spend=100.37)
    assert first_budget % 1
    edited_rows = parse_csv(fetch_edited_export(api, to_csv(make_meta_rows())))
    assert edited_rows[0]["Ad Set Daily Budget"] == str(int(first_budget))


def test_ad_lines_missing_from_export_are_listed_in_headers(api):
    set_up_campaign(api, "meta")
    import_report(api, make_platform_report("google", {"Elsewhere": 1}, spend=30), campaign="c")
    response = post_export(api, to_csv(row for row in make_meta_rows() if "Café" not in row))
    assert unquote(response.headers["x-lines-left-out"]) == f"Café ({make_platform_id('meta', 0)})"
    assert response.headers["x-lines-left-out-count"] == "1"


@pytest.mark.parametrize(
    ("budget", "status", "reason"),
    [
        ("", "ACTIVE", "no daily budget"),
        ("9", "PAUSED", "Somebody has paused it"),
        ("9", "ARCHIVED", "archived"),
    ],
)
def test_paused_archived_or_budgetless_ad_set_is_skipped(api, budget, status, reason):
    set_up_campaign(api, "meta")
    export = to_csv(make_meta_rows([budget, "100", "100"], [status, "ACTIVE", "ACTIVE"]))
    assert parse_csv(fetch_edited_export(api, export))[0] == parse_csv(export)[0]
    assert reason in fetch_skip_reasons(api, export)["Café"]


def test_ad_line_without_id_requires_unique_name_in_its_campaign(api):
    set_up_campaign(api, "meta", omitted_columns=["Ad set ID"])
    rows = make_meta_rows()
    rows[-1][3] = rows[-2][3] = "rivals"
    assert fetch_skip_reasons(api, to_csv(rows)).keys() == {"Rivals"}
    rows[-1][1] = rows[-2][1] = "Another campaign"
    assert fetch_skip_reasons(api, to_csv(rows)) == {}


def test_row_with_same_name_and_different_id_does_not_match(api):
    set_up_campaign(api, "meta")
    export = to_csv(make_meta_rows()).replace(make_platform_id("meta", 0).encode(), b"77")
    assert fetch_skip_reasons(api, export) == {"Café": "The file has no row for it."}


def test_invalid_export_is_rejected_and_stores_no_allocation(api):
    import_report(api, make_platform_report("meta", CLICK_RATES), campaign="c")
    for export, cause in (
        (b"", "not a bulk export"),
        (b"PK\x03\x04", "not a readable xlsx"),
        (make_platform_report("google", CLICK_RATES), "not a bulk export"),
        (b"a,b\n1,2\n", "not a bulk export"),
    ):
        assert cause in assert_problem(post_export(api, export))

    first_id = f"c:{make_platform_id('meta', 0)}".encode()
    rounded_id_export = to_csv(make_meta_rows()).replace(first_id, b"3E+17")
    response = post_export(api, rounded_id_export, dry_run=True)
    assert "a spreadsheet has rounded it" in assert_problem(response)
    response = post_export(api, b"Campaign,Budget\nRivals,5\n", dry_run=True)
    assert "Google Ads, where the campaign has no ad lines" in assert_problem(response)
    assert assert_success(api.get(f"{CAMPAIGN_PATH}/allocations"))["items"] == []


def test_google_export_is_paused_on_every_row_and_skips_shared_budget(api):
    set_up_campaign(api, "google")
    header = "Campaign,Ad Group,Budget,Budget name,Campaign Status\n"
    template = header + "Generic,,9,,{0}\nGeneric,Shoes,,,{0}\nRivals,,9,Pool,Enabled\n"
    edited_export = fetch_edited_export(api, template.format("Enabled").encode())
    assert edited_export == template.format("Paused").encode()
    assert "no daily budget of its own" in fetch_skip_reasons(api, template.encode())["Rivals"]


def test_row_with_same_name_in_another_account_does_not_match(api):
    set_up_campaign(api, "google")
    header = "Account,Campaign,Budget,Campaign Status\n"
    other_account_row = "Other client,Generic,9,Enabled\n"
    response = post_export(api, (header + other_account_row).encode())
    assert "none of the campaign's ad lines" in assert_problem(response)
    template = header + other_account_row + "shop,Generic,9,{}\n"
    edited_export = fetch_edited_export(api, template.format("Enabled").encode())
    assert edited_export == template.format("Paused").encode()


@pytest.mark.parametrize(
    ("column_name", "cell", "reason"),
    [("Currency", "IDR", "in IDR"), ("Campaign Status", "PAUSED", "paused it or its campaign")],
)
def test_ad_set_in_other_currency_or_paused_campaign_is_skipped(api, column_name, cell, reason):
    set_up_campaign(api, "meta")
    header, *rows = make_meta_rows()
    export = to_csv([[*header, column_name], *([*row, cell] for row in rows)])
    assert parse_csv(fetch_edited_export(api, export))[0] == parse_csv(export)[0]
    assert reason in fetch_skip_reasons(api, export)["Café"]
