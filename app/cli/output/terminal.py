"""Terminal output shared by the commands: tables, progress bars, JSON, alerts and notes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len, set_cell_size

from app.domain.alerts import Alert
from app.domain.bulk_file import ExportFile
from app.domain.schema import to_json


@contextmanager
def show_progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if stderr is a terminal, and yield a callback that sets it (0 to 1)."""
    from rich.console import Console  # slow to import, and most commands show no bar
    from rich.progress import Progress

    is_hidden = not sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=is_hidden) as progress_bar:
        task_id = progress_bar.add_task(label, total=1.0)
        yield lambda fraction: progress_bar.update(task_id, completed=fraction)


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print(to_json(value, indent=True))


def print_export_file(file: ExportFile) -> None:
    """Write the bytes of `file` to stdout, and its note and omitted ad lines to stderr."""
    sys.stdout.buffer.write(file.data)
    if file.note:
        print(file.note, file=sys.stderr)
    for ad_line in file.left_out:
        print(
            f"Left out: {ad_line.label}, which should get {ad_line.budget}. {ad_line.reason}",
            file=sys.stderr,
        )


def print_alerts(alerts: Iterable[Alert]) -> None:
    """Print each alert on an indented line."""
    for alert in alerts:
        print(f"  Alert: {alert.text}")


def print_notes(notes: Iterable[str]) -> None:
    """Print each note on an indented line."""
    for note in notes:
        print(f"  Note: {note}")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric_columns: range
) -> None:
    """Print a table with `numeric_columns` right-aligned. Cells are never truncated or wrapped."""
    table = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def pad_cell(column_index: int, cell: str) -> str:
        width = widths[column_index]
        return cell.rjust(width) if column_index in numeric_columns else set_cell_size(cell, width)

    for row in table:
        print("  " + "  ".join(pad_cell(index, cell) for index, cell in enumerate(row)).rstrip())
