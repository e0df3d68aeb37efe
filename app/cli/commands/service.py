"""The commands that run and administer the service."""

import datetime as dt
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.options import DataDirOption

if TYPE_CHECKING:
    from app.services.context import ServiceContext
    from app.settings import Settings

SIGTERM_EXIT_CODE = 128 + signal.SIGTERM  # the shell convention for a process ended by a signal

HostOption = Annotated[
    str,
    typer.Option(help="The address to listen on. Any but loopback needs BUDGET_BANDIT_API_KEYS."),
]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")]


def serve(
    *,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8000,
    data_dir: DataDirOption = None,
    worker: Annotated[bool, typer.Option(help="Also run a worker.")] = True,
) -> None:
    """Migrate the database, then serve the API and the dashboard, with a worker."""
    from app.api.server import bind_socket
    from app.jobs.worker_subprocess import supervise_worker_process
    from app.services.context import open_service_context
    from app.services.database_admin import provide_migrated_database

    settings = _initialize_process(data_dir)
    with ExitStack() as stack:
        listener = stack.enter_context(bind_socket(host, port, settings))
        database_url = stack.enter_context(provide_migrated_database(settings))
        if worker:
            stack.enter_context(supervise_worker_process(database_url, settings.worker_processes))
        _run_server(stack.enter_context(open_service_context(database_url)), settings, listener)


def demo(host: HostOption = "127.0.0.1", port: PortOption = 8000) -> None:
    """Serve simulated campaigns from a temporary database."""
    from concurrent.futures import ThreadPoolExecutor

    from app.services.database_admin import provide_migrated_database

    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="budget-bandit-demo-"))
        settings = _initialize_process(Path(directory)).model_copy(update={"database_url": None})
        # Start Postgres in a thread, to overlap with the imports and the simulation.
        with ThreadPoolExecutor(1) as executor:
            url_future = executor.submit(stack.enter_context, provide_migrated_database(settings))
            from app.api.server import bind_socket
            from app.cli.output.allocations import print_allocation
            from app.jobs.worker_subprocess import supervise_worker_process
            from app.services.context import open_service_context
            from app.services.demo import seed_database, simulate_account

            listener = bind_socket(host, port, settings)
            account = simulate_account(dt.datetime.now(dt.UTC).date())
        database_url = url_future.result()
        service_context = stack.enter_context(open_service_context(database_url))
        for allocation in seed_database(service_context, account):
            print_allocation(allocation)
        print()
        stack.enter_context(supervise_worker_process(database_url, settings.worker_processes))
        _run_server(service_context, settings, stack.enter_context(listener))


def worker(
    *, data_dir: DataDirOption = None, companion: Annotated[bool, typer.Option(hidden=True)] = False
) -> None:
    """Run queued refits and plans. Any number of workers can share the queue."""
    import asyncio

    from app.event_loops import create_event_loop
    from app.jobs.worker_subprocess import configure_worker_subprocess

    if companion:  # set when `serve` or `demo` starts this worker as a subprocess
        configure_worker_subprocess()
    from app.jobs.worker import run_worker
    from app.services.context import open_service_context
    from app.services.database_admin import provide_migrated_database

    settings = _initialize_process(data_dir)
    with (
        provide_migrated_database(settings) as database_url,
        open_service_context(database_url) as service_context,
    ):
        asyncio.run(run_worker(service_context, settings), loop_factory=create_event_loop)


def migrate(data_dir: DataDirOption = None) -> None:
    """Upgrade the database to this release's schema."""
    from app.services.database_admin import provide_migrated_database

    with provide_migrated_database(
        _initialize_process(data_dir, sigterm_exit_code=SIGTERM_EXIT_CODE)
    ):
        print("The database is up to date.")


def compile_kernels() -> None:
    """Compile the numerical loops ahead of their first use, as when building an image."""
    from app.services.warmup import populate_jit_cache

    populate_jit_cache()
    print("The numerical loops are compiled.")


def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False)], data_dir: DataDirOption = None
) -> None:
    """Write the whole database to an SQL file. The service may keep running."""
    from app.services import database_admin

    database_admin.backup_database(
        _initialize_process(data_dir, sigterm_exit_code=SIGTERM_EXIT_CODE), file
    )
    print(f"Backed up to {file}.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    data_dir: DataDirOption = None,
) -> None:
    """Load a backup into an empty database."""
    from app.services import database_admin

    database_admin.restore_database(
        _initialize_process(data_dir, sigterm_exit_code=SIGTERM_EXIT_CODE), file
    )
    print(f"Restored {file}.")


def _initialize_process(data_dir: Path | None, *, sigterm_exit_code: int = 0) -> Settings:
    """Configure logging and the SIGTERM handler, and return the loaded settings."""
    from app.logging_config import configure_logging
    from app.settings import load_settings

    settings = load_settings(data_dir)
    configure_logging(settings.log_level)
    # SystemExit unwinds the stack, so context managers stop the subprocesses that they started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(sigterm_exit_code))
    return settings


def _run_server(
    service_context: ServiceContext, settings: Settings, listener: socket.socket
) -> None:
    """Print the server's addresses, and serve on the bound socket `listener` until shutdown."""
    import gc

    from app.api.application import create_app
    from app.api.server import ApiServer
    from app.services.warmup import warm_up_jit

    server = ApiServer(create_app(service_context, settings))
    warm_up_jit()
    gc.freeze()  # so that a collection during a request does not traverse every imported module
    host, port = listener.getsockname()[:2]
    base_url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    listener.listen()
    print(f"Dashboard  {base_url}/\nAPI        {base_url}/docs", flush=True)
    server.run([listener])
