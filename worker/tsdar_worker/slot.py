"""The one function that Dask runs. It fetches a task's order, does it, and uploads the result."""

import atexit
import faulthandler
import gc
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module

from distributed import get_worker

from tsdar.errors import InputError
from tsdar.records import Record
from tsdar_worker.link import Link, Withdrawn
from tsdar_worker.messages import PREPARED_BLOB, Failure, TaskKind
from tsdar_worker.prepared import PreparedSystem

HUNG_AFTER_S = 3600
PULSE_S = 0.2

_MODULES: dict[TaskKind, str] = {
    "prepare": "prepare",
    "featurise": "featurise",
    "equilibrate": "equilibrate",
    "simulate": "simulate",
    "shoot": "shoot",
    "survey": "survey",
    "mechanism": "mechanism",
    "import": "import_files",
    "analyse": "analyse",
}


@dataclass(frozen=True)
class Job:
    """What a task works with. It calls `pulse` often, which raises Withdrawn when it should stop."""

    id: str
    link: Link
    pulse: Callable[[], None]

    def system(self, system_id: str) -> PreparedSystem:
        return _prepared_system(self.link, system_id)


def dask_setup(worker: object) -> None:
    """Dask calls this as a slot starts."""
    atexit.register(gc.freeze)  # collecting torch's objects would hold up the exit for seconds


def run_task(link: Link, kind: TaskKind, task_id: str) -> Failure | None:
    """A failure is returned, not raised, so that the controller need not import what failed."""
    began = time.monotonic()
    job = Job(task_id, link, _Pulse())
    try:
        job.pulse()
        result = perform(kind, job, link.order(task_id))
        link.finish(task_id, result, time.monotonic() - began)
    except Withdrawn:
        pass
    except InputError as error:
        return Failure(message=str(error), bad_input=True)
    except Exception as error:
        return Failure(message=f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
    finally:
        faulthandler.cancel_dump_traceback_later()
    return None


def perform(kind: TaskKind, job: Job, packed_order: bytes) -> Record:
    return import_module(f"tsdar_worker.tasks.{_MODULES[kind]}").run(job, packed_order)


@lru_cache(maxsize=4)
def _prepared_system(link: Link, system_id: str) -> PreparedSystem:
    return PreparedSystem.unpack(link.blob(system_id, PREPARED_BLOB))


class _Pulse:
    """Dask neither stops a cancelled task nor notices a hung one, so each task looks after both."""

    def __init__(self) -> None:
        self._worker = get_worker()
        self._key = self._worker.get_current_task()
        self._due = 0.0

    def __call__(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + PULSE_S
        faulthandler.dump_traceback_later(HUNG_AFTER_S, exit=True, file=sys.stderr)
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state == "cancelled" or self._worker.status.name.startswith("clos"):
            raise Withdrawn
