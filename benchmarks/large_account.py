"""Timings on 10,000 campaigns of 10 ad lines over 90 days, with one worker and with two."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from subprocess import Popen
from typing import Any

import orjson
import psycopg

from benchmarks import http_timings, synthetic_data
from benchmarks.harness import (
    APP_COMMAND,
    BenchmarkClient,
    format_peak_memory,
    measure_seconds,
    open_temporary_database,
    print_timing,
    start_process,
    start_server,
)

WORKER_COMMAND = ["nice", "-n", "10", *APP_COMMAND, "worker"]  # same priority as under `serve`
WORKING_MODELS = ("linear", "nn", "gp")
BUDGETS_DIGEST_SQL = (
    "SELECT md5(string_agg(md5(amounts), '' ORDER BY campaign_key)) FROM allocations"
)
MODEL_DIGESTS_SQL = "SELECT md5(arrays) FROM model_versions ORDER BY version DESC"
HAS_STALE_SUMMARIES_SQL = """SELECT count(*) < (SELECT count(*) FROM campaigns)
    FROM campaign_status_summaries
    WHERE model_version = (SELECT max(version) FROM model_versions)"""


def measure_refit_per_working_model(client: BenchmarkClient, database_url: str) -> dict[str, float]:
    """Return the seconds that a refit takes with each of `WORKING_MODELS`."""
    seconds_by_model = {}
    for working_model in WORKING_MODELS:
        with psycopg.connect(database_url) as connection:  # a PATCH would trigger its own refit
            connection.execute("UPDATE models SET working_model = %s", [working_model])
        seconds_by_model[working_model] = client.measure_request("POST", "/v1/refits?wait=true")
    return seconds_by_model


def measure_allocation_latencies(
    client: BenchmarkClient, sample_count: int
) -> list[tuple[float, float]]:
    """Return the (median, 99th percentile) seconds of stored and then of uncached allocations."""
    samples = []
    for _ in range(sample_count):
        stored_seconds = client.measure_request("GET", "/v1/campaigns/small0/allocation")
        samples.append((stored_seconds, http_timings.measure_uncached_allocation(client, "small1")))
        time.sleep(0.005)
    return [
        (statistics.median(latencies), statistics.quantiles(latencies, n=100)[-1])
        for latencies in zip(*samples, strict=True)
    ]


def measure_plan_run(client: BenchmarkClient, database_url: str) -> tuple[float, object]:
    """Return the seconds that a plan takes, and digests of its budgets and of the latest model."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("TRUNCATE allocations")
        seconds = client.measure_request("POST", "/v1/plans?wait=true")
        digests = [
            connection.execute(query).fetchone()
            for query in (BUDGETS_DIGEST_SQL, MODEL_DIGESTS_SQL)
        ]
    return seconds, digests


def wait_for_status_summaries(database_url: str) -> None:
    """Block until every campaign has a status summary for the latest model.

    The worker recomputes all summaries after each refit, which would disturb other timings.
    """
    with psycopg.connect(database_url, autocommit=True) as connection:
        while connection.execute(HAS_STALE_SUMMARIES_SQL).fetchone()[0]:
            time.sleep(0.2)


