"""The report reader on varied encodings, CSV dialects, workbooks and invalid input."""

import csv
import datetime as dt
import io
import random
import zipfile
from codecs import BOM_UTF16_BE

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.domain import input_limits
from app.domain.errors import InputTooLargeError, InvalidInputError
from app.domain.ids import derive_id, is_valid_id
from tests.ingest.report_files import make_workbook, parse_report, to_metrics_table
from tests.support import EXPORTS_DIRECTORY

NAMES = ["Retargeting", "Café, 25/54", 'Vídeo "15s"', "Total Fitness fans", "a;b", "=1+1", "007"]
HEADER = "date,campaign,ad_line,spend,clicks"
DATE_FORMATS = [
    "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%d-%b-%y", "%Y%m%d",
    "%a, %d %B %Y 00:00",
]  # fmt: skip
FUZZ_TOKENS = [
    b"", b'"', b",", b"\n", b"\0", b"-", b"1e999", b".", b"\xff", b"Total", b"/", b"\t", b"\x01",
    b"\x1f",
]  # fmt: skip

# The keys and values of `to_metrics_table`.
ROW_KEY_STRATEGY = st.tuples(
    st.sampled_from(NAMES),
    st.sampled_from(NAMES),
    st.dates(dt.date(2025, 3, 1), dt.date(2025, 3, 20)),
)
METRICS_STRATEGY = st.tuples(
    st.integers(0, 10**9).map(lambda cents: cents / 100), st.integers(0, 10**7)
)


@settings(max_examples=250)
@given(
    table=st.dictionaries(ROW_KEY_STRATEGY, METRICS_STRATEGY, max_size=12),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    date_format=st.sampled_from(DATE_FORMATS),
    number_marks=st.sampled_from([("", "."), (",", "."), (".", ","), ("\xa0", ","), ("'", ".")]),
    money_format=st.sampled_from(["{}", "${}", "{} €", "USD {}"]),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
    rng=st.randoms(),
)
def test_random_table_round_trips_in_any_csv_dialect(
    *, table, separator, encoding, date_format, number_marks, money_format, line_terminator, rng
):
    # These two rows disambiguate the day/month order and the decimal mark.
    table |= {("Brand", "Main", dt.date(2025, 3, day)): (1234.5, 7) for day in (13, 14)}
    thousands_mark, decimal_mark = number_marks
    mark_translation = str.maketrans({",": thousands_mark, ".": decimal_mark})
    header = [
        rng.choice([str.upper, str.lower, " {} ".format])(name)
        for name in ("Day", "Campaign", "Ad line", "Cost", "Clicks")
    ]
    data_rows = [
        [
            date.strftime(date_format),
            campaign,
            ad_line,
            money_format.format(f"{spend:,.2f}".translate(mark_translation)),
            f"{clicks:,}".translate(mark_translation),
        ]
        for (campaign, ad_line, date), (spend, clicks) in table.items()
    ]
    column_order = rng.sample(range(5), 5)
    rows = [header, *rng.sample(data_rows, len(data_rows)), [""] * 5, ["Total", "", "", "1", "1"]]
    rows = [[row[index] for index in column_order] for row in rows]
    title_rows = [["My report"], []] * rng.randint(0, 1)
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=line_terminator).writerows(
        title_rows + rows
    )
    assert to_metrics_table(parse_report(buffer.getvalue().encode(encoding))) == table


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["5 € off", "£5 off", "Brand™", "Café", "Kids’ shoes"])
def test_name_with_one_non_ascii_character_round_trips(name, encoding):
    report = parse_report(f"{HEADER}\n2025-03-01,c,{name},1,1".encode(encoding))
    assert report.campaigns[0].ad_lines[0].name == name


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("春のセール①", "cp932"),
        ("Весенняя распродажа", "cp1251"),
        ("Wyprzedaż łóżek", "cp1250"),
        ("春季大促销活动", "gbk"),
        ("春季大促銷活動", "big5"),
        ("Καλοκαιρινές προσφορές", "cp1253"),
        ("İndirim kampanyası şubat", "cp1254"),
        ("عروض الصيف", "cp1256"),
        ("โปรโมชั่นฤดูร้อน", "cp874"),
        ("봄맞이 할인 행사", "cp949"),
    ],
)
def test_name_in_legacy_encoding_round_trips(name, encoding):
    report = parse_report(f"{HEADER}\n2025-03-01,c,{name},1,1".encode(encoding))
    assert report.campaigns[0].ad_lines[0].name == name


