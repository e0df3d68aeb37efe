"""Wall-clock time and peak memory of CLI commands, from process start to exit."""

import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from app.ingest.options import ReadOptions
from app.ingest.reader import read_report
from benchmarks import synthetic_data
from benchmarks.harness import (
    APP_COMMAND,
    format_peak_memory,
    measure_seconds,
    open_temporary_database,
    print_timing,
    start_process,
    start_server,
)


def measure_command(
    *args: str, database_url: str = "", baseline_seconds: float | None = None, label: str = ""
) -> None:
    """Run the CLI with `args`, and print its wall-clock time and peak memory."""
    start_time, peak_memory = time.perf_counter(), ""
    with start_process([*APP_COMMAND, *args], database_url) as process:
        while process.poll() is None:
            try:
                peak_memory = format_peak_memory(process)
                process.wait(0.05)
            # Reading /proc raises IndexError or OSError while a process is exiting.
            except subprocess.TimeoutExpired, IndexError, OSError:
                continue
    if process.returncode:
        raise RuntimeError(f"Command {args} exited with code {process.returncode}")
    print_timing(
        f"{args[0]} {label}", time.perf_counter() - start_time, baseline_seconds, peak_memory
    )


def measure_baseline_copy(database_url: str, csv_data: bytes) -> float:
    """Return the seconds that a plain COPY of `csv_data` into a new, unindexed table takes."""
    with psycopg.connect(database_url) as connection:
        connection.execute(
            "CREATE TABLE baseline "
            "(date date, campaign text, ad_line text, spend float8, clicks float8)"
        )

        def copy_rows() -> None:
            with connection.cursor().copy("COPY baseline FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(csv_data)
            connection.commit()

        return measure_seconds(copy_rows, 3)


def measure_case_variant_names() -> None:
    """Print how parsing time scales with the number of ad line names that vary in letter case."""

    def measure_parsing(name_count: int) -> float:
        rows = (
            f"2026-03-0{day},c{index // 100},{spelling} {index},5,3"
            for index in range(name_count)
            for day, spelling in enumerate(("LINE", "line", "line"), 1)
        )
        csv_data = "\n".join(["date,campaign,ad_line,spend,clicks", *rows]).encode()
        return measure_seconds(lambda: read_report(csv_data, ReadOptions()), 5)

    print_timing(
        "read names in two cases, 10,000 vs 1,000", measure_parsing(10_000), measure_parsing(1_000)
    )


def main() -> None:
    measure_command("--help")
    measure_command("compile", label="when already compiled")
    start_time = time.perf_counter()
    with start_server([*APP_COMMAND, "demo"]) as client:
        client.send_request("GET", "/v1/campaigns/spring-sale/allocation")
        print_timing("demo, until its first allocation", time.perf_counter() - start_time)
    measure_command("simulate")
    with tempfile.TemporaryDirectory() as directory, open_temporary_database() as database_url:
        small_path, large_path = Path(directory, "small.csv"), Path(directory, "large.csv")
        small_path.write_bytes(
            synthetic_data.to_csv(synthetic_data.generate_report("small", 3, 80, 60))
        )
        large_path.write_bytes(
            synthetic_data.to_csv(synthetic_data.generate_report("large", 1000, 10, 100))
        )
        for command in ("recommend", "backtest", "import"):
            measure_command(
                command, str(small_path), database_url=database_url, label="14,400 rows"
            )
        measure_command(
            "import",
            str(large_path),
            database_url=database_url,
            baseline_seconds=measure_baseline_copy(database_url, large_path.read_bytes()),
            label="a million rows",
        )
        measure_command(
            "import", str(large_path), database_url=database_url, label="the same million again"
        )
        measure_command("recommend", str(large_path), label="a million rows")
        for option in ("--format=google", "--format=csv", f"--html={directory}/pages.html"):
            option_label, _, _ = option.partition(directory)
            measure_command(
                "recommend", str(small_path), option, label=f"14,400 rows {option_label}"
            )
        backup_path = f"{directory}/backup.sql"
        measure_command("backup", backup_path, database_url=database_url, label="a million rows")
        measure_command(
            "restore", backup_path, f"--data-dir={directory}/restored", label="a million rows"
        )
    measure_case_variant_names()