def measure_campaign_list_page(client: BenchmarkClient, database_url: str) -> None:
    """Print the list page's latency without status summaries, and the time to rebuild them."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("TRUNCATE campaign_status_summaries")
    print_timing("campaign list, without status summaries", client.measure_request("GET", "/"))
    print_timing(
        "compute all status summaries, one worker",
        measure_seconds(lambda: wait_for_status_summaries(database_url)),
    )


def wait_for_refit(client: BenchmarkClient) -> dict[str, Any]:
    """Block until the clicks model is not refitting, and return its API representation."""
    while (model := orjson.loads(client.send_request("GET", "/v1/models/clicks")))["refitting"]:
        time.sleep(0.2)
    return model


def store_account_shard(database_url: str, prefix: str) -> None:
    """Import a tenth of the account: 1,000 campaigns, seeded by the one-letter `prefix`."""
    synthetic_data.load_into_database(
        database_url, synthetic_data.generate_report(prefix, 1000, 10, 90, seed=ord(prefix))
    )


def measure_refits(client: BenchmarkClient, database_url: str, worker: Popen[bytes]) -> float:
    """Import the account, and print the refit times at a tenth of its size and at full size.

    Return the seconds of the full-size refit with the default working model.
    """
    synthetic_data.load_into_database(
        database_url, synthetic_data.generate_report("small", 2, 5, 50)
    )
    # This triggers a refit, which warms up the worker.
    client.send_request("PATCH", "/v1/models/clicks", orjson.dumps({"working_model": "nn"}))
    synthetic_data.load_into_database(
        database_url, synthetic_data.generate_report("a", 1000, 10, 90)
    )
    shard_seconds = measure_refit_per_working_model(client, database_url)
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(partial(store_account_shard, database_url), "bcdefghij"))
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
    full_seconds = measure_refit_per_working_model(client, database_url)
    for working_model in WORKING_MODELS:
        print_timing(
            f"refit, {working_model}, one worker, full size vs a tenth",
            full_seconds[working_model],
            shard_seconds[working_model],
            format_peak_memory(worker),
        )
    return full_seconds["gp"]


def measure_requests_during_refit(client: BenchmarkClient) -> None:
    """Print allocation latencies during a refit, against those of the idle service."""
    idle_latencies = measure_allocation_latencies(client, 200)
    client.send_request("POST", "/v1/refits")
    refit_latencies = measure_allocation_latencies(client, 300)
    for label, (median, p99), (idle_median, _) in zip(
        ("stored", "uncached"), refit_latencies, idle_latencies, strict=True
    ):
        print_timing(
            f"GET {label} allocation during a refit",
            median,
            idle_median,
            f"p99 {1000 * p99:.1f} ms",
        )


def kill_worker_during_refit(
    client: BenchmarkClient, database_url: str, worker: Popen[bytes], delay_seconds: float
) -> None:
    """Kill `worker` during a refit, and print whether the model still equals the previous one."""
    client.send_request("POST", "/v1/refits")
    time.sleep(delay_seconds)
    worker.kill()
    last_refit = wait_for_refit(client)["last_refit"]
    with psycopg.connect(database_url) as connection:
        latest_digest, previous_digest = connection.execute(MODEL_DIGESTS_SQL).fetchmany(2)
    is_same_model = latest_digest == previous_digest
    print(f"one worker killed mid-refit; same model: {is_same_model}; {last_refit}")


def main() -> None:
    with ExitStack() as stack:
        database_url = stack.enter_context(open_temporary_database())
        client = stack.enter_context(
            start_server([*APP_COMMAND, "serve", "--no-worker"], database_url)
        )
        worker = stack.enter_context(start_process(WORKER_COMMAND, database_url))
        refit_seconds = measure_refits(client, database_url, worker)
        measure_campaign_list_page(client, database_url)
        plan_seconds, digests = measure_plan_run(client, database_url)
        print_timing("plan, one worker", plan_seconds, note=format_peak_memory(worker))
        measure_requests_during_refit(client)

        stack.enter_context(start_process(WORKER_COMMAND, database_url))
        wait_for_refit(client)
        two_worker_seconds = client.measure_request("POST", "/v1/refits?wait=true")
        print_timing("refit, two workers vs one", two_worker_seconds, refit_seconds)
        two_worker_seconds, two_worker_digests = measure_plan_run(client, database_url)
        note = f"same model and budgets: {two_worker_digests == digests}"
        print_timing("plan, two workers vs one", two_worker_seconds, plan_seconds, note)
        kill_worker_during_refit(client, database_url, worker, delay_seconds=refit_seconds / 4)

        wait_for_status_summaries(database_url)
        csv_path = "/v1/allocations?format=csv"
        print_timing(f"GET {csv_path}, stored", client.measure_request("GET", csv_path))
        http_timings.measure_all_routes(client, "a")
        print("API:", format_peak_memory(client.process))
