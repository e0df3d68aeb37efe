"""Parsing of currency codes and symbols in cells and column names."""

import re
from collections.abc import Sequence

from app.domain.money import get_currency_codes, get_minor_unit

# The candidate currencies of each symbol. The first is the default.
CURRENCIES_BY_SYMBOL: dict[str, tuple[str, ...]] = {
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN", "ARS", "CLP", "COP", "TWD"),
    "US$": ("USD",), "CA$": ("CAD",), "C$": ("CAD",), "A$": ("AUD",), "AU$": ("AUD",),
    "MX$": ("MXN",), "NZ$": ("NZD",), "HK$": ("HKD",), "S$": ("SGD",), "R$": ("BRL",),
    "€": ("EUR",), "£": ("GBP",), "¥": ("JPY", "CNY"), "￥": ("JPY", "CNY"), "円": ("JPY",),
    "₹": ("INR",), "Rs.": ("INR", "PKR", "LKR"), "Rs": ("INR", "PKR", "LKR"), "₩": ("KRW",),
    "₺": ("TRY",), "zł": ("PLN",), "Kč": ("CZK",), "kr": ("SEK", "NOK", "DKK"),
    "kr.": ("DKK", "ISK"), "₫": ("VND",), "đ": ("VND",), "Rp": ("IDR",), "฿": ("THB",),
    "₱": ("PHP",), "₽": ("RUB",), "₴": ("UAH",), "₪": ("ILS",),
}  # fmt: skip
# One US dollar is thousands of units of these currencies, so large integer amounts are normal.
LOW_VALUE_CURRENCIES = frozenset(
    {"COP", "IDR", "IRR", "KHR", "KRW", "LAK", "LBP", "PYG", "UZS", "VND"}
)

_CURRENCY_SUFFIX_PATTERN = re.compile(
    r"(.+?)(?:\s*[(\[（](?:in )?([^()\[\]]{1,4})[)\]）]|(?: in)?[ _](\w{3}|[$€£¥]))"
)
# Codes that are also English words count only in upper case: "Clicks (all)" is not in Albanian lek.
_AMBIGUOUS_CURRENCY_CODES = ("all", "top", "try")


def parse_currency_candidates(text: str) -> tuple[str, ...]:
    """Return the currencies that the code or symbol `text` may mean, or () if it is neither."""
    if text in CURRENCIES_BY_SYMBOL:
        return CURRENCIES_BY_SYMBOL[text]
    return (text.upper(),) if text.upper() in get_currency_codes() else ()


def intersect_currencies(hints: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the currency codes that are in all of `hints`, in the order of the first hint."""
    return tuple(code for code in hints[0] if all(code in hint for hint in hints))


def split_currency_suffix(column_name: str) -> tuple[str, tuple[str, ...]]:
    """Return `column_name` without its currency suffix, and the suffix's candidate currencies.

    "Cost (EUR)" gives ("Cost", ("EUR",)), and "Cost" gives ("Cost", ()).
    """
    match = _CURRENCY_SUFFIX_PATTERN.fullmatch(column_name)
    suffix = (match[2] or match[3]) if match else ""
    is_english_word = suffix.lower() in _AMBIGUOUS_CURRENCY_CODES and not suffix.isupper()
    currencies = () if is_english_word else parse_currency_candidates(suffix)
    return (match[1], currencies) if match and currencies else (column_name, ())


def is_integer_currency(currency: str) -> bool:
    """Return whether amounts in `currency` are normally written without decimals."""
    return currency in LOW_VALUE_CURRENCIES or get_minor_unit(currency) == 1