@pytest.mark.parametrize(
    "names",
    [
        ("España", "Niños"),
        ("£5 off", "Brand"),
        ("Città", "Novità"),
        ("Caffè e tè", "Più venduti", "Città Forlì"),
        ("Prêt à porter", "Crème"),
    ],
)
def test_repeated_western_european_names_in_cp1252_round_trip(names):
    rows = [f"2025-03-{day:02},c,{name},{day}.5,3" for day in range(1, 31) for name in names]
    report = parse_report("\n".join([HEADER, *rows]).encode("cp1252"))
    assert {ad_line.name for ad_line in report.ad_lines} == set(names)


@pytest.mark.parametrize("row_index", [0, 3])
def test_meta_summary_row_is_skipped_as_total(row_index):
    header = "Reporting starts,Reporting ends,Ad set name,Amount spent (EUR),Link clicks"
    rows = [f"2025-03-0{day},2025-03-0{day},Broad,10,4" for day in (1, 2, 3)]
    rows.insert(row_index, "2025-03-01,2025-03-03,,30,12")
    report = parse_report("\n".join([header, *rows]))
    assert report.observations.spend.tolist() == [10, 10, 10]
    assert report.read_summary.rows_skipped == {"total": 1}


def test_large_utf8_file_with_non_ascii_only_in_last_row_round_trips():
    """By default chardet examines only the first 200 KB, and would detect this file as ASCII."""
    dates = [dt.date(2025, 3, day) for day in range(1, 31)]
    table = {("c", f"Line {index:03}", date): (12.5, 3) for date in dates for index in range(345)}
    table["c", "Café", dates[-1]] = (7.25, 2)
    rows = [
        f"{date},{campaign},{ad_line},{spend},{clicks}"
        for (campaign, ad_line, date), (spend, clicks) in table.items()
    ]
    data = "\n".join([HEADER, *rows]).encode()
    assert len(data) == pytest.approx(300_000, rel=0.01)
    assert data.rpartition(b"\n")[0].isascii()
    assert to_metrics_table(parse_report(data)) == table


def test_utf16_big_endian_with_byte_order_mark_round_trips():
    data = BOM_UTF16_BE + f"{HEADER}\n2025-03-01,c,Café 東京,12.5,3".encode("utf-16-be")
    expected = {("c", "Café 東京", dt.date(2025, 3, 1)): (12.5, 3)}
    assert to_metrics_table(parse_report(data)) == expected


def test_fuzzed_file_parses_or_raises_input_error():
    rng, rejection_count = random.Random(0), 0
    samples = [path.read_bytes() for path in sorted(EXPORTS_DIRECTORY.glob("*.csv"))]
    samples.append(make_workbook([HEADER.split(","), ["2025-03-01", "c", "a", 1.5, 2]]))
    for _ in range(1500):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.choice([0, 1, 8, 300])] = rng.choice(FUZZ_TOKENS)
        try:
            assert np.isfinite(parse_report(bytes(data)).observations.spend).all()
        except InvalidInputError, InputTooLargeError:
            rejection_count += 1
    assert 100 < rejection_count < 1500


def test_workbook_with_native_dates_and_numbers_is_parsed():
    rows = [
        ["Report"],
        [],
        ["By Day", "Campaign name", "Ad group name", "Cost", "Clicks (destination)"],
        [dt.date(2025, 3, 4), "c", 12, 1.234, 5],
        ["Total of 1 results", "-", "-", 1.234, 5],
    ]
    expected = {("c", "12", dt.date(2025, 3, 4)): (1.234, 5)}
    assert to_metrics_table(parse_report(make_workbook(rows))) == expected


def test_hidden_worksheet_is_ignored():
    workbook = openpyxl.Workbook()
    visible_sheet, hidden_sheet = workbook.active, workbook.create_sheet()
    for sheet, spend in ((visible_sheet, 1), (hidden_sheet, 2)):
        sheet.append(HEADER.split(","))
        sheet.append(["2025-03-01", "c", "a", spend, 1])
    hidden_sheet.sheet_state = "hidden"
    workbook.save(buffer := io.BytesIO())
    assert parse_report(buffer.getvalue()).observations.spend.tolist() == [1]


def test_workbook_error_cell_is_rejected():
    rows = [HEADER.split(","), ["2025-03-01", "c", "a", "#DIV/0!", 2]]
    with pytest.raises(InvalidInputError, match="Line 2, column 'spend', holds '#DIV/0!'"):
        parse_report(make_workbook(rows))


