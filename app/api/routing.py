"""Route classes that apply the checks common to API routes and dashboard pages."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from app.api import request_bodies
from app.api.auth import PermissionGuard
from app.api.problem_details import OPENAPI_ERROR_RESPONSES
from app.domain.errors import InvalidInputError

MAX_PARAMETER_NAME_LENGTH = 100


def create_api_router(tag: str) -> APIRouter:
    """Return a router for /v1 routes that are listed under the OpenAPI `tag`."""
    return APIRouter(
        prefix="/v1", tags=[tag], route_class=StrictQueryRoute, responses=OPENAPI_ERROR_RESPONSES
    )


class AuthorizedRoute(APIRoute):
    """A route that requires a permission, limits the body size, and retries on lock timeout."""

    rejects_unknown_parameters = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        permission_guard = self._find_permission_guard()
        known_names = {parameter.alias for parameter in get_flat_params(self.dependant)}

        async def handle_request(request: Request) -> Response:
            query_names = request.query_params if self.rejects_unknown_parameters else ()
            unknown_names = [name for name in query_names if name not in known_names]
            if unknown_names or self.body_field:
                # Authorize first: FastAPI would read the whole body before checking the API key.
                await permission_guard(request)
            if unknown_names:
                name = unknown_names[0][:MAX_PARAMETER_NAME_LENGTH]
                message = f"There is no parameter {name!r}. Check its spelling in /docs."
                raise InvalidInputError(message, name)
            request = await self._prepare_body(request)
            return await request.app.state.lock_retry_limiter.run_with_retry(handler, request)

        return handle_request

    async def _prepare_body(self, request: Request) -> Request:
        if self.body_field is None:
            return request
        if isinstance(self.body_field.field_info, params.Form):
            return request_bodies.limit_upload_size(request)
        return await request_bodies.parse_json_request(request, self.body_field.validate)

    def _find_permission_guard(self) -> PermissionGuard:
        for dependency in self.dependant.dependencies:
            if isinstance(dependency.call, PermissionGuard):
                return dependency.call
        raise TypeError(
            f"The route {self.path} must take a context dependency from `app.api.auth`."
        )


class StrictQueryRoute(AuthorizedRoute):
    """An API route that also rejects unknown query parameters.

    Dashboard pages accept them, because email and chat clients may add parameters to links.
    """

    rejects_unknown_parameters = True
