"""Parsing of each row's spend, reward, clicks and budgets.

This includes inferring the decimal mark, the currency and whether money is in micros (millionths),
and checking the other columns that could have been the spend or the reward.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.domain import input_limits
from app.domain.errors import InvalidInputError
from app.domain.objective import OBJECTIVES
from app.ingest import vocabulary
from app.ingest.columns.header import ReportHeader
from app.ingest.columns.layout import ColumnLayout
from app.ingest.formats.currencies import (
    LOW_VALUE_CURRENCIES,
    is_integer_currency,
    parse_currency_candidates,
    split_currency_suffix,
)
from app.ingest.formats.numbers import NumberColumn, resolve_decimal_mark
from app.ingest.options import DecimalMark, SpendUnit
from app.ingest.rows.cells import RawColumns
from app.ingest.vocabulary import BLANK_CELLS

MICROS_PER_UNIT = 1e6
# Implausible in all but low-value currencies. Read as micros, these are 5 and 50 cents.
MAX_PLAUSIBLE_COST_PER_CLICK = 50_000
MAX_PLAUSIBLE_ROW_SPEND = 500_000
LOW_VALUE_CURRENCY_SCALE = 1000  # raises both limits for `LOW_VALUE_CURRENCIES`
ZERO_REWARD_THRESHOLD_DAYS = 14  # a shorter report may really have no reward

# Matches "micro" or "micros" as a word, also in camelCase, but not "Microsoft".
_MICROS_PATTERN = re.compile(r"(?i:(?<![a-z])micros?(?![a-z]))|(?<=[a-z])Micros?(?![a-z])")
_NONZERO_DIGIT_PATTERN = re.compile("[1-9]")

AmountArray = NDArray[np.float64]
CurrencyCandidates = tuple[str, ...]  # the currencies that one code or symbol may mean


@dataclass(frozen=True)
class ParsedAmounts:
    """The numeric columns of a report, with money in currency units.

    For a wide table, `spend`, `reward` and `clicks` hold all rows of the first channel, then all
    rows of the second, and so on.
    """

    spend: AmountArray
    reward: AmountArray
    clicks: AmountArray  # NaN where unknown, or if the objective has no conversion delay
    budgets_by_role: dict[str, AmountArray]  # NaN where a cell is not a number
    decimal_mark: DecimalMark
    spend_unit: SpendUnit
    currency_hints: list[CurrencyCandidates]  # from the spend columns' symbols and names
    notes: list[str]


class SpendMagnitude(NamedTuple):
    """The data from which the spend unit is inferred."""

    spend: NDArray[np.float64]
    total_clicks: float | None  # None if unknown or zero
    currencies: frozenset[str]


def parse_amounts(raw_columns: RawColumns, layout: ColumnLayout) -> ParsedAmounts:
    """Parse the numeric columns, and raise `InvalidInputError` if one is invalid or ambiguous."""
    _check_duplicate_columns_match(raw_columns, layout)
    _check_single_spend_column(raw_columns, layout)
    return _AmountParser(raw_columns, layout).parse_columns()


class _AmountParser:
    """Parses the numeric columns together, since one can resolve an ambiguity in another."""

    def __init__(self, raw_columns: RawColumns, layout: ColumnLayout) -> None:
        self._raw_columns, self._layout, self._options = raw_columns, layout, layout.options
        self._objective = OBJECTIVES[layout.options.objective]
        self._line_numbers = np.array(raw_columns.line_numbers)
        index_by_role = layout.index_by_role
        channel_spend_indices = [channel.spend_index for channel in layout.channels]
        channel_reward_indices = [channel.reward_index for channel in layout.channels]
        self._spend_indices = channel_spend_indices or [index_by_role["spend"]]
        self._reward_indices = channel_reward_indices or [index_by_role["reward"]]
        self._budget_index_by_role = {role: index_by_role[role] for role in layout.budget_roles}
        self._column_by_index = {
            index: self._build_number_column(index)
            for index in self._spend_indices + self._reward_indices
        }
        for index in self._budget_index_by_role.values():
            self._column_by_index[index] = self._build_number_column(index, is_optional=True)
        self._currency_hints = self._collect_currency_hints()
        self._currencies = self._infer_currencies()

    def parse_columns(self) -> ParsedAmounts:
        """Return the parsed amounts, converted from micros where necessary."""
        spend = [self._parse_column(index) for index in self._spend_indices]
        allow_negative = self._objective.can_be_negative
        reward = [
            self._parse_column(index, allow_negative=allow_negative)
            for index in self._reward_indices
        ]
        clicks = self._parse_clicks(np.concatenate(reward))
        unit = self._options.spend_unit or self._infer_spend_unit(np.concatenate(spend), clicks)
        return ParsedAmounts(
            spend=self._scale_and_concatenate(self._spend_indices, spend, unit),
            reward=self._scale_and_concatenate(self._reward_indices, reward, unit),
            clicks=clicks if self._objective.has_conversion_delay else np.full(len(clicks), np.nan),
            budgets_by_role={
                role: self._scale_and_concatenate([index], [self._parse_column(index)], unit)
                for role, index in self._budget_index_by_role.items()
            },
            decimal_mark=self._infer_decimal_mark(self._spend_indices[0]),
            spend_unit=unit,
            currency_hints=self._currency_hints,
            notes=(
                [] if np.any(reward) else _check_zero_reward_column(self._raw_columns, self._layout)
            ),
        )

    def _build_number_column(self, column_index: int, *, is_optional: bool = False) -> NumberColumn:
        column_name = self._layout.header.column_names[column_index]
        return NumberColumn(
            column_name,
            self._raw_columns.number_columns[column_index],
            self._line_numbers,
            is_optional=is_optional,
        )

    def _collect_currency_hints(self) -> list[CurrencyCandidates]:
        """Return the candidates for each currency symbol and name suffix in the spend columns."""
        spend_columns = [self._column_by_index[index] for index in self._spend_indices]
        symbol_hints = [
            parse_currency_candidates(symbol)
            for column in spend_columns
            for symbol in sorted(column.currency_symbols)
        ]
        suffix_hints = [split_currency_suffix(column.name)[1] for column in spend_columns]
        return list(filter(None, symbol_hints + suffix_hints))

    def _infer_currencies(self) -> frozenset[str]:
        """Return the likely currencies: from the option and currency column, or else the hints."""
        currency_column = self._raw_columns.text_columns.get("currency")
        currency_texts = [
            self._options.currency or "",
            *(currency_column.to_categorical().categories if currency_column else ()),
        ]
        hints = (
            list(filter(None, map(parse_currency_candidates, currency_texts)))
            or self._currency_hints
        )
        return frozenset(candidates[0] for candidates in hints)

    def _parse_column(self, column_index: int, *, allow_negative: bool = False) -> AmountArray:
        column = self._column_by_index[column_index]
        values = column.parse_values(self._infer_decimal_mark(column_index))
        if not allow_negative:
            column.reject_rows(values < 0, "is negative")
        return values

    def _infer_decimal_mark(self, column_index: int) -> DecimalMark:
        """Return a column's decimal mark, or raise `InvalidInputError` if it stays ambiguous.

        The sources, in order of priority, are the `decimal` option, the column's own cells, a
        currency without decimals, the other columns, integer rewards and the file's separator.
        """
        column = self._column_by_index[column_index]
        all_columns = list(self._column_by_index.values())
        if self._options.decimal:
            return self._options.decimal
        row_index = column.find_ambiguous_row()
        if row_index is None:
            return column.infer_mark_from_grouping()
        is_money = column_index not in self._reward_indices or self._objective.is_monetary
        if is_money and self._currencies and all(map(is_integer_currency, self._currencies)):
            return column.infer_mark_from_grouping()
        counts_mark = self._infer_mark_from_counts()
        separator_mark = self._infer_mark_from_separator()
        mark = resolve_decimal_mark(column, row_index, all_columns, counts_mark or separator_mark)
        has_conflict = column_index == self._reward_indices[0] and counts_mark not in (None, mark)
        if has_conflict and mark != separator_mark:
            raise column.build_ambiguity_error(row_index)
        return mark

    def _infer_mark_from_counts(self) -> DecimalMark | None:
        """Return the decimal mark that the reward column implies, if rewards must be integers."""
        column = self._column_by_index[self._reward_indices[0]]
        return column.infer_mark_from_integers() if self._objective.is_integer_valued else None

    def _infer_mark_from_separator(self) -> DecimalMark | None:
        """Return "." for a comma-separated file whose numbers have no commas or currency symbols.

        Such a file is machine-formatted, so it has no thousands separators.
        """
        is_comma_separated = "commas" in self._layout.header.sheet.format
        column_texts = (
            "".join(self._raw_columns.number_columns[index]) for index in self._column_by_index
        )
        has_symbols = any(column.currency_symbols for column in self._column_by_index.values())
        is_plain = not has_symbols and not any("," in text for text in column_texts)
        return "." if is_comma_separated and is_plain else None

    def _parse_clicks(self, reward: AmountArray) -> AmountArray:
        """Return each row's clicks, with NaN where they are unknown.

        Unless clicks are the objective they are auxiliary data, so invalid cells raise no error.
        """
        index_by_role = self._layout.index_by_role
        if self._objective.name == "clicks":
            return reward
        if index_by_role.get("clicks") not in (None, index_by_role["reward"]):
            with suppress(InvalidInputError):
                column = self._build_number_column(index_by_role["clicks"], is_optional=True)
                clicks = column.parse_values(
                    self._options.decimal or column.infer_mark_from_grouping()
                )
                return np.where((clicks >= 0) & (clicks <= input_limits.MAX_NUMBER), clicks, np.nan)
        return np.full(len(reward), np.nan)

    def _infer_spend_unit(self, spend: AmountArray, clicks: AmountArray) -> SpendUnit:
        magnitude = SpendMagnitude(spend, float(np.nansum(clicks)) or None, self._currencies)
        return _detect_spend_unit(self._layout.header, self._spend_indices[0], magnitude)

    def _scale_and_concatenate(
        self, column_indices: list[int], column_values: list[AmountArray], unit: SpendUnit
    ) -> AmountArray:
        """Convert columns in micros to units, check their range, and return them concatenated."""
        scaled_columns = []
        for index, values in zip(column_indices, column_values, strict=True):
            scaled_values = values / MICROS_PER_UNIT if self._is_in_micros(index, unit) else values
            is_too_large = np.abs(scaled_values) > input_limits.MAX_NUMBER
            self._column_by_index[index].reject_rows(is_too_large, "is above the limit of 10^15")
            scaled_columns.append(scaled_values)
        return np.concatenate(scaled_columns)

    def _is_in_micros(self, column_index: int, spend_unit: SpendUnit) -> bool:
        """Return whether a column is in micros.

        Another column than spend is in micros if its name says so. It follows `spend_unit` if the
        platform lists it under `maybe_micros`, or if it is a budget and the user set that option.
        """
        header = self._layout.header
        if column_index in self._spend_indices:
            return spend_unit == "micros"
        is_budget = column_index not in self._reward_indices
        uses_spend_unit = _can_contain_micros(header, column_index) or (
            is_budget and self._options.spend_unit
        )
        return _has_micros_in_name(header.column_names[column_index]) or bool(
            uses_spend_unit and spend_unit == "micros"
        )


def _has_micros_in_name(column_name: str) -> bool:
    return _MICROS_PATTERN.search(column_name) is not None


def _can_contain_micros(header: ReportHeader, column_index: int) -> bool:
    """Return whether the platform exports this column in micros in some of its reports."""
    return header.get_column_key(column_index) in vocabulary.get_platform_keys(
        "maybe_micros", header.platform
    )


def _detect_spend_unit(
    header: ReportHeader, column_index: int, magnitude: SpendMagnitude
) -> SpendUnit:
    """Return the unit of a spend column, judged by its name and `magnitude`.

    Raise `InvalidInputError` if only the CPC suggests micros.
    """
    column_name = header.column_names[column_index]
    if _has_micros_in_name(column_name):
        return "micros"
    if not _is_implausibly_large(magnitude):
        return "units"
    if _can_contain_micros(header, column_index):
        return "micros"
    if magnitude.total_clicks is None:
        return "units"  # high spend alone may just be a large account
    raise InvalidInputError(
        f"Column {column_name!r} gives a CPC of "
        f"{magnitude.spend.sum() / magnitude.total_clicks:,.0f}, as if spend were in millionths. "
        "Set spend_unit to micros if it is, or else to units.",
        "spend_unit",
    )


def _has_only_integers(amounts: NDArray[np.float64]) -> bool:
    return bool((amounts == amounts.round()).all())


def _is_implausibly_large(magnitude: SpendMagnitude) -> bool:
    """Return whether spend looks like micros: all integers, and too large per click or per row."""
    positive_spend = magnitude.spend[magnitude.spend > 0]
    if not len(positive_spend) or not _has_only_integers(positive_spend):
        return False
    if magnitude.currencies & LOW_VALUE_CURRENCIES:
        positive_spend = positive_spend / LOW_VALUE_CURRENCY_SCALE
    if magnitude.total_clicks is None:
        return bool(np.median(positive_spend) >= MAX_PLAUSIBLE_ROW_SPEND)
    return bool(positive_spend.sum() / magnitude.total_clicks >= MAX_PLAUSIBLE_COST_PER_CLICK)


def _check_duplicate_columns_match(raw_columns: RawColumns, layout: ColumnLayout) -> None:
    """Raise `InvalidInputError` if two spend or reward columns share a name but not their cells."""
    for role in ("spend", "reward"):
        cells = raw_columns.number_columns[layout.index_by_role[role]]
        if any(
            raw_columns.number_columns[index] != cells
            for index in layout.find_duplicate_columns(role)
        ):
            message = (
                f"Two columns named {layout.get_column_name(role)!r} disagree. "
                "Remove or rename one."
            )
            raise InvalidInputError(message, "file")


def _check_single_spend_column(raw_columns: RawColumns, layout: ColumnLayout) -> None:
    """Raise `InvalidInputError` if the spend column is empty, or some spend is in another column.

    The latter happens in concatenated tables: each fills its own column and leaves the rest blank.
    """
    spend_cells = raw_columns.number_columns[layout.index_by_role["spend"]]
    for index in layout.find_alternative_columns("spend"):
        for line_number, spend_cell, other_cell in zip(
            raw_columns.line_numbers, spend_cells, raw_columns.number_columns[index], strict=True
        ):
            if spend_cell.strip() in BLANK_CELLS and _NONZERO_DIGIT_PATTERN.search(other_cell):
                raise InvalidInputError(
                    f"Line {line_number} has its spend under "
                    f"{layout.header.column_names[index]!r}, and none under "
                    f"{layout.get_column_name('spend')!r}. Put all spend in one column, or choose "
                    "one with spend_column.",
                    "spend_column",
                )
    if not layout.channels and not any(map(str.strip, spend_cells)):
        raise InvalidInputError(
            f"Column {layout.get_column_name('spend')!r} is empty. If it holds formulas, open the "
            "workbook and save it, so that it holds their values.",
            "file",
        )


def _check_zero_reward_column(raw_columns: RawColumns, layout: ColumnLayout) -> list[str]:
    """Return notes for a report with all-zero rewards: one if an alternative column is nonzero.

    Raise `InvalidInputError` instead if it covers at least `ZERO_REWARD_THRESHOLD_DAYS` days.
    """
    nonzero_indices = [
        index
        for index in layout.find_alternative_columns("reward")
        if any(map(_NONZERO_DIGIT_PATTERN.search, raw_columns.number_columns[index]))
    ]
    if not nonzero_indices:
        return []
    message = (
        f"Column {layout.get_column_name('reward')!r} has no results, but "
        f"{layout.header.quote_column_names(nonzero_indices)} has. "
        "Name the one that you mean with reward_column."
    )
    if raw_columns.text_columns["date"].distinct_count >= ZERO_REWARD_THRESHOLD_DAYS:
        raise InvalidInputError(message, "reward_column")
    return [message]
