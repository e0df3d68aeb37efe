"""The time and storage cost of importing the last 30 days again every day."""

import tempfile
from pathlib import Path

import psycopg

from benchmarks import synthetic_data
from benchmarks.harness import (
    APP_COMMAND,
    measure_seconds,
    open_temporary_database,
    print_timing,
    run_command,
)

RESTATEMENT_WINDOW_DAYS = 30
FILE_COUNT, CAMPAIGNS_PER_FILE, AD_LINES_PER_CAMPAIGN = 4, 2500, 10
YEAR_DAYS, STORAGE_CAMPAIGN_COUNT = 365, 100
CREATE_BASELINE_TABLE_SQL = """CREATE TABLE baseline (
    day date, campaign text, ad_line text, spend float8, reward float8, clicks float8,
    PRIMARY KEY (campaign, ad_line, day)
)"""
UPSERT_BASELINE_SQL = """INSERT INTO baseline TABLE staged ON CONFLICT (campaign, ad_line, day)
    DO UPDATE SET spend = excluded.spend, reward = excluded.reward, clicks = excluded.clicks"""
BYTES_PER_ROW_SQL = """SELECT
    pg_total_relation_size('observations') / (SELECT count(*) FROM observations),
    pg_total_relation_size('restatements') / (SELECT count(*) FROM ad_lines)"""


def run_baseline_upsert(database_url: str, csv_data: bytes) -> None:
    """Upsert `csv_data` into the baseline table with a plain COPY and INSERT."""
    with psycopg.connect(database_url) as connection:
        connection.execute("CREATE TEMPORARY TABLE staged (LIKE baseline)")
        with connection.cursor().copy("COPY staged FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(csv_data)
        connection.execute(UPSERT_BASELINE_SQL)


def measure_daily_restatement() -> None:
    """Print the time to import one day's restated exports, against the baseline upsert."""
    reports = [
        synthetic_data.generate_report(
            f"file{file_index}-",
            CAMPAIGNS_PER_FILE,
            AD_LINES_PER_CAMPAIGN,
            RESTATEMENT_WINDOW_DAYS + 1,
            seed=file_index,
        )
        for file_index in range(FILE_COUNT)
    ]
    with open_temporary_database() as database_url, tempfile.TemporaryDirectory() as directory:
        with psycopg.connect(database_url) as connection:
            connection.execute(CREATE_BASELINE_TABLE_SQL)
        for report in reports:
            previous_export = synthetic_data.simulate_conversion_export(
                report, RESTATEMENT_WINDOW_DAYS, days_ago=1
            )
            synthetic_data.load_into_database(database_url, previous_export)
            run_baseline_upsert(database_url, synthetic_data.to_csv(previous_export))
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
        path, import_seconds, baseline_seconds = Path(directory, "export.csv"), 0.0, 0.0
        for report in reports:
            path.write_bytes(
                synthetic_data.to_csv(
                    synthetic_data.simulate_conversion_export(report, RESTATEMENT_WINDOW_DAYS)
                )
            )
            import_seconds += measure_seconds(
                lambda: run_command(
                    [*APP_COMMAND, "import", path, "--objective=conversions"], database_url
                )
            )
            baseline_seconds += measure_seconds(
                lambda: run_baseline_upsert(database_url, path.read_bytes())
            )
    print_timing("restate 30 days of 100,000 ad lines vs upsert", import_seconds, baseline_seconds)


def measure_storage_growth() -> None:
    """Print the storage per row at four points in a year of daily restatements."""
    report = synthetic_data.generate_report(
        "year", STORAGE_CAMPAIGN_COUNT, AD_LINES_PER_CAMPAIGN, YEAR_DAYS
    )
    with (
        open_temporary_database() as database_url,
        psycopg.connect(database_url, autocommit=True) as connection,
    ):
        for day in range(RESTATEMENT_WINDOW_DAYS, YEAR_DAYS + 1):
            synthetic_data.load_into_database(
                database_url,
                synthetic_data.simulate_conversion_export(
                    report, RESTATEMENT_WINDOW_DAYS, days_ago=YEAR_DAYS - day
                ),
            )
            # Simulated days are too short for autovacuum to run.
            connection.execute("VACUUM observations, restatements")
            if day in (RESTATEMENT_WINDOW_DAYS, YEAR_DAYS // 4, YEAR_DAYS // 2, YEAR_DAYS):
                [(observation_bytes, restatement_bytes)] = connection.execute(BYTES_PER_ROW_SQL)
                print(
                    f"day {day}: {observation_bytes} bytes per observation; "
                    f"{restatement_bytes} bytes of restatements per ad line"
                )


def main() -> None:
    measure_daily_restatement()
    measure_storage_growth()
