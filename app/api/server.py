"""The listening socket and the Uvicorn server."""

import socket
import sys

import uvicorn
from fastapi import FastAPI

from app.api.middleware import is_loopback
from app.domain.errors import StartupError
from app.settings import ENV_PREFIX, Settings

SHUTDOWN_TIMEOUT_SECONDS = 20  # grace period for in-flight requests


def bind_socket(host: str, port: int, settings: Settings) -> socket.socket:
    """Return a socket that is bound but not yet listening, so that a port in use fails early.

    Raise `StartupError` if `host` is not loopback and no API key is configured.
    """
    if not is_loopback(host) and not settings.has_api_keys:
        raise StartupError(f"Refusing to listen on {host} with no key. Set {ENV_PREFIX}API_KEYS.")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if sys.platform != "win32":  # on Windows, SO_REUSEADDR lets two servers share a port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        message = f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port."
        raise StartupError(message) from None
    return listener


class ApiServer(uvicorn.Server):
    """A Uvicorn server that, on shutdown, tells requests waiting for background runs to return."""

    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            loop="app.event_loops:create_event_loop",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)
        self._shutdown_event = app.state.shutdown_event

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._shutdown_event.set()
        await super().shutdown(sockets)
