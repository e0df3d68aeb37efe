"""Which model version serves while settings change and refits complete."""

import re

import pytest

from app.db import models
from app.domain.errors import NumericalError
from app.recommendation import model_fitter
from app.services.allocations import serving
from app.services.models import refits, settings
from tests.support import (
    CORRUPT_MODEL_VERSION_SQL,
    assert_success,
    format_day,
    set_batch_size,
    wait_until,
)

INDEPENDENT_PATCH = {"line_effects": "independent"}


@pytest.fixture
def api(api, set_clock):
    """A client on day 12, with observations up to day 11 and model version 1 serving."""
    set_clock(12)
    assert_success(api.create_campaign("ab", max_daily_change=None))
    api.simulate_days(12, {"a": 9, "b": 1})
    api.refit_models()
    return api


def get_model_status(api):
    return assert_success(api.get("/v1/models/clicks"))


@pytest.mark.parametrize(
    "patch",
    [INDEPENDENT_PATCH, {"working_model": "linear"}, INDEPENDENT_PATCH | {"exploration": 1}],
)
def test_new_settings_take_effect_when_refit_completes(api, service_context, worker, patch):
    preview = api.get_allocation(12, preview=True)
    old_settings = get_model_status(api)["in_effect"]
    with worker.pause():
        settings.update_model_settings(service_context, "clicks", patch)
        assert api.get_allocation(12) == preview | {"revision": 1}
        assert get_model_status(api).items() >= (patch | {"in_effect": old_settings}).items()
        worker.run_queued_jobs()
    allocation = api.get_allocation(12)
    assert (allocation["revision"], allocation["model_version"]) == (2, 2)
    assert get_model_status(api)["in_effect"] == old_settings | patch


def test_settings_stay_pending_after_failed_refit(api, service_context, monkeypatch):
    def raise_numerical_error(*_):
        raise NumericalError("injected failure")

    allocation = api.get_allocation(12)
    with monkeypatch.context() as scoped_monkeypatch:
        scoped_monkeypatch.setattr(model_fitter, "fit_model", raise_numerical_error)
        response = api.patch("/v1/models/clicks", json=INDEPENDENT_PATCH)
        assert assert_success(response)["version"] == 1
    assert api.get_allocation(12) == allocation
    assert refits.request_refits(service_context, only_if_changed=True)
    api.refit_models()
    assert api.get_allocation(12)["revision"] == 2
    assert get_model_status(api)["in_effect"]["line_effects"] == "independent"


def test_settings_stay_pending_until_refit_has_observations(api):
    assert_success(api.delete("/v1/campaigns/c/rewards?all=true"))
    assert_success(api.patch("/v1/models/clicks", json=INDEPENDENT_PATCH))
    api.simulate_days(12, {"a": 9, "b": 1})
    assert api.get_allocation(12)["model_version"] == 1
    api.refit_models()
    assert api.get_allocation(12)["model_version"] == 2


def test_concurrent_job_attempt_does_not_mislabel_model_kind(
    api, service_context, sql, monkeypatch
):
    assert_success(api.create_campaign("ab", id="d"))
    api.simulate_days(12, {"a": 9, "b": 1}, campaign_id="d")
    set_batch_size(monkeypatch, 2)
    original_fit_model = model_fitter.fit_model

    def fit_during_concurrent_attempt(*arguments):
        """Simulate a second attempt that stores the new settings' fingerprint, then crashes."""
        monkeypatch.setattr(model_fitter, "fit_model", original_fit_model)
        settings.update_model_settings(service_context, "clicks", INDEPENDENT_PATCH)
        sql("UPDATE runs SET fingerprint = 'gp/independent/later' WHERE state = 'running'")
        return original_fit_model(*arguments)

    monkeypatch.setattr(model_fitter, "fit_model", fit_during_concurrent_attempt)
    api.refit_models()
    wait_until(lambda: not get_model_status(api)["refitting"])
    status = get_model_status(api)
    assert (status["version"], list(status["variances"])) == (2, ["arm", "noise"])


def test_settings_reverted_during_refit_are_never_served(api, service_context, monkeypatch):
    allocation = api.get_allocation(12)
    original_fit_model = model_fitter.fit_model

    def revert_settings_and_fit(*arguments):
        settings.update_model_settings(service_context, "clicks", {"working_model": "gp"})
        return original_fit_model(*arguments)

    monkeypatch.setattr(model_fitter, "fit_model", revert_settings_and_fit)
    status = assert_success(api.patch("/v1/models/clicks", json={"working_model": "linear"}))
    assert (status["version"], status["fitted_working_model"]) == (1, "gp")
    assert api.get_allocation(12) == allocation


def test_allocation_list_uses_one_version_despite_concurrent_refit(api, monkeypatch):
    assert_success(api.create_campaign("ab", id="d"))
    set_batch_size(monkeypatch, 2)
    monkeypatch.setattr(serving, "BATCH_THREAD_COUNT", 1)
    original_compute_allocations = serving.compute_allocations

    def refit_and_compute_allocations(*arguments):
        api.refit_models()
        return original_compute_allocations(*arguments)

    monkeypatch.setattr(serving, "compute_allocations", refit_and_compute_allocations)
    allocations = assert_success(api.get("/v1/allocations"))["items"]
    assert [allocation["model_version"] for allocation in allocations] == [1, 1]


def get_campaign_page(api, day):
    return api.get("/campaigns/c", params={"date": format_day(day)}).text


def refit_with_other_campaign(api):
    """Refit with a campaign whose reward rates are very different, so that the model changes."""
    assert_success(api.create_campaign("ab", id="other"))
    api.simulate_days(12, {"a": 0.01, "b": 50}, campaign_id="other")
    api.refit_models()


def test_page_uses_model_version_of_its_allocation_after_refits(api, monkeypatch):
    monkeypatch.setattr(models, "RETAINED_VERSION_COUNT", 1)
    api.get_allocation(12)
    original_page = get_campaign_page(api, 12)
    refit_with_other_campaign(api)
    api.refit_models()
    assert get_model_status(api)["version"] == 3
    assert get_campaign_page(api, 12) == original_page
    assert "model version 3" in get_campaign_page(api, 13)


def test_versions_without_current_allocations_are_pruned(api, sql, set_clock, monkeypatch):
    monkeypatch.setattr(models, "RETAINED_VERSION_COUNT", 2)
    api.get_allocation(12)
    set_clock(14)
    api.refit_models()
    api.refit_models()
    assert sql("SELECT version FROM model_versions ORDER BY 1").fetchall() == [(2,), (3,)]
    assert "version 1, which can no longer be read" in get_campaign_page(api, 12)


def test_page_with_corrupt_model_shows_allocation_without_curves(api, sql):
    api.get_allocation(12)
    original_page = get_campaign_page(api, 12)
    allocation_table = re.search("<table.*?</table>", original_page, re.DOTALL)[0]
    refit_with_other_campaign(api)
    sql(CORRUPT_MODEL_VERSION_SQL, [1])
    page = get_campaign_page(api, 12)
    assert allocation_table in page
    for fragment in ('Response curve"', "Budget scenarios"):
        assert fragment in original_page
        assert fragment not in page
