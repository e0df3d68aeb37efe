"""Options that several commands share, and decorators that add groups of options to a command."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from app.domain import input_limits
from app.domain.errors import InvalidInputError
from app.ingest.options import READ_OPTION_DESCRIPTIONS, READ_OPTION_TYPES, ReadOptions

ReportFileArgument = Annotated[
    Path, typer.Argument(help="A CSV, TSV or xlsx report, split by day.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DataDirOption = Annotated[
    Path | None,
    typer.Option(help="The data directory of embedded Postgres, used if DATABASE_URL is not set."),
]
CommandFunction = Callable[..., None]
_KEYWORD_ONLY = inspect.Parameter.KEYWORD_ONLY


def with_read_options(command: CommandFunction) -> CommandFunction:
    """Add an option to `command` for each `ReadOptions` field, and pass them in as `options`.

    A field is skipped if `command` already has a parameter of that name.
    """
    existing_parameters = inspect.signature(command).parameters
    new_parameters = [
        _build_read_option_parameter(name)
        for name in READ_OPTION_DESCRIPTIONS
        if name not in existing_parameters
    ]
    return _add_options(command, "options", ReadOptions, new_parameters)


def with_option_group(
    parse_options: Callable[..., object], argument_name: str
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds the parameters of `parse_options` to a command as options.

    The command receives the return value of `parse_options` as `argument_name`.
    """
    new_parameters = list(inspect.signature(parse_options).parameters.values())
    return lambda command: _add_options(command, argument_name, parse_options, new_parameters)


def read_report_bytes(path: Path) -> bytes:
    """Return the bytes at `path`, up to one past the size limit, which the parser then rejects."""
    try:
        with path.open("rb") as file:
            return file.read(input_limits.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None


def _add_options(
    command: CommandFunction,
    argument_name: str,
    parse_options: Callable[..., object],
    new_parameters: list[inspect.Parameter],
) -> CommandFunction:
    """Wrap `command` so that Typer sees `new_parameters` instead of its `argument_name`."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        value = parse_options(
            **{parameter.name: arguments.pop(parameter.name) for parameter in new_parameters}
        )
        command(**{argument_name: value}, **arguments)

    existing_parameters = inspect.signature(command).parameters.values()
    parameters = [
        parameter.replace(kind=_KEYWORD_ONLY)
        for parameter in existing_parameters
        if parameter.name != argument_name
    ] + new_parameters
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_read_option_parameter(name: str) -> inspect.Parameter:
    flag = "--" + name.replace("_", "-")
    value_type = READ_OPTION_TYPES[name]
    option = typer.Option(flag, help=READ_OPTION_DESCRIPTIONS[name].replace("`", ""))
    annotation = Annotated[value_type, option]  # type: ignore[valid-type]
    default = getattr(ReadOptions, name)
    return inspect.Parameter(name, _KEYWORD_ONLY, default=default, annotation=annotation)
