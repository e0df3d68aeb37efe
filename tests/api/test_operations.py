"""The model age metric, and the Allow header of 405 responses."""

import re

import pytest

from tests.support import assert_problem, assert_success

DAY_SECONDS = 24 * 3600


def get_model_ages(api):
    """Return the model age in seconds by objective, from /metrics."""
    samples = re.findall(r'model_age_seconds{objective="(\w+)"} (\S+)', api.get("/metrics").text)
    return {objective: float(age) for objective, age in samples}


def test_unfitted_model_ages_once_objective_has_observations(api, set_clock, sql):
    set_clock(10)
    assert_success(api.create_campaign())
    set_clock(12)
    zero_ages = {"clicks": 0, "conversions": 0, "revenue": 0, "score": 0}
    assert get_model_ages(api) == zero_ages
    api.simulate_days(10, {"a": 3, "b": 1})
    # The age is measured from the campaign's creation.
    assert get_model_ages(api) == zero_ages | {"clicks": 2 * DAY_SECONDS}
    sql("DELETE FROM changes")  # a database from release 0.1.0 has no audit log entries
    assert get_model_ages(api)["clicks"] > DAY_SECONDS
    api.refit_models()
    assert get_model_ages(api)["clicks"] < DAY_SECONDS


def test_api_405_response_lists_every_method_of_path(api):
    for path, operations in assert_success(api.get("/openapi.json"))["paths"].items():
        response = api.request("TRACE", path)
        expected_methods = {*operations, *["head"] * ("get" in operations)}
        assert set(response.headers["allow"].lower().split(", ")) == expected_methods, path
        assert response.headers["allow"] in assert_problem(response, 405)


@pytest.mark.parametrize("path", ["/", "/docs", "/static-offline-docs/swagger-ui.css"])
def test_page_405_response_lists_only_accepted_methods(api, path):
    allowed_methods = api.post(path).headers["allow"].split(", ")
    assert "GET" in allowed_methods
    assert all(api.request(method, path).is_success for method in allowed_methods)
