"""Backup and restore as plain SQL, using pg_dump and psql.

Works with any server that the service itself can connect to.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from app.db import poolers
from app.db.database import build_conninfo
from app.db.server import bundled_binaries
from app.domain.errors import BanditError, ConflictError

MAJOR_VERSION_DIVISOR = 10_000  # libpq reports version 18.6 as 180006
TRANSACTION_TIMEOUT_STATEMENT = b"SET transaction_timeout = 0;"  # Postgres before 17 rejects it
DUMP_COMPLETE_MARKER = b"PostgreSQL database dump complete"
MARKER_SEARCH_BYTES = 4096  # bytes searched for these at the dump's start and end
OWNER_ONLY_FILE_MODE = 0o600


def dump_database(url: str, path: Path) -> None:
    """Write a backup to `path` atomically, readable only by its owner."""
    if path.exists() and not path.is_file():
        raise BanditError(f"{path} is a device or a pipe. Give the name of a file.")
    path = path.resolve()  # replace a symlink's target, not the symlink
    arguments = ["--no-owner", "--no-privileges"]
    try:
        with _write_atomically(path) as file, _run_client_program("pg_dump", arguments, url) as sql:
            file.write(sql.read(MARKER_SEARCH_BYTES).replace(TRANSACTION_TIMEOUT_STATEMENT, b"", 1))
            shutil.copyfileobj(sql, file)
    except OSError as error:
        raise BanditError(f"Cannot write {path}: {error.strerror}.") from None


def restore_database(url: str, path: Path) -> None:
    """Restore the backup at `path` into an empty database, in a single transaction."""
    with _open_dedicated_connection(url) as connection:
        if connection.execute("SELECT WHERE to_regclass('alembic_version') IS NOT NULL").rowcount:
            raise ConflictError(
                "This database is in use already. Restore into an empty one, or a new --data-dir."
            )
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - MARKER_SEARCH_BYTES, 0))
        if DUMP_COMPLETE_MARKER not in file.read():
            raise BanditError(f"{path} is not a complete backup. If it is compressed, unpack it.")
    options = ["--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1"]
    with _run_client_program("psql", [*options, f"--file={path}"], url) as output:
        output.read()


@contextmanager
def _open_dedicated_connection(url: str) -> Iterator[psycopg.Connection[tuple[object, ...]]]:
    """Connect to `url`, rejecting a pooler whose sessions are shared with other clients."""
    try:
        if poolers.has_shared_sessions(build_conninfo(url)):
            raise BanditError(
                "DATABASE_URL names a pooler in transaction mode, where a backup or a restore "
                "would change other clients' sessions. Give it the address of Postgres itself."
            )
        with psycopg.connect(build_conninfo(url), autocommit=True) as connection:
            yield connection
    except psycopg.OperationalError as error:
        raise BanditError(f"Cannot use the database: {str(error).strip()}") from None


@contextmanager
def _run_client_program(program: str, arguments: list[str], url: str) -> Iterator[IO[bytes]]:
    """Run `program` against `url` and yield its stdout, which must be read to the end.

    Raise `BanditError` on exit if the program failed.
    """
    with _open_dedicated_connection(url) as connection:
        program_path, environment = _find_client_program(program, connection)
    connection_parameters = {
        name: str(value) for name, value in conninfo_to_dict(build_conninfo(url)).items()
    }
    if "password" in connection_parameters:  # a command line is visible to every user
        environment["PGPASSWORD"] = connection_parameters.pop("password")
    command = [
        program_path,
        *arguments,
        "--no-password",
        f"--dbname={make_conninfo(**connection_parameters)}",
    ]
    with tempfile.TemporaryFile() as stderr_file:
        with subprocess.Popen(
            command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=stderr_file
        ) as process:
            assert process.stdout
            try:
                yield process.stdout
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            stderr_file.seek(0)
            raise BanditError(
                f"{program} failed: {stderr_file.read().decode(errors='replace').strip()}"
            )


def _find_client_program(
    program: str, connection: psycopg.Connection[tuple[object, ...]]
) -> tuple[str, dict[str, str]]:
    """Return the path of `program` and the environment variables that it needs.

    Prefer the bundled program if it supports the server's version and TLS use; else search PATH.
    """
    major_version = connection.info.server_version // MAJOR_VERSION_DIVISOR
    if major_version <= bundled_binaries.MAJOR_VERSION:
        bundled_path = str(bundled_binaries.find_bin_directory() / program)
        if not connection.pgconn.ssl_in_use:
            return bundled_path, {}
        if libpq := _find_libpq_with_tls():
            # Pass the name and directory separately: LD_PRELOAD splits a path at spaces.
            return bundled_path, {"LD_PRELOAD": libpq.name, "LD_LIBRARY_PATH": str(libpq.parent)}
    if system_path := shutil.which(program):
        return system_path, {}
    raise BanditError(
        f"This server needs {program} of Postgres {major_version} or later. Put it on PATH."
    )


def _find_libpq_with_tls() -> Path | None:
    """Return psycopg's libpq, which Linux can preload because the bundled one lacks TLS."""
    if sys.platform != "linux":
        return None
    files = importlib.metadata.files("psycopg-binary") or ()
    return next((Path(file.locate()) for file in files if file.name.startswith("libpq-")), None)


@contextmanager
def _write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` on success.

    A killed process leaves no file behind if anonymous files are supported. Otherwise it leaves a
    ".partial" file, which the next backup removes.
    """
    partial_path = path.with_name(f".{path.name}.partial")
    partial_path.unlink(missing_ok=True)
    anonymous_file = _open_anonymous_file(path.parent)
    try:
        with anonymous_file or open(partial_path, "xb", opener=_open_private_descriptor) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if anonymous_file:
                os.link(f"/proc/self/fd/{file.fileno()}", partial_path, follow_symlinks=True)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def _open_anonymous_file(directory: Path) -> IO[bytes] | None:
    """Open an O_TMPFILE file in `directory`, or return None if the OS or file system cannot."""
    try:
        return open(_open_private_descriptor(directory, os.O_TMPFILE | os.O_WRONLY), "wb")
    except AttributeError, OSError:
        return None


def _open_private_descriptor(path: str | Path, flags: int) -> int:
    return os.open(path, flags, OWNER_ONLY_FILE_MODE)
