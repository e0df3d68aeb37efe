"""Validation of campaign time zones."""

from functools import cache
from zoneinfo import available_timezones

DEFAULT_TIME_ZONE = "UTC"
TIME_ZONE_FORMAT_HINT = "use an IANA name such as Europe/Berlin"

_get_time_zone_names = cache(available_timezones)


def is_valid_time_zone(name: str) -> bool:
    """Return whether `name` is an IANA time zone name."""
    return name in _get_time_zone_names()
