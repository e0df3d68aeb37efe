"""Service settings, read from environment variables."""

import os
import re
import sys
from pathlib import Path
from typing import Literal

from croniter import CroniterBadDateError, croniter
from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.domain.errors import StartupError

ENV_PREFIX = "BUDGET_BANDIT_"
PATH_SEGMENT_PATTERN = re.compile(r"\w[\w.-]*", re.ASCII)
RESERVED_ROOT_SEGMENTS = ("v1", "campaigns", "experiments", "docs", "health", "ready", "metrics")
MAX_WORKER_PROCESSES = 64
CRON_FIELD_COUNT = 5
# The only six-field expression that means the same whether seconds come first or last.
EVERY_SECOND_CRON_FIELDS = ["*"] * 6


def _get_default_data_dir() -> Path:
    is_root = sys.platform != "win32" and os.geteuid() == 0
    return Path("/var/lib/budget-bandit") if is_root else user_data_path("budget-bandit")


class Settings(BaseSettings):
    """Settings read from `BUDGET_BANDIT_<FIELD>` variables and from `DATABASE_URL`."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, populate_by_name=True
    )

    database_url: SecretStr | None = Field(default=None, validation_alias="DATABASE_URL")
    data_dir: Path = Field(default_factory=_get_default_data_dir)
    api_keys: SecretStr = SecretStr("")
    read_keys: SecretStr = SecretStr("")
    path_prefix: str = ""
    refit_cron: str = "0 * * * *"
    worker_processes: int = Field(default=2, ge=1, le=MAX_WORKER_PROCESSES)
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    @field_validator("path_prefix")
    @classmethod
    def _normalize_path_prefix(cls, prefix: str) -> str:
        segments = [segment for segment in prefix.split("/") if segment]
        if not all(map(PATH_SEGMENT_PATTERN.fullmatch, segments)):
            raise ValueError(
                f"{prefix!r} is not a path of letters, digits, - and _, such as /bandit"
            )
        if segments and segments[0] in RESERVED_ROOT_SEGMENTS:
            raise ValueError(
                f"/{segments[0]} is one of the service's routes. Choose another prefix"
            )
        return "".join(f"/{segment}" for segment in segments)

    @field_validator("refit_cron")
    @classmethod
    def _validate_refit_cron(cls, expression: str) -> str:
        fields = expression.split()
        if len(fields) > CRON_FIELD_COUNT and fields != EVERY_SECOND_CRON_FIELDS:
            raise ValueError(
                f"{expression!r} has {len(fields)} fields, and schedulers disagree on what those "
                "mean. Give five: minute, hour, day, month and weekday, such as '0 * * * *'"
            )
        if not croniter.is_valid(expression):
            raise ValueError(f"{expression!r} is not a cron expression such as '0 * * * *'")
        try:
            croniter(expression).get_next()
        except CroniterBadDateError:
            raise ValueError(f"{expression!r} matches no date. Check its day and month") from None
        return expression

    @property
    def write_secrets(self) -> list[str]:
        return self.api_keys.get_secret_value().replace(",", " ").split()

    @property
    def read_secrets(self) -> list[str]:
        return self.read_keys.get_secret_value().replace(",", " ").split()

    @property
    def has_api_keys(self) -> bool:
        return bool(self.write_secrets or self.read_secrets)


def load_settings(data_dir: Path | None = None) -> Settings:
    """Return the settings from the environment, or raise `StartupError` if any is invalid.

    `data_dir`, if given, overrides the environment's value.
    """
    try:
        return Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        raise StartupError(" ".join(map(_format_validation_error, error.errors()))) from None


def _format_validation_error(details: ErrorDetails) -> str:
    field_name, *_ = details["loc"]
    message = details["msg"].removeprefix("Value error, ")
    return f"{ENV_PREFIX}{str(field_name).upper()}: {message}."
