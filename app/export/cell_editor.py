"""Replacement of individual cells in a CSV, TSV or xlsx file.

A text file keeps every other byte, including quotes and line endings. In a workbook, the sheet's
XML is edited directly, because libraries that load and save workbooks round long ids and drop
content that they do not support.
"""

import csv
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping
from decimal import Decimal
from string import ascii_uppercase as LETTERS

from lxml import etree

from app.domain import input_limits
from app.domain.errors import InputTooLargeError, InvalidInputError
from app.ingest.formats.sheets import (
    BYTE_ORDER_MARK,
    TextSource,
    WorksheetSource,
    parse_column_number,
)

_TEXT_CELL_TYPES = ("s", "str", "inlineStr")

CellEdits = dict[tuple[int, int], str | Decimal]  # keyed by zero-based (row, column) index


def replace_csv_cells(
    data: bytes, source: TextSource, cell_edits: Mapping[tuple[int, int], str]
) -> bytes:
    """Return the text file `data` with `cell_edits`, keyed by zero-based (row, column), applied.

    Raise `InvalidInputError` if decoding and re-encoding `data` would change it.
    """
    text = data.decode(source.encoding, errors="replace")
    if text.encode(source.encoding, errors="replace") != data:
        message = "The file's text cannot be written back unchanged. Save it as UTF-8."
        raise InvalidInputError(message, "file")
    body = text.removeprefix(BYTE_ORDER_MARK)
    records = list(_iter_csv_records(body, source.separator))
    for (row_index, column_index), value in cell_edits.items():
        records[row_index] = _replace_record_cell(
            records[row_index], source.separator, column_index, value
        )
    return (text.removesuffix(body) + "".join(records)).encode(source.encoding)


def replace_workbook_cells(
    data: bytes, edits_by_sheet: Mapping[WorksheetSource, CellEdits]
) -> bytes:
    """Return the xlsx file `data` with `edits_by_sheet` applied.

    Raise `InvalidInputError` if it is malformed, or `InputTooLargeError` if a sheet is too large.
    """
    original, output = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    try:
        sheet_paths = _read_sheet_paths(original)
        edited_xml_by_path = {
            sheet_paths[source.sheet_name]: _edit_sheet_xml(
                _parse_xml_part(original, sheet_paths[source.sheet_name]), source, cell_edits
            )
            for source, cell_edits in edits_by_sheet.items()
        }
    except KeyError, ValueError, etree.XMLSyntaxError:
        message = "The workbook cannot be edited. Save it again, or as CSV."
        raise InvalidInputError(message, "file") from None
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in original.namelist():
            archive.writestr(path, edited_xml_by_path.get(path) or original.read(path))
    return output.getvalue()


def _iter_csv_records(text: str, separator: str) -> Iterator[str]:
    """Yield the raw text of each row, which spans several lines if a quoted cell does."""
    text_lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(text_lines, delimiter=separator, skipinitialspace=True)
    start = 0
    for _ in reader:
        yield "".join(text_lines[start : reader.line_num])
        start = reader.line_num


def _replace_record_cell(record: str, separator: str, column_index: int, value: str) -> str:
    row = record.rstrip("\r\n")
    delimiter = re.escape(separator)
    cells = re.findall(rf'((?: *"(?:[^"]|"")*+")?[^{delimiter}]*){delimiter}', row + separator)
    cells += [""] * (column_index + 1 - len(cells))
    needs_quotes = cells[column_index].lstrip().startswith('"') or separator in value
    cells[column_index] = f'"{value}"' if needs_quotes else value
    return separator.join(cells) + record.removeprefix(row)


def _parse_xml_part(archive: zipfile.ZipFile, path: str) -> etree._Element:
    if archive.getinfo(path).file_size > input_limits.MAX_BULK_FILE_BYTES:
        megabytes = input_limits.MAX_BULK_FILE_BYTES >> 20
        message = f"A sheet unpacks to over {megabytes} MB. Export it without ads or keywords."
        raise InputTooLargeError(message, "file")
    return etree.fromstring(archive.read(path), etree.XMLParser(resolve_entities=False))


def _read_sheet_paths(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the path of each worksheet's XML in `archive`, by sheet name."""
    relations = _parse_xml_part(archive, "xl/_rels/workbook.xml.rels").iterfind("{*}Relationship")
    path_by_relation_id = {
        relation.attrib["Id"]: posixpath.join("/xl", relation.attrib["Target"])
        for relation in relations
    }
    return {
        sheet.attrib["name"]: path_by_relation_id[value].lstrip("/")
        for sheet in _parse_xml_part(archive, "xl/workbook.xml").iterfind(".//{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    }


def _edit_sheet_xml(sheet: etree._Element, source: WorksheetSource, cell_edits: CellEdits) -> bytes:
    row_by_number, row_number = {}, 0
    for row in sheet.iterfind("{*}sheetData/{*}row"):
        row_number = int(row.get("r", row_number + 1))
        row_by_number[row_number] = row
    for (row_index, column_index), value in cell_edits.items():
        row_number = row_index + 1
        column_number = source.first_column_index + column_index + 1
        _set_cell_value(
            _get_or_create_cell(row_by_number[row_number], row_number, column_number), value
        )
    return etree.tostring(sheet, xml_declaration=True, encoding="UTF-8", standalone=True)


def _get_or_create_cell(row: etree._Element, row_number: int, column_number: int) -> etree._Element:
    """Return the cell of `row` at `column_number`, creating it if the XML omits it as blank.

    `row_number` and `column_number` are one-based.
    """
    current_column, insert_index = 0, 0
    for cell in row.iterfind("{*}c"):
        current_column = (
            parse_column_number(cell.attrib["r"]) if "r" in cell.attrib else current_column + 1
        )
        if current_column == column_number:
            return cell
        insert_index += current_column < column_number
    new_cell = row.makeelement(
        _build_qualified_tag(row, "c"),
        {"r": f"{_format_column_letters(column_number)}{row_number}"},
    )
    row.insert(insert_index, new_cell)
    return new_cell


def _set_cell_value(cell: etree._Element, value: str | Decimal) -> None:
    """Write `value` into `cell`. A number is written as text if the cell contained text."""
    is_text = isinstance(value, str) or cell.get("t") in _TEXT_CELL_TYPES
    del cell[:]
    cell.set("t", "inlineStr" if is_text else "n")
    parent = etree.SubElement(cell, _build_qualified_tag(cell, "is")) if is_text else cell
    value_element = etree.SubElement(parent, _build_qualified_tag(cell, "t" if is_text else "v"))
    value_element.text = value if isinstance(value, str) else f"{value:f}"


def _build_qualified_tag(element: etree._Element, tag: str) -> str:
    """Return `tag` qualified with the XML namespace of `element`."""
    return etree.QName(etree.QName(element).namespace, tag).text


def _format_column_letters(column_number: int) -> str:
    """Return the spreadsheet name of the one-based `column_number`, such as "AA" for 27."""
    quotient, remainder = divmod(column_number - 1, len(LETTERS))
    return (_format_column_letters(quotient) if quotient else "") + LETTERS[remainder]
