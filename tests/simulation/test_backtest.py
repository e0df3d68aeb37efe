"""Backtests of one-day-ahead forecasts on a report."""

from app.ingest.options import ReadOptions
from app.services.offline.backtest import run_backtest
from app.services.offline.datasets import InputFile, read_dataset
from tests.support import EXPORTS_DIRECTORY, run_command


def test_backtest_does_not_use_future_observations():
    def compute_daily_accuracy(rows):
        inputs = read_dataset([InputFile("report", "\n".join(rows).encode())], ReadOptions())
        return run_backtest(inputs.dataset, lambda _: None).days

    rows = (EXPORTS_DIRECTORY / "tidy.csv").read_text().splitlines()
    extended_rows = [*rows, "2026-03-16,Brand,Newcomer,9000,1"]
    # The header and five days of five ad lines give four forecast days.
    assert compute_daily_accuracy(extended_rows)[:4] == compute_daily_accuracy(rows[:26])


def test_backtest_rejects_plot_path_with_unsupported_extension():
    process = run_command("backtest", EXPORTS_DIRECTORY / "tidy.csv", "--plot", "errors.csv")
    assert process.stderr.startswith("Error: A plot cannot be written to errors.csv")
