"""The entry point of the `budget-bandit` command."""

import atexit
import gc
import io
import os
import sys

import typer

from app.cli.commands import reports, service, simulation
from app.domain.errors import BanditError

# At Python's default of 2,000, imports and batches trigger many collections that free nothing.
GC_THRESHOLD = 50_000

cli = typer.Typer(
    help="Allocate each ad campaign's daily budget across its ad lines.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    service.demo,
    service.serve,
    reports.recommend,
    reports.backtest,
    simulation.simulate,
):
    cli.command()(command)
cli.command("import")(reports.import_report)
for command in (service.worker, service.migrate, service.backup, service.restore):
    cli.command()(command)
cli.command("compile")(service.compile_kernels)


def main() -> None:
    """Configure the process and run a command. Expected errors exit without a traceback."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the final collection at interpreter shutdown
    # The matrices are small, so BLAS threads only contend. One thread also makes the results
    # identical across replicas.
    for variable_name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[variable_name] = "1"
    # Names may contain characters that the locale's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        cli(prog_name="budget-bandit")
    except (BanditError, OSError) as error:
        sys.exit(f"Error: {error}")
