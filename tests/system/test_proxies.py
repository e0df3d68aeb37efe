"""The service behind a reverse proxy: proxy detection, path prefixes and origin checks."""

import re

import pytest
from bs4 import BeautifulSoup

from app.domain.errors import StartupError
from app.settings import load_settings
from tests.support import ApiClient, assert_problem, assert_success, make_auth_headers
from tests.system.external_servers import run_nginx

API_KEY = "test-key"
CROSS_SITE_MESSAGE = "Writes from another site are rejected"


def test_keyless_service_rejects_proxy_that_adds_no_headers(api):
    with run_nginx(f"location / {{ proxy_pass {api.base_url}; }}") as origin:
        assert "through a proxy" in assert_problem(api.get(f"{origin}/v1/campaigns"), 403)


@pytest.mark.parametrize(
    "header",
    ["Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "CF-Connecting-IP"],
)
def test_keyless_service_rejects_proxy_header(module_api, header):
    response = module_api.get("/v1/campaigns", headers={header: "127.0.0.1"})
    assert header.lower() in assert_problem(response, 403)


@pytest.mark.parametrize("upstream_path", ["/", ""], ids=["prefix stripped", "prefix forwarded"])
def test_links_work_with_path_prefix_and_portless_host_header(api_factory, upstream_path):
    """nginx strips the prefix if `proxy_pass` has a path, and its `$host` omits the port."""
    upstream_api = api_factory(api_keys=API_KEY, path_prefix="ads/bandit/")
    directives = f"proxy_pass {upstream_api.base_url}{upstream_path}; proxy_set_header Host $host;"
    with (
        run_nginx(f"location /ads/bandit/ {{ {directives} }}") as origin,
        ApiClient(
            base_url=f"{origin}/ads/bandit", headers=make_auth_headers(API_KEY) | {"Origin": origin}
        ) as api,
    ):
        assert_success(api.create_campaign())
        api.simulate_days(10, {"a": 3, "b": 1})
        for path in ("/", "/?q=nothing", "/campaigns/c", "/campaigns/c/ad-lines/a", "/docs", "/x"):
            tags = BeautifulSoup(api.get(path).text, "lxml").find_all()
            urls = {tag.get(name, "") for tag in tags for name in ("href", "src", "action")}
            # The bulk-file form accepts only POST.
            links = {url for url in urls if re.match("/(?!.*bulk-file)", url)}
            assert links and all(api.get(origin + link).is_success for link in links), links
        assert assert_success(api.get("/openapi.json"))["servers"] == [{"url": "/ads/bandit"}]
        assert assert_success(api.get("/v1/campaigns/c/", follow_redirects=True))["id"] == "c"
        assert "no campaign 'none'" in assert_problem(api.get("/v1/campaigns/none"), 404)
        response = api.post("/v1/refits", headers={"Origin": "http://shop.example"})
        assert CROSS_SITE_MESSAGE in assert_problem(response, 403)
    assert upstream_api.is_responding("/ready")


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"X-Forwarded-Host": "ads.example:8443"}, 202),
        ({"Sec-Fetch-Site": "same-origin"}, 202),
        ({"Host": "ads.example", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "ads.example:9000"}, 403),
        ({}, 403),
    ],
)
def test_origin_check_accepts_only_same_origin_writes(api_factory, headers, expected_status):
    base_headers = make_auth_headers(API_KEY) | {"Origin": "https://ads.example:8443"}
    response = api_factory(api_keys=API_KEY).post("/v1/refits", headers=base_headers | headers)
    assert response.status_code == expected_status
    if expected_status == 403:
        assert CROSS_SITE_MESSAGE in assert_problem(response, 403)


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [
        ("/campaigns", "one of the service's routes"),
        ("https://ads.example/bandit", "not a path of letters"),
        ("/a b", "not a path of letters"),
        ("/..", "not a path of letters"),
    ],
)
def test_settings_reject_invalid_path_prefix(monkeypatch, prefix, cause):
    monkeypatch.setenv("BUDGET_BANDIT_PATH_PREFIX", prefix)
    with pytest.raises(StartupError, match=f"BUDGET_BANDIT_PATH_PREFIX: .*{cause}"):
        load_settings()
