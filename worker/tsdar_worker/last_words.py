"""A file in which a slot's process leaves why it died, for the process that replaces it to report."""

import faulthandler
import os
import sys
from pathlib import Path

from tsdar_worker.messages import Failure
from tsdar_worker.setbacks import Cause, Setback

MOST_BYTES = 16_000
FATAL = "Fatal Python error: "

_file: int | None = None


def keep_in(path: Path) -> str | None:
    """Returns, as JSON, the Setback of the task that the previous process died in, if it did."""
    global _file
    setback = _read(path) if path.exists() else None
    _file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    faulthandler.enable(_file)
    return setback.model_dump_json() if setback else None


def begin(task_id: str) -> None:
    if _file is not None:
        os.write(_file, f"{task_id}\n".encode())


def die_after(seconds: float) -> None:
    """Replaces the previous deadline. It holds even while a library hangs with the GIL."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=_file or sys.stderr)


def spare() -> None:
    faulthandler.cancel_dump_traceback_later()


def end() -> None:
    spare()
    if _file is not None:
        os.ftruncate(_file, 0)


def _read(path: Path) -> Setback | None:
    task_id, _, dump = path.read_text(errors="replace")[:MOST_BYTES].partition("\n")
    if not task_id.isalnum():
        return None
    headline = dump.partition("\n")[0]
    cause: Cause
    if headline.startswith("Timeout"):
        cause, what = "hang", f"hung, and was ended after {headline.removeprefix('Timeout').strip(' ()!')}"
    elif headline.startswith(FATAL):
        cause, what = "crash", f"crashed: {headline.removeprefix(FATAL)}"
    else:
        cause, what = "kill", "was killed, perhaps for want of memory"
    failure = Failure(message=f"The slot's process {what}.", traceback=dump)
    return Setback(task_id=task_id, cause=cause, failure=failure)
