"""Currencies, and the rounding and formatting of `Decimal` amounts."""

from decimal import Decimal
from functools import cache

from babel.numbers import get_currency_precision, list_currencies

DEFAULT_CURRENCY = "USD"
_CURRENCIES_BY_UNITS_PER_USD = {
    3: "AED BRL ILS MYR PEN PLN QAR RON SAR",
    10: "CNY DKK HKD MAD NOK SEK",
    30: "CZK EGP MXN PHP THB TRY TWD UAH UYU ZAR",
    100: "BDT DZD INR ISK JPY KES RSD RUB",
    300: "CRC HUF KZT LKR PKR XAF XOF",
    1000: "ARS CLP IQD KRW NGN",
    3000: "COP KHR TZS UGX",
    10_000: "IDR PYG UZS",
    30_000: "LAK VND",
}
_UNITS_PER_USD_BY_CURRENCY = {
    currency: units_per_usd
    for units_per_usd, currencies in _CURRENCIES_BY_UNITS_PER_USD.items()
    for currency in currencies.split()
}


@cache
def get_currency_codes() -> frozenset[str]:
    """Return all known ISO 4217 currency codes."""
    return frozenset(list_currencies())


@cache
def get_minor_unit(currency: str) -> Decimal:
    """Return the smallest unit of `currency`, such as 0.01 for USD and 1 for JPY."""
    return Decimal(1).scaleb(-get_currency_precision(currency))


def estimate_units_per_usd(currency: str) -> int:
    """Return the order of magnitude of the exchange rate, in units of `currency` per US dollar.

    The estimate is coarse so that it stays valid as rates move. It is not for converting budgets.
    """
    return _UNITS_PER_USD_BY_CURRENCY.get(currency, 1)


def round_to_step(amount: float, step: Decimal) -> Decimal:
    """Return the multiple of `step` that is nearest to `amount`."""
    return round(amount / float(step)) * step


def to_json_number(amount: Decimal) -> int | float:
    """Convert `amount` to an int or a float, which is exact for amounts of up to 15 digits."""
    number = float(amount)
    return int(number) if number.is_integer() else number


def format_amount(amount: Decimal | float, currency: str) -> str:
    """Format `amount` with thousands separators and the decimals of `currency`, as in 1,234.50."""
    return f"{amount:,.{-get_minor_unit(currency).adjusted()}f}"


def format_decimal(amount: Decimal) -> str:
    """Format `amount` without trailing zeros or an exponent."""
    return f"{amount.normalize():f}"
