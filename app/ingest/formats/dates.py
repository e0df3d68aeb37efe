"""Parsing of dates in the formats and languages that exports use.

The order of day and month is resolved once for a whole column, never cell by cell.
"""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any, Literal

from babel.dates import get_day_names, get_month_names

from app.domain.errors import InvalidInputError
from app.domain.input_limits import MAX_DATE, MIN_DATE
from app.ingest.formats.sheets import NATIVE_NUMBER_PREFIX

DateOrder = Literal["day first", "month first", "year first"]
DateByCell = dict[str, dt.date]
_CalendarNameGetter = Callable[..., Mapping[Any, str]]  # Babel's get_month_names or get_day_names

# Locales of month and weekday names. Japanese is absent because it writes months as numbers.
LANGUAGES = ("en", "en_GB", "es", "es_MX", "pt", "de", "fr", "it", "nl")
_ABBREVIATION_LENGTHS = (3, 4, 5)  # prefix lengths accepted as abbreviations of a name

_LETTER = r"[^\W\d_]"
_WEEKDAY_PREFIX = rf"(?:(?P<weekday>{_LETTER}+(?:-feira)?)\.?,?\s+(?:de[rn] )?)??"
_WEEKDAY_SUFFIX = r"(?: ?[(（][月火水木金土日][)）]| ?[月火水木金土日]曜日)?"
_MONTH = rf"(?P<month>{_LETTER}{{3,10}})"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME_SUFFIX = (
    r"(?:(?:t|,?\s+)\d{1,2}:\d\d[\d:.]*\s*(?:[ap]m)?\s*(?:[a-z]{1,4}|[+-]\d\d:?\d{0,2})?)?"
)
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|\.?º)?"
# The keys are shown to users, with "numbers" replaced by the resolved `DateOrder`.
_REGEX_BY_FORMAT = {
    "year-month-day": r"(?P<year>\d{4})[-/.年] ?(?P<month>\d{1,2})[-/.月] ?(?P<day>\d{1,2})日?",
    "yyyymmdd": r"(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    "month name first": rf"{_MONTH}[-./ ]+{_DAY}[-,/ ]+{_YEAR}",
    "day, then month name": rf"{_DAY}[-./ ]*(?:de )?{_MONTH}[-.,/ ]*(?:del? )?{_YEAR}",
    "spreadsheet serial": r"(?P<serial>[3-7]\d{4})(?:\.\d+)?",
    "numbers": (
        r"(?P<first>\d{1,2})(?P<separator>[-/.]) ?(?P<second>\d{1,2})[-/.] ?(?P<third>\d{4}|\d\d)"
    ),
}
_PATTERN_BY_FORMAT = {
    format_name: re.compile(_WEEKDAY_PREFIX + regex + _WEEKDAY_SUFFIX + _TIME_SUFFIX)
    for format_name, regex in _REGEX_BY_FORMAT.items()
}
_DATE_ORDERS: tuple[DateOrder, ...] = ("day first", "month first", "year first")
_TITLE_DATE_FORMATS = ("year-month-day", "month name first", "day, then month name", "numbers")
_EXPORT_TIMESTAMP_PATTERN = re.compile("generat|download|creat|export|run |updat", re.IGNORECASE)
_DIRECTIVE_BY_SPREADSHEET_CODE = {
    "yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%m", "dd": "%d",
    "d": "%d",
}  # fmt: skip


def parse_month_name(word: str) -> int | None:
    """Return the month (1 to 12) that `word` names. It must be lower case, without a period."""
    return _lookup_calendar_name(word, get_month_names)


def is_weekday_name(word: str) -> bool:
    """Return whether the lower-case `word` is the name of a weekday, or its abbreviation."""
    return _lookup_calendar_name(word, get_day_names) is not None


def matches_date_format(text: str, date_format: str | None = None) -> bool:
    """Return whether `text` has the form of a date, in a built-in format or in `date_format`."""
    return bool(_match_date(text) or (date_format and _parse_with_format(text, date_format)))


