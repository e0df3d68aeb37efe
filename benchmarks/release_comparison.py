"""Interleaved timings of this code and another installation, such as the previous release.

Usage: python -m benchmarks.release_comparison OTHER_EXECUTABLE REPORT [COMPARISON...]

OTHER_EXECUTABLE is `.venv/bin/budget-bandit` in another clone, and REPORT is a report file. Each
COMPARISON is a key of `COMPARISONS_BY_NAME`; the default is all of them.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psycopg

from app.ingest.report import Report
from benchmarks import http_timings, synthetic_data
from benchmarks.cli_commands import measure_baseline_copy
from benchmarks.harness import (
    APP_COMMAND,
    BenchmarkClient,
    format_peak_memory,
    measure_seconds,
    open_temporary_database,
    run_command,
    start_process,
    start_server,
)
from benchmarks.small_account import BASELINE_APP_COMMAND

AppCommand = Sequence[str]
SHARD_PREFIXES = "abcdefghij"
# Maps a column's name in releases up to 0.2.0 to its current name.
CURRENT_COLUMN_NAMES = {"line_key": "ad_line_key", "changes": "change_count"}
COLUMN_NAMES_SQL = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"


class ComparisonConfig(NamedTuple):
    """The two installations to compare, and the report file for their offline commands."""

    app_commands: tuple[AppCommand, AppCommand]  # this installation, then the other
    report_path: str


class Deployment(NamedTuple):
    """A running API server of one installation, with its own database."""

    app_command: AppCommand
    database_url: str
    client: BenchmarkClient


def compare_measurements[Subject](
    label: str,
    subjects: Sequence[Subject],
    measure: Callable[[Subject], float],
    repeat_count: int,
    unit: str = "s",
) -> None:
    """Measure the two `subjects` alternately, and print their medians and the ratio."""
    pairs = [[measure(subject) for subject in subjects] for _ in range(repeat_count)]
    median, other_median = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{label:<36}{median:8.3g} vs {other_median:.3g} {unit}; {median / other_median:.2f}",
        flush=True,
    )


def compare_commands(config: ComparisonConfig) -> None:
    """Compare `recommend`, relative to the import time of NumPy and SciPy, and `simulate`."""

    def measure_recommend_ratio(app_command: AppCommand) -> float:
        python = Path(app_command[0]).with_name("python")
        import_seconds = measure_seconds(
            lambda: run_command([python, "-c", "import numpy, scipy.linalg"])
        )
        return (
            measure_seconds(lambda: run_command([*app_command, "recommend", config.report_path]))
            / import_seconds
        )

    def measure_simulate(app_command: AppCommand) -> float:
        return measure_seconds(
            lambda: run_command([*app_command, "simulate", "--from", config.report_path])
        )

    for app_command in config.app_commands:
        measure_simulate(app_command)  # warm up the JIT cache
    compare_measurements(
        "recommend", config.app_commands, measure_recommend_ratio, 9, "times numpy and scipy.linalg"
    )
    compare_measurements("simulate --from", config.app_commands, measure_simulate, 3)


def compare_first_run(config: ComparisonConfig) -> None:
    """Compare `recommend` including JIT compilation, on a copy of `app` without numba's cache."""

    def measure_cold_recommend(app_command: AppCommand) -> float:
        python = Path(app_command[0]).with_name("python")
        package_directory = python.parents[2] / "app"
        with tempfile.TemporaryDirectory() as directory:
            shutil.copytree(
                package_directory, Path(directory, "app"), ignore=shutil.ignore_patterns("*.nb?")
            )
            command = [python, "-P", "-m", "app", "recommend", config.report_path]
            return measure_seconds(lambda: run_command(command, PYTHONPATH=directory))

    compare_measurements("the first recommend", config.app_commands, measure_cold_recommend, 3)


def compare_imports(config: ComparisonConfig) -> None:
    """Compare the import of a million rows, relative to a plain COPY."""

    def measure_import_ratio(app_command: AppCommand) -> float:
        with open_temporary_database(app_command) as database_url:
            import_seconds = measure_seconds(
                lambda: run_command([*app_command, "import", path], database_url)
            )
            return import_seconds / measure_baseline_copy(database_url, csv_data)

    csv_data = synthetic_data.to_csv(synthetic_data.generate_report("large", 1000, 10, 100))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.csv")
        path.write_bytes(csv_data)
        compare_measurements(
            "import a million rows", config.app_commands, measure_import_ratio, 3, "times COPY"
        )


@contextmanager
def start_deployments(
    config: ComparisonConfig, reports: Iterator[Report]
) -> Iterator[list[Deployment]]:
    """Yield a deployment of each installation, with `reports` imported and no worker."""
    with ExitStack() as stack:
        database_urls = [
            stack.enter_context(open_temporary_database(app_command))
            for app_command in config.app_commands
        ]
        for report in reports:
            synthetic_data.load_into_database(database_urls[0], report)
        copy_account(*database_urls)
        yield [
            Deployment(
                app_command,
                database_url,
                stack.enter_context(
                    start_server([*app_command, "serve", "--no-worker"], database_url)
                ),
            )
            for app_command, database_url in zip(config.app_commands, database_urls, strict=True)
        ]


