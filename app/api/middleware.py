"""ASGI middleware for request tracing, the path prefix, and origin checks."""

import ipaddress
import logging
import re
import secrets
import time
from functools import cache, lru_cache
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problem_details import build_problem_response
from app.dashboard.renderer import path_prefix
from app.logging_config import current_request_id
from app.settings import ENV_PREFIX

log = logging.getLogger(__name__)

# Other methods are labelled "other", to bound the metric's cardinality.
METRIC_LABEL_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
SECURITY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]
REQUEST_ID_PATTERN = re.compile(r"[\w.-]{1,64}", re.ASCII)
TRAILING_SLASH_REDIRECT_STATUS = 307  # the router's redirect to add or remove a trailing slash
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
PORT_SUFFIX_PATTERN = re.compile(r":\d+$")
TRUSTED_FETCH_SITES = ("same-origin", "none")  # values of Sec-Fetch-Site, which pages cannot set
PROXY_HEADER_PATTERN = re.compile(
    r"via|.*forwarded.*|.*(real|client|connecting)-ip|cdn-loop|x-original-.*|x-envoy-.*|tailscale-.*"
)


class RequestTracingMiddleware:
    """Gives each request an id, security headers, a log line and a latency measurement.

    It also converts an unhandled exception to a 500 response.
    """

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        latency_histogram = Histogram(
            "budget_bandit_request_seconds",
            "Request latency in seconds.",
            ["method", "route", "status"],
            registry=registry,
        )
        self._get_latency_histogram = cache(latency_histogram.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        request_id = _resolve_request_id(scope)
        current_request_id.set(request_id)
        status = 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                extra_headers = [(b"x-request-id", request_id.encode()), *SECURITY_HEADERS]
                message["headers"] = [*message["headers"], *extra_headers]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            log.exception("Unexpected failure")
            if status:  # the response has started, so it can only be aborted
                raise
            error_response = build_problem_response(
                500, f"An unexpected error occurred. Search the log for request id {request_id}."
            )
            await error_response(scope, receive, send_with_headers)
        finally:
            self._record_request(scope, status, time.perf_counter() - start_time)

    def _record_request(self, scope: Scope, status: int, elapsed_seconds: float) -> None:
        method = scope["method"] if scope["method"] in METRIC_LABEL_METHODS else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._get_latency_histogram(method, route, status).observe(elapsed_seconds)
        milliseconds = round(1000 * elapsed_seconds, 1)
        fields = {"method": method, "path": scope["path"], "status": status, "ms": milliseconds}
        log.info("request", extra={"fields": fields})


class PathPrefixMiddleware:
    """Serves the application under `prefix`, whether the proxy forwards or strips it."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path_prefix.set(self._prefix)
        if self._prefix:
            scope["root_path"] = self._prefix
            if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]

        async def send_with_relative_redirect(message: Message) -> None:
            """Make redirects relative, since a proxy may change the Host or drop its port."""
            if message.get("status") == TRAILING_SLASH_REDIRECT_STATUS:
                headers = MutableHeaders(scope=message)
                location = urlsplit(headers["location"])
                headers["location"] = location._replace(scheme="", netloc="").geturl()
            await send(message)

        await self._app(scope, receive, send_with_relative_redirect)


class OriginCheckMiddleware:
    """Rejects cross-site writes on every path, regardless of the API key.

    With `loopback_only`, it also rejects requests from other machines or through a proxy.
    """

    def __init__(self, app: ASGIApp, *, loopback_only: bool) -> None:
        self._app = app
        self._loopback_only = loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reason = self.find_rejection_reason(scope) if scope["type"] == "http" else None
        await (build_problem_response(403, reason) if reason else self._app)(scope, receive, send)

    def find_rejection_reason(self, scope: Scope) -> str | None:
        """Return the message for a 403 response, or None if the request is allowed."""
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if self._loopback_only:
            if proxy_indicator := _detect_proxy(scope, headers):
                return (
                    f"With no key set, nothing is served through a proxy, and this request has "
                    f"{proxy_indicator}. Set {ENV_PREFIX}API_KEYS."
                )
            if not _is_local_request(scope, host):
                return f"With no key set, only this machine is served. Set {ENV_PREFIX}API_KEYS."
        if scope["method"] not in SAFE_METHODS and self._is_cross_site(headers, host):
            return (
                "Writes from another site are rejected. Call the API from a server or /docs. "
                "If this page is the service's own, have its proxy pass the Host header on."
            )
        return None

    def _is_cross_site(self, headers: Headers, host: str) -> bool:
        """Use Sec-Fetch-Site, which browsers send only over HTTPS or loopback, or else Origin."""
        if "sec-fetch-site" in headers:
            return headers["sec-fetch-site"] not in TRUSTED_FETCH_SITES
        if "origin" not in headers:
            return False
        _, _, origin = headers["origin"].lower().partition("://")
        if self._loopback_only:
            return origin != host
        # A proxy may drop the port from Host, or move the original Host to X-Forwarded-Host.
        allowed_hosts = (host, headers.get("x-forwarded-host", host).lower())
        return (
            origin not in allowed_hosts and PORT_SUFFIX_PATTERN.sub("", origin) not in allowed_hosts
        )


@lru_cache(256)
def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _resolve_request_id(scope: Scope) -> str:
    """Return the client's X-Request-ID if it is well formed, or else a random id."""
    client_request_id = Headers(scope=scope).get("x-request-id", "")
    return (
        client_request_id
        if REQUEST_ID_PATTERN.fullmatch(client_request_id)
        else secrets.token_hex(8)
    )


def _detect_proxy(scope: Scope, headers: Headers) -> str | None:
    """Return a description of what shows that the request was proxied, or None.

    A proxy on this machine looks like a local client, so it would give remote clients local access.
    """
    for name in headers:
        if _is_proxy_header(name):
            return f"the header {name}"
    # HTTP/1.0 is the only sign of an nginx proxy that is configured to add no headers.
    return "HTTP/1.0" if scope.get("http_version") == "1.0" else None


@lru_cache(256)
def _is_proxy_header(name: str) -> bool:
    return PROXY_HEADER_PATTERN.fullmatch(name) is not None


def _is_local_request(scope: Scope, host: str) -> bool:
    """Return whether both the client address and `host` are loopback.

    Checking `host` prevents DNS rebinding, where a site points its own name at 127.0.0.1.
    """
    return (
        bool(scope["client"])
        and is_loopback(scope["client"][0])
        and is_loopback(_parse_hostname(host))
    )


@lru_cache(256)
def _parse_hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
