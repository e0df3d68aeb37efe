"""Helpers shared by the tests."""

import csv
import datetime as dt
import io
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import httpx
import numpy as np
import pytest
from pydantic import TypeAdapter

from app.bandit.preprocessing.history import AD_LINE_METADATA_DTYPE, History
from app.domain.observations import UNKNOWN_AGE
from app.domain.restatements import MAX_AGE_DAYS, create_empty_restatements
from app.recommendation import batches

PROJECT_ROOT = Path(__file__).parents[1]
EXPORTS_DIRECTORY = PROJECT_ROOT / "tests" / "ingest" / "exports"
FIRST_DAY = dt.date(2025, 3, 1)  # the date of day index 0
CLI_COMMAND = [sys.executable, "-m", "app"]
# Overwrites six bytes of the serialized model whose version is the statement's parameter.
CORRUPT_MODEL_VERSION_SQL = """
    UPDATE model_versions SET arrays = overlay(arrays PLACING 'damage' FROM 300) WHERE version = %s
"""


def format_day(day_index):
    """Return the ISO date that is `day_index` days after `FIRST_DAY`."""
    return (FIRST_DAY + dt.timedelta(day_index)).isoformat()


def assert_success(response):
    """Assert that `response` has a 2xx status, and return its JSON body, or None if it is empty."""
    assert response.is_success, response.text
    return response.json() if response.content else None


def assert_problem(response, status=422):
    """Assert that `response` is a problem details error with `status`, and return its `detail`."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def make_auth_headers(api_key):
    """Return the headers that send `api_key` as a bearer token."""
    return {"Authorization": f"Bearer {api_key}"}


def to_csv(rows, encoding="utf-8", **dialect):
    """Return `rows` as CSV bytes. `dialect` holds options for `csv.writer`."""
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue().encode(encoding)


def parse_csv(data, encoding="utf-8-sig", **dialect):
    """Return the rows of the CSV bytes `data` as dicts keyed by column name."""
    return list(csv.DictReader(io.StringIO(data.decode(encoding), newline=""), **dialect))


def parse_response(response_type, response):
    """Assert that `response` succeeded, and return its body validated as `response_type`.

    A missing or unknown field fails validation.
    """
    assert_success(response)
    return TypeAdapter(response_type).validate_json(response.content)


def get_budgets(allocation):
    """Return the budgets in the JSON `allocation`, by ad line id."""
    return {ad_line["id"]: ad_line["budget"] for ad_line in allocation["ad_lines"]}


def get_previous_budgets(allocation):
    """Return the previous budgets in the JSON `allocation`, by ad line id."""
    return {ad_line["id"]: ad_line["previous_budget"] for ad_line in allocation["ad_lines"]}


def sum_with_unallocated(allocation):
    """Return the exact `Decimal` sum of the budgets in `allocation` and its unallocated amount."""
    return sum(
        Decimal(str(amount))
        for amount in [*get_budgets(allocation).values(), allocation["unallocated"]]
    )


def wait_until(condition, timeout_seconds=90):
    """Poll `condition` and return its first truthy value, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(0.05)
    return value


class ApiClient(httpx.Client):
    """An HTTP client with shortcuts for common API calls. The default campaign id is "c"."""

    def create_campaign(self, ad_line_specs="abc", **settings):
        """Post a campaign with a daily budget of 300, and return the unchecked response.

        Each item of `ad_line_specs` is an ad line's id or its JSON object, so "abc" gives three
        ad lines. `settings` add or override fields of the request body.
        """
        ad_lines = [{"id": spec} if isinstance(spec, str) else spec for spec in ad_line_specs]
        return self.post(
            "/v1/campaigns", json={"id": "c", "daily_budget": 300, "ad_lines": ad_lines} | settings
        )

    def post_observations(self, *observations, campaign_id="c"):
        """Post `observations` in one batch, and return the unchecked response."""
        rows = [{"campaign_id": campaign_id} | observation for observation in observations]
        return self.post("/v1/rewards", json={"observations": rows})

    def simulate_days(self, days, rate_by_ad_line, spend=100, campaign_id="c", money_scale=1):
        """Post simulated observations, assert success, and return the response body.

        `days` is a count of days from `FIRST_DAY`, or an iterable of day indices. Each day, an ad
        line's reward is Poisson with mean `rate * spend`, and its spend and budget are both
        `spend * money_scale`. Every call uses the same seed.
        """
        rng = np.random.default_rng(0)
        observations = [
            {
                "ad_line_id": ad_line_id,
                "date": format_day(day_index),
                "reward": int(rng.poisson(rate * spend)),
            }
            | {"spend": spend * money_scale, "budget": spend * money_scale}
            for day_index in (range(days) if isinstance(days, int) else days)
            for ad_line_id, rate in rate_by_ad_line.items()
        ]
        return assert_success(self.post_observations(*observations, campaign_id=campaign_id))

    def get_allocation(self, day_index, campaign_id="c", **query):
        """Request the allocation for `day_index`, assert success, and return it."""
        return assert_success(
            self.get(
                f"/v1/campaigns/{campaign_id}/allocation",
                params={"date": format_day(day_index)} | query,
            )
        )

    def list_observations(self, campaign_id="c", **query):
        """Return one page of the campaign's stored observations, filtered by `query`."""
        response = self.get(f"/v1/campaigns/{campaign_id}/rewards", params=query)
        return assert_success(response)["items"]

    def refit_models(self):
        """Request a refit, wait for a worker to finish it, and return the response body."""
        return assert_success(self.post("/v1/refits?wait=true"))

    def upload_report(self, data, **options):
        """Import the report `data` with the query `options`, and return the unchecked response."""
        return self.post("/v1/imports", files={"file": ("report.csv", data)}, params=options)

    def is_responding(self, path="/ready"):
        """Return whether the server accepts a connection and returns a 2xx status for `path`."""
        try:
            return self.get(path).is_success
        except httpx.TransportError:
            return False


