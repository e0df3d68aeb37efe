"""Experiment verdicts: an arm is declared better or worse only when the data support it."""

import numpy as np
import pytest

from app.services.experiments.evaluation import finalize_due_reports
from tests.support import assert_problem, assert_success, format_day, get_budgets

CAMPAIGN_IDS = [f"c{index}" for index in range(8)]
PRE_PERIOD, TEST_PERIOD = range(28), range(28, 49)
WEEKEND_REWARD_MULTIPLIER = 3


def is_weekend(day):
    return day % 7 < 2  # day 0 is a Saturday


class ExperimentDriver:
    """Creates experiment "t", which starts on day 28, and posts its campaigns' observations."""

    def __init__(self, api, set_clock, objective="clicks", campaign_ids=CAMPAIGN_IDS, **overrides):
        self.api, self.set_clock, self._rng = api, set_clock, np.random.default_rng(0)
        for campaign_id in campaign_ids:
            assert_success(api.create_campaign("a", id=campaign_id, objective=objective))
            self.post_campaign_days(campaign_id, PRE_PERIOD)
        set_clock(27)
        self.request_body = {"id": "t", "campaign_ids": campaign_ids, "seed": 1} | overrides
        self.initial_report = assert_success(api.post("/v1/experiments", json=self.request_body))
        campaigns = self.initial_report["campaigns"]
        self.bandit_ids, self.control_ids = (
            [campaign["id"] for campaign in campaigns if campaign["arm"] == arm]
            for arm in ("bandit", "control")
        )
        set_clock(200)

    def post_campaign_days(self, campaign_id, days, reward_ratio=1.0, spend=100):
        """Post Poisson rewards whose mean is `reward_ratio` times the baseline."""
        means = [
            1000 * reward_ratio * (WEEKEND_REWARD_MULTIPLIER if is_weekend(day) else 1)
            for day in days
        ]
        rewards = self._rng.poisson(means).tolist()
        rows = [
            {"ad_line_id": "a", "date": format_day(day), "reward": reward, "spend": spend}
            for day, reward in zip(days, rewards, strict=True)
        ]
        assert_success(self.api.post_observations(*rows, campaign_id=campaign_id))

    def post_both_arms(self, days=TEST_PERIOD, skipped_bandit_ids=(), **bandit_options):
        """Post `days` at the baseline for controls, and with `bandit_options` for the bandit."""
        for campaign_id in self.control_ids:
            self.post_campaign_days(campaign_id, days)
        for campaign_id in self.bandit_ids:
            if campaign_id not in skipped_bandit_ids:
                self.post_campaign_days(campaign_id, days, **bandit_options)

    def fetch_report(self, today=200):
        self.set_clock(today)
        return assert_success(self.api.get("/v1/experiments/t"))


@pytest.fixture
def experiment(api, set_clock):
    return ExperimentDriver(api, set_clock)


def test_true_lift_gives_better_verdict_with_basis(experiment):
    experiment.post_both_arms(reward_ratio=1.3)
    report = experiment.fetch_report(today=49)
    assert (report["verdict"], report["final"]) == ("better", True)
    assert report["reward_lift"]["mean"] == pytest.approx(0.3, abs=0.03)
    assert "4 pairs of campaigns" in str(report["basis"])
    assert "21 of 21" in str(report["basis"])


@pytest.mark.parametrize("dropout", ["no_rows", "first_week_only", "zero_rows"])
def test_verdict_is_unclear_when_bandit_campaign_drops_out(experiment, dropout):
    dropout_id = experiment.bandit_ids[0]
    experiment.post_both_arms(reward_ratio=1.3, skipped_bandit_ids=[dropout_id])
    if dropout == "first_week_only":
        experiment.post_campaign_days(dropout_id, TEST_PERIOD[:7], reward_ratio=1.3)
    if dropout == "zero_rows":
        experiment.post_campaign_days(dropout_id, TEST_PERIOD, reward_ratio=0, spend=0)
    report = experiment.fetch_report()
    assert report["verdict"] == "unclear"
    assert f"{dropout_id!r} (bandit)" in report["summary"]


