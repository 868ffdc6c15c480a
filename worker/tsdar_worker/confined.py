"""Parse users' files in a child process, under caps on memory and time."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from tsdar.errors import InputError
from tsdar.records import Record
from tsdar_worker.devices import ONE_THREAD

MEMORY_CAP_GB = 16
TIME_CAP_S = 3600
_BAD_INPUT, _OUT_OF_MEMORY = 2, 3


def run_confined(
    function: Callable[[bytes], Record],
    request: Record,
    folder: Path,
    pulse: Callable[[], None] = lambda: None,
) -> bytes:
    """Call `function(request.pack())` with `folder` as the working directory. Returns its result, packed."""
    with TemporaryDirectory(prefix="tsdar-") as scratch:
        exchange, log_path = Path(scratch, "exchange"), Path(scratch, "log")
        exchange.write_bytes(request.pack())
        # -P: the working directory holds the user's files, and must not be searched for modules.
        command = [sys.executable, "-P", "-m", __name__, function.__module__, function.__name__]
        command += [str(exchange), str(folder), str(MEMORY_CAP_GB)]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("TSDAR_")}
        environment |= ONE_THREAD
        with (
            log_path.open("wb") as log,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            ) as child,
        ):
            try:
                status = _wait(child, pulse)
            finally:
                child.kill()
        if status == 0:
            return exchange.read_bytes()
        if status == _BAD_INPUT:
            raise InputError(exchange.read_text("utf-8"))
        if status == _OUT_OF_MEMORY:
            raise InputError(
                f"Reading the files needs more than {MEMORY_CAP_GB} GB of memory, which is the limit."
            )
        if status == -signal.SIGKILL:  # which is no fault of the files
            raise RuntimeError("The files' reader was killed, perhaps for want of memory.")
        if status < 0:
            raise InputError(
                f"The files crashed their reader (signal {-status}). One of them may be damaged."
            )
        output = log_path.read_text("utf-8", "replace")[-4000:].strip()
        fault = RuntimeError(output.rpartition("\n")[2])
        fault.add_note(output)  # for the stored traceback, not for the client
        raise fault


def _wait(child: subprocess.Popen[bytes], pulse: Callable[[], None]) -> int:
    deadline = time.monotonic() + TIME_CAP_S
    while child.poll() is None:
        if time.monotonic() > deadline:
            raise InputError(f"Reading the files took more than {TIME_CAP_S} s, which is the limit.")
        pulse()
        time.sleep(0.01)
    return child.returncode


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns only when the parent's end of the pipe closes
    os._exit(1)


def _main(module: str, name: str, exchange: Path, folder: str, memory_cap_gb: float) -> int:
    # A batch system signals every process of a job, and that must not be blamed on the files.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if sys.platform == "linux":
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        cap = int(memory_cap_gb * 2**30)
        resource.setrlimit(
            resource.RLIMIT_DATA, (cap if hard == resource.RLIM_INFINITY else min(cap, hard), hard)
        )
    function = getattr(import_module(module), name)
    os.chdir(folder)
    try:
        exchange.write_bytes(function(exchange.read_bytes()).pack())
    except InputError as error:
        exchange.write_text(str(error), "utf-8", "replace")
        return _BAD_INPUT
    except MemoryError:
        return _OUT_OF_MEMORY
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), sys.argv[4], float(sys.argv[5])))