def is_non_serial_date(text: str) -> bool:
    """Return whether `text` is a valid date other than a spreadsheet serial number.

    Use this where no column name indicates a date, since a five-digit number could be anything.
    """
    match = _match_date(text)
    if match is None or "serial" in match[1]:
        return False
    return any(_build_date(match[1], order) for order in _DATE_ORDERS)


def extract_title_dates(title_rows: Iterable[str]) -> list[dt.date]:
    """Return the unambiguous dates in `title_rows`, which state the report's date range.

    Rows that give the time of the export are skipped.
    """
    range_titles = (title for title in title_rows if not _EXPORT_TIMESTAMP_PATTERN.search(title))
    return [date for title in range_titles for date in _iter_title_dates(title)]


def parse_dates(
    line_number_by_cell: dict[str, int],
    column_name: str,
    date_format: str | None,
    title_dates: list[dt.date],
) -> tuple[DateByCell, str]:
    """Return the date of each distinct cell of a column, and the name of the format used.

    `line_number_by_cell` gives each cell's first occurrence, for error messages. If several orders
    of day and month fit, those within the range of `title_dates` are preferred. Raise
    `InvalidInputError` if a cell is invalid or the order remains ambiguous.
    """
    if date_format:
        candidates = {
            date_format: {
                text: _parse_with_format(text, date_format) for text in line_number_by_cell
            }
        }
    else:
        candidates = _parse_with_each_order(list(line_number_by_cell))
    format_name, dates = min(
        candidates.items(), key=lambda candidate: list(candidate[1].values()).count(None)
    )
    for text, date in dates.items():
        if date is None or not MIN_DATE <= date <= MAX_DATE:
            raise InvalidInputError(
                f"Line {line_number_by_cell[text]}, column {column_name!r}, holds {text[:40]!r}, "
                f"which is not a date from {MIN_DATE.year} to {MAX_DATE.year} ({format_name}). "
                "Correct it, or give date_format, such as %d/%m/%Y.",
                "file",
            )
    valid_candidates = {
        name: {text: date for text, date in dates.items() if date}
        for name, dates in candidates.items()
        if all(dates.values())
    }
    in_range_candidates = {
        name: dates
        for name, dates in valid_candidates.items()
        if _is_within_title_range(dates, title_dates)
    }
    (format_name, selected_dates), *alternatives = (in_range_candidates or valid_candidates).items()
    for _, alternative_dates in alternatives:
        _check_dates_unambiguous(selected_dates, alternative_dates, line_number_by_cell)
    return selected_dates, format_name


def _lookup_calendar_name(word: str, get_names: _CalendarNameGetter) -> int | None:
    """Return the month or weekday number of `word` in the first of `LANGUAGES` that has it."""
    indexes = (_build_calendar_name_index(get_names, language) for language in LANGUAGES)
    return next((index[word] for index in indexes if word in index), None)


@cache
def _build_calendar_name_index(get_names: _CalendarNameGetter, language: str) -> dict[str, int]:
    """Return month or weekday numbers by name, without ambiguous prefixes such as French "jui"."""
    numbers_by_form = defaultdict(set)
    for width, context in product(("wide", "abbreviated"), ("format", "stand-alone")):
        for number, name in get_names(width, context, language).items():
            word = name.lower().rstrip(".")
            for form in (word, *(word[:length] for length in _ABBREVIATION_LENGTHS)):
                numbers_by_form[form].add(number)
    return {form: min(numbers) for form, numbers in numbers_by_form.items() if len(numbers) == 1}


def _match_date(text: str) -> tuple[str, dict[str, str]] | None:
    """Return the name and the regex groups of the first built-in format that matches `text`."""
    text = " ".join(text.split()).lstrip(NATIVE_NUMBER_PREFIX + "'").lower()
    for format_name, pattern in _PATTERN_BY_FORMAT.items():
        match = pattern.fullmatch(text)
        if match and (not match["weekday"] or is_weekday_name(match["weekday"])):
            return format_name, match.groupdict()
    return None


