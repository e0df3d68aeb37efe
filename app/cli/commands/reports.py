"""The commands that take report files: `import`, `recommend` and `backtest`."""

import gc
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.goal_options import parse_goal_options
from app.cli.options import (
    DataDirOption,
    JsonOption,
    ReportFileArgument,
    read_report_bytes,
    with_option_group,
    with_read_options,
)
from app.domain.bulk_file import OutputFormat, validate_account_option
from app.domain.errors import InvalidInputError
from app.domain.goals import CampaignOverrides
from app.ingest.options import ReadOptions

if TYPE_CHECKING:
    from app.services.offline.datasets import ReportDataset

ReportFilesArgument = Annotated[
    list[Path],
    typer.Argument(help="CSV, TSV or xlsx reports, split by day. Several files share one budget."),
]
SourcesOption = Annotated[
    list[str] | None,
    typer.Option(
        help="A label for the account, if a file does not name one. Give it once, or once per file."
    ),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would happen, and store nothing.")
]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV, with one row per ad line.")]
FormatOption = Annotated[
    OutputFormat | None,
    typer.Option(
        "--format", help="The output format. google and microsoft print a bulk upload file."
    ),
]
AccountOption = Annotated[
    str | None, typer.Option(help="Limit a bulk upload file to this account.")
]
HtmlOption = Annotated[
    Path | None,
    typer.Option(dir_okay=False, help="Also write the campaigns' pages to this HTML file."),
]


@with_read_options
def import_report(
    file: ReportFileArgument,
    *,
    options: ReadOptions,
    dry_run: DryRunOption = False,
    data_dir: DataDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load a report into the service's database."""
    _disable_garbage_collection()
    from app.cli.output.reports import print_import_summary
    from app.cli.output.terminal import print_json, show_progress_bar
    from app.ingest.reader import read_report
    from app.services.context import open_service_context
    from app.services.database_admin import provide_migrated_database
    from app.services.observations.report_import import import_report
    from app.settings import load_settings

    data = read_report_bytes(file)
    with show_progress_bar("Importing") as progress:
        report = read_report(data, options, lambda fraction: progress(fraction / 2))
        with (
            provide_migrated_database(load_settings(data_dir)) as database_url,
            open_service_context(database_url) as service_context,
        ):
            summary = import_report(service_context, report, options, dry_run=dry_run)
    (print_json if as_json else print_import_summary)(summary)


@with_read_options
@with_option_group(parse_goal_options, "overrides")
def recommend(
    files: ReportFilesArgument,
    *,
    options: ReadOptions,
    source: SourcesOption = None,
    overrides: CampaignOverrides,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    output_format: FormatOption = None,
    account: AccountOption = None,
    html: HtmlOption = None,
) -> None:
    """Recommend the next day's budgets from reports, with no server or database."""
    _disable_garbage_collection()
    from app.cli.output.allocations import print_recommended_allocation
    from app.cli.output.reports import print_input_summary
    from app.cli.output.terminal import print_export_file, print_json
    from app.services.offline.recommendation import Recommender

    output_format = output_format or ("csv" if as_csv else "json" if as_json else None)
    validate_account_option(account, output_format)
    if html and html.exists() and any(map(html.samefile, filter(Path.exists, files))):
        raise InvalidInputError(f"--html would overwrite the report {html}. Give it another name.")
    recommender = Recommender(_read_report_files(files, options, source or []), overrides)
    if html:
        from app.dashboard.campaign_dashboard import render_standalone_page

        html.write_text(render_standalone_page(list(recommender.iter_campaign_views())), "utf-8")
    if output_format == "json":
        print_json(recommender.compute_recommendation())
    elif output_format:
        print_export_file(recommender.export_allocations(output_format, account))
    else:
        recommendation = recommender.compute_recommendation()
        print_input_summary(recommendation)
        for allocation in recommendation.campaigns:
            print_recommended_allocation(allocation)


@with_read_options
def backtest(
    file: ReportFileArgument,
    *,
    options: ReadOptions,
    as_json: JsonOption = False,
    plot: Annotated[str | None, typer.Option(help="Write the daily errors to this PNG.")] = None,
) -> None:
    """Forecast each day of a report from earlier days, and compare with the seven-day rate."""
    from app.cli.output.reports import print_backtest
    from app.cli.output.terminal import print_json, show_progress_bar
    from app.services.offline.backtest import run_backtest

    if plot:
        from app.cli.output import plots

        plots.validate_plot_extension(plot)
    with show_progress_bar("Backtesting") as progress:
        backtest_report = run_backtest(_read_report_files([file], options, []).dataset, progress)
    (print_json if as_json else print_backtest)(backtest_report)
    if plot:
        plots.plot_backtest(backtest_report, plot)


def _disable_garbage_collection() -> None:
    """Disable the collector, which takes up to a sixth of a short command's time for no gain."""
    gc.disable()


def _read_report_files(
    paths: Sequence[Path], options: ReadOptions, sources: Sequence[str]
) -> ReportDataset:
    """Parse the reports at `paths` into one dataset. `sources` has 0, 1 or one label per path."""
    from app.services.offline import datasets

    if len(sources) not in (0, 1, len(paths)):
        raise InvalidInputError("Give --source once, or once for each file in their order.")
    source_labels = cycle(sources or [""])
    files = map(datasets.InputFile, map(str, paths), map(read_report_bytes, paths), source_labels)
    return datasets.read_dataset(list(files), options)