def build_process_env(**env_overrides):
    """Return the environment variables for a subprocess, with `env_overrides` applied.

    The developer's own service settings are removed. Refits are scheduled for 29 February only.
    """
    inherited_env = {
        name: value
        for name, value in os.environ.items()
        if name != "DATABASE_URL" and not name.startswith("BUDGET_BANDIT_")
    }
    return (
        inherited_env
        | {"BUDGET_BANDIT_LOG_LEVEL": "WARNING", "BUDGET_BANDIT_REFIT_CRON": "0 0 29 2 *"}
        | env_overrides
    )


def run_command(*arguments, **env_overrides):
    """Run the CLI with `arguments` until it exits, and return the unchecked `CompletedProcess`."""
    command = [*CLI_COMMAND, *map(str, arguments)]
    return subprocess.run(
        command,
        env=build_process_env(**env_overrides),
        capture_output=True,
        text=True,
        check=False,
        timeout=200,
    )


def require_program(name, *extra_directories):
    """Return the path of the program `name`, searching PATH and then `extra_directories`.

    If it is not installed, skip the test, or fail it in CI.
    """
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *extra_directories]))
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {name} on PATH")
    return path


def set_batch_size(monkeypatch, ad_line_count):
    """Set the size of a batch and of the pilot fit's sample, so that a small run has many parts."""
    monkeypatch.setattr(batches, "MAX_BATCH_AD_LINES", ad_line_count)
    monkeypatch.setattr(batches, "PILOT_SAMPLE_AD_LINES", ad_line_count)


def find_free_port():
    """Return a loopback TCP port that is currently unused."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_process(*arguments, output=subprocess.DEVNULL, **env_overrides):
    """Start the CLI with `arguments`, yield its `Popen`, and terminate it on exit.

    Its stdout and stderr both go to `output`.
    """
    command = [*CLI_COMMAND, *map(str, arguments)]
    with subprocess.Popen(
        command, env=build_process_env(**env_overrides), stdout=output, stderr=output
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def run_service(*arguments, **process_options):
    """Run `serve` or `demo` in a subprocess on a free port, and yield a client once it is ready.

    `process_options` go to `run_process`. The client's `process` attribute is the `Popen`.
    """
    port = find_free_port()
    with (
        run_process(*arguments, "--port", port, **process_options) as process,
        ApiClient(base_url=f"http://127.0.0.1:{port}", timeout=120) as api,
    ):
        wait_until(lambda: process.poll() is not None or api.is_responding())
        assert process.poll() is None
        api.process = process
        yield api


def make_history(reward, spend, ad_line_counts, attributes=None, budget=None):
    """Return a `History` of complete, mature days for USD campaigns with a daily budget of 100.

    `reward`, `spend` and `budget` have shape (ad lines, days); a NaN spend marks a missing
    observation. `ad_line_counts` gives the number of consecutive ad lines in each campaign.
    """
    campaign_count, day_count = len(ad_line_counts), spend.shape[1]
    all_nan, all_false = np.full(spend.shape, np.nan), np.zeros(spend.shape, dtype=bool)
    metadata = np.zeros(len(spend), AD_LINE_METADATA_DTYPE)
    metadata["source"] = np.arange(campaign_count).repeat(ad_line_counts)
    metadata["delay_days"] = np.nan
    return History(
        campaign_offsets=np.concatenate([[0], np.cumsum(ad_line_counts)]),
        currencies=["USD"] * campaign_count,
        daily_budget=np.full(campaign_count, 100.0),
        grid_size=np.full(campaign_count, 10),
        dates=np.tile(1000 - np.arange(day_count)[::-1], (campaign_count, 1)),
        is_recommendation_applied=np.zeros((campaign_count, day_count), dtype=bool),
        attributes=attributes or [{}] * len(spend),
        ad_line_metadata=metadata,
        restatements=create_empty_restatements(),
        reward=np.where(np.isnan(spend), np.nan, reward),
        clicks=all_nan,
        spend=spend,
        budget=all_nan if budget is None else budget,
        recommended_budget=all_nan,
        is_provisional=all_false,
        is_partial=all_false,
        first_age=np.full(spend.shape, UNKNOWN_AGE),
        age=np.full(spend.shape, MAX_AGE_DAYS),
        maturity_ratio=np.ones(spend.shape),
        is_excluded=all_false,
        promotion_multiplier=np.ones(spend.shape),
    )
