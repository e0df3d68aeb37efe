"""Request timings on a small account, against a minimal route and a plain COPY."""

import statistics
import sys

import psycopg

from benchmarks import http_timings, synthetic_data
from benchmarks.harness import (
    APP_COMMAND,
    BenchmarkClient,
    format_peak_memory,
    measure_seconds,
    open_temporary_database,
    print_timing,
    start_server,
)

BASELINE_APP_COMMAND = [
    sys.executable,
    "-m",
    "uvicorn",
    "benchmarks.baseline_app:app",
    "--no-access-log",
]
CREATE_BASELINE_TABLE_SQL = """CREATE TABLE baseline (
    day date, campaign text, ad_line text, spend float8, reward float8,
    PRIMARY KEY (campaign, ad_line, day)
)"""
UPSERT_BASELINE_SQL = """INSERT INTO baseline TABLE staged
    ON CONFLICT (campaign, ad_line, day) DO UPDATE SET spend = excluded.spend"""


def measure_observation_batch(client: BenchmarkClient, database_url: str) -> None:
    """Print the time to post 100,000 observations, against a plain COPY and upsert."""
    synthetic_data.load_into_database(
        database_url, synthetic_data.generate_report("batch", 200, 10, 1)
    )
    report = synthetic_data.generate_report("batch", 200, 10, 50, seed=1)
    rows, body = synthetic_data.to_rows(report), synthetic_data.to_json_batch(report)
    with psycopg.connect(database_url) as connection:
        connection.execute(CREATE_BASELINE_TABLE_SQL)

        def run_baseline_upsert() -> None:
            connection.execute("CREATE TEMPORARY TABLE staged (LIKE baseline)")
            with connection.cursor().copy("COPY staged FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            connection.execute(UPSERT_BASELINE_SQL)
            connection.commit()

        print_timing(
            "POST 100,000 observations",
            client.measure_request("POST", "/v1/rewards", body),
            measure_seconds(run_baseline_upsert),
        )


def main() -> None:
    with (
        open_temporary_database() as database_url,
        start_server([*APP_COMMAND, "serve"], database_url) as client,
        start_server(BASELINE_APP_COMMAND, database_url) as baseline_client,
    ):
        synthetic_data.load_into_database(
            database_url, synthetic_data.generate_report("c", 20, 5, 50)
        )
        synthetic_data.load_into_database(
            database_url, synthetic_data.generate_report("wide", 1, 100, 730)
        )
        client.send_request("POST", "/v1/refits?wait=true")
        print_timing("POST /v1/refits", client.measure_request("POST", "/v1/refits?wait=true"))
        allocation_path = "/v1/campaigns/c0/allocation"
        client.send_request("GET", allocation_path)
        timing_pairs = [
            (
                http_timings.measure_seconds_per_request(client.port, allocation_path),
                http_timings.measure_seconds_per_request(baseline_client.port, "/c0"),
            )
            for _ in range(3)
        ]
        stored_seconds, baseline_seconds = map(statistics.median, zip(*timing_pairs, strict=True))
        print_timing(
            "GET a stored allocation, under load",
            stored_seconds,
            baseline_seconds,
            f"{1 / stored_seconds:,.0f} requests per second",
        )
        uncached_seconds = statistics.median(
            http_timings.measure_uncached_allocation(client, "c1") for _ in range(200)
        )
        print_timing(
            "GET an uncached allocation, 5 ad lines, 50 days",
            uncached_seconds,
            baseline_client.measure_request("GET", "/c0", repeat_count=500),
        )
        print_timing(
            "GET an uncached allocation, 100 ad lines, 730 days",
            statistics.median(
                http_timings.measure_uncached_allocation(client, "wide0") for _ in range(20)
            ),
        )
        print_timing(
            "campaign page, 100 ad lines",
            client.measure_request("GET", "/campaigns/wide0", repeat_count=3),
        )
        http_timings.measure_all_routes(client, "c")
        http_timings.measure_api_key_routes(database_url)
        measure_observation_batch(client, database_url)
        print("API:", format_peak_memory(client.process))
