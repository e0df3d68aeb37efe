"""Retry of requests that hit a lock timeout, with a limit on concurrent waiters.

A request that waits for a lock in Postgres holds a connection and a thread, and a long import can
block any number of requests. So each request first runs with a short lock timeout. On a timeout it
rolls back, queues on a semaphore without holding either resource, and runs again with the long
timeout.
"""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import Request, Response

from app.domain.errors import LockTimeoutError

MAX_LOCK_WAITERS = 2  # a connection pooler may have few connections
_SHORT_LOCK_TIMEOUT_SCOPE_KEY = "short_lock_timeout"  # key in the ASGI scope


class LockRetryLimiter:
    """Allows at most MAX_LOCK_WAITERS retried requests to wait for locks at once."""

    def __init__(self) -> None:
        self._semaphore = asyncio.Semaphore(MAX_LOCK_WAITERS)

    async def run_with_retry(
        self, handler: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        """Run `handler` with the short lock timeout, and retry once with the long one if needed."""
        request.scope[_SHORT_LOCK_TIMEOUT_SCOPE_KEY] = True
        try:
            return await handler(request)
        except LockTimeoutError:
            request.scope[_SHORT_LOCK_TIMEOUT_SCOPE_KEY] = False
        async with self._semaphore:
            return await handler(request)


def should_use_short_lock_timeout(request: Request) -> bool:
    """Return whether `request` is on its first attempt in `LockRetryLimiter.run_with_retry`."""
    return request.scope.get(_SHORT_LOCK_TIMEOUT_SCOPE_KEY, False)
