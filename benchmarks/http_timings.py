"""HTTP request timings that several benchmarks share."""

import asyncio
import datetime as dt
import itertools
import secrets
import time
from functools import partial

import orjson

from benchmarks import synthetic_data
from benchmarks.harness import (
    APP_COMMAND,
    BenchmarkClient,
    measure_seconds,
    print_timing,
    start_server,
)

MULTIPART_BODY_TEMPLATE = (
    b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n%s\r\n--x--\r\n'
)

MULTIPART_CONTENT_TYPE = "multipart/form-data; boundary=x"

# Days after yesterday. It starts past tomorrow, whose allocation other timings store.
_day_offset_counter = itertools.count(3)


def measure_uncached_allocation(client: BenchmarkClient, campaign_id: str) -> float:
    """Return the seconds to compute and store an allocation. Each call requests a new date."""
    date = synthetic_data.YESTERDAY + dt.timedelta(next(_day_offset_counter))
    return client.measure_request("GET", f"/v1/campaigns/{campaign_id}/allocation?date={date}")


def measure_seconds_per_request(
    port: int, path: str, connection_count: int = 8, requests_per_connection: int = 600
) -> float:
    """Return the inverse of the throughput of GET `path` over concurrent connections."""

    async def send_requests() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in range(requests_per_connection):
            writer.write(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
            headers = await reader.readuntil(b"\r\n\r\n")
            if not headers.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(headers)
            await reader.readexactly(int(headers.split(b"content-length: ")[1].split()[0]))
        writer.close()

    async def run_connections() -> None:
        await asyncio.gather(*(send_requests() for _ in range(connection_count)))

    start_time = time.perf_counter()
    asyncio.run(run_connections())
    return (time.perf_counter() - start_time) / (connection_count * requests_per_connection)


def measure_all_routes(client: BenchmarkClient, prefix: str) -> None:
    """Print the latency of the routes and pages. Campaigns `prefix`0 to `prefix`9 must exist."""
    campaign_path = f"/v1/campaigns/{prefix}0"
    observation = {
        "campaign_id": f"{prefix}0",
        "ad_line_id": "line-0",
        "date": synthetic_data.YESTERDAY,
        "reward": 9,
        "spend": 9,
    }
    dates = dict.fromkeys(("start_date", "end_date"), synthetic_data.YESTERDAY)
    # These change state or depend on an earlier change, so each is sent once, in order.
    stateful_requests = [
        ("POST", "/v1/campaigns", {"id": "new", "daily_budget": 9, "ad_lines": [{"id": "a"}]}),
        ("PATCH", "/v1/campaigns/new", {"daily_budget": 10}),
        ("PUT", "/v1/campaigns/new/ad-lines/b", {}),
        ("PATCH", "/v1/campaigns/new/ad-lines/b", {"paused": True}),
        ("DELETE", "/v1/campaigns/new/rewards?all=true", None),
        ("DELETE", "/v1/campaigns/new", None),
        ("PATCH", "/v1/models/revenue", {"exploration": 0.2}),
        ("POST", "/v1/rewards", {"observations": [observation]}),
        ("POST", f"{campaign_path}/forecast", {"budgets": {"line-0": 20}}),
        (
            "POST",
            "/v1/experiments",
            {"id": "x", "campaign_ids": [f"{prefix}{index}" for index in range(1, 9)]},
        ),
        ("POST", "/v1/experiments/x/stop", None),
        ("POST", f"{campaign_path}/events", {"id": "e", "kind": "exclusion"} | dates),
        ("GET", f"{campaign_path}/events", None),
        ("GET", f"{campaign_path}/events/e", None),
        ("DELETE", f"{campaign_path}/events/e", None),
        ("DELETE", f"/v1/campaigns/{prefix}9/ad-lines/line-1", None),
    ]
    for method, path, body in stateful_requests:
        print_timing(
            f"{method} {path}",
            client.measure_request(method, path, None if body is None else orjson.dumps(body)),
        )
    read_paths = [
        "/v1/campaigns",
        campaign_path,
        *(
            f"{campaign_path}/{resource}"
            for resource in ("rewards", "allocation", "allocations", "response-curves", "report")
        ),
        f"{campaign_path}/allocation?format=csv",
        f"{campaign_path}/allocation?format=google",
        "/v1/changes",
        "/v1/allocations",
        "/v1/models/clicks",
        "/v1/experiments",
        "/v1/experiments/x",
        "/health",
        "/ready",
        "/metrics",
        "/docs",
        "/",
        "/?q=9&page=2",
        f"/campaigns/{prefix}0",
        f"/campaigns/{prefix}0/ad-lines/line-0",
        f"/campaigns/{prefix}0/report",
        "/experiments/x",
    ]
    for path in read_paths:
        print_timing(f"GET {path}", client.measure_request("GET", path, repeat_count=5))
    upload_body = MULTIPART_BODY_TEMPLATE % synthetic_data.to_csv(
        synthetic_data.generate_report("imported", 3, 80, 60)
    )
    print_timing(
        "POST /v1/imports, 14,400 rows",
        measure_seconds(
            lambda: client.send_request("POST", "/v1/imports", upload_body, MULTIPART_CONTENT_TYPE)
        ),
    )


def measure_api_key_routes(database_url: str) -> None:
    """Print the latency of the API key routes, and of authentication with a stored key."""
    owner_key = secrets.token_hex()
    with start_server(
        [*APP_COMMAND, "serve", "--no-worker"], database_url, BUDGET_BANDIT_API_KEYS=owner_key
    ) as client:
        client.api_key = owner_key
        responses = []

        def create_key() -> None:
            responses.append(
                client.send_request("POST", "/v1/keys", orjson.dumps({"name": str(len(responses))}))
            )

        print_timing("POST /v1/keys", measure_seconds(create_key, repeat_count=100))
        print_timing(
            "GET /v1/keys, 100 keys", client.measure_request("GET", "/v1/keys", repeat_count=5)
        )
        first_key, second_key = map(orjson.loads, responses[:2])
        print_timing(
            "DELETE /v1/keys/{id}", client.measure_request("DELETE", f"/v1/keys/{first_key['id']}")
        )
        measure_read = partial(
            client.measure_request, "GET", "/v1/campaigns/c0/allocation", repeat_count=500
        )
        owner_seconds = measure_read()
        client.api_key = second_key["key"]
        print_timing("stored allocation, stored key vs API_KEYS", measure_read(), owner_seconds)
