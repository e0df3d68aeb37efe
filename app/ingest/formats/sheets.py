"""Decoding of CSV, TSV and xlsx files into rows of text cells."""

import csv
import datetime as dt
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from string import ascii_uppercase
from typing import Any, NamedTuple

import chardet
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from app.domain import input_limits
from app.domain.errors import InputTooLargeError, InvalidInputError

ENCODINGS = (
    *("ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp874", "cp932", "cp949", "gb18030", "big5"),
)
# Reports have little prose, so chardet scores a few accented names about as well in other code
# pages. These priors favor Latin scripts, and cp1252 ("España") over cp1250 ("Espańa").
PRIOR_WEIGHT_BY_ENCODING = {"cp1252": 3.15, "cp1250": 3.0, "cp1254": 3.0}
BYTE_ORDER_MARK = "\ufeff"
NAME_BY_SEPARATOR = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
# Prepended to the text of a numeric xlsx cell, whose decimal mark is known to be ".".
NATIVE_NUMBER_PREFIX = "\x01"
MAX_SHEETS = 20
XLSX_SIGNATURE = b"PK\x03\x04"
UNSUPPORTED_SIGNATURES = (b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF")  # xls, gzip, PDF

ProgressCallback = Callable[[float], None]  # receives the completed fraction, from 0 to 1


class TextSource(NamedTuple):
    """The encoding and separator with which a text file was decoded."""

    encoding: str
    separator: str


class WorksheetSource(NamedTuple):
    """The location of a table in an xlsx workbook."""

    sheet_name: str
    first_column_index: int  # zero-based worksheet column of each row's first cell


@dataclass(frozen=True)
class Sheet:
    """One candidate table in a file: a worksheet, or the text split by one separator.

    `find_header` selects the candidate with the best header.
    """

    format: str  # a description for the user, such as "utf-8 text with commas"
    iter_rows: Callable[[ProgressCallback], Iterator[list[str]]]
    source: TextSource | WorksheetSource


def check_file_size(size_bytes: int) -> None:
    """Raise `InputTooLargeError` if `size_bytes` exceeds the limit for a file."""
    if size_bytes > input_limits.MAX_FILE_BYTES:
        raise InputTooLargeError(
            f"The file is larger than {input_limits.MAX_FILE_BYTES >> 20} MB. Split it by dates.",
            "file",
        )


def read_sheets(data: bytes) -> list[Sheet]:
    """Return the candidate tables in `data`: one per visible worksheet, or one per separator."""
    check_file_size(len(data))
    if not data:
        return []
    if data.startswith(XLSX_SIGNATURE):
        return _read_workbook_sheets(data)
    # With the default max_bytes, a large UTF-8 file can be detected as ASCII.
    candidates = chardet.detect_all(
        data,
        ignore_threshold=True,
        include_encodings=ENCODINGS,
        max_bytes=len(data),
        compat_names=False,
    )
    encoding = max(candidates, key=_score_encoding)["encoding"]
    if encoding is None or data.startswith(UNSUPPORTED_SIGNATURES):
        raise InvalidInputError(
            "The file is not CSV, TSV or xlsx. Save it as one of those.", "file"
        )
    utf8_data = data.decode(encoding, errors="replace").removeprefix(BYTE_ORDER_MARK).encode()
    return [
        Sheet(
            f"{encoding} text with {separator_name}",
            partial(_iter_csv_rows, utf8_data, separator),
            TextSource(encoding, separator),
        )
        for separator, separator_name in NAME_BY_SEPARATOR.items()
    ]


def parse_column_number(reference: str) -> int:
    """Return the one-based column number of a cell `reference`, such as 28 for "AB12"."""
    number = 0
    for letter in filter(str.isalpha, reference.upper()):
        number = number * len(ascii_uppercase) + ascii_uppercase.index(letter) + 1
    return number


def _score_encoding(candidate: chardet.DetectionDict) -> float:
    return candidate["confidence"] * PRIOR_WEIGHT_BY_ENCODING.get(candidate["encoding"] or "", 1.0)


def _iter_csv_rows(
    utf8_data: bytes, separator: str, progress: ProgressCallback
) -> Iterator[list[str]]:
    stream = io.BytesIO(utf8_data)
    reader = csv.reader(
        io.TextIOWrapper(stream, "utf-8", newline=""), delimiter=separator, skipinitialspace=True
    )
    try:
        for row_index, row in enumerate(reader):
            if not row_index % 20_000:
                progress(stream.tell() / len(utf8_data))
            yield row
    except csv.Error as error:
        raise InvalidInputError(
            f"Line {reader.line_num} is not valid CSV ({error}). Check its quotes.", "file"
        ) from None


def _read_workbook_sheets(data: bytes) -> list[Sheet]:
    """Return the non-empty worksheets among the first `MAX_SHEETS` visible ones."""
    try:
        _check_uncompressed_size(zipfile.ZipFile(io.BytesIO(data)))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible_sheets = (
            metadata
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        )
        names = [metadata.name for metadata in islice(visible_sheets, MAX_SHEETS)]
        worksheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (
        zipfile.BadZipFile,
        zlib.error,
        CalamineError,
        NotImplementedError,
        RuntimeError,
        EOFError,
        ValueError,
    ):
        raise InvalidInputError(
            "The file is a zip but not a readable xlsx. Unpack or save it again.", "file"
        ) from None
    return [
        Sheet(
            f"xlsx, sheet {worksheet.name}",
            partial(_iter_worksheet_rows, worksheet),
            WorksheetSource(worksheet.name, worksheet.start[1] if worksheet.start else 0),
        )
        for worksheet in worksheets
        if worksheet.height
    ]


def _check_uncompressed_size(archive: zipfile.ZipFile) -> None:
    """Raise `InputTooLargeError` if the workbook has too many uncompressed bytes or cells."""
    if (
        sum(member.file_size for member in archive.infolist())
        > input_limits.MAX_UNCOMPRESSED_XLSX_BYTES
    ):
        max_megabytes = input_limits.MAX_UNCOMPRESSED_XLSX_BYTES >> 20
        raise InputTooLargeError(
            f"The workbook unpacks to more than {max_megabytes} MB. Save it as CSV.", "file"
        )
    # Calamine loads a worksheet as a dense grid, so a single distant cell could exhaust memory.
    cell_count = 0
    for member in archive.infolist():
        xml = archive.read(member)
        # Assume at least columns A to N, so that only references beyond N need collecting.
        column_letters = {b"N", *re.findall(rb' r="([A-Z]{2,3}|[O-Z])\d', xml)}
        column_count = max(parse_column_number(letters.decode()) for letters in column_letters)
        row_numbers = re.findall(
            rb' r="[A-Z]*(\d{1,10})"', xml if len(xml) < 2**22 else xml[-(2**20) :]
        )
        cell_count += column_count * max(map(int, row_numbers), default=0)
    if cell_count > input_limits.MAX_XLSX_CELLS:
        raise InputTooLargeError(
            f"The workbook spans more than {input_limits.MAX_XLSX_CELLS:,} cells. Save it as CSV.",
            "file",
        )


def _iter_worksheet_rows(worksheet: Any, progress: ProgressCallback) -> Iterator[list[str]]:
    for row_index, row in enumerate(worksheet.iter_rows(preserve_errors=True)):
        if not row_index % 20_000:
            progress(row_index / worksheet.height)
        yield [cell if type(cell) is str else _format_cell(cell) for cell in row]


def _format_cell(cell: object) -> str:
    """Return a typed xlsx cell as text. Non-integer and huge floats get `NATIVE_NUMBER_PREFIX`."""
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, dt.date):
        return cell.isoformat()[:10]
    if isinstance(cell, float):
        return (
            str(int(cell))
            if cell.is_integer() and abs(cell) < 1e15
            else f"{NATIVE_NUMBER_PREFIX}{cell!r}"
        )
    return str(cell)
