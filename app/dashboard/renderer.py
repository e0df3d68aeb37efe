"""The autoescaping Jinja environment, with its formatting filters and URL builder."""

import datetime as dt
from contextvars import ContextVar
from decimal import Decimal
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from app.domain import platforms
from app.domain.money import format_amount
from app.domain.objective import OBJECTIVES

SMALL_RATE_THRESHOLD = 0.1  # below this, two decimal places would lose too much precision
MISSING_VALUE_PLACEHOLDER = "\N{EN DASH}"

# Prepended to the path of every link in the current request.
path_prefix: ContextVar[str] = ContextVar("path_prefix", default="")


def render_template(template_name: str, **variables: object) -> str:
    """Return the HTML of the template `template_name`, rendered with `variables`."""
    return _jinja_environment.get_template(template_name).render(variables)


def build_url(*segments: str, **query: object) -> str:
    """Return the prefixed path of the quoted `segments`, with the truthy parameters of `query`."""
    path = f"{path_prefix.get()}/" + "/".join(quote(segment, safe="") for segment in segments)
    parameters = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(parameters)}" if parameters else path


def _format_money(amount: Decimal | float | None, currency: str) -> str:
    return MISSING_VALUE_PLACEHOLDER if amount is None else format_amount(amount, currency)


def _format_number(value: float | None) -> str:
    """Format `value` with up to two decimal places; larger values get fewer."""
    if value is None:
        return MISSING_VALUE_PLACEHOLDER
    if abs(value) >= 20 or value == round(value):
        return f"{value:z,.0f}"
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2f}"


def _format_rate(value: float | None) -> str:
    """Format a cost per result or a ROAS with at least two significant digits."""
    if value is None or abs(value) >= 1000:
        return _format_number(value)
    return f"{value:.2f}" if abs(value) >= SMALL_RATE_THRESHOLD else f"{Decimal(f'{value:.2g}'):f}"


def _format_setting_value(value: object) -> str:
    """Format the JSON value of a setting in the audit log."""
    if isinstance(value, dict):
        fields = {name: item for name, item in value.items() if item is not None}
        return ", ".join(f"{name} {_format_setting_value(item)}" for name, item in fields.items())
    if isinstance(value, list):
        return "; ".join(map(_format_setting_value, value))
    return "none" if value is None else str(value)


def _format_utc_timestamp(timestamp: dt.datetime) -> str:
    return f"{timestamp.astimezone(dt.UTC):%Y-%m-%d %H:%M} UTC"


_jinja_environment = Environment(
    loader=PackageLoader("app.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
)
_jinja_environment.filters |= {
    "money": _format_money,
    "number": _format_number,
    "rate": _format_rate,
    "signed_percent": lambda fraction: f"{fraction:+.1%}",
    "percent": lambda fraction: f"{fraction:.0%}",
    "utc_timestamp": _format_utc_timestamp,
    "setting_value": _format_setting_value,
    "platform_name": lambda platform: platforms.PLATFORM_DISPLAY_NAMES.get(platform, platform),
}
_jinja_environment.globals |= {
    "build_url": build_url,
    "OBJECTIVES": OBJECTIVES,
    "is_standalone": False,
}
