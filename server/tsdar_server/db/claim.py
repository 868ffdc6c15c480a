"""One controller to a database."""

import os
import socket
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL

from tsdar.errors import InputError

WAIT_S = 3  # for the locks of a controller that has just been killed to go
LOCK = int.from_bytes(b"tsdr")


def claim_file(url: URL) -> AbstractContextManager:
    file = Path(url.database or "").resolve()
    try:
        return FileLock(file.with_name(f".{file.name}.lock"), mode=0o600, thread_local=False).acquire(WAIT_S)
    except Timeout:
        raise InputError(f"Another controller is using the database {url.database}. Stop it first.") from None
    except OSError as error:
        raise InputError(f"The database {url.database} cannot be opened: {error.strerror}.") from None


def claim_connection(connection: Any, record: object) -> None:
    """Every write goes through the connection that holds the lock, so a controller that lost it writes nothing."""
    import psycopg

    settings = {
        "application_name": f"process {os.getpid()} on {socket.gethostname()}",
        "lock_timeout": f"{WAIT_S}s",
        # The server frees the lock of a host that has vanished within 11 s.
        "tcp_keepalives_idle": "5",
        "tcp_keepalives_interval": "2",
        "tcp_keepalives_count": "3",
    }
    for name, value in settings.items():
        connection.execute("SELECT set_config(%s, %s, false)", (name, value))
    try:
        connection.execute("SELECT pg_advisory_lock(%s)", (LOCK,))
    except psycopg.errors.LockNotAvailable:
        connection.rollback()
        holder = connection.execute(
            "SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid) "
            "WHERE locktype = 'advisory' AND objid = %s AND granted AND datname = current_database()",
            (LOCK,),
        ).fetchone()
        connection.close()
        raise psycopg.OperationalError(
            f"another controller is using it: {holder[0] if holder else 'unknown'}"
        ) from None
    connection.execute("RESET lock_timeout")
    connection.commit()
