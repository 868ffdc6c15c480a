"""A service's folder: private to its owner, and used by one tsdar at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tsdar.errors import InputError
from tsdar_server.limits import DATABASE_FILE


@contextmanager
def sole_use_of(folder: Path, embedded: bool) -> Iterator[None]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = FileLock(folder / ".tsdar.lock", mode=0o600).acquire(blocking=False)
        if embedded:
            (folder / DATABASE_FILE).touch(0o600)
    except Timeout:
        raise InputError(f"Another tsdar is using {folder}. Stop it, or use another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be used as a folder to write in: {error.strerror}.") from None
    with lock:
        yield
