"""Supervisor process that keeps embedded Postgres running while any process uses it.

Each client holds a shared lock on `users.lock`. The kernel releases it however the client exits,
even on SIGKILL, and the supervisor stops the server after the last release. It also restarts a
server that has crashed.

This file runs as a script, and may import only the standard library:
`postgres_supervisor.py DATA_DIR SOCKET_DIR UID GID COMMAND...`
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

LOG_FILE_NAME = "postgres.log"
EXIT_LOG_PREFIX = "supervisor: Postgres exited with code"


def supervise_postgres(
    data_dir: Path, socket_dir: Path, user_options: dict[str, Any], command: list[str]
) -> None:
    """Keep the server `command` running until no client remains, then stop it.

    Return immediately if `data_dir` already has a supervisor. `user_options` are the `Popen`
    keyword arguments that select the OS user.
    """
    # `users_lock` is released last, so that a new client never finds this supervisor's lock held.
    with (
        (data_dir / "users.lock").open("a") as users_lock,
        (data_dir / "keeper.lock").open("a") as supervisor_lock,
    ):
        try:
            fcntl.flock(supervisor_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        unused_event = threading.Event()
        threading.Thread(
            target=_wait_until_unused, args=(users_lock, unused_event), daemon=True
        ).start()
        server = None
        with (data_dir / LOG_FILE_NAME).open("a") as log_file:
            while True:
                if server is not None and server.poll() is not None:
                    print(EXIT_LOG_PREFIX, server.returncode, file=log_file, flush=True)
                    server = None
                # A running server that is not a child process was left by a killed supervisor.
                if server is None and not _is_accepting_connections(socket_dir):
                    server = subprocess.Popen(
                        command, cwd=data_dir / "postgres", stderr=log_file, **user_options
                    )
                if unused_event.wait(0.25):
                    break
        if server is not None and server.poll() is None:
            server.send_signal(signal.SIGINT)
            server.wait()
        elif _is_accepting_connections(socket_dir):
            pid_file = data_dir / "postgres" / "postmaster.pid"
            os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
            while pid_file.exists() and _is_accepting_connections(socket_dir):
                time.sleep(0.05)
        if not any(socket_dir.iterdir()):
            socket_dir.rmdir()


def _wait_until_unused(users_lock: IO[str], unused_event: threading.Event) -> None:
    fcntl.flock(users_lock, fcntl.LOCK_EX)
    unused_event.set()


def _is_accepting_connections(socket_dir: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(socket_dir / ".s.PGSQL.5432")) == 0


if __name__ == "__main__":
    uid, gid = int(sys.argv[3]), int(sys.argv[4])
    user_options = {"user": uid, "group": gid, "extra_groups": []} if uid != os.geteuid() else {}
    supervise_postgres(Path(sys.argv[1]), Path(sys.argv[2]), user_options, sys.argv[5:])
