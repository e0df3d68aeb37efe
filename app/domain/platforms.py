"""The minimum daily budgets and budget units that ad platforms accept.

docs/bulk-files.md says how reliable each value is.
"""

import math
from decimal import Decimal

from app.domain.money import estimate_units_per_usd, get_minor_unit
from app.domain.origin import Origin

PLATFORM_DISPLAY_NAMES = {
    "google": "Google Ads", "microsoft": "Microsoft Advertising", "meta": "Meta",
    "amazon": "Amazon Ads", "tiktok": "TikTok",
}  # fmt: skip

_PLATFORMS_WITHOUT_MIN_BUDGET = ("google", "dv360")
_MICROSOFT_DEFAULT_MIN_BUDGET = "0.05"
_MICROSOFT_MIN_BUDGET_BY_CURRENCY = {
    "BRL": "0.10", "CLP": "5.10", "COP": "18.05", "DKK": "0.06", "HKD": "1", "IDR": "480",
    "INR": "0.82", "MXN": "0.14", "MYR": "0.15", "NOK": "0.06", "PEN": "0.03", "PHP": "2",
    "SEK": "0.07", "SGD": "0.11", "THB": "2", "TWD": "100", "ZAR": "0.10",
}  # fmt: skip
_MIN_BUDGET_USD_BY_LEVEL = {
    ("amazon", "campaign"): 1,
    ("tiktok", "ad_group"): 20,
    ("tiktok", "campaign"): 50,
}
_META_ZERO_DECIMAL_CURRENCIES = (
    "CLP", "COP", "CRC", "HUF", "IDR", "ISK", "JPY", "KRW", "PYG", "TWD", "VND",
)  # fmt: skip
# The entity types that can hold a daily budget.
_BUDGET_LEVELS_BY_PLATFORM = {
    "google": ("campaign", "shared_budget"),
    "microsoft": ("campaign", "shared_budget"),
    "meta": ("campaign", "ad_group"),
    "dv360": ("ad_group",),
}


def get_budget_unit(platform: str | None, currency: str) -> Decimal:
    """Return the smallest budget increment that `platform` accepts in `currency`."""
    is_zero_decimal = platform == "meta" and currency in _META_ZERO_DECIMAL_CURRENCIES
    return Decimal(1) if is_zero_decimal else get_minor_unit(currency)


def compute_min_budget(origin: Origin | None, currency: str, step: Decimal) -> Decimal | None:
    """Return the platform's minimum daily budget, rounded up to `step`, or None if unknown."""
    minimum = (
        _lookup_min_budget(origin.platform or "", origin.level or "", currency) if origin else None
    )
    return None if minimum is None else math.ceil(minimum / step) * step


def _lookup_min_budget(platform: str, level: str, currency: str) -> Decimal | None:
    if currency == "USD" and (platform, level) in _MIN_BUDGET_USD_BY_LEVEL:
        return Decimal(_MIN_BUDGET_USD_BY_LEVEL[platform, level])
    if level not in _BUDGET_LEVELS_BY_PLATFORM.get(platform, ()):
        return None
    if platform in _PLATFORMS_WITHOUT_MIN_BUDGET:
        return get_minor_unit(currency)
    if platform == "microsoft":
        return Decimal(
            _MICROSOFT_MIN_BUDGET_BY_CURRENCY.get(currency, _MICROSOFT_DEFAULT_MIN_BUDGET)
        )
    return Decimal(estimate_units_per_usd(currency))  # Meta: about 1 USD