def test_file_over_size_limit_is_rejected(monkeypatch):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1000000"] = 1
    workbook.save(sparse_workbook := io.BytesIO())
    with zipfile.ZipFile(zip_bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(2**21))
    monkeypatch.setattr(input_limits, "MAX_UNCOMPRESSED_XLSX_BYTES", 2**20)
    monkeypatch.setattr(input_limits, "MAX_FILE_BYTES", 2**20)
    for data, error_pattern in (
        (sparse_workbook.getvalue(), "spans more than .* cells"),
        (zip_bomb.getvalue(), "unpacks to more than 1 MB"),
        (bytes(2**21), "larger than 1 MB"),
    ):
        with pytest.raises(InputTooLargeError, match=error_pattern):
            parse_report(data)


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        ("date;campaign;ad_line;spend;clicks\n2025-03-01;c;a;1.234;5", "ambiguous.*Set decimal"),
        (f"{HEADER}\n2025-03-03,c,a,1,1\n2025-03-10,c,a,1,1", "weeks apart"),
        (f"{HEADER}\n2025-03-01,c,a,1,1\n2025-04-01,c,a,1,1", "months apart"),
        (f"{HEADER}\n2025-03-01,c,a,1,234.50,7", "6 cells"),
        (f"{HEADER}\n2025-03-01,c,a,1", "4 cells"),
        (f"{HEADER}\n2025-03-01,c,a,1,1\n,c,Total Fitness fans,1,1", "Line 3, column 'date'"),
        (f"{HEADER}\n2025-02-30,c,a,1,1", "not a date"),
        (f"{HEADER}\n2025-03-01,c,a,(5.00),1", "negative"),
        (f"{HEADER}\n2025-03-01,c,a,1.2K,1", "not a number"),
        (f"{HEADER}\n2025-03-01,c,a,€1,1\n2025-03-02,c,a,£1,1", "more than one currency"),
        (f"{HEADER},spend\n2025-03-01,c,a,1,1,2", "named 'spend' disagree"),
        ("date,campaign,ad group id,spend,clicks\n2025-03-01,c,1.20245E+17,1,1", "rounded the id"),
        (
            f"{HEADER},Device\n2025-03-01,c,a,1,1,Mobile\n2025-03-01,c,a,1,1,Total",
            "a total appears with the rows that it sums",
        ),
        (f"{HEADER}\n2025-03-01,c,a,1,1\n2025-03-01,,b,1,1", "Line 3 names no campaign"),
        ("Start Date,campaign,ad_line,spend,clicks\n2025-03-01,c,a,1,1", "period totals"),
    ],
)
def test_ambiguous_or_malformed_report_is_rejected(text, error_pattern):
    with pytest.raises(InvalidInputError, match=error_pattern):
        parse_report(text)


def test_read_options_resolve_ambiguous_report():
    text = "date;campaign;spend;clicks\n03/04/2025;a;1.234;5"
    report = parse_report(text, date_format="DD/MM/YYYY", decimal=",", campaign="all")
    assert to_metrics_table(report) == {("all", "a", dt.date(2025, 4, 3)): (1234, 5)}


def test_dated_row_named_total_is_skipped_only_if_it_sums_other_rows():
    def parse_ad_line_names(total_spend):
        rows = ["2025-03-01,c,a,1,1", "2025-03-01,c,b,2,1", f"2025-03-01,c,Total,{total_spend},2"]
        return [ad_line.name for ad_line in parse_report("\n".join([HEADER, *rows])).ad_lines]

    assert parse_ad_line_names(3) == ["a", "b"]
    assert parse_ad_line_names(9) == ["Total", "a", "b"]


def test_budget_column_is_used_only_if_it_varies_or_is_specified():
    def parse_budgets(second_day_budget, **options):
        # The first day has two rows, whose budgets must not be summed.
        rows = ["2025-03-01,c,a,1,1,5", "2025-03-01,c,a,2,1,5"]
        text = "\n".join([f"{HEADER},budget", *rows, f"2025-03-02,c,a,1,1,{second_day_budget}"])
        return parse_report(text, **options).observations.budget.tolist()

    assert np.isnan(parse_budgets(5)).all()
    assert parse_budgets(6) == [5, 6]
    assert parse_budgets(5, budget_column="Budget") == [5, 5]


def test_names_differing_in_case_merge_unless_their_days_overlap():
    def parse_ad_line_names(uppercase_day):
        rows = ["2025-03-01,c,Video,1,1", "2025-03-02,c,Video,1,1"]
        text = "\n".join([HEADER, *rows, f"2025-03-0{uppercase_day},c,VIDEO,1,1"])
        return [ad_line.name for ad_line in parse_report(text).ad_lines]

    assert parse_ad_line_names(3) == ["Video"]
    assert parse_ad_line_names(2) == ["VIDEO", "Video"]


def test_derived_ids_are_unique_and_valid():
    names = [
        "a/b",
        "a?b",
        "a-b",
        "A/B",
        "..",
        "東京/大阪",
        "東京/京都",
        "x" * 300,
        "x" * 301,
        derive_id("a/b"),
    ]
    derived_ids = [derive_id(name) for name in names]
    assert len(set(derived_ids)) == len(names)
    assert all(map(is_valid_id, derived_ids))
