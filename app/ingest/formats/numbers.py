"""Parsing of numbers with currency symbols, group separators and either decimal mark.

The decimal mark is resolved once for a whole column. A cell's "shape" is its text with each
nonzero digit replaced by 9, such as "$9,999.99". A million cells have only a few shapes, so the
regexes run once per shape, and the conversion runs on the whole column at once.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from app.domain.errors import InvalidInputError
from app.ingest.formats.currencies import parse_currency_candidates
from app.ingest.formats.dates import matches_date_format
from app.ingest.formats.sheets import NATIVE_NUMBER_PREFIX
from app.ingest.options import DecimalMark
from app.ingest.vocabulary import BLANK_CELLS, is_total_label

DECIMAL_MARKS: tuple[DecimalMark, ...] = (".", ",")
_GROUP_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_CELL_SEPARATOR = "\x1f"  # joins a column's cells, so that one `translate` call handles them all
_MAX_NUMBER_LENGTH = 60
_SAMPLE_CELL_COUNT = 50
_SHAPE_TRANSLATION = str.maketrans("12345678", "99999999")
_NUMBER_CELL_PATTERN = re.compile(
    r"\s*'?(?P<sign>[-+\N{MINUS SIGN}(]?)"
    r"\s*(?P<prefix>(?:Rs\.|kr\.|[^09\s.,+-]*))"
    r"\s*(?P<inner_sign>-?)"
    rf"(?P<digits>[.,]?[09](?:[09.,{_GROUP_SEPARATORS}]*[09.,])?(?:[eE][-+]?[09]{{1,3}})?)"
    r"\s*(?P<suffix>[^09\s)]*)\s*\)?\s*"
)
# The integer part is ungrouped, in groups of three, or in Indian grouping (12,34,567).
_DIGITS_PATTERN_BY_MARK = {
    mark: re.compile(
        rf"([09]*|9[09]{{0,2}}([{group_mark}{_GROUP_SEPARATORS}][09]{{3}})+"
        rf"|9[09]?({group_mark}[09]{{2}})+{group_mark}[09]{{3}})"
        rf"([{mark}][09]*)?([eE][-+]?[09]+)?"
    )
    for mark, group_mark in ((".", ","), (",", r"\."))
}


@dataclass(frozen=True)
class _NumberShape:
    """The parsed structure that all cells of one shape share."""

    digit_slice: slice  # the part of the cell without sign and currency symbol
    is_negative: bool
    currency_symbol: str
    valid_marks: frozenset[DecimalMark]  # the decimal marks with which it is a valid number
    is_native: bool  # a numeric xlsx cell, whose decimal mark is always "."


class NumberColumn:
    """A column of text cells to be parsed as numbers.

    A blank cell is 0, and any other non-numeric cell raises `InvalidInputError`. With
    `is_optional`, both are NaN. `name` and `line_numbers` are used in error messages.
    """

    def __init__(
        self,
        name: str,
        cells: list[str],
        line_numbers: NDArray[np.int64],
        *,
        is_optional: bool = False,
    ) -> None:
        self.name = name
        self._cells = cells
        self._line_numbers = line_numbers
        self._is_optional = is_optional
        self._shapes = (
            _CELL_SEPARATOR.join(cells).translate(_SHAPE_TRANSLATION).split(_CELL_SEPARATOR)
        )
        if len(self._shapes) != len(cells):
            row_index = next(index for index, cell in enumerate(cells) if _CELL_SEPARATOR in cell)
            raise self.build_cell_error(row_index, "is not a number")
        self._parsed_by_shape = {
            shape: _parse_shape(shape) for shape in dict.fromkeys(self._shapes)
        }
        for shape, parsed in self._parsed_by_shape.items():
            if parsed is None and not is_optional and not _is_blank(shape):
                raise self.build_cell_error(self._shapes.index(shape), "is not a number")
        numeric_shapes = {
            shape: parsed for shape, parsed in self._parsed_by_shape.items() if parsed
        }
        self.currency_symbols = {
            parsed.currency_symbol for parsed in numeric_shapes.values() if parsed.currency_symbol
        }
        self.valid_marks = frozenset(DECIMAL_MARKS).intersection(
            *(parsed.valid_marks for parsed in numeric_shapes.values())
        )
        self._numeric_shapes = numeric_shapes

    def find_ambiguous_row(self) -> int | None:
        """Return the index of a row whose value depends on the decimal mark, such as "1,769".

        Return None if there is no such row, or if some cell rules out one of the marks.
        """
        if len(self.valid_marks) < len(DECIMAL_MARKS):
            return None
        for shape, parsed in self._numeric_shapes.items():
            if not parsed.is_native and re.search("[.,]", shape[parsed.digit_slice]):
                return self._shapes.index(shape)
        return None

    def infer_mark_from_integers(self) -> DecimalMark | None:
        """Return the decimal mark of an ambiguous column of counts, or None without evidence.

        Among plain integers such as "398" and "71", the comma in "1,769" must separate thousands.
        """
        digit_shapes = [
            shape[parsed.digit_slice]
            for shape, parsed in self._numeric_shapes.items()
            if not parsed.is_native
        ]
        if self.find_ambiguous_row() is None or not any(text.isdigit() for text in digit_shapes):
            return None
        return self.infer_mark_from_grouping()

    def infer_mark_from_grouping(self) -> DecimalMark:
        """Return the decimal mark, assuming that an ambiguous "." or "," separates thousands."""
        row_index = self.find_ambiguous_row()
        if row_index is None:
            return "," if self.valid_marks == {","} else "."
        return "." if "," in self._shapes[row_index] else ","

    def parse_values(self, mark: DecimalMark) -> NDArray[np.float64]:
        """Return the value of each cell, with `mark` as the decimal mark."""
        for shape, parsed in self._numeric_shapes.items():
            if mark not in parsed.valid_marks:
                raise self.build_cell_error(
                    self._shapes.index(shape), f"is not a number with {mark!r} as the decimal mark"
                )
        is_plain = mark == "." and all(
            re.fullmatch(r"[09]+\.?[09]*", shape) for shape in self._parsed_by_shape
        )
        return np.array(self._cells if is_plain else self._normalize_cells(mark), dtype=np.float64)

    def reject_rows(self, is_invalid: NDArray[np.bool_], problem: str) -> None:
        """Raise `InvalidInputError` for the first row where `is_invalid` is true, if any."""
        if is_invalid.any():
            raise self.build_cell_error(int(is_invalid.argmax()), problem)

    def build_cell_error(
        self, row_index: int, problem: str, hint: str = "Correct it; nothing was stored."
    ) -> InvalidInputError:
        """Return an error that quotes the cell at `row_index`, with its line number and column."""
        cell = self._cells[row_index].lstrip(NATIVE_NUMBER_PREFIX)[:40]
        location = f"Line {self._line_numbers[row_index]}, column {self.name!r}"
        return InvalidInputError(f"{location}, holds {cell!r}, which {problem}. {hint}", "file")

    def build_ambiguity_error(self, row_index: int) -> InvalidInputError:
        """Return an error that asks for the `decimal` option, quoting the cell at `row_index`."""
        problem = "is ambiguous: its separator could be for thousands or decimals"
        return self.build_cell_error(row_index, problem, "Set decimal to . or ,")

    def _normalize_cells(self, mark: DecimalMark) -> list[str]:
        """Return the cells as float literals, without symbols or group separators."""
        translation = str.maketrans(mark, ".", _GROUP_SEPARATORS + ("," if mark == "." else "."))
        missing_value = "nan" if self._is_optional else "0"

        def normalize_cell(cell: str, shape: _NumberShape | None) -> str:
            if shape is None:
                return missing_value
            digits = (
                cell[shape.digit_slice]
                if shape.is_native
                else cell[shape.digit_slice].translate(translation)
            )
            return "-" + digits if shape.is_negative else digits

        return list(
            map(normalize_cell, self._cells, map(self._parsed_by_shape.__getitem__, self._shapes))
        )


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark and an optional currency."""
    return _parse_shape(text.translate(_SHAPE_TRANSLATION)) is not None


