"""System-installed Postgres, PgBouncer and nginx, each started on loopback for one test."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support import find_free_port, require_program, wait_until

POSTGRES_PASSWORD = "test-password"
PGBOUNCER_POOL_SIZE = 20
# Postgres and PgBouncer do not run as root.
SERVER_USER = "nobody" if os.geteuid() == 0 else None
SYSTEM_BIN_DIRECTORIES = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), "/usr/sbin"]


@contextmanager
def create_server_directory():
    """Yield a temporary directory that the server's user owns. Its path contains spaces."""
    with tempfile.TemporaryDirectory(prefix="with space ") as directory:
        if SERVER_USER:
            shutil.chown(directory, SERVER_USER)
        yield Path(directory)


@contextmanager
def run_server(command, port):
    """Start `command`, wait until it listens on `port` or exits, and terminate it on exit."""
    with subprocess.Popen(command, user=SERVER_USER, cwd="/", stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_port_open(port))
            yield
        finally:
            process.terminate()


def is_port_open(port):
    """Return whether a server accepts TCP connections on the loopback `port`."""
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0


def can_connect(url):
    """Return whether the Postgres server at `url` accepts a login."""
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def run_tls_postgres():
    """Run a Postgres server that accepts only TLS connections, and yield its URL.

    The URL requires certificate verification and channel binding, as a managed server's may.
    """
    initdb, postgres = (
        require_program(name, *SYSTEM_BIN_DIRECTORIES) for name in ("initdb", "postgres")
    )
    with create_server_directory() as directory:
        data_directory, port = directory / "data", find_free_port()
        (directory / "password").write_text(POSTGRES_PASSWORD)
        setup_commands = [
            [initdb, "-D", data_directory, "-U", "owner", "-E", "UTF8"]
            + ["--pwfile=password", "--no-sync"],
            ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost", "-newkey", "rsa:2048"]
            + ["-keyout", data_directory / "server.key", "-out", data_directory / "server.crt"],
        ]
        for command in setup_commands:
            subprocess.run(
                command, user=SERVER_USER, cwd=directory, check=True, capture_output=True
            )
        (data_directory / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        options = ["--ssl=on", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        url = make_conninfo(
            f"postgresql://owner:{POSTGRES_PASSWORD}@localhost:{port}/postgres?hostaddr=127.0.0.1",
            sslmode="verify-full",
            sslrootcert=str(data_directory / "server.crt"),
            channel_binding="require",
        )
        with run_server([postgres, "-D", data_directory, "-p", str(port), *options], port):
            wait_until(lambda: can_connect(url))
            yield url


@contextmanager
def run_pgbouncer(database_url, pool_mode):
    """Run PgBouncer in `pool_mode` in front of `database_url`, and yield the pooler's URL."""
    pgbouncer = require_program("pgbouncer", *SYSTEM_BIN_DIRECTORIES)
    parameters = conninfo_to_dict(database_url)
    parameter_names = parameters.keys() & {"host", "port", "user", "password", "dbname"}
    with create_server_directory() as directory:
        port = find_free_port()
        (directory / "pgbouncer.ini").write_text(
            f"""[databases]
            pooled = {" ".join(f"{name}={parameters[name]}" for name in parameter_names)}
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = {port}
            unix_socket_dir =
            auth_type = any
            pool_mode = {pool_mode}
            default_pool_size = {PGBOUNCER_POOL_SIZE}
            query_wait_timeout = 30
            server_round_robin = 1
            """
        )
        pooler_url = f"postgresql://anyone@127.0.0.1:{port}/pooled"
        with run_server([pgbouncer, directory / "pgbouncer.ini"], port):
            yield pooler_url


@contextmanager
def run_nginx(location_block):
    """Run nginx with `location_block` as its only location, and yield its origin URL."""
    nginx = require_program("nginx", *SYSTEM_BIN_DIRECTORIES)
    temp_path_kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with create_server_directory() as directory:
        port = find_free_port()
        (directory / "nginx.conf").write_text(
            f"""daemon off; pid nginx.pid; error_log stderr; events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path temp;" for kind in temp_path_kinds)}
                server {{ listen 127.0.0.1:{port}; {location_block} }}
            }}"""
        )
        with run_server([nginx, "-e", "stderr", "-p", directory, "-c", "nginx.conf"], port):
            yield f"http://127.0.0.1:{port}"
