"""Terminal output for parsed reports, imports and backtests."""

from typing import TYPE_CHECKING

from app.cli.output.terminal import print_alerts, print_notes, print_table
from app.domain.money import format_amount
from app.ingest.report import ReportTotals

if TYPE_CHECKING:  # so that a command does not import another command's services
    from app.ingest.matching.summary import LineReference, LinesPlan, RestatementTotals
    from app.services.observations.report_import import Imported
    from app.services.offline.backtest import BacktestReport
    from app.services.offline.recommendation import Recommendation

MAX_PRINTED_ITEMS = 20


def print_input_summary(recommendation: Recommendation) -> None:
    """Print the objective of `recommendation`, and how each of its files was read."""
    first_metrics, *other_metrics = (file.read_as.other_measures for file in recommendation.files)
    common_metrics = [
        name for name in first_metrics if all(name in metrics for metrics in other_metrics)
    ]
    phrase = "files also have" if other_metrics else "file also has"
    hint = (
        f" The {phrase} {' and '.join(common_metrics)}: choose with --objective."
        if common_metrics
        else ""
    )
    print(f"Objective: {recommendation.objective}.{hint}")
    for file in recommendation.files:
        print_report_summary(file, f" from {file.name}" if other_metrics else "")
    print_notes(recommendation.notes)


def print_report_summary(totals: ReportTotals, source_suffix: str = "") -> None:
    """Print a report's totals and how it was read. `source_suffix` is such as " from a.csv"."""
    summary = totals.read_as
    campaign_noun = "campaign" if totals.campaigns == 1 else "campaigns"
    print(
        f"Read {totals.observations:,} observations of {totals.ad_lines:,} ad lines in "
        f"{totals.campaigns:,} {campaign_noun}{source_suffix}, {summary.first_date} to "
        f"{summary.last_date}: spend {totals.spend:,.2f}, reward {totals.reward:,.10g}."
    )
    if summary.platform:
        print(f"  Platform: {summary.platform}.")
    if summary.spend_unit == "micros":
        print("  Spend was read in millionths.")
    print(
        f"  Format: {summary.format}; dates {summary.date_format}; "
        f"decimal mark {summary.decimal!r}."
    )
    columns = ", ".join(f"{role} = {name!r}" for role, name in summary.columns.items())
    print(f"  Columns: {columns}.")
    if summary.attributes:
        print(f"  Attributes: {', '.join(summary.attributes)}.")
    if summary.rows_summed:
        print(f"  Rows added to another of the same ad line and day: {summary.rows_summed:,}.")
    if summary.rows_skipped:
        counts = ", ".join(f"{reason} ({count})" for reason, count in summary.rows_skipped.items())
        print(f"  Rows skipped: {counts}.")
    print_notes(summary.notes)


def print_import_summary(summary: Imported) -> None:
    """Print what an import read and what it stored, or would store in a dry run."""
    print_report_summary(summary)
    outcome = "Dry run, nothing stored" if summary.dry_run else "Stored"
    print(
        f"{outcome}: {summary.created:,} new, {summary.updated:,} updated, "
        f"{summary.unchanged:,} unchanged."
    )
    _print_import_plan(summary.plan)
    for campaign in summary.new_campaigns[:MAX_PRINTED_ITEMS]:
        budget = format_amount(campaign.daily_budget, campaign.currency)
        print(f"  New campaign {campaign.id!r}: {budget} {campaign.currency} a day")
    for ad_line in summary.paused_ad_lines[:MAX_PRINTED_ITEMS]:
        print(f"  Paused: {_format_ad_line_reference(ad_line)}")
    for ad_line in summary.resumed_ad_lines[:MAX_PRINTED_ITEMS]:
        print(f"  Resumed: {_format_ad_line_reference(ad_line)}")
    print_alerts(summary.alerts)
    print_notes(summary.notes)


def print_backtest(backtest: BacktestReport) -> None:
    """Print the forecast errors and interval coverage of `backtest`."""
    print(
        f"Next-day forecasts of {backtest.objective} for {backtest.rows:,} observations, "
        "each at its actual spend."
    )
    errors = {"budget-bandit": backtest.error, "seven-day rate": backtest.seven_day_error}
    rows = [(name, f"{error:,.3f}") for name, error in errors.items()]
    print_table(("Forecast", "Mean absolute error"), rows, numeric_columns=range(1, 2))
    if backtest.error_ratio is not None:
        print(f"Ratio: {backtest.error_ratio:.3f}")
    if backtest.coverage is not None:
        print(
            f"The 80% interval covered {backtest.coverage:.1%} of the "
            f"{backtest.coverage_rows:,} observations with five or more expected results."
        )
    if backtest.calibration is not None:
        print(
            "Over all observations, adjusted for small counts, it covered "
            f"{backtest.calibration:.1%}."
        )
    print(
        "This measures forecasts only: a report cannot show what another allocation would have "
        "earned. An experiment can."
    )


def _print_import_plan(plan: LinesPlan) -> None:
    print(
        f"  Ad lines: {plan.created:,} created, {plan.matched:,} matched, {plan.renamed:,} of "
        "those renamed."
    )
    if plan.restated:
        print(f"  Restated: {_format_restatement(plan)}")
    for ad_line in plan.ad_lines[:MAX_PRINTED_ITEMS]:
        if ad_line.action == "renamed":
            print(
                f"    {_format_ad_line_reference(ad_line)}: "
                f"renamed from {ad_line.former_name!r} to {ad_line.name!r}"
            )
        if ad_line.restated:
            print(f"    {_format_ad_line_reference(ad_line)}: {_format_restatement(ad_line)}")


def _format_restatement(totals: RestatementTotals) -> str:
    return (
        f"{totals.restated:,} observations, spend {totals.spend_change:+,.2f}, "
        f"reward {totals.reward_change:+,.10g}"
    )


def _format_ad_line_reference(reference: LineReference) -> str:
    return f"{reference.ad_line_id!r} in {reference.campaign_id!r}"
