"""The asyncio event loop factory for the server and the worker."""

import asyncio
import sys


def create_event_loop() -> asyncio.AbstractEventLoop:
    """Return a new uvloop event loop, or a selector event loop on Windows."""
    if sys.platform == "win32":
        return asyncio.SelectorEventLoop()  # psycopg does not support the default proactor loop
    import uvloop

    return uvloop.new_event_loop()
