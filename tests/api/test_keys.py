"""Stored API keys, and the isolation of advertisers from each other."""

import re

import pytest

from app.api.routes import dashboard
from tests.support import assert_problem, assert_success, format_day, make_auth_headers, to_csv

ADMIN_SECRET = "owner-secret"
OTHER_ADVERTISER = "zebra"  # also marks that advertiser's resources, so that a leak is searchable
BULK_EXPORT = to_csv(
    [("Ad Set ID", "Ad Set Daily Budget", "Ad Set Run Status"), ("a", 5, "ACTIVE")]
)


@pytest.fixture
def api(api_factory):
    client = api_factory(api_keys=ADMIN_SECRET)
    client.headers.update(make_auth_headers(ADMIN_SECRET))
    return client


def create_key_headers(api, name, **permissions):
    """Create an API key and return the headers that authenticate with it."""
    secret = assert_success(api.post("/v1/keys", json={"name": name} | permissions))["key"]
    return make_auth_headers(secret)


def test_key_is_returned_once_stored_hashed_and_revoked_immediately(api, sql):
    response = api.post("/v1/keys", json={"name": "Nightly / import", "role": "write"})
    assert response.status_code == 201
    secret, key_id = response.json()["key"], response.json()["id"]
    [listed_key] = assert_success(api.get("/v1/keys"))["items"]
    assert listed_key | {"key": secret} == response.json()
    for table in ("api_keys", "changes"):
        assert secret[3:] not in str(sql(f"TABLE {table}").fetchall())  # without the "bb_" prefix
    response = api.post("/v1/keys", json={"name": "Nightly / import"})
    assert "'Nightly / import' exists already" in assert_problem(response, 409)

    assert_success(api.post("/v1/refits", headers=make_auth_headers(secret)))
    assert api.get("/", headers={"Authorization": ""}, auth=("", secret)).is_success
    assert_success(api.delete(f"/v1/keys/{key_id}"))
    response = api.get("/v1/campaigns", headers=make_auth_headers(secret))
    assert "Send a key" in assert_problem(response, 401)
    assert f"no key {key_id!r}" in assert_problem(api.delete(f"/v1/keys/{key_id}"), 404)


def test_only_keys_from_environment_can_manage_keys(api, api_factory):
    writer_headers = create_key_headers(api, "writer", role="write")
    reader_headers = create_key_headers(api, "reader")
    expected_message = "API_KEYS can manage keys"
    for headers in (writer_headers, reader_headers):
        response = api.post("/v1/keys", json={"name": "more"}, headers=headers)
        assert expected_message in assert_problem(response, 403)
        response = api.get("/v1/keys", headers=headers)
        assert expected_message in assert_problem(response, 403)
        response = api.delete("/v1/keys/reader", headers=headers)
        assert expected_message in assert_problem(response, 403)
    assert "may only read" in assert_problem(api.post("/v1/refits", headers=reader_headers), 403)
    response = api.post("/v1/keys", json={"name": "both", "role": "write", "advertiser": "acme"})
    assert "advertiser is read-only" in assert_problem(response)
    # A server without API_KEYS does not authenticate, so a stored key would restrict nothing.
    response = api_factory().post("/v1/keys", json={"name": "client"})
    assert expected_message in assert_problem(response, 403)


def test_api_route_sends_basic_challenge_only_to_browsers(api):
    browser_headers = {"Authorization": "", "Accept": "text/html"}
    response = api.get("/v1/allocations", headers=browser_headers)
    assert response.headers["www-authenticate"].startswith("Basic")
    response = api.get("/v1/allocations", headers=make_auth_headers("x"))
    assert response.headers["www-authenticate"] == "Bearer"


def create_campaign_pair(api, prefix, advertiser):
    """Create two campaigns with observations, events and an experiment, named after `prefix`."""
    campaign_ids = [f"{prefix}-1", f"{prefix}-2"]
    for campaign_id in campaign_ids:
        ad_line = {"id": f"{prefix}-line", "name": prefix, "attributes": {"channel": prefix}}
        attributes = {"industry": prefix} | ({"advertiser": advertiser} if advertiser else {})
        assert_success(
            api.create_campaign(["a", ad_line], id=campaign_id, name=prefix, attributes=attributes)
        )
        api.simulate_days(12, {"a": 1, f"{prefix}-line": 3}, campaign_id=campaign_id)
        event = {
            "id": f"{prefix}-event",
            "kind": "exclusion",
            "start_date": format_day(2),
            "end_date": format_day(2),
        }
        assert_success(api.post(f"/v1/campaigns/{campaign_id}/events", json=event))
    start_experiment(api, f"{prefix}-test", campaign_ids, first_day=20)


def start_experiment(api, experiment_id, campaign_ids, first_day):
    experiment = {
        "id": experiment_id,
        "campaign_ids": campaign_ids,
        "design": "alternating",
        "days": 28,
        "seed": 1,
        "start_date": format_day(first_day),
    }
    assert_success(api.post("/v1/experiments", json=experiment))


