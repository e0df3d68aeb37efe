"""Timings of maximum-size inputs under a memory limit, and their effect on other requests."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import orjson

from app.domain import input_limits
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

MEMORY_LIMITED_APP_COMMAND = ["prlimit", f"--data={3 * 2**30}", *APP_COMMAND]
READER_COUNT = 20
POLL_INTERVAL_SECONDS = 0.02


@contextmanager
def monitor_max_latencies(
    client: BenchmarkClient, timers: list[Callable[[BenchmarkClient], float]]
) -> Iterator[list[float]]:
    """Call each of `timers` repeatedly, with its own thread and connection, until the block exits.

    The yielded list then holds each timer's maximum latency in seconds.
    """
    stop_event, max_latencies = threading.Event(), [0.0] * len(timers)

    def poll_until_stopped(index: int) -> None:
        thread_client = BenchmarkClient(client.port, client.process)
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            max_latencies[index] = max(max_latencies[index], timers[index](thread_client))

    with ThreadPoolExecutor(len(timers)) as executor:
        futures = [executor.submit(poll_until_stopped, index) for index in range(len(timers))]
        try:
            yield max_latencies
        finally:
            stop_event.set()
    for future in futures:
        future.result()


def make_request_timer(path: str) -> Callable[[BenchmarkClient], float]:
    """Return a function that measures one GET of `path`, in seconds."""
    return lambda client: client.measure_request("GET", path)


def measure_max_size_campaign(client: BenchmarkClient) -> None:
    """Print timings for a campaign with the maximum ad lines, attributes, grid and batch size."""
    ad_lines = [
        {
            "id": f"line-{ad_line_index}",
            "attributes": {
                f"a{attribute_index}": f"v{ad_line_index % (attribute_index + 2)}"
                for attribute_index in range(input_limits.MAX_ATTRIBUTES)
            },
        }
        for ad_line_index in range(input_limits.MAX_AD_LINES)
    ]
    campaign = {
        "id": "big0",
        "daily_budget": 40_000,
        "shares": input_limits.MAX_SHARES,
        "ad_lines": ad_lines,
    }
    print_timing(
        "create the campaign",
        client.measure_request("POST", "/v1/campaigns", orjson.dumps(campaign)),
    )
    report = synthetic_data.generate_report(
        "big",
        1,
        input_limits.MAX_AD_LINES,
        input_limits.MAX_BATCH_ROWS // input_limits.MAX_AD_LINES,
    )
    body = synthetic_data.to_json_batch(report)
    with monitor_max_latencies(client, [make_request_timer("/health")]) as max_latencies:
        print_timing(
            "POST 200,000 observations", client.measure_request("POST", "/v1/rewards", body)
        )
    print_timing("max latency of /health during the POST", *max_latencies)
    print_timing("refit", client.measure_request("POST", "/v1/refits?wait=true"))
    for resource in ("allocation", "response-curves", "report"):
        print_timing(
            f"GET its {resource}", client.measure_request("GET", f"/v1/campaigns/big0/{resource}")
        )
    print_timing("campaign page", client.measure_request("GET", "/campaigns/big0"))


def measure_requests_during_dry_run(client: BenchmarkClient, database_url: str) -> None:
    """Print the maximum latency of other requests during the dry run of a large import."""
    synthetic_data.load_into_database(
        database_url, synthetic_data.generate_report("other", 1, 5, 50)
    )
    synthetic_data.load_into_database(
        database_url, synthetic_data.generate_report("held", 600, 10, 10)
    )
    upload_body = http_timings.MULTIPART_BODY_TEMPLATE % synthetic_data.to_csv(
        synthetic_data.generate_report("held", 600, 10, 100)
    )
    campaign_ids = ["other0", *(f"held{index}" for index in range(READER_COUNT))]
    allocation_timers = [
        partial(http_timings.measure_uncached_allocation, campaign_id=campaign_id)
        for campaign_id in campaign_ids
    ]
    post_dry_run = partial(
        client.send_request,
        "POST",
        "/v1/imports?dry_run=true&replace=true",
        upload_body,
        http_timings.MULTIPART_CONTENT_TYPE,
    )
    timers = [make_request_timer("/ready"), *allocation_timers]
    with monitor_max_latencies(client, timers) as max_latencies:
        print_timing("dry run of 600,000 rows, with 20 readers", measure_seconds(post_dry_run))
    ready_latency, unrelated_latency, *imported_latencies = max_latencies
    print_timing("max latency of /ready during the dry run", ready_latency)
    print_timing("max allocation latency, campaign not in the file", unrelated_latency)
    print_timing("max allocation latency, campaigns in the file", max(imported_latencies))


def main() -> None:
    with (
        open_temporary_database() as database_url,
        start_server([*MEMORY_LIMITED_APP_COMMAND, "serve", "--no-worker"], database_url) as client,
        start_process([*MEMORY_LIMITED_APP_COMMAND, "worker"], database_url) as worker,
    ):
        measure_max_size_campaign(client)
        measure_requests_during_dry_run(client, database_url)
        print("API:", format_peak_memory(client.process), "worker:", format_peak_memory(worker))
