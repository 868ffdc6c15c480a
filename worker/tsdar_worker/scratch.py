"""Temporary folders that last for weeks."""

import fcntl
import os
from contextlib import suppress
from tempfile import TemporaryDirectory


class HeldFolder(TemporaryDirectory[str]):
    """systemd clears old files out of /tmp, but passes over a folder that is locked."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix=prefix, ignore_cleanup_errors=True)
        self._lock = os.open(self.name, os.O_RDONLY)
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def cleanup(self) -> None:
        super().cleanup()
        os.close(self._lock)