def is_numeric_or_date_column(cells: Sequence[str]) -> bool:
    """Return whether a sample of `cells` has only numbers, percentages or dates.

    Blank cells and total labels are ignored.
    """
    nonblank_cells = [cell for cell in dict.fromkeys(cells) if cell.strip() not in BLANK_CELLS]
    sample = [cell for cell in nonblank_cells[:_SAMPLE_CELL_COUNT] if not is_total_label(cell)]
    is_numeric = (is_number(cell.strip("%<> ")) or matches_date_format(cell) for cell in sample)
    return bool(sample) and all(is_numeric)


def resolve_decimal_mark(
    column: NumberColumn,
    ambiguous_row_index: int,
    other_columns: list[NumberColumn],
    fallback_mark: DecimalMark | None,
) -> DecimalMark:
    """Return the decimal mark for an ambiguous `column`.

    Use the mark that `other_columns` require if they agree, and otherwise `fallback_mark`. Raise
    `InvalidInputError` if that is None.
    """
    required_marks = {
        mark for other in other_columns if len(other.valid_marks) == 1 for mark in other.valid_marks
    }
    if len(required_marks) == 1:
        return required_marks.pop()
    if fallback_mark is None:
        raise column.build_ambiguity_error(ambiguous_row_index)
    return fallback_mark


def _parse_shape(shape: str) -> _NumberShape | None:
    """Return the structure of `shape`, or None if it is not a number with either decimal mark."""
    match = (
        _NUMBER_CELL_PATTERN.fullmatch(shape.replace(NATIVE_NUMBER_PREFIX, " "))
        if len(shape) <= _MAX_NUMBER_LENGTH
        else None
    )
    if not match or (match["prefix"] and match["suffix"]):
        return None
    symbol, is_native = match["prefix"] or match["suffix"], shape.startswith(NATIVE_NUMBER_PREFIX)
    valid_marks = frozenset(
        mark
        for mark in DECIMAL_MARKS
        if is_native or _DIGITS_PATTERN_BY_MARK[mark].fullmatch(match["digits"])
    )
    if not valid_marks or (symbol and not parse_currency_candidates(symbol)):
        return None
    is_negative = match["sign"] not in ("", "+") or bool(match["inner_sign"])
    return _NumberShape(slice(*match.span("digits")), is_negative, symbol, valid_marks, is_native)


def _is_blank(cell: str) -> bool:
    """Return whether `cell` is blank, or is zero in an accounting format such as "$ -"."""
    return cell.strip().strip("$€£¥").strip() in BLANK_CELLS
