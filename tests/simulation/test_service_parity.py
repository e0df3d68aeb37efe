"""The simulator and the offline commands give the service's allocations, without a database."""

import csv
import datetime as dt
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from app.domain.model import ModelSettings
from app.simulation.bandit_policy import BanditPolicy, InMemoryRecommender
from app.simulation.episode import run_episode
from app.simulation.registry import EnvironmentConfig
from tests.support import (
    EXPORTS_DIRECTORY,
    assert_success,
    get_budgets,
    run_command,
    set_batch_size,
)

REPORT_PATH = EXPORTS_DIRECTORY / "google.csv"


class ServiceParityPolicy:
    """Sends the same observations to `BanditPolicy` and the service, and asserts equal budgets."""

    def __init__(self, api, service_context, account):
        self.api, self.account = api, account
        self.policy = BanditPolicy(account, 0, InMemoryRecommender(ModelSettings()))
        self.compared_day_count = 0
        service_context.now = lambda: dt.datetime.combine(self.policy.today, dt.time(), dt.UTC)
        for campaign in self.policy.campaigns:
            ad_lines = [
                {"id": ad_line.id, "attributes": ad_line.attributes}
                for ad_line in campaign.ad_lines
            ]
            daily_budget = float(campaign.daily_budget)
            assert_success(api.create_campaign(ad_lines, id=campaign.id, daily_budget=daily_budget))

    def select_budgets(self, campaign_indices, day_index):
        self.api.refit_models()
        response = self.api.get("/v1/allocations", params={"date": self.policy.today})
        allocations = assert_success(response)["items"]
        served_budgets = [list(get_budgets(allocation).values()) for allocation in allocations]
        budgets = self.policy.select_budgets(campaign_indices, day_index)
        assert served_budgets == budgets.tolist()
        self.compared_day_count += 1
        return budgets

    def observe_feedback(self, campaign_indices, day_index, feedback):
        date = self.policy.today.isoformat()
        self.policy.observe_feedback(campaign_indices, day_index, feedback)
        field_names = ["reward", "spend"] + ["budget"] * self.account.reports_budgets
        rows = []
        for campaign_index, ad_line_index in np.ndindex(feedback.reward.shape):
            campaign = self.policy.campaigns[campaign_index]
            row = {"campaign_id": campaign.id, "ad_line_id": campaign.ad_lines[ad_line_index].id}
            for name in field_names:
                row[name] = float(getattr(feedback, name)[campaign_index, ad_line_index])
            rows.append(row | {"date": date})
        assert_success(self.api.post_observations(*rows))


@pytest.mark.parametrize(
    ("environment_name", "batch_size"),
    [("undeliverable", 3000), ("no-budgets", 3000), ("advice-ignored", 3000), ("steady", 8)],
)
def test_simulator_budgets_match_service_exactly(
    api, service_context, monkeypatch, environment_name, batch_size
):
    set_batch_size(monkeypatch, batch_size)
    config = EnvironmentConfig(
        environment_name, campaign_count=5, ad_lines_per_campaign=4, day_count=10
    )
    environment = config.build_environment(0)
    policy = ServiceParityPolicy(api, service_context, environment.account)
    run_episode(environment, policy)
    assert policy.compared_day_count >= 10


def test_recommend_matches_service_after_import(api):
    output = json.loads(run_command("recommend", REPORT_PATH, "--json").stdout)
    assert_success(api.upload_report(REPORT_PATH.read_bytes()))
    api.refit_models()
    response = api.get("/v1/allocations", params={"date": output["date"], "format": "csv"})
    command_rows = {
        (allocation["campaign_id"], ad_line["id"]): (ad_line["budget"], ad_line["reason"])
        for allocation in output["campaigns"]
        for ad_line in allocation["ad_lines"]
    }
    service_rows = {
        (row["campaign_id"], row["ad_line_id"]): (float(row["budget"]), row["reason"])
        for row in csv.DictReader(io.StringIO(response.text))
    }
    assert command_rows == service_rows


@pytest.mark.parametrize("command", ["recommend", "backtest"])
def test_offline_command_imports_no_database_modules(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "app", command, REPORT_PATH]
    import_log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    module_names = {entry.rpartition("|")[2].strip() for entry in import_log.splitlines()}
    assert "app.recommendation.dataset" in module_names
    assert not module_names & {"app.db", "sqlalchemy", "psycopg"}
