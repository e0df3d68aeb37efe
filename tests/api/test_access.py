"""Authentication, permissions, and the host and origin checks."""

import logging

from app.api.middleware import OriginCheckMiddleware
from tests.support import assert_problem, assert_success, make_auth_headers, run_command


def test_server_without_keys_serves_only_loopback(api):
    response = api.get("/v1/campaigns", headers={"Host": "shop.example"})
    assert "only this machine" in assert_problem(response, 403)
    scope = {"method": "GET", "client": ("203.0.113.9", 1), "headers": [(b"host", b"localhost")]}
    middleware = OriginCheckMiddleware(None, loopback_only=True)
    assert "only this machine" in middleware.find_rejection_reason(scope)
    assert "API_KEYS" in run_command("serve", "--host", "0.0.0.0").stderr


def test_cross_origin_writes_are_rejected(api):
    for origin in ("https://shop.example", "null", "http://127.0.0.1:1"):
        response = api.post("/v1/refits", headers={"Origin": origin})
        assert "Writes from another site" in assert_problem(response, 403)
    assert_success(api.post("/v1/refits", headers={"Origin": str(api.base_url)}))


def test_routes_require_key_and_writes_require_write_key(api_factory):
    api = api_factory(api_keys="editor-secret", read_keys="reader-secret")
    paths = assert_success(api.get("/openapi.json"))["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [("get", page) for page in ("/", "/campaigns/c", "/experiments/e")]
    routes += [("get", "/campaigns/c/ad-lines/a"), ("get", "/campaigns/c/report")]
    routes += [("post", "/campaigns/c/bulk-file")]
    for method, path in routes:
        if path in ("/health", "/ready"):
            continue
        # The body is invalid JSON, so a 422 would show that it is parsed before authentication.
        assert "Send a key" in assert_problem(api.request(method, path, content="{"), 401)
        reader_response = api.request(
            method, path, content="{", headers=make_auth_headers("reader-secret")
        )
        is_write = method != "get" and not path.endswith(("/forecast", "/bulk-file"))
        is_forbidden = reader_response.status_code == 403
        assert is_forbidden == (is_write or "/keys" in path), (method, path)


def test_configured_keys_grant_their_roles_and_are_not_logged(api_factory, caplog):
    caplog.set_level(logging.INFO, "app")
    api = api_factory(api_keys="first-secret, second-secret", read_keys="reader-secret")
    assert api.is_responding("/health") and api.is_responding("/docs")
    for headers in ({}, make_auth_headers("wrong"), {"Authorization": "Bearer"}):
        assert "Send a key" in assert_problem(api.get("/v1/campaigns", headers=headers), 401)
    assert api.get("/").headers["www-authenticate"].startswith("Basic")
    assert api.get("/", auth=("anyone", "reader-secret")).is_success
    api.headers.update(make_auth_headers("second-secret"))
    assert_success(api.create_campaign())
    api.headers.update(make_auth_headers("reader-secret"))
    assert_success(api.post("/v1/campaigns/c/forecast", json={"budgets": {"a": 1}}))
    assert "may only read" in assert_problem(api.delete("/v1/campaigns/c"), 403)
    assert caplog.records and "secret" not in repr([vars(record) for record in caplog.records])