@pytest.mark.parametrize("missing_days", [[30, 31, 32, 33], range(30, 49, 2)], ids=["few", "many"])
def test_arms_are_compared_on_matched_days(experiment, missing_days):
    """The bandit arm lacks only weekdays, so weekends would inflate its unmatched daily mean."""
    experiment.post_both_arms(skipped_bandit_ids=experiment.bandit_ids)
    reported_days = [day for day in TEST_PERIOD if day not in missing_days or is_weekend(day)]
    for campaign_id in experiment.bandit_ids:
        experiment.post_campaign_days(campaign_id, reported_days)
    report = experiment.fetch_report()
    assert report["verdict"] == "unclear"
    assert report["reward_lift"]["mean"] == pytest.approx(0, abs=0.02)
    assert "only one side" in str(report["basis"])


def test_verdict_is_unclear_when_bandit_arm_stops_spending_near_end(experiment):
    experiment.post_both_arms(reward_ratio=1.1)
    for campaign_id in experiment.bandit_ids:
        experiment.post_campaign_days(campaign_id, TEST_PERIOD[-4:], reward_ratio=0, spend=0)
    report = experiment.fetch_report()
    assert report["verdict"] == "unclear"
    assert "the bandit missed 16" in report["summary"]


def test_verdict_is_unclear_when_stopped_early_with_positive_lift(experiment):
    experiment.post_both_arms(TEST_PERIOD[:10], reward_ratio=1.3)
    experiment.set_clock(37)
    assert_success(experiment.api.post("/v1/experiments/t/stop"))
    report = experiment.fetch_report()
    assert (report["verdict"], report["end_date"]) == ("unclear", format_day(37))
    assert "stopped" in report["summary"]
    assert report["reward_lift"]["low"] > 0


def test_verdict_is_not_final_until_missing_days_are_reported(experiment):
    experiment.post_both_arms(TEST_PERIOD[:7], reward_ratio=1.3)
    assert experiment.fetch_report(today=50)["verdict"] == "too_early"
    report = experiment.fetch_report(today=60)
    assert (report["verdict"], report["final"]) == ("unclear", False)
    experiment.post_both_arms(TEST_PERIOD[7:], reward_ratio=1.3)
    assert experiment.fetch_report()["verdict"] == "better"


@pytest.mark.parametrize(
    ("reward_ratio", "spend", "expected_verdict"),
    [(1.3, 200, "unclear"), (1.3, 110, "better"), (0.8, 50, "unclear"), (0.8, 100, "worse")],
)
def test_verdict_is_unclear_only_if_spend_explains_reward_change(
    experiment, reward_ratio, spend, expected_verdict
):
    experiment.post_both_arms(reward_ratio=reward_ratio, spend=spend)
    report = experiment.fetch_report()
    assert report["verdict"] == expected_verdict
    assert report["spend_change"]["mean"] == pytest.approx(spend / 100 - 1)


@pytest.mark.parametrize("finalization_trigger", ["request", "schedule", "deletion"])
def test_final_verdict_is_unchanged_by_deletions_and_restatements(
    experiment, service_context, finalization_trigger
):
    experiment.post_both_arms(reward_ratio=1.3)
    experiment.set_clock(50)
    if finalization_trigger == "request":
        experiment.fetch_report()
    if finalization_trigger == "schedule":
        finalize_due_reports(service_context)
    if finalization_trigger != "deletion":
        experiment.post_both_arms(reward_ratio=0.5)
    for campaign_id in CAMPAIGN_IDS:
        assert_success(experiment.api.delete(f"/v1/campaigns/{campaign_id}"))
    report = experiment.fetch_report()
    assert (report["verdict"], report["final"], len(report["campaigns"])) == ("better", True, 8)
    assert "did better" in experiment.api.get("/experiments/t").text


def test_deleting_campaigns_during_experiment_gives_unclear_verdict(experiment):
    experiment.post_both_arms(TEST_PERIOD[:5], reward_ratio=1.3)
    experiment.set_clock(33)
    for campaign_id in CAMPAIGN_IDS:
        assert_success(experiment.api.delete(f"/v1/campaigns/{campaign_id}"))
    assert "deleted" in str(experiment.fetch_report(today=34)["basis"])
    report = experiment.fetch_report()
    assert report["verdict"] == "unclear"
    assert "deleted" in report["summary"]


def test_verdict_waits_for_delayed_conversions(api, set_clock):
    experiment = ExperimentDriver(api, set_clock, "conversions")
    assert experiment.initial_report["verdict_date"] == format_day(63)
    experiment.post_both_arms(reward_ratio=1.3)
    report = experiment.fetch_report(today=62)
    assert report["verdict"] == "too_early"
    assert "late conversions" in report["summary"]
    experiment.post_both_arms(reward_ratio=0.8)
    assert experiment.fetch_report(today=63)["verdict"] == "worse"


