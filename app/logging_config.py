"""Structured logging to standard error, as one JSON object per line."""

import datetime as dt
import logging
from contextvars import ContextVar

import orjson

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class JsonFormatter(logging.Formatter):
    """Formats a log record as JSON, with its extra `fields` and the current request id."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": dt.datetime.fromtimestamp(record.created, dt.UTC),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if current_request_id.get():
            entry["request_id"] = current_request_id.get()
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return orjson.dumps(entry, default=str).decode()


def configure_logging(level: str) -> None:
    """Install the JSON handler, logging the application at `level` and libraries at WARNING."""
    # The output omits source location, thread and process, and collecting them would cost a tenth
    # of a fast request. These switches are documented under "Optimization" in the logging HOWTO.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("app").setLevel(level)
