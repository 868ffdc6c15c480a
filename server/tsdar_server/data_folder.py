"""A service's folder: private to its owner, and used by one tsdar at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tsdar.errors import InputError
from tsdar_server.credentials import write_private
from tsdar_server.limits import TOKEN_FILE


@contextmanager
def sole_use_of(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = FileLock(folder / ".tsdar.lock", mode=0o600).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another tsdar is using {folder}. Stop it, or use another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be used as a folder to write in: {error.strerror}.") from None
    with lock:
        yield


@contextmanager
def token_file(folder: Path, token: str) -> Iterator[Path]:
    """The service's token, where only its owner can read it, for as long as it is good."""
    path = folder / TOKEN_FILE
    path.unlink(missing_ok=True)
    write_private(path, token.encode())
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
