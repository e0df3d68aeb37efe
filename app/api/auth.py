"""API key authentication and permission checks.

A route declares its permission by taking one of the `*Context` dependencies defined here, which
provides a `ServiceContext` bound to the authorized caller.
"""

import base64
import hmac
from collections.abc import Mapping
from typing import Annotated, Literal

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from starlette.exceptions import HTTPException

from app.api.lock_retry import should_use_short_lock_timeout
from app.api.responses import is_browser_request
from app.domain.access import Caller
from app.services import keys
from app.services.context import ServiceContext
from app.settings import ENV_PREFIX, Settings

# Makes a browser prompt for the API key as a password.
BASIC_AUTH_CHALLENGE = 'Basic realm="budget-bandit", charset="UTF-8"'

Permission = Literal["view", "read_all", "write", "manage_keys"]


class ApiKeyAuthenticator:
    """Resolves an API key to a caller, using the configured keys and then the stored ones.

    Keys are compared as digests, so that the time taken does not depend on their length.
    """

    def __init__(self, settings: Settings) -> None:
        self._is_key_required = settings.has_api_keys
        self._caller_by_digest: dict[bytes, Caller] = {}
        for key_number, secret in enumerate(settings.read_secrets, 1):
            reader = Caller(f"{ENV_PREFIX}READ_KEYS #{key_number}", can_write=False)
            self._caller_by_digest[keys.hash_secret(secret.encode())] = reader
        for key_number, secret in enumerate(settings.write_secrets, 1):
            admin = Caller(f"{ENV_PREFIX}API_KEYS #{key_number}", can_manage_keys=True)
            self._caller_by_digest[keys.hash_secret(secret.encode())] = admin

    async def authenticate_caller(
        self, service_context: ServiceContext, authorization: str | None
    ) -> Caller | None:
        """Return the caller for the `authorization` header, or None if it has no valid key."""
        if not self._is_key_required:  # OriginCheckMiddleware then admits only local requests
            return Caller()
        secret = _parse_authorization_header(authorization)
        return _find_caller_by_digest(
            keys.hash_secret(secret), self._caller_by_digest
        ) or await keys.authenticate_caller(service_context, secret)


class PermissionGuard(HTTPBearer):
    """Dependency that returns the caller's `ServiceContext`, or raises a 401 or 403 error."""

    def __init__(
        self,
        required_permission: Permission,
        *,
        is_page: bool = False,
        allow_short_lock_timeout: bool = True,
    ) -> None:
        super().__init__(
            scheme_name="key", description="Required only if the service has API keys."
        )
        self._required_permission = required_permission
        self._is_page = is_page
        self._allow_short_lock_timeout = allow_short_lock_timeout

    async def __call__(self, request: Request) -> ServiceContext:  # type: ignore[override]
        state = request.app.state
        service_context: ServiceContext = state.service_context
        caller = await state.authenticator.authenticate_caller(
            service_context, request.headers.get("authorization")
        )
        if caller is None:
            is_browser = self._is_page or is_browser_request(request)
            challenge = BASIC_AUTH_CHALLENGE if is_browser else "Bearer"
            message = "Send a key as `Authorization: Bearer KEY`, or in a browser as the password."
            raise HTTPException(401, message, {"WWW-Authenticate": challenge})
        if denial_reason := self._find_denial_reason(caller):
            raise HTTPException(403, denial_reason)
        return service_context.with_caller(
            caller,
            use_short_lock_timeout=self._allow_short_lock_timeout
            and should_use_short_lock_timeout(request),
        )

    def _find_denial_reason(self, caller: Caller) -> str | None:
        if self._required_permission == "manage_keys" and not caller.can_manage_keys:
            return f"Only the keys in {ENV_PREFIX}API_KEYS can manage keys. Set it, and send one."
        if self._required_permission == "write" and not caller.can_write:
            return "This key may only read. Use one that may write."
        if self._required_permission == "read_all" and caller.advertiser is not None:
            return "This key may only read its advertiser's campaigns."
        return None


# Services called with these must restrict their results to `service_context.advertiser`.
ViewerContext = Annotated[ServiceContext, Depends(PermissionGuard("view"))]
PageViewerContext = Annotated[ServiceContext, Depends(PermissionGuard("view", is_page=True))]
# The remaining dependencies reject keys that are restricted to an advertiser.
GlobalReaderContext = Annotated[ServiceContext, Depends(PermissionGuard("read_all"))]
MetricsReaderContext = Annotated[ServiceContext, Depends(PermissionGuard("read_all", is_page=True))]
EditorContext = Annotated[ServiceContext, Depends(PermissionGuard("write"))]
# For routes that wait for a background run. A retry would hold a LockRetryLimiter slot throughout.
LongRunningEditorContext = Annotated[
    ServiceContext, Depends(PermissionGuard("write", allow_short_lock_timeout=False))
]
KeyAdminContext = Annotated[ServiceContext, Depends(PermissionGuard("manage_keys"))]


def _find_caller_by_digest(
    request_digest: bytes, caller_by_digest: Mapping[bytes, Caller]
) -> Caller | None:
    """Compare against every digest, so that timing does not reveal which one matched."""
    matches = [
        caller
        for digest, caller in caller_by_digest.items()
        if hmac.compare_digest(request_digest, digest)
    ]
    return matches[0] if matches else None


def _parse_authorization_header(authorization: str | None) -> bytes:
    """Return the secret in a Bearer or Basic header, or empty bytes if there is none."""
    scheme, credentials = get_authorization_scheme_param(authorization)
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    if scheme.lower() != "basic":
        return b""
    try:
        user, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return b""
    return password or user
