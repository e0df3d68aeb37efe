"""Timings of pages, bulk files and the performance report, on small and large campaigns."""

import datetime as dt
import io
from functools import partial

import numpy as np
import openpyxl

from app.simulation.platform import exports
from benchmarks.harness import (
    APP_COMMAND,
    BenchmarkClient,
    measure_seconds,
    open_temporary_database,
    print_timing,
    start_server,
)
from benchmarks.http_timings import MULTIPART_BODY_TEMPLATE, MULTIPART_CONTENT_TYPE
from benchmarks.synthetic_data import YESTERDAY

AD_LINE_COUNTS = (6, 250, 1000)
DAY_COUNT, ADS_PER_AD_LINE, EXTRA_COLUMN_COUNT = 90, 10, 40


def import_campaign(client: BenchmarkClient, ad_line_count: int) -> None:
    """Import a campaign with its even ad lines on Google Ads and its odd ones on Meta.

    `ad_line_count` also serves as the campaign's index, and its id is "c" plus that number.
    """
    rng = np.random.default_rng(ad_line_count)
    median_spends = rng.lognormal(4, 0.6, (ad_line_count, 1))
    spends = median_spends * rng.lognormal(0, 0.1, (ad_line_count, DAY_COUNT))
    rows = [
        exports.ExportRow(
            YESTERDAY - dt.timedelta(age),
            ad_line_count,
            ad_line_index,
            ("search", "open", "broad"),
            spend,
            rng.poisson(spend),
            rng.poisson(spend / 20),
        )
        for (ad_line_index, age), spend in np.ndenumerate(spends)
    ]
    renderers = (exports.render_google_report, exports.render_meta_report)
    for parity, render_report in enumerate(renderers):
        report = render_report([row for row in rows if row.ad_line_index % 2 == parity])
        client.send_request(
            "POST",
            f"/v1/imports?campaign=c{ad_line_count}&objective=conversions",
            MULTIPART_BODY_TEMPLATE % report,
            MULTIPART_CONTENT_TYPE,
        )


def build_meta_bulk_files(ad_line_count: int) -> dict[str, bytes]:
    """Return, by file format, a Meta bulk export with one row per ad of each odd ad line."""
    extra_cells = [f"Setting {index}" for index in range(EXTRA_COLUMN_COUNT)]
    rows = [["Ad Set ID", "Ad Set Run Status", "Ad Set Daily Budget", *extra_cells]]
    for ad_line_index in range(1, ad_line_count, 2):
        platform_id = exports.encode_platform_id(ad_line_count, ad_line_index)
        rows += [[f"c:{platform_id}", "ACTIVE", "50", *extra_cells]] * ADS_PER_AD_LINE
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    workbook.save(buffer)
    return {"text": "\r\n".join(map("\t".join, rows)).encode("utf-16"), "xlsx": buffer.getvalue()}


def measure_pages_and_exports(client: BenchmarkClient, ad_line_count: int) -> None:
    """Print the latency of the campaign's pages and files, against an allocation preview."""
    page_path = f"/campaigns/c{ad_line_count}"
    preview_seconds = client.measure_request(
        "GET", f"/v1{page_path}/allocation?preview=true", repeat_count=3
    )
    client.send_request("GET", f"/v1{page_path}/allocation")
    path_by_label = {
        "campaign page": page_path,
        "ad line page": f"{page_path}/ad-lines/{exports.encode_platform_id(ad_line_count, 0)}",
        "performance report": f"/v1{page_path}/report",
        "Google bulk file": f"/v1{page_path}/allocation?format=google",
    }
    for label, path in path_by_label.items():
        print_timing(
            f"{ad_line_count} ad lines: {label} vs preview",
            client.measure_request("GET", path, repeat_count=3),
            preview_seconds,
        )
    for file_format, data in build_meta_bulk_files(ad_line_count).items():
        post_bulk_file = partial(
            client.send_request,
            "POST",
            f"/v1{page_path}/bulk-file",
            MULTIPART_BODY_TEMPLATE % data,
            MULTIPART_CONTENT_TYPE,
        )
        print_timing(
            f"{ad_line_count} ad lines: Meta bulk file as {file_format} vs preview",
            measure_seconds(post_bulk_file, repeat_count=3),
            preview_seconds,
        )


def main() -> None:
    with (
        open_temporary_database() as database_url,
        start_server([*APP_COMMAND, "serve", "--no-worker"], database_url) as client,
    ):
        for ad_line_count in AD_LINE_COUNTS:
            import_campaign(client, ad_line_count)
            measure_pages_and_exports(client, ad_line_count)
