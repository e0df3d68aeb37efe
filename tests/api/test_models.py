"""Refits of the shared model: transfer between campaigns, scheduling, sharding and failures."""

import numpy as np
import pytest

from app.domain.objective import OBJECTIVES
from app.recommendation import model_fitter
from app.services.models import refits
from app.services.models.serialization import deserialize_model
from app.services.models.status import ModelStatus
from app.services.runs import jobs
from tests.support import (
    CORRUPT_MODEL_VERSION_SQL,
    assert_problem,
    assert_success,
    format_day,
    get_budgets,
    parse_response,
    set_batch_size,
)

AD_LINES = [
    {"id": "a", "attributes": {"channel": "search"}},
    {"id": "b", "attributes": {"channel": "audio"}},
]


def create_campaigns(api, campaign_count=6, **settings):
    """Create campaigns with 12 days in which search earns at least 3 times as much as audio."""
    for index in range(campaign_count):
        assert_success(api.create_campaign(AD_LINES, id=f"c{index}", **settings))
        api.simulate_days(12, {"a": 3 + index / 9, "b": 1}, campaign_id=f"c{index}")


def get_model_status(api, objective="clicks"):
    return parse_response(ModelStatus, api.get(f"/v1/models/{objective}"))


@pytest.mark.parametrize("line_effects", ["smooth", "independent"])
@pytest.mark.parametrize(
    ("objective", "working_model"), list(zip(OBJECTIVES, ["gp", "linear", "nn", "gp"], strict=True))
)
def test_new_campaign_uses_attribute_effects_from_other_campaigns(
    api, objective, working_model, line_effects
):
    patch = {"working_model": working_model, "line_effects": line_effects}
    assert_success(api.patch(f"/v1/models/{objective}", json=patch))
    create_campaigns(api, objective=objective)
    api.refit_models()
    status = get_model_status(api, objective)
    assert (status.version, status.fitted_working_model) == (1, working_model)
    effect_by_value = {effect.value: effect for effect in status.attribute_effects}
    assert effect_by_value["search"].low > 0 > effect_by_value["audio"].high
    assert status.accuracy.rows > 0
    assert_success(api.create_campaign(AD_LINES, id="new", objective=objective, daily_budget=200))
    response = api.post("/v1/campaigns/new/forecast", json={"budgets": {"a": 100, "b": 100}})
    search_forecast, audio_forecast = assert_success(response)["ad_lines"]
    assert search_forecast["expected_reward"]["mean"] > audio_forecast["expected_reward"]["mean"]
    assert sum(get_budgets(api.get_allocation(12, "new")).values()) == pytest.approx(200)
    assert api.get("/campaigns/c0").is_success


def test_changing_model_kind_triggers_immediate_refit(api):
    create_campaigns(api, 2)
    status = assert_success(api.patch("/v1/models/clicks", json={"line_effects": "independent"}))
    assert "arm" in status["variances"]
    assert api.get_allocation(12, "c0")["model_version"] == 1


def test_scheduled_refit_is_skipped_until_inputs_change(api, service_context):
    create_campaigns(api, 2)
    api.refit_models()
    assert refits.request_refits(service_context, only_if_changed=True) == []
    observation = {"ad_line_id": "a", "date": format_day(12), "reward": 1, "spend": 1}
    assert_success(api.post_observations(observation, campaign_id="c0"))
    assert len(refits.request_refits(service_context, only_if_changed=True)) == 1


def test_scheduled_refit_is_skipped_if_active_run_has_not_read_inputs(api, service_context, sql):
    create_campaigns(api, 2)
    sql("INSERT INTO runs (kind, subject, state) VALUES ('refit', 'clicks', 'running')")
    assert refits.request_refits(service_context, only_if_changed=True) == []


def test_failed_refit_keeps_previous_version_serving(api, monkeypatch):
    create_campaigns(api, 2)
    api.refit_models()
    original_fit_model = model_fitter.fit_model

    def fit_model_with_nan_weight(*arguments):
        model = original_fit_model(*arguments)
        model.reward_model.weights.mean[0] = np.nan
        return model

    monkeypatch.setattr(model_fitter, "fit_model", fit_model_with_nan_weight)
    assert "not finite" in assert_problem(api.post("/v1/refits?wait=true"), 500)
    status = get_model_status(api)
    assert (status.version, status.last_refit.state) == (1, "failed")
    assert api.get_allocation(12, "c0")["model_version"] == 1
    assert 'budget_bandit_refit_failures{objective="clicks"} 1.0' in api.get("/metrics").text


def test_corrupt_version_falls_back_to_previous_version(api, sql):
    create_campaigns(api, 2)
    api.refit_models()
    api.refit_models()
    sql(CORRUPT_MODEL_VERSION_SQL, [2])
    allocation = api.get_allocation(12, "c0")
    assert (allocation["model_version"], get_model_status(api).damaged_versions) == (1, (2,))
    assert "version 2 is damaged" in allocation["notes"][-1]


def test_sharded_refit_matches_unsharded_refit(api, sql, monkeypatch):
    create_campaigns(api, 8)
    api.refit_models()
    set_batch_size(monkeypatch, 6)
    api.refit_models()
    unsharded_model, sharded_model = (
        deserialize_model(arrays)
        for (arrays,) in sql("SELECT arrays FROM model_versions ORDER BY version")
    )
    attributes = [ad_line["attributes"] for ad_line in AD_LINES]
    features = unsharded_model.encoder.encode_attributes(attributes)[0]
    actual_contrast = sharded_model.estimate_contrast(features[:1], features[1:])[0]
    expected_contrast = unsharded_model.estimate_contrast(features[:1], features[1:])[0]
    assert actual_contrast == pytest.approx(expected_contrast, abs=0.05)
    assert get_model_status(api).campaigns == 8


def test_run_fails_after_max_interrupted_attempts(api, service_context, worker):
    create_campaigns(api, 1)
    with worker.pause():
        [run_key] = refits.request_refits(service_context)
        jobs.execute_job(service_context, run_key, part=None, attempt_count=jobs.MAX_ATTEMPTS)
    assert "interrupted" in get_model_status(api).last_refit.error
