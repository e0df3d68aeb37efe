"""Plots of simulation studies and backtests."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from app.domain.errors import InvalidInputError

if TYPE_CHECKING:  # so that a command does not import another command's services
    from app.services.offline.backtest import BacktestReport
    from app.services.offline.studies import StudyReport

MAX_SUBPLOT_COLUMNS = 4


def validate_plot_extension(path: str) -> None:
    """Raise `InvalidInputError` for an unsupported extension. Call this before any slow work."""
    extension = Path(path).suffix.lower().lstrip(".")
    if extension and extension not in FigureCanvasBase.get_supported_filetypes():
        raise InvalidInputError(f"A plot cannot be written to {path}. End its name in .png.")


def plot_regret(study: StudyReport, path: Path) -> None:
    """Save each policy's regret curve and 95% interval to `path`, one subplot per environment."""
    evaluations_by_environment = study.group_by_environment()
    column_count = min(len(evaluations_by_environment), MAX_SUBPLOT_COLUMNS)
    row_count = math.ceil(len(evaluations_by_environment) / column_count)
    figure = Figure(figsize=(4 * column_count + 1.5, 3.2 * row_count), layout="constrained")
    for plot_number, (environment, evaluations) in enumerate(evaluations_by_environment.items(), 1):
        loss_name = evaluations[0].measure
        axes = figure.add_subplot(
            row_count, column_count, plot_number, title=environment, xlabel="day", ylabel=loss_name
        )
        for evaluation in evaluations:
            days = range(1, len(evaluation.curve) + 1)
            intervals = list(zip(evaluation.curve, evaluation.curve_margin, strict=True))
            lower_bounds = [loss - margin for loss, margin in intervals]
            upper_bounds = [loss + margin for loss, margin in intervals]
            axes.plot(days, evaluation.curve, label=evaluation.policy if plot_number == 1 else None)
            axes.fill_between(days, lower_bounds, upper_bounds, alpha=0.2)
        axes.set_ylim(bottom=0)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=90)


def plot_backtest(backtest: BacktestReport, path: str) -> None:
    """Save the daily forecast errors of the model and of the seven-day rate to `path`."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes: Any = figure.add_subplot(ylabel="mean absolute error per ad line and day")
    dates = [day.date for day in backtest.days]
    axes.plot(dates, [day.error for day in backtest.days], label="budget-bandit")
    axes.plot(dates, [day.seven_day_error for day in backtest.days], label="seven-day rate")
    axes.legend()
    figure.savefig(path)