def copy_account(source_url: str, target_url: str) -> None:
    """Copy campaigns, ad lines and observations, limited to the columns that the target has."""
    with (
        psycopg.connect(source_url, autocommit=True) as source,
        psycopg.connect(target_url, autocommit=True) as target,
    ):
        for table in ("campaigns", "ad_lines", "observations"):
            columns = [name for (name,) in target.execute(COLUMN_NAMES_SQL, [table])]
            target_names = ", ".join(columns)
            source_names = ", ".join(CURRENT_COLUMN_NAMES.get(name, name) for name in columns)
            with (
                source.cursor().copy(f"COPY {table} ({source_names}) TO STDOUT") as copy_out,
                target.cursor().copy(f"COPY {table} ({target_names}) FROM STDIN") as copy_in,
            ):
                for chunk in copy_out:
                    copy_in.write(chunk)
        for connection in (source, target):
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")


def compare_allocations(config: ComparisonConfig) -> None:
    """Compare uncached latency and stored throughput, relative to the baseline route."""

    def measure_latency_ratio(deployment: Deployment) -> float:
        latencies = [
            http_timings.measure_uncached_allocation(deployment.client, "c1") for _ in range(100)
        ]
        baseline_seconds = baseline_client.measure_request("GET", "/c0", repeat_count=500)
        return statistics.median(latencies) / baseline_seconds

    def measure_throughput_ratio(deployment: Deployment) -> float:
        path = "/v1/campaigns/c0/allocation"
        deployment.client.send_request("GET", path)
        baseline_seconds = http_timings.measure_seconds_per_request(baseline_client.port, "/c0")
        stored_seconds = http_timings.measure_seconds_per_request(deployment.client.port, path)
        return baseline_seconds / stored_seconds

    reports = iter([synthetic_data.generate_report("c", 20, 5, 50)])
    with (
        start_deployments(config, reports) as deployments,
        start_server(BASELINE_APP_COMMAND, deployments[0].database_url) as baseline_client,
    ):
        for deployment in deployments:
            measure_background_run(deployment, "/v1/refits")
        compare_measurements(
            "uncached allocation", deployments, measure_latency_ratio, 7, "times baseline latency"
        )
        compare_measurements(
            "stored allocation", deployments, measure_throughput_ratio, 7, "of baseline throughput"
        )


def measure_background_run(deployment: Deployment, path: str) -> float:
    """Return the seconds of the run that POST `path` starts, on a new worker, after its startup."""
    with (
        psycopg.connect(deployment.database_url, autocommit=True) as connection,
        start_process([*deployment.app_command, "worker"], deployment.database_url) as worker,
    ):
        connection.execute("TRUNCATE allocations")
        while not connection.execute("TABLE procrastinate_workers").rowcount:
            time.sleep(0.02)
        seconds = deployment.client.measure_request("POST", f"{path}?wait=true")
        print(f"  {path}: {seconds:.1f} s, {format_peak_memory(worker)}", flush=True)
    return seconds


def generate_large_account() -> Iterator[Report]:
    """Return ten lazily generated reports, each with 1,000 campaigns."""
    return (
        synthetic_data.generate_report(prefix, 1000, 10, 90, seed=ord(prefix))
        for prefix in SHARD_PREFIXES
    )


def compare_plans(config: ComparisonConfig) -> None:
    """Compare a refit and a plan of the large account, with the clicks objective."""
    with start_deployments(config, generate_large_account()) as deployments:
        compare_measurements(
            "refit 10,000 campaigns, clicks",
            deployments,
            lambda deployment: measure_background_run(deployment, "/v1/refits"),
            1,
        )
        compare_measurements(
            "plan 10,000 campaigns",
            deployments,
            lambda deployment: measure_background_run(deployment, "/v1/plans"),
            2,
        )


def compare_refits(config: ComparisonConfig) -> None:
    """Compare a refit of the large account, with clicks and delayed, restated conversions."""

    def generate_restated_reports() -> Iterator[Report]:
        for report in generate_large_account():
            yield synthetic_data.simulate_conversion_export(report, 89, days_ago=1)
            yield synthetic_data.simulate_conversion_export(report, 30)

    with start_deployments(config, generate_restated_reports()) as deployments:
        compare_measurements(
            "refit 10,000 campaigns, conversions",
            deployments,
            lambda deployment: measure_background_run(deployment, "/v1/refits"),
            2,
        )


COMPARISONS_BY_NAME = {
    comparison.__name__.removeprefix("compare_"): comparison
    for comparison in (
        compare_allocations,
        compare_commands,
        compare_first_run,
        compare_imports,
        compare_plans,
        compare_refits,
    )
}

if __name__ == "__main__":
    other_executable, report_path, *comparison_names = sys.argv[1:]
    app_commands = (APP_COMMAND, [os.path.abspath(other_executable)])
    for name in comparison_names or COMPARISONS_BY_NAME:
        COMPARISONS_BY_NAME[name](ComparisonConfig(app_commands, report_path))