def list_routes(api):
    """Return the method and path template of every API route and dashboard page."""
    paths = assert_success(api.get("/openapi.json"))["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    return routes + [(min(page.methods).lower(), page.path) for page in dashboard.router.routes]


def request_all_routes(api, headers, prefix):
    """Request every route for the resources named after `prefix`.

    Return (status, headers, text) by (method, URL), without the headers that vary per request.
    """
    path_parameters = {
        "campaign_id": f"{prefix}-1",
        "ad_line_id": f"{prefix}-line",
        "event_id": f"{prefix}-event",
        "experiment_id": f"{prefix}-test",
        "key_id": f"{prefix}-key",
        "objective": "clicks",
    }
    queries_by_last_segment = {
        "allocation": ["?format=csv", "?format=google", "?revision=1", "?preview=true"],
        "allocations": ["?format=csv", "?format=microsoft", "?limit=1"],
        "campaigns": ["?limit=1", f"?attribute=industry:{prefix}"],
        "changes": [f"?campaign_id={prefix}-1"],
        "rewards": ["?limit=1"],
        "": [f"?q={prefix}", "?page=2"],
    }
    response_by_request = {}
    for method, path in list_routes(api):
        body = {"json": {"budgets": {"a": 5}}} if method != "get" else {}
        body = {"files": {"file": BULK_EXPORT}} if path.endswith("bulk-file") else body
        for query in ["", *queries_by_last_segment.get(path.rpartition("/")[2], [])]:
            url = path.format(**path_parameters) + query
            response = api.request(method, url, headers=headers, **body)
            stable_headers = {
                name: value for name, value in response.headers.items() if name != "date"
            }
            del stable_headers["x-request-id"]
            response_by_request[method, url] = (response.status_code, stable_headers, response.text)
    return response_by_request


def test_advertiser_key_responses_do_not_depend_on_other_advertisers(api, set_clock):
    set_clock(12)
    create_campaign_pair(api, "own", "acme")
    headers = create_key_headers(api, "client", advertiser="acme")
    request_all_routes(api, headers, "own")  # stores the allocations that later requests return
    baseline_by_prefix = {
        prefix: request_all_routes(api, headers, prefix) for prefix in ("own", OTHER_ADVERTISER)
    }

    create_campaign_pair(api, OTHER_ADVERTISER, OTHER_ADVERTISER)
    create_campaign_pair(api, f"{OTHER_ADVERTISER}-unowned", None)
    create_key_headers(api, f"{OTHER_ADVERTISER}-key", advertiser=OTHER_ADVERTISER)
    assert_success(api.get("/v1/allocations"))
    for prefix, baseline in baseline_by_prefix.items():
        for request, response in request_all_routes(api, headers, prefix).items():
            assert response == baseline[request], request

    assert len(baseline_by_prefix["own"]) > 55
    status_by_request = {
        request: status for request, (status, _, _) in baseline_by_prefix["own"].items()
    }
    for (method, url), status in status_by_request.items():
        is_read = method == "get" or url.endswith(("forecast", "bulk-file"))
        is_global = re.match("/metrics|/v1/(models|keys)", url)
        assert (status == 403) == (not is_read or bool(is_global)), url
    assert 404 not in status_by_request.values()


def test_shared_resources_do_not_leak_other_advertiser_name(api, set_clock):
    """Two advertisers share a model, an experiment, and a campaign that moved between them."""
    set_clock(60)
    create_campaign_pair(api, OTHER_ADVERTISER, OTHER_ADVERTISER)
    create_campaign_pair(api, "own", "acme")
    campaign_ids = ["own-1", f"{OTHER_ADVERTISER}-1"]
    start_experiment(api, f"with-{OTHER_ADVERTISER}", campaign_ids, first_day=55)
    path = "/v1/campaigns/own-2"
    assert_success(api.patch(path, json={"attributes": {"advertiser": OTHER_ADVERTISER}}))
    assert_success(api.patch(path, json={"name": OTHER_ADVERTISER}))
    assert_success(api.patch(path, json={"name": "own"}))
    assert_success(api.patch(path, json={"attributes": {"advertiser": "acme"}}))
    api.refit_models()
    headers = create_key_headers(api, "client", advertiser="acme")
    assert OTHER_ADVERTISER not in str(request_all_routes(api, headers, "own"))
    for day in range(55, 70, 7):  # at least one of these weeks is in the control arm
        url = f"/v1/campaigns/own-1/allocation?date={format_day(day)}"
        assert OTHER_ADVERTISER not in api.get(url, headers=headers).text

    assert_success(api.patch(path, json={"attributes": {"advertiser": None}}))
    assert "own-2" not in str(request_all_routes(api, headers, "own"))