def _build_date(groups: dict[str, str], order: DateOrder) -> dt.date | None:
    """Return the date in the regex `groups`, or None if invalid. Only "numbers" uses `order`."""
    if "serial" in groups:
        return dt.date(1899, 12, 30) + dt.timedelta(int(groups["serial"]))
    if "first" in groups:
        first, second, third = groups["first"], groups["second"], groups["third"]
        if order == "year first" and (len(first), len(third), groups["separator"]) != (2, 2, "-"):
            return None
        ymd_by_order = {"day first": (third, second, first), "month first": (third, first, second)}
        year, month, day = ymd_by_order.get(order, (first, second, third))
    else:
        year, month, day = groups["year"], groups["month"], groups["day"]
    century = 2000 if len(year) == 2 else 0
    month_number = int(month) if month.isdecimal() else parse_month_name(month)
    try:
        return dt.date(century + int(year), month_number or 0, int(day))
    except ValueError:
        return None


def _iter_title_dates(title: str) -> Iterator[dt.date]:
    """Yield the dates in `title` that have a four-digit year and only one interpretation."""
    for format_name in _TITLE_DATE_FORMATS:
        for match in re.finditer(rf"\b{_REGEX_BY_FORMAT[format_name]}\b", title[:500].lower()):
            candidates = {
                date for order in _DATE_ORDERS if (date := _build_date(match.groupdict(), order))
            }
            if len(candidates) == 1 and re.search(r"\d{4}", match[0]):
                yield from candidates


def _is_within_title_range(dates: DateByCell, title_dates: list[dt.date]) -> bool:
    if len(title_dates) < 2:
        return False
    return min(title_dates) <= min(dates.values()) and max(dates.values()) <= max(title_dates)


def _check_dates_unambiguous(
    dates: DateByCell, alternative_dates: DateByCell, line_number_by_cell: dict[str, int]
) -> None:
    """Raise `InvalidInputError` if `dates` and `alternative_dates` differ for any cell."""
    for text, date in dates.items():
        if date != alternative_dates[text]:
            raise InvalidInputError(
                f"The dates are ambiguous: {text} (line {line_number_by_cell[text]}) could be "
                f"{_format_long_date(date)} or {_format_long_date(alternative_dates[text])}. "
                "Set date_format, such as %d/%m/%Y or %m/%d/%Y.",
                "date_format",
            )


def _parse_with_each_order(texts: list[str]) -> dict[str, dict[str, dt.date | None]]:
    """Return the dates of `texts` under each `DateOrder`, by format name. None marks a failure."""
    match_by_text = {text: _match_date(text) for text in texts}
    format_names = sorted({match[0] for match in match_by_text.values() if match})
    separators = {match[1].get("separator") for match in match_by_text.values() if match}
    candidates = {}
    for order in _DATE_ORDERS:
        format_name = ", ".join(format_names).replace("numbers", order)
        candidates[format_name] = {
            text: match and _build_date(match[1], order) for text, match in match_by_text.items()
        }
    # No locale writes month.day.year.
    if separators == {"."} and all(candidates["day first"].values()):
        return {"day first": candidates["day first"]}
    return candidates


def _parse_with_format(text: str, date_format: str) -> dt.date | None:
    """Return the date in `text`, or None if it does not match `date_format`."""
    if "%" not in date_format:  # spreadsheet notation, such as DD/MM/YYYY
        date_format = re.sub(
            "|".join(_DIRECTIVE_BY_SPREADSHEET_CODE),
            lambda match: _DIRECTIVE_BY_SPREADSHEET_CODE[match[0]],
            date_format.lower(),
        )
    for candidate in (text.strip(), re.sub(_TIME_SUFFIX + "$", "", text.strip().lower())):
        try:
            return dt.datetime.strptime(candidate, date_format).date()
        except ValueError, re.error:
            continue
    return None


def _format_long_date(date: dt.date) -> str:
    return f"{date.day} {date:%B %Y}"
