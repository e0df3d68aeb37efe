"""Shared fixtures. Test databases are created on TEST_DATABASE_URL or on embedded Postgres."""

import datetime as dt
import os
import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest
from hypothesis import settings
from psycopg.conninfo import make_conninfo
from threadpoolctl import threadpool_limits

from app.db.server.embedded import run_embedded_postgres
from app.db.server.migration_runner import upgrade_schema
from app.services.context import open_service_context
from tests.servers import run_fake_worker, serve_app
from tests.support import format_day

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
threadpool_limits(1)

CLEAR_TABLES_SQL = """
    DELETE FROM observations; DELETE FROM campaigns; DELETE FROM models; DELETE FROM runs;
    DELETE FROM experiments; DELETE FROM procrastinate_jobs; DELETE FROM api_keys;
    DELETE FROM changes; DELETE FROM campaign_status_summaries
"""


@pytest.fixture(scope="session")
def database_factory():
    """A context manager function that creates a database, yields its URL, and drops it on exit."""
    with ExitStack() as stack:
        server_url = os.environ.get("TEST_DATABASE_URL")
        if not server_url:
            server_url = stack.enter_context(
                run_embedded_postgres(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            )

        @contextmanager
        def create_database():
            database_name = f"budget_bandit_test_{secrets.token_hex(6)}"
            with psycopg.connect(server_url, autocommit=True) as admin_connection:
                admin_connection.execute(f"CREATE DATABASE {database_name}")
                try:
                    yield make_conninfo(server_url, dbname=database_name)
                finally:
                    admin_connection.execute(f"DROP DATABASE {database_name} WITH (FORCE)")

        yield create_database


@pytest.fixture
def empty_database_url(database_factory):
    """The URL of a new database that has no tables."""
    with database_factory() as url:
        yield url


@pytest.fixture(scope="session")
def shared_database_url(database_factory):
    """The URL of a migrated database that the session's tests share, with any rows they left."""
    with database_factory() as url:
        upgrade_schema(url)
        yield url


@pytest.fixture
def database_url(shared_database_url):
    """The URL of the shared database, after deleting the rows of earlier tests."""
    with psycopg.connect(shared_database_url) as connection:
        connection.execute(CLEAR_TABLES_SQL)
    return shared_database_url


@pytest.fixture
def sql(database_url):
    """A function that executes a statement on `database_url` in autocommit mode."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection.execute


@pytest.fixture
def service_context(database_url):
    """The `ServiceContext` on `database_url` that `api` and `worker` share."""
    with open_service_context(database_url) as context:
        yield context


@pytest.fixture
def set_clock(service_context):
    """A function that fixes the service's clock at a day index and a UTC time of day."""

    def set_time(day_index, time="12:00"):
        service_context.now = lambda: dt.datetime.fromisoformat(f"{format_day(day_index)}T{time}Z")

    return set_time


@pytest.fixture
def worker(service_context):
    """A running `FakeWorker`."""
    with run_fake_worker(service_context) as fake_worker:
        yield fake_worker


@pytest.fixture
def api_factory(service_context, worker):
    """A function that starts a server with the given `Settings` fields, and returns its client."""
    with ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(serve_app(service_context, **overrides))


@pytest.fixture
def api(api_factory):
    """An `ApiClient` for a server with default settings, no stored data and a fake worker."""
    return api_factory()


@pytest.fixture(scope="module")
def module_api(shared_database_url):
    """An `ApiClient` for one server that a module's tests share.

    It has no worker, uses the real clock, and does not clear the database.
    """
    with open_service_context(shared_database_url) as context, serve_app(context) as client:
        yield client