def test_long_conversion_delay_postpones_verdict_date(api):
    ad_lines = [{"id": "a", "conversion_delay_days": 15}]
    assert_success(api.create_campaign(ad_lines, objective="conversions"))
    request_body = {
        "id": "t",
        "campaign_ids": ["c"],
        "design": "alternating",
        "start_date": format_day(0),
    }
    report = assert_success(api.post("/v1/experiments", json=request_body))
    # The experiment lasts 56 days, and the minimum wait after it is 14.
    assert report["verdict_date"] > format_day(56 + 21)


def test_lift_estimate_ignores_excluded_days(experiment):
    experiment.post_both_arms()
    for campaign_id in experiment.control_ids:
        experiment.post_campaign_days(campaign_id, range(30, 38), reward_ratio=0)
        exclusion = {
            "id": "e",
            "kind": "exclusion",
            "start_date": format_day(30),
            "end_date": format_day(37),
        }
        assert_success(experiment.api.post(f"/v1/campaigns/{campaign_id}/events", json=exclusion))
    report = experiment.fetch_report()
    assert report["summary"].startswith("No clear difference")
    assert report["reward_lift"]["mean"] == pytest.approx(0, abs=0.02)


def test_detectable_lift_is_reported_before_start_and_in_dry_run(api, experiment):
    def fetch_detectable_lift(**overrides):
        request_body = experiment.request_body | {"id": "u", "start_date": format_day(60)}
        response = api.post("/v1/experiments?dry_run=true", json=request_body | overrides)
        return assert_success(response)["detectable_lift"]

    report = experiment.initial_report
    assert 0 < report["detectable_lift"] < 0.5
    assert f"{report['detectable_lift']:.1%}" in report["summary"]

    low_variance_lift = fetch_detectable_lift()
    for index, campaign_id in enumerate(CAMPAIGN_IDS):
        experiment.post_campaign_days(campaign_id, PRE_PERIOD[14:], reward_ratio=1 + index / 5)
    assert fetch_detectable_lift() > 3 * low_variance_lift
    assert fetch_detectable_lift(start_date=format_day(400)) is None
    assert "no experiment 'u'" in assert_problem(api.get("/v1/experiments/u"), 404)


def test_alternating_design_measures_lift_in_single_campaign(api, set_clock):
    experiment = ExperimentDriver(api, set_clock, campaign_ids=["c"], design="alternating")
    [campaign] = experiment.initial_report["campaigns"]
    control_weeks = campaign["control_weeks"]
    # Only the bandit funds a new ad line, so its budget shows which arm is active.
    assert_success(api.put("/v1/campaigns/c/ad-lines/new", json={}))
    assert len(control_weeks) == 4
    for week_start in range(28, 84, 7):
        is_control = format_day(week_start) in control_weeks
        for day in (week_start, week_start + 6):
            assert (get_budgets(api.get_allocation(day, preview=True))["new"] == 0) == is_control
        experiment.post_campaign_days(
            "c", range(week_start, week_start + 7), reward_ratio=1 if is_control else 1.3
        )
    report = experiment.fetch_report()
    assert (report["verdict"], report["pairs_with_results"]) == ("better", 4)
    assert report["reward_lift"]["mean"] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("overrides", "expected_detail"),
    [
        ({}, "but got 1. With fewer, set design to alternating"),
        ({"design": "alternating", "days": 50}, "multiple of 14"),
        ({"design": "alternating", "days": 28}, "at least 42, but days is 28"),
    ],
)
def test_design_with_too_few_campaigns_or_invalid_days_is_rejected(api, overrides, expected_detail):
    assert_success(api.create_campaign())
    response = api.post("/v1/experiments", json={"id": "t", "campaign_ids": ["c"]} | overrides)
    assert expected_detail in assert_problem(response)


def test_alternating_experiment_stopped_before_start_is_unclear(api):
    assert_success(api.create_campaign())
    request_body = {"id": "t", "campaign_ids": ["c"], "design": "alternating"}
    assert_success(api.post("/v1/experiments", json=request_body))
    assert assert_success(api.post("/v1/experiments/t/stop"))["verdict"] == "unclear"
